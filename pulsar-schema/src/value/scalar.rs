//! One value with no parts, offered to serde in the form that the user's type asks for.

use std::borrow::Cow;

use serde::de::value::{CowStrDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Visitor};

use crate::error::{Error, Result};
use crate::format::text;
use crate::value::time::{Family, Moment};

#[derive(Debug)]
pub(crate) enum Scalar<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// A payload with no schema.
    TextOrBytes(&'a [u8]),
    /// Text that is parsed for a type that asks for a number: a decimal, or the key of a map.
    Numeral(Cow<'a, str>),
    Moment(Moment),
}

/// Implements methods of `Deserializer` that take only a visitor, by calling `$target`.
macro_rules! forward {
    ($target:ident: $($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Scalar<'a> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Null => visitor.visit_unit(),
            Self::Bool(value) => visitor.visit_bool(value),
            Self::Int(value) => visitor.visit_i64(value),
            Self::Float(value) => visitor.visit_f32(value),
            Self::Double(value) => visitor.visit_f64(value),
            Self::Text(Cow::Borrowed(text)) | Self::Numeral(Cow::Borrowed(text)) => {
                visitor.visit_borrowed_str(text)
            }
            Self::Text(Cow::Owned(text)) | Self::Numeral(Cow::Owned(text)) => {
                visitor.visit_string(text)
            }
            Self::Bytes(Cow::Borrowed(bytes)) => visitor.visit_borrowed_bytes(bytes),
            Self::Bytes(Cow::Owned(bytes)) => visitor.visit_byte_buf(bytes),
            Self::TextOrBytes(bytes) => match text::utf8(bytes) {
                Ok(text) => visitor.visit_borrowed_str(text),
                Err(_) => visitor.visit_borrowed_bytes(bytes),
            },
            Self::Moment(moment) => match moment.text() {
                Some(text) => visitor.visit_str(&text),
                None => visitor.visit_i64(moment.number()),
            },
        }
    }

    forward!(integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    forward!(integer: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    forward!(float: deserialize_f32 deserialize_f64);
    forward!(deserialize_bytes: deserialize_byte_buf);

    fn deserialize_bytes<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::TextOrBytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            other => other.deserialize_any(visitor),
        }
    }

    /// `Vec<u8>` and `[u8; N]` ask for a sequence.
    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let bytes = match &self {
            Self::Bytes(bytes) => bytes.as_ref(),
            Self::TextOrBytes(bytes) => bytes,
            _ => return self.deserialize_any(visitor),
        };
        SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Null => visitor.visit_none(),
            other => visitor.visit_some(other),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        name: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        if let (Self::Moment(moment), "SystemTime") = (&self, name)
            && let Some((Family::Instant, seconds, nanos)) = moment.since_epoch()
        {
            return SeqDeserializer::new([seconds, nanos.into()].into_iter())
                .deserialize_any(visitor);
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self {
            Self::Text(text) | Self::Numeral(text) => {
                visitor.visit_enum(CowStrDeserializer::new(text))
            }
            other => other.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool char str string unit unit_struct tuple_struct map identifier ignored_any
    }
}

impl<'a> Scalar<'a> {
    #[inline]
    fn integer<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match &self {
            Self::Int(number) | Self::Moment(Moment::Counted(_, number)) => {
                visitor.visit_i64(*number)
            }
            Self::Numeral(text) => match (text.parse(), text.parse()) {
                (Ok(signed), _) => visitor.visit_i64(signed),
                (_, Ok(unsigned)) => visitor.visit_u64(unsigned),
                _ => self.deserialize_any(visitor),
            },
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn float<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if let Self::Numeral(text) = &self
            && let Ok(number) = text.parse()
        {
            return visitor.visit_f64(number);
        }
        self.deserialize_any(visitor)
    }
}
