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

use super::ranges::Ranges;
use crate::consumer::commons::Round;
use crate::ids::RequestId;
use crate::invariants::{Checked, ensure};

/// Keeps a command far below the frame limit.
const IDS_PER_COMMAND: usize = 1000;

/// The content of one Ack command.
#[derive(Debug, Default)]
pub(super) struct AckGroup {
    round: Round,
    cumulative: Option<Position>,
    whole: Vec<Position>,
    /// Batches whose ack set is to be read when the command is written.
    partial: Vec<Position>,
}

#[derive(Debug, Default)]
pub(super) struct Acks {
    pub round: Round,
    /// Entries and messages acknowledged since the last flush.
    pub fresh: (usize, u64),
    /// The lowest and highest entry that may have become covered since this was last taken.
    pub news: Option<(Position, Position)>,
    /// On a compacted subscription, an entry up to which all that the broker has was handed out on this attachment.
    pub read_through: Option<Position>,
    unsent: VecDeque<AckGroup>,
    unsent_cumulative: Option<(Position, Round)>,
    in_flight: Vec<(RequestId, AckGroup)>,
    through: Option<Position>,
    acked: Ranges,
    /// Outlives attachments: a broker that lost part of a message's acks sends chunks that can never
    /// be assembled.
    acked_chunks: Ranges,
    /// The acks of this entry and later ones are kept back, for a reader that watches its gaps.
    ceiling: Option<Position>,
    kept_back: BTreeSet<Position>,
    /// How much of `through` has been made ready to send.
    queued_through: Option<Position>,
}

impl Acks {
    pub fn in_round(round: Round) -> Self {
        Self {
            round,
            ..Self::default()
        }
    }

    /// All positions of one message go in one command. A broker that had only some would keep the rest for ever.
    pub fn whole(&mut self, positions: &[Position]) {
        if self
            .ceiling
            .is_some_and(|ceiling| positions.iter().any(|position| *position >= ceiling))
        {
            self.kept_back.extend(positions);
            self.queue_below_ceiling();
        } else {
            self.open_group().whole.extend_from_slice(positions);
        }
        self.fresh.0 += 1;
        for position in positions {
            self.acked.insert(*position);
            self.widen_news(*position, *position);
            if positions.len() > 1 {
                self.acked_chunks.insert(*position);
            }
        }
    }

    /// For a new cursor that begins at `first`, which may lie among the chunks of an acknowledged message.
    /// A Shared broker would stop at those for good, since it never sends a chunk without its first.
    pub fn repeat_chunks_from(&mut self, first: Position) {
        for position in self.acked_chunks.from(first).collect::<Vec<_>>() {
            self.open_group().whole.push(position);
        }
    }

    pub fn partial(&mut self, position: Position) {
        self.open_group().partial.push(position);
    }

    #[inline]
    pub fn cumulative(&mut self, position: Position) {
        if self.through < Some(position) {
            self.through = Some(position);
            self.widen_news(
                Position {
                    ledger: i64::MIN,
                    entry: i64::MIN,
                },
                position,
            );
            self.acked.forget_through(position);
            self.queue_below_ceiling();
        }
    }

    #[inline]
    pub fn set_ceiling(&mut self, ceiling: Option<Position>) {
        self.ceiling = ceiling;
        self.queue_below_ceiling();
    }

    /// Drops what was meant for a reader's last cursor, since the next one begins at `resume`.
    pub fn start_over_at(&mut self, resume: Position) {
        self.unsent.clear();
        self.unsent_cumulative = None;
        self.kept_back.clear();
        // Where the latest message lies is not known yet.
        self.queued_through = (resume != Position::LATEST).then(|| resume.previous());
    }

    #[inline]
    pub fn covers(&self, position: Position) -> bool {
        Some(position) <= self.through || self.acked.contains(position)
    }

    /// The highest entry that is acknowledged with all before it.
    pub fn through(&self) -> Option<Position> {
        self.through
    }

    pub fn covered_chunk_once(&self, position: Position) -> bool {
        self.acked_chunks.contains(position)
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty() || self.unsent_cumulative.is_some()
    }

    pub fn oldest_unconfirmed(&self) -> Option<Round> {
        self.unconfirmed()
            .map(|group| group.round)
            .chain(self.unsent_cumulative.map(|(_, round)| round))
            .min()
    }

    pub fn take_unsent(&mut self) -> Option<AckGroup> {
        match self.unsent_cumulative.take() {
            Some((position, round)) => Some(AckGroup {
                round,
                cumulative: Some(position),
                ..AckGroup::default()
            }),
            None => self.unsent.pop_front(),
        }
    }

    pub fn sent(&mut self, request: RequestId, group: AckGroup) {
        self.in_flight.push((request, group));
    }

    /// Whether the request was one of ours.
    pub fn handle_receipt(&mut self, request: RequestId, confirmed: bool) -> bool {
        let Some(at) = self.in_flight.iter().position(|(id, _)| *id == request) else {
            return false;
        };
        let (_, group) = self.in_flight.remove(at);
        if !confirmed {
            self.requeue(group);
        }
        true
    }

    /// Returns the requests that will now never be answered.
    pub fn handle_detached(&mut self) -> Vec<RequestId> {
        let mut requests = Vec::new();
        while let Some((request, group)) = self.in_flight.pop() {
            self.requeue(group);
            requests.push(request);
        }
        requests
    }

    pub fn forget_confirmed(&mut self) {
        let mut acked = Ranges::default();
        self.unconfirmed()
            .flat_map(|group| &group.whole)
            .for_each(|position| acked.insert(*position));
        self.acked = acked;
        self.through = self.unsent_cumulative.map(|(position, _)| position);
        self.queued_through = self.through;
        self.read_through = None;
    }

    pub fn check_invariants(&self, is_attached: bool) -> Checked {
        ensure(
            is_attached || self.in_flight.is_empty(),
            "acks are in flight only on an attachment",
        )?;
        ensure(
            self.unconfirmed().all(|group| group.round <= self.round),
            "no ack is of a later round",
        )?;
        ensure(
            self.ceiling.is_some() || self.kept_back.is_empty(),
            "acks are kept back only below a ceiling",
        )
    }

    #[inline]
    fn queue_below_ceiling(&mut self) {
        let limit = self.ceiling.map_or(Position::LATEST, Position::previous);
        if let Some(allowed) = self.through.min(Some(limit))
            && Some(allowed) > self.queued_through
        {
            self.queued_through = Some(allowed);
            self.queue_cumulative(allowed, self.round);
        }
        while let Some(&position) = self
            .kept_back
            .first()
            .filter(|position| **position <= limit)
        {
            self.kept_back.pop_first();
            self.open_group().whole.push(position);
        }
    }

    #[inline]
    fn widen_news(&mut self, from: Position, to: Position) {
        self.news = Some(
            self.news
                .map_or((from, to), |(first, last)| (first.min(from), last.max(to))),
        );
    }

    fn unconfirmed(&self) -> impl Iterator<Item = &AckGroup> {
        self.unsent
            .iter()
            .chain(self.in_flight.iter().map(|(_, group)| group))
    }

    fn requeue(&mut self, group: AckGroup) {
        match group.cumulative {
            Some(position) => self.queue_cumulative(position, group.round),
            None => self.unsent.push_front(group),
        }
    }

    fn queue_cumulative(&mut self, position: Position, round: Round) {
        let (queued, since) = self.unsent_cumulative.unwrap_or((position, round));
        self.unsent_cumulative = Some((queued.max(position), since.min(round)));
    }

    fn open_group(&mut self) -> &mut AckGroup {
        if self
            .unsent
            .back()
            .is_none_or(|group| group.whole.len() + group.partial.len() >= IDS_PER_COMMAND)
        {
            self.unsent.push_back(AckGroup {
                round: self.round,
                ..AckGroup::default()
            });
        }
        self.unsent.back_mut().expect("one was just added")
    }
}

impl AckGroup {
    /// The whole entries and the rest of the command, or `None` if there is nothing left to say. `ack_set`
    /// gives a batch's size and unacknowledged members, if it is still partly acknowledged.
    pub fn command(
        &self,
        consumer_id: u64,
        mut ack_set: impl FnMut(Position) -> Option<(u32, Vec<i64>)>,
    ) -> Option<(&[Position], wire::Ack)> {
        let partial = self.partial.iter().filter_map(|position| {
            let (size, ack_set) = ack_set(*position)?;
            Some(wire::MessageIdData {
                ack_set,
                batch_size: Some(size as i32),
                ..position.to_wire()
            })
        });
        let message_id: Vec<_> = self
            .cumulative
            .map(Position::to_wire)
            .into_iter()
            .chain(partial)
            .collect();
        let ack_type = if self.cumulative.is_some() {
            wire::AckType::Cumulative
        } else {
            wire::AckType::Individual
        };
        let rest = wire::Ack {
            consumer_id,
            ack_type: ack_type.into(),
            message_id,
            ..Default::default()
        };
        (!self.whole.is_empty() || !rest.message_id.is_empty()).then_some((&self.whole, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(entry: i64) -> Position {
        Position { ledger: 1, entry }
    }

    fn send(acks: &mut Acks, request: u64) -> Vec<u64> {
        let group = acks.take_unsent().unwrap();
        let (whole, rest) = group.command(0, |_| None).unwrap();
        let ids = whole
            .iter()
            .map(|position| position.to_wire())
            .chain(rest.message_id);
        let entries = ids.map(|id| id.entry_id).collect();
        acks.sent(RequestId(request), group);
        entries
    }

    #[test]
    fn only_unconfirmed_acks_outlive_an_attachment() {
        let mut acks = Acks::default();
        acks.whole(&[at(1)]);
        send(&mut acks, 1);
        acks.whole(&[at(2)]);
        send(&mut acks, 2);
        assert!(acks.handle_receipt(RequestId(1), true));
        assert_eq!(acks.handle_detached(), [RequestId(2)]);
        acks.forget_confirmed();
        assert_eq!((acks.covers(at(1)), acks.covers(at(2))), (false, true));
        assert_eq!(send(&mut acks, 3), [2]);
    }

    #[test]
    fn the_chunks_of_a_message_stay_in_one_command() {
        let mut acks = Acks::default();
        (0..999).for_each(|entry| acks.whole(&[at(entry)]));
        acks.whole(&[at(1000), at(1001), at(1002)]);
        acks.whole(&[at(1003)]);
        assert_eq!(
            (send(&mut acks, 1).len(), send(&mut acks, 2)),
            (1002, vec![1003])
        );
    }

    #[test]
    fn cumulative_acks_merge_into_the_highest() {
        let mut acks = Acks::default();
        [3, 9, 5]
            .into_iter()
            .for_each(|entry| acks.cumulative(at(entry)));
        assert_eq!(send(&mut acks, 1), [9]);
        assert!(!acks.has_unsent() && acks.covers(at(9)) && !acks.covers(at(10)));
    }
}
