//! Which messages `read` shows.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use pulsar_io_mio::Message;

use crate::parse;

#[derive(Clone, Debug, Args)]
pub struct Filter {
    /// Show only messages with this key, as the JSON line's `key` or `key_base64` has it
    #[arg(long, value_name = "TEXT")]
    key: Option<String>,
    /// Show only messages with this property. May be repeated, and all must match
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse::pair)]
    property: Vec<(String, String)>,
}

impl Filter {
    #[inline]
    pub fn accepts(&self, message: &Message) -> bool {
        self.key.as_ref().is_none_or(|key| has_key(message, key))
            && self
                .property
                .iter()
                .all(|(name, value)| message.property_bytes(name) == Some(value.as_bytes()))
    }
}

/// A key that is printed in base64 matches in that form too.
fn has_key(message: &Message, wanted: &str) -> bool {
    let Some(key) = message.key_bytes() else {
        return false;
    };
    if *key == *wanted.as_bytes() {
        return true;
    }
    if message.key_is_base64() {
        return message.key() == Some(wanted);
    }
    str::from_utf8(&key).is_err() && STANDARD.encode(&key) == wanted
}
