//! An ordered map that is quick for its highest position.
//!
//! Most entries are acknowledged before the next is handed out, and so never enter the tree.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use pulsar_proto::Position;

#[derive(Debug)]
pub(super) struct PositionMap<V> {
    tree: BTreeMap<Position, V>,
    /// Lies above everything in the tree.
    top: Option<(Position, V)>,
}

impl<V> Default for PositionMap<V> {
    fn default() -> Self {
        Self {
            tree: BTreeMap::new(),
            top: None,
        }
    }
}

impl<V> PositionMap<V> {
    #[inline]
    pub fn get(&self, position: &Position) -> Option<&V> {
        match &self.top {
            Some((at, value)) if at == position => Some(value),
            _ => self.tree.get(position),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, position: &Position) -> Option<&mut V> {
        match &mut self.top {
            Some((at, value)) if at == position => Some(value),
            _ => self.tree.get_mut(position),
        }
    }

    pub fn contains_key(&self, position: &Position) -> bool {
        self.get(position).is_some()
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, position: Position, make: impl FnOnce() -> V) -> &mut V {
        if let Some((at, value)) = self.top.take_if(|(at, _)| *at < position) {
            self.tree.insert(at, value);
        }
        let is_top = match &self.top {
            Some((at, _)) => *at == position,
            None => self
                .tree
                .last_key_value()
                .is_none_or(|(last, _)| *last < position),
        };
        if is_top {
            &mut self.top.get_or_insert_with(|| (position, make())).1
        } else {
            self.tree.entry(position).or_insert_with(make)
        }
    }

    #[inline]
    pub fn remove(&mut self, position: &Position) -> Option<V> {
        match self.top.take_if(|(at, _)| at == position) {
            Some((_, value)) => Some(value),
            None => self.tree.remove(position),
        }
    }

    pub fn range(
        &self,
        range: impl RangeBounds<Position>,
    ) -> impl Iterator<Item = (&Position, &V)> {
        let top = self.top.as_ref().filter(|(at, _)| range.contains(at));
        self.tree
            .range(range)
            .chain(top.map(|(at, value)| (at, value)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Position, &V)> {
        self.range(..)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.tree
            .values_mut()
            .chain(self.top.as_mut().map(|(_, value)| value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_an_ordered_map_after_every_short_sequence_of_changes() {
        let at = |entry| Position { ledger: 1, entry };
        for sequence in 0..6_i64.pow(5) {
            let (mut map, mut plain) = (PositionMap::default(), BTreeMap::new());
            for step in 0..5 {
                let change = sequence / 6_i64.pow(step) % 6;
                let position = at(change % 3);
                if change < 3 {
                    assert_eq!(
                        map.get_or_insert_with(position, || step),
                        plain.entry(position).or_insert(step)
                    )
                } else {
                    assert_eq!(map.remove(&position), plain.remove(&position))
                }
                assert!(map.iter().eq(&plain) && map.range(..at(2)).eq(plain.range(..at(2))));
                assert!(
                    (0..3)
                        .map(at)
                        .all(|position| map.get(&position) == plain.get(&position))
                );
            }
        }
    }
}
