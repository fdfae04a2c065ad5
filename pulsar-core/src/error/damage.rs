//! An entry that gives no messages.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use pulsar_proto::{MessageId, TopicName};

use crate::AckToken;
use crate::entry::Origin;

/// An entry that could not be turned into messages. It stays unacknowledged until its
/// [`ack_token`](Self::ack_token) is acknowledged, and a nack brings it back.
#[derive(Clone)]
pub struct Damage {
    pub(crate) topic: TopicName,
    pub(crate) id: MessageId,
    pub(crate) raw: Vec<Bytes>,
    pub(crate) token: AckToken,
    pub(crate) origin: Arc<Origin>,
}

impl Damage {
    /// The topic, with its partition suffix.
    pub fn topic(&self) -> &TopicName {
        &self.topic
    }

    /// The entry's id.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// The entry as the broker sent it, metadata included: one item, or one for each chunk that was kept.
    pub fn raw(&self) -> &[Bytes] {
        &self.raw
    }

    /// Acknowledging this discards the entry.
    pub fn ack_token(&self) -> AckToken {
        self.token.clone()
    }
}

/// Leaves out the bytes, which may be many or secret.
impl fmt::Debug for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Damage")
            .field("topic", &self.topic)
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
