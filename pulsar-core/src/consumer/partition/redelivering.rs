//! Brings messages back: after a nack, after an ack timeout, after a failed copy, or all at once.

use std::time::Duration;

use pulsar_proto::Position;

use super::chunks::Stage;
use super::deliveries::{DeliveryRef, Member, State};
use super::redelivery::Takeover;
use super::{Attachment, Partition};
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::message::{Form, Members};
use crate::run::Run;
use crate::targets::REDELIVERY;
use crate::{AckToken, Backoff, Error, Notice, Time};

const IDS_PER_COMMAND: usize = 1000;
/// Before the next try of a copy.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const TIME_TO_RETURN: Duration = Duration::from_secs(5);

impl Partition {
    /// For a message that the application has just taken.
    pub fn start_ack_timeout(&mut self, token: &AckToken, now: Time) {
        let is_unacked = |position| self.deliveries.contains(position);
        let mut delivery = DeliveryRef::from(token);
        if token.delivery.form == Form::Run {
            delivery.members = Members::ALL;
        }
        if let Some(wait) = self.plan.ack_timeout {
            self.delays.start_timeout(now + wait, delivery, is_unacked);
        }
    }

    /// Returns whether the message has had its last delivery, and is for the caller to dead-letter. That takes its
    /// bytes. Without them, it is fetched at once and dead-lettered when it is opened.
    pub fn fail(
        &mut self,
        delivery: DeliveryRef,
        backoff: Backoff,
        has_bytes: bool,
        now: Time,
    ) -> bool {
        let failed = self.deliveries.fail(delivery, self.plan.max_deliveries());
        self.counters.nacks += failed.len() as u64;
        if has_bytes && failed.iter().any(|(_, member)| member.is_exhausted) {
            return true;
        }
        let held = self.deliveries.count_held(delivery.position);
        for (delivery, member) in failed {
            let mut delay = backoff.delay(member.failures.saturating_sub(1));
            if member.is_exhausted && !self.deliveries.is_damaged(delivery.position) {
                delay = Duration::ZERO;
            }
            self.delays.delay(delivery, delay, held, now);
        }
        false
    }

    /// The most bytes in an entry of the copy, if the message is in the state `from`. So it is copied at most once.
    /// One that `is_dead` is never delivered again, even if its copy cannot be stored.
    pub fn begin_copy(&mut self, token: &AckToken, from: State, is_dead: bool) -> Option<usize> {
        let begun = self.deliveries.change(token.into(), from, |it| {
            it.state = State::Forwarding;
            it.is_exhausted |= is_dead;
        });
        (!begun.is_empty() || !self.is_persistent).then_some(self.abilities.max_message_size)
    }

    pub fn handle_copy_stored(&mut self, token: &AckToken, is_dead_letter: bool) {
        self.counters.dead_letters += u64::from(is_dead_letter);
        self.ack(token);
    }

    /// The original waits like a nacked message.
    pub fn handle_copy_failed(&mut self, token: &AckToken, cause: Error, now: Time) {
        let nack_delay = self.plan.nack_delay.first;
        let pause = nack_delay.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.deliveries
            .change(token.into(), State::Forwarding, |it| {
                it.state = State::Waiting;
                it.is_unmoved = true;
            });
        // No member counts as held, so the pause never begins again: `back_by` relies on that.
        self.delays.delay(token.into(), pause, 0, now);
        let back_by = self.credit.time_with_credit(now) + pause + TIME_TO_RETURN;
        self.copy_failure = Some((cause, back_by));
    }

    /// Why a message that was to move has not, if one is still here. A dead letter is fetched again for its next try.
    /// If it then stays away it has gone to another consumer, and beyond the end it is left to the next one. Neither is
    /// enough to delete the subscription on.
    pub fn unmoved(&self, now: Time, is_unsubscribing: bool) -> Option<Error> {
        let (cause, back_by) = self.copy_failure.as_ref()?;
        let is_expected = self.credit.time_with_credit(now) < *back_by;
        let is_queued = |at| self.lane.iter().any(|entry| entry.run.contains(at));
        let will_be_tried = |at| !self.end.is_reached && (is_expected || is_queued(at));
        let stays = |(at, it): (Position, Member)| {
            it.state != State::Due || (it.is_exhausted && (is_unsubscribing || will_be_tried(at)))
        };
        self.deliveries.unmoved().any(stays).then(|| cause.clone())
    }

    /// Fails the deliveries that have timed out, and makes those Due whose delay has ended.
    pub(super) fn run_delays(&mut self, now: Time) {
        let nacks_before = self.counters.nacks;
        while let Some(delivery) = self.delays.take_timed_out(now) {
            self.fail(delivery, self.plan.ack_timeout_delay, false, now);
        }
        let messages = self.counters.nacks - nacks_before;
        if messages > 0 {
            let (subscription, topic) = (&self.plan.name, self.topic().as_str());
            tracing::warn!(target: REDELIVERY, subscription, topic, messages, "ack timeout");
        }
        while let Some((delivery, length, held_before)) = self.delays.take_due(now) {
            // A Shared or Key_Shared broker takes back only whole entries, and may give another consumer the members
            // that are still held. So the delay begins again while the application is working through those. It may
            // also never settle them, so a delay without any progress is the last.
            let held = self.deliveries.count_held(delivery.position);
            if !self.is_ordered() && 0 < held && held < held_before {
                self.delays.delay(delivery, length, held, now);
            } else {
                self.bring_back(delivery, State::Waiting, now);
            }
        }
    }

    /// Makes the members of a delivery Due that are still in the state `from`.
    pub(super) fn bring_back(&mut self, delivery: DeliveryRef, from: State, now: Time) {
        let due = self
            .deliveries
            .change(delivery, from, |it| it.state = State::Due);
        match &mut self.rewind {
            _ if due.is_empty() => {}
            Some(rewind) => rewind.request(now),
            None => self.by_id.due.push(delivery.position),
        }
    }

    /// Takes back everything that the application holds or has nacked. This does not count as a failure.
    pub fn redeliver_all(&mut self, cx: &mut Context) {
        if self.plan.is_reader || !self.is_persistent {
            return;
        }
        self.origin.withdraw();
        let due = self.deliveries.recall(Run::through(Position::LATEST));
        match self.rewind {
            Some(_) => self.start_over(cx),
            None => self.by_id.due.extend(due),
        }
    }

    /// Like [`redeliver_all`](Self::redeliver_all), in order on every type of subscription.
    pub fn redeliver_in_order(&mut self, cx: &mut Context) {
        self.redeliver_all(cx);
        if self.is_persistent && self.is_flowing() && !self.is_ordered() {
            self.start_over(cx);
        }
    }

    /// Has all that is unacknowledged come again in its order, and nothing before it. Without epochs only a new
    /// attachment tells what is still on its way from the replay.
    pub(super) fn start_over(&mut self, cx: &mut Context) {
        let queued = self.lane.front().map(|entry| entry.run.first);
        let first = queued.into_iter().chain(self.lowest_unacknowledged()).min();
        let is_flowing = self.is_flowing();
        self.flush_acks(cx);
        match &mut self.rewind {
            Some(rewind) if !rewind.lacks_epochs || !is_flowing => {
                rewind.start_over(first, self.attachment == Attachment::Subscribing);
                rewind.expect_replay(cx.now());
                self.drop_received(false);
            }
            _ => self.reattach(cx, false),
        }
    }

    /// An Exclusive or Failover broker has rewound by itself. What stays due after that is asked for.
    pub(super) fn expect_replay(&mut self, now: Time) {
        if let Some(rewind) = &mut self.rewind
            && self.deliveries.has_any(State::Due)
        {
            rewind.expect_replay(now);
        }
    }

    /// Follows a Failover broker's choice of the active consumer.
    pub(super) fn handle_role(&mut self, cx: &mut Context, is_active: bool) {
        if self.is_persistent
            && let Some(rewind) = &mut self.rewind
        {
            rewind.handle_role(is_active, self.standby, cx.now());
        }
        self.standby = !is_active;
        if is_active {
            self.notice(cx, |topic| Notice::Active { topic });
            return self.expect_replay(cx.now());
        }
        self.notice(cx, |topic| Notice::Standby { topic });
        self.end.forget_taken();
        self.end.has_company = true;
        // The active consumer is sent all that is unacknowledged. Here it would run twice, or chunks would expire.
        if self.is_persistent {
            let (last, arrived) = (self.end.last, self.end.arrived);
            let awaits_more = self.lane.has_within(last) || self.chunks.awaits(last);
            self.drop_received(false);
            self.end.arrived = arrived.filter(|_| !awaits_more);
        }
    }

    pub(super) fn check_takeover(&mut self, cx: &mut Context) {
        let (Some(rewind), now) = (&mut self.rewind, cx.now()) else {
            return;
        };
        let check = |it: &mut Takeover| it.check(now, self.credit.last_grant, cx.net.round_trip);
        let needs_permit = rewind.takeover.as_mut().is_some_and(check);
        if now.is_due(rewind.announcement_by()) {
            self.reattach(cx, false);
        } else if needs_permit && self.credit.balance > 0 && rewind.held_until.is_none() {
            // Otherwise the next grant or the rewind will do. A pause does not count: resuming grants only what is missing.
            self.grant_extra(cx, 1);
        }
    }

    /// At its end a partition assembles nothing, and would only defer the chunks again.
    #[inline]
    pub(super) fn next_redelivery(&self, commons: &Commons) -> Option<Time> {
        match &self.rewind {
            Some(rewind) => rewind.next_deadline(self.is_drained()),
            None => self
                .by_id
                .chunks_at
                .filter(|_| !self.is_idle_at_end(commons)),
        }
    }

    /// A halted partition first hands out what came before, which would otherwise need room again.
    pub(super) fn next_start_over(&self, commons: &Commons) -> Option<Time> {
        let is_ready = |_: &Time| self.lane.is_empty() && !self.is_idle_at_end(commons);
        self.chunks.halted_until.filter(is_ready)
    }

    /// Asks for what has fallen due.
    #[inline]
    pub(super) fn advance_redelivery(&mut self, cx: &mut Context, commons: &Commons) {
        if cx.now().is_due(self.next_start_over(commons)) {
            self.start_over(cx);
        }
        let is_time = cx.now().is_due(self.next_redelivery(commons));
        match &self.rewind {
            Some(rewind) if is_time || rewind.is_owed => self.poll_rewind(cx, commons),
            None if is_time || !self.by_id.due.is_empty() => self.give_back(cx, is_time),
            _ => {}
        }
    }

    fn is_drained(&self) -> bool {
        self.credit.balance > 0 && self.lane.is_empty()
    }

    #[inline(never)]
    fn poll_rewind(&mut self, cx: &mut Context, commons: &Commons) {
        let is_active = self.is_flowing() && !self.is_idle_at_end(commons);
        let drained = self.is_drained();
        let Some(rewind) = &mut self.rewind else {
            return;
        };
        let is_due = self.deliveries.has_any(State::Due) || rewind.awaits_replay();
        let is_wanted = is_active && (is_due || !self.chunks.turns.is_empty());
        if rewind.poll(cx.now(), is_wanted, drained, cx.net.round_trip) {
            self.request_redelivery(cx, &[]);
        }
    }

    /// A command is ended only between messages: a broker stalls on chunks without their first.
    #[inline(never)]
    fn give_back(&mut self, cx: &mut Context, with_chunks: bool) {
        let is_due = |position| self.deliveries.has(position, State::Due);
        let (entries, excess) = self.by_id.take_due(is_due);
        let mut ids = Vec::new();
        if with_chunks {
            self.by_id.chunks_at = None;
            for id in self.chunks.ids(|record| record.stage == Stage::Deferred) {
                ids.extend(self.give_back_chunks(id));
            }
        }
        for position in entries {
            if ids.len() >= IDS_PER_COMMAND {
                self.request_redelivery(cx, &std::mem::take(&mut ids));
            }
            if let Some(record) = self.chunks.of_outcome(position) {
                ids.extend(self.give_back_chunks(record.id));
            } else {
                self.deliveries.expect_redelivery(position);
                ids.push(position);
            }
        }
        if !ids.is_empty() {
            self.request_redelivery(cx, &ids);
        }
        for position in excess {
            let has = |state| self.deliveries.has(position, state);
            if has(State::Due) && !has(State::Forwarding) {
                self.deliveries.forget(position);
                self.chunks.edit_at(position, |it| it.outcome = None);
            }
        }
    }

    /// No ids mean everything. Without an attachment there is nothing to ask: the next one gets everything.
    #[inline(never)]
    pub(super) fn request_redelivery(&mut self, cx: &mut Context, ids: &[Position]) {
        self.flush_acks(cx);
        let Some(channel) = self.channel() else {
            return;
        };
        let (subscription, topic) = (&self.plan.name, self.origin.topic.as_str());
        if ids.is_empty() {
            tracing::debug!(target: REDELIVERY, subscription, topic, "asking for all unacknowledged messages again");
        } else {
            self.lull = Default::default();
            tracing::debug!(target: REDELIVERY, subscription, topic, entries = ids.len(), "asking for entries again");
        }
        let epoch = self.rewind.as_ref().map(|rewind| rewind.epoch);
        cx.net.ask_again(channel, ids, epoch);
    }
}
