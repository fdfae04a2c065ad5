//! Sends the permits that the window allows, unless memory is short, and keeps our count of them true.

use pulsar_proto::wire::ConsumerStatsResponse;

use super::Partition;
use crate::consumer::commons::Commons;
use crate::consumer::queue::Queued;
use crate::context::Context;
use crate::discovery::Turn;
use crate::{Error, Time};

impl Partition {
    #[inline]
    pub(super) fn grant(&mut self, cx: &mut Context, commons: &mut Commons) {
        self.credit.queued = self.lane.weight + commons.in_hand_from(self.slot);
        if !commons.window.is_filled(&self.credit) && self.wants_entries(commons) {
            self.fill_window(cx, commons);
        }
    }

    pub(super) fn wants_entries(&self, commons: &Commons) -> bool {
        self.takes_entries()
            && self.is_wanted(commons)
            && self.turn != Turn::Later
            && !commons.paused
            && !self.awaits_rewind()
            && !self.is_idle_at_end(commons)
    }

    fn fill_window(&mut self, cx: &mut Context, commons: &mut Commons) {
        // A lane that was shed while it waits has no share, and what came for it would only be shed again.
        let lacks_room = self.credit.share == 0 || commons.is_short_of_memory();
        if (self.lane.is_held_back && lacks_room) || !commons.has_room() {
            return commons.withheld.add(self.slot);
        }
        let permits = commons.window.grant(&mut self.credit, cx.now());
        if let Some(channel) = self.channel().filter(|_| permits > 0) {
            cx.net.add_permits(channel, permits);
            self.grant_extra(cx, self.boundary.round_up(self.credit.balance));
            // There is a write anyway, and a broker stops at too many unacknowledged messages.
            self.flush_acks(cx);
        }
    }

    /// Sends permits that the window did not call for.
    pub(super) fn grant_extra(&mut self, cx: &mut Context, permits: u64) {
        if let Some(channel) = self.channel().filter(|_| permits > 0) {
            self.credit.adjust(permits as i64, cx.now());
            cx.net.add_permits(channel, permits);
        }
    }

    /// Takes the broker's count of permits for ours, if nothing has come or been granted since it was asked for. A
    /// blocked consumer's statistics leave out what was granted since it was blocked.
    pub(super) fn recount(&mut self, stats: &ConsumerStatsResponse, now: Time) {
        let ours = self.credit.balance;
        let was_quiet =
            self.probe.balance == ours && self.probe.counters.bytes == self.counters.bytes;
        if self.probe.doubts_balance && was_quiet && !stats.blocked_consumer_on_unacked_msgs() {
            let theirs = stats.available_permits.map(|it| i64::from(it as i32));
            self.credit.adjust(theirs.unwrap_or(ours) - ours, now);
            self.probe.doubts_balance = false;
        }
    }

    /// Drops the lane. Permits cannot be taken back, so the partition has to attach again.
    pub fn shed(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        limit: usize,
        keep_first: bool,
    ) {
        self.warn(cx, Error::shed(self.topic(), limit));
        commons.shed = true;
        // Its next entry would be held back too.
        let (is_held_back, release_at) = (self.lane.is_held_back, self.lane.release_at);
        self.drop_received(keep_first);
        self.reattach(cx, keep_first);
        self.lane.is_held_back = is_held_back;
        self.lane.release_at = release_at;
        commons.window.set_share(&mut self.credit, 0);
    }

    /// Whether the lane had entries with nothing for the application.
    pub fn drop_copies(&mut self) -> bool {
        let copies = self.lane.extract(|entry: &Queued| {
            let hides = |at| self.deliveries.hides(at, &entry.ack_set);
            let is_held = |at| entry.stored.chunks.is_none() && hides(at);
            let mut positions = entry.run.positions();
            positions.all(|at| self.acks.covers(at) || is_held(at))
        });
        for position in copies.iter().flat_map(|copy| copy.run.positions()) {
            if self.acks.covers(position) {
                self.acknowledge(position);
            } else {
                self.end.handle_taken([position]);
            }
        }
        !copies.is_empty()
    }
}
