//! Has the system keep quiet about a socket until a backlog's bytes have gathered.

use std::net::TcpStream;

use pulsar_core::Time;

/// It must not outlive its socket.
#[derive(Debug)]
pub(crate) struct LowWater {
    #[cfg(target_os = "linux")]
    descriptor: std::os::fd::RawFd,
    /// While the mark is raised, when to read whatever has come.
    pub raised_until: Option<Time>,
}

impl LowWater {
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub fn of(stream: &TcpStream) -> Self {
        Self {
            #[cfg(target_os = "linux")]
            descriptor: std::os::fd::AsRawFd::as_raw_fd(stream),
            raised_until: None,
        }
    }

    /// Returns whether the mark has come down, so that bytes may be waiting unannounced.
    pub fn raise_until(&mut self, until: Option<Time>) -> bool {
        let was_raised = self.raised_until.is_some();
        self.raised_until = until.filter(|_| was_raised || self.set(pulsar_core::GATHERED_BYTES));
        let comes_down = was_raised && until.is_none();
        if comes_down {
            self.set(1);
        }
        comes_down
    }

    #[cfg(target_os = "linux")]
    fn set(&self, bytes: usize) -> bool {
        let value = bytes as libc::c_int;
        let (pointer, size) = (
            (&raw const value).cast(),
            size_of_val(&value) as libc::socklen_t,
        );
        // No safe wrapper offers this option. The race's `single` workload shows what it saves.
        // SAFETY: the call only reads `size` bytes at `pointer`, which is a live integer of that size.
        #[allow(unsafe_code)]
        let status = unsafe {
            libc::setsockopt(
                self.descriptor,
                libc::SOL_SOCKET,
                libc::SO_RCVLOWAT,
                pointer,
                size,
            )
        };
        status == 0
    }

    #[cfg(not(target_os = "linux"))]
    fn set(&self, _: usize) -> bool {
        false
    }
}
