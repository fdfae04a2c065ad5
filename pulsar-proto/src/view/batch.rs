//! The records of a batch: each is a 4-byte size, a `SingleMessageMetadata` and a payload.

use super::fields::{Fields, Malformed, Span, delimited, known, varint};
use super::usual;

/// Why a payload is not a batch of the stated count. Records are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The payload ends inside this record, or before it.
    #[error("record {0} runs past the end of the batch")]
    Truncated(usize),
    /// This record's metadata is not protobuf.
    #[error("record {0} has malformed metadata: {1}")]
    Metadata(usize, Malformed),
    /// This record's payload size is missing or negative.
    #[error("record {0} has no valid payload size")]
    PayloadSize(usize),
    /// This many bytes are left over.
    #[error("{0} bytes follow the last record")]
    Trailing(usize),
}

/// What most readers want of a record. [`RecordMetadata`] has the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// The offset of its metadata, after the size field.
    pub metadata_start: u32,
    /// Begins where the metadata ends.
    pub payload: Span,
    /// Meaningful with [`Marks::KEY`].
    pub key: Span,
    /// Its flags.
    pub marks: Marks,
}

/// A record's flags, in a whole word. As separate bytes they make every move of a message a chain of
/// overlapping stores and loads, on which the processor stalls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(u32);

impl Marks {
    /// It has a key, which is not null.
    pub const KEY: Self = Self(1);
    /// The producer gave the key as bytes, and it is stored as base64.
    pub const BASE64_KEY: Self = Self(2);
    /// Its value is null, rather than empty.
    pub const NULL_VALUE: Self = Self(4);
    /// Compaction has removed it, so it is not to be delivered.
    pub const COMPACTED_OUT: Self = Self(8);
    /// It states an event time or an ordering key, so that looking for them is worth a scan.
    pub const EXTRAS: Self = Self(16);

    /// Whether `mark` is set.
    #[inline]
    pub fn has(self, mark: Self) -> bool {
        self.0 & mark.0 != 0
    }

    /// Sets or clears `mark`.
    #[inline]
    #[must_use]
    pub fn with(self, mark: Self, is_set: bool) -> Self {
        Self(self.0 & !mark.0 | if is_set { mark.0 } else { 0 })
    }
}

impl Record {
    /// For [`RecordMetadata::scan`] and [`Properties::of_record`](super::Properties::of_record).
    pub fn metadata(&self) -> Span {
        Span {
            start: self.metadata_start,
            end: self.payload.start,
        }
    }
}

/// A record's `SingleMessageMetadata`, but for its [`Properties`](super::Properties).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordMetadata {
    /// The partition key.
    pub key: Option<Span>,
    /// In bytes. A valid record states it.
    pub payload_size: Option<i32>,
    /// Whether compaction has removed the record.
    pub compacted_out: bool,
    /// In milliseconds since the epoch.
    pub event_time: Option<u64>,
    /// Whether `key` is the base64 of bytes.
    pub key_is_base64: bool,
    /// What Key_Shared routes by, in place of `key`.
    pub ordering_key: Option<Span>,
    /// The producer's number for this message.
    pub sequence_id: Option<u64>,
    /// Whether the value is null. When it is not stated, the entry's flag holds.
    pub null_value: Option<bool>,
    /// Whether the key is null, whatever `key` holds.
    pub null_key: Option<bool>,
}

pub(super) const PROPERTY: u32 = delimited(1);
pub(super) const KEY: u32 = delimited(2);
pub(super) const PAYLOAD_SIZE: u32 = varint(3);
pub(super) const COMPACTED_OUT: u32 = varint(4);
pub(super) const EVENT_TIME: u32 = varint(5);
pub(super) const KEY_IS_BASE64: u32 = varint(6);
pub(super) const ORDERING_KEY: u32 = delimited(7);
pub(super) const SEQUENCE_ID: u32 = varint(8);
pub(super) const NULL_VALUE: u32 = varint(9);
pub(super) const NULL_KEY: u32 = varint(10);
const KNOWN: u64 = known(&[1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);

impl RecordMetadata {
    /// Reads the metadata at `span`, which must lie within `bytes`.
    #[inline(always)]
    pub fn scan(bytes: &[u8], span: Span) -> Result<Self, Malformed> {
        let mut fields = Fields::new(bytes, span);
        let mut view = Self::default();
        while let Some(tag) = fields.tag()? {
            match tag {
                PROPERTY => _ = fields.key_value()?,
                KEY => view.key = Some(fields.span()?),
                PAYLOAD_SIZE => view.payload_size = Some(fields.varint()? as i32),
                COMPACTED_OUT => view.compacted_out = fields.varint()? != 0,
                EVENT_TIME => view.event_time = Some(fields.varint()?),
                KEY_IS_BASE64 => view.key_is_base64 = fields.varint()? != 0,
                ORDERING_KEY => view.ordering_key = Some(fields.span()?),
                SEQUENCE_ID => view.sequence_id = Some(fields.varint()?),
                NULL_VALUE => view.null_value = Some(fields.varint()? != 0),
                NULL_KEY => view.null_key = Some(fields.varint()? != 0),
                _ => fields.skip(tag, KNOWN)?,
            }
        }
        Ok(view)
    }
}

/// Validates a batch of exactly `count` records, which fills `payload` of `bytes`, and appends them
/// to `records`. The entry's `null_value` stands for a record that does not state its own.
pub fn split_batch(
    bytes: &[u8],
    payload: Span,
    count: usize,
    null_value: bool,
    records: &mut Vec<Record>,
) -> Result<(), BatchError> {
    const SMALLEST_RECORD: usize = 6;
    let bytes = &bytes[..payload.end as usize];
    let mut at = payload.start as usize;
    records.reserve(count.min(payload.range().len() / SMALLEST_RECORD));
    for index in 0..count {
        let usual = bytes[at..]
            .first_chunk()
            .and_then(|window| usual::scan(window, at as u32, null_value));
        let record = match usual.filter(|record| record.payload.end as usize <= bytes.len()) {
            Some(record) => record,
            None => any_record(bytes, at, index, null_value)?,
        };
        at = record.payload.end as usize;
        records.push(record);
    }
    match bytes.len() - at {
        0 => Ok(()),
        extra => Err(BatchError::Trailing(extra)),
    }
}

#[inline(never)]
pub(super) fn any_record(
    bytes: &[u8],
    at: usize,
    index: usize,
    null_value: bool,
) -> Result<Record, BatchError> {
    let (size, rest) = bytes[at..]
        .split_first_chunk()
        .ok_or(BatchError::Truncated(index))?;
    let size = u32::from_be_bytes(*size) as usize;
    if size > rest.len() {
        return Err(BatchError::Truncated(index));
    }
    let span = Span::new(at + 4, at + 4 + size);
    let view =
        RecordMetadata::scan(bytes, span).map_err(|cause| BatchError::Metadata(index, cause))?;
    let length = view
        .payload_size
        .and_then(|length| usize::try_from(length).ok());
    let length = length.ok_or(BatchError::PayloadSize(index))?;
    if length > rest.len() - size {
        return Err(BatchError::Truncated(index));
    }
    Ok(Record {
        metadata_start: span.start,
        payload: Span::new(span.end as usize, span.end as usize + length),
        key: view.key.unwrap_or_default(),
        marks: Marks::default()
            .with(
                Marks::KEY,
                view.key.is_some() && view.null_key != Some(true),
            )
            .with(Marks::BASE64_KEY, view.key_is_base64)
            .with(Marks::NULL_VALUE, view.null_value.unwrap_or(null_value))
            .with(Marks::COMPACTED_OUT, view.compacted_out)
            .with(
                Marks::EXTRAS,
                view.event_time.is_some() || view.ordering_key.is_some(),
            ),
    })
}
