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
//! A transaction takes a message from Held to Pledged, and if it is aborted on to Due.
//! An ack takes a message out of any state. The broker redelivers whole entries, and only the Due members of such
//! a copy are handed out again. A message that is Held from its first delivery costs a bit, or nothing in a run.

mod tracked;

use std::collections::BTreeMap;

use pulsar_proto::Position;

pub(in crate::consumer) use self::tracked::State;
pub(super) use self::tracked::{Member, Offer};
use self::tracked::{Tally, Tracked};
use crate::entry::{Fate, Fates};
use crate::invariants::{Checked, ensure};
use crate::message::Members;
use crate::run::{Run, RunMap};
use crate::{AckToken, ack_set};

const MOST_REMEMBERED: usize = 65_536;

/// Some members of one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeliveryRef {
    pub position: Position,
    pub members: Members,
    pub serial: u32,
}

/// What the broker has yet to be told of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tell {
    Nothing,
    AckSet,
    /// An ack set of an entry with members left out, which no whole ack will follow.
    OwnMembers,
    Whole,
}

#[derive(Debug, Default)]
pub(super) struct Deliveries {
    /// Entries of one message each that are on their first delivery, with its serial number. Most need no more.
    runs: RunMap,
    entries: BTreeMap<Position, Tracked>,
    /// The latest that are settled but for members left out. Their ack may have to be repeated, and a copy may come.
    spared: BTreeMap<Position, Tracked>,
    /// Members that were Due when the broker left them out. An abort or another consumer's seek may bring one back, and
    /// it then goes on with its failures, as a message with an entry of its own does.
    settled_elsewhere: BTreeMap<(Position, u32), Member>,
    tally: Tally,
    last_serial: u32,
    attachment: u8,
}

impl DeliveryRef {
    pub fn new(position: Position, members: Members, serial: u32) -> Self {
        Self {
            position,
            members,
            serial,
        }
    }
}

impl From<&AckToken> for DeliveryRef {
    #[inline]
    fn from(token: &AckToken) -> Self {
        let delivery = &token.delivery;
        Self::new(delivery.position, token.members, delivery.serial)
    }
}

impl Deliveries {
    /// The copy that is `kept` in the queue has an old count, which must not pass for that of the next attachment.
    pub fn handle_detached(&mut self, kept: Option<Position>) {
        self.attachment = self.attachment.wrapping_add(1);
        if let Some(entry) = kept.and_then(|it| self.entries.get_mut(&it)) {
            entry.attachment = self.attachment;
        }
    }

    /// Call where confirmed acks are forgotten.
    pub fn keep_spared(&mut self, is_unconfirmed: impl Fn(&Position) -> bool) {
        self.spared.retain(|position, _| is_unconfirmed(position));
    }

    pub fn unacknowledged(&self) -> u64 {
        self.tally.unacknowledged
    }

    /// Counts up whenever a member falls due.
    pub fn fallen_due(&self) -> u64 {
        self.tally.fallen_due
    }

    pub fn count_unacked(&self, position: Position, members: Members) -> u64 {
        match self.entries.get(&position) {
            Some(entry) => entry.select(members, |_| true).len() as u64,
            None => self.contains(position).into(),
        }
    }

    /// How many members of a batch are Held.
    pub fn count_held(&self, position: Position) -> u32 {
        let entry = self.entries.get(&position);
        entry.map_or(0, |it| it.unacked.count() - it.not_held)
    }

    pub fn size(&self, position: Position) -> u32 {
        self.entries.get(&position).map_or(1, |it| it.size)
    }

    /// How many unacknowledged messages a Shared or Key_Shared broker counts for an entry.
    pub fn count_at_broker(&self, position: Position, heeds_ack_sets: bool) -> u64 {
        let count = match self.entries.get(&position) {
            None => 1,
            Some(entry) if entry.size == 1 => 1 + entry.phantoms,
            Some(entry) if heeds_ack_sets => entry.unacked.count(),
            Some(entry) => entry.size,
        };
        count.into()
    }

    /// With its size.
    pub fn find_partly_acked(&self) -> Option<(Position, u32)> {
        let is_partly_acked = |it: &Tracked| it.unacked.count() < it.size && !it.has(State::Due);
        let (position, entry) = self.entries.iter().find(|(_, it)| is_partly_acked(it))?;
        Some((*position, entry.size))
    }

    pub fn has_any(&self, state: State) -> bool {
        self.tally.by_state[state as usize] > 0
    }

    /// Whether any is Held. [`has_any`](Self::has_any) overlooks those on their first delivery.
    pub fn is_any_held(&self) -> bool {
        let by_state = &self.tally.by_state;
        let in_other_states = by_state.iter().sum::<u64>() - by_state[State::Held as usize];
        self.tally.unacknowledged > in_other_states
    }

    /// Whether any of the entries has a message that is not acknowledged.
    #[inline]
    pub fn contains(&self, run: impl Into<Run>) -> bool {
        let run = run.into();
        self.runs.find(run).is_some() || self.entries_in(run).next().is_some()
    }

    /// Those that are not part of a run.
    pub fn entries_in(&self, run: Run) -> impl Iterator<Item = Position> {
        self.entries.range(run.first..=run.last).map(|(at, _)| *at)
    }

    pub fn lowest(&self) -> Option<Position> {
        let of_runs = self.runs.iter().map(|run| run.first).take(1);
        of_runs.chain(self.entries.keys().next().copied()).min()
    }

    /// Whether a member that has failed or come again is in this state.
    pub fn has(&self, position: Position, state: State) -> bool {
        self.entries.get(&position).is_some_and(|it| it.has(state))
    }

    /// Whether a copy of the entry with this ack set would have nothing for the application now.
    pub fn hides(&self, position: Position, ack_set: &[i64]) -> bool {
        let is_offered = |index: &u32| ack_set::is_unacked(ack_set, *index);
        let wants_copy = |it: &Tracked| it.has(State::Due) || it.left_out.iter().any(is_offered);
        self.contains(position) && !self.entries.get(&position).is_some_and(wants_copy)
    }

    /// The serial number of a member's last delivery, and its state unless it is acknowledged.
    pub fn look_up(&mut self, position: Position, index: u32) -> Option<(u32, Option<State>)> {
        self.split_run(position.into());
        let entry = self.entries.get(&position)?;
        let member = entry.member(index);
        let state = entry.unacked.contains(index).then_some(member.state);
        Some((member.serial, state))
    }

    pub fn is_damaged(&self, position: Position) -> bool {
        self.entries.get(&position).is_some_and(|it| it.is_damaged)
    }

    /// Whether it is to come again without having failed.
    pub fn is_recalled(&self, position: Position) -> bool {
        let member = self.entries.get(&position).map(|it| it.member(0));
        member.is_some_and(|it| it.state == State::Due && it.failures == 0)
    }

    /// Whether the application has not seen the entry by the time of a delivery: it came later, or was recalled.
    pub fn is_unseen_at(&self, position: Position, serial: u32) -> bool {
        let member = self.entries.get(&position).map(|it| it.member(0));
        self.is_recalled(position) || member.is_some_and(|it| it.came_after(serial))
    }

    /// The members whose copies could not be stored.
    pub fn unmoved(&self) -> impl Iterator<Item = (Position, Member)> {
        let entries = self.entries.iter();
        let members = entries.flat_map(|(at, it)| it.members.values().map(|it| (*at, *it)));
        members.filter(|(_, member)| member.is_unmoved)
    }

    /// The entries that only wait for the application or its transactions: no member is on its way back or to another topic.
    pub fn held_entries(&self) -> impl Iterator<Item = Position> {
        let is_held = |it: &Member| matches!(it.state, State::Held | State::Pledged);
        let entries = self.entries.iter();
        let held =
            entries.filter_map(move |(at, it)| it.members.values().all(is_held).then_some(*at));
        held.chain(self.runs.iter().flat_map(Run::positions))
    }

    /// For entries that it does not have, of one message each, which nobody has failed. Returns the serial number.
    #[inline]
    pub fn hand_out_run(&mut self, run: Run) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.runs.insert(run, self.last_serial);
        self.tally.unacknowledged += run.len();
        self.last_serial
    }

    /// The delivery's serial number, its members' fates, and what the broker does not know.
    #[inline]
    pub fn hand_out(&mut self, offer: Offer<'_>) -> (u32, Fates, Tell) {
        self.last_serial = self.last_serial.wrapping_add(1);
        let (position, count) = (offer.position, offer.broker_count.unwrap_or(0));
        self.entries.extend(self.spared.remove_entry(&position));
        let is_new = !self.contains(position);
        if is_new {
            self.track(position, offer.size, self.last_serial, count);
            let members = (position, 0)..(position, offer.size);
            let has_past = self.settled_elsewhere.range(members).next().is_some();
            if offer.ack_set.is_empty() && offer.first_wanted == 0 && !has_past {
                return (self.last_serial, Fates::All(count), Tell::Nothing);
            }
        }
        let (fates, tell) = self.hand_out_some(offer, is_new);
        (self.last_serial, Fates::Each(fates), tell)
    }

    #[inline(never)]
    fn hand_out_some(&mut self, offer: Offer<'_>, is_new: bool) -> (Vec<Fate>, Tell) {
        let (serial, tally) = (self.last_serial, &mut self.tally);
        let Some(entry) = self.entries.get_mut(&offer.position) else {
            return (Vec::new(), Tell::Nothing);
        };
        let failures_elsewhere = entry.meet_copy(offer, self.attachment);
        if entry.has(State::Due) {
            if entry.is_damaged && entry.size != offer.size {
                entry.resize(offer.size, serial, tally);
            }
            entry.was_sound |= !entry.is_damaged;
            entry.is_damaged = false;
        }
        let mut fates = vec![Fate::Hide; entry.size as usize];
        let mut broker_lacks_ack = false;
        for (index, fate) in (0..).zip(&mut fates) {
            let (key, before) = ((offer.position, index), entry.member(index));
            if let Some(member) = entry.admit(offer, index, is_new, tally) {
                let mut member = self.settled_elsewhere.remove(&key).unwrap_or(member);
                member.failures = member.failures.saturating_add(failures_elsewhere);
                member.serial = serial;
                member.state = State::Held;
                member.is_unmoved = false;
                entry.set(index, member, tally);
                *fate = if member.is_exhausted {
                    Fate::DeadLetter
                } else {
                    Fate::Deliver(member.failures)
                };
            } else if before.state == State::Due {
                self.settled_elsewhere.insert(key, before);
                if self.settled_elsewhere.len() > MOST_REMEMBERED {
                    self.settled_elsewhere.pop_first();
                }
            }
            broker_lacks_ack |=
                ack_set::is_unacked(offer.ack_set, index) && !entry.unacked.contains(index);
        }
        (fates, self.review(offer.position, broker_lacks_ack))
    }

    /// Takes out the lowest entries of `run` that are on their first delivery.
    #[inline]
    pub fn ack_run(&mut self, run: Run) -> Option<Run> {
        let (acked, _) = self.runs.take(run)?;
        self.tally.unacknowledged -= acked.len();
        Some(acked)
    }

    /// Returns how many messages were not acknowledged before. A message's own ack counts from whichever delivery.
    /// That of an unsplit batch or of damage stands only for what its delivery handed out.
    #[inline]
    pub fn ack(&mut self, delivery: DeliveryRef) -> (u32, Tell) {
        let (at, members) = (delivery.position, delivery.members);
        let is_own = members != Members::ALL || self.size(at) == 1;
        self.ack_where(at, members, |it| is_own || it.serial == delivery.serial)
    }

    /// Takes all members that were left out as acknowledged. Returns the entries that have no others.
    pub fn settle_left_out(&mut self) -> impl Iterator<Item = Position> + use<> {
        self.entries.values_mut().for_each(|it| it.left_out.clear());
        std::mem::take(&mut self.spared).into_keys()
    }

    /// The application may acknowledge an earlier delivery of members that the broker has since left out.
    pub fn claim_left_out(&mut self, position: Position, members: Members) {
        if let Some(entry) = self.find_any(position).filter(|_| members != Members::ALL) {
            let own = members.start..members.end;
            entry.left_out.retain(|index| !own.contains(index));
        }
    }

    #[inline]
    pub fn ack_where(
        &mut self,
        position: Position,
        members: Members,
        fits: impl Fn(Member) -> bool,
    ) -> (u32, Tell) {
        let Some(entry) = self.entries.get_mut(&position) else {
            return (0, Tell::Nothing);
        };
        let mut count = 0;
        if !entry.members.is_empty() {
            for index in entry.select(members, fits) {
                count += entry.ack(Members::one(index), &mut self.tally);
            }
        } else if fits(entry.first) {
            count = entry.ack(members, &mut self.tally);
        }
        (count, self.review(position, count > 0))
    }

    /// Changes those of the members that `fits` holds for, and returns each as it is then.
    pub fn change_where(
        &mut self,
        (position, members): (Position, Members),
        fits: impl Fn(Member) -> bool,
        change: impl Fn(&mut Member),
    ) -> Vec<(DeliveryRef, Member)> {
        self.split_run(position.into());
        let Some(entry) = self.entries.get_mut(&position) else {
            return Vec::new();
        };
        let mut changed = Vec::new();
        for index in entry.select(members, fits) {
            let mut member = entry.member(index);
            change(&mut member);
            entry.set(index, member, &mut self.tally);
            let delivery = DeliveryRef::new(position, Members::one(index), member.serial);
            changed.push((delivery, member));
        }
        changed
    }

    /// Changes the members of a delivery that are still in `state` from it.
    pub fn change(
        &mut self,
        delivery: DeliveryRef,
        state: State,
        change: impl Fn(&mut Member),
    ) -> Vec<(DeliveryRef, Member)> {
        let fits = |it: Member| it.state == state && it.serial == delivery.serial;
        self.change_where((delivery.position, delivery.members), fits, change)
    }

    /// Moves the members that this delivery still holds to Waiting. Damage is never exhausted, and in place of an
    /// entry that was sound it is no failure of its messages.
    pub fn fail(&mut self, delivery: DeliveryRef, most: Option<u32>) -> Vec<(DeliveryRef, Member)> {
        let entry = self.entries.get(&delivery.position);
        let damaged = entry.filter(|entry| entry.is_damaged);
        let counts = damaged.is_none_or(|entry| !entry.was_sound);
        let most = most.filter(|_| damaged.is_none());
        self.change(delivery, State::Held, |member| {
            member.state = State::Waiting;
            member.failures = member.failures.saturating_add(counts.into());
            member.is_exhausted |= most.is_some_and(|most| member.failures >= most);
        })
    }

    /// Makes the Held and Waiting members of these entries Due. Returns the entries that then have a Due member.
    pub fn recall(&mut self, run: Run) -> Vec<Position> {
        let mut positions = self.split_run(run);
        let is_out = |member: Member| matches!(member.state, State::Held | State::Waiting);
        positions.retain(|at| {
            self.change_where((*at, Members::ALL), is_out, |it| it.state = State::Due);
            self.has(*at, State::Due)
        });
        positions
    }

    /// A Shared or Key_Shared broker is being asked for the entry, and will count that.
    pub fn expect_redelivery(&mut self, position: Position) {
        if let Some(entry) = self.entries.get_mut(&position) {
            entry.broker_count = entry.broker_count.saturating_add(1);
            entry.attachment = self.attachment;
        }
    }

    pub fn mark_damaged(&mut self, position: Position, serial: u32) {
        self.split_run(position.into());
        let Some(entry) = self.entries.get_mut(&position) else {
            return;
        };
        let members = entry.select(Members::ALL, |it| it.serial == serial).len();
        entry.is_damaged |= members > 0;
        // Damage is settled as a whole, so the members that it only claims to have need no state of their own.
        if entry.first.serial == serial && members == entry.size as usize {
            entry.phantoms = entry.phantoms.max(entry.size.saturating_sub(1));
            entry.resize(1, serial, &mut self.tally);
        }
    }

    pub fn forget(&mut self, position: Position) {
        if let Some(mut entry) = self.entries.remove(&position) {
            entry.ack(Members::ALL, &mut self.tally);
        }
    }

    /// The batch's size and a bit for each unacknowledged member, if it still has some.
    pub fn ack_set(&mut self, position: Position) -> Option<(u32, Vec<i64>)> {
        let entry = self.find_any(position)?;
        let ack_set = entry.unacked.to_wire_with(entry.left_out.iter());
        Some((entry.size, ack_set))
    }

    pub fn check_invariants(&self) -> Checked {
        let mut total: u64 = self.runs.iter().map(Run::len).sum();
        let mut by_state = [0; 5];
        for entry in self.entries.values() {
            ensure(entry.unacked.count() > 0, "a settled entry is forgotten")?;
            total += u64::from(entry.unacked.count());
            let not_held = entry.members.values().filter(|it| it.state != State::Held);
            ensure(not_held.count() as u32 == entry.not_held, "the held add up")?;
            for (index, member) in &entry.members {
                by_state[member.state as usize] += u64::from(entry.unacked.contains(*index));
            }
        }
        ensure(total == self.unacknowledged(), "each message counts once")?;
        ensure(by_state == self.tally.by_state, "an ack ends a state")
    }

    fn find_any(&mut self, position: Position) -> Option<&mut Tracked> {
        let entry = self.entries.get_mut(&position);
        entry.or_else(|| self.spared.get_mut(&position))
    }

    #[inline]
    fn track(&mut self, position: Position, size: u32, serial: u32, count: u32) {
        let entry = self.entries.entry(position).or_default();
        entry.first.failures = count;
        entry.broker_count = count;
        entry.attachment = self.attachment;
        entry.resize(size, serial, &mut self.tally);
    }

    /// Gives each entry of `run` a state of its own, and returns them.
    pub fn split_run(&mut self, run: Run) -> Vec<Position> {
        while let Some((taken, serial)) = self.runs.take(run) {
            self.tally.unacknowledged -= taken.len();
            for position in taken.positions() {
                self.track(position, 1, serial, 0);
            }
        }
        self.entries_in(run).collect()
    }

    /// Forgets an entry that is settled. One with members left out is never acknowledged whole.
    #[inline]
    fn review(&mut self, position: Position, has_news: bool) -> Tell {
        let Some(entry) = self.entries.get(&position) else {
            return Tell::Nothing;
        };
        let (is_settled, is_spared) = (entry.unacked.count() == 0, !entry.left_out.is_empty());
        let tell = match (has_news, is_spared) {
            (_, false) if is_settled => Tell::Whole,
            (true, false) => Tell::AckSet,
            (true, true) => Tell::OwnMembers,
            (false, _) => Tell::Nothing,
        };
        if is_settled && !is_spared {
            self.entries.remove(&position);
        } else if is_settled && let Some(entry) = self.entries.remove(&position) {
            if self.spared.len() == MOST_REMEMBERED {
                self.spared.pop_first();
            }
            self.spared.insert(position, entry);
        }
        tell
    }
}

#[cfg(test)]
mod tests;
