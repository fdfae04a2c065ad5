//! Sends the permits that the window allows, unless memory is short, and keeps our count of them true.

use std::time::Duration;

use super::Partition;
use crate::consumer::commons::Commons;
use crate::consumer::queue::Queued;
use crate::context::Context;
use crate::discovery::Turn;
use crate::net::{Reply, stats_in};
use crate::{Error, Time};

const RECOUNT_PAUSE: Duration = Duration::from_secs(1);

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

    /// An entry that was damaged on its way here may hide how many messages the broker charged for it. We would
    /// then believe in credit that the broker does not have, and wait for ever.
    pub(super) fn doubt_balance(&mut self, now: Time) {
        self.probe.recount_at.get_or_insert(now + RECOUNT_PAUSE);
    }

    /// A partition at its end needs no credit, and a blocked one would ask in vain for ever.
    #[inline]
    pub(super) fn next_recount(&self, commons: &Commons) -> Option<Time> {
        let ask_at = self.probe.recount_at;
        ask_at.filter(|_| !self.is_idle_at_end(commons))
    }

    pub(super) fn ask_for_recount(&mut self, cx: &mut Context) {
        self.probe.recount_at = None;
        if self.probe.recount_request.is_none() {
            self.probe.recount_request = self.link.ask_stats(&mut cx.net);
            self.probe.recount_basis = (self.credit.balance, self.counters.bytes);
        }
    }

    pub(super) fn handle_recount(&mut self, now: Time, reply: Reply) {
        self.probe.recount_at = None;
        self.probe.recount_request = None;
        let ours = self.credit.balance;
        let was_quiet = self.probe.recount_basis == (ours, self.counters.bytes);
        match stats_in(reply) {
            // A blocked consumer's statistics leave out what was granted since.
            Ok(stats) if was_quiet && !stats.blocked_consumer_on_unacked_msgs() => {
                let theirs = stats.available_permits.map(|it| i64::from(it as i32));
                self.credit.adjust(theirs.unwrap_or(ours) - ours, now);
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
        keep_first: bool,
    ) {
        self.warn(cx, Error::shed(self.topic(), limit));
        commons.shed = true;
        // Its next entry would be held back too.
        let (is_held_back, release_at) = (self.lane.is_held_back, self.lane.release_at);
        self.drop_received(cx.now(), keep_first);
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
