//! What is to be given back to a Shared or Key_Shared broker, and what has been.

use std::collections::VecDeque;

use pulsar_proto::Position;

use crate::Time;

/// What was given back may go to another consumer and never return, so only this many entries are remembered.
const MAX_GIVEN_BACK: usize = 65_536;

#[derive(Debug, Default)]
pub(in crate::consumer::partition) struct ById {
    pub due: Vec<Position>,
    /// When to give back the chunks of deferred messages.
    pub chunks_at: Option<Time>,
    given_back: VecDeque<Position>,
}

impl ById {
    /// Notes that these are given back, and returns those that now have to be forgotten.
    pub fn remember(
        &mut self,
        entries: &[Position],
        is_due: impl Fn(Position) -> bool,
    ) -> Vec<Position> {
        self.given_back.extend(entries);
        // Most have come back since, and would only fill the list.
        while self.given_back.front().is_some_and(|it| !is_due(*it)) {
            self.given_back.pop_front();
        }
        let excess = self.given_back.len().saturating_sub(MAX_GIVEN_BACK);
        self.given_back.drain(..excess).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_listed_only_while_they_are_due_and_up_to_a_limit() {
        let at = |entry| Position { ledger: 1, entry };
        let entries: Vec<Position> = (0..=MAX_GIVEN_BACK as i64).map(at).collect();
        let mut by_id = ById::default();
        assert_eq!(by_id.remember(&entries, |_| true), [at(0)]);
        assert_eq!(by_id.remember(&[at(-1)], |it| it == at(-1)), []);
        assert_eq!(by_id.given_back, [at(-1)]);
    }
}
