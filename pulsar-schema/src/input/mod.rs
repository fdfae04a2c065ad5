//! What the decoder needs to know of a message.

mod message;

use std::borrow::Cow;
use std::sync::Arc;

use pulsar_proto::SchemaInfo;

/// A message, as far as decoding goes.
pub trait Encoded {
    /// The payload, or `None` for a null value.
    fn payload(&self) -> Option<&[u8]>;

    /// The schema that the producer wrote with.
    fn writer_schema(&self) -> Option<&Arc<SchemaInfo>>;

    /// Whether the message names a version of its topic's schema, although [`writer_schema`](Self::writer_schema)
    /// is `None`. Reading it by any other schema could give a wrong value.
    fn lacks_writer_schema(&self) -> bool {
        false
    }

    /// The key's bytes, with base64 undone, or `None` for a null key. It is asked for only when a
    /// KeyValue schema keeps its key apart from the payload, or when the payload is empty.
    fn key_bytes(&self) -> Option<Cow<'_, [u8]>> {
        None
    }

    /// The id in an external registry, exactly as the metadata has it, with its leading marker byte.
    fn schema_id(&self) -> Option<&[u8]> {
        None
    }
}

/// An [`Encoded`] put together from slices. The default is a null value with no schema.
#[derive(Clone, Default)]
pub struct Parts<'a> {
    payload: Option<&'a [u8]>,
    key: Option<&'a [u8]>,
    writer_schema: Option<&'a Arc<SchemaInfo>>,
    schema_id: Option<&'a [u8]>,
}

/// Leaves out the payload and the key.
impl std::fmt::Debug for Parts<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Parts")
            .field("size", &self.payload.map(<[u8]>::len))
            .field("writer_schema", &self.writer_schema)
            .finish_non_exhaustive()
    }
}

impl<'a> Parts<'a> {
    /// A payload with no key and no schema.
    pub fn new(payload: &'a [u8]) -> Self {
        Self {
            payload: Some(payload),
            ..Self::default()
        }
    }

    /// Sets the key's bytes.
    #[must_use]
    pub fn with_key(self, key: &'a [u8]) -> Self {
        Self {
            key: Some(key),
            ..self
        }
    }

    /// Sets the writer's schema.
    #[must_use]
    pub fn with_schema(self, schema: &'a Arc<SchemaInfo>) -> Self {
        Self {
            writer_schema: Some(schema),
            ..self
        }
    }

    /// Sets the id in an external registry, with its [marker byte](Encoded::schema_id).
    #[must_use]
    pub fn with_schema_id(self, id: &'a [u8]) -> Self {
        Self {
            schema_id: Some(id),
            ..self
        }
    }
}

impl Encoded for Parts<'_> {
    fn payload(&self) -> Option<&[u8]> {
        self.payload
    }

    fn writer_schema(&self) -> Option<&Arc<SchemaInfo>> {
        self.writer_schema
    }

    fn key_bytes(&self) -> Option<Cow<'_, [u8]>> {
        self.key.map(Cow::Borrowed)
    }

    fn schema_id(&self) -> Option<&[u8]> {
        self.schema_id
    }
}
