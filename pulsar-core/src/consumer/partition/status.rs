//! Says how a partition is doing.

use super::Partition;
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::{PartitionState, PartitionStatus};

impl Partition {
    pub fn is_at_end(&self) -> bool {
        self.end.counted
    }

    /// `in_hand` is what it has yet to [put down](Self::put_down).
    pub fn status(&self, cx: &Context, commons: &Commons, in_hand: u64) -> PartitionStatus {
        let in_streak = cx
            .streak
            .as_ref()
            .map_or(0, |streak| streak.count_in(commons.id, self.slot));
        let mut counters = self.counters;
        counters.acks += in_streak;
        PartitionStatus {
            topic: self.topic().clone(),
            state: self.state(commons),
            broker: self
                .link
                .channel()
                .and_then(|channel| cx.net.broker(channel.connection))
                .cloned(),
            last_error: self.link.last_error.clone().filter(|_| !self.is_flowing()),
            permits: self.credit.balance,
            window: self.credit.share,
            queued: self.credit.queued - in_hand,
            queued_bytes: self.lane.bytes(),
            unacknowledged: self.deliveries.unacknowledged() - in_streak,
            counters,
        }
    }

    pub fn last_status(&self) -> PartitionStatus {
        PartitionStatus {
            topic: self.topic().clone(),
            state: PartitionState::Closed,
            broker: None,
            last_error: None,
            permits: 0,
            window: 0,
            queued: 0,
            queued_bytes: 0,
            unacknowledged: 0,
            counters: self.counters,
        }
    }

    fn state(&self, commons: &Commons) -> PartitionState {
        // Past its end it gets no credit, however empty its queue is.
        let is_full = self.credit.balance <= 0 && !self.end.is_passed();
        if self.end.counted {
            PartitionState::AtEnd
        } else if self.cursor.seek.is_some() {
            PartitionState::Seeking
        } else if !self.is_flowing() && !self.is_closing() {
            PartitionState::Attaching
        } else if self.standby {
            PartitionState::Standby
        } else if commons.paused {
            PartitionState::Paused
        } else if self.lane.is_held_back() {
            PartitionState::HeldBack
        } else if is_full {
            PartitionState::QueueFull
        } else {
            PartitionState::Receiving
        }
    }
}
