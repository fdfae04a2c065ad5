//! Builds a [`Value`] from any deserializer.

use std::fmt;

use compact_str::CompactString;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::{Repr, Value};
use crate::format::json::{Token, Tokens, dialect};

/// A claimed length is not proof that the items exist.
const MAX_RESERVED: usize = 1024;
/// A double prints any decimal of this many digits unchanged.
const SAFE_DIGITS: usize = 15;

#[derive(Default)]
pub(crate) struct Builder<'a> {
    /// The JSON being read. serde_json hands over rounded numbers, so their digits are looked up here.
    source: Option<Tokens<'a>>,
    /// The numbers visited since `source` was last advanced.
    integers: usize,
}

impl<'a> Builder<'a> {
    pub(crate) fn for_json(text: &'a str) -> Self {
        Self {
            source: Some(Tokens::new(text.as_bytes())),
            integers: 0,
        }
    }

    fn digits(&mut self) -> Option<&'a str> {
        let mut numbers = self.source.as_mut()?.filter_map(|token| match token {
            Token::Number(digits) => Some(digits),
            _ => None,
        });
        str::from_utf8(numbers.nth(std::mem::take(&mut self.integers))?).ok()
    }
}

fn survives_as_double(digits: &str) -> bool {
    let padded = digits.ends_with('0') && !digits.ends_with(".0");
    digits.len() <= SAFE_DIGITS
        && !padded
        && !digits.contains(['e', 'E'])
        && !digits.contains("0.0000")
}

impl<'de> DeserializeSeed<'de> for &mut Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value(Repr::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value(Repr::Bool(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        self.integers += 1;
        Ok(Value(Repr::Int(value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        self.integers += 1;
        Ok(Value::unsigned(value))
    }

    fn visit_f32<E>(self, value: f32) -> Result<Value, E> {
        Ok(Value(Repr::Float(value)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        let digits = self.digits();
        if let Some(number) = digits.and_then(dialect::non_finite) {
            return Ok(Value(Repr::Double(number)));
        }
        Ok(Value(match digits {
            Some(digits) if !survives_as_double(digits) => Repr::Exact(digits.into()),
            _ => Repr::Double(value),
        }))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::text(text))
    }

    fn visit_string<E>(self, text: String) -> Result<Value, E> {
        Ok(Value::text(text))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value(Repr::Bytes(bytes.to_vec())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::with_capacity(access.size_hint().unwrap_or(0).min(MAX_RESERVED));
        while let Some(item) = access.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Value(Repr::Array(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Vec::with_capacity(access.size_hint().unwrap_or(0).min(MAX_RESERVED));
        while let Some(name) = access.next_key_seed(Name)? {
            fields.push((name, access.next_value_seed(&mut *self)?));
        }
        Ok(Value::object(fields))
    }
}

struct Name;

impl<'de> DeserializeSeed<'de> for Name {
    type Value = CompactString;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<CompactString, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Name {
    type Value = CompactString;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<CompactString, E> {
        Ok(name.into())
    }
}
