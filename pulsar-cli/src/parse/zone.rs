//! The zone of a written time.

use jiff::civil::{Date, DateTime};
use jiff::tz::{self, AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};

/// Abbreviations that have one meaning, with their hours east of Greenwich.
const ABBREVIATIONS: [(&str, i8); 20] = [
    ("WET", 0),
    ("WEST", 1),
    ("CET", 1),
    ("CEST", 2),
    ("EET", 2),
    ("EEST", 3),
    ("MSK", 3),
    ("HKT", 8),
    ("SGT", 8),
    ("JST", 9),
    ("KST", 9),
    ("AEST", 10),
    ("AEDT", 11),
    ("NZST", 12),
    ("NZDT", 13),
    ("EDT", -4),
    ("EST", -5),
    ("MDT", -6),
    ("MST", -7),
    ("PDT", -7),
];
const SHARED_ABBREVIATIONS: [(&str, &str); 6] = [
    ("AST", "-04:00 in Canada and +03:00 in Arabia"),
    ("BST", "+01:00 in Britain and +06:00 in Bangladesh"),
    ("CDT", "-05:00 in America and -04:00 in Cuba"),
    ("CST", "-06:00 in America and +08:00 in China"),
    (
        "IST",
        "+05:30 in India, +02:00 in Israel and +01:00 in Ireland",
    ),
    ("PST", "-08:00 in America and +08:00 in the Philippines"),
];

#[derive(Clone, PartialEq)]
pub enum Zone {
    Local,
    Rules(TimeZone),
    /// Letters whose meaning is known only if the local zone goes by them.
    Letters(String),
}

impl Zone {
    pub fn named(word: &str) -> Option<Self> {
        let upper = word.to_ascii_uppercase();
        let offset = upper.trim_start_matches("UTC").trim_start_matches("GMT");
        if ["", "Z", "UT"].contains(&offset) {
            return Some(Self::Rules(TimeZone::UTC));
        } else if offset.starts_with(['+', '-']) {
            return fixed(offset).map(Self::Rules);
        } else if let Some((_, hours)) = ABBREVIATIONS.iter().find(|(name, _)| *name == upper) {
            return Some(Self::Rules(TimeZone::fixed(tz::offset(*hours))));
        } else if word.contains('/') {
            return TimeZone::get(word).ok().map(Self::Rules);
        }
        // Abbreviations end in T, for "time", and so does one month.
        let is_abbreviation =
            (3..=5).contains(&word.len()) && word.bytes().all(|it| it.is_ascii_uppercase());
        (is_abbreviation && word.ends_with('T') && word != "OCT").then_some(Self::Letters(upper))
    }

    /// Go prints an offset and then the zone's letters, which add nothing.
    pub fn among(zones: &[Self]) -> Result<Self, String> {
        match zones {
            [] => Ok(Self::Local),
            [zone] | [zone @ Self::Rules(_), Self::Letters(_)] => Ok(zone.clone()),
            [first, second] if first == second => Ok(first.clone()),
            _ => Err("that names two zones; leave one out".into()),
        }
    }

    pub fn date_at(&self, now: &ZonedDateTime) -> Date {
        match self {
            Self::Rules(zone) => zone.to_datetime(now.timestamp()).date(),
            Self::Local | Self::Letters(_) => now.date(),
        }
    }

    pub fn place(&self, time: DateTime, local: &TimeZone) -> Result<Timestamp, String> {
        match self {
            Self::Local => place_by_rules(time, local),
            Self::Rules(zone) => place_by_rules(time, zone),
            Self::Letters(letters) => place_by_letters(time, letters, local),
        }
    }
}

/// From `+1`, `+01`, `+0100`, `+1:00` or `+01:00`.
fn fixed(offset: &str) -> Option<TimeZone> {
    let (sign, digits) = offset.split_at(1);
    let padding = if digits.split(':').next()?.len() == 1 {
        "0"
    } else {
        ""
    };
    jiff::fmt::temporal::DateTimeParser::new()
        .parse_time_zone(format!("{sign}{padding}{digits}"))
        .ok()
}

fn place_by_rules(time: DateTime, zone: &TimeZone) -> Result<Timestamp, String> {
    let (doubt, before, after) = match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Gap { before, after } => ("skip", before, after),
        AmbiguousOffset::Fold { before, after } => ("repeat", before, after),
        _ => return zone.to_timestamp(time).map_err(|cause| cause.to_string()),
    };
    let with_offset =
        |offset| jiff::fmt::temporal::Pieces::from(time).with_offset::<tz::Offset>(offset);
    Err(format!(
        "the clocks {doubt} that time; write {} or {}",
        with_offset(before),
        with_offset(after)
    ))
}

fn place_by_letters(time: DateTime, letters: &str, local: &TimeZone) -> Result<Timestamp, String> {
    let candidates = [
        local.to_ambiguous_timestamp(time).earlier(),
        local.to_ambiguous_timestamp(time).later(),
    ];
    let fits = |instant: &Timestamp| {
        local.to_offset_info(*instant).abbreviation() == letters
            && local.to_datetime(*instant) == time
    };
    candidates.into_iter().flatten().find(fits).ok_or_else(|| {
        match SHARED_ABBREVIATIONS
            .iter()
            .find(|(name, _)| *name == letters)
        {
            Some((_, meanings)) => {
                format!("{letters} is {meanings}; write the offset in its place")
            }
            None => format!(
                "{letters} is not a known zone; write an offset or a name such as Europe/Berlin"
            ),
        }
    })
}
