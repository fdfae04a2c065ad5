//! Where acks wait for the engine, so that an ack needs neither the engine's lock nor a system call.

use pulsar_core::AckToken;

const MAX_RUNS: usize = 256;
const MAX_ACKS: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    /// Consecutive messages of a batch make one run.
    runs: Vec<AckToken>,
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
    #[inline]
    pub fn push(&mut self, token: AckToken) -> Duty {
        if !self.runs.last_mut().is_some_and(|run| run.absorb(&token)) {
            self.runs.push(token);
        }
        (self.acks, self.used) = (self.acks + 1, true);
        if !std::mem::replace(&mut self.watched, true) {
            Duty::WakePump
        } else if self.runs.len() >= MAX_RUNS || self.acks >= MAX_ACKS {
            Duty::Drain
        } else {
            Duty::Nothing
        }
    }

    /// `empty` takes the place of the runs, so that both keep their allocations.
    #[inline]
    pub fn swap(&mut self, empty: &mut Vec<AckToken>) {
        std::mem::swap(&mut self.runs, empty);
        self.acks = 0;
    }

    /// The pump's regular visit. Returns whether it must come again, as it must while acks keep coming.
    pub fn visit(&mut self) -> bool {
        self.watched = std::mem::take(&mut self.used);
        self.watched
    }
}
