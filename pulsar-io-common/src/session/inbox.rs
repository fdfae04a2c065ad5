//! Where acks wait for the engine, so that an ack needs neither the engine's lock nor a system call.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pulsar_core::{AckToken, Settle, Ticket};

use crate::session::lock;

const MAX_RUNS: usize = 256;
const MAX_ACKS: usize = 4096;
/// So that threads which walk different entries neither end each other's runs nor share a cache line.
const LANES: usize = 8;

#[derive(Debug)]
pub(crate) struct Inbox {
    lanes: [AckCounter; LANES],
    waiting: Mutex<Waiting>,
}

/// The ticket after an open run, which an ack in order just counts up. Only the holder of the lock does
/// anything else to it, and it publishes no other memory.
#[derive(Debug)]
#[repr(align(64))]
struct AckCounter(AtomicU64);

#[derive(Debug, Default)]
struct Waiting {
    /// Acks of one entry that come in order make one run.
    runs: Vec<AckToken>,
    /// A bit for each lane with an open run, and which run that is.
    open_lanes: u8,
    open_runs: [usize; LANES],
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
        Self {
            lanes: [const { AckCounter(AtomicU64::new(Ticket::NONE.0)) }; LANES],
            waiting: Mutex::default(),
        }
    }

    /// Takes the ack if its message follows on an open run.
    #[inline]
    pub fn extend(&self, message: &impl Settle) -> bool {
        let Ticket(ticket) = message.ticket();
        let AckCounter(next) = &self.lanes[message.to_token().entry_hash() % LANES];
        // Even a swap that fails would take the cache line.
        next.load(Relaxed) == ticket
            && next
                .compare_exchange(ticket, ticket + 1, Relaxed, Relaxed)
                .is_ok()
    }

    pub fn push(&self, token: AckToken) -> Duty {
        let mut waiting = lock(&self.waiting);
        let (lane, next) = (token.entry_hash() % LANES, token.next_ticket());
        if next != Ticket::NONE {
            self.end_run(&mut waiting, lane);
            self.lanes[lane].0.store(next.0, Relaxed);
            waiting.open_runs[lane] = waiting.runs.len();
            waiting.open_lanes |= 1 << lane;
        }
        waiting.runs.push(token);
        waiting.acks += 1;
        waiting.used = true;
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
        while waiting.open_lanes != 0 {
            let lane = waiting.open_lanes.trailing_zeros() as usize;
            self.end_run(&mut waiting, lane);
        }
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
    fn end_run(&self, waiting: &mut Waiting, lane: usize) {
        if waiting.open_lanes & 1 << lane != 0 {
            waiting.open_lanes ^= 1 << lane;
            let reached = Ticket(self.lanes[lane].0.swap(Ticket::NONE.0, Relaxed));
            waiting.acks += waiting.runs[waiting.open_runs[lane]].extend_to(reached) as usize;
        }
    }
}
