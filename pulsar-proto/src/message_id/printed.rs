//! Reads message ids as Pulsar's clients and tools print them.

use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use super::MessageId;
use crate::{ParseError, Parsed};

/// The tag of the ledger, with which every client begins the byte form.
const LEDGER_TAG: u8 = 0x08;

impl FromStr for MessageId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        read(text.trim().trim_matches('"')).ok_or_else(|| {
            ParseError::new(
                text,
                Parsed::MessageId,
                "write LEDGER:ENTRY:PARTITION[:INDEX]",
            )
        })
    }
}

fn read(text: &str) -> Option<MessageId> {
    // pulsar-admin leaves out the partition, so its third number is the index.
    if let Some(rest) = text.strip_prefix("Batch Message ID:") {
        let [ledger, entry, index] = numbers(rest, ':')?[..] else {
            return None;
        };
        return from_numbers(&[ledger, entry, -1, index]);
    }
    let text = text.strip_prefix("Message ID:").unwrap_or(text);
    if text.ends_with('}') {
        return from_named_fields(text);
    }
    // C++ joins the two ends of a chunked message with an arrow in some versions.
    if let Some((first, last)) = text.split_once(';').or_else(|| text.split_once("->")) {
        let first = from_list(first)?.position;
        let last = from_list(last).filter(|last| first <= last.position)?;
        return Some(MessageId {
            first_chunk: Some(first),
            ..last
        });
    }
    from_list(text).or_else(|| from_encoded_bytes(text))
}

fn from_list(text: &str) -> Option<MessageId> {
    let text = text.trim();
    if let Some(rest) = text.strip_prefix('(') {
        return from_numbers(&numbers(rest.strip_suffix(')')?, ',')?);
    }
    // DotPulsar puts the topic after the four numbers.
    let topic = text
        .splitn(5, ':')
        .nth(4)
        .filter(|topic| topic.starts_with(char::is_alphabetic));
    let length = text.len() - topic.map_or(0, |topic| topic.len() + 1);
    from_numbers(&numbers(&text[..length], ':')?)
}

fn numbers(text: &str, separator: char) -> Option<Vec<i64>> {
    text.split(separator)
        .map(|field| field.trim().parse().ok())
        .collect()
}

/// The ledger and the entry, and perhaps the partition and the index, where -1 is none.
fn from_numbers(numbers: &[i64]) -> Option<MessageId> {
    let optional = |at: usize| match numbers.get(at) {
        None | Some(-1) => Some(None),
        Some(&number) => u32::try_from(number).ok().map(Some),
    };
    if !(2..=4).contains(&numbers.len()) {
        return None;
    }
    let entry = MessageId::new(numbers[0], numbers[1]);
    let id = MessageId {
        partition: optional(2)?,
        batch_index: optional(3)?,
        ..entry
    };
    id.is_in_range().then_some(id)
}

/// The admin API's JSON, and the `Debug` form of pulsar-rs.
fn from_named_fields(text: &str) -> Option<MessageId> {
    let text = text.to_ascii_lowercase().replace('_', "");
    let words = text.split(|c: char| c.is_whitespace() || "{}()\",:=".contains(c));
    let words: Vec<&str> = words.filter(|word| !["", "some"].contains(word)).collect();
    let field = |names: &[&str], default: Option<i64>| {
        let values: Vec<&str> = words
            .windows(2)
            .filter(|pair| names.contains(&pair[0]))
            .map(|pair| pair[1])
            .collect();
        match values[..] {
            [] | ["none" | "null"] => default,
            [value] => value.parse().ok(),
            _ => None,
        }
    };
    from_numbers(&[
        field(&["ledgerid"], None)?,
        field(&["entryid"], None)?,
        field(&["partition", "partitionindex"], Some(-1))?,
        field(&["batchindex"], Some(-1))?,
    ])
}

/// In hex the first tag is `08` and in base64 it begins with `C`, so no text is both.
fn from_encoded_bytes(text: &str) -> Option<MessageId> {
    let bytes = if text.starts_with("08") {
        let byte_at = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        (0..text.len())
            .step_by(2)
            .map(byte_at)
            .collect::<Option<Vec<u8>>>()?
    } else {
        let text = text.trim_end_matches('=');
        STANDARD_NO_PAD
            .decode(text)
            .or_else(|_| URL_SAFE_NO_PAD.decode(text))
            .ok()?
    };
    MessageId::from_bytes(&bytes)
        .ok()
        .filter(|_| bytes.first() == Some(&LEDGER_TAG))
}
