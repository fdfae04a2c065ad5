//! Entries of one message each that are on their first delivery, which is all that most ever need.

use std::collections::BTreeMap;

use pulsar_proto::Position;

use crate::run::Run;

#[derive(Debug, Default)]
pub(super) struct Runs {
    /// Each with the serial number of its delivery.
    by_last: BTreeMap<Position, (Run, u32)>,
}

impl Runs {
    pub fn iter(&self) -> impl Iterator<Item = Run> {
        self.by_last.values().map(|(run, _)| *run)
    }

    /// The lowest that has an entry of `run`, which may span ledgers.
    #[inline]
    pub fn find(&self, run: Run) -> Option<(Run, u32)> {
        let (_, &(found, serial)) = self.by_last.range(run.first..).next()?;
        (found.first <= run.last).then_some((found, serial))
    }

    #[inline]
    pub fn insert(&mut self, run: Run, serial: u32) {
        self.by_last.insert(run.last, (run, serial));
    }

    /// Takes out what [`find`](Self::find) gives, as far as it lies within `run`.
    #[inline]
    pub fn take(&mut self, run: Run) -> Option<(Run, u32)> {
        let (found, serial) = self.find(run)?;
        let (first, last) = (found.first.max(run.first), found.last.min(run.last));
        if last < found.last {
            let first = last.next();
            self.insert(Run { first, ..found }, serial);
        } else {
            self.by_last.remove(&found.last);
        }
        if found.first < first {
            let last = first.previous();
            self.insert(Run { last, ..found }, serial);
        }
        Some((Run { first, last }, serial))
    }
}
