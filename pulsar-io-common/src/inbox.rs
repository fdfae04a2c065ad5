//! Where acks wait for the engine, so that an ack needs neither the engine's lock nor a system call.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pulsar_core::{AckToken, Settle, Ticket};

use crate::session::lock;

const MAX_RUNS: usize = 256;
const MAX_ACKS: usize = 4096;

#[derive(Debug)]
pub(crate) struct Inbox {
    /// The ticket after the last run, which an ack in order just counts up. Only the holder of the lock
    /// does anything else to it, and it publishes no other memory.
    next: AtomicU64,
    waiting: Mutex<Waiting>,
}

#[derive(Debug, Default)]
struct Waiting {
    /// Consecutive messages of a batch make one run.
    runs: Vec<AckToken>,
    /// Whether the last run reaches up to `next`.
    is_open: bool,
    acks: usize,
    /// Whether the pump has promised to come by.
    watched: bool,
    used: bool,
}

/// What the thread that added an ack must do.
pub(crate) enum Duty {
    Nothing,
    WakePump,
    Drain,
}

impl Inbox {
    pub fn new() -> Self {
        Self { next: AtomicU64::new(Ticket::NONE.0), waiting: Mutex::default() }
    }

    /// Takes the ack if its message follows the last one in the same batch.
    #[inline]
    pub fn extend(&self, message: &impl Settle) -> bool {
        let Ticket(ticket) = message.ticket();
        self.next.compare_exchange(ticket, ticket + 1, Relaxed, Relaxed).is_ok()
    }

    pub fn push(&self, token: AckToken) -> Duty {
        let mut waiting = lock(&self.waiting);
        self.end_run(&mut waiting, token.next_ticket());
        waiting.runs.push(token);
        (waiting.acks, waiting.used) = (waiting.acks + 1, true);
        if !std::mem::replace(&mut waiting.watched, true) {
            Duty::WakePump
        } else if waiting.runs.len() >= MAX_RUNS || waiting.acks >= MAX_ACKS {
            Duty::Drain
        } else {
            Duty::Nothing
        }
    }

    /// `empty` takes the place of the runs, so that both keep their allocations.
    #[inline]
    pub fn swap(&self, empty: &mut Vec<AckToken>) {
        let mut waiting = lock(&self.waiting);
        self.end_run(&mut waiting, Ticket::NONE);
        std::mem::swap(&mut waiting.runs, empty);
        waiting.acks = 0;
    }

    /// The pump's regular visit. Returns whether it must come again, as it must while acks keep coming.
    pub fn visit(&self) -> bool {
        let mut waiting = lock(&self.waiting);
        waiting.watched = std::mem::take(&mut waiting.used);
        waiting.watched
    }

    #[inline]
    fn end_run(&self, waiting: &mut Waiting, next: Ticket) {
        if !std::mem::replace(&mut waiting.is_open, next != Ticket::NONE) {
            return self.next.store(next.0, Relaxed);
        }
        let reached = Ticket(self.next.swap(next.0, Relaxed));
        waiting.acks += waiting.runs.last_mut().map_or(0, |run| run.extend_to(reached)) as usize;
    }
}
