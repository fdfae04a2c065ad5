//! A consumer's partitions. One that has been lent for a change is dirty until it has been reconciled.

use std::collections::{BTreeMap, VecDeque};

use pulsar_proto::TopicName;

use super::partition::Partition;
use super::window::Credit;
use crate::ids::Slot;
use crate::message::Delivery;

#[derive(Debug, Default)]
pub(super) struct Partitions {
    places: Vec<Place>,
    free: Vec<Slot>,
    by_topic: BTreeMap<TopicName, Slot>,
    dirty: VecDeque<Slot>,
}

#[derive(Debug)]
struct Place {
    partition: Option<Box<Partition>>,
    is_dirty: bool,
}

impl Partitions {
    #[inline]
    pub fn len(&self) -> usize {
        self.by_topic.len()
    }

    pub fn contains(&self, topic: &TopicName) -> bool {
        self.by_topic.contains_key(topic)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Partition> + Clone {
        self.by_topic.values().filter_map(|slot| self.get(*slot))
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Partition> {
        self.places.get(slot.index())?.partition.as_deref()
    }

    /// `None` if the delivery is void.
    #[inline]
    pub fn of(&self, delivery: &Delivery) -> Option<&Partition> {
        self.get(delivery.slot)
            .filter(|partition| partition.generation() == delivery.generation)
    }

    #[inline]
    pub fn change(&mut self, slot: Slot) -> Option<&mut Partition> {
        let place = self.places.get_mut(slot.index())?;
        if !place.is_dirty {
            place.is_dirty = true;
            self.dirty.push_back(slot);
        }
        place.partition.as_deref_mut()
    }

    /// `None` if the delivery is void.
    #[inline]
    pub fn change_for(&mut self, delivery: &Delivery) -> Option<&mut Partition> {
        self.change(delivery.slot)
            .filter(|partition| partition.generation() == delivery.generation)
    }

    pub fn change_all(&mut self, mut change: impl FnMut(&mut Partition)) {
        let slots: Vec<Slot> = self.by_topic.values().copied().collect();
        for slot in slots {
            if let Some(partition) = self.change(slot) {
                change(partition);
            }
        }
    }

    /// For shrinking shares, after which nothing is owed that was not before.
    pub fn credits_mut(&mut self) -> impl Iterator<Item = &mut Credit> {
        self.places
            .iter_mut()
            .filter_map(|place| place.partition.as_deref_mut())
            .map(Partition::credit_mut)
    }

    #[inline]
    pub fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// The caller has to reconcile it.
    #[inline]
    pub fn next_dirty(&mut self) -> Option<&mut Partition> {
        loop {
            let index = self.dirty.pop_front()?.index();
            self.places[index].is_dirty = false;
            if self.places[index].partition.is_some() {
                return self.places[index].partition.as_deref_mut();
            }
        }
    }

    pub fn add(&mut self, make: impl FnOnce(Slot) -> Partition) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.places.push(Place {
                partition: None,
                is_dirty: false,
            });
            Slot(self.places.len() as u32 - 1)
        });
        let partition = make(slot);
        self.by_topic.insert(partition.topic().clone(), slot);
        self.places[slot.index()].partition = Some(Box::new(partition));
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> Option<Box<Partition>> {
        let partition = self.places.get_mut(slot.index())?.partition.take()?;
        self.by_topic.remove(partition.topic());
        self.free.push(slot);
        Some(partition)
    }
}
