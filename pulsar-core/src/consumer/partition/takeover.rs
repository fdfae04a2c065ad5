//! The moments after a Failover broker has made this consumer the active one.
//!
//! Pulsar announces the choice and starts the first read, and only then begins to heed the consumer. Permits
//! that come in between are counted but start no read, and a rewind is ignored. On a busy broker a small
//! window is spent and granted again within that gap, and nothing more would ever be sent. The end of the
//! gap cannot be seen, so two later checks each send one more permit if the last grant may have met it.

use std::time::Duration;

use crate::Time;

const CHECKS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(5)];
/// A grant this long before the announcement may have crossed it.
const CROSSING: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(super) struct Takeover {
    announced: Time,
    checks_done: usize,
    holds_rewind: bool,
}

/// What to send at a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reminder {
    pub permit: bool,
    pub rewind: bool,
}

impl Takeover {
    pub fn new(now: Time, previous: Option<Self>) -> Self {
        Self {
            announced: now,
            checks_done: 0,
            holds_rewind: previous.is_some_and(|it| it.holds_rewind),
        }
    }

    pub fn next_check(&self) -> Option<Time> {
        CHECKS
            .get(self.checks_done)
            .map(|delay| self.announced + *delay)
    }

    /// Keeps a rewind that must not be lost for the first check, if that is yet to come. True if none was kept before.
    pub fn hold_rewind(&mut self) -> bool {
        self.checks_done == 0 && !std::mem::replace(&mut self.holds_rewind, true)
    }

    pub fn holds_rewind(&self) -> bool {
        self.holds_rewind
    }

    pub fn check(&mut self, now: Time, last_grant: Option<Time>, round_trip: Duration) -> Reminder {
        if !self.next_check().is_some_and(|due| now.has_reached(due)) {
            return Reminder::default();
        }
        let heeded_from = self.announced + CHECKS[self.checks_done] / 2;
        self.checks_done += 1;
        let is_in_doubt = |grant: Time| {
            (grant + CROSSING + round_trip).has_reached(self.announced)
                && !grant.has_reached(heeded_from)
        };
        Reminder {
            permit: last_grant.is_some_and(is_in_doubt),
            rewind: std::mem::take(&mut self.holds_rewind),
        }
    }
}
