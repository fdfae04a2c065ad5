//! Reminds a broker that may have forgotten entries, once all is quiet and it has permits left.
//!
//! - When a Key_Shared broker before Pulsar 4 reads entries and can send none, it passes over its next replay and reads
//!   on (`PersistentStickyKeyDispatcherMultipleConsumers.isDispatcherStuckOnReplays`). Behind a nacked message all of
//!   its key are set aside in that way, up to the end of the topic, where the read waits for a new message. The replay
//!   then starts only at the next command.
//! - A later Key_Shared broker starts no read when a consumer leaves that holds nothing
//!   (`PersistentDispatcherMultipleConsumers.removeConsumer`). What it had set aside for lack of that consumer's permits
//!   then waits in the same way.
//! - A handover can change a subscription's type, and so its dispatcher. A read of the old one still moves the cursor
//!   whenever it ends (`OpReadEntry`). The new one may then wait at the end, where a sealed topic gets no new message.
//! - A Shared broker sends a later chunk only behind its first, and before Pulsar 5 it stops for good at one whose first
//!   is acknowledged (`SharedConsumerAssignor`). A producer's resend leaves such a spare chunk. Only a scout can see it.

use pulsar_proto::Position;

use super::Partition;
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::discovery::Turn;

/// The seconds before each reminder. The first may be the one that is passed over.
const FOR_SET_ASIDE: &[u64] = &[1, 1, 2, 4, 8, 16, 32, 64];
/// They grow, since a rewind loses the read that it overtakes, the silence may be a slow read's, and a resend may be late.
const GROWING: &[u64] = &[8, 16, 32, 64];

impl Partition {
    pub(super) fn watch_for_lull(&mut self, cx: &mut Context, commons: &Commons) {
        let is_done_with_all = self.lane.is_empty() && self.deliveries.unacknowledged() == 0;
        let awaits_more = is_done_with_all && !self.end.is_terminated && self.is_wanted(commons);
        let may_have_spare = self.boundary.has_seen_chunks();
        let (pauses, can_stall) = match self.turn {
            // A replay would keep a message that lacks chunks from ever expiring.
            Turn::Awaited => (GROWING, awaits_more && self.chunks.count_entries() == 0),
            _ if may_have_spare => (GROWING, !self.deliveries.is_any_held()),
            _ => (FOR_SET_ASIDE, self.is_key_shared()),
        };
        let may_send = self.is_persistent && self.is_flowing() && self.credit.balance > 0;
        let traffic = (self.counters.bytes, self.credit.last_grant);
        let state = (can_stall && may_send).then_some(traffic);
        if self.lull.watch(state, pauses, cx.now())
            && let Some(channel) = self.channel()
        {
            if self.is_ordered() {
                self.start_over(cx);
                self.advance_redelivery(cx, commons);
            } else if may_have_spare {
                self.probe.suspects_chunk = true;
            } else {
                // An entry that cannot exist brings nothing twice, and starts a read.
                cx.net.ask_again(channel, &[Position::LATEST], None);
            }
        }
    }
}
