//! Reads the small files that hold keys, tokens and settings. No error repeats what is in them.

#[cfg(any(feature = "tls", feature = "encryption"))]
pub(crate) mod pem;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::session::lock;

const MAX_FILE_SIZE: u64 = 4 << 20;

/// A file, which is read anew each time, or bytes that were given outright.
#[derive(Clone)]
pub(crate) struct Source {
    /// What it holds, such as "CA".
    role: &'static str,
    path: Option<PathBuf>,
    /// The bytes given, or those of a pipe, which can be read only once.
    kept: Arc<Mutex<Option<Vec<u8>>>>,
}

impl Source {
    pub fn file(role: &'static str, path: impl Into<PathBuf>) -> Self {
        Self { role, path: Some(path.into()), kept: Arc::default() }
    }

    pub fn bytes(role: &'static str, bytes: impl Into<Vec<u8>>) -> Self {
        Self { role, path: None, kept: Arc::new(Mutex::new(Some(bytes.into()))) }
    }

    /// `parse` gives its fault as a predicate, such as "is empty", and the error is the whole sentence.
    pub fn parse<T>(&self, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, String> {
        let bytes = self.read().map_err(|cause| format!("cannot read {self}: {cause}"))?;
        parse(&bytes).map_err(|fault| format!("{self} {fault}"))
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let mut kept = lock(&self.kept);
        let (Some(path), None) = (&self.path, &*kept) else { return Ok(kept.clone().unwrap_or_default()) };
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        if (&file).take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_SIZE >> 20)));
        }
        *kept = (!file.metadata()?.is_file()).then(|| bytes.clone());
        Ok(bytes)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_content = |path: &str| ["eyJ", "-----", "{", "\n"].iter().any(|sign| path.contains(sign));
        match &self.path {
            Some(path) if is_content(&path.to_string_lossy()) && !path.exists() => {
                write!(f, "the {} file (its content seems to be given in place of its path)", self.role)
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

/// The text of a file that begins with a byte order mark or with ASCII, with `\n` between its lines. What
/// is not Unicode is Latin-1, as in Java's property files.
pub(crate) fn text(bytes: &[u8]) -> String {
    fn units<const N: usize, T>(bytes: &[u8], unit: fn([u8; N]) -> T) -> impl Iterator<Item = T> {
        bytes.as_chunks().0.iter().map(move |chunk| unit(*chunk))
    }
    let utf16 = |unit| String::from_utf16_lossy(&units(bytes, unit).collect::<Vec<_>>());
    let utf32 = |unit| units(bytes, unit).filter_map(char::from_u32).collect();
    let text = match bytes {
        [0xFF, 0xFE, 0, 0, ..] | [_, 0, 0, 0, ..] => utf32(u32::from_le_bytes),
        [0, 0, ..] => utf32(u32::from_be_bytes),
        [0xFF, 0xFE, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec())
            .unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect()),
    };
    // Files that were joined have a mark at each seam, and DOS ends a file with Ctrl-Z.
    text.trim_end_matches('\x1A').replace('\u{FEFF}', "").replace("\r\n", "\n").replace('\r', "\n")
}

/// Takes off spaces, and then one pair of quotes.
pub(crate) fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_in_the_encodings_that_editors_save() {
        let marked = "\u{FEFF}a=é\r\n";
        for bytes in [
            marked.as_bytes().to_vec(),
            b"a=\xE9\r".to_vec(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().skip(1).flat_map(u16::to_be_bytes).collect(),
            marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
        ] {
            assert_eq!(text(&bytes), "a=é\n");
        }
    }

    #[test]
    fn a_secret_given_as_a_path_is_not_repeated() {
        let error = Source::file("token", "eyJhbGciOiJIUzI1NiJ9.hunter2").parse(|_| Ok(())).unwrap_err();
        assert!(error.contains("in place of its path") && !error.contains("hunter2"), "{error}");
    }
}
