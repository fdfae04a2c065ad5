//! Keeps what happens to a thousand topics at once from taking a thousand lines.

use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use pulsar_io_mio::{Error, ErrorCode, Notice};

/// How many notices of a kind get a line each, before the rest are counted.
const TOLD_IN_FULL: u32 = 3;
/// How often a count is told. A kind that is quiet for this long starts afresh.
const PERIOD: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Digest(Vec<Flurry>);

/// Notices of one kind that come close together.
#[derive(Debug)]
struct Flurry {
    kind: (Discriminant<Notice>, Option<ErrorCode>),
    told: u32,
    untold: u64,
    latest: Notice,
    period_ends: Instant,
}

impl Digest {
    /// Whether the notice is to have a line of its own. Otherwise it is counted.
    pub fn admits(&mut self, notice: &Notice, now: Instant) -> bool {
        self.forget_quiet(now);
        let kind = (discriminant(notice), notice.cause().map(Error::code));
        let Some(flurry) = self.0.iter_mut().find(|flurry| flurry.kind == kind) else {
            self.0.push(Flurry {
                kind,
                told: 1,
                untold: 0,
                latest: notice.clone(),
                period_ends: now + PERIOD,
            });
            return true;
        };
        if flurry.told < TOLD_IN_FULL {
            flurry.told += 1;
            return true;
        }
        flurry.untold += 1;
        flurry.latest = notice.clone();
        false
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.0
            .iter()
            .filter(|flurry| flurry.untold > 0)
            .map(|flurry| flurry.period_ends)
            .min()
    }

    /// The counts that are due, each with the last notice that it covers.
    pub fn take_due(&mut self, now: Instant) -> Vec<(u64, Notice)> {
        self.forget_quiet(now);
        let mut counts = Vec::new();
        for flurry in self.0.iter_mut().filter(|flurry| flurry.period_ends <= now) {
            flurry.period_ends = now + PERIOD;
            counts.push((std::mem::take(&mut flurry.untold), flurry.latest.clone()));
        }
        counts
    }

    pub fn take_rest(&mut self) -> Vec<(u64, Notice)> {
        self.take_due(Instant::now() + PERIOD)
    }

    fn forget_quiet(&mut self, now: Instant) {
        self.0
            .retain(|flurry| flurry.untold > 0 || flurry.period_ends > now);
    }
}
