//! The way of an entry through a consumer: from the broker into its partition's lane, and in turn to the application.

use bytes::Bytes;
use pulsar_proto::view::Deliver;

use super::commons::Phase;
use super::partition::Partition;
use super::queue::{Pin, Queued, lane_to_shed};
use super::{Consumer, LastPoll};
use crate::context::Context;
use crate::entry::Content;
use crate::ids::Slot;
use crate::net::Traffic;
use crate::{Entry, Opened};

impl Consumer {
    pub fn handle_entry(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        deliver: Deliver,
        raw: Bytes,
        pin: Pin,
    ) -> Traffic {
        let Some(partition) = self.partitions.change(slot) else {
            return Traffic::Backlog;
        };
        let (traffic, first_chunk) =
            partition.handle_entry(cx, &mut self.commons, deliver, raw, pin);
        if let Some(first_chunk) = first_chunk {
            self.assemble_with_room(cx, slot, *first_chunk);
        }
        traffic
    }

    #[inline(never)]
    fn assemble_with_room(&mut self, cx: &mut Context, slot: Slot, first_chunk: Queued) {
        if self.commons.at_end > 0 {
            // Earlier entries of the same read may have taken a partition back from its end.
            self.reconcile(cx);
            self.partitions
                .change_all(|partition| partition.yield_chunk_room(&mut self.commons));
        }
        if let Some(partition) = self.partitions.change(slot) {
            partition.assemble(cx, &mut self.commons, first_chunk);
        }
    }

    pub fn poll_entry(&mut self, cx: &mut Context) -> Option<Entry> {
        match &self.commons.phase {
            Phase::Running => {}
            Phase::Failed(error) => {
                let error = error.clone();
                self.finish(cx, &error);
                return Some(Entry(Content::Open(Box::new(Err(error).into()))));
            }
            Phase::Subscribing(_) | Phase::Closing { .. } | Phase::Closed => return None,
        }
        if let Some(opened) = self.put_back.pop_front() {
            return Some(Entry(Content::Open(opened.into())));
        }
        self.commons.shed = false;
        if self.commons.window.handle_poll(cx.now()) {
            self.commons.window.rebalance(
                self.partitions.credits_mut(),
                cx.now(),
                cx.net.round_trip,
            );
        }
        if let Some((slot, messages)) = self.in_hand.take()
            && let Some(partition) = self.partitions.change(slot)
        {
            partition.put_down(messages);
        }
        while !self.commons.has_ended
            && let Some(slot) = self.commons.queue.next_turn()
        {
            let taken = self
                .partitions
                .change(slot)?
                .hand_out(cx, &mut self.commons);
            self.stop_withholding(1);
            if let Some((sealed, weight)) = taken {
                self.in_hand = (weight > 1).then_some((slot, weight - 1));
                self.commons.window.handle_taken(weight, cx.now());
                return Some(Entry(Content::Sealed(sealed)));
            }
            self.reconcile(cx);
        }
        self.handle_wait(cx);
        None
    }

    /// The application found nothing, so the shares that ran out grow, and no permits are withheld.
    fn handle_wait(&mut self, cx: &mut Context) {
        self.reconcile(cx);
        while let Some(slot) = self.commons.window.take_ran_out() {
            if let Some(partition) = self.partitions.change(slot) {
                self.commons.window.handle_wait(partition.credit_mut());
            }
        }
        self.stop_withholding(usize::MAX);
        self.last_poll = if self.commons.has_ended {
            LastPoll::End
        } else {
            LastPoll::Nothing
        };
    }

    /// Lets up to `count` partitions have their permits, the longest waiting first.
    #[inline]
    fn stop_withholding(&mut self, count: usize) {
        if self.commons.withheld.is_empty() || !self.commons.has_room() {
            return;
        }
        for slot in self
            .commons
            .withheld
            .drain(..count.min(self.commons.withheld.len()))
        {
            if let Some(partition) = self.partitions.change(slot) {
                partition.stop_withholding();
            }
        }
    }

    pub fn put_back(&mut self, opened: Opened) {
        if opened.is_spent() || !self.is_open() {
            return;
        }
        let walk = std::mem::take(&mut self.walk);
        if !walk.is_spent() {
            self.put_back.push_front(walk);
        }
        self.put_back.push_front(opened);
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.commons.paused = paused;
        self.commons.concerns_all = true;
    }

    pub fn set_min_prefetch(&mut self, messages: usize) {
        self.commons.concerns_all |= self.commons.window.set_min_prefetch(messages);
    }

    pub fn queued_bytes(&self) -> usize {
        self.commons.queue.bytes()
    }

    pub fn can_shed(&self) -> bool {
        lane_to_shed(self.partitions.iter().map(Partition::lane)).is_some()
    }

    /// Frees memory, from the fullest lane.
    pub fn shed(&mut self, cx: &mut Context, limit: usize) {
        let Some((fullest, spared)) = lane_to_shed(self.partitions.iter().map(Partition::lane))
        else {
            return;
        };
        // A new attachment begins with copies of what the application holds. If those counted, each attachment
        // could be shed for them, and none would get any further.
        for slot in [fullest, spared] {
            if self
                .partitions
                .change(slot)
                .is_some_and(|partition| partition.drop_copies(&mut self.commons))
            {
                return;
            }
        }
        if let Some(partition) = self.partitions.change(fullest) {
            partition.shed(cx, &mut self.commons, limit, spared == fullest);
        }
    }
}
