//! The chunks of one message, as far as they have come.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use pulsar_proto::Position;

use super::{Arrival, Assembled, ChunkMemory};
use crate::entry::Chunks;
use crate::{Error, ErrorCode};

#[derive(Debug)]
pub(super) struct Group {
    pub uuid: Bytes,
    pub first: Position,
    pub positions: BTreeSet<Position>,
    pub seen: BTreeSet<u32>,
    pub count: u32,
    /// `None` in a husk.
    pub parts: Option<Parts>,
    /// Why fetching it again would not help.
    pub refused: Option<Error>,
    pub last_progress: Duration,
    /// Whether it has been reported or asked for again, and so has no deadline.
    pub resting: bool,
    /// Its last entry, once it is known to be stored whole and has to come again.
    pub refetched_through: Option<Position>,
    /// How far replays have got since its chunk 0.
    pub replayed_through: Position,
}

#[derive(Debug)]
pub(super) struct Parts {
    pub chunks: Vec<Bytes>,
    pub reserved: usize,
    pub bytes: usize,
}

impl Group {
    pub fn new(arrival: &Arrival<'_>) -> Self {
        Self {
            uuid: Bytes::copy_from_slice(arrival.uuid),
            first: arrival.position,
            positions: BTreeSet::new(),
            seen: BTreeSet::new(),
            count: arrival.chunk.count as u32,
            parts: None,
            refused: None,
            last_progress: arrival.time,
            resting: false,
            refetched_through: None,
            replayed_through: arrival.position,
        }
    }

    pub fn is_all_seen(&self) -> bool {
        self.seen.len() == self.count as usize
    }

    pub fn awaits_refetch(&self) -> bool {
        self.parts.is_none() && self.refused.is_none() && self.is_all_seen()
    }

    pub fn release(&mut self, memory: &mut ChunkMemory) -> Vec<Bytes> {
        let Some(parts) = self.parts.take() else {
            return Vec::new();
        };
        memory.messages -= 1;
        memory.bytes -= parts.reserved;
        memory.turned_away = 0;
        parts.chunks
    }

    pub fn take_chunks(&mut self, memory: &mut ChunkMemory) -> Chunks {
        Chunks {
            first: self.first,
            earlier: self.release(memory),
            has_first: self.seen.contains(&0),
            positions: self.positions.iter().copied().collect(),
        }
    }

    pub fn give_up(&mut self, memory: &mut ChunkMemory, why: &str) -> Assembled {
        self.resting = true;
        self.refetched_through = None;
        let message = format!(
            "it has {} of its {} chunks, and {why}",
            self.seen.len(),
            self.count
        );
        let cause = self
            .refused
            .clone()
            .unwrap_or_else(|| Error::new(ErrorCode::IncompleteChunks, message));
        let has_ends = self.seen.contains(&0) && self.seen.last() == Some(&(self.count - 1));
        Assembled::Incomplete {
            chunks: self.take_chunks(memory),
            cause,
            has_gap: has_ends && !self.is_all_seen(),
        }
    }
}
