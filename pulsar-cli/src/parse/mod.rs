//! The values that options take.

mod choice;
mod duration;
mod time;
mod zone;

use jiff::ZonedDateTime;
use jiff::civil::Time;
use pulsar_io_mio::{MessageId, Start, Until};

use self::choice::fold;
pub(crate) use self::choice::{choice, choice_with};
pub use self::duration::duration;

/// A number of bytes, such as `64KiB`.
pub fn size(text: &str) -> Result<usize, String> {
    let bytes = text
        .trim()
        .parse::<bytesize::ByteSize>()
        .ok()
        .and_then(|size| size.as_u64().try_into().ok());
    bytes.ok_or_else(|| "write a size such as 131072, 64KiB or 16MB".into())
}

/// `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or_else(|| "write NAME=VALUE".into())
}

/// `FIRST-LAST`, both included.
pub fn hash_range(text: &str) -> Result<std::ops::RangeInclusive<u16>, String> {
    let ends = text
        .split_once('-')
        .and_then(|(first, last)| Some(first.trim().parse().ok()?..=last.trim().parse().ok()?));
    ends.ok_or_else(|| "write FIRST-LAST, each from 0 to 65535".into())
}

/// `earliest`, `latest`, or what [`until`] takes.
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

/// A message id, a time or an age.
pub fn until(text: &str) -> Result<Until, String> {
    let text = text.trim();
    let parts: Vec<&str> = text.split(':').collect();
    let is_clock = parts.iter().skip(1).all(|part| part.len() == 2)
        && ["%H:%M", "%H:%M:%S"]
            .iter()
            .any(|layout| Time::strptime(layout, text).is_ok());
    // No client pads the numbers of an id.
    let is_padded = parts
        .iter()
        .any(|part| matches!(part.as_bytes(), [b'0', b'0'..=b'9']));
    let is_time = is_padded || (is_clock && text.len() == "HH:MM".len());
    match text.parse::<MessageId>() {
        Ok(id) if is_clock && !is_time && parts.len() == 2 => Err(format!(
            "write 0{text} for the time of day, or {id} for the message id"
        )),
        Ok(id) if !is_time => Ok(Until::Id(id)),
        _ => time::epoch_millis(text, &ZonedDateTime::now()).map(Until::Time),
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
