//! Moves messages to dead-letter and retry topics.
//!
//! The original is acknowledged only at the copy's receipt. If the copy cannot be stored, that is
//! reported, the original waits like a nacked message, and the others go on.

use std::time::Duration;

use pulsar_proto::{MessageId, TopicName};

use crate::consumer::Consumer;
use crate::consumer::deliveries::State;
use crate::consumer::letter::{self, Retry};
use crate::context::{Context, Timer};
use crate::ids::ProducerId;
use crate::net::{Owner, Part, Signal};
use crate::producer::{Producer, Published};
use crate::{AckToken, Error, ErrorCode, Message, Notice};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(in crate::consumer) struct Forwarding {
    /// One for each topic and schema, since schema versions do not carry over between topics.
    producers: Vec<Producer<Parcel>>,
    pub(super) bytes: usize,
}

#[derive(Debug)]
struct Parcel {
    token: AckToken,
    id: MessageId,
    from: TopicName,
    to: TopicName,
    is_dead: bool,
    bytes: usize,
}

impl Consumer {
    pub fn retry_later(&mut self, cx: &mut Context, message: &Message, delay: Duration) -> Result<(), Error> {
        if self.plan.retry_target.is_none() {
            return Err(Error::no_retry_topic());
        }
        self.forward(cx, message, State::Held, Some(Retry::of(message, delay, &self.plan)));
        Ok(())
    }

    pub fn dead_letter(&mut self, cx: &mut Context, message: &Message) -> Result<(), Error> {
        if self.plan.dead_letter.is_none() {
            return Err(Error::no_dead_letter_policy());
        }
        self.forward(cx, message, State::Held, None);
        Ok(())
    }

    /// Does nothing unless the message is in the state `from`, so it is forwarded at most once.
    pub(super) fn forward(&mut self, cx: &mut Context, message: &Message, from: State, retry: Option<Retry>) {
        let token = message.ack_token();
        let (delivery, ticket) = (token.delivery, token.ticket());
        let Some(partition) = self.partitions.of(&delivery) else { return };
        let shifted = partition.deliveries.shift(
            ticket.position,
            ticket.members,
            ticket.serial,
            from,
            State::Forwarding,
        );
        if !shifted && partition.is_persistent {
            return;
        }
        let retry_topic =
            self.plan.retry_target.clone().filter(|_| retry.is_some_and(|retry| !retry.exhausted));
        let parcel = Parcel {
            token,
            id: message.id(),
            from: message.topic().clone(),
            is_dead: retry_topic.is_none(),
            to: retry_topic.unwrap_or_else(|| self.plan.dead_letter_topic(message.topic())),
            bytes: message.size() + size_of::<Parcel>(),
        };
        let is_full = self.forwarding.bytes >= self.plan.memory_budget;
        let letter = match is_full {
            true => {
                Err(Error::new(ErrorCode::LimitExceeded, "too many are waiting to be stored (memory_budget)"))
            }
            false => letter::write(message, retry, &self.plan, cx.now(), partition.max_message_size),
        };
        self.forwarding.bytes += parcel.bytes;
        match letter {
            Ok(letter) => {
                let id = self.producer_for(&parcel, message);
                self.forwarding.producers[id.0 as usize].send(&mut cx.net, parcel, letter);
                self.collect_outcomes(cx, id);
            }
            Err(cause) => self.handle_forwarded(cx, parcel, Err(cause)),
        }
        self.review_end(cx, delivery.slot);
    }

    fn producer_for(&mut self, parcel: &Parcel, message: &Message) -> ProducerId {
        let producers = &mut self.forwarding.producers;
        let found = producers
            .iter()
            .position(|producer| producer.topic == parcel.to && producer.schema.as_ref() == message.schema());
        let id = ProducerId(found.unwrap_or(producers.len()) as u32);
        if found.is_none() {
            let policy = self.plan.dead_letter.as_ref().filter(|policy| parcel.is_dead && policy.subscribe);
            let subscription =
                policy.map(|policy| policy.subscription.as_ref().unwrap_or(&self.plan.name).clone());
            let owner = Owner { consumer: self.id, part: Part::Producer(id) };
            producers.push(Producer::new(owner, parcel.to.clone(), message.schema().cloned(), subscription));
        }
        id
    }

    pub(in crate::consumer) fn handle_producer_signal(
        &mut self,
        cx: &mut Context,
        id: ProducerId,
        signal: Signal,
    ) {
        if let Some(producer) = self.forwarding.producers.get_mut(id.0 as usize) {
            producer.handle(&mut cx.net, signal);
        }
        self.collect_outcomes(cx, id);
    }

    pub(in crate::consumer) fn handle_producer_timer(&mut self, cx: &mut Context, id: ProducerId) {
        if let Some(producer) = self.forwarding.producers.get_mut(id.0 as usize) {
            producer.handle_timeout(&mut cx.net);
        }
        self.collect_outcomes(cx, id);
    }

    pub(super) fn close_producers(&mut self, cx: &mut Context, cause: &Error) {
        std::mem::take(&mut self.forwarding)
            .producers
            .iter_mut()
            .for_each(|producer| producer.close(&mut cx.net, cause));
    }

    fn collect_outcomes(&mut self, cx: &mut Context, id: ProducerId) {
        let Some(producer) = self.forwarding.producers.get_mut(id.0 as usize) else { return };
        cx.wake_by(self.id, Timer::Producer(id), producer.next_deadline());
        let topic = producer.topic.clone();
        for outcome in std::mem::take(&mut producer.outcomes) {
            match outcome {
                Published::Stored(parcel) => self.handle_forwarded(cx, parcel, Ok(())),
                Published::Failed(parcel, cause) => self.handle_forwarded(cx, parcel, Err(cause)),
                Published::SubscriptionRefused(cause) => {
                    let context = format!(
                        "{topic} gets no subscription, so it keeps dead letters only as its retention policy says"
                    );
                    cx.events.warn(self.id, cause.context(context));
                }
            }
        }
    }

    fn handle_forwarded(&mut self, cx: &mut Context, parcel: Parcel, result: Result<(), Error>) {
        let Parcel { token, id, from, to, is_dead, bytes } = parcel;
        self.forwarding.bytes = self.forwarding.bytes.saturating_sub(bytes);
        let (slot, ticket) = (token.delivery.slot, token.ticket());
        let Some(partition) = self.partitions.of(&token.delivery) else { return };
        match result {
            Ok(()) => {
                if is_dead {
                    partition.counters.dead_letters += 1;
                    cx.events.notice(self.id, Notice::DeadLettered { topic: from, id, to });
                }
                self.ack(cx, &token);
            }
            Err(cause) => {
                cx.events.warn(
                    self.id,
                    cause
                        .context(format_args!("message {id} of {from} stays, as it cannot be moved to {to}")),
                );
                partition.deliveries.shift(
                    ticket.position,
                    ticket.members,
                    ticket.serial,
                    State::Forwarding,
                    State::Waiting,
                );
                let until = cx.now() + self.plan.nack_delay.first.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                partition.redelivery.delay(until, ticket);
                cx.wake_by(self.id, Timer::Redelivery(slot), until);
            }
        }
        self.advance_close(cx, slot);
    }
}
