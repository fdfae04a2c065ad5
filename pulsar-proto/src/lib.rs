//! Apache Pulsar's binary protocol as values. This crate holds no protocol state and does no IO.
//!
//! The documented items are the names and ids that applications handle. The hidden modules hold the
//! wire format for the sibling crates, and are outside the compatibility promise.

#[doc(hidden)]
pub mod codec;
#[doc(hidden)]
pub mod frame;
#[doc(hidden)]
pub mod framer;
mod message_id;
mod parse_error;
#[doc(hidden)]
pub mod pool;
mod schema;
mod topic;
mod url;
#[doc(hidden)]
pub mod view;
#[doc(hidden)]
pub mod wire;

pub use codec::Compression;
pub use message_id::MessageId;
#[doc(hidden)]
pub use message_id::Position;
pub use parse_error::ParseError;
pub use schema::{SchemaInfo, SchemaKind};
pub use topic::TopicName;
pub use url::{BrokerAddress, ServiceUrl};
