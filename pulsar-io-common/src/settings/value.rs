//! Reads a setting's text as the type that it has in Java. No error repeats the text.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use pulsar_core::Error;
use serde_json::Value as Json;

use super::table::plain;
use super::{Given, Settings, invalid};

/// Where Java takes 0 for "never". It is far from overflowing a clock.
pub(super) const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub given: &'a Given,
    pub all: &'a Settings,
}

impl<'a> Value<'a> {
    pub fn text(self) -> &'a str {
        &self.given.text
    }

    pub fn is(self, text: &str) -> bool {
        self.text().eq_ignore_ascii_case(text)
    }

    pub fn fault(self, predicate: impl Display) -> Error {
        invalid(format!("{} {predicate}", self.given.label))
    }

    /// Reads another setting, if it is set.
    pub fn beside<T>(
        self,
        name: &str,
        read: impl FnOnce(Self) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.all.get(name).map(read).transpose()
    }

    pub fn flag(self) -> Result<bool, Error> {
        Self::flag_of(self.text()).ok_or_else(|| self.fault("must be true or false"))
    }

    pub fn flag_of(text: &str) -> Option<bool> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }

    pub fn number<T: TryFrom<u64>>(self) -> Result<T, Error> {
        let number = self.text().replace('_', "").parse::<u64>();
        let number =
            number.map_err(|_| self.fault("must be a whole number, 0 or more, with no unit"))?;
        number.try_into().map_err(|_| self.fault("is too large"))
    }

    /// 0 is no limit.
    pub fn limit(self) -> Result<usize, Error> {
        const NONE: usize = usize::MAX / 4;
        self.number()
            .map(|limit: usize| if limit == 0 { NONE } else { limit.min(NONE) })
    }

    pub fn time(self, unit: fn(u64) -> Duration) -> Result<Duration, Error> {
        self.number().map(|count| unit(count).min(NEVER))
    }

    /// 0 is never.
    pub fn period(self, unit: fn(u64) -> Duration) -> Result<Duration, Error> {
        self.time(unit)
            .map(|time| if time.is_zero() { NEVER } else { time })
    }

    pub fn choice<T: Clone>(self, choices: &[(&str, T)]) -> Result<T, Error> {
        let chosen = choices
            .iter()
            .find(|(name, _)| plain(name) == plain(self.text()));
        chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            self.fault(format_args!("must be one of {}", names.join(", ")))
        })
    }

    /// Names with commas, or a JSON array of them.
    pub fn list(self) -> Vec<String> {
        serde_json::from_str(self.text()).unwrap_or_else(|_| vec![self.text().to_owned()])
    }

    /// A JSON object, or `name:value,name:value`.
    pub fn fields(self) -> Result<Fields<'a>, Error> {
        let mut map = BTreeMap::<String, String>::new();
        if self.text().starts_with('{') {
            // Parsing into a JSON value fails only on syntax, and those errors quote nothing.
            let json: Json = serde_json::from_str(self.text())
                .map_err(|cause| self.fault(format_args!("is not JSON: {cause}")))?;
            for (name, field) in json
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, field)| !field.is_null())
            {
                map.insert(
                    name.clone(),
                    field
                        .as_str()
                        .map_or_else(|| field.to_string(), str::to_owned),
                );
            }
            return Ok(Fields { map, of: self });
        }
        let mut last: Option<&str> = None;
        for part in self.text().trim_end_matches(',').split(',') {
            let is_name = |name: &str| {
                name.trim()
                    .chars()
                    .all(|c| c.is_alphanumeric() || "-_.".contains(c))
            };
            // A comma may also be part of a value, as it is of a `data:` URL.
            let continues = last
                .and_then(|name| map.get(name))
                .is_some_and(|value| value.ends_with(";base64"));
            match (
                part.split_once([':', '='])
                    .filter(|(name, _)| is_name(name) && !continues),
                last,
            ) {
                (Some((name, value)), _) => {
                    map.insert(
                        last.insert(name.trim()).to_string(),
                        value.trim().to_owned(),
                    );
                }
                (None, Some(name)) => {
                    *map.entry(name.to_owned()).or_default() += &format!(",{part}")
                }
                (None, None) => {
                    return Err(self.fault("must be a JSON object, or name:value,name:value"));
                }
            }
        }
        Ok(Fields { map, of: self })
    }
}

pub(super) struct Fields<'a> {
    pub map: BTreeMap<String, String>,
    pub of: Value<'a>,
}

impl Fields<'_> {
    /// Refuses any other field.
    pub fn only(self, known: &[&str]) -> Result<Self, Error> {
        if self.map.keys().all(|name| known.contains(&name.as_str())) {
            Ok(self)
        } else {
            Err(self
                .of
                .fault(format_args!("takes only the fields {}", known.join(", "))))
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.map
            .get(name)
            .map(String::as_str)
            .filter(|text| !text.is_empty())
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let malformed = |_| self.of.fault(format_args!("has a malformed {name}"));
        self.text(name)
            .map(|text| text.parse().map_err(malformed))
            .transpose()
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Result<T, Error> {
        self.parsed(name)?
            .ok_or_else(|| self.of.fault(format_args!("needs the field {name}")))
    }

    /// Each is `[first, last]` or `{"start": first, "end": last}`.
    pub fn ranges(&self, name: &str) -> Result<Vec<RangeInclusive<u16>>, Error> {
        let range = |range: &Json| {
            let end = |index: usize, name| {
                u16::try_from(range.get(index).or(range.get(name))?.as_u64()?).ok()
            };
            Some(end(0, "start")?..=end(1, "end")?)
        };
        let Some(ranges) = self.parsed::<Json>(name)? else {
            return Ok(Vec::new());
        };
        let ranges = ranges
            .as_array()
            .and_then(|ranges| ranges.iter().map(range).collect());
        ranges.ok_or_else(|| {
            self.of.fault(format_args!(
                "needs {name} such as [[0, 32767]], up to 65535"
            ))
        })
    }
}
