//! Apache Pulsar's binary protocol as values. This crate holds no protocol state and does no IO.
//!
//! The documented items are the names and ids that applications handle. The hidden modules hold the
//! wire format for the sibling crates, and are outside the compatibility promise.
//!
//! ```
//! use pulsar_proto::{MessageId, ServiceUrl, TopicName};
//!
//! let url: ServiceUrl = "pulsar+ssl://a.example,b.example:6652".parse()?;
//! assert_eq!(url.addresses()[0].port(), 6651);
//!
//! let topic: TopicName = "orders-partition-2".parse()?;
//! assert_eq!(topic.base().as_str(), "persistent://public/default/orders");
//!
//! let id: MessageId = "17:4:2".parse()?;
//! assert_eq!(id.partition(), topic.partition_index());
//! assert_eq!(MessageId::from_bytes(&id.to_bytes())?, id);
//! # Ok::<(), pulsar_proto::ParseError>(())
//! ```
//!
//! The Cargo features `lz4`, `zlib`, `zstd` and `snappy` each build one codec, and are on by default.
//! Checksums come from the crate `crc32c`, or with the feature `crc-fast` from that faster, larger one.

#[doc(hidden)]
pub mod codec;
mod crc;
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
#[doc(hidden)]
pub use parse_error::Parsed;
pub use schema::{SchemaInfo, SchemaKind};
pub use topic::TopicName;
pub use url::{BrokerAddress, ServiceUrl};
