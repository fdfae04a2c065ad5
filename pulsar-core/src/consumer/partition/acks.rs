//! A partition's acknowledgements, from the application's call to the broker's receipt.
//!
//! An ack is unsent, then in flight, then confirmed. It goes back to unsent if its request fails or
//! its attachment ends, so none is ever dropped.
//!
//! Acknowledged positions are remembered, to hide copies that were already on their way. A new
//! attachment to a durable subscription forgets the confirmed ones: if the broker sends those again,
//! someone has reset the cursor and wants them delivered.

use std::collections::{BTreeSet, VecDeque};

use pulsar_proto::{Position, wire};

use crate::ids::RequestId;
use crate::invariants::{Checked, ensure};
use crate::run::{Run, RunSet};

/// Keeps a command far below the frame limit.
const IDS_PER_COMMAND: usize = 1000;
/// The most acks that are repeated for a new cursor. Only those near its start matter.
const MOST_REPEATED: usize = 65_536;

/// Counts up with each group of acks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AckMark(u64);

/// The content of one Ack command.
#[derive(Debug, Default)]
pub(super) struct AckGroup {
    mark: AckMark,
    /// Set while it is in flight.
    request: Option<RequestId>,
    cumulative: Option<Position>,
    pub whole: Vec<Position>,
    /// Batches whose ack set is to be read when the command is written.
    partial: BTreeSet<Position>,
}

#[derive(Debug, Default)]
pub(super) struct Acks {
    /// Entries and messages acknowledged since the last flush.
    pub fresh: (usize, u64),
    /// On a compacted subscription, an entry up to which all that the broker has was handed out on this attachment.
    pub read_through: Option<Position>,
    /// The highest entry that is acknowledged with all before it.
    pub through: Option<Position>,
    last_mark: AckMark,
    /// Those that are not confirmed, in the order of their marks.
    groups: VecDeque<AckGroup>,
    acked: RunSet,
    /// The acks of this entry and later ones are kept back, for a reader that watches its gaps.
    ceiling: Option<Position>,
    kept_back: BTreeSet<Position>,
    /// How much of `through` has been made ready to send.
    queued_through: Option<Position>,
}

impl Acks {
    /// All go in one command. A broker that had only some chunks of a message would keep the rest for ever.
    #[inline]
    pub fn whole(&mut self, positions: impl IntoIterator<Item = Position>) {
        let mut room = IDS_PER_COMMAND;
        for position in positions {
            self.acked.insert(position);
            self.fresh.0 += 1;
            if self.ceiling.is_some_and(|ceiling| position >= ceiling) {
                self.kept_back.insert(position);
            } else {
                self.open_group(room).whole.push(position);
                room = usize::MAX;
            }
        }
    }

    pub fn partial(&mut self, position: Position) {
        self.open_group(IDS_PER_COMMAND).partial.insert(position);
    }

    #[inline]
    pub fn cumulative(&mut self, position: Position) {
        if self.through < Some(position) {
            self.through = Some(position);
            self.acked.forget_through(position);
            self.set_ceiling(self.ceiling);
        }
    }

    #[inline]
    pub fn set_ceiling(&mut self, ceiling: Option<Position>) {
        self.ceiling = ceiling;
        let limit = ceiling.map_or(Position::LATEST, Position::previous);
        let allowed = self.through.min(Some(limit));
        if allowed > self.queued_through {
            self.queued_through = allowed;
            let latest = self.groups.iter_mut().rfind(|it| it.cumulative.is_some());
            match latest.filter(|it| it.request.is_none()) {
                Some(unsent) => unsent.cumulative = allowed,
                None => self.new_group().cumulative = allowed,
            }
        }
        while let Some(&position) = self.kept_back.first().filter(|it| **it <= limit) {
            self.kept_back.pop_first();
            self.whole([position]);
        }
    }

    /// For a new cursor that begins at `first`, which may lie among the chunks of an acknowledged message.
    /// A Shared broker would stop at those for good, since it never sends a chunk without its first
    /// (`SharedConsumerAssignor`).
    pub fn repeat_from(&mut self, first: Position) {
        let runs = self.acked.runs().filter(|run| first <= run.last);
        let later = runs.flat_map(Run::positions).filter(|it| first <= *it);
        for position in Vec::from_iter(later.take(MOST_REPEATED)) {
            self.whole([position]);
        }
    }

    /// Drops what was meant for a reader's last cursor, since the next one begins at `resume`.
    pub fn start_over_at(&mut self, resume: Position) {
        self.groups.clear();
        self.kept_back.clear();
        // Where the latest message lies is not known yet.
        self.queued_through = (resume != Position::LATEST).then(|| resume.previous());
    }

    /// Whether any of the entries is acknowledged.
    #[inline]
    pub fn covers(&self, run: impl Into<Run>) -> bool {
        let run = run.into();
        Some(run.first) <= self.through || self.acked.overlaps(run)
    }

    pub fn has_unsent(&self) -> bool {
        self.groups.iter().rev().any(|it| it.request.is_none())
    }

    pub fn count_kept_back(&self) -> usize {
        self.kept_back.len()
    }

    /// Stands for the acks made so far, unless the broker has confirmed them.
    pub fn mark(&self) -> Option<AckMark> {
        self.groups.back().map(|group| group.mark)
    }

    pub fn owes(&self, mark: AckMark) -> bool {
        self.groups.front().is_some_and(|group| group.mark <= mark)
    }

    /// `send` gives the request whose receipt is to be awaited. Without one, the group is done with.
    pub fn send_unsent(&mut self, mut send: impl FnMut(&AckGroup) -> Option<RequestId>) {
        self.groups.retain_mut(|group| {
            group.request = group.request.or_else(|| send(group));
            group.request.is_some()
        });
    }

    /// Whether the request was one of ours.
    pub fn handle_receipt(&mut self, request: RequestId, confirmed: bool) -> bool {
        let found = self
            .groups
            .iter()
            .position(|it| it.request == Some(request));
        match found {
            Some(at) if confirmed => _ = self.groups.remove(at),
            Some(at) => self.groups[at].request = None,
            None => {}
        }
        found.is_some()
    }

    /// Returns the requests that will now never be answered.
    pub fn handle_detached(&mut self) -> Vec<RequestId> {
        let groups = self.groups.iter_mut();
        groups.filter_map(|group| group.request.take()).collect()
    }

    /// Returns the batches whose ack sets are not confirmed.
    pub fn forget_confirmed(&mut self) -> BTreeSet<Position> {
        let groups = self.groups.iter();
        self.acked = RunSet::default();
        for position in groups.clone().flat_map(|group| &group.whole) {
            self.acked.insert(*position);
        }
        self.through = groups.clone().filter_map(|group| group.cumulative).max();
        self.queued_through = self.through;
        self.read_through = None;
        groups.flat_map(|it| it.partial.iter().copied()).collect()
    }

    pub fn forget_all(&mut self) {
        let last_mark = std::mem::take(self).last_mark;
        self.last_mark = last_mark;
    }

    pub fn check_invariants(&self, is_attached: bool) -> Checked {
        let can_be_answered = is_attached || self.groups.iter().all(|it| it.request.is_none());
        ensure(can_be_answered, "acks in flight have an attachment")?;
        let will_be_sent = self.ceiling.is_some() || self.kept_back.is_empty();
        ensure(will_be_sent, "acks are kept back only by a ceiling")
    }

    /// The last group, if it is unsent and has fewer than `room` ids, or else a new one.
    #[inline]
    fn open_group(&mut self, room: usize) -> &mut AckGroup {
        let is_open = |it: &AckGroup| {
            let ids = it.whole.len() + it.partial.len();
            it.request.is_none() && it.cumulative.is_none() && ids < room
        };
        if !self.groups.back().is_some_and(is_open) {
            return self.new_group();
        }
        self.groups.back_mut().expect("it is open")
    }

    fn new_group(&mut self) -> &mut AckGroup {
        self.last_mark.0 += 1;
        self.groups.push_back(AckGroup {
            mark: self.last_mark,
            ..AckGroup::default()
        });
        self.groups.back_mut().expect("it was just added")
    }
}

impl AckGroup {
    /// The command but for its whole entries, or `None` if there is nothing left to say. `ack_set` gives a
    /// batch's size and unacknowledged members, if it is still partly acknowledged.
    pub fn command(
        &self,
        consumer_id: u64,
        mut ack_set: impl FnMut(Position) -> Option<(u32, Vec<i64>)>,
    ) -> Option<wire::Ack> {
        let mut command = wire::Ack {
            consumer_id,
            ..Default::default()
        };
        if let Some(position) = self.cumulative {
            command.set_ack_type(wire::AckType::Cumulative);
            command.message_id.push(position.to_wire());
        }
        for position in &self.partial {
            if let Some((size, ack_set)) = ack_set(*position) {
                let mut id = position.to_wire();
                id.ack_set = ack_set;
                id.batch_size = Some(size.cast_signed());
                command.message_id.push(id);
            }
        }
        (!self.whole.is_empty() || !command.message_id.is_empty()).then_some(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(entry: i64) -> Position {
        Position { ledger: 1, entry }
    }

    /// The entries of each command. They all get the same request.
    fn send(acks: &mut Acks, request: u64) -> Vec<Vec<u64>> {
        let mut commands = Vec::new();
        acks.send_unsent(|group| {
            let rest = group.command(0, |_| None).unwrap();
            let whole = group.whole.iter().map(|position| position.to_wire());
            commands.push(whole.chain(rest.message_id).map(|id| id.entry_id).collect());
            Some(RequestId(request))
        });
        commands
    }

    #[test]
    fn only_unconfirmed_acks_outlive_an_attachment() {
        let mut acks = Acks::default();
        acks.whole([at(1)]);
        send(&mut acks, 1);
        acks.whole([at(2)]);
        send(&mut acks, 2);
        assert!(acks.handle_receipt(RequestId(1), true));
        assert_eq!(acks.handle_detached(), [RequestId(2)]);
        acks.forget_confirmed();
        assert_eq!((acks.covers(at(1)), acks.covers(at(2))), (false, true));
        assert_eq!(send(&mut acks, 3), [[2]]);
    }

    #[test]
    fn the_chunks_of_a_message_stay_in_one_command() {
        let mut acks = Acks::default();
        (0..999).for_each(|entry| acks.whole([at(entry)]));
        acks.whole([at(1000), at(1001), at(1002)]);
        acks.whole([at(1003)]);
        let commands = send(&mut acks, 1);
        assert_eq!(commands[0].len(), 1002);
        assert_eq!(commands[1..], [[1003]]);
    }

    #[test]
    fn cumulative_acks_merge_into_the_highest() {
        let mut acks = Acks::default();
        [3, 9, 5]
            .into_iter()
            .for_each(|entry| acks.cumulative(at(entry)));
        assert_eq!(send(&mut acks, 1), [[9]]);
        assert!(!acks.has_unsent() && acks.covers(at(9)) && !acks.covers(at(10)));
    }
}
