//! A message's fields by name, for templates and JSON lines.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pulsar_core::{EncryptionContext, Message, MessageId};

#[derive(Debug)]
pub enum FieldValue<'a> {
    Text(Cow<'a, str>),
    Number(i128),
    Id(MessageId),
    Properties(&'a Message),
    Encryption(&'a EncryptionContext),
}

pub type Field = fn(&Message) -> Option<FieldValue<'_>>;

/// Every field but the value, in the order of a JSON line. Scripts depend on these names.
pub const FIELDS: &[(&str, Field)] = &[
    ("topic", |m| text(Some(m.topic().as_str()))),
    ("partition", |m| number(m.id().partition())),
    ("id", |m| Some(FieldValue::Id(m.id()))),
    ("key", |m| text(m.key().filter(|_| !m.key_is_base64()))),
    ("key_base64", |m| text(m.key().filter(|_| m.key_is_base64()))),
    ("ordering_key_base64", |m| base64(m.ordering_key())),
    ("properties", |m| Some(FieldValue::Properties(m))),
    ("publish_time", |m| number(Some(m.publish_time()))),
    ("event_time", |m| number(m.event_time())),
    ("broker_publish_time", |m| number(m.broker_publish_time())),
    ("deliver_at_time", |m| number(m.deliver_at_time())),
    ("index", |m| number(m.index())),
    ("sequence_id", |m| number(Some(m.sequence_id()))),
    ("redelivery_count", |m| number(Some(m.redelivery_count()))),
    ("size", |m| number(Some(m.size() as u64))),
    ("schema_version", |m| number(m.schema_version()?.try_into().ok().map(i64::from_be_bytes))),
    ("producer_name", |m| text(Some(m.producer_name()))),
    ("replicated_from", |m| text(m.replicated_from())),
    ("schema_id_base64", |m| base64(m.schema_id())),
    ("encryption", |m| m.encryption().map(FieldValue::Encryption)),
];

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
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => write_json(out, text),
            Self::Number(number) => match u64::try_from(*number) {
                Ok(number) => write_json(out, &number),
                Err(_) => write_json(out, number),
            },
            Self::Id(id) => _ = std::io::Write::write_fmt(out, format_args!("\"{id}\"")),
            Self::Properties(message) => write_json(out, &message.properties().collect::<BTreeMap<_, _>>()),
            Self::Encryption(context) => {
                let mut keys: Vec<&str> = context.keys.iter().map(|key| key.name.as_str()).collect();
                keys.sort_unstable();
                keys.dedup();
                out.extend_from_slice(b"{\"keys\":");
                write_json(out, &keys);
                out.extend_from_slice(if context.decrypted {
                    b",\"decrypted\":true}"
                } else {
                    b",\"decrypted\":false}"
                });
            }
        }
    }

    /// Like JSON, but text has no quotes or escapes.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Id(id) => out.extend_from_slice(id.to_string().as_bytes()),
            other => other.write_json(out),
        }
    }
}

#[inline]
pub fn write_json(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("a Vec takes any bytes, and every key is a string");
}

pub fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(STANDARD.encode(bytes).as_bytes());
}
