//! Time as a value.

mod timers;
mod timestamp;
mod vigil;

use std::ops::Add;
use std::time::Duration;

pub(crate) use self::timers::{Timers, earliest};
pub use self::timestamp::Timestamp;
pub(crate) use self::vigil::Vigil;

/// A moment, as the caller's clocks give it. The engine never reads a clock itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    monotonic_nanos: u64,
    epoch_nanos: u64,
}

impl Time {
    /// `monotonic` counts from any fixed start and drives every timer. `since_epoch` is the wall
    /// clock, which stamps what is published and is compared with times in messages.
    pub fn new(monotonic: Duration, since_epoch: Duration) -> Self {
        Self {
            monotonic_nanos: nanos(monotonic),
            epoch_nanos: nanos(since_epoch),
        }
    }

    /// The monotonic reading.
    pub fn monotonic(self) -> Duration {
        Duration::from_nanos(self.monotonic_nanos)
    }

    /// The wall clock, in milliseconds since the Unix epoch.
    pub fn epoch_millis(self) -> u64 {
        self.epoch_nanos / 1_000_000
    }

    /// How long after `earlier` this is, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.monotonic_nanos.saturating_sub(earlier.monotonic_nanos))
    }

    /// Whether the deadline has come, whatever the wall clock did meanwhile.
    pub fn has_reached(self, deadline: Self) -> bool {
        self.monotonic_nanos >= deadline.monotonic_nanos
    }

    /// Whether there is a deadline, and it has come.
    #[inline]
    pub(crate) fn is_due(self, deadline: Option<Self>) -> bool {
        deadline.is_some_and(|deadline| self.has_reached(deadline))
    }

    pub(crate) fn when_wall_clock_shows(self, epoch_millis: u64) -> Self {
        self + Duration::from_millis(epoch_millis.saturating_sub(self.epoch_millis()))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    /// Saturates, so that `Duration::MAX` means never.
    fn add(self, duration: Duration) -> Self {
        Self {
            monotonic_nanos: self.monotonic_nanos.saturating_add(nanos(duration)),
            epoch_nanos: self.epoch_nanos.saturating_add(nanos(duration)),
        }
    }
}

fn nanos(duration: Duration) -> u64 {
    duration
        .as_secs()
        .saturating_mul(1_000_000_000)
        .saturating_add(duration.subsec_nanos().into())
}
