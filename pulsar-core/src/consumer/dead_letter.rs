//! Moves messages to dead-letter and retry topics.
//!
//! The original is acknowledged only at the copy's receipt. If the copy cannot be stored, that is
//! reported, the original waits like a nacked message, and the others go on. Until it has gone back to
//! the broker, no confirmation and no close succeeds.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use pulsar_proto::{MessageId, TopicName};

use super::Consumer;
use super::partition::State;
use crate::context::{Context, Timer};
use crate::ids::ProducerId;
use crate::memory::{Meter, Reservation};
use crate::message::{Retry, write_copy};
use crate::net::{Net, Owner, Part};
use crate::producer::{Label, Producer, Published};
use crate::{AckToken, Error, ErrorCode, Message, Notice, Time};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MAX_PRODUCERS: usize = 256;
/// How long after its last copy a producer is closed.
const PRODUCER_LIFE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Forwarding {
    pub next_copy: u64,
    /// Of the copies on their way.
    pub memory: Meter,
    /// One for each topic and schema, since schema versions do not carry over between topics.
    producers: BTreeMap<ProducerId, Producer<Parcel>>,
    /// Messages whose copies failed, oldest first. One counts only while it waits for its next try.
    unmoved: VecDeque<(AckToken, Error)>,
}

#[derive(Debug)]
pub(super) struct Parcel {
    number: u64,
    token: AckToken,
    id: MessageId,
    from: TopicName,
    to: TopicName,
    is_dead: bool,
    memory: Reservation,
}

impl Consumer {
    pub fn retry_later(
        &mut self,
        cx: &mut Context,
        message: &Message,
        delay: Duration,
    ) -> Result<(), Error> {
        if self.plan.retry_target.is_none() {
            return Err(Error::no_retry_topic());
        }
        let retry = Retry::of(message, delay, &self.plan);
        self.forward(cx, message, State::Held, Some(retry));
        Ok(())
    }

    pub fn dead_letter(&mut self, cx: &mut Context, message: &Message) -> Result<(), Error> {
        if self.plan.dead_letter.is_none() {
            return Err(Error::no_dead_letter_policy());
        }
        let token = message.ack_token();
        if let Some(partition) = self.partitions.change_for(&token.delivery) {
            partition.condemn(&token);
        }
        self.forward(cx, message, State::Held, None);
        Ok(())
    }

    /// Does nothing unless the message is in the state `from`, so it is forwarded at most once.
    pub(super) fn forward(
        &mut self,
        cx: &mut Context,
        message: &Message,
        from: State,
        retry: Option<Retry>,
    ) {
        let (token, topic) = (message.ack_token(), message.topic());
        let partition = self.partitions.change_for(&token.delivery);
        let Some(max_size) = partition.and_then(|it| it.begin_copy(&token, from)) else {
            return;
        };
        let is_retried = retry.is_some_and(|retry| !retry.exhausted);
        let retry_topic = self.plan.retry_target.clone().filter(|_| is_retried);
        let forwarding = &mut self.forwarding;
        let parcel = Parcel {
            number: forwarding.next_copy,
            token,
            id: message.id(),
            from: topic.clone(),
            is_dead: retry_topic.is_none(),
            to: retry_topic.unwrap_or_else(|| self.plan.dead_letter_topic(topic)),
            memory: forwarding
                .memory
                .reserve(message.size() + size_of::<Parcel>()),
        };
        forwarding.next_copy += 1;
        let slot = parcel.token.delivery.slot;
        self.commons.copies.insert(parcel.number, slot);
        let prepared = self.check_parcel(&parcel).and_then(|()| {
            let copy = write_copy(message, retry, &self.plan, cx.now(), max_size)?;
            Ok((self.producer_for(cx, &parcel, message)?, copy))
        });
        match prepared {
            Ok((id, copy)) => self.drive_producer(cx, id, |it, net| it.send(net, parcel, copy)),
            Err(cause) => self.handle_failed_copy(cx, parcel, cause),
        }
    }

    fn check_parcel(&self, parcel: &Parcel) -> Result<(), Error> {
        if self.forwarding.memory.bytes() - parcel.memory.bytes() >= self.plan.memory_budget {
            let message = "too many are waiting to be stored (memory_budget)";
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let must_be_kept = !parcel.is_dead || self.plan.dead_letter_subscription().is_some();
        if parcel.from.is_persistent() && must_be_kept && !parcel.to.is_persistent() {
            let message = "a non-persistent topic would not keep it; name a persistent one";
            return Err(Error::new(ErrorCode::InvalidConfig, message));
        }
        Ok(())
    }

    fn producer_for(
        &mut self,
        cx: &mut Context,
        parcel: &Parcel,
        message: &Message,
    ) -> Result<ProducerId, Error> {
        let (producers, topic) = (&self.forwarding.producers, parcel.to.clone());
        let label = Label::of_copy(message, &self.plan);
        let mut all = producers.iter();
        if let Some((id, _)) = all.find(|(_, it)| it.topic == topic && it.label == label) {
            return Ok(*id);
        }
        if producers.len() >= MAX_PRODUCERS {
            let idle = producers.iter().filter(|(_, producer)| producer.is_idle());
            let Some((stalest, _)) = idle.min_by_key(|(_, producer)| producer.last_used) else {
                let message =
                    format!("the limit of {MAX_PRODUCERS} producers is reached, and all are busy");
                return Err(Error::new(ErrorCode::LimitExceeded, message));
            };
            self.close_producer(cx, *stalest, &Error::closed());
        }
        let id = ProducerId(cx.net.next_id());
        let owner = Owner::new(self.id, Part::Producer(id));
        // A retry topic needs no subscription made, since the consumer itself subscribes to it.
        let needs_subscription = parcel.is_dead && topic.is_persistent();
        let subscription = self.plan.dead_letter_subscription();
        let subscription = subscription.filter(|_| needs_subscription).cloned();
        let producer = Producer::new(owner, topic, label, subscription);
        self.forwarding.producers.insert(id, producer);
        Ok(id)
    }

    pub(super) fn handle_producer_timer(&mut self, cx: &mut Context, id: ProducerId) {
        let end_of_life = self.forwarding.producers.get(&id).and_then(end_of_life);
        if end_of_life.is_some_and(|time| cx.now().has_reached(time)) {
            return self.close_producer(cx, id, &Error::closed());
        }
        self.drive_producer(cx, id, Producer::handle_timeout);
    }

    fn close_producer(&mut self, cx: &mut Context, id: ProducerId, cause: &Error) {
        if let Some(mut producer) = self.forwarding.producers.remove(&id) {
            producer.close(&mut cx.net, cause);
        }
        cx.timers.cancel((self.id, Timer::Producer(id)));
    }

    pub(super) fn close_producers(&mut self, cx: &mut Context, cause: &Error) {
        while let Some(id) = self.forwarding.producers.keys().next() {
            self.close_producer(cx, *id, cause);
        }
        self.commons.copies.clear();
    }

    /// Lets a producer act, and then sees to its timer and its outcomes.
    pub(super) fn drive_producer(
        &mut self,
        cx: &mut Context,
        id: ProducerId,
        act: impl FnOnce(&mut Producer<Parcel>, &mut Net),
    ) {
        let Some(producer) = self.forwarding.producers.get_mut(&id) else {
            return;
        };
        act(producer, &mut cx.net);
        cx.wake_by(self.id, Timer::Producer(id), producer.next_deadline());
        cx.wake_by(self.id, Timer::Producer(id), end_of_life(producer));
        for outcome in std::mem::take(&mut producer.outcomes) {
            match outcome {
                Published::Stored(parcel) => self.handle_stored_copy(cx, parcel),
                Published::Failed(parcel, cause) => self.handle_failed_copy(cx, parcel, cause),
            }
        }
    }

    fn handle_stored_copy(&mut self, cx: &mut Context, parcel: Parcel) {
        self.commons.copies.remove(&parcel.number);
        let Some(partition) = self.partitions.change_for(&parcel.token.delivery) else {
            return;
        };
        partition.handle_copy_stored(&parcel.token, parcel.is_dead);
        if parcel.is_dead {
            let (topic, id, to) = (parcel.from, parcel.id, parcel.to);
            let notice = Notice::DeadLettered { topic, id, to };
            cx.events.notice(self.id, notice);
        }
    }

    fn handle_failed_copy(&mut self, cx: &mut Context, parcel: Parcel, cause: Error) {
        self.commons.copies.remove(&parcel.number);
        let Some(partition) = self.partitions.change_for(&parcel.token.delivery) else {
            return;
        };
        let pause = self.plan.nack_delay.first;
        let next_try = cx.now() + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        partition.handle_copy_failed(&parcel.token, next_try);
        let Parcel { id, from, to, .. } = &parcel;
        let fate = if from.is_persistent() {
            "stays"
        } else {
            "is lost"
        };
        let context = format!("message {id} of {from} {fate}, as it cannot be moved to {to}");
        let cause = cause.context(context);
        cx.events.warn(self.id, cause.clone());
        let cause = cause.recoded(ErrorCode::AcksUnconfirmed);
        for confirmation in &mut self.confirmations {
            if parcel.number < confirmation.next_copy && confirmation.failure.is_none() {
                confirmation.failure = Some(cause.clone());
            }
        }
        self.commons.spoil_close(cause.clone());
        self.forget_returned();
        self.forwarding.unmoved.push_back((parcel.token, cause));
    }

    /// Why a message that was to move is still here, if one is.
    pub(super) fn unmoved(&mut self) -> Option<Error> {
        self.forget_returned();
        Some(self.forwarding.unmoved.front()?.1.clone())
    }

    fn forget_returned(&mut self) {
        while let Some((token, _)) = self.forwarding.unmoved.front() {
            let partition = self.partitions.get(token.delivery.slot);
            if partition.is_some_and(|partition| partition.is_waiting(token)) {
                return;
            }
            self.forwarding.unmoved.pop_front();
        }
    }
}

fn end_of_life(producer: &Producer<Parcel>) -> Option<Time> {
    Some(producer.last_used + PRODUCER_LIFE).filter(|_| producer.is_idle())
}
