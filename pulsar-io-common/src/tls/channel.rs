//! An established TLS connection over a socket that does not block.
//!
//! Sockets are edge-triggered, and bytes held here raise no event. So a read reports `WouldBlock` only
//! when the socket did and nothing is held, and a flush succeeds only when everything has been written.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;

use pulsar_core::Error;
use pulsar_security::TlsConnector;
use pulsar_security::rustls::ClientConnection;

/// rustls would read the socket a record or less at a time.
const READ_SIZE: usize = 128 << 10;

pub(crate) struct Channel {
    connection: ClientConnection,
    connector: TlsConnector,
    ciphertext: Box<[u8]>,
    /// The part of `ciphertext` that rustls has not taken yet.
    unread: Range<usize>,
    is_established: bool,
    /// Held back until the plaintext that came before it has been read.
    failure: Option<io::Error>,
}

impl Channel {
    pub(super) fn new(connection: ClientConnection, connector: TlsConnector) -> Self {
        let ciphertext = vec![0; READ_SIZE].into();
        Self {
            connection,
            connector,
            ciphertext,
            unread: 0..0,
            is_established: false,
            failure: None,
        }
    }

    pub fn read(&mut self, socket: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.connection.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => (filled, self.is_established) = (filled + count, true),
                Err(_) if filled > 0 && (self.unread.is_empty() || self.failure.is_some()) => break,
                Err(_) => {
                    self.failure.take().map_or(Ok(()), Err)?;
                    if self.unread.is_empty() {
                        self.unread = 0..socket.read(&mut self.ciphertext)?;
                    }
                    // Frames carry their length, so an end without TLS's own notice hides no truncation.
                    if self.unread.is_empty() {
                        break;
                    }
                    self.failure = self.decrypt_more().err();
                }
            }
        }
        Ok(filled)
    }

    fn decrypt_more(&mut self) -> io::Result<()> {
        self.unread.start += self
            .connection
            .read_tls(&mut &self.ciphertext[self.unread.clone()])?;
        self.connection
            .process_new_packets()
            .map(drop)
            .map_err(io::Error::other)
    }

    /// Takes bytes only once the earlier ones are out, so that the engine can go on merging its acks.
    pub fn write(&mut self, socket: &mut impl Write, bytes: &[u8]) -> io::Result<usize> {
        self.flush(socket)?;
        self.connection.writer().write(bytes)
    }

    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            if self.connection.write_tls(socket)? == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }

    pub fn explain(&self, cause: &io::Error) -> Option<Error> {
        self.connector.explain(cause, self.is_established)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel")
            .field("unread", &self.unread.len())
            .finish_non_exhaustive()
    }
}
