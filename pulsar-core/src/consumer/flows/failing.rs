//! Brings messages back: after a nack, after an ack timeout, or all at once.

use pulsar_proto::{Position, wire};

use crate::consumer::Consumer;
use crate::consumer::deliveries::State;
use crate::consumer::redelivery::Ticket;
use crate::consumer::takeover::Takeover;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::message::Members;
use crate::targets::REDELIVERY;
use crate::{AckToken, Backoff, Message};

const IDS_PER_COMMAND: usize = 1000;

impl AckToken {
    pub(super) fn ticket(&self) -> Ticket {
        Ticket { position: self.delivery.position, members: self.members, serial: self.delivery.serial }
    }
}

impl Consumer {
    pub fn nack(&mut self, cx: &mut Context, token: &AckToken, message: Option<&Message>) {
        if self.partitions.of(&token.delivery).is_some() {
            self.fail_delivery(cx, token.delivery.slot, token.ticket(), self.plan.nack_delay, message);
        }
    }

    /// Starts the ack timeout of a message that the application has just taken.
    pub fn handle_taken(&mut self, cx: &mut Context, token: &AckToken) {
        let (Some(timeout), Some(partition)) = (self.plan.ack_timeout, self.partitions.of(&token.delivery))
        else {
            return;
        };
        partition
            .redelivery
            .start_timeout(cx.now() + timeout, token.ticket(), |at| partition.deliveries.holds(at));
        cx.wake_by(self.id, Timer::Redelivery(token.delivery.slot), partition.redelivery.next_deadline());
    }

    fn fail_delivery(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        ticket: Ticket,
        backoff: Backoff,
        message: Option<&Message>,
    ) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let failures = partition.deliveries.fail(ticket.position, ticket.members, ticket.serial);
        partition.counters.nacks += failures.len() as u64;
        if let Some(message) = message.filter(|_| failures.iter().any(|failure| failure.exhausted)) {
            return self.forward(cx, message, State::Waiting, None);
        }
        for failure in failures {
            // Without its bytes, an exhausted message is fetched at once and forwarded when it is opened.
            let delay =
                if failure.exhausted { Default::default() } else { backoff.delay(failure.failures - 1) };
            partition
                .redelivery
                .delay(cx.now() + delay, Ticket { members: Members::one(failure.index), ..ticket });
        }
        cx.wake_by(self.id, Timer::Redelivery(slot), partition.redelivery.next_deadline());
        self.review_end(cx, slot);
    }

    fn fail_timed_out(&mut self, cx: &mut Context, slot: Slot) {
        let (now, nacks_before) = (cx.now(), self.partitions.get(slot).map_or(0, |it| it.counters.nacks));
        while let Some(ticket) =
            self.partitions.get_mut(slot).and_then(|partition| partition.redelivery.take_timed_out(now))
        {
            self.fail_delivery(cx, slot, ticket, self.plan.ack_timeout_delay, None);
        }
        if let Some(partition) = self.partitions.get(slot).filter(|it| it.counters.nacks > nacks_before) {
            let (subscription, topic) = (&self.plan.name, partition.topic().as_str());
            let messages = partition.counters.nacks - nacks_before;
            tracing::warn!(target: REDELIVERY, subscription, topic, messages, "ack timeout");
        }
    }

    pub(in crate::consumer) fn run_redelivery(&mut self, cx: &mut Context, slot: Slot) {
        let now = cx.now();
        self.fail_timed_out(cx, slot);
        let is_open = self.is_open();
        let Some(partition) = self.partitions.get_mut(slot).filter(|_| is_open) else { return };
        let mut due = Vec::new();
        while let Some(Ticket { position, members, serial }) = partition.redelivery.take_due(now) {
            if partition.deliveries.shift(position, members, serial, State::Waiting, State::Due) {
                due.push(position);
            }
        }
        if !self.plan.kind.is_ordered() {
            self.give_back(cx, slot, due);
        } else if partition.ready {
            if !due.is_empty() {
                partition.redelivery.want_rewind(now);
            }
            let anything_due = !partition.end.counted
                && (partition.deliveries.count(State::Due) > 0
                    || partition.assembler.awaits_refetch(None)
                    || partition.redelivery.awaits_gap());
            let drained = self.window.credit(slot).balance > 0 && self.queue.front(slot).is_none();
            if partition.redelivery.take_rewind(now, anything_due, drained, cx.net.round_trip) {
                self.request_redelivery(cx, slot, &[]);
            }
        } else {
            partition.redelivery.handle_attached(now);
        }
        let next = self.partitions.get(slot).and_then(|partition| partition.redelivery.next_deadline());
        cx.wake_by(self.id, Timer::Redelivery(slot), next);
    }

    /// Takes back everything that the application holds or has nacked. This does not count as a failure.
    pub fn redeliver_all(&mut self, cx: &mut Context) {
        for slot in self.partitions.slots() {
            let is_tracked = !self.plan.is_reader;
            let Some(partition) =
                self.partitions.get_mut(slot).filter(|partition| is_tracked && partition.is_persistent)
            else {
                continue;
            };
            partition.origin.withdraw();
            let due = partition.deliveries.recall_all();
            if self.plan.kind.is_ordered() && partition.lacks_epochs && partition.ready {
                // Only a new attachment tells what is still on its way from the replay. If that came first, a
                // cumulative ack of it would cover messages that the application has not seen.
                self.drop_received(cx, slot, false);
                self.reattach(cx, slot, false);
            } else if self.plan.kind.is_ordered() {
                // A Subscribe that is on its way has the old epoch, and the broker would stamp that.
                let is_opening = !partition.link.is_down() && partition.link.channel().is_none();
                partition.epoch += u64::from(!is_opening);
                partition.takeover.as_mut().map(Takeover::hold_rewind);
                let queued = self.queue.front(slot).map(|entry| entry.position);
                partition.redelivery.start_over(due.first().copied().into_iter().chain(queued).min());
                self.drop_received(cx, slot, false);
                self.request_redelivery(cx, slot, &[]);
                self.grant(cx, slot);
            } else {
                self.give_back(cx, slot, due);
            }
            self.review_end(cx, slot);
        }
    }

    /// An Exclusive or Failover broker has rewound by itself. What stays due after that is asked for.
    pub(super) fn expect_replay(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        if self.plan.kind.is_ordered() && partition.deliveries.count(State::Due) > 0 {
            partition.redelivery.check_rewind(cx.now());
            cx.wake_by(self.id, Timer::Redelivery(slot), partition.redelivery.next_deadline());
        }
    }

    /// Asks a Shared or Key_Shared subscription for these entries, and for chunks that were set aside.
    fn give_back(&mut self, cx: &mut Context, slot: Slot, mut entries: Vec<Position>) {
        entries.sort_unstable();
        entries.dedup();
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        // At its end a partition assembles nothing, and would only set them aside again.
        let set_aside =
            if partition.end.counted { Vec::new() } else { std::mem::take(&mut partition.refetch) };
        let mut commands = vec![set_aside.concat()];
        for position in entries {
            // A command is ended only between messages: a broker stalls on chunks without their first.
            if commands.last().is_some_and(|ids| ids.len() >= IDS_PER_COMMAND) {
                commands.push(Vec::new());
            }
            commands.last_mut().into_iter().for_each(|ids| partition.deliveries.give_back(position, ids));
        }
        // The broker reads an empty list as "everything".
        commands.iter().filter(|ids| !ids.is_empty()).for_each(|ids| self.request_redelivery(cx, slot, ids));
    }

    /// While the partition is not attached there is nothing to ask: the next attachment gets everything.
    pub(super) fn request_redelivery(&mut self, cx: &mut Context, slot: Slot, ids: &[Position]) {
        self.flush_acks(cx, slot);
        let Some((partition, channel)) =
            self.partitions.get(slot).and_then(|it| Some((it, it.link.channel()?)))
        else {
            return;
        };
        if partition.takeover.is_some_and(|takeover| takeover.holds_rewind()) {
            return;
        }
        let (subscription, topic) = (&self.plan.name, partition.topic().as_str());
        match ids.len() {
            0 => {
                tracing::debug!(target: REDELIVERY, subscription, topic, "asking for all unacknowledged messages again")
            }
            entries => {
                tracing::debug!(target: REDELIVERY, subscription, topic, entries, "asking for entries again")
            }
        }
        let command = wire::Redeliver {
            consumer_id: channel.link.0,
            message_ids: ids.iter().map(|position| position.to_wire()).collect(),
            consumer_epoch: ids.is_empty().then_some(partition.epoch),
        };
        cx.net.send(channel.connection, command);
    }
}
