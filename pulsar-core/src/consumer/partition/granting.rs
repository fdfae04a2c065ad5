//! Sends the permits that the window allows, unless memory is short, and keeps our count of them true.

use std::time::Duration;

use pulsar_proto::wire::{self, Command};

use super::{Partition, Recount};
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::{Error, ErrorCode, Time};

const RECOUNT_PAUSE: Duration = Duration::from_secs(1);

impl Partition {
    #[inline]
    pub(super) fn grant(&mut self, cx: &mut Context, commons: &mut Commons) {
        if !commons.window.is_filled(&self.credit) && self.wants_entries(commons) {
            self.fill_window(cx, commons);
        }
    }

    pub(super) fn wants_entries(&self, commons: &Commons) -> bool {
        self.is_flowing()
            && commons.is_open()
            && !commons.paused
            && !self.end.is_passed()
            && !self.end.counted
    }

    fn fill_window(&mut self, cx: &mut Context, commons: &mut Commons) {
        let is_stuck = self.lane.is_held_back() && commons.is_short_of_memory();
        if is_stuck || !commons.has_room() {
            if !self.withheld {
                self.withheld = true;
                commons.withheld.push_back(self.slot);
            }
            return;
        }
        let permits = commons.window.grant(&mut self.credit, cx.now());
        if permits > 0
            && let Some(channel) = self.link.channel()
        {
            let extra = self.boundary.round_up(self.credit.balance);
            self.credit.adjust(extra as i64, cx.now());
            cx.net.add_permits(channel, permits + extra);
            // There is a write anyway, and a broker stops at too many unacknowledged messages.
            self.flush_acks(cx);
        }
    }

    /// It has been taken off the consumer's list of partitions that want permits.
    pub fn stop_withholding(&mut self) {
        self.withheld = false;
    }

    /// Sends permits that the window did not call for.
    pub(super) fn grant_extra(&mut self, cx: &mut Context, permits: u64) {
        if permits > 0
            && let Some(channel) = self.link.channel()
        {
            self.credit.adjust(permits as i64, cx.now());
            cx.net.add_permits(channel, permits);
        }
    }

    /// An entry that was damaged on its way here may hide how many messages the broker charged for it. We would
    /// then believe in credit that the broker does not have, and wait for ever.
    pub(super) fn doubt_balance(&mut self, now: Time) {
        self.recount
            .get_or_insert_default()
            .ask_at
            .get_or_insert(now + RECOUNT_PAUSE);
    }

    /// A partition at its end needs no credit, and a blocked one would ask in vain for ever.
    #[inline]
    pub(super) fn next_recount(&self) -> Option<Time> {
        self.recount.as_ref()?.ask_at.filter(|_| !self.end.counted)
    }

    pub(super) fn ask_for_recount(&mut self, cx: &mut Context) {
        let Some(recount) = &mut self.recount else {
            return;
        };
        recount.ask_at = None;
        if recount.request.is_none()
            && let Some(channel) = self.link.channel()
        {
            let question = |request_id| wire::ConsumerStats {
                request_id,
                consumer_id: channel.link.0,
            };
            *recount = Recount {
                ask_at: None,
                request: Some(cx.net.request_after_permits(
                    self.link.owner,
                    channel.connection,
                    question,
                )),
                balance: self.credit.balance,
                bytes_received: self.counters.bytes,
            };
        }
    }

    pub(super) fn handle_recount(&mut self, now: Time, reply: Result<Command, Error>) {
        let ours = self.credit.balance;
        let was_quiet = self.recount.take().is_some_and(|asked| {
            asked.balance == ours && asked.bytes_received == self.counters.bytes
        });
        match reply {
            // A blocked consumer's statistics leave out what was granted since.
            Ok(Command::ConsumerStatsResponse(stats))
                if was_quiet && !stats.blocked_consumer_on_unacked_msgs() =>
            {
                let theirs = i64::from(
                    stats
                        .available_permits
                        .map_or(ours as i32, |permits| permits as i32),
                );
                self.credit.adjust(theirs - ours, now);
            }
            Err(cause) if !cause.is_retryable() => {}
            _ => self.doubt_balance(now),
        }
    }

    /// Drops the lane. Permits cannot be taken back, so the partition has to attach again.
    pub fn shed(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        limit: usize,
        keep_first_entry: bool,
    ) {
        self.cursor.shed_at = Some(cx.now());
        let fate = if self.is_persistent {
            "will be sent again"
        } else {
            "are lost, as it is non-persistent"
        };
        let message = format!(
            "the queues reached the limit of {limit} bytes (memory_limit); the queued messages of {} {fate}",
            self.topic()
        );
        cx.events.warn(
            commons.id,
            Error::new(ErrorCode::LimitExceeded, message).with_retryable(true),
        );
        commons.shed = true;
        let was_held_back = self.lane.is_held_back();
        self.drop_received(cx, commons, keep_first_entry);
        self.reattach(cx, commons, keep_first_entry);
        commons.window.start_over(&mut self.credit);
        // Its next entry would be held back too.
        if was_held_back {
            self.lane.hold_back(&mut commons.queue);
        }
    }

    /// Whether the lane had entries with nothing for the application.
    pub fn drop_copies(&mut self, commons: &mut Commons) -> bool {
        let copies = self.lane.retain(&mut commons.queue, |entry| {
            let is_acked = self.acks.covers(entry.position);
            if is_acked {
                self.acks.whole(entry.positions_to_repeat());
            }
            let is_outdated = entry.reports_chunks() && !self.assembler.is_given_up(entry.position);
            let is_held = self.deliveries.hides(entry.position, entry.positions());
            if is_held && self.end.last().is_some() {
                self.end.handle_taken(entry.positions());
            }
            !is_acked && !is_outdated && !is_held
        });
        self.credit.queued -= copies;
        copies > 0
    }
}
