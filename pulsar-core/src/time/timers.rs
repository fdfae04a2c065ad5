//! A table of deadlines.

use std::collections::{BTreeMap, BTreeSet};

use super::Time;

/// At most one deadline for each key.
#[derive(Debug)]
pub(crate) struct Timers<K> {
    by_key: BTreeMap<K, Time>,
    by_time: BTreeSet<(Time, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            by_time: BTreeSet::new(),
        }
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
        if self
            .by_key
            .get(&key)
            .is_none_or(|current| deadline < *current)
        {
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
        while let Some(&(_, key)) = self
            .by_time
            .first()
            .filter(|(deadline, _)| now.has_reached(*deadline))
        {
            self.cancel(key);
            due.push(key);
        }
        due
    }
}

/// The earliest of some deadlines.
#[inline(always)]
pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    let mut earliest = None;
    for deadline in deadlines {
        if deadline.is_some() && (earliest.is_none() || deadline < earliest) {
            earliest = deadline;
        }
    }
    earliest
}
