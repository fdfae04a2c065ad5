//! Sends the permits that the window allows, unless memory is short.

use pulsar_proto::view::Chunk;

use crate::consumer::Consumer;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::{Error, ErrorCode};

impl Consumer {
    #[inline]
    pub(super) fn grant(&mut self, cx: &mut Context, slot: Slot) {
        if self.partitions.get(slot).is_some() && !self.window.is_filled(slot) {
            self.fill_window(cx, slot);
        }
    }

    fn fill_window(&mut self, cx: &mut Context, slot: Slot) {
        let is_stuck =
            self.queue.is_held_back(slot) && (self.shed || self.queue.bytes() >= self.plan.memory_budget);
        let (has_room, is_open) = (self.has_room() && !is_stuck, self.is_open());
        let Some(partition) = self.partitions.get_mut(slot).filter(|partition| partition.ready) else {
            return;
        };
        let Some(channel) = partition
            .link
            .channel()
            .filter(|_| is_open && !self.paused && !partition.end.is_passed() && !partition.end.counted)
        else {
            return;
        };
        if !has_room {
            if !std::mem::replace(&mut partition.withheld, true) {
                self.withheld.push_back(slot);
            }
            return;
        }
        let permits = self.window.grant(slot, cx.now());
        if permits > 0 {
            let extra = partition.boundary.round_up(self.window.credit(slot).balance);
            self.window.adjust(slot, extra as i64, cx.now());
            cx.net.add_permits(channel, permits + extra);
            cx.wake_by(self.id, Timer::End(slot), partition.next_probe(cx.now()));
            // There is a write anyway, and a broker stops at too many unacknowledged messages.
            self.flush_acks(cx, slot);
            self.watch_chunks(cx, slot);
        }
    }

    /// Sees that a Shared broker can finish the chunked message that it has begun.
    pub(super) fn keep_to_boundary(&mut self, cx: &mut Context, slot: Slot, chunk: Option<(&[u8], &Chunk)>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let extra = partition.boundary.handle_arrival(chunk, self.window.credit(slot).balance, cx.now());
        if let Some(channel) = partition.link.channel().filter(|_| extra > 0) {
            self.window.adjust(slot, extra as i64, cx.now());
            cx.net.add_permits(channel, extra);
        }
        self.advance_close(cx, slot);
    }

    /// Lets up to `count` partitions have the permits that were withheld, the longest waiting first.
    #[inline]
    pub(super) fn grant_withheld(&mut self, cx: &mut Context, count: usize) {
        for _ in 0..count.min(self.withheld.len()) {
            let Some(slot) = self.has_room().then(|| self.withheld.pop_front()).flatten() else { return };
            if let Some(partition) = self.partitions.get_mut(slot) {
                partition.withheld = false;
            }
            self.grant(cx, slot);
        }
    }

    /// An application with nothing to take has room, even if lanes that are held back fill the budget.
    #[inline]
    fn has_room(&self) -> bool {
        self.queue.next_lane().is_none() || (!self.shed && self.queue.bytes() < self.plan.memory_budget)
    }

    pub fn set_paused(&mut self, cx: &mut Context, paused: bool) {
        self.paused = paused;
        self.partitions.slots().into_iter().for_each(|slot| self.grant(cx, slot));
    }

    pub fn set_appetite(&mut self, cx: &mut Context, messages: usize) {
        if self.window.set_appetite(messages) {
            self.set_paused(cx, self.paused);
        }
    }

    pub fn queued_bytes(&self) -> usize {
        self.queue.bytes()
    }

    pub fn can_shed(&self) -> bool {
        self.queue.lane_to_shed().is_some()
    }

    /// Drops the fullest lane. Permits cannot be taken back, so its partition has to attach again.
    pub fn shed(&mut self, cx: &mut Context, limit: usize) {
        let Some((slot, spared)) = self.queue.lane_to_shed() else { return };
        let keep_first = spared == slot;
        // A new attachment begins with copies of what the application holds. If those could end it, none
        // would get any further.
        if self.drop_copies(cx, slot) || (!keep_first && self.drop_copies(cx, spared)) {
            return;
        }
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.cursor.shed_at = Some(cx.now());
        let fate =
            if partition.is_persistent { "will be sent again" } else { "are lost, as it is non-persistent" };
        let message = format!(
            "the queues reached the limit of {limit} bytes (memory_limit); the queued messages of {} {fate}",
            partition.topic()
        );
        cx.events.warn(self.id, Error::new(ErrorCode::LimitExceeded, message).with_retryable(true));

        self.shed = true;
        let was_held_back = self.queue.is_held_back(slot);
        self.drop_received(cx, slot, keep_first);
        self.reattach(cx, slot, keep_first);
        self.window.reset(slot, cx.now(), true);
        if was_held_back {
            self.queue.hold_back_empty(slot);
        }
    }

    /// Whether the lane had entries with nothing for the application.
    fn drop_copies(&mut self, cx: &mut Context, slot: Slot) -> bool {
        let Some(partition) = self.partitions.get_mut(slot) else { return false };
        let copies = self.queue.retain(slot, |entry| {
            let is_acked = partition.acks.covers(entry.position);
            if is_acked {
                partition.acks.whole(entry.positions_to_repeat());
            }
            let is_outdated = entry.reports_chunks() && !partition.assembler.is_given_up(entry.position);
            let is_held = partition.deliveries.hides(entry.position, entry.positions());
            if is_held && partition.end.last().is_some() {
                partition.end.handle_taken(entry.positions());
            }
            !is_acked && !is_outdated && !is_held
        });
        if copies > 0 {
            self.window.dequeue(slot, copies);
            self.schedule_acks(cx, slot);
            self.grant(cx, slot);
        }
        copies > 0
    }
}
