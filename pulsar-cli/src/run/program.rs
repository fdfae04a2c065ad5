//! Finds out that a command cannot start, before a subscription is moved or a message acknowledged for it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pulsar_io_mio::{Error, ErrorCode};

use crate::ending::usage;

/// As much of a script as Linux looks at.
const LONGEST_FIRST_LINE: u64 = 256;

pub fn check(program: &OsStr) -> Result<(), Error> {
    let advice = match program.as_bytes() {
        text if text.contains(&b' ') => {
            "; there is no shell, so for a command line write -- sh -c '…'"
        }
        text if text.contains(&b'/') => "",
        _ => " in PATH",
    };
    let refusal = |_| {
        usage(format!(
            "cannot run {program:?}: there is no such executable file{advice}"
        ))
    };
    check_interpreter(&which::which(program).map_err(refusal)?)
}

fn check_interpreter(path: &Path) -> Result<(), Error> {
    let mut start = Vec::new();
    // A program may be executable without being readable.
    _ = File::open(path).and_then(|file| file.take(LONGEST_FIRST_LINE).read_to_end(&mut start));
    let Some(rest) = start.strip_prefix(b"#!") else {
        return Ok(());
    };
    let line = rest.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let Some(word) = line
        .split(|byte| b" \t".contains(byte))
        .find(|word| !word.is_empty())
    else {
        return Ok(());
    };
    let interpreter = OsStr::from_bytes(word);
    // The system does not look for it in PATH.
    if which::which(Path::new(".").join(interpreter)).is_ok() {
        return Ok(());
    }
    let advice = if word.ends_with(b"\r") {
        "; save it with Unix line endings"
    } else {
        ""
    };
    let cause = format!("its #! line names {interpreter:?}, which is no executable file{advice}");
    Err(Error::new(
        ErrorCode::Io,
        format!("cannot start {}: {cause}", path.display()),
    ))
}
