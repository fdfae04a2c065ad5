//! A message's fields by name, for templates and JSON lines.

use std::borrow::Cow;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pulsar_core::{EncryptionContext, Message, MessageId};

use crate::json;

#[derive(Debug)]
pub enum FieldValue<'a> {
    Text(Cow<'a, str>),
    Number(i128),
    Id(MessageId),
    Properties(&'a Message),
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
    "key" => |m| text(key(m, false)),
    "key_base64" => |m| text(key(m, true)),
    "ordering_key_base64" => |m| base64(m.ordering_key()),
    "properties" => |m| Some(FieldValue::Properties(m)),
    "publish_time" => |m| number(Some(m.publish_time())),
    "event_time" => |m| number(m.event_time()),
    "broker_publish_time" => |m| number(m.broker_publish_time()),
    "deliver_at_time" => |m| number(m.deliver_at_time()),
    "index" => |m| number(m.index()),
    "sequence_id" => |m| number(Some(m.sequence_id())),
    "redelivery_count" => |m| number(Some(m.redelivery_count())),
    "size" => |m| number(Some(m.size() as u64)),
    "schema_version" => |m| number(m.schema_version()?.try_into().ok().map(i64::from_be_bytes)),
    "producer_name" => |m| text(Some(m.producer_name())),
    "replicated_from" => |m| text(m.replicated_from()),
    "schema_id_base64" => |m| base64(m.schema_id()),
    "encryption" => |m| m.encryption().map(FieldValue::Encryption),
}

fn key(message: &Message, is_base64: bool) -> Option<&str> {
    (message.key_is_base64() == is_base64).then(|| message.key()).flatten()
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
            Self::Properties(message) => json::write_map(out, message.properties()),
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
