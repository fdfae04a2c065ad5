//! Time as a value, and the table of deadlines built on it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Add;
use std::time::Duration;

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
        Self { monotonic_nanos: nanos(monotonic), epoch_nanos: nanos(since_epoch) }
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
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

/// At most one deadline for each key.
#[derive(Debug)]
pub(crate) struct Timers<K> {
    by_key: BTreeMap<K, Time>,
    by_time: BTreeSet<(Time, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Ord + Copy> Timers<K> {
    pub fn set(&mut self, key: K, deadline: Time) {
        self.cancel(key);
        self.by_key.insert(key, deadline);
        self.by_time.insert((deadline, key));
    }

    /// Keeps an earlier deadline.
    pub fn set_by(&mut self, key: K, deadline: Time) {
        if self.by_key.get(&key).is_none_or(|current| deadline < *current) {
            self.set(key, deadline);
        }
    }

    pub fn cancel(&mut self, key: K) {
        if let Some(deadline) = self.by_key.remove(&key) {
            self.by_time.remove(&(deadline, key));
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.by_key.retain(|key, _| keep(key));
        self.by_time.retain(|(_, key)| keep(key));
    }

    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(deadline, _)| *deadline)
    }

    /// A key that its handler sets again waits for the next call, so no handler can loop.
    pub fn take_due(&mut self, now: Time) -> Vec<K> {
        let mut due = Vec::new();
        while let Some(&(_, key)) = self.by_time.first().filter(|(deadline, _)| now.has_reached(*deadline)) {
            self.cancel(key);
            due.push(key);
        }
        due
    }
}

/// The earliest of some deadlines.
pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    deadlines.into_iter().flatten().min()
}
