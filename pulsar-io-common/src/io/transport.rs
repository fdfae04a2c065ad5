//! What lies between a socket and the engine's bytes.

use std::io::{self, Read, Write};

use pulsar_core::{Error, ErrorCode};

#[derive(Debug)]
pub(crate) enum Layer {
    Plain,
    #[cfg(feature = "tls")]
    Tls(Box<crate::tls::Channel>),
}

impl Layer {
    /// `Ok(0)` is the end of the stream.
    pub fn read(
        &mut self,
        socket: &mut (impl Read + Write),
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        match self {
            Self::Plain => socket.read(buffer),
            #[cfg(feature = "tls")]
            Self::Tls(channel) => channel.read(socket, buffer),
        }
    }

    pub fn write(&mut self, socket: &mut (impl Read + Write), bytes: &[u8]) -> io::Result<usize> {
        match self {
            #[cfg(feature = "tls")]
            Self::Tls(channel) => channel.write(socket, bytes),
            _ => socket.write(bytes),
        }
    }

    /// Writes out what the layer itself holds back.
    pub fn flush(&mut self, socket: &mut (impl Read + Write)) -> io::Result<()> {
        match self {
            #[cfg(feature = "tls")]
            Self::Tls(channel) => channel.flush(socket),
            _ => socket.flush(),
        }
    }

    /// Whether a read that does not fill its buffer shows that nothing more has arrived.
    pub fn short_read_drains(&self) -> bool {
        matches!(self, Self::Plain) && cfg!(unix)
    }

    pub fn explain(&self, cause: io::Error) -> Error {
        #[cfg(feature = "tls")]
        if let Self::Tls(channel) = self
            && let Some(explained) = channel.explain(&cause)
        {
            return explained;
        }
        Error::new(ErrorCode::ConnectionLost, cause.to_string()).with_source(cause)
    }
}
