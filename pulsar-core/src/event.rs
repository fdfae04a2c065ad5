//! What the engine tells the application, and what it asks of the driver.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;

use pulsar_proto::{BrokerAddress, MessageId, TopicName};

use crate::{BrokerView, ConnectionId, ConsumerId, Error, OperationId};

/// Something that only the driver can do.
#[derive(Debug)]
#[non_exhaustive]
pub enum Action {
    /// Open a connection, with TLS if the address says so. Answer with `handle_connected` or `handle_closed`.
    #[non_exhaustive]
    Connect {
        /// Names it from now on.
        connection: ConnectionId,
        /// Where to.
        address: BrokerAddress,
    },
    /// Close a connection, or stop opening it. No answer is needed.
    #[non_exhaustive]
    Close {
        /// Which.
        connection: ConnectionId,
    },
    /// Get fresh credentials, and answer with `handle_credentials`. Only with
    /// [`Config::authenticate`](crate::Config::authenticate).
    #[non_exhaustive]
    NeedCredentials {
        /// Which connection waits for them.
        connection: ConnectionId,
        /// The broker or proxy at its other end.
        address: BrokerAddress,
        /// What the broker sent, for a method with several steps. `None` at a connect or a refresh.
        challenge: Option<Vec<u8>>,
    },
}

/// Something that happened to a consumer.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A poll that found nothing is worth repeating: there is an entry, or the stream has ended.
    #[non_exhaustive]
    Readable {
        /// Whose.
        consumer: ConsumerId,
    },
    /// A call has ended.
    #[non_exhaustive]
    Completed {
        /// What the call returned.
        operation: OperationId,
        /// How it went.
        result: Result<Outcome, Error>,
    },
    /// News that needs no answer.
    #[non_exhaustive]
    Notice {
        /// Whose.
        consumer: ConsumerId,
        /// What.
        notice: Notice,
    },
}

/// What a call that succeeded gives.
#[derive(Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// Nothing.
    Done,
    /// The answer to [`inspect`](crate::Engine::inspect), one item for each partition.
    #[non_exhaustive]
    Inspected {
        /// In the order of the partitions' names.
        partitions: Vec<BrokerView>,
    },
}

/// News about one partition of a consumer. It prints as one line, and is also logged through `tracing`.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named in their variant's text")]
pub enum Notice {
    /// The consumer is attached to `topic`, `again` if it was before.
    #[non_exhaustive]
    Attached { topic: TopicName, again: bool },
    /// It is not attached to `topic`, because of `cause`, and keeps trying.
    #[non_exhaustive]
    Detached { topic: TopicName, cause: Error },
    /// On a Failover subscription, it is now the consumer that gets the messages of `topic`.
    #[non_exhaustive]
    Active { topic: TopicName },
    /// On a Failover subscription, another consumer gets the messages of `topic`.
    #[non_exhaustive]
    Standby { topic: TopicName },
    /// `topic` takes no more messages, and all that it has are acknowledged.
    #[non_exhaustive]
    Terminated { topic: TopicName },
    /// `topic` was deleted.
    #[non_exhaustive]
    Removed { topic: TopicName },
    /// Message `id` of `topic` is now in the dead-letter topic `to`.
    #[non_exhaustive]
    DeadLettered { topic: TopicName, id: MessageId, to: TopicName },
    /// A cumulative ack on `topic` left out damage, a message being forwarded, or the chunks of a later
    /// message. What lies around that is acknowledged entry by entry.
    #[non_exhaustive]
    CumulativeAckStopped { topic: TopicName },
    /// An entry that could not be read because of `cause` was acknowledged, as the settings ask.
    #[non_exhaustive]
    Discarded { cause: Error },
    /// Something went wrong, as `cause` says, that loses no message and does not end the consumer.
    #[non_exhaustive]
    Warning { cause: Error },
}

impl Notice {
    /// Whether it tells of a fault, rather than of normal progress.
    pub fn is_trouble(&self) -> bool {
        matches!(self, Self::Detached { .. } | Self::Discarded { .. } | Self::Warning { .. })
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attached { topic, again: false } => write!(f, "attached to {topic}"),
            Self::Attached { topic, again: true } => write!(f, "attached to {topic} again"),
            Self::Detached { topic, cause } => write!(f, "not attached to {topic}, retrying: {cause}"),
            Self::Active { topic } => write!(f, "active on {topic}"),
            Self::Standby { topic } => write!(f, "on standby for {topic}"),
            Self::Terminated { topic } => write!(f, "{topic} is terminated and has no more messages"),
            Self::Removed { topic } => write!(f, "{topic} was deleted"),
            Self::DeadLettered { topic, id, to } => write!(f, "message {id} of {topic} moved to {to}"),
            Self::CumulativeAckStopped { topic } => {
                write!(
                    f,
                    "a cumulative ack on {topic} left out an entry that is damaged, being forwarded or incomplete"
                )
            }
            Self::Discarded { cause } => write!(f, "discarded {cause}"),
            Self::Warning { cause } => cause.fmt(f),
        }
    }
}

/// Notices beyond this many unread ones push out the oldest.
#[doc(hidden)]
pub const MAX_UNREAD_NOTICES: usize = 1024;

/// Stays bounded even if nobody reads it, but for completions, which only the application's own calls add.
#[derive(Debug, Default)]
pub(crate) struct Events {
    notices: VecDeque<(ConsumerId, Notice)>,
    completed: VecDeque<(OperationId, Result<Outcome, Error>)>,
    readable: BTreeSet<ConsumerId>,
}

impl Events {
    pub fn notice(&mut self, consumer: ConsumerId, notice: Notice) {
        match notice.is_trouble() {
            true => tracing::warn!("{notice}"),
            false => tracing::info!("{notice}"),
        }
        if self.notices.len() == MAX_UNREAD_NOTICES {
            self.notices.pop_front();
        }
        self.notices.push_back((consumer, notice));
    }

    pub fn warn(&mut self, consumer: ConsumerId, cause: Error) {
        self.notice(consumer, Notice::Warning { cause: cause.in_source() });
    }

    pub fn complete(&mut self, operation: OperationId, result: Result<Outcome, Error>) {
        self.completed.push_back((operation, result));
    }

    pub fn readable(&mut self, consumer: ConsumerId) {
        self.readable.insert(consumer);
    }

    pub fn pop(&mut self) -> Option<Event> {
        if let Some((consumer, notice)) = self.notices.pop_front() {
            return Some(Event::Notice { consumer, notice });
        }
        if let Some((operation, result)) = self.completed.pop_front() {
            return Some(Event::Completed { operation, result });
        }
        self.readable.pop_first().map(|consumer| Event::Readable { consumer })
    }
}
