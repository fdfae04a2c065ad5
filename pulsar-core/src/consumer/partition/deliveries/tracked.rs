//! One entry that was handed out: a bit for each member that is not acknowledged, and the state of each.

use std::collections::{BTreeMap, BTreeSet};

use pulsar_proto::Position;

use crate::ack_set::{self, Unacked};
use crate::message::Members;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    Due,
    #[default]
    Held,
    Waiting,
    Forwarding,
    Pledged,
}

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::consumer::partition) struct Member {
    pub state: State,
    /// Of the delivery that last handed it out.
    pub serial: u32,
    pub failures: u32,
    /// Whether its last delivery has failed here. The broker's count alone condemns no message: it also
    /// rises with redeliveries that no failure caused, and for a whole batch at once.
    pub is_exhausted: bool,
    /// Whether its copy could not be stored, since it was last handed out.
    pub is_unmoved: bool,
}

/// An entry that is about to be handed out.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::consumer::partition) struct Offer<'a> {
    pub position: Position,
    pub size: u32,
    pub ack_set: &'a [i64],
    /// `None` for a report, which no broker has sent.
    pub broker_count: Option<u32>,
    /// Members before this one lie before a seek's target, which settles them.
    pub first_wanted: u32,
    /// Whether the members that the ack set leaves out are sure to be acknowledged.
    pub lacks_transactions: bool,
}

/// Sums over all of a partition's entries.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub unacknowledged: u64,
    /// Of the members that have a state of their own.
    pub by_state: [u64; 5],
    /// Counts up whenever a member falls due.
    pub fallen_due: u64,
}

#[derive(Debug, Default)]
pub(super) struct Tracked {
    pub size: u32,
    /// What each member was at the entry's first delivery.
    pub first: Member,
    /// Those that have changed since.
    pub members: BTreeMap<u32, Member>,
    /// How many of those are in another state than Held.
    pub not_held: u32,
    /// What the broker's redelivery count should be if nobody else has failed this entry.
    pub broker_count: u32,
    /// Within one attachment that count only rises, although an older copy may still be queued.
    pub attachment: u8,
    /// Of its latest delivery, and of any before.
    pub is_damaged: bool,
    pub was_sound: bool,
    /// The members that damage only claims to have, beyond the one that stands for it. The broker counts them.
    pub phantoms: u32,
    pub unacked: Unacked,
    /// Members that only the broker calls acknowledged. It says so too of those in an open transaction, which may be
    /// aborted, so no ack set of ours claims them.
    pub left_out: BTreeSet<u32>,
}

impl Member {
    /// Whether it was handed out later than the delivery with this serial number.
    pub fn came_after(self, serial: u32) -> bool {
        self.serial.wrapping_sub(serial).cast_signed() > 0
    }

    /// Whether it is to be settled by a copy or by a transaction.
    pub fn is_spoken_for(self) -> bool {
        self.is_exhausted
            || self.is_unmoved
            || matches!(self.state, State::Forwarding | State::Pledged)
    }
}

impl Tracked {
    /// Replaces the members by so many that are like the first unacknowledged one.
    #[inline]
    pub fn resize(&mut self, size: u32, serial: u32, tally: &mut Tally) {
        let like = self.members.values().next().copied();
        self.ack(Members::ALL, tally);
        self.size = size;
        self.first.serial = serial;
        self.left_out.clear();
        self.unacked.fill(size);
        tally.unacknowledged += u64::from(size);
        if let Some(like) = like {
            (0..size).for_each(|index| self.set(index, like, tally));
        }
    }

    pub fn member(&self, index: u32) -> Member {
        *self.members.get(&index).unwrap_or(&self.first)
    }

    /// Whether a member that has failed or come again is in this state.
    pub fn has(&self, state: State) -> bool {
        self.members.values().any(|it| it.state == state)
    }

    /// Those of the members that are unacknowledged, and that `fits` holds for.
    pub fn select(&self, members: Members, fits: impl Fn(Member) -> bool) -> Vec<u32> {
        let all = members.start..members.end.min(self.size);
        let unacked = all.filter(|index| self.unacked.contains(*index));
        unacked.filter(|index| fits(self.member(*index))).collect()
    }

    pub fn set(&mut self, index: u32, member: Member, tally: &mut Tally) {
        tally.by_state[member.state as usize] += 1;
        tally.fallen_due += u64::from(member.state == State::Due);
        self.not_held += u32::from(member.state != State::Held);
        if let Some(old) = self.members.insert(index, member) {
            self.not_held -= u32::from(old.state != State::Held);
            tally.by_state[old.state as usize] -= 1;
        }
    }

    /// Returns how many of them were not acknowledged before.
    #[inline]
    pub fn ack(&mut self, members: Members, tally: &mut Tally) -> u32 {
        let stored = members.start..members.end.min(self.size);
        let count = self.unacked.remove(stored);
        tally.unacknowledged -= u64::from(count);
        while !self.members.is_empty()
            && let Some((&index, member)) = self.members.range(members.start..members.end).next()
        {
            tally.by_state[member.state as usize] -= 1;
            self.not_held -= u32::from(member.state != State::Held);
            self.members.remove(&index);
        }
        count
    }

    /// Takes note of a copy. Returns how many failures at other consumers it shows.
    pub fn meet_copy(&mut self, offer: Offer<'_>, attachment: u8) -> u32 {
        let count = offer.broker_count.unwrap_or(self.broker_count);
        let failures_elsewhere = count.saturating_sub(self.broker_count);
        if self.attachment != attachment || failures_elsewhere > 0 {
            self.attachment = attachment;
            self.broker_count = count;
        }
        failures_elsewhere
    }

    /// The member, if it is for the application. One that the broker or a seek leaves out is settled instead.
    pub fn admit(
        &mut self,
        offer: Offer<'_>,
        index: u32,
        is_new: bool,
        tally: &mut Tally,
    ) -> Option<Member> {
        let is_offered = ack_set::is_unacked(offer.ack_set, index);
        let is_wanted = is_offered && index >= offer.first_wanted;
        if is_wanted && self.left_out.remove(&index) {
            self.unacked.insert(index);
            tally.unacknowledged += 1;
        } else if !is_new && self.member(index).state != State::Due {
            return None;
        }
        if !is_offered && index >= offer.first_wanted && !offer.lacks_transactions {
            self.left_out.insert(index);
        }
        if !is_wanted {
            self.ack(Members::one(index), tally);
        }
        is_wanted.then(|| self.member(index))
    }
}
