//! Takes the broker's count of permits when ours may be wrong.
//!
//! An entry that was damaged on its way here may hide how many messages the broker charged for it. We
//! would then believe in credit that the broker does not have, and wait for ever.

use std::time::Duration;

use pulsar_proto::wire::{self, Command};

use crate::Error;
use crate::consumer::Consumer;
use crate::context::{Context, Timer};
use crate::ids::{RequestId, Slot};

const PAUSE: Duration = Duration::from_secs(1);

/// The two counts can be compared only if nothing was granted or received in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::consumer) struct Recount {
    pub request: Option<RequestId>,
    balance: i64,
    bytes_received: u64,
}

impl Consumer {
    pub(super) fn doubt_balance(&mut self, cx: &mut Context, slot: Slot) {
        if let Some(partition) = self.partitions.get_mut(slot) {
            partition.recount.get_or_insert_default();
            cx.wake_by(self.id, Timer::Recount(slot), cx.now() + PAUSE);
        }
    }

    pub(in crate::consumer) fn ask_for_recount(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let (Some(Recount { request: None, .. }), Some(channel)) =
            (partition.recount, partition.link.channel())
        else {
            return;
        };
        let question = |request_id| wire::ConsumerStats { request_id, consumer_id: channel.link.0 };
        partition.recount = Some(Recount {
            request: Some(cx.net.request_after_permits(partition.link.owner, channel.connection, question)),
            balance: self.window.credit(slot).balance,
            bytes_received: partition.counters.bytes,
        });
    }

    pub(super) fn handle_recount(&mut self, cx: &mut Context, slot: Slot, reply: Result<Command, Error>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let ours = self.window.credit(slot).balance;
        let was_quiet = partition
            .recount
            .take()
            .is_some_and(|asked| (asked.balance, asked.bytes_received) == (ours, partition.counters.bytes));
        match reply {
            // A blocked consumer's statistics leave out what was granted since.
            Ok(Command::ConsumerStatsResponse(stats))
                if was_quiet && !stats.blocked_consumer_on_unacked_msgs() =>
            {
                let theirs = i64::from(stats.available_permits.map_or(ours as i32, |permits| permits as i32));
                self.window.adjust(slot, theirs - ours, cx.now());
                self.grant(cx, slot);
            }
            Err(cause) if !cause.is_retryable() => {}
            _ => self.doubt_balance(cx, slot),
        }
    }
}
