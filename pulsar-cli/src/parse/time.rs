//! Times as people and logs write them. Where a text can mean two, the refusal names both.

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use super::duration::{MINUTES_OR_MONTHS, duration};
use super::zone::Zone;

const FORMS: &str = "write a message id, a time such as 2026-01-31, 2026-01-31T12:30:00Z or 12:30, \
                     an epoch time, or an age such as 15m";
const DATE_LAYOUTS: [&str; 14] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y",
    "%d/%b/%Y", "%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y",
];
const CLOCK_LAYOUTS: [&str; 5] = ["%I:%M:%S%.f%p", "%I:%M%p", "%I%p", "%H:%M:%S%.f", "%H:%M"];

pub fn epoch_millis(text: &str, now: &ZonedDateTime) -> Result<u64, String> {
    let millis = match age(text) {
        Some(age) => now.timestamp().as_millisecond().saturating_sub(age),
        None if age(&text.replace('M', "m")).is_some() => return Err(MINUTES_OR_MONTHS.into()),
        None => instant(text, now)?.as_millisecond(),
    };
    Ok(millis.max(0) as u64)
}

/// In milliseconds.
fn age(text: &str) -> Option<i64> {
    if text.eq_ignore_ascii_case("now") {
        return Some(0);
    }
    let length = text
        .strip_suffix("ago")
        .or_else(|| text.trim_start_matches("now").trim().strip_prefix('-'));
    let length = length.unwrap_or(text);
    let age = duration(length)
        .ok()
        .filter(|_| length.contains(char::is_alphabetic))?;
    Some(age.as_millis().try_into().unwrap_or(i64::MAX))
}

fn instant(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    if let Some(seconds) = text.strip_prefix('@') {
        return epoch_seconds(seconds);
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.is_empty()
        && whole
            .bytes()
            .chain(fraction.bytes())
            .all(|byte| byte.is_ascii_digit())
    {
        return from_number(text, whole, now.time_zone());
    }
    let Ok(pieces) = Pieces::parse(text) else {
        return Written::split(text)?.instant(now);
    };
    let time = pieces
        .date()
        .to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let zone = pieces.to_time_zone().map_err(|cause| cause.to_string())?;
    match (pieces.to_numeric_offset(), zone) {
        // This refuses an offset that the zone does not have at that time.
        (Some(_), Some(_)) => text
            .parse::<ZonedDateTime>()
            .map(|time| time.timestamp())
            .map_err(|cause| cause.to_string()),
        (Some(offset), None) => Zone::Rules(TimeZone::fixed(offset)).place(time, now.time_zone()),
        (None, Some(zone)) => Zone::Rules(zone).place(time, now.time_zone()),
        (None, None) => Zone::Local.place(time, now.time_zone()),
    }
}

fn epoch_seconds(text: &str) -> Result<Timestamp, String> {
    let since_epoch: SignedDuration = format!("{text}s").parse().map_err(|_| FORMS)?;
    Timestamp::from_duration(since_epoch).map_err(|cause| cause.to_string())
}

/// For any time at which Pulsar has existed, the number of digits tells the unit.
fn from_number(text: &str, whole: &str, local: &TimeZone) -> Result<Timestamp, String> {
    let nanos_per_unit: i128 = match (whole.len(), compact_time(text)) {
        (10, Some(time)) => {
            let as_epoch = epoch_seconds(text)?;
            return Err(format!(
                "that is {time}, or {as_epoch} in epoch seconds; write one of those"
            ));
        }
        (_, Some(time)) => return Zone::Local.place(time, local),
        (10, None) => return epoch_seconds(text),
        (13, None) => 1_000_000,
        (16, None) => 1_000,
        (19, None) => 1,
        _ if text == "0" => 0,
        _ => {
            return Err(format!(
                "that is neither a date such as 20260131123000 nor an epoch time of 10, 13, 16 or 19 digits; \
                 for epoch seconds write @{text}, and for an age {text}s"
            ));
        }
    };
    let count: i128 = whole.parse().map_err(|_| FORMS)?;
    Timestamp::from_nanosecond(count * nanos_per_unit).map_err(|cause| cause.to_string())
}

/// `YYYYMMDD` of this century, and then perhaps hours, minutes, seconds and milliseconds.
fn compact_time(text: &str) -> Option<DateTime> {
    let (date, clock) = text
        .split_at_checked(8)
        .filter(|_| text.starts_with("20"))?;
    let iso = match clock.len() {
        0 => date.to_owned(),
        9 if !clock.contains('.') => format!("{date}T{}.{}", &clock[..6], &clock[6..]),
        _ => format!("{date}T{clock}"),
    };
    iso.parse().ok()
}

/// The parts of a time in words, which each tool puts in an order of its own.
#[derive(Default)]
struct Written {
    date: Vec<String>,
    weekday: Option<Weekday>,
    clock: String,
    zones: Vec<Zone>,
}

impl Written {
    fn split(text: &str) -> Result<Self, String> {
        // JavaScript and mail repeat the zone in brackets, after its offset.
        let text = match text.split_once(" (") {
            Some((time, _))
                if time
                    .rsplit(' ')
                    .next()
                    .is_some_and(|last| last.contains(['+', '-'])) =>
            {
                time
            }
            _ => text,
        };
        let mut written = Self::default();
        for word in text.split_whitespace() {
            written.add(word.trim_matches(['[', ']', '(', ')', ',', '"']))?;
        }
        Ok(written)
    }

    fn add(&mut self, word: &str) -> Result<(), String> {
        let lower = word.to_ascii_lowercase();
        let weekday = ["%a", "%A"]
            .iter()
            .find_map(|layout| strtime::parse(layout, word).ok()?.weekday());
        let is_half_day = lower.ends_with("am") || lower.ends_with("pm");
        let is_numeric = word.starts_with(|c: char| c.is_ascii_digit());
        if word.is_empty() || lower == "at" {
            return Ok(());
        } else if weekday.is_some() && self.weekday.is_none() {
            self.weekday = weekday;
        } else if is_half_day && word.len() == 2 {
            self.clock += word;
        } else if is_numeric && (word.contains(':') || is_half_day) {
            self.add_clock(word)?;
        } else if let Some(zone) = Zone::named(word) {
            self.zones.push(zone);
        } else {
            self.date.push(lower);
        }
        Ok(())
    }

    /// A date may be joined to its front, and a zone or `pm` to its end.
    fn add_clock(&mut self, word: &str) -> Result<(), String> {
        let has_date = word
            .split(':')
            .next()
            .is_some_and(|front| front.contains(['-', '/']));
        let mut clock = word;
        if let Some((date, rest)) = word.split_once(['T', '_', ':']).filter(|_| has_date) {
            self.date.push(date.to_owned());
            clock = rest;
        }
        let end = clock
            .find(|c: char| !c.is_ascii_digit() && !":.,".contains(c))
            .unwrap_or(clock.len());
        if !self.clock.is_empty() || end == 0 {
            return Err(FORMS.into());
        }
        self.clock = clock[..end].replace(',', ".");
        self.add(&clock[end..])
    }

    fn instant(&self, now: &ZonedDateTime) -> Result<Timestamp, String> {
        let zone = Zone::among(&self.zones)?;
        let today = zone.date_at(now);
        let clock = match self.clock.as_str() {
            "" if self.date.is_empty() => None,
            "" => Some(Time::midnight()),
            clock => CLOCK_LAYOUTS
                .iter()
                .find_map(|layout| Time::strptime(layout, clock).ok()),
        };
        let clock = clock.ok_or(FORMS)?;
        let date = read_date(&self.date.join(" "), today)?;
        if self
            .weekday
            .is_some_and(|weekday| weekday != date.weekday())
        {
            return Err(format!(
                "{date} is a {}, which is not the weekday given",
                date.strftime("%A")
            ));
        }
        let instant = zone.place(date.to_datetime(clock), now.time_zone())?;
        if self.date.is_empty() && instant > now.timestamp() {
            return Err(format!(
                "that is still to come today; write 'yesterday {clock}' or 'today {clock}'"
            ));
        }
        Ok(instant)
    }
}

fn read_date(text: &str, today: Date) -> Result<Date, String> {
    match text {
        "" | "today" => return Ok(today),
        "yesterday" => return today.yesterday().map_err(|cause| cause.to_string()),
        "tomorrow" => return today.tomorrow().map_err(|cause| cause.to_string()),
        _ => {}
    }
    // Syslog leaves out the year.
    let this_year = readings(&format!("{text} {}", today.year()));
    match (&readings(text)[..], &this_year[..]) {
        ([date], _) => Ok(*date),
        ([first, second], _) => Err(format!("that is {first} or {second}; write one of those")),
        (_, [date]) if *date <= today => Ok(*date),
        (_, [date]) => Err(format!(
            "that is in {} or in {}; add the year",
            date.year() - 1,
            date.year()
        )),
        _ => Err(FORMS.into()),
    }
}

fn readings(text: &str) -> Vec<Date> {
    let dates = DATE_LAYOUTS
        .iter()
        .filter_map(|layout| Date::strptime(layout, text).ok());
    // A year of two digits leaves the order of the fields open.
    let mut dates: Vec<Date> = dates.filter(|date| date.year() >= 1000).collect();
    dates.dedup();
    dates
}

#[cfg(test)]
mod tests {
    use super::*;

    /// At 23:00 on Tuesday, 29 December 2026, in central Europe.
    fn read(text: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2026-12-29T22:00:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned_datetime(zone);
        epoch_millis(text, &now).map(|millis| {
            Timestamp::from_millisecond(millis as i64)
                .unwrap()
                .to_string()
        })
    }

    #[test]
    fn a_time_is_read_as_people_and_logs_write_it() {
        let forms = "2026-12-29T21:40:00Z|2026-12-29T16:40-05:00|2026-12-29 22:40|2026-12-29T22:40[Europe/Berlin]|\
            2026-12-30T06:40[Asia/Tokyo]|2026-12-29T22:40+01:00[Europe/Berlin]|2026-12-30 06:40 Asia/Tokyo|\
            20261229224000|202612292240|20261229224000000|20261229T214000Z|1798580400|@1798580400|1798580400.0|\
            1798580400000|1798580400000000|1798580400000000000|2026-12-29 21:40:00 UTC|2026-12-29T21:40:00 utc|\
            22:40|22:40:00|21:40Z|10:40pm|10:40 PM|today 22:40|20m|20m ago|20 minutes ago|-20m|now-20m|\
            Tue Dec 29 21:40:00 UTC 2026|Tue Dec 29 10:40:00 PM CET 2026|Tue 29 Dec 2026 04:40:00 PM EST|\
            Wed Dec 30 00:40:00 +03 2026|Tue, 29 Dec 2026 21:40:00 GMT|Tue, 29 Dec 2026 13:40:00 -0800 (PST)|\
            Tue Dec 29 2026 22:40:00 GMT+0100 (Central European Standard Time)|2026-12-30 05:40:00 +0800 CST|\
            2026-12-29T21:40:00,000+0000|2026-12-29 22:40:00,000|[29/Dec/2026:21:40:00 +0000]|Dec 29 22:40:00|\
            2026/12/29 22:40:00|29.12.2026 22:40|12/29/2026 10:40 PM|29/12/2026 22:40|29-Dec-2026 22:40:00.000|\
            Dec 29, 2026, 10:40:00\u{202F}PM|Tuesday, December 29, 2026 at 10:40 PM|2026-12-30 03:10 UTC+5:30";
        let wrong = forms.split('|').map(|text| (text, read(text)));
        let wrong: Vec<_> = wrong
            .filter(|(_, time)| time.as_deref() != Ok("2026-12-29T21:40:00Z"))
            .collect();
        assert_eq!(wrong, []);
        for (text, time) in [
            ("now", "2026-12-29T22:00:00Z"),
            ("today", "2026-12-28T23:00:00Z"),
            ("Yesterday 9pm", "2026-12-28T20:00:00Z"),
            ("2026-01-31", "2026-01-30T23:00:00Z"),
            ("20260131", "2026-01-30T23:00:00Z"),
            ("2026-01-31T12:30:00.250Z", "2026-01-31T12:30:00.25Z"),
            ("1798580400.25", "2026-12-29T21:40:00.25Z"),
            ("2026-10-25 02:30 CEST", "2026-10-25T00:30:00Z"),
            ("2026-10-25 02:30 CET", "2026-10-25T01:30:00Z"),
            ("0", "1970-01-01T00:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(time), "{text}");
        }
    }

    #[test]
    fn a_doubt_is_named() {
        for (text, doubt) in [
            ("01/02/2026", "2026-02-01 or 2026-01-02"),
            ("2026122921", "2026-12-29T21:00:00, or 2034-"),
            (
                "2026-10-25 02:30",
                "02:30:00+02:00 or 2026-10-25T02:30:00+01:00",
            ),
            ("2026-03-29T02:30[Europe/Berlin]", "the clocks skip"),
            ("2026-12-29T22:40+05:00[Europe/Berlin]", "offset"),
            ("2026-12-29T22:40[Europe/Nowhere]", "Europe/Nowhere"),
            (
                "2026-12-29 21:40 CST",
                "-06:00 in America and +08:00 in China",
            ),
            ("2026-12-29 21:40 +01:00 +02:00", "two zones"),
            ("23:30", "'yesterday 23:30:00' or 'today 23:30:00'"),
            ("Dec 31 10:00", "2025 or in 2026"),
            ("Mon Dec 29 21:40:00 UTC 2026", "is a Tuesday"),
            ("20261329214000", "neither a date"),
            ("15", "for an age 15s"),
        ] {
            assert!(
                read(text).is_err_and(|refusal| refusal.contains(doubt)),
                "{text}: {:?}",
                read(text)
            );
        }
        for text in [
            "",
            "UTC",
            "Tuesday",
            "01/02/03",
            "2026-02-30",
            "25:00",
            "10:00 11:00",
            "Dec 2026",
            "+1h",
        ] {
            assert!(read(text).is_err(), "{text}: {:?}", read(text));
        }
    }
}
