//! Lengths of time.

use std::time::Duration;

pub(super) const MINUTES_OR_MONTHS: &str = "M can mean minutes or months; write m or months";

/// A length of time with its unit, such as `1h30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    // The library reads `1M` as a month.
    if text
        .split(|letter: char| !letter.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err(MINUTES_OR_MONTHS.into());
    }
    humantime::parse_duration(text.trim())
        .map_err(|_| "write a duration with its unit, such as 250ms, 10s or 1h30m".into())
}
