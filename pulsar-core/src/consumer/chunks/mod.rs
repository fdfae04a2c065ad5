//! Puts a partition's chunked messages together.
//!
//! Chunks are grouped by their uuid, since producers interleave. A group that began with chunk 0 and
//! has had each next chunk keeps their bytes, and ends as a message. A new chunk 0 restarts it. Entries
//! that a resend made superfluous stay in the group, and are settled with the message.
//!
//! A group without bytes is a husk: there was no room for it, it lacks a chunk, or it expired. A husk
//! only collects positions. Once it has seen every chunk, the broker is asked for them again. If it
//! sees the last chunk without the others, or expires, it is reported as damage. It stays until its
//! message is assembled or acknowledged, because a cumulative ack must not pass its chunks.

mod group;
mod table;

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use pulsar_proto::Position;
use pulsar_proto::view::Chunk;

use self::group::{Group, Parts};
use self::table::Table;
use crate::config::Plan;
use crate::entry::Chunks;
use crate::invariants::{Checked, ensure};
use crate::{Error, ErrorCode};

const MAX_GROUPS: usize = 10_000;
pub(super) const MAX_CHUNKS: usize = 100_000;
/// Each chunk repeats the message's metadata, which its stated size leaves out.
const METADATA_ALLOWANCE: usize = 1 << 20;
const REMEMBERED_MESSAGES: usize = 64;

/// What the half-received messages of all partitions hold.
#[derive(Debug, Default)]
pub(super) struct ChunkMemory {
    messages: usize,
    /// How many found no room since any was last freed.
    pub turned_away: u32,
    /// By the sizes that the messages state, to which each is held.
    pub bytes: usize,
}

impl ChunkMemory {
    pub fn check_invariants<'a>(&self, assemblers: impl Iterator<Item = &'a Assembler>) -> Checked {
        let mut messages = 0;
        let mut bytes = 0;
        for assembler in assemblers {
            assembler.groups.check_invariants()?;
            for parts in assembler
                .groups
                .iter()
                .filter_map(|group| group.parts.as_ref())
            {
                messages += 1;
                bytes += parts.reserved;
            }
        }
        ensure(
            messages == self.messages && bytes == self.bytes,
            "chunk memory is what the groups have reserved",
        )
    }

    /// Whether the message that begins with this chunk can be admitted.
    pub fn has_room(&self, arrival: &Arrival<'_>, plan: &Plan) -> bool {
        self.messages < plan.max_pending_chunked
            && (self.messages == 0 || self.bytes + arrival.stated_size() <= plan.chunk_memory)
    }
}

pub(super) struct Arrival<'a> {
    pub position: Position,
    pub chunk: &'a Chunk,
    pub uuid: &'a [u8],
    pub raw: &'a Bytes,
    /// On the clock that stands while the broker has no credit.
    pub time: Duration,
}

impl Arrival<'_> {
    fn stated_size(&self) -> usize {
        (self.chunk.total_size.max(0) as usize).max(self.raw.len())
    }
}

#[derive(Debug)]
pub(super) enum Assembled {
    /// The chunk that just came completes it.
    Message(Chunks),
    /// Entries that repeat a message that is complete without them.
    Superfluous(Position),
    /// All of it is stored, and must be fetched again.
    Refetch(Vec<Position>),
    /// It cannot be completed, at least for now.
    Incomplete {
        chunks: Chunks,
        cause: Error,
        /// Whether it has its first and last chunks, and lacks some between.
        has_gap: bool,
    },
    SetAside(Error),
}

#[derive(Debug, Default)]
pub(super) struct Assembler {
    groups: Table,
    /// The uuids of the latest complete messages, with their entries up to the one that completed them.
    completed: VecDeque<(Vec<u8>, Vec<Position>)>,
    /// The latest last chunks that completed nothing, with their uuids.
    stray_ends: VecDeque<(Bytes, Position)>,
    /// Set when a group had to be forgotten: from there on, no cumulative ack is known to be safe.
    forgotten: Option<Position>,
}

impl Assembler {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.groups.len() == 0 && self.forgotten.is_none()
    }

    pub fn lowest(&self) -> Option<Position> {
        self.groups
            .iter()
            .filter_map(|group| group.positions.first().copied())
            .chain(self.forgotten)
            .min()
    }

    /// Whether a message that was set aside is still to be assembled, of those that do not lie beyond `end`.
    pub fn awaits_refetch(&self, end: Option<Position>) -> bool {
        self.groups
            .refetched
            .first_key()
            .is_some_and(|last| end.is_none_or(|end| last <= end))
    }

    pub fn has(&self, uuid: &[u8]) -> bool {
        self.groups.get(uuid).is_some()
    }

    /// Lets what remains of a message be reported: one that was set aside, or that `was_complete`.
    pub fn stop_awaiting(&mut self, uuid: &[u8], was_complete: bool) {
        if was_complete || self.groups.get(uuid).is_some_and(Group::awaits_refetch) {
            self.groups.take(uuid);
            self.completed.retain(|(done, _)| done != uuid);
        }
    }

    pub fn has_completed(&self, uuid: &[u8]) -> bool {
        self.completed.iter().any(|(done, _)| done == uuid)
    }

    /// If a producer sent this last chunk twice, the first copy, provided that came before and has left its group.
    pub fn original_of(&self, arrival: &Arrival<'_>) -> Option<Position> {
        let group = self
            .groups
            .get(arrival.uuid)
            .filter(|_| arrival.chunk.index + 1 == arrival.chunk.count)?;
        let ends = self
            .stray_ends
            .iter()
            .filter(|(uuid, _)| uuid == arrival.uuid)
            .map(|(_, end)| *end);
        ends.filter(|end| {
            (group.first..arrival.position).contains(end) && !group.positions.contains(end)
        })
        .min()
    }

    /// Whether a report of damage that names this entry is still true.
    pub fn is_given_up(&self, position: Position) -> bool {
        self.groups
            .given_up
            .within(position..=position)
            .next()
            .is_some()
    }

    pub fn accept(
        &mut self,
        arrival: &Arrival<'_>,
        plan: &Plan,
        memory: &mut ChunkMemory,
        out: &mut Vec<Assembled>,
    ) {
        let Arrival { position, uuid, .. } = *arrival;
        let (index, count) = (arrival.chunk.index as u32, arrival.chunk.count as u32);
        if index > 0 && !self.has(uuid) && self.has_completed(uuid) {
            // One of its own entries is what remains of a copy.
            let is_own = self
                .completed
                .iter()
                .any(|(done, own)| done == uuid && own.binary_search(&position).is_ok());
            return out.extend((!is_own).then_some(Assembled::Superfluous(position)));
        }
        let mut group = self
            .groups
            .take(uuid)
            .unwrap_or_else(|| Group::new(arrival));
        let is_new_entry =
            group.positions.len() < 4 * MAX_CHUNKS && group.positions.insert(position);
        if index == 0 && (is_new_entry || group.parts.is_none()) {
            group.release(memory);
            group.first = position;
            group.count = count;
            group.resting = false;
            group.replayed_through = position;
            group.seen.clear();
            let size = arrival.chunk.total_size.max(0) as usize;
            group.refused = (size > plan.max_message_size).then(|| {
                let message = format!(
                    "its {size} bytes are over the limit of {} (max_message_size)",
                    plan.max_message_size
                );
                Error::new(ErrorCode::LimitExceeded, message)
            });
            group.parts = group
                .refused
                .is_none()
                .then(|| self.admit(arrival, plan, memory, out))
                .flatten();
        }
        // A report that does not name this entry is out of date, so there has to be another.
        group.resting &= !is_new_entry;
        let is_next = index as usize == group.seen.len() && count == group.count;
        if index < group.count && group.seen.insert(index) {
            group.last_progress = arrival.time;
            group.resting = false;
            if let Some(parts) = &mut group.parts {
                parts.bytes += arrival.raw.len();
                parts.chunks.push(arrival.raw.clone());
            }
            let overran = group
                .parts
                .as_ref()
                .is_some_and(|parts| parts.bytes > parts.reserved * 2 + METADATA_ALLOWANCE);
            if !is_next || overran {
                group.release(memory);
            }
            if overran {
                group.refused = Some(Error::new(
                    ErrorCode::MalformedEntry,
                    "its chunks hold more than they state",
                ));
            }
        }
        if group.parts.is_some() && group.is_all_seen() {
            let mut chunks = group.take_chunks(memory);
            chunks.earlier.pop();
            self.remember(
                uuid,
                chunks
                    .positions
                    .iter()
                    .copied()
                    .filter(|own| *own <= position)
                    .collect(),
            );
            return out.push(Assembled::Message(chunks));
        }
        if index + 1 == group.count {
            if self.stray_ends.len() == REMEMBERED_MESSAGES {
                self.stray_ends.pop_front();
            }
            self.stray_ends.push_back((group.uuid.clone(), position));
        }
        if !group.resting && group.awaits_refetch() {
            group.resting = true;
            group.refetched_through.get_or_insert(position);
            out.push(Assembled::Refetch(
                group.positions.iter().copied().collect(),
            ));
        } else if !group.resting && index + 1 == group.count {
            let why = if group.seen.contains(&0) {
                "the others did not come before the last"
            } else {
                "the first is not among them: it may lie before the point where reading began"
            };
            out.push(group.give_up(memory, why));
        }
        self.groups.put(group);
        if self.groups.len() > MAX_GROUPS {
            self.forget_oldest_husk();
        }
    }

    /// A replay that has yet to reach the end of a message is not the producer's delay.
    pub fn handle_replay(&mut self, position: Position, time: Duration) {
        let ahead = self
            .groups
            .refetched
            .from(position)
            .map(|(_, uuid)| uuid.clone());
        for uuid in ahead.collect::<Vec<_>>() {
            if self
                .groups
                .get(&uuid)
                .is_some_and(|group| position > group.replayed_through)
            {
                self.groups.edit(&uuid, |group| {
                    group.last_progress = time;
                    group.replayed_through = position;
                });
            }
        }
    }

    /// When the next group expires, on the clock of [`Arrival::time`].
    pub fn next_expiry(&self, plan: &Plan) -> Option<Duration> {
        self.groups
            .waiting
            .first_key()
            .map(|progress| progress.saturating_add(plan.chunk_expiry))
    }

    pub fn expire(
        &mut self,
        time: Duration,
        plan: &Plan,
        memory: &mut ChunkMemory,
        out: &mut Vec<Assembled>,
    ) {
        while self.next_expiry(plan).is_some_and(|expiry| time >= expiry)
            && let Some((_, uuid)) = self.groups.waiting.first()
        {
            let why = format!("no more came in {:?} (chunk_expiry)", plan.chunk_expiry);
            out.extend(self.groups.edit(&uuid, |group| group.give_up(memory, &why)));
        }
    }

    /// Drops the groups whose entries are all no longer ours to care for. `span` takes in every entry that
    /// has become so since the last call.
    pub fn forget(
        &mut self,
        memory: &mut ChunkMemory,
        span: RangeInclusive<Position>,
        is_settled: impl Fn(Position) -> bool,
    ) {
        let begun = self
            .groups
            .assembling
            .within(span.clone())
            .chain(self.groups.husks.within(span));
        let settled = begun.filter(|uuid| {
            self.groups
                .get(uuid)
                .is_some_and(|group| is_settled(group.first))
        });
        for uuid in settled.cloned().collect::<Vec<_>>() {
            let Some(mut group) = self.groups.take(&uuid) else {
                continue;
            };
            group.release(memory);
            group.positions.retain(|position| !is_settled(*position));
            // What is left can never be assembled, and must expire to be reported.
            if let Some(&first) = group.positions.first() {
                group.seen.clear();
                group.first = first;
                group.resting = false;
                group.refetched_through = None;
                self.groups.put(group);
            }
        }
    }

    /// Drops the group of these entries, which are in order.
    pub fn forget_entries(&mut self, memory: &mut ChunkMemory, positions: &[Position]) {
        if let (Some(first), Some(last)) = (positions.first(), positions.last()) {
            self.forget(memory, *first..=*last, |position| {
                positions.binary_search(&position).is_ok()
            });
        }
    }

    /// Gives up the room of every half-received message. One that is needed after all is fetched again.
    pub fn make_room(&mut self, memory: &mut ChunkMemory) {
        while let Some((_, uuid)) = self.groups.assembling.first() {
            self.groups.edit(&uuid, |group| group.release(memory));
        }
    }

    /// `kept` is an entry that stays queued. If it is a report of damage, it stays true.
    pub fn clear(&mut self, memory: &mut ChunkMemory, kept: Option<Position>) {
        let reported = kept.and_then(|at| self.groups.given_up.within(at..=at).next().cloned());
        let reported = reported.and_then(|uuid| self.groups.take(&uuid));
        self.make_room(memory);
        *self = Self::default();
        if let Some(group) = reported {
            self.groups.put(group);
        }
    }

    /// Makes room for a new message. By default the newcomer is the one to wait, so that those under
    /// way always finish however many producers interleave. On Shared and Key_Shared, an earlier message
    /// takes the room of a later one.
    fn admit(
        &mut self,
        arrival: &Arrival<'_>,
        plan: &Plan,
        memory: &mut ChunkMemory,
        out: &mut Vec<Assembled>,
    ) -> Option<Parts> {
        let reserved = arrival.stated_size();
        while !memory.has_room(arrival, plan) {
            // A broker sends what was given back before anything new. If that alone reaches its limit of
            // unacknowledged messages, the rest of the later message never comes.
            if !plan.kind.is_ordered()
                && let Some((first, later)) = self.groups.assembling.last()
                && first > arrival.position
            {
                self.groups.edit(&later, |group| group.release(memory));
                continue;
            }
            let limit = if memory.messages >= plan.max_pending_chunked {
                "max_pending_chunked"
            } else {
                "chunk_memory"
            };
            let Some((_, oldest)) = self
                .groups
                .assembling
                .first()
                .filter(|_| plan.ack_evicted_chunks)
            else {
                memory.turned_away = memory.turned_away.saturating_add(1);
                let message =
                    format!("a chunked message will be fetched again later, as {limit} is reached");
                out.push(Assembled::SetAside(
                    Error::new(ErrorCode::LimitExceeded, message).with_retryable(true),
                ));
                return None;
            };
            let why = format!("it was the oldest when {limit} was reached");
            out.extend(
                self.groups
                    .edit(&oldest, |group| group.give_up(memory, &why)),
            );
        }
        memory.messages += 1;
        memory.bytes += reserved;
        Some(Parts {
            chunks: Vec::new(),
            reserved,
            bytes: 0,
        })
    }

    fn remember(&mut self, uuid: &[u8], positions: Vec<Position>) {
        if self.completed.len() == REMEMBERED_MESSAGES {
            self.completed.pop_front();
        }
        self.completed.push_back((uuid.to_vec(), positions));
    }

    fn forget_oldest_husk(&mut self) {
        if let Some((first, uuid)) = self.groups.husks.first() {
            self.forgotten = self.forgotten.into_iter().chain([first]).min();
            self.groups.take(&uuid);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Subscription;

    /// Feeds (uuid, index) of three-chunk messages as entries 0, 1, 2…, and describes what comes out.
    fn run(subscription: Subscription, chunks: &[(&str, i32)]) -> Vec<String> {
        let plan = Plan::new(subscription.topic("t")).unwrap();
        let (mut assembler, mut memory, mut out) =
            (Assembler::default(), ChunkMemory::default(), Vec::new());
        for (entry, (uuid, index)) in (0..).zip(chunks) {
            let arrival = Arrival {
                position: Position { ledger: 1, entry },
                chunk: &Chunk {
                    count: 3,
                    index: *index,
                    total_size: 3,
                    ..Chunk::default()
                },
                uuid: uuid.as_bytes(),
                raw: &Bytes::from_static(b"x"),
                time: Duration::ZERO,
            };
            assembler.accept(&arrival, &plan, &mut memory, &mut out);
        }
        assembler.expire(plan.chunk_expiry, &plan, &mut memory, &mut out);
        assert_eq!((memory.messages, memory.bytes), (0, 0));
        let entries =
            |positions: &[Position]| positions.iter().map(|at| at.entry).collect::<Vec<_>>();
        let describe = |outcome: &Assembled| match outcome {
            Assembled::Message(chunks) => {
                format!(
                    "message {:?} from {}",
                    entries(&chunks.positions),
                    chunks.first.entry
                )
            }
            Assembled::Superfluous(at) => format!("superfluous {}", at.entry),
            Assembled::Refetch(positions) => format!("refetch {:?}", entries(positions)),
            Assembled::Incomplete { chunks, .. } => {
                format!("incomplete {:?}", entries(&chunks.positions))
            }
            Assembled::SetAside(_) => "set aside".into(),
        };
        out.iter().map(describe).collect()
    }

    const INTERLEAVED: [(&str, i32); 6] =
        [("a", 0), ("b", 0), ("a", 1), ("b", 1), ("b", 2), ("a", 2)];

    #[test]
    fn interleaved_messages_are_told_apart() {
        assert_eq!(
            run(Subscription::shared("s"), &INTERLEAVED),
            ["message [1, 3, 4] from 1", "message [0, 2, 5] from 0"]
        );
    }

    #[test]
    fn resent_chunks_are_settled_with_their_message() {
        let chunks = [("a", 0), ("a", 0), ("a", 1), ("a", 1), ("a", 2), ("a", 2)];
        assert_eq!(
            run(Subscription::shared("s"), &chunks),
            ["message [0, 1, 2, 3, 4] from 1", "superfluous 5"]
        );
    }

    #[test]
    fn past_the_limit_the_newcomer_is_fetched_again() {
        let outcome = run(
            Subscription::shared("s").max_pending_chunked(1),
            &INTERLEAVED,
        );
        assert_eq!(
            outcome,
            ["set aside", "refetch [1, 3, 4]", "message [0, 2, 5] from 0"]
        );
    }

    #[test]
    fn eviction_touches_only_the_oldest() {
        let outcome = run(
            Subscription::shared("s")
                .max_pending_chunked(1)
                .ack_evicted_chunks(true),
            &INTERLEAVED[..5],
        );
        assert_eq!(outcome[..2], ["incomplete [0]", "message [1, 3, 4] from 1"]);
    }

    #[test]
    fn orphans_and_unfinished_messages_are_reported() {
        assert_eq!(
            run(Subscription::shared("s"), &[("a", 1), ("b", 0), ("a", 2)]),
            ["incomplete [0, 2]", "incomplete [1]"]
        );
    }
}
