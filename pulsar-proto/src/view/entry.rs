//! The parts of an entry: what follows the command in a MESSAGE frame.

use super::fields::{Fields, Malformed, Span, known, varint};
use super::metadata::Metadata;
use crate::crc::Crc;
use crate::frame::{BROKER_METADATA_MAGIC, CHECKSUM_MAGIC, checksum};

/// Why an entry's parts cannot be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EntryError {
    /// It ends inside the named part.
    #[error("the entry ends inside its {0}")]
    Truncated(&'static str),
    /// The named part is not protobuf.
    #[error("its {0} is malformed: {1}")]
    Malformed(&'static str, Malformed),
}

/// Where an entry's parts lie, and what its metadata says. Its methods take the bytes that were scanned, and
/// may panic on others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntryLayout {
    /// When the broker received it, in milliseconds since the epoch, if the broker is set to add that.
    pub broker_timestamp: Option<u64>,
    /// The number in the partition of the entry's last message, if the broker is set to add that.
    pub index: Option<u64>,
    /// Covers the metadata's size field and everything after it. An entry may have none.
    pub checksum: Option<u32>,
    /// Where the metadata lies, after its size field.
    pub metadata_span: Span,
    /// What the producer stated.
    pub metadata: Metadata,
}

impl EntryLayout {
    /// Finds the parts and reads the metadata. The checksum is not verified.
    pub fn scan(entry: &[u8]) -> Result<Self, EntryError> {
        let mut layout = Self::default();
        layout.fill(entry).map(|()| layout)
    }

    /// Scans into a layout that is still empty, which spares the copy of a large struct.
    #[inline]
    pub fn fill(&mut self, entry: &[u8]) -> Result<(), EntryError> {
        let (layout, mut at) = (self, 0);
        if entry.starts_with(&BROKER_METADATA_MAGIC) {
            const PART: &str = "broker metadata";
            let span = sized(entry, 2).ok_or(EntryError::Truncated(PART))?;
            let fields = Fields::new(entry, span);
            layout
                .scan_broker_metadata(fields)
                .map_err(|cause| EntryError::Malformed(PART, cause))?;
            at = span.end as usize;
        }
        if entry[at..].starts_with(&CHECKSUM_MAGIC) {
            layout.checksum =
                Some(read_u32(entry, at + 2).ok_or(EntryError::Truncated("checksum"))?);
            at += 6;
        }
        layout.metadata_span = sized(entry, at).ok_or(EntryError::Truncated("metadata"))?;
        layout
            .metadata
            .fill(entry, layout.metadata_span)
            .map_err(|cause| EntryError::Malformed("metadata", cause))
    }

    /// The payload as stored: perhaps compressed, encrypted, or a batch.
    #[inline]
    pub fn payload(&self, entry: &[u8]) -> Span {
        Span::new(self.metadata_span.end as usize, entry.len())
    }

    /// Verifies the checksum. An entry with none passes.
    #[inline]
    pub fn checksum_holds(&self, entry: &[u8]) -> bool {
        self.checksum.is_none_or(|stated| {
            stated == checksum(&entry[self.metadata_span.start as usize - 4..])
        })
    }

    /// Copies the payload to `out`, which has its length, and returns whether the checksum holds. Doing
    /// both piece by piece fetches megabytes from memory once.
    pub fn copy_checked(&self, entry: &[u8], out: &mut [u8]) -> bool {
        const PIECE: usize = 96 << 10;
        let mut sum = Crc::new();
        sum.update(&entry[self.metadata_span.start as usize - 4..self.metadata_span.end as usize]);
        for (piece, place) in self
            .payload(entry)
            .of(entry)
            .chunks(PIECE)
            .zip(out.chunks_mut(PIECE))
        {
            sum.update(piece);
            place.copy_from_slice(piece);
        }
        self.checksum.is_none_or(|stated| stated == sum.finish())
    }

    #[inline]
    fn scan_broker_metadata(&mut self, mut fields: Fields<'_>) -> Result<(), Malformed> {
        const TIMESTAMP: u32 = varint(1);
        const INDEX: u32 = varint(2);
        while let Some(tag) = fields.tag()? {
            match tag {
                TIMESTAMP => self.broker_timestamp = Some(fields.varint()?),
                INDEX => self.index = Some(fields.varint()?),
                _ => fields.skip(tag, known(&[1, 2]))?,
            }
        }
        Ok(())
    }
}

#[inline]
fn read_u32(bytes: &[u8], at: usize) -> Option<u32> {
    bytes
        .get(at..)?
        .first_chunk()
        .copied()
        .map(u32::from_be_bytes)
}

/// The part whose 4-byte size stands at `at`.
#[inline]
fn sized(bytes: &[u8], at: usize) -> Option<Span> {
    let end = (at + 4).checked_add(read_u32(bytes, at)? as usize)?;
    (end <= bytes.len()).then(|| Span::new(at + 4, end))
}
