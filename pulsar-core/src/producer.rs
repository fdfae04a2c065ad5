//! Publishes messages to one topic, in order, and says what became of each.
//!
//! It connects when it first has something to send. A message stays queued until the receipt for its
//! last part, and is sent again after a reconnect. When the oldest one runs out of time, or the broker
//! refuses the producer for good, every queued message fails. One that the broker refuses for what it
//! holds fails alone.
//!
//! A broker with no retention policy deletes what nobody subscribes to. So a producer that is given a
//! subscription asks for it at every attachment, and sends nothing unless the broker has it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use pulsar_proto::wire::{self, Command, ServerError};
use pulsar_proto::{SchemaInfo, TopicName};

use crate::config::Plan;
use crate::ids::RequestId;
use crate::net::{Channel, Link, LinkKind, Net, Owner, Signal, Step};
use crate::{ConnectionId, Error, ErrorCode, Message, Time};

/// A Producer command can name a subscription from Pulsar 2.10 on. But 2.9, which ignores the name, has the
/// same protocol version 19.
const FIRST_VERSION_WITH_INITIAL_SUBSCRIPTION: i32 = 20;

/// A message that is ready for the wire, but for what the producer itself stamps on it.
#[derive(Debug)]
pub(crate) struct Outgoing {
    pub metadata: wire::MessageMetadata,
    /// More than one makes it chunked.
    pub parts: Vec<OutgoingPart>,
}

#[derive(Debug)]
pub(crate) struct OutgoingPart {
    pub payload: Bytes,
    /// The wrapped keys and the IV.
    pub encryption: Option<(Vec<wire::EncryptionKeys>, Vec<u8>)>,
}

/// `T` is the sender's own name for a message.
#[derive(Debug)]
pub(crate) enum Published<T> {
    Stored(T),
    Failed(T, Error),
}

#[derive(Debug)]
struct Pending<T> {
    tag: T,
    message: Outgoing,
    sequence_id: u64,
    receipts: usize,
    /// How often it has been written.
    sends: u32,
    deadline: Time,
}

/// The schema that a producer writes under.
#[derive(Debug, PartialEq)]
pub(crate) enum Label {
    Schema(Arc<SchemaInfo>),
    /// None, unless the broker insists on one (`schemaValidationEnforced`). It is then the `declared` one, or
    /// else the latest of the `source`. Go's client puts no schema version on a message that it does not batch.
    Unknown {
        declared: Option<SchemaInfo>,
        source: TopicName,
    },
}

impl Label {
    pub fn of_copy(original: &Message, plan: &Plan) -> Self {
        match original.schema() {
            Some(schema) => Self::Schema(schema.clone()),
            None => Self::Unknown {
                declared: plan.schema.clone(),
                source: original.topic().base(),
            },
        }
    }
}

#[derive(Debug)]
pub(crate) struct Producer<T> {
    pub topic: TopicName,
    pub label: Label,
    stand_in: Option<SchemaInfo>,
    /// The question for the source's schema, and the refusal that stands if it has none.
    stand_in_request: Option<(RequestId, Error)>,
    pub outcomes: VecDeque<Published<T>>,
    pub last_used: Time,
    subscription: Option<String>,
    /// A consumer that an older broker gets for a moment, to make the subscription. It asks for no messages.
    subscriber: Link,
    /// Whether that has just succeeded.
    has_subscribed: bool,
    link: Link,
    /// The one partition that it writes to.
    partition: Option<TopicName>,
    partition_request: Option<RequestId>,
    /// Given by the broker and then kept, so that its deduplication recognises a resend.
    name: Option<String>,
    epoch: u64,
    schema_version: Option<Vec<u8>>,
    next_sequence_id: u64,
    pending: VecDeque<Pending<T>>,
    retry_at: Option<Time>,
}

impl<T> Producer<T> {
    pub fn new(owner: Owner, topic: TopicName, label: Label, subscription: Option<String>) -> Self {
        Self {
            topic,
            label,
            stand_in: None,
            stand_in_request: None,
            outcomes: VecDeque::new(),
            last_used: Time::default(),
            subscription,
            subscriber: Link::new(owner, LinkKind::Consumer),
            has_subscribed: false,
            link: Link::new(owner, LinkKind::Producer),
            partition: None,
            partition_request: None,
            name: None,
            epoch: 0,
            schema_version: None,
            next_sequence_id: 0,
            pending: VecDeque::new(),
            retry_at: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn send(&mut self, net: &mut Net, tag: T, mut message: Outgoing) {
        message.metadata.publish_time = net.now.epoch_millis();
        let pending = Pending {
            tag,
            message,
            sequence_id: self.next_sequence_id,
            receipts: 0,
            sends: u32::from(self.link.channel().is_some()),
            deadline: net.operation_deadline(),
        };
        self.next_sequence_id += 1;
        self.last_used = net.now;
        if let Some(channel) = self.link.channel() {
            self.write(net, channel, &pending);
        }
        self.pending.push_back(pending);
        self.connect(net);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        crate::time::earliest([
            self.retry_at,
            self.pending.front().map(|oldest| oldest.deadline),
        ])
    }

    pub fn handle_timeout(&mut self, net: &mut Net) {
        self.retry_at.take_if(|time| net.now.has_reached(*time));
        if self
            .pending
            .front()
            .is_some_and(|oldest| net.now.has_reached(oldest.deadline))
        {
            let silence = || {
                Error::new(
                    ErrorCode::Timeout,
                    format!("no receipt came in {:?}", net.config.operation_timeout),
                )
            };
            let cause = self.link.last_error.clone().unwrap_or_else(silence);
            self.close(net, &cause);
        }
        self.connect(net);
    }

    /// Fails everything queued. The next message opens the producer again.
    pub fn close(&mut self, net: &mut Net, cause: &Error) {
        self.link.close(net);
        self.subscriber.close(net);
        self.has_subscribed = false;
        if let Some(request) = self.partition_request.take() {
            net.cancel(request);
        }
        if let Some((request, _)) = self.stand_in_request.take() {
            net.cancel(request);
        }
        self.partition = None;
        self.retry_at = None;
        self.stand_in = None;
        self.outcomes.extend(
            self.pending
                .drain(..)
                .map(|pending| Published::Failed(pending.tag, cause.clone())),
        );
    }

    pub fn handle(&mut self, net: &mut Net, signal: Signal) {
        if !self.subscriber.is_down() {
            return self.handle_subscriber_signal(net, signal);
        }
        match self.link.handle(net, signal) {
            Step::Reply(request, reply)
                if self
                    .partition_request
                    .take_if(|own| *own == request)
                    .is_some() =>
            {
                match reply {
                    Ok(Command::PartitionMetadataResponse(reply)) => {
                        let index = (net.rng.next() as u32).checked_rem(reply.partitions());
                        self.partition = Some(index.map_or_else(
                            || self.topic.clone(),
                            |index| self.topic.partition(index),
                        ));
                        self.connect(net);
                    }
                    Ok(other) => self.handle_down(net, Error::unexpected(&other)),
                    Err(cause) => self.handle_down(net, cause),
                }
            }
            Step::Reply(request, reply) => self.handle_stand_in(net, request, reply),
            Step::Down(cause) if cause.code() == ErrorCode::IncompatibleSchema => {
                self.find_stand_in(net, cause)
            }
            Step::Located(connection) => self.open(net, connection),
            Step::Opened(channel, Command::ProducerSuccess(reply)) => {
                self.name = Some(reply.producer_name);
                self.schema_version = reply.schema_version.filter(|version| !version.is_empty());
                for pending in &mut self.pending {
                    pending.receipts = 0;
                    pending.sends += 1;
                }
                self.pending
                    .iter()
                    .for_each(|pending| self.write(net, channel, pending));
            }
            Step::Opened(_, other) => self.reconnect(net, Error::unexpected(&other)),
            Step::Pushed(Command::PublishReceipt(receipt)) => self.handle_receipt(net, &receipt),
            Step::Pushed(Command::PublishError(refusal)) => self.handle_send_error(net, &refusal),
            Step::Down(cause) => self.handle_down(net, self.with_remedy(cause)),
            _ => {}
        }
    }

    fn find_stand_in(&mut self, net: &mut Net, refusal: Error) {
        match (&self.label, &self.stand_in) {
            (
                Label::Unknown {
                    declared: Some(schema),
                    ..
                },
                None,
            ) => {
                self.stand_in = Some(schema.clone());
                self.connect(net);
            }
            (Label::Unknown { source, .. }, None) => {
                let cluster = net.migrations.get(source.namespace()).cloned();
                let ask = |request_id| wire::GetSchema {
                    request_id,
                    topic: source.to_string(),
                    schema_version: None,
                };
                self.stand_in_request = Some((
                    net.ask_cluster(self.link.owner, cluster.as_ref(), ask),
                    refusal,
                ));
            }
            _ => self.handle_down(net, refusal),
        }
    }

    fn handle_stand_in(
        &mut self,
        net: &mut Net,
        request: RequestId,
        reply: Result<Command, Error>,
    ) {
        let Some((_, refusal)) = self.stand_in_request.take_if(|(own, _)| *own == request) else {
            return;
        };
        match reply {
            Ok(Command::GetSchemaResponse(wire::GetSchemaResponse {
                schema: Some(schema),
                ..
            })) => {
                self.stand_in = Some(SchemaInfo::from_wire(schema));
                self.connect(net);
            }
            Err(cause) if cause.is_retryable() => self.handle_down(net, cause),
            _ => self.handle_down(net, refusal),
        }
    }

    fn open(&mut self, net: &mut Net, connection: ConnectionId) {
        let topic = self.partition.as_ref().unwrap_or(&self.topic).to_string();
        let has_subscribed = std::mem::take(&mut self.has_subscribed);
        let is_old = net.abilities(connection).version < FIRST_VERSION_WITH_INITIAL_SUBSCRIPTION;
        if let Some(subscription) = self
            .subscription
            .clone()
            .filter(|_| is_old && !has_subscribed)
        {
            self.link.abandon(net);
            return self
                .subscriber
                .open(net, connection, |request_id, consumer_id| wire::Subscribe {
                    topic,
                    subscription,
                    sub_type: wire::SubType::Shared.into(),
                    initial_position: Some(wire::InitialPosition::Earliest.into()),
                    consumer_id,
                    request_id,
                    ..Default::default()
                });
        }
        self.epoch += 1;
        let introduction = wire::Producer {
            topic,
            producer_name: self.name.clone(),
            encrypted: Some(
                self.pending
                    .iter()
                    .all(|pending| pending.message.parts[0].encryption.is_some()),
            ),
            schema: match &self.label {
                Label::Schema(schema) => Some(schema.to_wire()),
                Label::Unknown { .. } => self.stand_in.as_ref().map(SchemaInfo::to_wire),
            },
            epoch: Some(self.epoch),
            user_provided_producer_name: Some(false),
            initial_subscription_name: self.subscription.clone(),
            ..Default::default()
        };
        self.link
            .open(net, connection, |request_id, producer_id| wire::Producer {
                producer_id,
                request_id,
                ..introduction
            });
    }

    fn handle_subscriber_signal(&mut self, net: &mut Net, signal: Signal) {
        match self.subscriber.handle(net, signal) {
            // Only a subscription that exists can be busy.
            Step::Down(cause) if cause.code() != ErrorCode::ConsumerBusy => {
                self.handle_down(net, self.with_remedy(cause));
            }
            Step::Opened(..) | Step::Down(_) => {
                self.subscriber.close(net);
                self.has_subscribed = true;
                self.connect(net);
            }
            _ => {}
        }
    }

    /// The broker refuses a producer and its subscription in the same words (`ServerCnx.handleProducer`), and
    /// tells a role that may only produce nothing about subscriptions or retention.
    fn with_remedy(&self, cause: Error) -> Error {
        let Some(name) = &self.subscription else {
            return cause;
        };
        let remedy = match cause.code() {
            ErrorCode::Authorization => {
                format!(
                    "grant the role both produce and consume on that topic, for its subscription {name}"
                )
            }
            ErrorCode::NotAllowed | ErrorCode::SubscriptionNotFound => {
                format!(
                    "if the broker may not create that topic or its subscription {name}, create them"
                )
            }
            _ => return cause,
        };
        let message = format!(
            "{cause}; {remedy}. Where another subscription or a retention policy keeps dead letters, \
             turn create_subscription off (--no-dead-letter-subscription)"
        );
        Error::new(cause.code(), message)
            .with_retryable(cause.is_retryable())
            .with_source(cause)
    }

    fn handle_receipt(&mut self, net: &mut Net, receipt: &wire::PublishReceipt) {
        let Some(at) = self.place_of(receipt.sequence_id) else {
            return;
        };
        let pending = &mut self.pending[at];
        // The id -1:-1 says that nothing was stored now. That is a success only where the broker can have
        // recognised an earlier send.
        let is_dropped = receipt
            .message_id
            .as_ref()
            .is_some_and(|id| id.entry_id == u64::MAX);
        if is_dropped && !(self.topic.is_persistent() && pending.sends > 1) {
            return self.fail_alone(
                at,
                Error::new(ErrorCode::Broker, "the broker dropped the copy"),
            );
        }
        if at > 0 {
            return self.reconnect(
                net,
                Error::new(ErrorCode::Protocol, "a receipt came out of order"),
            );
        }
        pending.receipts += 1;
        if pending.receipts == pending.message.parts.len() {
            self.outcomes.extend(
                self.pending
                    .pop_front()
                    .map(|stored| Published::Stored(stored.tag)),
            );
        }
    }

    /// A broker that refuses one message goes on to store those behind it. Sending them again would store them
    /// twice, and deduplication would take the refused one for a repeat.
    fn handle_send_error(&mut self, net: &mut Net, refusal: &wire::PublishError) {
        let cause = Error::from_broker(refusal.error, &refusal.message);
        let concerns_one = matches!(
            ServerError::try_from(refusal.error),
            Ok(ServerError::NotAllowedError
                | ServerError::MetadataError
                | ServerError::ChecksumError)
        );
        if !concerns_one {
            self.reconnect(net, cause);
        } else if let Some(at) = self.place_of(refusal.sequence_id) {
            self.fail_alone(at, cause);
        }
    }

    fn place_of(&self, sequence_id: u64) -> Option<usize> {
        self.pending
            .binary_search_by_key(&sequence_id, |pending| pending.sequence_id)
            .ok()
    }

    fn fail_alone(&mut self, at: usize, cause: Error) {
        self.outcomes.extend(
            self.pending
                .remove(at)
                .map(|failed| Published::Failed(failed.tag, cause)),
        );
    }

    fn reconnect(&mut self, net: &mut Net, cause: Error) {
        self.link.close(net);
        self.handle_down(net, cause);
    }

    fn handle_down(&mut self, net: &mut Net, cause: Error) {
        self.has_subscribed = false;
        if cause.is_retryable() {
            self.retry_at = (!self.is_idle()).then(|| self.link.retry_time(net));
        } else {
            self.close(net, &cause)
        }
        self.link.last_error = Some(cause);
    }

    fn connect(&mut self, net: &mut Net) {
        let is_waiting = self.retry_at.is_some()
            || self.partition_request.is_some()
            || self.stand_in_request.is_some()
            || !self.subscriber.is_down();
        if self.is_idle() || is_waiting {
            return;
        }
        match &self.partition {
            Some(partition) => self.link.start(net, partition),
            None => {
                let topic = self.topic.to_string();
                let ask = |request_id| wire::PartitionMetadata {
                    topic,
                    request_id,
                    metadata_auto_creation_enabled: Some(true),
                };
                let cluster = net.migrations.get(self.topic.namespace()).cloned();
                self.partition_request =
                    Some(net.ask_cluster(self.link.owner, cluster.as_ref(), ask));
            }
        }
    }

    fn write(&self, net: &mut Net, channel: Channel, pending: &Pending<T>) {
        let Pending {
            message: Outgoing { metadata, parts },
            sequence_id,
            ..
        } = pending;
        let (name, is_chunk) = (self.name.as_deref().unwrap_or_default(), parts.len() > 1);
        let mut metadata = wire::MessageMetadata {
            producer_name: name.into(),
            sequence_id: *sequence_id,
            schema_version: self.schema_version.clone(),
            uuid: is_chunk.then(|| format!("{name}-{sequence_id}").into()),
            num_chunks_from_msg: is_chunk.then_some(parts.len() as i32),
            total_chunk_msg_size: metadata.total_chunk_msg_size.filter(|_| is_chunk),
            ..metadata.clone()
        };
        for (index, part) in (0..).zip(parts) {
            let (keys, iv) = part.encryption.clone().unzip();
            metadata.encryption_keys = keys.unwrap_or_default();
            metadata.encryption_param = iv;
            metadata.chunk_id = is_chunk.then_some(index);
            let command = wire::Publish {
                producer_id: channel.link.0,
                sequence_id: *sequence_id,
                num_messages: metadata.num_messages_in_batch,
                is_chunk: is_chunk.then_some(true),
                ..Default::default()
            };
            net.publish(channel.connection, command, &metadata, &part.payload);
        }
    }
}
