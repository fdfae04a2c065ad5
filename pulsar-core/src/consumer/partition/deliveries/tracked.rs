//! One entry that was handed out, and the state of each of its members.

use pulsar_proto::Position;

use crate::message::Members;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::consumer) enum State {
    Due,
    Held,
    Waiting,
    Forwarding,
    Acked,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub state: State,
    /// Of the delivery that last handed it out.
    pub serial: u32,
    pub failures: u32,
    /// Whether its last delivery has failed here. The broker's count alone condemns no message: it also
    /// rises with redeliveries that no failure caused, and for a whole batch at once.
    pub is_exhausted: bool,
}

#[derive(Debug)]
pub(super) struct Tracked {
    pub size: u32,
    pub unacked: u32,
    pub serial: u32,
    /// What the broker's redelivery count should be if nobody else has failed this entry.
    pub broker_count: u32,
    /// Within one attachment that count only rises, although an older copy may still be queued.
    pub attachment: u8,
    /// How often only some of its chunks have come back since its last delivery.
    pub partial_returns: u8,
    pub damaged: bool,
    /// Whether the damage is a lack of chunks, which may yet come.
    pub incomplete: bool,
    /// Whether `size` is only what its latest delivery claimed, so that no earlier token names a member.
    pub is_size_new: bool,
    pub partial_ack_queued: bool,
    /// Empty while the first `size - unacked` are Acked and the rest Held.
    pub members: Box<[Member]>,
    /// Empty unless it is chunked.
    pub chunks: Box<[Position]>,
}

#[derive(Debug, Default)]
pub(super) struct Tally(pub [u64; 4]);

impl Tally {
    pub fn shift(&mut self, member: &mut Member, to: State) {
        if let Some(count) = self.0.get_mut(member.state as usize) {
            *count -= 1;
        }
        if let Some(count) = self.0.get_mut(to as usize) {
            *count += 1;
        }
        member.state = to;
    }
}

impl Tracked {
    pub fn expand(&mut self) -> &mut [Member] {
        if self.members.is_empty() {
            let state = |index| {
                if index < self.size - self.unacked {
                    State::Acked
                } else {
                    State::Held
                }
            };
            let member = |index| Member {
                state: state(index),
                serial: self.serial,
                failures: self.broker_count,
                is_exhausted: false,
            };
            self.members = (0..self.size).map(member).collect();
        }
        &mut self.members
    }

    /// The members of `run` that a delivery handed out, and that are still in `state` from it.
    pub fn select(
        &mut self,
        run: Members,
        serial: u32,
        state: State,
    ) -> impl Iterator<Item = (u32, &mut Member)> {
        let end = run.end.min(self.size);
        let members =
            (run.start..).zip(&mut self.expand()[run.start.min(end) as usize..end as usize]);
        members.filter(move |(_, member)| member.state == state && member.serial == serial)
    }

    /// Damage is settled as a whole, so the members that it claims to have need no state of their own.
    pub fn forget_claimed_size(&mut self, tally: &mut Tally) {
        let state = self
            .members
            .first()
            .map_or(State::Held, |first| first.state);
        let is_uniform =
            self.unacked == self.size && self.members.iter().all(|it| it.state == state);
        if self.is_size_new && is_uniform {
            tally.0[state as usize] -= u64::from(self.size - 1);
            self.size = 1;
            self.unacked = 1;
            self.members = self.members.iter().take(1).copied().collect();
        }
    }

    pub fn has(&self, state: State) -> bool {
        self.members.iter().any(|member| member.state == state)
            || (self.members.is_empty() && state == State::Held)
    }

    pub fn positions<'a>(&'a self, position: &'a Position) -> &'a [Position] {
        if self.chunks.is_empty() {
            std::slice::from_ref(position)
        } else {
            &self.chunks
        }
    }
}

/// A message's own ack counts from whichever delivery. That of an unsplit batch or of damage stands
/// only for what its delivery handed out.
#[inline]
pub(super) fn acknowledge(
    entry: &mut Tracked,
    tally: &mut Tally,
    run: Members,
    serial: u32,
) -> u32 {
    let (before, end) = (entry.unacked, run.end.min(entry.size));
    let any_delivery = run != Members::ALL || entry.size == 1;
    if entry.members.is_empty()
        && run.start <= entry.size - before
        && (any_delivery || serial == entry.serial)
    {
        entry.unacked = before.min(entry.size - end);
        tally.0[State::Held as usize] -= u64::from(before - entry.unacked);
        return before - entry.unacked;
    }
    let mut count = 0;
    for member in &mut entry.expand()[run.start.min(end) as usize..end as usize] {
        if member.state != State::Acked && (any_delivery || member.serial == serial) {
            tally.shift(member, State::Acked);
            count += 1;
        }
    }
    entry.unacked -= count;
    count
}
