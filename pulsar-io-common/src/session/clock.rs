//! The real clocks, as the engine's [`Time`].

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use pulsar_core::Time;

#[derive(Debug)]
pub(crate) struct Clock {
    start: Instant,
    /// The wall clock at `start`, in nanoseconds. Keeping it spares a second clock read for each entry.
    epoch_at_start: AtomicU64,
}

impl Clock {
    pub fn new() -> Self {
        let clock = Self {
            start: Instant::now(),
            epoch_at_start: AtomicU64::new(0),
        };
        clock.synchronise();
        clock
    }

    #[inline]
    pub fn now(&self) -> Time {
        let elapsed = self.start.elapsed();
        Time::new(
            elapsed,
            Duration::from_nanos(self.epoch_at_start.load(Ordering::Relaxed)) + elapsed,
        )
    }

    /// Follows a wall clock that was set, or that ran on while the machine slept.
    pub fn synchronise(&self) {
        let at_start = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .saturating_sub(self.start.elapsed());
        self.epoch_at_start
            .store(at_start.as_nanos() as u64, Ordering::Relaxed);
    }

    /// `None` if it is too far off to name.
    pub fn instant(&self, time: Time) -> Option<Instant> {
        self.start.checked_add(time.monotonic())
    }
}
