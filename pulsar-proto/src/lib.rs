//! Apache Pulsar's binary protocol as values. This crate holds no protocol state and does no IO.

mod schema;
#[doc(hidden)]
pub mod wire;

pub use schema::{SchemaInfo, SchemaKind};
