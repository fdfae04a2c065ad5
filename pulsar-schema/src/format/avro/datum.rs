//! Hands an Avro value to serde while it is being read.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::cursor::Cursor;
use super::plan::{Action, Leaf, Member, Plan, Source, Step};
use crate::Limits;
use crate::error::{Error, Result};
use crate::value::scalar::Scalar;

impl Plan {
    pub(crate) fn deserialize<'a, S: DeserializeSeed<'a>>(
        &'a self,
        input: &'a [u8],
        limits: &'a Limits,
        seed: S,
    ) -> Result<S::Value> {
        let input = input.get(self.header..).ok_or_else(|| {
            Error::malformed(format_args!(
                "the payload is shorter than its header of {} bytes",
                self.header
            ))
        })?;
        let mut cursor = Cursor {
            plan: self,
            input,
            budget: limits.budget(input.len()),
        };
        let value = cursor.read(self.root(), seed)?;
        match cursor.input.len() {
            0 => Ok(value),
            left => Err(Error::malformed(format_args!(
                "{left} bytes follow the Avro value, so it was probably written with another schema"
            ))),
        }
    }
}

impl<'a> Cursor<'a> {
    #[inline]
    fn read<S: DeserializeSeed<'a>>(&mut self, step: &'a Step, seed: S) -> Result<S::Value> {
        let step = self.branch(step)?;
        seed.deserialize(Datum { cursor: self, step })
    }
}

/// The next value, with its union already unwrapped.
struct Datum<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    step: &'a Step,
}

impl<'a> Datum<'_, 'a> {
    fn visit_parts<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let plan = self.cursor.plan;
        self.cursor.nested(|cursor| match &self.step.action {
            Action::Record(record) => {
                cursor.budget.spend(record.cost)?;
                let mut members = Members {
                    cursor,
                    rest: &record.members,
                };
                let value = visitor.visit_map(&mut members)?;
                if members.rest.is_empty() {
                    Ok(value)
                } else {
                    Err(Error::surplus())
                }
            }
            action @ (Action::Array(item) | Action::Map(item)) => {
                let left = cursor.block()?;
                let mut items = Items {
                    cursor,
                    item: &plan[*item],
                    left,
                    index: 0,
                    key: "",
                };
                let value = match action {
                    Action::Map(_) => visitor.visit_map(&mut items)?,
                    _ => visitor.visit_seq(&mut items)?,
                };
                if items.left == 0 {
                    Ok(value)
                } else {
                    Err(Error::surplus())
                }
            }
            Action::Leaf(_) | Action::Union(_) => Err(Error::mismatch("the value has no parts")),
        })
    }
}

/// Implements methods of `Deserializer` by passing the request on to a scalar, or else visiting the parts.
macro_rules! by_step {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'a>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            match &self.step.action {
                Action::Leaf(leaf) => self.cursor.scalar(leaf)?.$method($($argument,)* visitor),
                _ => self.visit_parts(visitor),
            }
        }
    )*};
}

impl<'a> Deserializer<'a> for Datum<'_, 'a> {
    type Error = Error;

    by_step! {
        deserialize_any() deserialize_seq() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_tuple(length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.step.action {
            Action::Leaf(Leaf::Null) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    /// A variant named after the value's type holds the value. Otherwise a symbol or a string names one.
    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let type_name = &*self.step.name;
        let variant = variants
            .iter()
            .find(|variant| variant.eq_ignore_ascii_case(type_name));
        let is_variant = |symbol: &str| variants.contains(&symbol);
        match (&self.step.action, variant) {
            (Action::Leaf(leaf @ Leaf::Enum(symbols)), _)
                if variant.is_none()
                    || symbols.iter().flatten().any(|symbol| is_variant(symbol)) =>
            {
                self.cursor
                    .scalar(leaf)?
                    .deserialize_enum(name, variants, visitor)
            }
            (Action::Leaf(leaf), None) => self
                .cursor
                .scalar(leaf)?
                .deserialize_enum(name, variants, visitor),
            _ => visitor.visit_enum(Variant {
                name: variant.unwrap_or(&type_name),
                datum: self,
            }),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.cursor.skip(self.step)?;
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool char str string bytes byte_buf unit unit_struct tuple_struct map identifier
    }
}

struct Members<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    rest: &'a [Member],
}

impl<'a> MapAccess<'a> for Members<'_, 'a> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        while let [member, rest @ ..] = self.rest {
            if !matches!(member.source, Source::Dropped) {
                return seed
                    .deserialize(BorrowedStrDeserializer::new(&member.name))
                    .map(Some);
            }
            self.cursor
                .skip(&self.cursor.plan[member.step])
                .map_err(|error| error.in_field(&member.name))?;
            self.rest = rest;
        }
        Ok(None)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let member = self
            .rest
            .split_off_first()
            .ok_or_else(|| Error::mismatch("no field is left"))?;
        let payload = match &member.source {
            Source::Default(bytes) => Some(std::mem::replace(&mut self.cursor.input, bytes)),
            _ => None,
        };
        let value = self.cursor.read(&self.cursor.plan[member.step], seed);
        if let Some(payload) = payload {
            self.cursor.input = payload;
        }
        value.map_err(|error| error.in_field(&member.name))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}

/// The items of an array, or the entries of a map.
struct Items<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    item: &'a Step,
    /// In the current block. The next block is opened as soon as one ends, so zero means the end.
    left: usize,
    index: usize,
    key: &'a str,
}

impl Items<'_, '_> {
    #[inline]
    fn advance(&mut self) -> Result<()> {
        self.index += 1;
        self.left = match self.left {
            0 | 1 => self.cursor.block()?,
            left => left - 1,
        };
        Ok(())
    }

    /// No more than the bytes left could hold, so that a false count reserves nothing.
    fn credible_count(&self) -> Option<usize> {
        Some(self.left.min(self.cursor.input.len()))
    }
}

impl<'a> SeqAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        let item = self
            .cursor
            .read(self.item, seed)
            .map_err(|error| error.in_item(self.index))?;
        self.advance().map(|()| Some(item))
    }

    fn size_hint(&self) -> Option<usize> {
        self.credible_count()
    }
}

impl<'a> MapAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.key = self.cursor.string()?;
        seed.deserialize(Scalar::Numeral(self.key.into()))
            .map(Some)
            .map_err(|error| error.in_key(self.key))
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let value = self
            .cursor
            .read(self.item, seed)
            .map_err(|error| error.in_key(self.key))?;
        self.advance().map(|()| value)
    }

    fn size_hint(&self) -> Option<usize> {
        self.credible_count()
    }
}

/// A branch of a union, as the variant of a Rust enum.
struct Variant<'c, 'a> {
    name: &'a str,
    datum: Datum<'c, 'a>,
}

impl<'a> EnumAccess<'a> for Variant<'_, 'a> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((
            seed.deserialize(BorrowedStrDeserializer::<Error>::new(self.name))?,
            self,
        ))
    }
}

impl<'a> VariantAccess<'a> for Variant<'_, 'a> {
    type Error = Error;

    /// Dropping a string here would turn every string into the one variant that is named `String`.
    fn unit_variant(self) -> Result<()> {
        match &self.datum.step.action {
            Action::Leaf(Leaf::Null) | Action::Record(_) => self.datum.cursor.skip(self.datum.step),
            _ => Err(Error::mismatch(format_args!(
                "the variant `{}` must hold the value",
                self.name
            ))),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.datum)
    }

    fn tuple_variant<V: Visitor<'a>>(self, length: usize, visitor: V) -> Result<V::Value> {
        self.datum.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'a>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.datum.deserialize_any(visitor)
    }
}
