//! Reads the small files that hold keys, tokens and settings. No error repeats what is in them.

#[cfg(any(feature = "tls", feature = "encryption"))]
pub(crate) mod pem;

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

const MAX_FILE_SIZE: u64 = 4 << 20;

/// A file of up to 4 MiB, which is read anew each time, or bytes that were given outright. It prints as "the
/// token file PATH", and leaves out a path that looks like the secret itself.
#[derive(Clone)]
pub struct Source {
    /// What it holds, such as "CA".
    role: &'static str,
    path: Option<PathBuf>,
    /// The bytes given, or those of a pipe, which can be read only once.
    kept: Arc<Mutex<Option<Vec<u8>>>>,
}

impl Source {
    /// `role` says in errors what it holds, such as "token". A pipe is read once, and its bytes are kept.
    pub fn file(role: &'static str, path: impl Into<PathBuf>) -> Self {
        Self {
            role,
            path: Some(path.into()),
            kept: Arc::default(),
        }
    }

    /// Like [`file`](Self::file), from memory.
    pub fn bytes(role: &'static str, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            role,
            path: None,
            kept: Arc::new(Mutex::new(Some(bytes.into()))),
        }
    }

    /// Reads it for `parse`, which gives its fault as a predicate, such as "is empty". The error is the whole
    /// sentence.
    pub fn parse<T>(&self, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, String> {
        let bytes = self
            .read()
            .map_err(|cause| format!("cannot read {self}: {cause}"))?;
        parse(&bytes).map_err(|fault| format!("{self} {fault}"))
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let mut kept = lock(&self.kept);
        let (Some(path), None) = (&self.path, &*kept) else {
            return Ok(kept.clone().unwrap_or_default());
        };
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        if (&file).take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
            return Err(io::Error::other(format!(
                "it is larger than {} MiB",
                MAX_FILE_SIZE >> 20
            )));
        }
        *kept = (!file.metadata()?.is_file()).then(|| bytes.clone());
        Ok(bytes)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_content = |path: &str| {
            ["eyJ", "-----", "{", "\n"]
                .iter()
                .any(|sign| path.contains(sign))
        };
        match &self.path {
            Some(path) if is_content(&path.to_string_lossy()) && !path.exists() => {
                write!(
                    f,
                    "the {} file (its content seems to be given in place of its path)",
                    self.role
                )
            }
            Some(path) => write!(f, "the {} file {}", self.role, path.display()),
            None => write!(f, "the {}", self.role),
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// UTF-8, or UTF-16 with a byte order mark. The fault is for [`Source::parse`].
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err(
            "is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8".into(),
        );
    }
    Ok(text)
}

/// Takes off spaces, and then one pair of quotes.
pub fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_honoured_and_nothing_is_guessed() {
        let marked = "\u{FEFF}a=é";
        for bytes in [
            marked.as_bytes().to_vec(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(text(&bytes).unwrap(), "a=é");
        }
        for bytes in [&b"a=\xE9"[..], b"a\0=\0", b"\xFF\xFE\0\0a\0\0\0"] {
            assert!(text(bytes).unwrap_err().starts_with("is not text"));
        }
    }

    #[test]
    fn a_secret_given_as_a_path_is_not_repeated() {
        let error = Source::file("token", "eyJhbGciOiJIUzI1NiJ9.hunter2")
            .parse(|_| Ok(()))
            .unwrap_err();
        assert!(
            error.contains("in place of its path") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
