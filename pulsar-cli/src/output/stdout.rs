//! Standard output with no buffer of its own, so that "written" means what it says.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

#[derive(Debug)]
pub struct Stdout(File);

impl Stdout {
    pub fn new() -> io::Result<Self> {
        #[cfg(unix)]
        let handle = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
        #[cfg(windows)]
        let handle = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
        Ok(Self(handle?.into()))
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// How many bytes were written, and why not all.
    pub fn write(&self, bytes: &[u8]) -> (usize, io::Result<()>) {
        // A Windows console would read the bytes in its own code page. The standard library converts them.
        if cfg!(windows) && io::stdout().is_terminal() {
            let mut console = io::stdout().lock();
            let text = String::from_utf8_lossy(bytes);
            let result = console
                .write_all(text.as_bytes())
                .and_then(|()| console.flush());
            return (if result.is_ok() { bytes.len() } else { 0 }, result);
        }
        let mut written = 0;
        while written < bytes.len() {
            match self.file().write(&bytes[written..]) {
                Ok(0) => return (written, Err(ErrorKind::WriteZero.into())),
                Ok(count) => written += count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                // Another program may have made a shared pipe or terminal non-blocking.
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                Err(cause) => return (written, Err(cause)),
            }
        }
        (written, Ok(()))
    }
}
