//! Entries that wait for the application: a lane for each partition, served in turn.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use pulsar_proto::Position;
use pulsar_proto::framer::Block;

use crate::ConnectionId;
use crate::entry::Stored;
use crate::ids::Slot;
use crate::invariants::{Checked, ensure};

#[derive(Debug)]
pub(super) struct Queued {
    pub position: Position,
    pub stored: Stored,
    /// How many messages it holds.
    pub size: u32,
    /// How many of them it counts for in the window.
    pub weight: u64,
    pub broker_count: u32,
    pub ack_set: Vec<i64>,
    pub behind_chunks: bool,
    /// The read buffer that it keeps alive, unless it has memory of its own.
    pub pin: Option<Pin>,
    /// Memory of its own, this struct included.
    pub own_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pin {
    pub connection: ConnectionId,
    pub block: Block,
}

impl Queued {
    /// Whether it stands for a chunked message that could not be completed.
    #[inline]
    pub fn reports_chunks(&self) -> bool {
        self.stored.layout.is_err() && self.stored.chunks.is_some()
    }

    #[inline]
    pub fn publish_time(&self) -> Option<u64> {
        self.stored
            .layout
            .as_ref()
            .ok()
            .map(|layout| layout.metadata.publish_time)
    }

    /// What to acknowledge again if its position already is. A report of damage may name chunks that the acknowledged one did not.
    pub fn positions_to_repeat(&self) -> &[Position] {
        if self.stored.layout.is_ok() {
            self.positions()
        } else {
            std::slice::from_ref(&self.position)
        }
    }

    /// Every entry that an ack of it must name.
    pub fn positions(&self) -> &[Position] {
        self.stored
            .chunks
            .as_ref()
            .map_or(std::slice::from_ref(&self.position), |chunks| {
                &chunks.positions
            })
    }
}

/// What the lanes have in common: whose turn it is, and the memory that they keep alive.
#[derive(Debug, Default)]
pub(super) struct Queue {
    /// The lanes that have entries and are not held back.
    turns: VecDeque<Slot>,
    /// How many entries lie in each read buffer.
    pins: BTreeMap<(ConnectionId, u32), usize>,
    bytes: usize,
}

/// One partition's entries.
#[derive(Debug)]
pub(super) struct Lane {
    slot: Slot,
    entries: VecDeque<Queued>,
    /// Without the unused parts of pinned buffers.
    bytes: usize,
    /// Whether its first entry must wait, and with it the rest.
    held_back: bool,
    /// Whether some entry lies before the one ahead of it, as after a redelivery.
    is_shuffled: bool,
}

impl Queue {
    /// All memory that the entries keep alive.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The lane whose turn it is.
    #[inline]
    pub fn next_turn(&self) -> Option<Slot> {
        self.turns.front().copied()
    }

    pub fn check_invariants<'a>(&self, lanes: impl Iterator<Item = &'a Lane>) -> Checked {
        let mut recounted = Self::default();
        for lane in lanes {
            ensure(
                lane.bytes == lane.iter().map(used_bytes).sum(),
                "a lane's bytes are those of its entries",
            )?;
            for entry in lane.iter() {
                recounted.count(entry);
            }
            if !lane.entries.is_empty() && !lane.held_back {
                ensure(
                    self.turns.contains(&lane.slot),
                    "a lane with entries gets a turn",
                )?;
                recounted.turns.push_back(lane.slot);
            }
        }
        ensure(
            recounted.turns.len() == self.turns.len(),
            "only a lane with entries gets a turn, and only one",
        )?;
        ensure(
            recounted.bytes == self.bytes && recounted.pins == self.pins,
            "the queue's memory is that of its lanes",
        )
    }

    #[inline(always)]
    fn count(&mut self, entry: &Queued) {
        self.bytes += entry.own_bytes;
        if let Some(pin) = entry.pin {
            let users = self
                .pins
                .entry((pin.connection, pin.block.serial))
                .or_default();
            if *users == 0 {
                self.bytes += pin.block.size as usize;
            }
            *users += 1;
        }
    }

    #[inline(always)]
    fn uncount(&mut self, entry: &Queued) {
        self.bytes -= entry.own_bytes;
        if let Some(pin) = entry.pin
            && let Entry::Occupied(mut users) = self.pins.entry((pin.connection, pin.block.serial))
        {
            *users.get_mut() -= 1;
            if *users.get() == 0 {
                users.remove();
                self.bytes -= pin.block.size as usize;
            }
        }
    }
}

/// The fullest lane that can be dropped, and a lane that keeps an entry, which is the same if there is no other.
/// One entry that is ready always stays, so that the application makes progress, and one that is held back.
pub(super) fn lane_to_shed<'a>(
    lanes: impl Iterator<Item = &'a Lane> + Clone,
) -> Option<(Slot, Slot)> {
    [true, false].into_iter().find_map(|held_back| {
        let mut alike = lanes
            .clone()
            .filter(move |lane| lane.held_back == held_back && !lane.entries.is_empty());
        if alike.clone().map(|lane| lane.entries.len()).sum::<usize>() < 2 {
            return None;
        }
        let fullest = alike.clone().max_by_key(|lane| lane.bytes)?.slot;
        let spared = alike
            .find(|other| other.slot != fullest)
            .map_or(fullest, |other| other.slot);
        Some((fullest, spared))
    })
}

impl Lane {
    pub fn new(slot: Slot) -> Self {
        Self {
            slot,
            entries: VecDeque::new(),
            bytes: 0,
            held_back: false,
            is_shuffled: false,
        }
    }

    #[inline]
    pub fn front(&self) -> Option<&Queued> {
        self.entries.front()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Queued> {
        self.entries.iter()
    }

    /// The position of some entry that does not lie beyond `end`, or else of the first.
    #[inline]
    pub fn first_within(&self, end: Option<Position>) -> Option<Position> {
        let mut positions = self.iter().map(|entry| entry.position);
        let first = positions.next()?;
        let end = end.filter(|end| self.is_shuffled && first > *end);
        end.and_then(|end| positions.find(|position| *position <= end))
            .or(Some(first))
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_held_back(&self) -> bool {
        self.held_back
    }

    #[inline(always)]
    pub fn push(&mut self, queue: &mut Queue, entry: Queued) {
        queue.count(&entry);
        if self.entries.is_empty() && !self.held_back {
            queue.turns.push_back(self.slot);
        }
        self.bytes += used_bytes(&entry);
        self.is_shuffled = self
            .entries
            .back()
            .is_some_and(|back| self.is_shuffled || entry.position < back.position);
        self.entries.push_back(entry);
    }

    /// Takes this lane's turn, and drops its first entry. `take` has what it needs of the entry where that lies,
    /// since it is large.
    #[inline(always)]
    pub fn pop<T>(&mut self, queue: &mut Queue, take: impl FnOnce(&mut Queued) -> T) -> Option<T> {
        queue.turns.pop_front();
        if self.entries.len() > 1 {
            queue.turns.push_back(self.slot);
        }
        let entry = self.entries.front_mut()?;
        self.bytes -= used_bytes(entry);
        queue.uncount(entry);
        let taken = take(entry);
        self.entries.pop_front();
        Some(taken)
    }

    /// The lane gets no turn until it is released.
    pub fn hold_back(&mut self, queue: &mut Queue) {
        self.held_back = true;
        if let Some(at) = queue.turns.iter().position(|slot| *slot == self.slot) {
            queue.turns.remove(at);
        }
    }

    pub fn release(&mut self, queue: &mut Queue) {
        if self.held_back && !self.entries.is_empty() {
            queue.turns.push_back(self.slot);
        }
        self.held_back = false;
    }

    /// Drops the entries that are not wanted, and returns their weight.
    pub fn retain(&mut self, queue: &mut Queue, mut is_wanted: impl FnMut(&Queued) -> bool) -> u64 {
        if !self.entries.is_empty() {
            queue.turns.retain(|slot| *slot != self.slot);
        }
        self.bytes = 0;
        let mut dropped = 0;
        for entry in std::mem::take(&mut self.entries) {
            queue.uncount(&entry);
            if is_wanted(&entry) {
                self.push(queue, entry);
            } else {
                dropped += entry.weight;
            }
        }
        dropped
    }

    /// Drops the entries, and returns their weight.
    pub fn clear(&mut self, queue: &mut Queue, mut keep_first: bool) -> u64 {
        let dropped = self.retain(queue, |_| std::mem::take(&mut keep_first));
        self.held_back &= !self.entries.is_empty();
        dropped
    }
}

fn used_bytes(entry: &Queued) -> usize {
    entry.own_bytes + entry.pin.map_or(0, |_| entry.stored.raw.len())
}
