//! Message ids, and their text and byte forms.

mod printed;

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use prost::Message as _;

use crate::{ParseError, Parsed, wire};

/// Where an entry is stored in its partition. The wire's unsigned numbers are signed in meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The BookKeeper ledger.
    pub ledger: i64,
    /// The entry's number in that ledger, from 0.
    pub entry: i64,
}

impl Position {
    /// Before every entry.
    pub const EARLIEST: Self = Self {
        ledger: -1,
        entry: -1,
    };
    /// After every entry.
    pub const LATEST: Self = Self {
        ledger: i64::MAX,
        entry: i64::MAX,
    };

    /// Takes the ledger and the entry, and ignores the other fields.
    pub fn from_wire(id: &wire::MessageIdData) -> Self {
        Self {
            ledger: id.ledger_id as i64,
            entry: id.entry_id as i64,
        }
    }

    /// An id with no partition or batch index.
    pub fn to_wire(self) -> wire::MessageIdData {
        wire::MessageIdData {
            ledger_id: self.ledger as u64,
            entry_id: self.entry as u64,
            ..Default::default()
        }
    }

    /// Before a ledger's first entry comes its entry -1, which brokers understand.
    #[must_use]
    pub fn previous(self) -> Self {
        Self {
            entry: self.entry.saturating_sub(1),
            ..self
        }
    }

    /// The next entry of the same ledger, which need not exist.
    #[must_use]
    pub fn next(self) -> Self {
        Self {
            entry: self.entry.saturating_add(1),
            ..self
        }
    }
}

/// Identifies a message within its topic.
///
/// Ids of one partition are ordered as their messages are delivered. The text form is Java's:
/// `ledger:entry:partition`, then `:index` inside a batch, and `first;last` for a chunked message.
/// Parsing also takes `(ledger,entry,partition,index)` of C++, Python and Node, what DotPulsar, pulsar-rs,
/// pulsar-admin and the admin API print, and the byte form in base64 or hex.
#[derive(Clone)]
pub struct MessageId {
    position: Position,
    partition: Option<u32>,
    batch_index: Option<u32>,
    batch_size: Option<u32>,
    first_chunk: Option<Position>,
}

impl MessageId {
    /// The id of a whole entry on a topic with no partitions.
    pub fn new(ledger_id: i64, entry_id: i64) -> Self {
        Self::at(Position {
            ledger: ledger_id,
            entry: entry_id,
        })
    }

    /// Places the id in a partition.
    #[must_use]
    pub fn with_partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Names one member of the entry's batch. A start, end or seek refuses an index above `i32::MAX`.
    #[must_use]
    pub fn with_batch_index(mut self, index: u32) -> Self {
        self.batch_index = Some(index);
        self
    }

    /// The ledger that holds the message, or its last chunk.
    pub fn ledger_id(&self) -> i64 {
        self.position.ledger
    }

    /// The entry within the ledger.
    pub fn entry_id(&self) -> i64 {
        self.position.entry
    }

    /// The partition, on a partitioned topic.
    pub fn partition(&self) -> Option<u32> {
        self.partition
    }

    /// The message's place in its batch.
    pub fn batch_index(&self) -> Option<u32> {
        self.batch_index
    }

    /// How many messages its batch holds. The text form does not keep this.
    pub fn batch_size(&self) -> Option<u32> {
        self.batch_size
    }

    /// The id of the first chunk of a chunked message.
    pub fn first_chunk(&self) -> Option<MessageId> {
        self.first_chunk.map(|first| Self {
            partition: self.partition,
            ..Self::at(first)
        })
    }

    /// The byte form, which Java's `MessageId.fromByteArray` reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.to_wire().encode_to_vec()
    }

    /// Reads the byte form, as Java's `MessageId.toByteArray` writes it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let refuse = |reason: String| {
            let hex: String = bytes
                .iter()
                .take(64)
                .map(|byte| format!("{byte:02x}"))
                .collect();
            ParseError::new(&hex, Parsed::MessageIdBytes, reason)
        };
        let data = wire::MessageIdData::decode(bytes).map_err(|error| refuse(error.to_string()))?;
        // prost does not insist on required fields, and a cut-off id must not pass for entry 0.
        if !crate::view::has_fields(bytes, &[1, 2]) {
            return Err(refuse("it lacks a ledger or an entry".into()));
        }
        let id = Self::from_wire(&data);
        let first = id.first_position();
        if [first, id.position]
            .iter()
            .any(|position| position.ledger < -1 || position.entry < -1)
        {
            return Err(refuse("its ledger or entry is below -1".into()));
        } else if first > id.position {
            return Err(refuse("its first chunk lies after its last".into()));
        }
        Ok(id)
    }

    fn key(&self) -> (Position, Option<u32>, Option<u32>) {
        (self.position, self.batch_index, self.partition)
    }
}

#[doc(hidden)]
impl MessageId {
    pub fn at(position: Position) -> Self {
        Self::from_parts(position, None, None, None)
    }

    /// `batch` is the index and the size.
    pub fn from_parts(
        position: Position,
        partition: Option<u32>,
        batch: Option<(u32, u32)>,
        first_chunk: Option<Position>,
    ) -> Self {
        let (batch_index, batch_size) = batch.unzip();
        Self {
            position,
            partition,
            batch_index,
            batch_size,
            first_chunk,
        }
    }

    /// Whether the protocol can carry each of its parts.
    pub fn is_in_range(&self) -> bool {
        let mut numbers = [self.partition, self.batch_index].into_iter().flatten();
        self.position.ledger >= -1
            && self.position.entry >= -1
            && numbers.all(|number| i32::try_from(number).is_ok())
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Where a read must begin to get the whole message.
    pub fn first_position(&self) -> Position {
        self.first_chunk.unwrap_or(self.position)
    }

    pub fn from_wire(data: &wire::MessageIdData) -> Self {
        let present = |number: Option<i32>| number.and_then(|number| u32::try_from(number).ok());
        Self {
            position: Position::from_wire(data),
            partition: present(data.partition),
            batch_index: present(data.batch_index),
            batch_size: present(data.batch_size).filter(|size| *size > 0),
            first_chunk: data
                .first_chunk_message_id
                .as_deref()
                .map(Position::from_wire),
        }
    }

    pub fn to_wire(&self) -> wire::MessageIdData {
        // A cast would give a negative number, which means no partition or the whole entry.
        let signed = |number: u32| i32::try_from(number).unwrap_or(i32::MAX);
        wire::MessageIdData {
            partition: self.partition.map(signed),
            batch_index: self.batch_index.map(signed),
            batch_size: self.batch_size.map(signed),
            first_chunk_message_id: self.first_chunk().map(|first| Box::new(first.to_wire())),
            ..self.position.to_wire()
        }
    }
}

impl MessageId {
    /// Gives the pieces of its text form, without the cost of a formatter.
    #[doc(hidden)]
    #[inline]
    pub fn write_text<E>(&self, mut write: impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        let (partition, mut digits) = (self.partition.map_or(-1, i64::from), itoa::Buffer::new());
        let mut write_number = |separator: &str, number: i64| {
            write(separator)?;
            write(digits.format(number))
        };
        for (position, separator) in self
            .first_chunk
            .into_iter()
            .chain([self.position])
            .zip(["", ";"])
        {
            write_number(separator, position.ledger)?;
            write_number(":", position.entry)?;
            write_number(":", partition)?;
        }
        self.batch_index
            .map_or(Ok(()), |index| write_number(":", index.into()))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_text(|piece| f.write_str(piece))
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageId({self})")
    }
}

impl PartialEq for MessageId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for MessageId {}

impl PartialOrd for MessageId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for MessageId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl Hash for MessageId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
