//! Acks in order, which only count a [`Ticket`] up until the engine next does anything else.
//!
//! A driver's inbox gathers them in the same way outside the engine's lock. Either ends as one widened token.

use crate::{AckToken, Settle, Ticket, Time};

#[derive(Debug)]
pub(crate) struct AckRun {
    /// The ack that began it, which the consumer has had, and by when it must have those that follow.
    begun: Option<(AckToken, Time)>,
    next: Ticket,
}

impl AckRun {
    pub const NONE: Self = Self {
        begun: None,
        next: Ticket::NONE,
    };

    pub fn after(token: &AckToken, deadline: Time) -> Self {
        let next = token.next_ticket();
        let begun = (next != Ticket::NONE).then(|| (token.clone(), deadline));
        Self { begun, next }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.next != Ticket::NONE
    }

    /// Whether it takes the ack.
    #[inline]
    pub fn extend(&mut self, message: &impl Settle) -> bool {
        let follows = message.ticket() == self.next;
        if follows {
            self.next = message.to_token().next_ticket();
        }
        follows
    }

    /// A token for the acks that it has taken, if there are any.
    pub fn gathered(&self) -> Option<AckToken> {
        let mut token = self.begun.as_ref()?.0.clone();
        (token.extend_to(self.next) > 0).then_some(token)
    }

    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        let (token, deadline) = self.begun.as_ref()?;
        (token.next_ticket() != self.next).then_some(*deadline)
    }
}
