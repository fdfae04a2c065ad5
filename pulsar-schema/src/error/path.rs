//! The path to a fault, as it may be shown.
//!
//! In JSON, the name of a field looks like the key of a map, which is data. Only the type can tell them
//! apart, so after a failure it is led down the path once more, and asked what it expects at each step.

use serde::de::value::StrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

type Stop = de::value::Error;

#[derive(Clone)]
pub(super) enum Place {
    Named { name: String, is_declared: bool },
    Item(usize),
}

impl Place {
    /// `places` is innermost first.
    pub fn join(places: &[Self]) -> String {
        let step = |place: &Self| match place {
            Self::Named {
                name,
                is_declared: true,
            } => format!(".{name}"),
            Self::Named { .. } => ".*".to_owned(),
            Self::Item(index) => format!("[{index}]"),
        };
        let path: String = places.iter().rev().map(step).collect();
        path.strip_prefix('.').unwrap_or(&path).to_owned()
    }
}

pub(super) fn recognise_fields<'de, T: Deserialize<'de>>(places: &mut [Place]) {
    if places.iter().any(|place| {
        matches!(
            place,
            Place::Named {
                is_declared: false,
                ..
            }
        )
    }) {
        _ = T::deserialize(Guide(places));
    }
}

/// The rest of the way. It never yields a value.
struct Guide<'a>(&'a mut [Place]);

fn stop<T>() -> Result<T, Stop> {
    Err(de::Error::custom("the path ends here"))
}

impl Guide<'_> {
    fn step<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        match std::mem::take(&mut self.0).split_last_mut() {
            Some((_, rest)) if !rest.is_empty() => seed.deserialize(Guide(rest)),
            _ => stop(),
        }
    }
}

impl<'de> Deserializer<'de> for Guide<'_> {
    type Error = Stop;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
        stop()
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        if let Some(Place::Named { name, is_declared }) = self.0.last_mut() {
            *is_declared |= fields.contains(&name.as_str());
        }
        visitor.visit_map(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_map(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_seq(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        tuple tuple_struct enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Guide<'_> {
    type Error = Stop;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Stop> {
        match self.0.last() {
            Some(Place::Named { name, .. }) => {
                seed.deserialize(StrDeserializer::new(name)).map(Some)
            }
            _ => stop(),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        self.step(seed)
    }
}

impl<'de> SeqAccess<'de> for Guide<'_> {
    type Error = Stop;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Stop> {
        self.step(seed).map(Some)
    }
}
