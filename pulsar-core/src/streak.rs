//! Acks of a batch in order, counted now and applied before the engine does anything else.
//!
//! A streak begins only where each further ack would change nothing but counts: every later member is
//! held, and the batch's ack set is already due to be sent. It stops short of the last member, whose
//! ack settles the entry.

use crate::AckToken;
use crate::ids::{ConsumerId, Slot};
use crate::message::{Members, Ticket};

#[derive(Debug)]
pub(crate) struct Streak {
    /// Covers no member at first.
    counted: AckToken,
    next: Ticket,
    last_member: u32,
}

impl Streak {
    pub fn after(token: &AckToken, size: u32) -> Self {
        let members = Members {
            start: token.members.end,
            end: token.members.end,
        };
        Self {
            counted: AckToken {
                delivery: token.delivery,
                members,
            },
            next: token.next_ticket(),
            last_member: size - 1,
        }
    }

    /// Whether it takes the ack.
    #[inline]
    pub fn extend(&mut self, ticket: Ticket, members: Members) -> bool {
        let follows = ticket == self.next && members.end <= self.last_member;
        if follows {
            self.next.0 += u64::from(members.end - members.start);
            self.counted.members.end = members.end;
        }
        follows
    }

    pub fn count_in(&self, consumer: ConsumerId, slot: Slot) -> u64 {
        let AckToken { delivery, members } = &self.counted;
        if (delivery.consumer, delivery.slot) == (consumer, slot) {
            (members.end - members.start).into()
        } else {
            0
        }
    }

    pub fn into_token(self) -> Option<AckToken> {
        Some(self.counted).filter(|token| token.members.start < token.members.end)
    }
}
