//! Says how a partition is doing.

use super::Partition;
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::discovery::Turn;
use crate::{AckToken, BrokerAddress, Error, PartitionState, PartitionStatus, Start};

impl Partition {
    pub fn is_at_end(&self) -> bool {
        self.end.is_reached
    }

    pub fn was_cut_short(&self) -> bool {
        self.was_ready && !self.end.is_reached && !self.is_leaving
    }

    /// Whether it is on its way to another consumer or from one, which is no outage.
    pub fn is_changing_hands(&self) -> bool {
        let is_awaited = self.found.is_assigned && !self.was_ready;
        let is_sound = self.last_error().is_none_or(|it| self.found.is_passing(it));
        is_sound && (is_awaited || self.is_leaving)
    }

    pub fn last_error(&self) -> Option<&Error> {
        self.link.last_error.as_ref()
    }

    pub fn start(&self) -> Option<&Start> {
        self.cursor.start.as_ref()
    }

    pub fn measure_lag(&mut self, cx: &mut Context) {
        let lag = self.lag.get_or_insert_default();
        lag.ask(&mut cx.net, &self.link);
    }

    pub fn broker<'a>(&self, cx: &'a Context) -> Option<&'a BrokerAddress> {
        cx.net.broker(self.channel()?.connection)
    }

    pub fn status(&self, cx: &Context, commons: &Commons) -> PartitionStatus {
        let is_own =
            |token: &AckToken| token.consumer() == self.consumer && self.owns(&token.delivery);
        let gathered = cx.ack_run.gathered().filter(is_own);
        let acks = gathered.map_or(0, |token| {
            let count = |position| self.deliveries.count_unacked(position, token.members);
            token.run().positions().map(count).sum()
        });
        let mut status = self.last_status();
        status.state = self.state(commons);
        status.broker = self.broker(cx).cloned();
        status.last_error = self.last_error().filter(|_| !self.is_flowing()).cloned();
        status.permits = self.credit.balance;
        status.window = self.credit.share;
        status.queued = self.lane.weight;
        status.queued_bytes = self.lane.bytes();
        status.unacknowledged = self.deliveries.unacknowledged() - acks;
        status.counters.acks += acks;
        if let Some(lag) = &self.lag {
            let is_busy = status.unacknowledged > 0 || commons.in_hand_from(self.slot) > 0;
            let next = self.lane.front().and_then(|it| it.stored.publish_time());
            (status.backlog, status.message_age) = (lag.backlog, lag.age(is_busy, next, cx.now()));
        }
        status
    }

    pub fn last_status(&self) -> PartitionStatus {
        PartitionStatus::closed(self.topic().clone(), self.counters)
    }

    fn state(&self, commons: &Commons) -> PartitionState {
        // Past its end it gets no credit, however empty its queue is.
        let is_full = self.credit.balance <= 0 && !self.end.is_passed;
        let is_attached = self.is_flowing() || self.is_closing();
        if self.end.is_reached {
            PartitionState::AtEnd
        } else if self.cursor.seek.is_some() {
            PartitionState::Seeking
        } else if self.is_changing_hands() || (is_attached && self.standby) {
            PartitionState::Standby
        } else if !is_attached {
            PartitionState::Attaching
        } else if commons.paused {
            PartitionState::Paused
        } else if self.turn == Turn::Later
            || self.lane.is_held_back
            || self.chunks.halted_until.is_some()
            || self.awaits_rewind()
        {
            PartitionState::HeldBack
        } else if is_full {
            PartitionState::QueueFull
        } else {
            PartitionState::Receiving
        }
    }
}
