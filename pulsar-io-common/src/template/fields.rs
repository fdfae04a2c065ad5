//! A message's fields by name, for templates and JSON lines.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pulsar_core::{EncryptionContext, Message, MessageId};

use crate::json;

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

macro_rules! fields {
    ($($name:literal => $field:expr,)*) => {
        /// Every field but the value.
        pub const FIELDS: &[(&str, Field)] = &[$(($name, $field)),*];

        /// Each field that the message has as a member of an object, with a comma after it. A loop over
        /// the table would cost an indirect call and a copy of unknown length for each.
        pub fn write_members(message: &Message, out: &mut Vec<u8>) {$(
            let field: Field = $field;
            if let Some(value) = field(message) {
                out.extend_from_slice(concat!('"', $name, "\":").as_bytes());
                value.write_json(out);
                out.push(b',');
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
    "properties_base64" => |m| m.properties_bytes().any(is_binary).then_some(FieldValue::BinaryProperties(m)),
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

#[inline]
fn text_key(message: &Message) -> Option<&str> {
    let key = message.key().filter(|_| !message.key_is_base64())?;
    message.key_bytes().is_some_and(|bytes| *bytes == *key.as_bytes()).then_some(key)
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

fn write_properties(out: &mut Vec<u8>, message: &Message) {
    if !message.properties_bytes().any(is_binary) {
        return json::write_map(out, message.properties());
    }
    let texts = latest_properties(message)
        .into_iter()
        .filter_map(|(name, value)| str::from_utf8(name).ok().zip(str::from_utf8(value).ok()));
    json::write_map(out, texts);
}

fn write_binary_properties(out: &mut Vec<u8>, message: &Message) {
    let binary = latest_properties(message).into_iter().filter(|pair| is_binary(*pair));
    let encoded: BTreeMap<String, String> =
        binary.map(|(name, value)| (STANDARD.encode(name), STANDARD.encode(value))).collect();
    json::write(out, &encoded);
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
    #[inline(always)]
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => json::write_string(out, text),
            Self::Number(number) => match u64::try_from(*number) {
                Ok(number) => json::write(out, &number),
                Err(_) => json::write(out, number),
            },
            Self::Id(id) => {
                out.push(b'"');
                write_id(out, id);
                out.push(b'"');
            }
            Self::Properties(message) => write_properties(out, message),
            Self::BinaryProperties(message) => write_binary_properties(out, message),
            Self::Encryption(context) => write_encryption(out, context),
        }
    }

    /// Like JSON, but text has no quotes or escapes.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Id(id) => write_id(out, id),
            other => other.write_json(out),
        }
    }
}

fn write_id(out: &mut Vec<u8>, id: &MessageId) {
    _ = id.write_text(|piece| std::io::Write::write_all(out, piece.as_bytes()));
}

fn write_encryption(out: &mut Vec<u8>, context: &EncryptionContext) {
    let mut keys: Vec<&str> = context.keys.iter().map(|key| key.name.as_str()).collect();
    keys.sort_unstable();
    keys.dedup();
    out.extend_from_slice(b"{\"keys\":");
    json::write(out, &keys);
    out.extend_from_slice(if context.decrypted { b",\"decrypted\":true}" } else { b",\"decrypted\":false}" });
}
