//! Brings messages back: after a nack, after an ack timeout, after a failed copy, or all at once.

use std::time::Duration;

use pulsar_proto::{Position, wire};

use super::Partition;
use super::delays::DeliveryRef;
use super::deliveries::State;
use super::takeover::Takeover;
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::message::Members;
use crate::targets::REDELIVERY;
use crate::time::earliest;
use crate::{AckToken, Backoff, Notice, Time};

const IDS_PER_COMMAND: usize = 1000;

fn reference(token: &AckToken) -> DeliveryRef {
    DeliveryRef {
        position: token.delivery.position,
        members: token.members,
        serial: token.delivery.serial,
    }
}

impl Partition {
    /// Returns whether the message has had its last delivery, and is for the caller to dead-letter. That takes its
    /// bytes. Without them, it is fetched at once and dead-lettered when it is opened.
    pub fn nack(
        &mut self,
        commons: &Commons,
        token: &AckToken,
        has_bytes: bool,
        now: Time,
    ) -> bool {
        self.fail_delivery(reference(token), commons.plan.nack_delay, has_bytes, now)
    }

    pub fn start_ack_timeout(&mut self, token: &AckToken, deadline: Time) {
        self.delays
            .start_timeout(deadline, reference(token), |position| {
                self.deliveries.holds(position)
            });
    }

    fn fail_delivery(
        &mut self,
        delivery: DeliveryRef,
        backoff: Backoff,
        has_bytes: bool,
        now: Time,
    ) -> bool {
        let failures = self
            .deliveries
            .fail(delivery.position, delivery.members, delivery.serial);
        self.counters.nacks += failures.len() as u64;
        if has_bytes && failures.iter().any(|failure| failure.exhausted) {
            return true;
        }
        for failure in failures {
            let delay = if failure.exhausted {
                Duration::ZERO
            } else {
                backoff.delay(failure.failures - 1)
            };
            self.delays.delay(
                now + delay,
                DeliveryRef {
                    members: Members::one(failure.index),
                    ..delivery
                },
            );
        }
        false
    }

    /// The message is to be dead-lettered, and never delivered again.
    pub fn condemn(&mut self, token: &AckToken) {
        self.deliveries.condemn(
            token.delivery.position,
            token.members,
            token.delivery.serial,
        );
    }

    /// False unless the message is in the state `from`, so that it is copied at most once.
    pub fn begin_copy(&mut self, token: &AckToken, from: State) -> bool {
        self.shift(reference(token), from, State::Forwarding) || !self.is_persistent
    }

    pub fn handle_copy_stored(
        &mut self,
        commons: &Commons,
        token: &AckToken,
        is_dead_letter: bool,
    ) {
        self.counters.dead_letters += u64::from(is_dead_letter);
        self.ack(commons, token);
    }

    /// The original waits like a nacked message.
    pub fn handle_copy_failed(&mut self, token: &AckToken, next_try: Time) {
        self.shift(reference(token), State::Forwarding, State::Waiting);
        self.delays.delay(next_try, reference(token));
    }

    pub fn is_waiting(&mut self, token: &AckToken) -> bool {
        self.deliveries.is_waiting(
            token.delivery.position,
            token.members,
            token.delivery.serial,
        )
    }

    fn shift(&mut self, delivery: DeliveryRef, from: State, to: State) -> bool {
        self.deliveries.shift(
            delivery.position,
            delivery.members,
            delivery.serial,
            from,
            to,
        )
    }

    /// Whether there was any.
    fn fail_timed_out(&mut self, commons: &Commons, now: Time) -> bool {
        let nacks_before = self.counters.nacks;
        while let Some(delivery) = self.delays.take_timed_out(now) {
            self.fail_delivery(delivery, commons.plan.ack_timeout_delay, false, now);
        }
        let messages = self.counters.nacks - nacks_before;
        if messages > 0 {
            let subscription = &commons.plan.name;
            tracing::warn!(target: REDELIVERY, subscription, topic = self.topic().as_str(), messages, "ack timeout");
        }
        messages > 0
    }

    pub(super) fn refetch_by(&mut self, time: Time) {
        self.refetch_at = earliest([self.refetch_at, Some(time)]);
    }

    #[inline]
    pub(super) fn next_redelivery(&self) -> Option<Time> {
        earliest([
            self.delays.next_deadline(),
            self.rewinds.next_deadline(),
            self.refetch_at,
        ])
    }

    /// Asks for what has fallen due: a Shared or Key_Shared broker by id, and the others by a rewind.
    pub(super) fn run_redelivery(&mut self, cx: &mut Context, commons: &Commons) {
        let now = cx.now();
        // A failure takes the partition back from its end, so it has to be reconciled before anything is asked for.
        if self.fail_timed_out(commons, now) {
            return;
        }
        self.refetch_at = None;
        let mut due = Vec::new();
        while let Some(delivery) = self.delays.take_due(now) {
            if self.shift(delivery, State::Waiting, State::Due) {
                due.push(delivery.position);
            }
        }
        if !commons.plan.kind.is_ordered() {
            return self.give_back(cx, commons, due);
        }
        if !self.is_flowing() {
            return self.rewinds.handle_attached(now);
        }
        if !due.is_empty() {
            self.rewinds.want_rewind(now);
        }
        let anything_due = !self.end.counted
            && (self.deliveries.count(State::Due) > 0
                || self.assembler.awaits_refetch(None)
                || self.rewinds.awaits_gap());
        let drained = self.credit.balance > 0 && self.lane.front().is_none();
        if self
            .rewinds
            .take_rewind(now, anything_due, drained, cx.net.round_trip)
        {
            self.request_redelivery(cx, commons, &[]);
        }
    }

    /// Takes back everything that the application holds or has nacked. This does not count as a failure.
    pub fn redeliver_all(&mut self, cx: &mut Context, commons: &mut Commons) {
        if commons.plan.is_reader || !self.is_persistent {
            return;
        }
        self.origin.withdraw();
        let due = self.deliveries.recall_all();
        if !commons.plan.kind.is_ordered() {
            self.give_back(cx, commons, due);
        } else if self.lacks_epochs && self.is_flowing() {
            // Only a new attachment tells what is still on its way from the replay. If that came first, a
            // cumulative ack of it would cover messages that the application has not seen.
            self.drop_received(cx, commons, false);
            self.reattach(cx, commons, false);
        } else {
            // A Subscribe that is on its way has the old epoch, and the broker would stamp that.
            let is_opening = !self.link.is_down() && self.link.channel().is_none();
            self.epoch += u64::from(!is_opening);
            self.hold_rewind();
            let queued = self.lane.front().map(|entry| entry.position);
            self.rewinds
                .start_over(due.first().copied().into_iter().chain(queued).min());
            self.drop_received(cx, commons, false);
            self.request_redelivery(cx, commons, &[]);
        }
    }

    /// Whether an entry that has come is from before the last rewind.
    #[inline]
    pub(super) fn is_stale(&mut self, epoch: Option<u64>) -> bool {
        self.lacks_epochs = epoch.is_none();
        let is_stale = epoch.is_some_and(|epoch| epoch < self.epoch);
        // The rewind crossed the takeover, so the broker may take its epoch and go on from here.
        if is_stale && self.hold_rewind() {
            self.epoch += 1;
        }
        is_stale
    }

    /// Rewinds again, because the last rewind has left a gap. The new epoch voids what is on its way.
    pub(super) fn rewind_over_gap(&mut self, cx: &mut Context, commons: &Commons) {
        self.epoch += 1;
        self.hold_rewind();
        self.rewinds.check_rewind(cx.now());
        self.request_redelivery(cx, commons, &[]);
    }

    /// An Exclusive or Failover broker has rewound by itself. What stays due after that is asked for.
    pub(super) fn expect_replay(&mut self, commons: &Commons, now: Time) {
        if commons.plan.kind.is_ordered() && self.deliveries.count(State::Due) > 0 {
            self.rewinds.check_rewind(now);
        }
    }

    /// Follows a Failover broker's choice of the active consumer.
    pub(super) fn handle_role(&mut self, cx: &mut Context, commons: &mut Commons, is_active: bool) {
        self.standby = !is_active;
        let topic = self.topic().clone();
        if is_active {
            cx.events.notice(commons.id, Notice::Active { topic });
            self.takeover = Some(Takeover::new(cx.now(), self.takeover));
            self.expect_replay(commons, cx.now());
        } else {
            cx.events.notice(commons.id, Notice::Standby { topic });
            // The rest of each message goes to another consumer, so it must not expire here.
            let lowest = self.assembler.lowest();
            self.cursor.last_arrival = self
                .cursor
                .last_arrival
                .map(|last| lowest.unwrap_or(last).min(last));
            self.assembler.clear(&mut commons.chunk_memory, None);
            self.end.forget_taken();
        }
    }

    pub(super) fn check_takeover(&mut self, cx: &mut Context, commons: &Commons) {
        let Some(takeover) = &mut self.takeover else {
            return;
        };
        let reminder = takeover.check(cx.now(), self.credit.last_grant, cx.net.round_trip);
        // Without credit, the next grant will do. A pause does not count: resuming grants only what is missing.
        if reminder.permit && self.credit.balance > 0 {
            self.grant_extra(cx, 1);
        }
        if reminder.rewind {
            self.request_redelivery(cx, commons, &[]);
        }
    }

    /// Whether a takeover keeps a rewind for later, and did not before.
    fn hold_rewind(&mut self) -> bool {
        self.takeover.as_mut().is_some_and(Takeover::hold_rewind)
    }

    /// Asks a Shared or Key_Shared subscription for these entries, and for chunks that were set aside.
    fn give_back(&mut self, cx: &mut Context, commons: &Commons, mut entries: Vec<Position>) {
        entries.sort_unstable();
        entries.dedup();
        // At its end a partition assembles nothing, and would only set them aside again.
        let mut ids = if self.end.counted {
            Vec::new()
        } else {
            std::mem::take(&mut self.refetch).concat()
        };
        for position in entries {
            // A command is ended only between messages: a broker stalls on chunks without their first.
            if ids.len() >= IDS_PER_COMMAND {
                self.request_redelivery(cx, commons, &ids);
                ids.clear();
            }
            self.deliveries.give_back(position, &mut ids);
        }
        if !ids.is_empty() {
            self.request_redelivery(cx, commons, &ids);
        }
    }

    /// No ids mean everything. Without an attachment there is nothing to ask: the next one gets everything.
    fn request_redelivery(&mut self, cx: &mut Context, commons: &Commons, ids: &[Position]) {
        self.flush_acks(cx);
        let Some(channel) = self.link.channel() else {
            return;
        };
        if self
            .takeover
            .is_some_and(|takeover| takeover.holds_rewind())
        {
            return;
        }
        let subscription = &commons.plan.name;
        let topic = self.topic().as_str();
        if ids.is_empty() {
            tracing::debug!(target: REDELIVERY, subscription, topic, "asking for all unacknowledged messages again");
        } else {
            tracing::debug!(target: REDELIVERY, subscription, topic, entries = ids.len(), "asking for entries again");
        }
        let command = wire::Redeliver {
            consumer_id: channel.link.0,
            message_ids: ids.iter().map(|position| position.to_wire()).collect(),
            consumer_epoch: ids.is_empty().then_some(self.epoch),
        };
        cx.net.send(channel.connection, command);
    }
}
