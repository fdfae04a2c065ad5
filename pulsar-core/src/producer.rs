//! Publishes messages to one topic, in order, and says what became of each.
//!
//! It connects when it first has something to send. A message stays queued until the receipt for its
//! last part, and is sent again after a reconnect. When the oldest one runs out of time, or the broker
//! refuses the producer for good, every queued message fails.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use pulsar_proto::wire::{self, Command};
use pulsar_proto::{SchemaInfo, TopicName};

use crate::ids::RequestId;
use crate::net::{Channel, Link, LinkKind, Net, Owner, Signal, Step};
use crate::{Error, ErrorCode, Time};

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
    /// The producer goes on without the subscription that it was to create.
    SubscriptionRefused(Error),
}

#[derive(Debug)]
struct Pending<T> {
    tag: T,
    message: Outgoing,
    sequence_id: u64,
    receipts: usize,
    deadline: Time,
}

#[derive(Debug)]
pub(crate) struct Producer<T> {
    pub topic: TopicName,
    pub schema: Option<Arc<SchemaInfo>>,
    pub outcomes: VecDeque<Published<T>>,
    initial_subscription: Option<String>,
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
    pub fn new(
        owner: Owner,
        topic: TopicName,
        schema: Option<Arc<SchemaInfo>>,
        initial_subscription: Option<String>,
    ) -> Self {
        Self {
            topic,
            schema,
            outcomes: VecDeque::new(),
            initial_subscription,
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
            deadline: net.operation_deadline(),
        };
        self.next_sequence_id += 1;
        self.link.channel().inspect(|channel| self.write(net, *channel, &pending));
        self.pending.push_back(pending);
        self.connect(net);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        crate::time::earliest([self.retry_at, self.pending.front().map(|oldest| oldest.deadline)])
    }

    pub fn handle_timeout(&mut self, net: &mut Net) {
        self.retry_at.take_if(|time| net.now.has_reached(*time));
        if self.pending.front().is_some_and(|oldest| net.now.has_reached(oldest.deadline)) {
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
        self.partition_request.take().inspect(|request| net.cancel(*request));
        (self.partition, self.retry_at) = (None, None);
        self.outcomes
            .extend(self.pending.drain(..).map(|pending| Published::Failed(pending.tag, cause.clone())));
    }

    pub fn handle(&mut self, net: &mut Net, signal: Signal) {
        match self.link.handle(net, signal) {
            Step::Reply(request, reply)
                if self.partition_request.take_if(|own| *own == request).is_some() =>
            {
                match reply {
                    Ok(Command::PartitionMetadataResponse(reply)) => {
                        let index = (net.rng.next() as u32).checked_rem(reply.partitions());
                        self.partition = Some(
                            index.map_or_else(|| self.topic.clone(), |index| self.topic.partition(index)),
                        );
                        self.connect(net);
                    }
                    Ok(other) => self.handle_down(net, Error::unexpected(&other)),
                    Err(cause) => self.handle_down(net, cause),
                }
            }
            Step::Located(connection) => {
                self.epoch += 1;
                if let Some(cause) = net.abilities(connection).predates_2_10()
                    && self.initial_subscription.take().is_some()
                {
                    self.outcomes.push_back(Published::SubscriptionRefused(cause));
                }
                let introduction = wire::Producer {
                    topic: self.partition.as_ref().unwrap_or(&self.topic).to_string(),
                    producer_name: self.name.clone(),
                    encrypted: Some(
                        self.pending.iter().all(|pending| pending.message.parts[0].encryption.is_some()),
                    ),
                    schema: self.schema.as_deref().map(SchemaInfo::to_wire),
                    epoch: Some(self.epoch),
                    user_provided_producer_name: Some(false),
                    initial_subscription_name: self.initial_subscription.clone(),
                    ..Default::default()
                };
                self.link.open(net, connection, |request_id, producer_id| wire::Producer {
                    producer_id,
                    request_id,
                    ..introduction
                });
            }
            Step::Opened(channel, Command::ProducerSuccess(reply)) => {
                self.name = Some(reply.producer_name);
                self.schema_version = reply.schema_version.filter(|version| !version.is_empty());
                self.pending.iter_mut().for_each(|pending| pending.receipts = 0);
                self.pending.iter().for_each(|pending| self.write(net, channel, pending));
            }
            Step::Opened(_, other) => self.reconnect(net, Error::unexpected(&other)),
            Step::Pushed(Command::PublishReceipt(receipt)) => self.handle_receipt(net, receipt.sequence_id),
            Step::Pushed(Command::PublishError(refusal)) => {
                self.reconnect(net, Error::from_broker(refusal.error, &refusal.message))
            }
            Step::Down(cause)
                if cause.code() == ErrorCode::NotAllowed && self.initial_subscription.take().is_some() =>
            {
                self.outcomes.push_back(Published::SubscriptionRefused(cause));
                self.connect(net);
            }
            Step::Down(cause) => self.handle_down(net, cause),
            _ => {}
        }
    }

    fn handle_receipt(&mut self, net: &mut Net, sequence_id: u64) {
        let Some(oldest) = self.pending.front_mut().filter(|oldest| sequence_id >= oldest.sequence_id) else {
            return;
        };
        if sequence_id > oldest.sequence_id {
            return self.reconnect(net, Error::new(ErrorCode::Protocol, "a receipt came out of order"));
        }
        oldest.receipts += 1;
        if oldest.receipts == oldest.message.parts.len() {
            self.outcomes.extend(self.pending.pop_front().map(|stored| Published::Stored(stored.tag)));
        }
    }

    fn reconnect(&mut self, net: &mut Net, cause: Error) {
        self.link.close(net);
        self.handle_down(net, cause);
    }

    fn handle_down(&mut self, net: &mut Net, cause: Error) {
        match cause.is_retryable() {
            true => self.retry_at = (!self.is_idle()).then(|| self.link.retry_time(net)),
            false => self.close(net, &cause),
        }
        self.link.last_error = Some(cause);
    }

    fn connect(&mut self, net: &mut Net) {
        if self.is_idle() || self.retry_at.is_some() || self.partition_request.is_some() {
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
                self.partition_request = Some(net.ask(self.link.owner, ask));
            }
        }
    }

    fn write(&self, net: &mut Net, channel: Channel, pending: &Pending<T>) {
        let Pending { message: Outgoing { metadata, parts }, sequence_id, .. } = pending;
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
            (metadata.encryption_keys, metadata.encryption_param) = (keys.unwrap_or_default(), iv);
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
