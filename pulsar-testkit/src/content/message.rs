//! One message, apart from the entry that holds it.

use crate::wire::{KeyValue, MessageMetadata, SingleMessageMetadata};

/// A payload with the metadata that is its own even inside a batch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// The value.
    pub payload: Vec<u8>,
    /// Keys, properties and flags. Set a field here when no method does. `payload_size` is unused.
    pub fields: SingleMessageMetadata,
}

impl<T: AsRef<[u8]>> From<T> for Message {
    fn from(payload: T) -> Self {
        Self::new(payload)
    }
}

impl Message {
    /// A message with only a payload.
    pub fn new(payload: impl AsRef<[u8]>) -> Self {
        Self {
            payload: payload.as_ref().to_vec(),
            ..Self::default()
        }
    }

    /// A message without a value, which differs from an empty one.
    pub fn null() -> Self {
        let mut message = Self::default();
        message.fields.null_value = Some(true);
        message
    }

    /// Sets the key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.fields.partition_key = Some(key.into());
        self
    }

    /// Sets a binary key, given in base64.
    pub fn base64_key(mut self, encoded: &str) -> Self {
        self.fields.partition_key_b64_encoded = Some(true);
        self.key(encoded)
    }

    /// Sets the ordering key.
    pub fn ordering_key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.fields.ordering_key = Some(key.into());
        self
    }

    /// Adds a property.
    pub fn property(mut self, name: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        self.fields.properties.push(KeyValue::new(name, value));
        self
    }

    /// Sets the event time, in milliseconds since the Unix epoch.
    pub fn event_time(mut self, millis: u64) -> Self {
        self.fields.event_time = Some(millis);
        self
    }

    /// Makes this a batch member that compaction removed.
    pub fn compacted_out(mut self) -> Self {
        self.fields.compacted_out = Some(true);
        self.payload.clear();
        self
    }

    /// The last value of a property, if it is text.
    pub fn property_value(&self, name: &str) -> Option<&str> {
        let property = self
            .fields
            .properties
            .iter()
            .rfind(|property| property.key == name.as_bytes())?;
        str::from_utf8(&property.value).ok()
    }

    /// The entry metadata of this message when it is stored outside a batch.
    pub(super) fn unbatched_metadata(&self) -> MessageMetadata {
        let fields = self.fields.clone();
        MessageMetadata {
            properties: fields.properties,
            event_time: fields.event_time,
            null_value: fields.null_value,
            null_partition_key: fields.null_partition_key,
            ..self.routing_metadata()
        }
    }

    /// The keys that a batch takes from its first member.
    pub(super) fn routing_metadata(&self) -> MessageMetadata {
        MessageMetadata {
            partition_key: self.fields.partition_key.clone(),
            partition_key_b64_encoded: self.fields.partition_key_b64_encoded,
            ordering_key: self.fields.ordering_key.clone(),
            ..MessageMetadata::default()
        }
    }

    pub(super) fn from_unbatched(entry: MessageMetadata, payload: Vec<u8>) -> Self {
        let fields = SingleMessageMetadata {
            properties: entry.properties,
            partition_key: entry.partition_key,
            partition_key_b64_encoded: entry.partition_key_b64_encoded,
            ordering_key: entry.ordering_key,
            event_time: entry.event_time,
            null_value: entry.null_value,
            null_partition_key: entry.null_partition_key,
            ..SingleMessageMetadata::default()
        };
        Self { payload, fields }
    }
}
