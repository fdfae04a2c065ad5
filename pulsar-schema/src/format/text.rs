//! Text in the charsets that Java names, and in the encodings that editors save.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use pulsar_proto::SchemaInfo;

use crate::error::{Error, ErrorKind, Result};

pub(crate) const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Charset {
    Utf8,
    /// The web's standard, which `encoding_rs` follows, reads this name as windows-1252.
    Latin1,
    /// Big-endian, unless a byte order mark says otherwise.
    Utf16,
    Utf32(fn([u8; 4]) -> u32),
    Other(&'static Encoding),
}

impl Charset {
    pub(crate) fn of(schema: &SchemaInfo) -> Result<Self> {
        let Some(name) = schema.properties().get("__charset") else { return Ok(Self::Utf8) };
        Ok(match name.trim().to_ascii_uppercase().replace(['-', '_'], "").as_str() {
            "" | "UTF8" | "USASCII" | "ASCII" => Self::Utf8,
            "ISO88591" | "LATIN1" => Self::Latin1,
            "UTF16" => Self::Utf16,
            "UTF32" | "UTF32BE" => Self::Utf32(u32::from_be_bytes),
            "UTF32LE" => Self::Utf32(u32::from_le_bytes),
            _ => Self::Other(Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
                Error::new(ErrorKind::Unsupported, format_args!("the charset `{name}` is not supported"))
            })?),
        })
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        let invalid = |name: &str| Error::malformed(format_args!("the text is not valid {name}"));
        match self {
            Self::Utf8 => utf8(bytes).map(Cow::Borrowed),
            Self::Latin1 => Ok(encoding_rs::mem::decode_latin1(bytes)),
            Self::Utf16 => match bytes {
                [0xFF, 0xFE, rest @ ..] => Self::Other(UTF_16LE).decode(rest),
                [0xFE, 0xFF, rest @ ..] | rest => Self::Other(UTF_16BE).decode(rest),
            },
            Self::Utf32(unit) => bytes
                .chunks(4)
                .map(|chunk| char::from_u32(unit(chunk.try_into().ok()?)))
                .collect::<Option<_>>()
                .ok_or_else(|| invalid("UTF-32")),
            Self::Other(encoding) => encoding
                .decode_without_bom_handling_and_without_replacement(bytes)
                .ok_or_else(|| invalid(encoding.name())),
        }
    }
}

#[inline]
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| {
        Error::malformed(format_args!("the text is not valid UTF-8 at its byte {}", error.valid_up_to()))
    })
}

/// The text of a JSON file. It starts with a byte order mark or with ASCII, and either gives its encoding away.
pub(crate) fn of_file(bytes: &[u8]) -> Result<String> {
    let charset = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [_, 0, 0, 0, ..] => Charset::Utf32(u32::from_le_bytes),
        [0, 0, ..] => Charset::Utf32(u32::from_be_bytes),
        [0xFF, 0xFE, ..] | [_, 0, ..] => Charset::Other(UTF_16LE),
        [0xFE, 0xFF, ..] | [0, ..] => Charset::Other(UTF_16BE),
        _ => Charset::Utf8,
    };
    Ok(charset.decode(bytes)?.trim_start_matches('\u{FEFF}').to_owned())
}
