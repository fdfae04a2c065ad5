//! What has become of each message that a partition handed out and that is not yet acknowledged.
//!
//! ```text
//!            hand out          nack, ack timeout           its delay ends
//!    Due ──────────────▶ Held ──────────────────▶ Waiting ───────────────▶ Due
//!                         │ last failure, retry_later ▲
//!                         ▼                           │ the copy could not be stored
//!                     Forwarding ─────────────────────┘
//! ```
//!
//! An ack moves a message from any state to Acked. The broker redelivers whole entries, and only the
//! Due members of such a copy are handed out again. An entry is forgotten when all are Acked.
//!
//! While a batch is acknowledged in order and nothing fails, its state is one number. Anything else
//! expands it to a state for each member.

mod position_map;
mod tracked;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use pulsar_proto::Position;

use self::position_map::PositionMap;
pub(in crate::consumer) use self::tracked::State;
use self::tracked::{Member, Tally, Tracked, acknowledge};
use super::acks::Acks;
use crate::entry::{Fate, Fates};
use crate::invariants::{Checked, ensure};
use crate::message::Members;

/// Entries that were given back to a Shared subscription may never return, so only this many are
/// remembered. Forgetting one loses its count of failures and its acknowledged members.
const MAX_GIVEN_BACK: usize = 65_536;

/// An entry that is about to be handed out.
#[derive(Debug)]
pub(super) struct Offer<'a> {
    pub position: Position,
    pub size: u32,
    pub chunks: &'a [Position],
    pub ack_set: &'a [i64],
    pub broker_count: u32,
    /// Members before this one lie before a seek's target, which settles them.
    pub first_wanted: u32,
}

/// One member whose delivery has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FailedMember {
    pub index: u32,
    /// This one included.
    pub failures: u32,
    /// Whether it is to be dead-lettered.
    pub exhausted: bool,
}

#[derive(Debug, Default)]
pub(super) struct Deliveries {
    entries: PositionMap<Tracked>,
    /// How many members are in each state but Acked.
    tally: Tally,
    /// From the first chunk of each chunked entry to its last.
    spans: BTreeMap<Position, Position>,
    given_back: VecDeque<(Position, u32)>,
    /// How often each chunk was given back for want of room or of its fellows. The broker counts that as
    /// a redelivery, but no delivery has failed.
    set_aside: BTreeMap<Position, u32>,
    last_serial: u32,
    attachment: u8,
    max_deliveries: Option<u32>,
    partial_acks: bool,
}

impl Deliveries {
    pub fn new(max_deliveries: Option<u32>, partial_acks: bool) -> Self {
        Self {
            max_deliveries,
            partial_acks,
            ..Self::default()
        }
    }

    pub fn handle_detached(&mut self) {
        self.attachment = self.attachment.wrapping_add(1);
    }

    pub fn count(&self, state: State) -> u64 {
        self.tally.0[state as usize]
    }

    /// Whether any message is on its way back, or to another topic.
    #[inline]
    pub fn has_outstanding(&self) -> bool {
        self.count(State::Due) | self.count(State::Waiting) | self.count(State::Forwarding) != 0
    }

    pub fn unacknowledged(&self) -> u64 {
        self.tally.0.iter().sum()
    }

    pub fn contains(&self, position: Position) -> bool {
        self.entries.contains_key(&position)
    }

    /// Whether the sound message that this chunk belongs to is Due, if it was handed out.
    pub fn is_chunk_due(&self, chunk: Position) -> Option<bool> {
        let mut later = self.entries.range(chunk..).map(|(_, entry)| entry);
        later
            .find(|entry| !entry.damaged && entry.chunks.contains(&chunk))
            .map(|entry| entry.has(State::Due))
    }

    /// The lowest position of any unacknowledged message.
    pub fn lowest(&self) -> Option<Position> {
        let handed_out = self
            .entries
            .iter()
            .flat_map(|(position, entry)| entry.positions(position));
        handed_out
            .chain(self.set_aside.keys().next())
            .copied()
            .min()
    }

    /// The entries that only wait for the application: no member is on its way back or to another topic.
    pub fn held_entries(&self) -> impl Iterator<Item = Position> {
        let is_at_rest = |member: &Member| matches!(member.state, State::Held | State::Acked);
        let held = self
            .entries
            .iter()
            .filter(move |(_, entry)| entry.members.iter().all(is_at_rest));
        // Successive reports of an incomplete message name some of the same chunks.
        let positions: BTreeSet<Position> = held
            .flat_map(|(position, entry)| entry.positions(position))
            .copied()
            .collect();
        positions.into_iter()
    }

    pub fn due_entries(&self) -> impl Iterator<Item = Position> {
        self.entries
            .iter()
            .filter(|(_, entry)| entry.has(State::Due))
            .map(|(position, _)| *position)
    }

    /// For an entry that the broker will not send again.
    pub fn forget_if_due(&mut self, position: Position) {
        let is_awaited = |entry: &Tracked| entry.has(State::Due) && !entry.has(State::Forwarding);
        if self.entries.get(&position).is_some_and(is_awaited) {
            self.forget(position);
        }
    }

    /// The delivery's serial number and its members' fates, or `None` if it has nothing for the application.
    pub fn hand_out(&mut self, offer: &Offer<'_>, acks: &mut Acks) -> Option<(u32, Fates)> {
        self.last_serial = self.last_serial.wrapping_add(1);
        let serial = self.last_serial;
        let set_aside = offer
            .chunks
            .first()
            .and_then(|_| self.set_aside.get(&offer.position));
        let broker_count = offer
            .broker_count
            .saturating_sub(set_aside.copied().unwrap_or(0));
        if let Some(first) = offer
            .chunks
            .first()
            .filter(|first| **first < offer.position)
        {
            self.spans.insert(*first, offer.position);
        }
        let mut is_new = false;
        let entry = self.entries.get_or_insert_with(offer.position, || {
            is_new = true;
            self.tally.0[State::Held as usize] += u64::from(offer.size);
            Tracked {
                size: offer.size,
                unacked: offer.size,
                serial,
                broker_count,
                attachment: self.attachment,
                partial_returns: 0,
                damaged: false,
                incomplete: false,
                is_size_new: true,
                partial_ack_queued: false,
                members: Box::default(),
                chunks: offer.chunks.into(),
            }
        });
        if is_new && offer.ack_set.is_empty() && offer.first_wanted == 0 {
            return Some((serial, Fates::All(broker_count)));
        }
        entry.expand();
        let is_resized = entry.damaged && entry.size != offer.size && entry.has(State::Due);
        if is_resized {
            // The damage hid how many messages there are.
            let member = Member {
                state: State::Due,
                ..entry.members[0]
            };
            for member in &mut entry.members {
                self.tally.shift(member, State::Acked);
            }
            self.tally.0[State::Due as usize] += u64::from(offer.size);
            entry.size = offer.size;
            entry.unacked = offer.size;
            entry.members = vec![member; offer.size as usize].into();
        }
        let failures_elsewhere = broker_count.saturating_sub(entry.broker_count);
        if std::mem::replace(&mut entry.attachment, self.attachment) != self.attachment
            || failures_elsewhere > 0
        {
            entry.broker_count = broker_count;
        }
        let mut broker_lacks_ack = false;
        let mut fates = vec![Fate::Hide; entry.members.len()];
        for ((index, member), fate) in (0..).zip(&mut entry.members).zip(&mut fates) {
            let word = offer.ack_set.get(index as usize / 64).copied().unwrap_or(0);
            let broker_has_ack = !offer.ack_set.is_empty() && word >> (index % 64) & 1 == 0;
            let is_due = is_new || member.state == State::Due;
            if is_due && (broker_has_ack || index < offer.first_wanted) {
                self.tally.shift(member, State::Acked);
                entry.unacked -= 1;
            } else if is_due {
                self.tally.shift(member, State::Held);
                member.serial = serial;
                member.failures = member.failures.saturating_add(failures_elsewhere);
                *fate = if member.is_exhausted {
                    Fate::DeadLetter
                } else {
                    Fate::Deliver(member.failures)
                };
            }
            broker_lacks_ack |= member.state == State::Acked && !broker_has_ack;
        }
        let has_any = fates.iter().any(|fate| *fate != Fate::Hide);
        if has_any {
            entry.serial = serial;
            entry.damaged = false;
            entry.incomplete = false;
            entry.partial_returns = 0;
            entry.is_size_new = is_new || is_resized;
        }
        // An ack of damage must not reach chunks that its report did not name.
        if !entry.damaged
            && !offer
                .chunks
                .iter()
                .all(|chunk| entry.chunks.contains(chunk))
        {
            let others = entry
                .chunks
                .iter()
                .filter(|chunk| !offer.chunks.contains(chunk));
            entry.chunks = others.chain(offer.chunks).copied().collect();
        }
        if broker_lacks_ack || entry.unacked == 0 {
            self.tell_broker(offer.position, acks);
        }
        has_any.then_some((serial, Fates::Each(fates)))
    }

    /// Returns how many messages were not acknowledged before.
    #[inline]
    pub fn ack(&mut self, position: Position, run: Members, serial: u32, acks: &mut Acks) -> u32 {
        let Some(entry) = self.entries.get_mut(&position) else {
            return 0;
        };
        let count = acknowledge(entry, &mut self.tally, run, serial);
        if entry.unacked == 0 || (count > 0 && !entry.partial_ack_queued) {
            self.tell_broker(position, acks);
        }
        count
    }

    /// The size of a batch whose first `acked` members are Acked, the rest Held, and whose ack set is due to be sent.
    #[inline]
    pub fn size_if_in_order(&self, position: Position, acked: u32) -> Option<u32> {
        let entry = self.entries.get(&position)?;
        (entry.members.is_empty()
            && entry.partial_ack_queued
            && entry.size - entry.unacked == acked)
            .then_some(entry.size)
    }

    /// Acknowledges everything up to the end of `run`, except damage and messages being forwarded.
    /// Returns how many that was, and the first entry that it had to leave.
    ///
    /// The wire's cumulative ack is used only if it covers nothing else; otherwise each entry is named.
    pub fn ack_through(
        &mut self,
        position: Position,
        run: Members,
        serial: u32,
        behind_chunks: bool,
        acks: &mut Acks,
    ) -> (u64, Option<Position>) {
        // A chunked message that was set aside comes out of turn, and may still wait in a batch in the making.
        // One that was recalled from there has not been seen either.
        let is_recalled = |entry: &Tracked| {
            entry
                .members
                .first()
                .is_some_and(|it| it.state == State::Due && it.failures == 0)
        };
        let came_later = |entry: &Tracked| {
            !entry.chunks.is_empty()
                && (entry.serial.wrapping_sub(serial).cast_signed() > 0 || is_recalled(entry))
        };
        let is_spared =
            |at: Position, entry: &Tracked| at != position && (entry.damaged || came_later(entry));
        let must_stay =
            |at: Position, entry: &Tracked| is_spared(at, entry) || entry.has(State::Forwarding);
        let earlier: Vec<(Position, bool)> = self
            .entries
            .range(..position)
            .map(|(at, e)| (*at, must_stay(*at, e)))
            .collect();
        let forwarding_here = self
            .entries
            .get(&position)
            .is_some_and(|entry| must_stay(position, entry));
        let left = earlier
            .iter()
            .find_map(|(at, stays)| stays.then_some(*at))
            .or(forwarding_here.then_some(position));
        let is_tracked = |last: &Position| self.entries.contains_key(last);
        let splits_message = self
            .spans
            .range(..=position)
            .any(|(_, last)| *last > position && is_tracked(last));
        let on_wire = left.is_none() && !behind_chunks && !splits_message;
        let mut count = 0;
        for (at, end) in earlier
            .iter()
            .map(|(at, _)| (*at, u32::MAX))
            .chain([(position, run.end)])
        {
            let Some(entry) = self
                .entries
                .get_mut(&at)
                .filter(|entry| !is_spared(at, entry))
            else {
                continue;
            };
            let before = entry.unacked;
            if entry.members.is_empty() {
                entry.unacked = before.min(entry.size.saturating_sub(end));
                self.tally.0[State::Held as usize] -= u64::from(before - entry.unacked);
            }
            for member in entry.members.iter_mut().take(end as usize) {
                if !matches!(member.state, State::Acked | State::Forwarding) {
                    self.tally.shift(member, State::Acked);
                    entry.unacked -= 1;
                }
            }
            count += u64::from(before - entry.unacked);
            if entry.unacked == 0 && on_wire {
                self.remove(at);
            } else if entry.unacked < before {
                self.tell_broker(at, acks);
            }
        }
        if on_wire {
            acks.cumulative(if self.contains(position) {
                position.previous()
            } else {
                position
            });
        }
        (count, left)
    }

    /// Moves the members that this delivery still holds to Waiting.
    pub fn fail(&mut self, position: Position, run: Members, serial: u32) -> Vec<FailedMember> {
        let Some(entry) = self.entries.get_mut(&position) else {
            return Vec::new();
        };
        let max = self.max_deliveries.filter(|_| !entry.damaged);
        let fail = |(index, member): (u32, &mut Member)| {
            self.tally.shift(member, State::Waiting);
            member.failures = member.failures.saturating_add(1);
            member.is_exhausted = max.is_some_and(|max| member.failures >= max);
            FailedMember {
                index,
                failures: member.failures,
                exhausted: member.is_exhausted,
            }
        };
        entry.select(run, serial, State::Held).map(fail).collect()
    }

    /// Whether any member of this delivery was in `from`.
    pub fn shift(
        &mut self,
        position: Position,
        run: Members,
        serial: u32,
        from: State,
        to: State,
    ) -> bool {
        let members = self
            .entries
            .get_mut(&position)
            .into_iter()
            .flat_map(|entry| entry.select(run, serial, from));
        members
            .map(|(_, member)| self.tally.shift(member, to))
            .count()
            > 0
    }

    /// The members that this delivery still holds are to be dead-lettered, and never delivered again.
    pub fn condemn(&mut self, position: Position, run: Members, serial: u32) {
        if let Some(entry) = self.entries.get_mut(&position) {
            for (_, member) in entry.select(run, serial, State::Held) {
                member.is_exhausted = true;
            }
        }
    }

    /// Whether any member of this delivery is Waiting.
    pub fn is_waiting(&mut self, position: Position, run: Members, serial: u32) -> bool {
        let entry = self.entries.get_mut(&position);
        entry.is_some_and(|entry| entry.select(run, serial, State::Waiting).next().is_some())
    }

    /// Whether a copy of the entry would have nothing for the application now.
    pub fn hides(&self, position: Position, positions: &[Position]) -> bool {
        let is_same = |entry: &Tracked| {
            entry.chunks.is_empty() || (!entry.damaged && *entry.chunks == *positions)
        };
        self.entries
            .get(&position)
            .is_some_and(|entry| is_same(entry) && !entry.has(State::Due))
    }

    pub fn holds(&self, position: Position) -> bool {
        self.entries
            .get(&position)
            .is_some_and(|entry| entry.has(State::Held))
    }

    /// Makes every Held and Waiting member Due, and returns the entries with Due members.
    pub fn recall_all(&mut self) -> Vec<Position> {
        for entry in self.entries.values_mut() {
            let recalled = entry
                .expand()
                .iter_mut()
                .filter(|member| matches!(member.state, State::Held | State::Waiting));
            recalled.for_each(|member| self.tally.shift(member, State::Due));
        }
        self.due_entries().collect()
    }

    /// Notes that a Shared subscription is being asked to redeliver this entry, and adds its ids.
    pub fn give_back(&mut self, position: Position, ids: &mut Vec<Position>) {
        let Some(entry) = self
            .entries
            .get_mut(&position)
            .filter(|entry| entry.has(State::Due))
        else {
            return;
        };
        entry.broker_count = entry.broker_count.saturating_add(1);
        entry.attachment = self.attachment;
        ids.extend_from_slice(entry.positions(&position));
        if entry.damaged {
            note_set_aside(&mut self.set_aside, &entry.chunks);
        }
        self.given_back.push_back((position, entry.serial));
        // Most have come back since, and would only fill the list.
        while let Some((oldest, serial)) = self.given_back.front()
            && self
                .entries
                .get(oldest)
                .is_none_or(|entry| entry.serial != *serial)
        {
            self.given_back.pop_front();
        }
        if self.given_back.len() > MAX_GIVEN_BACK
            && let Some((oldest, serial)) = self.given_back.pop_front()
            && let Some(entry) = self
                .entries
                .get(&oldest)
                .filter(|entry| entry.serial == serial)
            && entry
                .members
                .iter()
                .all(|member| matches!(member.state, State::Due | State::Acked))
        {
            self.forget(oldest);
        }
    }

    /// Notes that a Shared subscription is being asked for chunks that were never handed out.
    pub fn set_aside(&mut self, chunks: &[Position]) {
        note_set_aside(&mut self.set_aside, chunks);
    }

    pub fn times_set_aside(&self, chunk: Position) -> u32 {
        self.set_aside.get(&chunk).copied().unwrap_or(0)
    }

    /// Gives up on the Due message that this chunk belongs to, if there is one.
    pub fn forget_due_chunked(&mut self, chunk: Position) -> bool {
        let Some(position) = self.due_chunked(chunk) else {
            return false;
        };
        self.forget(position);
        true
    }

    /// Notes that the Due message of this chunk came back incomplete, and tells how often it has.
    pub fn count_partial_return(&mut self, chunk: Position) -> u8 {
        let Some(entry) = self
            .due_chunked(chunk)
            .and_then(|at| self.entries.get_mut(&at))
        else {
            return 0;
        };
        entry.partial_returns = entry.partial_returns.saturating_add(1);
        entry.partial_returns
    }

    /// Whether the Due message of this chunk has come back incomplete since its last delivery.
    pub fn has_returned_in_part(&self, chunk: Position) -> bool {
        let entry = self.due_chunked(chunk).and_then(|at| self.entries.get(&at));
        entry.is_some_and(|entry| entry.partial_returns > 0)
    }

    fn due_chunked(&self, chunk: Position) -> Option<Position> {
        let mut later = self.entries.range(chunk..);
        later
            .find(|(_, entry)| entry.chunks.contains(&chunk) && entry.has(State::Due))
            .map(|(at, _)| *at)
    }

    pub fn mark_damaged(&mut self, position: Position, serial: u32) {
        if let Some(entry) = self
            .entries
            .get_mut(&position)
            .filter(|entry| entry.serial == serial)
        {
            entry.damaged = true;
            entry.forget_claimed_size(&mut self.tally);
        }
    }

    pub fn mark_incomplete(&mut self, position: Position, serial: u32) {
        if let Some(entry) = self
            .entries
            .get_mut(&position)
            .filter(|entry| entry.serial == serial)
        {
            entry.incomplete = true;
        }
    }

    /// Forgets the report of an incomplete chunked message, now that all of it can be had.
    pub fn forget_partial_damage(&mut self, chunks: &[Position]) {
        for position in chunks {
            if self.entries.get(position).is_some_and(|entry| {
                entry.damaged && (entry.incomplete || entry.chunks.len() < chunks.len())
            }) {
                self.forget(*position);
            }
        }
    }

    /// The batch's size and a bit for each unacknowledged member, if it still has some.
    pub fn take_ack_set(&mut self, position: Position) -> Option<(u32, Vec<i64>)> {
        let entry = self.entries.get_mut(&position)?;
        entry.partial_ack_queued = false;
        let words = if entry.members.is_empty() {
            let below = |count: u32, first: u32| {
                u64::MAX.unbounded_shr(64 - count.saturating_sub(first).min(64))
            };
            let word = |first| {
                (below(entry.size, first) & !below(entry.size - entry.unacked, first)).cast_signed()
            };
            (0..entry.size).step_by(64).map(word).collect()
        } else {
            // With no branch, which acks in random order would make unpredictable.
            let add =
                |word: i64, member: &Member| word << 1 | i64::from(member.state != State::Acked);
            entry
                .members
                .chunks(64)
                .map(|members| members.iter().rfold(0, add))
                .collect()
        };
        Some((entry.size, words))
    }

    pub fn check_invariants(&self) -> Checked {
        let mut tally = [0; 4];
        for (_, entry) in self.entries.iter() {
            ensure(
                (1..=entry.size).contains(&entry.unacked),
                "only an entry with unacknowledged members is tracked",
            )?;
            if entry.members.is_empty() {
                tally[State::Held as usize] += u64::from(entry.unacked);
                continue;
            }
            let mut unacked = 0;
            for member in entry
                .members
                .iter()
                .filter(|member| member.state != State::Acked)
            {
                tally[member.state as usize] += 1;
                unacked += 1;
            }
            ensure(
                entry.members.len() == entry.size as usize && entry.unacked == unacked,
                "an entry's counts are those of its members",
            )?;
        }
        ensure(
            tally == self.tally.0,
            "the tally counts each unacknowledged message once",
        )
    }

    fn remove(&mut self, position: Position) -> Option<Tracked> {
        let entry = self.entries.remove(&position)?;
        for chunk in &entry.chunks {
            self.spans.remove(chunk);
        }
        Some(entry)
    }

    fn forget(&mut self, position: Position) {
        if let Some(mut entry) = self.remove(position) {
            for member in entry.expand() {
                self.tally.shift(member, State::Acked);
            }
        }
    }

    fn tell_broker(&mut self, position: Position, acks: &mut Acks) {
        let Some(entry) = self.entries.get_mut(&position) else {
            return;
        };
        if entry.unacked > 0 {
            if !std::mem::replace(&mut entry.partial_ack_queued, true) && self.partial_acks {
                acks.partial(position);
            }
        } else if let Some(entry) = self.entries.remove(&position) {
            for chunk in &entry.chunks {
                self.spans.remove(chunk);
                self.set_aside.remove(chunk);
            }
            acks.whole(entry.positions(&position));
        }
    }
}

fn note_set_aside(counts: &mut BTreeMap<Position, u32>, chunks: &[Position]) {
    for chunk in chunks {
        let count = counts.entry(*chunk).or_default();
        *count = count.saturating_add(1);
        if counts.len() > MAX_GIVEN_BACK {
            counts.pop_first();
        }
    }
}

#[cfg(test)]
mod tests;
