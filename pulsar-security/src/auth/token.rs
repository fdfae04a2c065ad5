//! Bearer tokens.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pulsar_core::{BrokerAddress, Credentials, Error};

use super::{Authenticator, unobtainable};
use crate::source::{Source, text, unquoted};

/// A file that is being replaced is empty or missing for a moment.
const REPLACEMENT_TIME: Duration = Duration::from_millis(100);

/// A token for Pulsar's token provider. Spaces, quotes, a `Bearer ` or `token:` in front, and lines that
/// begin with `#` are not part of it.
#[derive(Clone)]
pub struct Token(Supply);

#[derive(Clone)]
enum Supply {
    Text(Source),
    File(Source),
    Callback(Arc<dyn Fn() -> Result<String, Error> + Send + Sync>),
}

impl Token {
    /// Always this token.
    pub fn new(token: impl Into<String>) -> Self {
        Self(Supply::Text(Source::bytes("token", token.into())))
    }

    /// Reads the file at each connect, and whenever a broker finds that the token has expired.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Supply::File(Source::file("token", path)))
    }

    /// Calls `supply` at the same times. It runs on a thread of its own, and may block.
    pub fn callback(supply: impl Fn() -> Result<String, Error> + Send + Sync + 'static) -> Self {
        Self(Supply::Callback(Arc::new(supply)))
    }
}

impl Authenticator for Token {
    fn credentials(&self, _: &BrokerAddress, _: Option<&[u8]>) -> Result<Credentials, Error> {
        let found = match &self.0 {
            Supply::Text(source) => source.parse(find_token),
            Supply::File(source) => source.parse(find_token).or_else(|_| {
                std::thread::sleep(REPLACEMENT_TIME);
                source.parse(find_token)
            }),
            Supply::Callback(supply) => {
                Source::bytes("callback's token", supply()?).parse(find_token)
            }
        };
        found.map_err(unobtainable)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Supply::File(source) => write!(f, "Token({source})"),
            _ => f.write_str("Token(..)"),
        }
    }
}

fn find_token(bytes: &[u8]) -> Result<Credentials, String> {
    let text = text(bytes)?;
    let mut lines = text
        .split(['\r', '\n'])
        .map(unquoted)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let line = lines.next().ok_or("is empty")?;
    let token = ["Bearer ", "bearer ", "token:"]
        .iter()
        .find_map(|prefix| line.strip_prefix(prefix));
    let token = token.unwrap_or(line).trim();
    if lines.next().is_some() || token.is_empty() || token.contains(char::is_whitespace) {
        return Err("must be one word on one line".into());
    }
    if token.contains(|c: char| c.is_control() || c == '\u{FEFF}') {
        return Err(
            "holds an invisible character, such as Ctrl-Z or a second byte order mark".into(),
        );
    }
    Ok(Credentials::token(token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_found_as_people_save_it() {
        for saved in [
            "a.b",
            "\u{FEFF}a.b\r\n",
            "# ci\n\n  a.b \n\n",
            "\"a.b\"",
            "Bearer a.b",
            "token:a.b",
        ] {
            assert_eq!(
                find_token(saved.as_bytes()),
                Ok(Credentials::token("a.b")),
                "{saved:?}"
            );
        }
        for saved in [
            "",
            " \n",
            "token:",
            "a.b\x1A",
            "a.b\nc.d",
            "{\"token\": \"a.b\"}",
        ] {
            assert!(
                !find_token(saved.as_bytes()).unwrap_err().contains("a.b"),
                "{saved:?}"
            );
        }
    }
}
