//! When to ask an Exclusive or Failover broker for everything unacknowledged again.
//!
//! Such a broker cannot send one entry again. Nothing queued is dropped for a rewind: copies are hidden when
//! their turn comes.

use std::time::Duration;

use pulsar_proto::Position;

use crate::Time;

/// A rewind waits until the last one has got through to new messages, or has been quiet this long
/// beyond a few round trips. Otherwise a message that fails at once, again and again, would starve everything behind it.
const REWIND_PAUSE: Duration = Duration::from_millis(50);
/// A broker can lose a rewind to a read that was under way, so it is repeated while messages stay
/// due. They may also have expired, so it is not repeated for ever.
const REWIND_CHECKS: [Duration; 4] = [
    Duration::from_millis(500),
    Duration::from_secs(2),
    Duration::from_secs(8),
    Duration::from_secs(30),
];

#[derive(Debug, Default)]
pub(super) struct Rewinds {
    rewind: Option<Rewind>,
    /// The highest position received, and whether a rewind has yet to get past it.
    high_water: Option<Position>,
    replaying: bool,
    /// Whether that is a rewind of ours, and the entry that last followed a gap after one.
    is_own_replay: bool,
    after_gap: Option<Position>,
    last_activity: Time,
    /// Whether this attachment has been asked to rewind.
    pub has_rewound: bool,
}

#[derive(Clone, Copy, Debug)]
struct Rewind {
    at: Time,
    /// How often it has been sent without all due messages coming back.
    sent: usize,
}

impl Rewinds {
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        self.rewind.map(|rewind| rewind.at)
    }

    #[inline]
    pub fn handle_arrival(&mut self, position: Position, now: Time) {
        self.last_activity = now;
        if self.high_water < Some(position) {
            self.high_water = Some(position);
            self.replaying = false;
            self.is_own_replay = false;
        }
    }

    /// Everything is asked for again, and from `first` on it counts as new.
    pub fn start_over(&mut self, first: Option<Position>) {
        self.high_water = first.map(Position::previous).or(self.high_water);
        self.is_own_replay = true;
    }

    /// A broker discards the read that a rewind overtakes, and yet may go on behind it. So a gap before the
    /// first new entry is believed only when a second rewind shows the same.
    #[inline]
    pub fn doubts(&mut self, position: Position) -> bool {
        self.is_own_replay
            && self
                .high_water
                .is_some_and(|highest| position > highest.next())
            && self.after_gap.replace(position) != Some(position)
    }

    /// Whether an entry that was dropped for following a gap has yet to come again.
    pub fn awaits_gap(&self) -> bool {
        self.is_own_replay && self.after_gap > self.high_water
    }

    /// A new attachment begins at the subscription's cursor, which is as good as a rewind.
    pub fn handle_attached(&mut self, now: Time) {
        self.rewind = None;
        self.replaying = true;
        self.last_activity = now;
        self.is_own_replay = false;
        self.has_rewound = false;
    }

    /// Goes on as if a rewind had just been sent.
    pub fn check_rewind(&mut self, now: Time) {
        if self.rewind.is_none_or(|rewind| rewind.sent > 0) {
            self.rewind = Some(Rewind {
                at: now + REWIND_CHECKS[1],
                sent: 1,
            });
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.rewind.is_some_and(|rewind| rewind.sent == 0)
    }

    pub fn is_rewinding_in_vain(&self) -> bool {
        self.rewind
            .is_some_and(|rewind| rewind.sent == REWIND_CHECKS.len())
    }

    pub fn want_rewind(&mut self, at: Time) {
        let unsent = self.rewind.filter(|rewind| rewind.sent == 0);
        self.rewind = Some(Rewind {
            at: unsent.map_or(at, |rewind| rewind.at.min(at)),
            sent: 0,
        });
    }

    /// Whether to send the command now. `drained` is whether the broker has credit and nothing is queued.
    pub fn take_rewind(
        &mut self,
        now: Time,
        anything_due: bool,
        drained: bool,
        round_trip: Duration,
    ) -> bool {
        let Some(Rewind { sent, .. }) = self.rewind.filter(|rewind| now.has_reached(rewind.at))
        else {
            return false;
        };
        let quiet = drained && now.since(self.last_activity) >= REWIND_PAUSE + round_trip * 4;
        let may_send = if sent == 0 {
            quiet || !self.replaying
        } else {
            quiet || (drained && !self.replaying)
        };
        self.rewind = match (anything_due, may_send) {
            (false, _) => None,
            (true, false) => Some(Rewind {
                at: now
                    + if sent == 0 {
                        REWIND_PAUSE
                    } else {
                        REWIND_CHECKS[0]
                    },
                sent,
            }),
            (true, true) => REWIND_CHECKS.get(sent).map(|pause| Rewind {
                at: now + *pause,
                sent: sent + 1,
            }),
        };
        if anything_due && may_send {
            self.replaying = true;
            self.is_own_replay = true;
            self.last_activity = now;
            self.has_rewound = true;
        }
        anything_due && may_send
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Time {
        Time::default() + Duration::from_millis(millis)
    }

    #[test]
    fn a_rewind_waits_for_the_last_one_to_reach_new_messages() {
        let mut rewinds = Rewinds::default();
        let at = |entry| Position { ledger: 1, entry };
        rewinds.handle_arrival(at(9), ms(0));
        rewinds.want_rewind(ms(0));
        assert!(rewinds.take_rewind(ms(0), true, false, Duration::ZERO));
        rewinds.handle_arrival(at(1), ms(1));
        rewinds.want_rewind(ms(2));
        assert!(!rewinds.take_rewind(ms(2), true, true, Duration::ZERO));
        rewinds.handle_arrival(at(10), ms(50));
        assert!(rewinds.take_rewind(ms(52), true, false, Duration::ZERO));
    }
}
