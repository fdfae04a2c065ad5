//! Messages made by hand.

use std::sync::Arc;

use base64::Engine as _;
use pulsar_proto::view::EntryLayout;
use pulsar_proto::{MessageId, SchemaInfo, TopicName, frame, wire};

use super::{Delivery, Message, OpenEntry};
use crate::ConsumerId;
use crate::config::setters;
use crate::entry::{Origin, whole_record};
use crate::ids::{Generation, Slot};

/// Builds a [`Message`] for the application's own tests.
///
/// ```
/// # use pulsar_core::Message;
/// let message = Message::builder().key("alice").property("region", "eu").payload("hello").build();
/// assert_eq!((message.key(), message.property("region")), (Some("alice"), Some("eu")));
/// assert_eq!(message.payload(), b"hello");
/// ```
#[derive(Clone, Debug, Default)]
pub struct MessageBuilder {
    metadata: wire::MessageMetadata,
    payload: Vec<u8>,
    topic: Option<TopicName>,
    position: pulsar_proto::Position,
    redelivery_count: u32,
    schema: Option<Arc<SchemaInfo>>,
}

impl MessageBuilder {
    setters! {
        /// The default is empty.
        payload(payload: impl Into<Vec<u8>>) => payload = payload.into();
        /// The default is `persistent://public/default/test`.
        topic(topic: TopicName) => topic = Some(topic);
        /// Takes the id's ledger and entry. The partition comes from the topic.
        id(id: &MessageId) => position = id.position();
        /// The default is 0.
        redelivery_count(count: u32) => redelivery_count = count;
        /// The schema that the payload is written with.
        schema(schema: SchemaInfo) => schema = Some(Arc::new(schema));
    }

    /// Makes the value null.
    #[must_use]
    pub fn null_value(self) -> Self {
        self.edit(|metadata| metadata.null_value = Some(true))
    }

    /// A key of text.
    #[must_use]
    pub fn key(self, key: &str) -> Self {
        self.edit(|metadata| {
            (metadata.partition_key, metadata.partition_key_b64_encoded) = (Some(key.into()), None)
        })
    }

    /// A key of bytes.
    #[must_use]
    pub fn key_bytes(self, key: &[u8]) -> Self {
        let text = base64::engine::general_purpose::STANDARD.encode(key);
        self.key(&text).edit(|metadata| metadata.partition_key_b64_encoded = Some(true))
    }

    /// An ordering key.
    #[must_use]
    pub fn ordering_key(self, key: &[u8]) -> Self {
        self.edit(|metadata| metadata.ordering_key = Some(key.into()))
    }

    /// Adds a property.
    #[must_use]
    pub fn property(self, name: &str, value: &str) -> Self {
        self.edit(|metadata| metadata.properties.push(wire::KeyValue::new(name, value)))
    }

    /// In epoch milliseconds.
    #[must_use]
    pub fn publish_time(self, time: u64) -> Self {
        self.edit(|metadata| metadata.publish_time = time)
    }

    /// In epoch milliseconds.
    #[must_use]
    pub fn event_time(self, time: u64) -> Self {
        self.edit(|metadata| metadata.event_time = Some(time))
    }

    /// The producer's name, and the message's number among its messages.
    #[must_use]
    pub fn producer(self, name: &str, sequence_id: u64) -> Self {
        self.edit(|metadata| (metadata.producer_name, metadata.sequence_id) = (name.into(), sequence_id))
    }

    /// The id of a schema in a registry outside Pulsar.
    #[must_use]
    pub fn schema_id(self, id: &[u8]) -> Self {
        self.edit(|metadata| metadata.schema_id = Some([&[0xff], id].concat()))
    }

    /// The message.
    pub fn build(self) -> Message {
        let mut bytes = Vec::new();
        frame::write_entry(&mut bytes, &self.metadata, &self.payload);
        let layout = EntryLayout::scan(&bytes).expect("prost wrote it");
        let topic = self.topic.unwrap_or_else(|| "test".parse().expect("it is a valid name"));
        let record = whole_record(&layout.metadata, layout.payload(&bytes));
        let entry = OpenEntry {
            origin: Arc::new(Origin::new(topic, Arc::default())),
            delivery: Delivery {
                consumer: ConsumerId(0),
                slot: Slot(0),
                generation: Generation::default(),
                position: self.position,
                serial: 0,
                behind_chunks: false,
                ticket: Default::default(),
            },
            first_chunk: None,
            layout,
            head: None,
            data: bytes.into(),
            batch_size: None,
            schema: self.schema,
            encryption: None,
            repaired: Default::default(),
        };
        Message { entry: Arc::new(entry), record, index: 0, redelivery_count: self.redelivery_count }
    }

    fn edit(mut self, edit: impl FnOnce(&mut wire::MessageMetadata)) -> Self {
        edit(&mut self.metadata);
        self
    }
}
