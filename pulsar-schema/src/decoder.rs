//! The entry point.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use pulsar_proto::{SchemaInfo, SchemaKind};
use serde::Deserialize;

use crate::cache::Cache;
use crate::codec::{Bound, Codec};
use crate::error::Result;
use crate::external::Resolver;
use crate::select::Settings;
use crate::{Encoded, Error, ErrorKind, Limits, ReaderSchema, Value};

/// Decodes messages, compiling each writer's schema once.
///
/// Give each thread a clone: it starts with the compiled schemas of the original, and shares nothing that
/// changes. A failure leaves the decoder and the message as they were.
#[derive(Clone, Debug, Default)]
pub struct Decoder {
    settings: Settings,
    cache: Cache,
    /// A separate KeyValue key, held here so that the result can borrow from it.
    key: Vec<u8>,
}

/// How payloads are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// By the writer's schema, or else the reader's. With neither: text if it is UTF-8, or else bytes.
    #[default]
    Auto,
    /// As bytes, whatever the schema.
    Bytes,
    /// As text, whatever the schema: in UTF-8, unless a STRING schema names another charset.
    String,
    /// As JSON.
    Json,
    /// As Avro, by the writer's schema, or else the reader's.
    Avro,
}

/// A value, and the schema that it was decoded by. It dereferences to the value.
#[derive(Clone, Debug)]
pub struct Decoded<T> {
    value: T,
    schema: Option<Arc<SchemaInfo>>,
}

impl Decoder {
    /// A decoder with no reader schema and the default limits.
    pub fn new(format: Format) -> Self {
        Self::default().configure(|settings| settings.format = format)
    }

    /// Sets the schema that Avro values are converted to, and that JSON values must fit.
    ///
    /// # Errors
    /// The format cannot use this kind of schema, as when Avro is given a sample document.
    pub fn with_reader_schema(self, schema: ReaderSchema) -> Result<Self> {
        schema.check_format(self.settings.format)?;
        Ok(self.configure(|settings| settings.reader = Some(schema)))
    }

    /// Replaces the default limits.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        self.configure(|settings| settings.limits = limits)
    }

    /// Sets the hook that finds a schema in an external registry by its id.
    ///
    /// It runs inside the decode call that first meets an id. Its answer is cached and its failure is not.
    #[must_use]
    pub fn with_external_schemas<E: std::fmt::Display>(
        self,
        resolve: impl Fn(&[u8]) -> Result<SchemaInfo, E> + Send + Sync + 'static,
    ) -> Self {
        self.configure(|settings| settings.resolver = Resolver::new(resolve))
    }

    /// Decodes into a serde type, which may borrow strings and bytes from the message.
    ///
    /// Ask for an `Option` where null values occur, and for a pair or a struct of `key` and `value` on a
    /// KeyValue topic.
    pub fn decode<'a, T: Deserialize<'a>>(&'a mut self, message: &'a impl Encoded) -> Result<Decoded<T>> {
        let (bound, schema) = self.bind(message)?;
        Ok(Decoded { value: bound.deserialize(PhantomData)?, schema })
    }

    /// Decodes into a generic value.
    pub fn decode_value(&mut self, message: &impl Encoded) -> Result<Decoded<Value>> {
        let (bound, schema) = self.bind(message)?;
        Ok(Decoded { value: bound.value()?, schema })
    }

    /// Decodes into a prost type, or `None` for a null value. The type is its own reader schema, so the
    /// format and the limits play no part, but a writer's schema of another kind is refused.
    #[cfg(feature = "protobuf")]
    pub fn decode_prost<T: prost::Message + Default>(
        &self,
        message: &impl Encoded,
    ) -> Result<Decoded<Option<T>>> {
        let schema = message.writer_schema();
        let value = crate::protobuf::decode_typed(message.payload(), schema.map(|schema| schema.kind()))?;
        Ok(Decoded { value, schema: schema.cloned() })
    }

    /// Whether the value is known to be the payload as it is, so that a caller may skip decoding.
    #[doc(hidden)]
    pub fn passes_through(&self, message: &impl Encoded) -> bool {
        let has_schema = message.writer_schema().is_some()
            || message.lacks_writer_schema()
            || message.schema_id().is_some();
        match self.settings.format {
            Format::Bytes => true,
            Format::Auto => !has_schema && self.settings.reader.is_none(),
            _ => false,
        }
    }

    fn configure(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        Self { settings: self.settings, ..Self::default() }
    }

    fn bind<'a>(&'a mut self, message: &'a impl Encoded) -> Result<(Bound<'a>, Option<Arc<SchemaInfo>>)> {
        let writer = message.writer_schema();
        let needs_writer =
            matches!(self.settings.format, Format::Auto | Format::Avro) && message.payload().is_some();
        if needs_writer && message.lacks_writer_schema() {
            let cause = "the schema that it was written with is not at hand: the subscription must fetch schemas, \
                         and the broker must still have that version";
            return Err(Error::new(ErrorKind::MissingSchema, cause));
        }
        let limits = &self.settings.limits;
        let is_pair = || writer.is_some_and(|schema| schema.kind() == SchemaKind::KeyValue);
        let compiled = match self.cache.get(&self.settings, writer, message.schema_id()) {
            // A null value needs no schema, unless it may have a key to go with it.
            Err(_) if message.payload().is_none() && !is_pair() => {
                return Ok((Bound { codec: &Codec::Bytes, limits, bytes: None, key: None }, None));
            }
            compiled => compiled?,
        };
        let key = match compiled.codec.needs_key().then(|| message.key_bytes()).flatten() {
            Some(key) => {
                key.as_ref().clone_into(&mut self.key);
                Some(self.key.as_slice())
            }
            None => None,
        };
        Ok((Bound { codec: &compiled.codec, limits, bytes: message.payload(), key }, compiled.schema(writer)))
    }
}

impl<T> Decoded<T> {
    /// The value.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Takes the value.
    pub fn into_value(self) -> T {
        self.value
    }

    /// The schema that the bytes were read by: the writer's, the external registry's, or the reader's for a
    /// message that has none. It is `None` when no schema played a part.
    pub fn schema(&self) -> Option<&Arc<SchemaInfo>> {
        self.schema.as_ref()
    }
}

impl<T> Deref for Decoded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
