//! A bounded set of positions that is small when they are consecutive.

use std::collections::BTreeMap;

use pulsar_proto::Position;

/// Past this many runs the lowest is forgotten. The cost is at worst a duplicate.
const MAX_RUNS: usize = 16_384;

#[derive(Debug, Default)]
pub(super) struct Ranges {
    /// From the first position of a run to its last.
    runs: BTreeMap<Position, Position>,
    has_forgotten: bool,
}

impl Ranges {
    #[inline]
    pub fn contains(&self, position: Position) -> bool {
        match self.runs.last_key_value() {
            Some((_, last)) if position <= *last => self
                .runs
                .range(..=position)
                .next_back()
                .is_some_and(|(_, last)| position <= *last),
            _ => false,
        }
    }

    pub fn insert(&mut self, position: Position) {
        if let Some(mut highest) = self.runs.last_entry()
            && highest.get().next() == position
        {
            *highest.get_mut() = position;
            return;
        }
        if self.contains(position) {
            return;
        }
        let last = self.runs.remove(&position.next()).unwrap_or(position);
        match self.runs.range_mut(..position).next_back() {
            Some((_, below)) if below.next() == position => *below = last,
            _ => _ = self.runs.insert(position, last),
        }
        if self.runs.len() > MAX_RUNS {
            self.runs.pop_first();
            self.has_forgotten = true;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Whether it has ever been past its limit.
    pub fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    /// Its positions from `first` on.
    pub fn from(&self, first: Position) -> impl Iterator<Item = Position> {
        let runs = self.runs.iter().filter(move |(_, last)| first <= **last);
        runs.flat_map(move |(start, last)| {
            std::iter::successors(Some(first.max(*start)), move |at| {
                (at < last).then(|| at.next())
            })
        })
    }

    /// Forgets the runs that end at or below `position`.
    pub fn forget_through(&mut self, position: Position) {
        while self
            .runs
            .first_key_value()
            .is_some_and(|(_, last)| *last <= position)
        {
            self.runs.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(entry: i64) -> Position {
        Position { ledger: 1, entry }
    }

    #[test]
    fn neighbours_merge_in_any_order() {
        let mut ranges = Ranges::default();
        for entry in [5, 1, 3, 2, 4, 3, 7] {
            ranges.insert(at(entry));
        }
        assert_eq!(ranges.runs.len(), 2);
        assert_eq!(
            (0..9)
                .filter(|entry| ranges.contains(at(*entry)))
                .collect::<Vec<_>>(),
            [1, 2, 3, 4, 5, 7]
        );
        assert!(!ranges.contains(Position {
            ledger: 2,
            entry: 3
        }));
    }

    #[test]
    fn the_lowest_runs_are_forgotten_first() {
        let mut ranges = Ranges::default();
        (0..=MAX_RUNS as i64).for_each(|run| ranges.insert(at(run * 2)));
        assert!(!ranges.contains(at(0)) && ranges.contains(at(2)));
    }
}
