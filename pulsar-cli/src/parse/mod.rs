//! The values that options take.

mod time;
mod zone;

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use jiff::ZonedDateTime;
use jiff::civil::Time;
use pulsar_io_mio::{MessageId, Start, Until};

const MINUTES_OR_MONTHS: &str = "M can mean minutes or months; write m or months";

pub fn duration(text: &str) -> Result<Duration, String> {
    // The library reads `1M` as a month.
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err(MINUTES_OR_MONTHS.into());
    }
    humantime::parse_duration(text.trim())
        .map_err(|_| "write a duration with its unit, such as 250ms, 10s or 1h30m".into())
}

pub fn size(text: &str) -> Result<usize, String> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    bytes.ok_or_else(|| "write a size such as 131072, 64KiB or 16MB".into())
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or_else(|| "write NAME=VALUE".into())
}

pub fn hash_range(text: &str) -> Result<std::ops::RangeInclusive<u16>, String> {
    let ends = text
        .split_once('-')
        .and_then(|(first, last)| Some(first.trim().parse().ok()?..=last.trim().parse().ok()?));
    ends.ok_or_else(|| "write FIRST-LAST, each from 0 to 65535".into())
}

pub fn start(text: &str) -> Result<Start, String> {
    match fold(text).as_str() {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        _ => match until(text)
            .map_err(|why| why.replace("write a message", "write earliest, latest, a message"))?
        {
            Until::Id(id) => Ok(Start::At(id)),
            Until::Time(time) => Ok(Start::Time(time)),
            _ => Err("this cannot be a start".into()),
        },
    }
}

pub fn until(text: &str) -> Result<Until, String> {
    let text = text.trim();
    let parts: Vec<&str> = text.split(':').collect();
    let is_clock = parts.iter().skip(1).all(|part| part.len() == 2)
        && ["%H:%M", "%H:%M:%S"].iter().any(|layout| Time::strptime(layout, text).is_ok());
    // No client pads the numbers of an id.
    let is_padded = parts.iter().any(|part| matches!(part.as_bytes(), [b'0', b'0'..=b'9']));
    let is_time = is_padded || (is_clock && text.len() == "HH:MM".len());
    match text.parse::<MessageId>() {
        Ok(id) if is_clock && !is_time && parts.len() == 2 => {
            Err(format!("write 0{text} for the time of day, or {id} for the message id"))
        }
        Ok(id) if !is_time => Ok(Until::Id(id)),
        _ => time::epoch_millis(text, &ZonedDateTime::now()).map(Until::Time),
    }
}

fn fold(text: &str) -> String {
    text.trim().to_lowercase().replace(['-', '_'], "")
}

/// Parses a named choice, ignoring case, `-` and `_`.
#[derive(Clone, Debug)]
pub struct Choice<T> {
    /// Advice for a value that is none of the choices.
    hint: fn(&str) -> Option<String>,
    choices: PhantomData<T>,
}

pub fn choice<T>() -> Choice<T> {
    choice_with(|_| None)
}

pub fn choice_with<T>(hint: fn(&str) -> Option<String>) -> Choice<T> {
    Choice { hint, choices: PhantomData }
}

impl<T: ValueEnum + Send + Sync + 'static> TypedValueParser for Choice<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        option: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let text = value.to_string_lossy();
        let is_it =
            |choice: &&T| choice.to_possible_value().is_some_and(|it| fold(it.get_name()) == fold(&text));
        match T::value_variants().iter().find(is_it) {
            Some(choice) => Ok(choice.clone()),
            None => EnumValueParser::<T>::new().parse_ref(command, option, value).map_err(|mut error| {
                if let Some(hint) = (self.hint)(&text) {
                    error.insert(
                        clap::error::ContextKind::Suggested,
                        clap::error::ContextValue::StyledStrs(vec![hint.into()]),
                    );
                }
                error
            }),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(T::value_variants().iter().filter_map(T::to_possible_value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_told_from_a_time_of_day() {
        for id in [
            "12:30:-1",
            "12:30:10",
            "(12,30,0,-1)",
            "3:1:0;3:4:0",
            r#"{"ledgerId":3,"entryId":0}"#,
            "08501002",
            "CFAQAg==",
        ] {
            assert_eq!(start(id), Ok(Start::At(id.parse().unwrap())));
        }
        for time in ["12:30", "12:30:00", "9:05"] {
            assert!(!matches!(start(time), Ok(Start::At(_))), "{time}");
        }
        assert!(matches!(start("00:00"), Ok(Start::Time(_))));
        assert_eq!(start("Earliest"), Ok(Start::Earliest));
    }

    #[test]
    fn sizes_take_both_kinds_of_unit() {
        assert_eq!(
            ["131072", "64KiB", "16MB", "1 gib"].map(size),
            [Ok(131_072), Ok(65_536), Ok(16_000_000), Ok(1 << 30)]
        );
    }
}
