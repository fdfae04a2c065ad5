//! Where one message stands with one consumer that has been handed it.

use std::time::Duration;

use crate::sim::scenario::Settings;

#[derive(Debug)]
pub(super) struct Standing {
    pub state: State,
    pub ordinal: u32,
    /// Of the deliveries before the current one, how many have surely failed and how many may have.
    pub failures: (u32, u32),
    pub asked_for_retry: bool,
    /// Whether an ack of an earlier delivery may have settled this one.
    pub is_in_doubt: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum State {
    Held {
        since: Duration,
    },
    Returning {
        not_before: Duration,
    },
    Forwarding,
    /// `in_reach` if a copy may already have left the engine, in an open entry or a batch in the making.
    /// `may_be_void` if the ack had no effect should such a copy come.
    Acked {
        attachment: u32,
        in_reach: bool,
        may_be_void: bool,
    },
}

impl Standing {
    pub fn new(state: State) -> Self {
        Self {
            state,
            ordinal: 0,
            failures: (0, 0),
            asked_for_retry: false,
            is_in_doubt: false,
        }
    }

    /// Whether nothing is to come back.
    pub fn is_at_rest(&self) -> bool {
        !matches!(self.state, State::Returning { .. })
    }

    /// How often it may have failed here. A request for a retry uses up the deliveries that the copy has had.
    pub fn most_failures(&self, retries: u32) -> u32 {
        let may_have_timed_out = matches!(self.state, State::Held { .. } | State::Acked { .. });
        let failures = self.failures.1 + u32::from(may_have_timed_out);
        if self.asked_for_retry {
            failures.max(retries + 1)
        } else {
            failures
        }
    }

    /// When the ack timeout may strike the current delivery.
    pub fn timeout(&self, settings: &Settings) -> Option<Duration> {
        let State::Held { since } = self.state else {
            return None;
        };
        Some(since + settings.ack_timeout?)
    }

    pub fn earliest_return(&self, settings: &Settings) -> Option<Duration> {
        match self.state {
            State::Held { .. } => Some(self.timeout(settings)? + settings.ack_timeout_delay),
            State::Returning { not_before } => Some(not_before),
            State::Forwarding => Some(Duration::ZERO),
            State::Acked { .. } => None,
        }
    }

    /// Ends a delivery in a way that is no failure, unless the ack timeout came first.
    pub fn withdraw(&mut self, settings: &Settings, now: Duration, to: State) {
        self.failures.1 += u32::from(self.timeout(settings).is_some_and(|timeout| timeout <= now));
        self.state = to;
    }
}
