//! What an ack or a nack needs to know of a message.

use pulsar_proto::Position;

use crate::ids::{Generation, Slot};
use crate::{ConsumerId, Damage, Message};

/// Stands for one delivery of a message, without keeping its payload alive.
///
/// It stays good across reconnects. A seek or a close makes it void, and it is then ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AckToken {
    pub(crate) delivery: Delivery,
    pub(crate) members: Members,
}

/// One handing out of one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Delivery {
    pub consumer: ConsumerId,
    pub slot: Slot,
    pub generation: Generation,
    pub position: Position,
    /// Tells this delivery from others of the same entry.
    pub serial: u32,
    /// Whether chunks of a message that comes later lie before this entry. A cumulative ack on the
    /// wire would lose that message.
    pub behind_chunks: bool,
}

/// A run of an entry's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Members {
    pub start: u32,
    pub end: u32,
}

impl Members {
    /// Whatever the delivery handed out, for an entry that was not split.
    pub const ALL: Self = Self { start: 0, end: u32::MAX };

    #[inline]
    pub fn one(index: u32) -> Self {
        Self { start: index, end: index + 1 }
    }
}

impl AckToken {
    /// The consumer that the message came from.
    #[doc(hidden)]
    #[inline]
    pub fn consumer(&self) -> ConsumerId {
        self.delivery.consumer
    }

    /// Widens this token over the next message of the same batch, if `next` is that.
    #[doc(hidden)]
    #[inline]
    pub fn absorb(&mut self, next: &Self) -> bool {
        let follows = self.members.end == next.members.start && self.delivery == next.delivery;
        if follows {
            self.members.end = next.members.end;
        }
        follows
    }
}

/// What can be acknowledged or nacked: a [`Message`], an [`AckToken`] or a [`Damage`].
pub trait Settle: sealed::Sealed {
    #[doc(hidden)]
    fn to_token(&self) -> AckToken;

    /// With the message at hand, its last nack need not fetch it again to dead-letter it.
    #[doc(hidden)]
    fn as_message(&self) -> Option<&Message> {
        None
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::AckToken {}
    impl Sealed for crate::Message {}
    impl Sealed for crate::Damage {}
}

impl Settle for AckToken {
    #[inline]
    fn to_token(&self) -> AckToken {
        self.clone()
    }
}

impl Settle for Damage {
    fn to_token(&self) -> AckToken {
        self.token.clone()
    }
}

impl Settle for Message {
    #[inline]
    fn to_token(&self) -> AckToken {
        self.ack_token()
    }

    fn as_message(&self) -> Option<&Message> {
        Some(self)
    }
}
