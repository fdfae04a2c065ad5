//! Notices that something has stayed as it is for a while.

use std::time::Duration;

use super::Time;

#[derive(Debug, Default)]
pub(crate) struct Vigil<T> {
    state: Option<T>,
    pauses_ended: usize,
    deadline: Option<Time>,
}

impl<T: PartialEq> Vigil<T> {
    /// Whether the next of the `pauses`, which are in seconds, has just ended. They begin anew whenever the state
    /// changes, and do not run while there is none.
    pub fn watch(&mut self, state: Option<T>, pauses: &[u64], now: Time) -> bool {
        let is_same = state == self.state;
        if is_same && !now.is_due(self.deadline) {
            return false;
        }
        self.pauses_ended = if is_same { self.pauses_ended + 1 } else { 0 };
        self.state = state;
        self.deadline = match (&self.state, pauses.get(self.pauses_ended)) {
            (Some(_), Some(pause)) => Some(now + Duration::from_secs(*pause)),
            _ => None,
        };
        is_same
    }

    #[inline]
    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pause_ends_once_and_a_change_begins_them_anew() {
        let pauses = [1, 2];
        let mut vigil = Vigil::default();
        let mut ends_at = |state, seconds: std::ops::Range<u64>| {
            let at = |second| Time::default() + Duration::from_secs(second);
            Vec::from_iter(seconds.filter(|second| vigil.watch(state, &pauses, at(*second))))
        };
        assert_eq!(ends_at(Some('a'), 0..10), [1, 3]);
        assert_eq!(ends_at(Some('b'), 10..12), [11]);
        assert!(ends_at(None, 12..20).is_empty());
        assert_eq!(ends_at(Some('b'), 20..30), [21, 23]);
    }
}
