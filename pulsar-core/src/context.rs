//! What every consumer of an engine works with.

use crate::ack_run::AckRun;
use crate::event::Events;
use crate::ids::Slot;
use crate::message::Ticket;
use crate::net::Net;
use crate::time::Timers;
use crate::{ConsumerId, Time};

#[derive(Debug)]
pub(crate) struct Context {
    pub net: Net,
    pub timers: Timers<(ConsumerId, Timer)>,
    pub events: Events,
    pub next_ticket: Ticket,
    pub ack_run: AckRun,
    /// Consumers that the engine can drop.
    pub finished: Vec<ConsumerId>,
}

/// A timer may fire early or needlessly: each handler checks what is really due, and sets it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The deadline of the first subscribe, or of the close.
    Phase,
    Seek,
    Confirm,
    Acks,
    Discovery,
    Partition(Slot),
    Copies,
}

impl Context {
    #[inline]
    pub fn now(&self) -> Time {
        self.net.now
    }

    /// Makes the timer fire no later than `deadline`, if there is one.
    pub fn wake_by(
        &mut self,
        consumer: ConsumerId,
        timer: Timer,
        deadline: impl Into<Option<Time>>,
    ) {
        if let Some(deadline) = deadline.into() {
            self.timers.set_by((consumer, timer), deadline);
        }
    }
}
