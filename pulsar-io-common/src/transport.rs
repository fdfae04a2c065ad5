//! What lies between a socket and the engine's bytes.

use std::io::{self, Read, Write};

use pulsar_core::{Error, ErrorCode};

#[derive(Debug)]
pub(crate) enum Layer {
    Plain,
}

impl Layer {
    /// `Ok(0)` is the end of the stream.
    pub fn read(&mut self, socket: &mut (impl Read + Write), buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain => socket.read(buffer),
        }
    }

    pub fn write(&mut self, socket: &mut (impl Read + Write), bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain => socket.write(bytes),
        }
    }

    /// Writes out what the layer itself holds back.
    pub fn flush(&mut self, _socket: &mut (impl Read + Write)) -> io::Result<()> {
        match self {
            Self::Plain => Ok(()),
        }
    }

    /// Whether a read that does not fill its buffer shows that nothing more has arrived.
    pub fn short_read_drains(&self) -> bool {
        matches!(self, Self::Plain) && cfg!(unix)
    }

    pub fn explain(&self, cause: &io::Error) -> Error {
        Error::new(ErrorCode::ConnectionLost, cause.to_string())
    }
}
