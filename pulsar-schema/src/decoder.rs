//! The entry point.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pulsar_proto::{SchemaInfo, SchemaKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::Result;
use crate::format::codec::{Bound, Codec};
use crate::format::json::dialect;
use crate::format::text::Charset;
use crate::select::cache::Cache;
use crate::select::external::Resolver;
use crate::select::path::{self, Finding};
use crate::select::{Compiled, Settings, wrong_kind};
use crate::{Encoded, Error, ErrorKind, Limits, ReaderSchema, Value};

/// Decodes messages, compiling each writer's schema once.
///
/// Threads and jobs can share one: it is locked only to find the compiled schema. A clone starts with the
/// compiled schemas of the original, and shares no lock with it. A failure leaves the decoder and the
/// message as they were.
#[derive(Debug, Default)]
pub struct Decoder {
    settings: Settings,
    cache: Mutex<Cache>,
    /// What the result of [`decode_borrowed`](Self::decode_borrowed) may borrow from, beside its message.
    lent: Option<Selection>,
}

/// What it takes to decode one message, beside its payload.
struct Selection {
    /// `None` for a null value whose schema cannot be had.
    compiled: Option<Arc<Compiled>>,
    /// A KeyValue key that is kept apart from the payload.
    key: Option<Vec<u8>>,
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

    /// Reads text in this charset, such as `UTF-16LE`, whichever its schema names. A payload with no schema
    /// is then text too.
    ///
    /// # Errors
    /// The charset is unknown.
    pub fn with_charset(self, name: &str) -> Result<Self> {
        let charset = Charset::named(name)?;
        Ok(self.configure(|settings| settings.charset = Some(charset)))
    }

    /// Reads INT16, INT32 and INT64 as the Go client writes them. Nothing in a message shows that it did.
    #[must_use]
    pub fn with_little_endian_integers(self) -> Self {
        self.configure(|settings| settings.little_endian_integers = true)
    }

    /// Replaces the default limits.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        self.configure(|settings| settings.limits = limits)
    }

    /// Sets the hook that finds a schema in an external registry by its id.
    ///
    /// It runs inside the decode call that first meets an id, and other calls on this decoder wait for it.
    /// Its answer is cached and its failure is not.
    #[must_use]
    pub fn with_external_schemas<E: std::fmt::Display>(
        self,
        resolve: impl Fn(&[u8]) -> Result<SchemaInfo, E> + Send + Sync + 'static,
    ) -> Self {
        self.configure(|settings| settings.resolver = Resolver::new(resolve))
    }

    /// Decodes into a serde type.
    ///
    /// Ask for an `Option` where null values occur, and for a pair or a struct of `key` and `value` on a
    /// KeyValue topic.
    pub fn decode<T: DeserializeOwned>(&self, message: &impl Encoded) -> Result<Decoded<T>> {
        let selection = self.select(message)?;
        selection.decode(message, &self.settings.limits, deserialize)
    }

    /// Like [`decode`](Self::decode), for a type that borrows strings and bytes from the message.
    pub fn decode_borrowed<'a, T: Deserialize<'a>>(
        &'a mut self,
        message: &'a impl Encoded,
    ) -> Result<Decoded<T>> {
        let selection = self.select(message)?;
        self.lent
            .insert(selection)
            .decode(message, &self.settings.limits, deserialize)
    }

    /// Decodes into a generic value.
    pub fn decode_value(&self, message: &impl Encoded) -> Result<Decoded<Value>> {
        self.select(message)?
            .decode(message, &self.settings.limits, |bound| bound.value())
    }

    /// Decodes with a generated Protobuf type's own function, such as `Order::decode` with any version of
    /// prost. A null value gives `None`. The format and the limits play no part, but a writer's schema of
    /// another kind is refused.
    pub fn decode_protobuf<'a, T, E: std::fmt::Display>(
        &self,
        message: &'a impl Encoded,
        parse: impl FnOnce(&'a [u8]) -> Result<T, E>,
    ) -> Result<Decoded<Option<T>>> {
        use SchemaKind::{Bytes, External, Protobuf, ProtobufNative};
        let schema = message.writer_schema();
        let kind = schema.map_or(Protobuf, |schema| schema.kind());
        if !matches!(kind, Bytes | External | Protobuf | ProtobufNative) {
            return Err(wrong_kind(kind, Protobuf));
        }
        let value = message.payload().map(parse).transpose();
        let refusal = |said: E| {
            Error::malformed("the Protobuf parser refuses the payload")
                .withholding(&said.to_string())
        };
        let value = value.map_err(refusal)?;
        Ok(Decoded {
            value,
            schema: schema.cloned(),
        })
    }

    /// Whether the message's schema has a place for `path`, as [`Value::lookup`] takes it. It is false where
    /// no schema tells. This parses the schema, so it is not for every message.
    ///
    /// # Errors
    /// The schema has no such place, and neither has the value.
    pub fn check_path(&self, message: &impl Encoded, path: &str) -> Result<bool> {
        let writer = message
            .writer_schema()
            .map(Arc::as_ref)
            .filter(|it| it.kind() != SchemaKind::Bytes);
        let reader = self.settings.reader.as_ref().and_then(ReaderSchema::info);
        match path::find(writer, reader, path, &self.settings.limits) {
            Finding::Present => Ok(true),
            Finding::Unknown => Ok(false),
            // JSON may hold more than its schema says.
            Finding::Absent(_)
                if self
                    .decode_value(message)
                    .is_ok_and(|it| it.lookup(path).is_some()) =>
            {
                Ok(true)
            }
            Finding::Absent(cause) => Err(cause),
        }
    }

    /// Whether the value is known to be the payload as it is, so that a caller may skip decoding.
    #[doc(hidden)]
    pub fn passes_through(&self, message: &impl Encoded) -> bool {
        let has_schema = message.writer_schema().is_some()
            || message.lacks_writer_schema()
            || message.schema_id().is_some();
        match self.settings.format {
            Format::Bytes => true,
            Format::Auto => {
                !has_schema && self.settings.reader.is_none() && self.settings.charset.is_none()
            }
            _ => false,
        }
    }

    fn configure(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        Self {
            settings: self.settings,
            ..Self::default()
        }
    }

    /// A panic in the hook for external schemas leaves the cache as it was.
    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn select(&self, message: &impl Encoded) -> Result<Selection> {
        let writer = message.writer_schema();
        let needs_writer = matches!(self.settings.format, Format::Auto | Format::Avro)
            && message.payload().is_some();
        if needs_writer && message.lacks_writer_schema() {
            let cause = "the schema that it was written with is not at hand: the subscription must fetch schemas, \
                         and the broker must still have that version";
            return Err(Error::new(ErrorKind::MissingSchema, cause));
        }
        let is_pair = || writer.is_some_and(|schema| schema.kind() == SchemaKind::KeyValue);
        let compiled = match self
            .cache()
            .get(&self.settings, writer, message.schema_id())
        {
            // A null value needs no schema, unless it may have a key to go with it.
            Err(_) if message.payload().is_none() && !is_pair() => None,
            compiled => Some(compiled?),
        };
        let key = compiled
            .as_ref()
            .filter(|it| it.codec.needs_key())
            .and_then(|_| message.key_bytes());
        Ok(Selection {
            compiled,
            key: key.map(Into::into),
        })
    }
}

fn deserialize<'a, T: Deserialize<'a>>(bound: Bound<'a>) -> Result<T> {
    bound
        .deserialize(PhantomData)
        .or_else(|error| deserialize_via_value(bound, error))
        .map_err(Error::naming_fields_of::<T>)
}

/// serde_json cannot give a type NaN or an infinity, however the producer spelt it.
#[cold]
fn deserialize_via_value<'a, T: Deserialize<'a>>(bound: Bound<'a>, first: Error) -> Result<T> {
    let may_have_json = matches!(bound.codec, Codec::Json(_) | Codec::KeyValue(_));
    if !may_have_json
        || ![bound.bytes, bound.key]
            .into_iter()
            .flatten()
            .any(dialect::may_be_present)
    {
        return Err(first);
    }
    match (Bound {
        json_via_value: true,
        ..bound
    })
    .deserialize(PhantomData)
    {
        Err(_) if first.kind() != ErrorKind::Malformed => Err(first),
        outcome => outcome,
    }
}

/// Leaves out the key, which is part of the value.
impl std::fmt::Debug for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Selection")
            .field("compiled", &self.compiled)
            .finish_non_exhaustive()
    }
}

impl Clone for Decoder {
    fn clone(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            cache: self.cache().clone().into(),
            lent: None,
        }
    }
}

impl Selection {
    fn decode<'a, T>(
        &'a self,
        message: &'a impl Encoded,
        limits: &'a Limits,
        read: impl FnOnce(Bound<'a>) -> Result<T>,
    ) -> Result<Decoded<T>> {
        let compiled = self.compiled.as_deref();
        let codec = compiled.map_or(&Codec::Bytes, |compiled| &compiled.codec);
        // A key with an empty payload is a delete to the compactor, and most clients can write no other.
        let is_delete = |bytes: &[u8]| {
            bytes.is_empty() && !codec.can_be_empty() && message.key_bytes().is_some()
        };
        let bytes = message.payload().filter(|bytes| !is_delete(bytes));
        let value = read(Bound {
            codec,
            limits,
            bytes,
            key: self.key.as_deref(),
            json_via_value: false,
        })?;
        Ok(Decoded {
            value,
            schema: compiled.and_then(|compiled| compiled.schema(message.writer_schema())),
        })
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

impl<T: std::fmt::Display> std::fmt::Display for Decoded<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.value.fmt(f)
    }
}
