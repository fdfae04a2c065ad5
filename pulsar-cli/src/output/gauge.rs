//! Asks Linux whether what was written to a pipe or a socket has been read.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    Pipe,
    /// What Node and ksh give a child in place of a pipe.
    LocalSocket,
    NetworkSocket,
}

impl Gauge {
    /// Also asks for a pipe of this `capacity`, so that no write has to wait in the middle of a line.
    pub fn of(file: &File, capacity: usize) -> Option<Self> {
        let kind = file.metadata().ok()?.file_type();
        if kind.is_fifo() {
            _ = rustix::pipe::fcntl_setpipe_size(file, capacity);
            return Some(Self::Pipe);
        }
        if !kind.is_socket() || unsent_bytes(file).is_err() {
            return None;
        }
        let is_local = UnixStream::from(OwnedFd::from(file.try_clone().ok()?))
            .local_addr()
            .is_ok();
        Some(if is_local {
            Self::LocalSocket
        } else {
            Self::NetworkSocket
        })
    }

    /// Over a network, empty means only that the other machine has the bytes.
    pub fn sees_reader(self) -> bool {
        self != Self::NetworkSocket
    }

    /// Fails, without waiting out the `pause`, if the reader has gone and left bytes unread.
    pub fn is_empty_after(self, file: &File, pause: Duration) -> io::Result<bool> {
        let is_gone = !trouble_within(file, pause)?.is_empty();
        let is_empty = match self {
            Self::Pipe => rustix::io::ioctl_fionread(file)? == 0,
            // A socket that is closed drops what it has not read, and first leaves an error with its peer.
            Self::LocalSocket | Self::NetworkSocket => {
                unsent_bytes(file)? == 0
                    && !trouble_within(file, Duration::ZERO)?.contains(PollFlags::ERR)
            }
        };
        if is_gone && !is_empty {
            Err(ErrorKind::BrokenPipe.into())
        } else {
            Ok(is_empty)
        }
    }

    /// Fails if the reader has gone.
    pub fn check_reader(self, file: &File) -> io::Result<()> {
        let is_there = trouble_within(file, Duration::ZERO)?.is_empty();
        if is_there {
            Ok(())
        } else {
            Err(ErrorKind::BrokenPipe.into())
        }
    }
}

/// `poll` reports errors and hang-ups even when it is asked for nothing.
fn trouble_within(file: &File, pause: Duration) -> io::Result<PollFlags> {
    let mut watched = [PollFd::new(file, PollFlags::empty())];
    let timeout = Timespec::try_from(pause).map_err(io::Error::other)?;
    match poll(&mut watched, Some(&timeout)) {
        Ok(_) | Err(Errno::INTR) => Ok(watched[0].revents()),
        Err(cause) => Err(cause.into()),
    }
}

fn unsent_bytes(socket: &File) -> io::Result<libc::c_int> {
    let mut bytes: libc::c_int = 0;
    // No safe wrapper offers this request, which for a socket is also called SIOCOUTQ.
    // SAFETY: it writes one integer through the pointer, which is to a live one.
    #[allow(unsafe_code)]
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    if status == 0 {
        Ok(bytes)
    } else {
        Err(io::Error::last_os_error())
    }
}
