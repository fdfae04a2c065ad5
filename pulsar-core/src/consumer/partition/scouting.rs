//! Sends a partition's scout, and finds the empty batches that a broker never sends.

use std::time::Duration;

use pulsar_proto::Position;

use super::Partition;
use crate::Error;
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::net::{Look, Part, Scout};
use crate::run::Run;

/// The broker's `dispatcherMaxReadBatchSize`.
pub(super) const LONGEST_READ: u32 = 100;
/// A look can fail, and one whose read the broker splits after all never ends.
const LONGEST_LOOK: Duration = Duration::from_secs(10);
/// How many entries after the cursor are searched for the first one that has not come.
const FURTHEST_SUSPECT: u32 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errand {
    /// Whether a seek's target is one of the topic's entries, and what it holds.
    SeekTarget(Position),
    /// Whether the topic still stores this entry, and so is the one that it was.
    SameTopic(Position),
    /// The same, asked of the topic that it is attached to again.
    Deletion(Position),
    /// Whether the topic stores anything outside its compacted view.
    Originals,
    /// Whether the topic has migrated. A broker tells that only to a consumer with nothing left to read.
    Migration,
    /// Which of so many entries from this one on are batches of no messages.
    EmptyBatches(Position, u32),
    /// Whether the first entry from here on is a spare chunk. All before it are acknowledged.
    SpareChunk(Position),
    /// Whether the broker heeds ack sets, as tried on this batch of so many messages.
    AckSets(Position, u32),
}

impl Partition {
    /// It takes the place of one that is under way.
    pub(super) fn send_scout(&mut self, cx: &mut Context, commons: &mut Commons, errand: Errand) {
        self.recall_scout(cx, commons);
        let look = match errand {
            Errand::SeekTarget(position) => Look::at(position, 1).compacted(self.plan.compacted),
            Errand::SameTopic(position) | Errand::Deletion(position) => Look::at(position, 0),
            Errand::Originals => Look::at(Position::EARLIEST, 0),
            Errand::Migration => Look::at(Position::LATEST, 0),
            Errand::EmptyBatches(from, entries) => Look::at(from, entries).in_one_read(),
            Errand::SpareChunk(from) => Look::at(from, 1),
            Errand::AckSets(batch, size) => Look::trying_ack_set(batch, size),
        };
        let link = self.link.sibling(Part::Scout(self.slot));
        let scout = Scout::send(&mut cx.net, link, self.topic(), &self.plan.name, look);
        self.scout = Some((errand, Box::new(scout)));
    }

    pub(super) fn errand(&self) -> Option<Errand> {
        self.scout.as_ref().map(|(errand, _)| *errand)
    }

    pub(super) fn look_again(&mut self, cx: &mut Context, cause: Error) {
        self.link.last_error = Some(cause);
        self.cursor.look_again_at = Some(cx.net.retry_time(&mut self.cursor.seek_failures));
    }

    pub(super) fn is_scout_free(&self) -> bool {
        use Errand::{AckSets, EmptyBatches, SpareChunk};
        let can_wait = |errand| matches!(errand, EmptyBatches(..) | SpareChunk(_) | AckSets(..));
        self.errand().is_none_or(can_wait)
    }

    /// A broker drops what it has read if that adds up to no messages (`Consumer.sendMessages`), so an empty batch
    /// that it read alone stays in the backlog and never comes. It does come to a scout that also reads the entry
    /// before it. The first look is short, since the silence may be that of a throttled topic.
    pub(super) fn look_for_empty_batch(&mut self, cx: &mut Context, commons: &mut Commons) {
        let Some(cursor) = self.probe.cursor.filter(|_| self.is_scout_free()) else {
            return;
        };
        let mut later = Run::new(cursor.next(), FURTHEST_SUSPECT).positions();
        let suspect = later.find(|it| !self.acks.covers(*it) && !self.end.was_taken(*it));
        let is_new = self.probe.suspect != suspect || cx.now().is_due(self.probe.next_look);
        if let Some(mut from) = suspect.filter(|_| suspect <= self.end.last && is_new) {
            self.probe.suspect = suspect;
            self.probe.next_look = Some(cx.now() + LONGEST_LOOK);
            from.entry = (from.entry - 1).max(0);
            self.send_scout(cx, commons, Errand::EmptyBatches(from, 2));
        }
    }

    pub(super) fn settle_empty_batch(&mut self, position: Position) {
        // A reader keeps its acks back until it has come to the entry in order.
        let is_next =
            self.probe.suspect == Some(position) && self.cursor.last_arrival < Some(position);
        if self.plan.is_reader && is_next {
            self.probe.suspect = Some(position.next());
            self.note_arrival(position.into());
        }
        self.end.handle_met(position.into());
        self.acks.whole([position]);
    }

    /// Notes entries that have come and are wanted.
    #[inline]
    pub(super) fn note_arrival(&mut self, run: Run) {
        self.cursor.last_arrival = Some(run.last);
        self.cursor.landmark = self.cursor.landmark.max(Some(run.last));
        self.end.handle_arrival(run);
        if let Some(gaps) = &mut self.gaps {
            gaps.handle_arrival(run);
            self.acks.set_ceiling(gaps.ceiling());
        }
    }
}
