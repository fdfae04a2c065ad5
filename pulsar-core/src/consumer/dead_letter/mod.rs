//! Moves messages to dead-letter and retry topics.
//!
//! The original is acknowledged only at the copy's receipt. If the copy cannot be stored, that is
//! reported, the original waits like a nacked message, and the others go on. Until it has gone back to
//! the broker, no confirmation and no close succeeds.

mod copy;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use pulsar_proto::{MessageId, TopicName};

use self::copy::Retry;
use super::Consumer;
use super::commons::{CopyNumber, Phase};
use super::partition::State;
use crate::context::{Context, Timer};
use crate::ids::ProducerId;
use crate::net::{Net, Part, Signal};
use crate::producer::{Label, Producer, Published};
use crate::{AckToken, Error, ErrorCode, Message, Notice};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MAX_PRODUCERS: usize = 256;
/// How long after its last copy a producer is closed.
const PRODUCER_LIFE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Forwarding {
    /// One for each topic and schema, since schema versions do not carry over between topics.
    producers: BTreeMap<ProducerId, Producer<Parcel>>,
    last_producer: u32,
    /// Messages whose copies failed, oldest first. One counts only while it waits for its next try.
    unmoved: VecDeque<(AckToken, Error)>,
}

#[derive(Debug)]
struct Parcel {
    number: CopyNumber,
    token: AckToken,
    id: MessageId,
    from: TopicName,
    to: TopicName,
    is_dead: bool,
    bytes: usize,
}

impl Consumer {
    pub fn retry_later(
        &mut self,
        cx: &mut Context,
        message: &Message,
        delay: Duration,
    ) -> Result<(), Error> {
        if self.commons.plan.retry_target.is_none() {
            return Err(Error::no_retry_topic());
        }
        self.forward(
            cx,
            message,
            State::Held,
            Some(Retry::of(message, delay, &self.commons.plan)),
        );
        Ok(())
    }

    pub fn dead_letter(&mut self, cx: &mut Context, message: &Message) -> Result<(), Error> {
        if self.commons.plan.dead_letter.is_none() {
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
        let token = message.ack_token();
        let Some(partition) = self.partitions.change_for(&token.delivery) else {
            return;
        };
        if !partition.begin_copy(&token, from) {
            return;
        }
        let slot = partition.slot();
        let is_persistent = partition.is_persistent();
        let max_size = partition.max_message_size();
        let retry_topic = self
            .commons
            .plan
            .retry_target
            .clone()
            .filter(|_| retry.is_some_and(|retry| !retry.exhausted));
        let parcel = Parcel {
            number: self.commons.next_copy,
            token,
            id: message.id(),
            from: message.topic().clone(),
            is_dead: retry_topic.is_none(),
            to: retry_topic.unwrap_or_else(|| self.commons.plan.dead_letter_topic(message.topic())),
            bytes: message.size() + size_of::<Parcel>(),
        };
        let prepared = self.check_parcel(&parcel, is_persistent).and_then(|()| {
            let letter = copy::write(message, retry, &self.commons.plan, cx.now(), max_size)?;
            Ok((letter, self.producer_for(cx, &parcel, message)?))
        });
        self.commons.copied_bytes += parcel.bytes;
        self.commons.next_copy.0 += 1;
        self.commons.copies.insert(parcel.number, slot);
        match prepared {
            Ok((letter, id)) => {
                self.drive_producer(cx, id, |producer, net| producer.send(net, parcel, letter))
            }
            Err(cause) => self.handle_forwarded(cx, parcel, Err(cause)),
        }
    }

    fn check_parcel(&self, parcel: &Parcel, is_source_persistent: bool) -> Result<(), Error> {
        if self.commons.copied_bytes >= self.commons.plan.memory_budget {
            let message = "too many are waiting to be stored (memory_budget)";
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let must_be_kept = !parcel.is_dead || self.subscription_for(parcel).is_some();
        if is_source_persistent && must_be_kept && !parcel.to.is_persistent() {
            let message = "a non-persistent topic would not keep it; name a persistent one";
            return Err(Error::new(ErrorCode::InvalidConfig, message));
        }
        Ok(())
    }

    /// A retry topic needs none made, since the consumer itself subscribes to it.
    fn subscription_for(&self, parcel: &Parcel) -> Option<&String> {
        let policy = self
            .commons
            .plan
            .dead_letter
            .as_ref()
            .filter(|policy| parcel.is_dead && policy.subscribe)?;
        Some(
            policy
                .subscription
                .as_ref()
                .filter(|name| !name.is_empty())
                .unwrap_or(&self.commons.plan.name),
        )
    }

    fn producer_for(
        &mut self,
        cx: &mut Context,
        parcel: &Parcel,
        message: &Message,
    ) -> Result<ProducerId, Error> {
        let producers = &self.forwarding.producers;
        let label = match message.schema() {
            Some(schema) => Label::Schema(schema.clone()),
            None => Label::Unknown {
                declared: self.commons.plan.schema.clone(),
                source: parcel.from.base(),
            },
        };
        let fits =
            |producer: &Producer<Parcel>| producer.topic == parcel.to && producer.label == label;
        if let Some((id, _)) = producers.iter().find(|(_, producer)| fits(producer)) {
            return Ok(*id);
        }
        if producers.len() >= MAX_PRODUCERS {
            let idle = producers.iter().filter(|(_, producer)| producer.is_idle());
            let Some((stalest, _)) = idle.min_by_key(|(_, producer)| producer.last_used) else {
                let message =
                    format!("the limit of {MAX_PRODUCERS} producers is reached, and all are busy");
                return Err(Error::new(ErrorCode::LimitExceeded, message));
            };
            self.close_idle_producer(cx, *stalest);
        }
        self.forwarding.last_producer = self.forwarding.last_producer.wrapping_add(1);
        let id = ProducerId(self.forwarding.last_producer);
        let owner = self.commons.owner(Part::Producer(id));
        let subscription = self
            .subscription_for(parcel)
            .filter(|_| parcel.to.is_persistent())
            .cloned();
        let producer = Producer::new(owner, parcel.to.clone(), label, subscription);
        self.forwarding.producers.insert(id, producer);
        Ok(id)
    }

    pub(super) fn handle_producer_signal(
        &mut self,
        cx: &mut Context,
        id: ProducerId,
        signal: Signal,
    ) {
        self.drive_producer(cx, id, |producer, net| producer.handle(net, signal));
    }

    pub(super) fn handle_producer_timer(&mut self, cx: &mut Context, id: ProducerId) {
        let producer = self.forwarding.producers.get(&id);
        if producer
            .is_some_and(|it| it.is_idle() && cx.now().has_reached(it.last_used + PRODUCER_LIFE))
        {
            return self.close_idle_producer(cx, id);
        }
        self.drive_producer(cx, id, Producer::handle_timeout);
    }

    fn close_idle_producer(&mut self, cx: &mut Context, id: ProducerId) {
        if let Some(mut producer) = self.forwarding.producers.remove(&id) {
            producer.close(&mut cx.net, &Error::closed());
        }
        cx.timers.cancel((self.commons.id, Timer::Producer(id)));
    }

    pub(super) fn close_producers(&mut self, cx: &mut Context, cause: &Error) {
        for producer in std::mem::take(&mut self.forwarding).producers.values_mut() {
            producer.close(&mut cx.net, cause);
        }
        self.commons.copies.clear();
        self.commons.copied_bytes = 0;
    }

    /// Lets a producer act, and then sees to its timer and its outcomes.
    fn drive_producer(
        &mut self,
        cx: &mut Context,
        id: ProducerId,
        act: impl FnOnce(&mut Producer<Parcel>, &mut Net),
    ) {
        let Some(producer) = self.forwarding.producers.get_mut(&id) else {
            return;
        };
        act(producer, &mut cx.net);
        cx.wake_by(
            self.commons.id,
            Timer::Producer(id),
            producer.next_deadline(),
        );
        if producer.is_idle() {
            cx.wake_by(
                self.commons.id,
                Timer::Producer(id),
                producer.last_used + PRODUCER_LIFE,
            );
        }
        for outcome in std::mem::take(&mut producer.outcomes) {
            match outcome {
                Published::Stored(parcel) => self.handle_forwarded(cx, parcel, Ok(())),
                Published::Failed(parcel, cause) => self.handle_forwarded(cx, parcel, Err(cause)),
            }
        }
    }

    fn handle_forwarded(&mut self, cx: &mut Context, parcel: Parcel, result: Result<(), Error>) {
        let Parcel {
            number,
            token,
            id,
            from,
            to,
            is_dead,
            bytes,
        } = parcel;
        self.commons.copied_bytes = self.commons.copied_bytes.saturating_sub(bytes);
        self.commons.copies.remove(&number);
        let Some(partition) = self.partitions.change_for(&token.delivery) else {
            return;
        };
        let Err(cause) = result else {
            partition.handle_copy_stored(&self.commons, &token, is_dead);
            if is_dead {
                cx.events.notice(
                    self.commons.id,
                    Notice::DeadLettered {
                        topic: from,
                        id,
                        to,
                    },
                );
            }
            return;
        };
        let pause = self
            .commons
            .plan
            .nack_delay
            .first
            .clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        partition.handle_copy_failed(&token, cx.now() + pause);
        let fate = if partition.is_persistent() {
            "stays"
        } else {
            "is lost"
        };
        let cause = cause.context(format_args!(
            "message {id} of {from} {fate}, as it cannot be moved to {to}"
        ));
        let unconfirmed =
            Error::new(ErrorCode::AcksUnconfirmed, cause.to_string()).with_source(cause.clone());
        cx.events.warn(self.commons.id, cause);
        self.report_failed_copy(number, &unconfirmed);
        if let Phase::Closing { .. } = self.commons.phase {
            self.commons.spoil_close(unconfirmed);
        } else {
            self.forget_returned();
            self.forwarding.unmoved.push_back((token, unconfirmed));
        }
    }

    /// Why a message that was to move is still here, if one is.
    pub(super) fn unmoved(&mut self) -> Option<Error> {
        self.forget_returned();
        self.forwarding
            .unmoved
            .front()
            .map(|(_, cause)| cause.clone())
    }

    fn forget_returned(&mut self) {
        while let Some((token, _)) = self.forwarding.unmoved.front() {
            if self
                .partitions
                .change_for(&token.delivery)
                .is_some_and(|partition| partition.is_waiting(token))
            {
                return;
            }
            self.forwarding.unmoved.pop_front();
        }
    }
}
