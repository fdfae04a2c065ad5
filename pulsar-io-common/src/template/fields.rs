//! A message's fields by name, for templates and JSON lines.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pulsar_core::{EncryptionContext, Message, MessageId};

#[derive(Debug)]
pub enum FieldValue<'a> {
    Text(Cow<'a, str>),
    Number(i128),
    Id(MessageId),
    /// Those whose name and value are both text.
    Properties(&'a Message),
    /// The others.
    BinaryProperties(&'a Message),
    Encryption(&'a EncryptionContext),
}

pub type Field = fn(&Message) -> Option<FieldValue<'_>>;

/// Takes the fields of a message. Unlike a closure, its method can be marked to be inlined.
pub trait Visitor {
    fn field(&mut self, name: &'static str, value: &FieldValue<'_>);
}

macro_rules! fields {
    ($($name:literal => $field:expr,)*) => {
        /// Every field but the value.
        pub const FIELDS: &[(&str, Field)] = &[$(($name, $field)),*];

        /// Gives `visitor` each field that the message has. A loop over the table would cost an indirect
        /// call, and a copy of a name of unknown length, for each.
        pub fn visit(message: &Message, visitor: &mut impl Visitor) {$(
            let field: Field = $field;
            if let Some(value) = field(message) {
                visitor.field($name, &value);
            }
        )*}
    };
}

// In the order of a JSON line. Scripts depend on these names.
fields! {
    "topic" => |m| text(Some(m.topic().as_str())),
    "partition" => |m| number(m.id().partition()),
    "id" => |m| Some(FieldValue::Id(m.id())),
    "key" => |m| text(text_key(m)),
    "key_base64" => |m| binary_key(m),
    "ordering_key_base64" => |m| base64(m.ordering_key()),
    "properties" => |m| Some(FieldValue::Properties(m)),
    "properties_base64" => |m| has_binary_properties(m).then_some(FieldValue::BinaryProperties(m)),
    "publish_time" => |m| number(Some(m.publish_time())),
    "event_time" => |m| number(m.event_time()),
    "broker_publish_time" => |m| number(m.broker_publish_time()),
    "deliver_at_time" => |m| number(m.deliver_at_time()),
    "index" => |m| number(m.index()),
    "sequence_id" => |m| number(Some(m.sequence_id())),
    "redelivery_count" => |m| number(Some(m.redelivery_count())),
    "size" => |m| number(Some(m.size() as u64)),
    "schema_version" => |m| number(m.schema_version()?.first_chunk().copied().map(i64::from_be_bytes)),
    "producer_name" => |m| text(str::from_utf8(m.producer_name_bytes()).ok()),
    "producer_name_base64" => |m| base64(Some(m.producer_name_bytes()).filter(|name| !is_text(name))),
    "replicated_from" => |m| text(str::from_utf8(m.replicated_from_bytes()?).ok()),
    "replicated_from_base64" => |m| base64(m.replicated_from_bytes().filter(|name| !is_text(name))),
    "schema_id_base64" => |m| base64(m.schema_id()),
    "encryption" => |m| m.encryption().map(FieldValue::Encryption),
}

#[inline]
fn is_text(bytes: &[u8]) -> bool {
    bytes.is_ascii() || str::from_utf8(bytes).is_ok()
}

#[inline]
fn is_binary((name, value): (&[u8], &[u8])) -> bool {
    !is_text(name) || !is_text(value)
}

/// Whether a property's name or value is not UTF-8.
#[inline]
pub fn has_binary_properties(message: &Message) -> bool {
    message.properties_bytes().any(is_binary)
}

#[inline]
fn text_key(message: &Message) -> Option<&str> {
    let key = message.key().filter(|_| !message.key_is_base64())?;
    message
        .key_bytes()
        .is_some_and(|bytes| *bytes == *key.as_bytes())
        .then_some(key)
}

#[inline]
fn binary_key(message: &Message) -> Option<FieldValue<'_>> {
    if message.key_is_base64() {
        return text(message.key());
    }
    base64(message.key_bytes().as_deref().filter(|key| !is_text(key)))
}

/// The key as it is stored: base64 if the producer gave bytes, and otherwise its exact bytes.
pub fn stored_key(message: &Message) -> Cow<'_, [u8]> {
    if message.key_is_base64() {
        return message.key().unwrap_or_default().as_bytes().into();
    }
    message.key_bytes().unwrap_or_default()
}

/// The last value of each name.
fn latest_properties(message: &Message) -> BTreeMap<&[u8], &[u8]> {
    message.properties_bytes().collect()
}

fn text_properties(message: &Message) -> BTreeMap<&str, &str> {
    let pairs = latest_properties(message).into_iter();
    pairs
        .filter_map(|(name, value)| str::from_utf8(name).ok().zip(str::from_utf8(value).ok()))
        .collect()
}

fn binary_properties(message: &Message) -> BTreeMap<String, String> {
    let binary = latest_properties(message)
        .into_iter()
        .filter(|pair| is_binary(*pair));
    binary
        .map(|(name, value)| (STANDARD.encode(name), STANDARD.encode(value)))
        .collect()
}

fn text(text: Option<&str>) -> Option<FieldValue<'_>> {
    text.map(|text| FieldValue::Text(text.into()))
}

fn number(number: Option<impl Into<i128>>) -> Option<FieldValue<'static>> {
    number.map(|number| FieldValue::Number(number.into()))
}

fn base64(bytes: Option<&[u8]>) -> Option<FieldValue<'static>> {
    bytes.map(|bytes| FieldValue::Text(STANDARD.encode(bytes).into()))
}

impl FieldValue<'_> {
    /// Text and ids as they are, and anything else as JSON.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        let written = match self {
            Self::Text(text) => out.write_all(text.as_bytes()),
            Self::Id(id) => id.write_text(|piece| out.write_all(piece.as_bytes())),
            Self::Number(number) => serde_json::to_writer(out, number).map_err(Into::into),
            Self::Properties(message) => {
                serde_json::to_writer(out, &text_properties(message)).map_err(Into::into)
            }
            Self::BinaryProperties(message) => {
                serde_json::to_writer(out, &binary_properties(message)).map_err(Into::into)
            }
            Self::Encryption(context) => write_encryption(out, context),
        };
        written.expect("a Vec takes any bytes, and every key is a string");
    }
}

fn write_encryption(out: &mut Vec<u8>, context: &EncryptionContext) -> io::Result<()> {
    let keys: BTreeSet<&str> = context.keys.iter().map(|key| key.name.as_str()).collect();
    write!(
        out,
        r#"{{"keys":{},"decrypted":{}}}"#,
        serde_json::to_string(&keys)?,
        context.decrypted
    )
}
