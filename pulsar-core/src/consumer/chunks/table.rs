//! A partition's groups, in each order that they are asked for.
//!
//! Thousands of husks can stay for good, so no arrival or ack may have to look at all of them. A group is
//! taken out to be changed and then put back, which keeps the indexes true.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use pulsar_proto::Position;

use super::group::Group;
use crate::invariants::{Checked, ensure};

#[derive(Debug, Default)]
pub(super) struct Table {
    groups: BTreeMap<Bytes, Group>,
    /// Those that hold bytes, by their first entry.
    pub assembling: Index<Position>,
    /// The others, by their first entry.
    pub husks: Index<Position>,
    /// Those with a deadline, by their last progress.
    pub waiting: Index<Duration>,
    /// Those that have to come again, by their last entry.
    pub refetched: Index<Position>,
    /// The husks that lack chunks or were refused, by their last entry.
    pub given_up: Index<Position>,
}

/// Uuids in the order of a key.
#[derive(Debug)]
pub(super) struct Index<K>(BTreeSet<(K, Bytes)>);

impl Table {
    #[inline]
    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn get(&self, uuid: &[u8]) -> Option<&Group> {
        self.groups.get(uuid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.groups.values()
    }

    pub fn take(&mut self, uuid: &[u8]) -> Option<Group> {
        let group = self.groups.remove(uuid)?;
        self.list(&group, false);
        Some(group)
    }

    pub fn put(&mut self, group: Group) {
        self.list(&group, true);
        self.groups.insert(group.uuid.clone(), group);
    }

    pub fn edit<T>(&mut self, uuid: &[u8], change: impl FnOnce(&mut Group) -> T) -> Option<T> {
        let mut group = self.take(uuid)?;
        let result = change(&mut group);
        self.put(group);
        Some(result)
    }

    pub fn check_invariants(&self) -> Checked {
        let count =
            |is_counted: fn(&Group) -> bool| self.iter().filter(|group| is_counted(group)).count();
        ensure(
            self.assembling.0.len() == count(|group| group.parts.is_some()),
            "each group with bytes is listed once",
        )?;
        ensure(
            self.husks.0.len() == count(|group| group.parts.is_none()),
            "each group without bytes is listed once",
        )?;
        ensure(
            self.waiting.0.len() == count(|group| !group.resting),
            "each group that waits has a deadline",
        )?;
        ensure(
            count(|group| group.positions.is_empty()) == 0,
            "each group has an entry",
        )
    }

    fn list(&mut self, group: &Group, is_listed: bool) {
        let (uuid, is_husk) = (&group.uuid, group.parts.is_none());
        let last = group.positions.last().copied();
        self.assembling
            .set((!is_husk).then_some(group.first), uuid, is_listed);
        self.husks
            .set(is_husk.then_some(group.first), uuid, is_listed);
        self.waiting.set(
            (!group.resting).then_some(group.last_progress),
            uuid,
            is_listed,
        );
        self.refetched.set(group.refetched_through, uuid, is_listed);
        self.given_up.set(
            last.filter(|_| is_husk && !group.awaits_refetch()),
            uuid,
            is_listed,
        );
    }
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Copy + Ord> Index<K> {
    pub fn first(&self) -> Option<(K, Bytes)> {
        self.0.first().cloned()
    }

    pub fn last(&self) -> Option<(K, Bytes)> {
        self.0.last().cloned()
    }

    pub fn first_key(&self) -> Option<K> {
        self.0.first().map(|(key, _)| *key)
    }

    pub fn from(&self, least: K) -> impl Iterator<Item = &(K, Bytes)> {
        self.0.range((least, Bytes::new())..)
    }

    pub fn within(&self, keys: RangeInclusive<K>) -> impl Iterator<Item = &Bytes> {
        self.from(*keys.start())
            .take_while(move |(key, _)| key <= keys.end())
            .map(|(_, uuid)| uuid)
    }

    fn set(&mut self, key: Option<K>, uuid: &Bytes, is_listed: bool) {
        match key.map(|key| (key, uuid.clone())) {
            Some(item) if is_listed => _ = self.0.insert(item),
            Some(item) => _ = self.0.remove(&item),
            None => {}
        }
    }
}
