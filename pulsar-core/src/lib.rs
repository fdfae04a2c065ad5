//! An Apache Pulsar consumer as a pure state machine.
//!
//! One [`Engine`] holds all protocol logic: lookups, connections, subscriptions, flow control, acks,
//! redelivery and dead letters. It has no IO, clock, thread, lock or ambient randomness, so any runtime
//! can drive it. Applications normally use a ready driver, `pulsar-io-mio` or `pulsar-io-tokio`, which
//! re-export what they need from here.

mod batch;
mod config;
mod consumer;
mod context;
mod engine;
mod entry;
mod error;
mod event;
mod ids;
mod jobs;
mod message;
mod net;
mod pattern;
mod producer;
mod rng;
mod status;
mod time;

/// What applications use, whichever driver they run on.
#[doc(hidden)]
pub mod prelude {
    pub use bytes::Bytes;
    pub use pulsar_proto::{
        BrokerAddress, Compression, MessageId, ParseError, SchemaInfo, SchemaKind, ServiceUrl, TopicName,
    };

    pub use crate::batch::BatchPolicy;
    pub use crate::config::{
        Backoff, Config, Credentials, DeadLetter, OnDamage, PatternMode, Start, Subscription,
        SubscriptionType, Until,
    };
    pub use crate::error::{Damage, Error, ErrorClass, ErrorCode};
    pub use crate::event::Notice;
    pub use crate::jobs::{AckMode, Failure};
    pub use crate::message::{
        AckToken, DataKey, Decryptor, EncryptionContext, Message, MessageBuilder, OnUndecryptable, Settle,
        WrappedKey,
    };
    pub use crate::status::{BrokerView, Counters, PartitionState, PartitionStatus, Status};
}

pub use batch::Batcher;
pub use engine::{Engine, ReadBuffer};
pub use entry::{Entry, Opened, Opener, Report};
pub use event::{Action, Event, MAX_UNREAD_NOTICES, Outcome};
pub use ids::{ConnectionId, ConsumerId, OperationId};
pub use jobs::{Assignment, Dispatcher, JobNumber, JobPolicy, Step, Verdict};
#[doc(inline)]
pub use prelude::*;
pub use status::ConsumerState;
pub use time::Time;
