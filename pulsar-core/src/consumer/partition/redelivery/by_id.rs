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
    /// The entries to give back now, and earlier ones that have to be forgotten for them.
    pub fn take_due(
        &mut self,
        is_due: impl Fn(Position) -> bool,
    ) -> (Vec<Position>, Vec<Position>) {
        let mut due = std::mem::take(&mut self.due);
        due.sort_unstable();
        due.dedup();
        self.given_back.extend(&due);
        // Most have come back since, and would only fill the list.
        while self.given_back.front().is_some_and(|it| !is_due(*it)) {
            self.given_back.pop_front();
        }
        let excess = self.given_back.len().saturating_sub(MAX_GIVEN_BACK);
        (due, self.given_back.drain(..excess).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_listed_only_while_they_are_due_and_up_to_a_limit() {
        let at = |entry| Position { ledger: 1, entry };
        let mut by_id = ById::default();
        by_id.due.extend((0..=MAX_GIVEN_BACK as i64).map(at));
        assert_eq!(by_id.take_due(|_| true).1, [at(0)]);
        by_id.due.extend([at(-1), at(-1)]);
        assert_eq!(by_id.take_due(|it| it == at(-1)), (vec![at(-1)], vec![]));
        assert_eq!(by_id.given_back, [at(-1)]);
    }
}
