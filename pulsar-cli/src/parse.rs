//! The values that options take.

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime, civil};
use pulsar_io_mio::{MessageId, Start, Until};

pub fn duration(text: &str) -> Result<Duration, String> {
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
        _ => match until(text).map_err(|why| why.replace("write a", "write earliest, latest, a"))? {
            Until::Id(id) => Ok(Start::At(id)),
            Until::Time(time) => Ok(Start::Time(time)),
            _ => Err("this cannot be a start".into()),
        },
    }
}

pub fn until(text: &str) -> Result<Until, String> {
    let text = text.trim();
    // `12:30` and `12:30:00` are more likely times of day than ids.
    let is_time_of_day =
        text.split(':').all(|part| part.len() == 2 && part.bytes().all(|byte| byte.is_ascii_digit()))
            && (text.len() == 5 || text.split(':').any(|part| part.starts_with('0')));
    match text.parse::<MessageId>() {
        Ok(id) if !is_time_of_day => Ok(Until::Id(id)),
        _ => time(text, &ZonedDateTime::now()).map(Until::Time),
    }
}

/// In epoch milliseconds.
fn time(text: &str, now: &ZonedDateTime) -> Result<u64, String> {
    const SMALLEST_MILLIS: u64 = 100_000_000_000;
    match text.parse::<u64>() {
        Ok(number @ (0 | SMALLEST_MILLIS..)) => return Ok(number),
        Ok(number) => {
            return Err(format!(
                "as epoch milliseconds that is before 1974; for seconds write {number}000, for an age {number}s"
            ));
        }
        Err(_) => {}
    }
    let local = |zone: &TimeZone| text.parse::<civil::DateTime>().and_then(|time| zone.to_timestamp(time));
    let stamp = text.parse::<Timestamp>().or_else(|_| local(now.time_zone()));
    let millis = match (stamp, duration(text)) {
        (Ok(stamp), _) => stamp.as_millisecond(),
        (_, Ok(age)) => now.timestamp().as_millisecond().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)),
        _ => return Err("write a message id, a time such as 2026-01-31 or 2026-01-31T12:30:00Z, epoch milliseconds, or an age such as 15m".into()),
    };
    Ok(millis.max(0) as u64)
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
    fn times_are_read_in_each_form() {
        let now = Timestamp::from_second(1_800_000_000)
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(2)));
        for (text, millis) in [
            ("2026-01-31T12:30:00.250Z", 1_769_862_600_250),
            ("2026-01-31T12:30:00+01:00", 1_769_859_000_000),
            ("2026-01-31 12:30", 1_769_855_400_000),
            ("2026-01-31", 1_769_810_400_000),
            ("1769862600250", 1_769_862_600_250),
            ("15m", 1_799_999_100_000),
            ("0", 0),
        ] {
            assert_eq!(time(text, &now), Ok(millis), "{text}");
        }
        assert!(time("1769862600", &now).unwrap_err().contains("1769862600000"));
    }

    #[test]
    fn an_id_is_told_from_a_time_of_day() {
        for id in ["12:30:-1", "12:30:10", "(12,30,0,-1)", "3:1:0;3:4:0"] {
            assert_eq!(start(id), Ok(Start::At(id.parse().unwrap())));
        }
        assert!(start("12:30").is_err() && start("12:30:00").is_err());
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
