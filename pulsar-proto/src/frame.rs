//! One frame: a total size, a command with its size and, for a message, an entry.

#![allow(missing_docs)]

use prost::Message as _;

use crate::view;
use crate::wire::{self, Command, Envelope};

pub const BROKER_METADATA_MAGIC: [u8; 2] = [0x0e, 0x02];
pub const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];

/// Why a connection's bytes cannot be read any further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("it answers in HTTP")]
    Http,
    #[error("it answers in TLS")]
    Tls,
    #[error("a frame of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a command runs past the end of its frame")]
    CommandSize,
    #[error("a command is malformed: {0}")]
    Command(String),
}

#[derive(Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a frame lives only until it is handled")]
pub enum Frame {
    /// A MESSAGE, whose entry is the rest of the frame from this offset.
    Deliver(view::Deliver, usize),
    Command(Command),
    /// A command that this client does not know, by its type number.
    Unknown(i32),
}

impl Frame {
    /// Reads a whole frame, with its size field.
    #[inline]
    pub fn parse(frame: &[u8]) -> Result<Self, FrameError> {
        let (size, rest) =
            frame.get(4..).and_then(<[u8]>::split_first_chunk).ok_or(FrameError::CommandSize)?;
        let command = rest.get(..u32::from_be_bytes(*size) as usize).ok_or(FrameError::CommandSize)?;
        let entry_start = 8 + command.len();
        match view::Deliver::scan(command) {
            Some(deliver) => Ok(Self::Deliver(deliver, entry_start)),
            None => Self::decode(command, entry_start),
        }
    }

    fn decode(command: &[u8], entry_start: usize) -> Result<Self, FrameError> {
        let envelope = Envelope::decode(command).map_err(|error| FrameError::Command(error.to_string()))?;
        let bodiless = [Command::from(wire::Ping {}), wire::Pong {}.into()];
        let matches_type = |command: &Command| command.type_number() == envelope.type_number;
        Ok(match envelope.command.or_else(|| bodiless.into_iter().find(matches_type)) {
            Some(command) if !matches_type(&command) => {
                let cause = format!("type {} holds a {}", envelope.type_number, command.name());
                return Err(FrameError::Command(cause));
            }
            Some(Command::Deliver(deliver)) => Self::Deliver(deliver.into(), entry_start),
            Some(command) => Self::Command(command),
            None => Self::Unknown(envelope.type_number),
        })
    }
}

#[inline]
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes)
}

/// Appends a frame that holds only a command.
pub fn write_command(out: &mut Vec<u8>, command: impl Into<Command>) {
    write_sized(out, |out| write_message(out, &Envelope::from(command.into())));
}

/// Appends a frame that holds a command and an entry.
pub fn write_with_entry(
    out: &mut Vec<u8>,
    command: impl Into<Command>,
    metadata: &wire::MessageMetadata,
    payload: &[u8],
) {
    write_sized(out, |out| {
        write_message(out, &Envelope::from(command.into()));
        write_entry(out, metadata, payload);
    });
}

/// Appends a checksum, metadata and a payload.
pub fn write_entry(out: &mut Vec<u8>, metadata: &wire::MessageMetadata, payload: &[u8]) {
    out.extend_from_slice(&CHECKSUM_MAGIC);
    write_prefixed(out, checksum, |out| {
        write_message(out, metadata);
        out.extend_from_slice(payload);
    });
}

/// Appends a protobuf message after its 4-byte size.
pub fn write_message(out: &mut Vec<u8>, message: &impl prost::Message) {
    write_sized(out, |out| message.encode(out).expect("a Vec grows as needed"));
}

fn write_sized(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>)) {
    write_prefixed(out, |body| body.len() as u32, body);
}

fn write_prefixed(out: &mut Vec<u8>, prefix: impl FnOnce(&[u8]) -> u32, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    body(out);
    let prefix = prefix(&out[start + 4..]);
    out[start..start + 4].copy_from_slice(&prefix.to_be_bytes());
}
