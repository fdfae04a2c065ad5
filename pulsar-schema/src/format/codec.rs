//! A compiled schema, and its use on the bytes of one message.

use std::sync::Arc;

use serde::de::DeserializeSeed;

use crate::error::{Error, ErrorKind, Result};
use crate::format::json::{self, Shape};
use crate::format::key_value::Pair;
use crate::format::primitive::Primitive;
use crate::format::text::Charset;
use crate::value::scalar::Scalar;
use crate::value::{Builder, Owned};
use crate::{Limits, Value};

#[derive(Debug)]
pub(crate) enum Codec {
    Bytes,
    TextOrBytes,
    Text(Charset),
    Primitive(Primitive),
    Json(Option<Arc<Shape>>),
    #[cfg(feature = "avro")]
    Avro(crate::format::avro::Plan),
    #[cfg(feature = "protobuf")]
    Protobuf(crate::format::protobuf::Descriptor),
    KeyValue(Box<Pair>),
}

impl Codec {
    pub(crate) fn needs_key(&self) -> bool {
        matches!(self, Self::KeyValue(pair) if pair.separated)
    }

    /// Whether an empty payload is a value.
    pub(crate) fn can_be_empty(&self) -> bool {
        match self {
            Self::Bytes | Self::TextOrBytes | Self::Text(_) => true,
            Self::Primitive(_) | Self::Json(_) => false,
            #[cfg(feature = "avro")]
            Self::Avro(plan) => plan.can_be_empty,
            #[cfg(feature = "protobuf")]
            Self::Protobuf(_) => true,
            Self::KeyValue(pair) => pair.separated && pair.value.can_be_empty(),
        }
    }
}

/// A codec together with the bytes that it is to read.
#[derive(Clone, Copy)]
pub(crate) struct Bound<'a> {
    pub(crate) codec: &'a Codec,
    pub(crate) limits: &'a Limits,
    pub(crate) bytes: Option<&'a [u8]>,
    pub(crate) key: Option<&'a [u8]>,
    /// JSON reaches a serde type by way of a [`Value`], which can hold NaN but has nothing to lend.
    pub(crate) json_via_value: bool,
}

impl<'a> Bound<'a> {
    pub(crate) fn deserialize<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        let scalar = match (self.codec, self.bytes) {
            (Codec::KeyValue(pair), _) if self.is_pair() => {
                return seed.deserialize(pair.bind(self)?);
            }
            (Codec::KeyValue(_), _) | (_, None) => Scalar::Null,
            (Codec::Json(_), Some(_)) if self.json_via_value => {
                return seed.deserialize(Owned(self.value()?));
            }
            (Codec::Json(shape), Some(bytes)) => {
                if shape.is_some() {
                    self.value()?;
                }
                return json::deserialize(bytes, self.limits, seed);
            }
            #[cfg(feature = "avro")]
            (Codec::Avro(plan), Some(bytes)) => return plan.deserialize(bytes, self.limits, seed),
            #[cfg(feature = "protobuf")]
            (Codec::Protobuf(_), Some(_)) => return seed.deserialize(Owned(self.value()?)),
            (Codec::Bytes, Some(bytes)) => Scalar::Bytes(bytes.into()),
            (Codec::TextOrBytes, Some(bytes)) => Scalar::TextOrBytes(bytes),
            (Codec::Text(charset), Some(bytes)) => Scalar::Text(charset.decode(bytes)?),
            (Codec::Primitive(primitive), Some(bytes)) => primitive.read(bytes)?,
        };
        seed.deserialize(scalar)
            .map_err(|error| self.explain(error))
    }

    pub(crate) fn value(self) -> Result<Value> {
        match (self.codec, self.bytes) {
            (Codec::KeyValue(pair), _) if self.is_pair() => pair.bind(self)?.value(),
            (Codec::Json(shape), Some(bytes)) => {
                let value = json::value(bytes, self.limits)?;
                if let Some(shape) = shape {
                    shape.check(&value, &mut self.limits.budget(bytes.len()))?;
                }
                Ok(value)
            }
            #[cfg(feature = "protobuf")]
            (Codec::Protobuf(descriptor), Some(bytes)) => descriptor.value(bytes, self.limits),
            _ => self.deserialize(&mut Builder::default()),
        }
    }

    /// A separate key outlives a null value, as in a tombstone.
    fn is_pair(&self) -> bool {
        self.bytes.is_some() || self.codec.needs_key()
    }

    /// Serde's own words for these two cases do not say what to do.
    #[cold]
    fn explain(&self, error: Error) -> Error {
        match (self.codec, self.bytes) {
            (_, None) => {
                Error::mismatch("the value is null; decode into an `Option` to accept that")
            }
            (Codec::TextOrBytes, _) => error.recast(
                ErrorKind::MissingSchema,
                "the message has no schema, so choose a format such as JSON: ",
            ),
            _ => error,
        }
    }
}
