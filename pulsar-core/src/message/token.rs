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
    /// Its first member's.
    pub ticket: Ticket,
}

/// A number for each message that an engine hands out. Those of a batch are consecutive, and there is a
/// gap after each entry, so one comparison shows whether an ack follows on the one before.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(pub u64);

impl Ticket {
    /// No message has it.
    pub const NONE: Self = Self(u64::MAX);

    /// Takes the tickets for an entry of this many messages, and returns the first.
    #[inline]
    pub(crate) fn issue(&mut self, messages: u32) -> Self {
        std::mem::replace(self, Self(self.0 + u64::from(messages) + 1))
    }

    #[inline]
    fn plus(self, members: u32) -> Self {
        Self(self.0 + u64::from(members))
    }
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

    /// The same for the messages of one entry, and different for entries handed out in a row.
    #[doc(hidden)]
    #[inline]
    pub fn entry_hash(&self) -> usize {
        self.delivery.serial.wrapping_add(self.delivery.slot.0) as usize
    }

    /// The ticket that follows it in its batch.
    #[doc(hidden)]
    #[inline]
    pub fn next_ticket(&self) -> Ticket {
        if self.members == Members::ALL { Ticket::NONE } else { self.delivery.ticket.plus(self.members.end) }
    }

    /// Widens it over the messages up to `next`, and returns how many those are.
    #[doc(hidden)]
    #[inline]
    pub fn extend_to(&mut self, next: Ticket) -> u32 {
        let end = (next.0 - self.delivery.ticket.0) as u32;
        end - std::mem::replace(&mut self.members.end, end)
    }
}

/// What can be acknowledged or nacked: a [`Message`], an [`AckToken`] or a [`Damage`].
pub trait Settle: sealed::Sealed {
    #[doc(hidden)]
    fn to_token(&self) -> AckToken;

    #[doc(hidden)]
    #[inline]
    fn ticket(&self) -> Ticket {
        let AckToken { delivery, members } = self.to_token();
        delivery.ticket.plus(members.start)
    }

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
