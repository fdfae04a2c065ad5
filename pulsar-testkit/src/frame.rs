//! Frames, written and read without the client's code.

use bytes::{Buf, BufMut, Bytes};
use prost::Message as _;

use crate::Entry;
use crate::wire::{BrokerEntryMetadata, Command, Deliver, Envelope, Publish};

const ENTRY_METADATA_MAGIC: [u8; 2] = [0x0e, 0x02];

/// A decoded frame.
#[derive(Clone, Debug)]
pub struct Frame {
    /// `None` for a command that has no struct.
    pub command: Option<Command>,
    /// The broker's timestamp and index.
    pub entry_metadata: Option<BrokerEntryMetadata>,
    /// The checksum, metadata and payload of a MESSAGE or SEND; see [`Entry::from_bytes`].
    pub entry: Bytes,
}

/// The frame of a command that carries no entry.
pub fn command_frame(command: impl Into<Command>) -> Vec<u8> {
    frame(command.into(), None, &[])
}

/// A complete MESSAGE frame, made without a cluster.
///
/// ```
/// use pulsar_testkit::{EntryId, Publication, message_frame, wire::Deliver};
///
/// let entry = Publication::batch(["a", "b"]).entry();
/// let message_id = EntryId { ledger: 1, entry: 0 }.into();
/// let bytes = message_frame(Deliver { consumer_id: 7, message_id, ..Deliver::default() }, None, &entry);
/// assert!(bytes.ends_with(b"b"));
/// ```
pub fn message_frame(
    command: Deliver,
    entry_metadata: Option<BrokerEntryMetadata>,
    entry: &Entry,
) -> Vec<u8> {
    frame(command.into(), entry_metadata, entry.bytes())
}

/// A complete SEND frame.
pub fn publish_frame(command: Publish, entry: &Entry) -> Vec<u8> {
    frame(command.into(), None, entry.bytes())
}

fn frame(command: Command, entry_metadata: Option<BrokerEntryMetadata>, entry: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes, command, entry_metadata, entry);
    bytes
}

pub(crate) fn write(
    out: &mut impl BufMut,
    command: Command,
    entry_metadata: Option<BrokerEntryMetadata>,
    entry: &[u8],
) {
    let envelope = Envelope::from(command);
    let prefix = entry_metadata
        .as_ref()
        .map_or(0, |metadata| 6 + metadata.encoded_len());
    out.put_u32((4 + envelope.encoded_len() + prefix + entry.len()) as u32);
    put_sized(out, &envelope);
    if let Some(metadata) = entry_metadata {
        out.put_slice(&ENTRY_METADATA_MAGIC);
        put_sized(out, &metadata);
    }
    out.put_slice(entry);
}

/// Writes a protobuf message behind its 4-byte size.
pub(crate) fn put_sized(out: &mut impl BufMut, message: &impl prost::Message) {
    out.put_u32(message.encoded_len() as u32);
    message.encode(out).expect("our buffers grow");
}

/// Reads a protobuf message from behind its 4-byte size.
pub(crate) fn get_sized<M: prost::Message + Default>(input: &mut Bytes) -> Result<M, String> {
    let size = declared_size(input)
        .filter(|size| *size <= input.len() - 4)
        .ok_or("a size exceeds its frame")?;
    input.advance(4);
    M::decode(input.split_to(size)).map_err(|error| error.to_string())
}

pub(crate) fn declared_size(input: &[u8]) -> Option<usize> {
    input
        .first_chunk()
        .map(|size| u32::from_be_bytes(*size) as usize)
}

/// Removes the first frame from a contiguous buffer, or gives `None` while that frame is incomplete.
pub fn split_frame(input: &mut impl Buf) -> Result<Option<Frame>, String> {
    let Some(size) = declared_size(input.chunk()).filter(|size| *size <= input.remaining() - 4)
    else {
        return Ok(None);
    };
    input.advance(4);
    let mut rest = input.copy_to_bytes(size);
    let envelope: Envelope = get_sized(&mut rest)?;
    if envelope
        .command
        .as_ref()
        .is_some_and(|command| command.type_number() != envelope.type_number)
    {
        return Err(format!(
            "the type {} does not match the command",
            envelope.type_number
        ));
    }
    let mut entry_metadata = None;
    if rest.starts_with(&ENTRY_METADATA_MAGIC) {
        rest.advance(2);
        entry_metadata = Some(get_sized(&mut rest)?);
    }
    Ok(Some(Frame {
        command: envelope.command,
        entry_metadata,
        entry: rest,
    }))
}
