//! The descriptor on which a job acknowledges early.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::RawFd;

/// Some shells can redirect only to one digit. Scripts take 3 to 6 for logs and saved streams, and 8 and 9
/// for locks.
pub const ACK_FD: RawFd = 7;
const ACK: &[u8] = b"ack";
/// More of a line than this is not needed to tell that it is no ack.
const LONGEST_LINE: usize = 16;
/// What a pipe holds. Reading no more at once keeps a job that never stops writing from escaping its timeout.
const MOST_AT_ONCE: u64 = 64 << 10;

#[derive(Debug)]
pub struct AckChannel {
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    line: Vec<u8>,
    /// Whether the job has written anything that is no ack.
    pub has_strays: bool,
}

impl AckChannel {
    /// With the job's end of it.
    pub fn open() -> io::Result<(Self, PipeWriter)> {
        let (pipe, its_end) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok((
            Self {
                pipe: Some(pipe),
                line: Vec::new(),
                has_strays: false,
            },
            its_end,
        ))
    }

    pub fn pipe(&self) -> Option<&PipeReader> {
        self.pipe.as_ref()
    }

    /// Whether an empty line or `ack` has come. A last line needs no newline once the job `has_ended`.
    pub fn has_ack(&mut self, has_ended: bool) -> bool {
        let mut bytes = Vec::new();
        if let Some(pipe) = &self.pipe {
            match pipe.take(MOST_AT_ONCE).read_to_end(&mut bytes) {
                Ok(count) if count as u64 == MOST_AT_ONCE => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                _ => self.pipe = None,
            }
        }
        let mut has_ack = false;
        for byte in bytes {
            if byte == b'\n' {
                has_ack |= self.end_line();
            } else if self.line.len() < LONGEST_LINE {
                self.line.push(byte);
            }
        }
        if (has_ended || self.pipe.is_none()) && !self.line.is_empty() {
            has_ack |= self.end_line();
        }
        has_ack
    }

    fn end_line(&mut self) -> bool {
        let line = self.line.strip_suffix(b"\r").unwrap_or(&self.line);
        let is_ack = line.is_empty() || line == ACK;
        self.has_strays |= !is_ack;
        self.line.clear();
        is_ack
    }
}
