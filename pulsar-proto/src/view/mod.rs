//! Readers for what occurs once per message. They copy nothing: a field is a [`Span`] of the bytes
//! that were scanned. Each gives the same result as the prost struct of the same name in
//! [`wire`](crate::wire), except that groups, which Pulsar never writes, are refused.

pub mod agreement;
mod batch;
mod deliver;
mod entry;
mod fields;
mod metadata;
mod usual;

pub use batch::{BatchError, Marks, Record, RecordMetadata, split_batch};
pub use deliver::Deliver;
pub use entry::{EntryError, EntryLayout};
pub(crate) use fields::has_fields;
pub use fields::{Malformed, Span};
pub use metadata::{Chunk, Metadata, Properties};
