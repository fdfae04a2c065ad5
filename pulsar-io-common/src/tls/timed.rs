//! A blocking socket with a deadline.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// Limits all calls together, so that a server that trickles bytes cannot keep the thread.
pub(super) struct Timed<'a> {
    socket: &'a TcpStream,
    began: Instant,
    limit: Duration,
}

impl<'a> Timed<'a> {
    pub fn new(socket: &'a TcpStream, limit: Duration) -> Self {
        Self {
            socket,
            began: Instant::now(),
            limit,
        }
    }

    fn left(&self) -> io::Result<Option<Duration>> {
        let left = self.limit.saturating_sub(self.began.elapsed());
        if left.is_zero() {
            Err(ErrorKind::TimedOut.into())
        } else {
            Ok(Some(left))
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.left()?)?;
        self.socket.read(buffer)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    /// When rustls gives up, it has one call in which to write all that it holds and its alert.
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.set_write_timeout(self.left()?)?;
        self.socket.write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
