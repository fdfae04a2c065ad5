//! Entries that wait for the application: a lane for each partition, served in turn.

use std::collections::{BTreeMap, VecDeque};

use pulsar_proto::Position;
use pulsar_proto::framer::Block;

use crate::ConnectionId;
use crate::entry::Stored;
use crate::ids::Slot;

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

    /// What to acknowledge again if its position already is. A report of damage may name chunks that the acknowledged one did not.
    pub fn positions_to_repeat(&self) -> &[Position] {
        if self.stored.layout.is_ok() { self.positions() } else { std::slice::from_ref(&self.position) }
    }

    /// Every entry that an ack of it must name.
    pub fn positions(&self) -> &[Position] {
        self.stored.chunks.as_ref().map_or(std::slice::from_ref(&self.position), |chunks| &chunks.positions)
    }
}

#[derive(Debug, Default)]
struct Lane {
    entries: VecDeque<Queued>,
    /// Without the unused parts of pinned buffers.
    bytes: usize,
    /// Whether its first entry must wait, and with it the rest.
    held_back: bool,
    /// Whether some entry lies before the one ahead of it, as after a redelivery.
    is_shuffled: bool,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    lanes: Vec<Lane>,
    /// The lanes that have entries and are not held back.
    ready: VecDeque<Slot>,
    pins: BTreeMap<(ConnectionId, u32), usize>,
    bytes: usize,
}

impl Queue {
    pub fn add_lane(&mut self, slot: Slot) {
        self.lanes.resize_with(self.lanes.len().max(slot.index() + 1), Lane::default);
    }

    /// All memory that the entries keep alive.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The lane whose turn it is.
    #[inline]
    pub fn next_lane(&self) -> Option<Slot> {
        self.ready.front().copied()
    }

    #[inline]
    pub fn front(&self, slot: Slot) -> Option<&Queued> {
        self.lanes[slot.index()].entries.front()
    }

    pub fn lane(&self, slot: Slot) -> impl ExactSizeIterator<Item = &Queued> {
        self.lanes[slot.index()].entries.iter()
    }

    /// The position of some entry that does not lie beyond `end`, or else of the first.
    #[inline]
    pub fn first_within(&self, slot: Slot, end: Option<Position>) -> Option<Position> {
        let lane = &self.lanes[slot.index()];
        let mut positions = lane.entries.iter().map(|entry| entry.position);
        let first = positions.next()?;
        let end = end.filter(|end| lane.is_shuffled && first > *end);
        end.and_then(|end| positions.find(|position| *position <= end)).or(Some(first))
    }

    pub fn lane_bytes(&self, slot: Slot) -> usize {
        self.lanes[slot.index()].bytes
    }

    pub fn is_held_back(&self, slot: Slot) -> bool {
        self.lanes[slot.index()].held_back
    }

    /// The fullest lane that can be dropped, and a lane that keeps an entry, which is the same if there is
    /// no other. One entry that is ready always stays, so that the application makes progress, and one that
    /// is held back.
    pub fn lane_to_shed(&self) -> Option<(Slot, Slot)> {
        [true, false].into_iter().find_map(|held_back| {
            let lanes = (0..).map(Slot).zip(&self.lanes);
            let mut lanes = lanes.filter(|(_, lane)| lane.held_back == held_back && !lane.entries.is_empty());
            let entries: usize = lanes.clone().map(|(_, lane)| lane.entries.len()).sum();
            let (slot, _) = lanes.clone().max_by_key(|(_, lane)| lane.bytes).filter(|_| entries > 1)?;
            Some((slot, lanes.find(|(other, _)| *other != slot).map_or(slot, |(other, _)| other)))
        })
    }

    #[inline(always)]
    pub fn push(&mut self, slot: Slot, entry: Queued) {
        if let Some(pin) = entry.pin {
            let users = self.pins.entry((pin.connection, pin.block.serial)).or_default();
            self.bytes += if *users == 0 { pin.block.size as usize } else { 0 };
            *users += 1;
        }
        let lane = &mut self.lanes[slot.index()];
        if lane.entries.is_empty() && !lane.held_back {
            self.ready.push_back(slot);
        }
        self.bytes += entry.own_bytes;
        lane.bytes += used_bytes(&entry);
        lane.is_shuffled =
            lane.entries.back().is_some_and(|back| lane.is_shuffled || entry.position < back.position);
        lane.entries.push_back(entry);
    }

    /// Drops the first entry of the [next lane](Self::next_lane), which then goes to the back. `take` has
    /// what it needs of the entry where that lies, since it is large.
    #[inline(always)]
    pub fn pop<T>(&mut self, take: impl FnOnce(&mut Queued) -> T) -> Option<T> {
        let slot = self.ready.pop_front()?;
        if self.lanes[slot.index()].entries.len() > 1 {
            self.ready.push_back(slot);
        }
        let entries = self.uncount_front(slot)?;
        let taken = entries.front_mut().map(take);
        entries.pop_front();
        taken
    }

    /// Holds back the [next lane](Self::next_lane) until it is released.
    pub fn hold_back(&mut self) {
        if let Some(slot) = self.ready.pop_front() {
            self.lanes[slot.index()].held_back = true;
        }
    }

    /// Holds back a lane that was just dropped, as its next entry would be again.
    pub fn hold_back_empty(&mut self, slot: Slot) {
        let lane = &mut self.lanes[slot.index()];
        lane.held_back |= lane.entries.is_empty();
    }

    pub fn release(&mut self, slot: Slot) {
        let lane = &mut self.lanes[slot.index()];
        if std::mem::take(&mut lane.held_back) && !lane.entries.is_empty() {
            self.ready.push_back(slot);
        }
    }

    /// Drops the entries of a lane that are not wanted, and returns their weight.
    pub fn retain(&mut self, slot: Slot, mut is_wanted: impl FnMut(&Queued) -> bool) -> u64 {
        let entries: Vec<_> = std::iter::from_fn(|| self.take_front(slot)).collect();
        self.ready.retain(|ready| *ready != slot);
        let (kept, dropped): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| is_wanted(entry));
        kept.into_iter().for_each(|entry| self.push(slot, entry));
        dropped.iter().map(|entry| entry.weight).sum()
    }

    /// Drops a lane's entries, and returns their weight.
    pub fn clear(&mut self, slot: Slot, keep_first: bool) -> u64 {
        if self.front(slot).is_some() {
            self.ready.retain(|ready| *ready != slot);
        }
        let first = keep_first.then(|| self.take_front(slot)).flatten();
        let weight = std::iter::from_fn(|| self.take_front(slot)).map(|entry| entry.weight).sum();
        let held_back = first.is_some() && self.is_held_back(slot);
        self.lanes[slot.index()] = Lane { held_back, ..Lane::default() };
        first.into_iter().for_each(|entry| self.push(slot, entry));
        weight
    }

    fn take_front(&mut self, slot: Slot) -> Option<Queued> {
        self.uncount_front(slot)?.pop_front()
    }

    /// Gives the entries of a lane whose first is about to leave.
    #[inline(always)]
    fn uncount_front(&mut self, slot: Slot) -> Option<&mut VecDeque<Queued>> {
        let lane = &mut self.lanes[slot.index()];
        let entry = lane.entries.front()?;
        lane.bytes -= used_bytes(entry);
        self.bytes -= entry.own_bytes;
        if let Some(pin) = entry.pin
            && let std::collections::btree_map::Entry::Occupied(mut users) =
                self.pins.entry((pin.connection, pin.block.serial))
        {
            *users.get_mut() -= 1;
            if *users.get() == 0 {
                users.remove();
                self.bytes -= pin.block.size as usize;
            }
        }
        Some(&mut lane.entries)
    }
}

fn used_bytes(entry: &Queued) -> usize {
    entry.own_bytes + entry.pin.map_or(0, |_| entry.stored.raw.len())
}
