//! Fills a serde type from a [`Value`].

use std::{iter, vec};

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Field, Repr, Value};
use crate::error::{Error, Result};
use crate::format::json::dialect;
use crate::value::scalar::Scalar;

pub(crate) struct Owned(pub(crate) Value);

/// Implements methods of `Deserializer` that mean something of their own only for a scalar.
macro_rules! by_scalar {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            let scalar = match self.0.0 {
                Repr::Array(items) => return visit_items(items, visitor),
                Repr::Object(fields) => return visitor.visit_map(Fields(fields.into_iter(), None)),
                Repr::Unsigned(number) => return visitor.visit_u64(number),
                Repr::Null => Scalar::Null,
                Repr::Bool(value) => Scalar::Bool(value),
                Repr::Int(number) => Scalar::Int(number),
                Repr::Float(number) => Scalar::Float(number),
                Repr::Double(number) => Scalar::Double(number),
                Repr::Exact(digits) => Scalar::Double(digits.parse().map_err(Error::malformed)?),
                Repr::Text(text) => Scalar::Text(text.into_string().into()),
                Repr::Bytes(bytes) => Scalar::Bytes(bytes.into()),
            };
            scalar.$method($($argument,)* visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Owned {
    type Error = Error;

    by_scalar! {
        deserialize_any()
        deserialize_seq()
        deserialize_tuple(length: usize)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.0.0 {
            Repr::Text(text) => {
                Scalar::Text(text.into_string().into()).deserialize_enum(name, variants, visitor)
            }
            Repr::Object(fields) if fields.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Fields(fields.into_iter(), None)))
            }
            other => Self(Value(other)).deserialize_any(visitor),
        }
    }

    fn deserialize_f64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.0.as_str().and_then(dialect::non_finite) {
            Some(number) => visitor.visit_f64(number),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.0.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        unit unit_struct map struct tuple_struct identifier ignored_any
        bool char str string bytes byte_buf i8 i16 i32 i64 i128 u8 u16 u32 u64 u128
    }
}

fn visit_items<'a, V: Visitor<'a>>(items: Vec<Value>, visitor: V) -> Result<V::Value> {
    let mut items = Items(items.into_iter().enumerate());
    let value = visitor.visit_seq(&mut items)?;
    if items.0.len() > 0 {
        Err(Error::surplus())
    } else {
        Ok(value)
    }
}

struct Items(iter::Enumerate<vec::IntoIter<Value>>);

impl<'a> SeqAccess<'a> for Items {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((index, item)) = self.0.next() else {
            return Ok(None);
        };
        seed.deserialize(Owned(item))
            .map(Some)
            .map_err(|error| error.in_item(index))
    }
}

/// The fields to come, and the one whose name was handed out last.
struct Fields(vec::IntoIter<Field>, Option<Field>);

impl<'a> MapAccess<'a> for Fields {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.1 = self.0.next();
        self.1
            .as_ref()
            .map(|(name, _)| seed.deserialize(Scalar::Numeral(name.to_string().into())))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let (name, value) = self.1.take().unwrap_or_default();
        seed.deserialize(Owned(value))
            .map_err(|error| error.in_key(&name))
    }
}
