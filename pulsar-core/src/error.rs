//! The one error type.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use pulsar_proto::wire::ServerError;
use pulsar_proto::{MessageId, TopicName};

use crate::AckToken;
use crate::entry::Origin;

/// What went wrong, with a stable [`code`](Self::code).
///
/// An error that takes the place of a message has [`damage`](Self::damage), and the stream goes on
/// after it. Only one that [`is_fatal`](Self::is_fatal) ends the consumer.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    code: ErrorCode,
    message: String,
    class: ErrorClass,
    retryable: bool,
    fatal: bool,
    damage: Option<Damage>,
}

/// An entry that could not be turned into messages. It stays unacknowledged until its
/// [`token`](Self::token) is acknowledged, and a nack brings it back.
#[derive(Clone, Debug)]
pub struct Damage {
    pub(crate) topic: TopicName,
    pub(crate) id: MessageId,
    pub(crate) raw: Vec<Bytes>,
    pub(crate) token: AckToken,
    pub(crate) origin: Arc<Origin>,
}

/// Which part of an integration failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorClass {
    /// The consumer could not be created.
    Create,
    /// The source failed while running.
    Source,
    /// Anything else, such as a failed job or a call that the subscription does not allow.
    Other,
}

macro_rules! error_codes {
    ($($(#[$doc:meta])* $name:ident = $text:literal, $retryable:literal;)*) => {
        /// The cause of an [`Error`]. Codes and their [text](Self::as_str) never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[$doc])* $name,)*
        }

        impl ErrorCode {
            /// The code in snake case, such as `topic_not_found`.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }

            fn is_retryable(self) -> bool {
                match self {
                    $(Self::$name => $retryable,)*
                }
            }
        }
    };
}

error_codes! {
    /// The service URL cannot be read.
    InvalidUrl = "invalid_url", false;
    /// A topic name or pattern cannot be read.
    InvalidTopic = "invalid_topic", false;
    /// A message id cannot be read, or fits no partition of the consumer.
    InvalidMessageId = "invalid_message_id", false;
    /// Settings are out of range or contradict each other.
    InvalidConfig = "invalid_config", false;
    /// The subscription, the broker or this build does not offer what was asked.
    Unsupported = "unsupported", false;
    /// No connection could be opened.
    ConnectFailed = "connect_failed", true;
    /// An open connection closed or fell silent.
    ConnectionLost = "connection_lost", true;
    /// The port speaks something else, such as HTTP or TLS.
    WrongProtocol = "wrong_protocol", false;
    /// The broker sent something that the protocol does not allow.
    Protocol = "protocol", true;
    /// TLS could not be set up, or the handshake was refused.
    Tls = "tls", false;
    /// Credentials could not be obtained.
    Credentials = "credentials", false;
    /// The broker did not accept the credentials.
    Authentication = "authentication", false;
    /// The role lacks a permission.
    Authorization = "authorization", false;
    /// No answer came in time.
    Timeout = "timeout", true;
    /// The topic or its namespace does not exist.
    TopicNotFound = "topic_not_found", false;
    /// The subscription does not exist, and the broker will not create it.
    SubscriptionNotFound = "subscription_not_found", false;
    /// The subscription has an exclusive consumer, or consumers of another type.
    ConsumerBusy = "consumer_busy", false;
    /// Sticky hash ranges overlap another consumer's.
    KeyRangeConflict = "key_range_conflict", false;
    /// The broker refused the declared schema.
    IncompatibleSchema = "incompatible_schema", false;
    /// A policy of the broker forbids the request.
    NotAllowed = "not_allowed", false;
    /// The topic takes no more messages.
    TopicTerminated = "topic_terminated", false;
    /// The broker is starting, overloaded, or handing the topic to another.
    BrokerUnavailable = "broker_unavailable", true;
    /// The broker failed in some other way.
    Broker = "broker", true;
    /// Brokers kept redirecting a lookup.
    TooManyRedirects = "too_many_redirects", true;
    /// A limit of this client was reached.
    LimitExceeded = "limit_exceeded", false;
    /// An entry does not match its checksum.
    ChecksumMismatch = "checksum_mismatch", false;
    /// An entry's metadata or batch is malformed.
    MalformedEntry = "malformed_entry", false;
    /// An entry cannot be decompressed.
    Decompression = "decompression", false;
    /// Some chunks of a message did not arrive.
    IncompleteChunks = "incomplete_chunks", false;
    /// An entry cannot be decrypted.
    Decryption = "decryption", false;
    /// A payload does not fit its schema.
    Decode = "decode", false;
    /// The broker has not confirmed some acknowledgements, so their messages may come again.
    AcksUnconfirmed = "acks_unconfirmed", true;
    /// The consumer or its client is closed.
    Closed = "closed", false;
    /// The consumer has reached where it was to stop.
    EndOfStream = "end_of_stream", false;
    /// A job returned an error, panicked, or ended without the acknowledgement that it owed.
    JobFailed = "job_failed", true;
    /// A job ran past its time limit.
    JobTimeout = "job_timeout", true;
    /// The operating system refused something.
    Io = "io", false;
}

impl Error {
    /// For drivers, credential providers and the like. The message must hold no secret.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            code,
            message: message.into(),
            class: ErrorClass::Other,
            retryable: code.is_retryable(),
            fatal: false,
            damage: None,
        }))
    }

    /// Overrides what the code says about retrying.
    #[must_use]
    pub fn with_retryable(self, retryable: bool) -> Self {
        self.edit(|details| details.retryable = retryable)
    }

    /// The cause.
    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// Which part of an integration failed.
    pub fn class(&self) -> ErrorClass {
        self.0.class
    }

    /// Whether the same call may succeed later with nothing changed.
    pub fn is_retryable(&self) -> bool {
        self.0.retryable
    }

    /// Whether the consumer has ended, or never began.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    /// The entry whose place this error takes.
    pub fn damage(&self) -> Option<&Damage> {
        self.0.damage.as_ref()
    }

    #[doc(hidden)]
    #[must_use]
    pub fn fatal(self, class: ErrorClass) -> Self {
        self.edit(|details| (details.fatal, details.class) = (true, class))
    }

    /// Puts what was being done in front of the message.
    #[doc(hidden)]
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        self.edit(|details| details.message = format!("{context}: {}", details.message))
    }

    /// Whether it stands for an entry that a seek or a close has taken back.
    pub(crate) fn is_withdrawn(&self) -> bool {
        self.damage().is_some_and(|damage| damage.origin.is_withdrawn())
    }

    pub(crate) fn in_source(self) -> Self {
        self.edit(|details| details.class = ErrorClass::Source)
    }

    pub(crate) fn with_damage(self, damage: Damage) -> Self {
        let context = format!("message {} of {}", damage.id, damage.topic);
        self.context(context).in_source().edit(|details| details.damage = Some(damage))
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorCode::Closed, "the consumer is closed")
    }

    pub(crate) fn from_broker(number: i32, message: &str) -> Self {
        let known = ServerError::try_from(number).unwrap_or(ServerError::UnknownError);
        let code = match known {
            ServerError::AuthenticationError => ErrorCode::Authentication,
            ServerError::AuthorizationError => ErrorCode::Authorization,
            ServerError::ConsumerBusy => ErrorCode::ConsumerBusy,
            ServerError::ServiceNotReady | ServerError::TooManyRequests => ErrorCode::BrokerUnavailable,
            ServerError::UnsupportedVersionError => ErrorCode::Unsupported,
            ServerError::TopicNotFound => ErrorCode::TopicNotFound,
            ServerError::SubscriptionNotFound => ErrorCode::SubscriptionNotFound,
            ServerError::TopicTerminatedError => ErrorCode::TopicTerminated,
            ServerError::InvalidTopicName => ErrorCode::InvalidTopic,
            ServerError::IncompatibleSchema => ErrorCode::IncompatibleSchema,
            ServerError::ConsumerAssignError => ErrorCode::KeyRangeConflict,
            ServerError::NotAllowedError => ErrorCode::NotAllowed,
            _ => ErrorCode::Broker,
        };
        let detail = match one_line(message) {
            empty if empty.is_empty() && code == ErrorCode::TopicNotFound => "it does not exist".into(),
            empty if empty.is_empty() => "it gives no reason".into(),
            detail => detail,
        };
        Self::new(code, format!("the broker says {known:?}: {detail}"))
    }

    fn edit(mut self, edit: impl FnOnce(&mut Details)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }
}

/// A broker's text may be a stack trace, and ends up in logs and terminals.
fn one_line(text: &str) -> String {
    text.trim().chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}", self.0.code, self.0.message)
    }
}

impl std::error::Error for Error {}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Damage {
    /// The topic, with its partition suffix.
    pub fn topic(&self) -> &TopicName {
        &self.topic
    }

    /// The entry's id.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// The entry as the broker sent it, metadata included: one item, or one for each chunk that was kept.
    pub fn raw(&self) -> &[Bytes] {
        &self.raw
    }

    /// Acknowledging this discards the entry.
    pub fn token(&self) -> &AckToken {
        &self.token
    }
}
