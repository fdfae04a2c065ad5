//! Sends a partition's scout, and passes on what it finds.

use pulsar_proto::Position;
use pulsar_proto::view::EntryLayout;

use crate::Error;
use crate::consumer::Consumer;
use crate::consumer::scout::{Errand, Scout, Survey};
use crate::context::Context;
use crate::entry::is_empty_batch;
use crate::ids::Slot;
use crate::net::{Owner, Part, Signal};

/// The broker's `dispatcherMaxReadBatchSize`.
const LONGEST_READ: u32 = 100;
/// How many entries after the cursor are searched for the first one that has not come.
const FURTHEST_SUSPECT: u32 = 100_000;

impl Consumer {
    /// It takes the place of one that is under way.
    pub(super) fn send_scout(&mut self, cx: &mut Context, slot: Slot, errand: Errand) {
        self.recall_scout(cx, slot);
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let owner = Owner { consumer: self.id, part: Part::Scout(slot) };
        let link = partition.link.sibling(owner);
        partition.scout = Some(Scout::send(&mut cx.net, link, partition.topic(), &self.plan.name, errand));
    }

    pub(super) fn recall_scout(&mut self, cx: &mut Context, slot: Slot) {
        if let Some(scout) = self.partitions.get_mut(slot).and_then(|partition| partition.scout.take()) {
            scout.recall(&mut cx.net);
        }
    }

    pub(in crate::consumer) fn handle_scout_signal(&mut self, cx: &mut Context, slot: Slot, signal: Signal) {
        let Some(scout) = self.partitions.get_mut(slot).and_then(|it| it.scout.as_mut()) else { return };
        let errand = scout.errand();
        if let Some(result) = scout.handle(&mut cx.net, signal) {
            self.handle_survey(cx, slot, errand, result);
        }
    }

    pub fn handle_scouted_entry(&mut self, cx: &mut Context, slot: Slot, position: Position, raw: &[u8]) {
        let Some(scout) = self.partitions.get_mut(slot).and_then(|it| it.scout.as_mut()) else { return };
        let errand = scout.errand();
        let survey = scout.handle_entry(position, raw);
        if let Some(survey) = survey {
            self.handle_survey(cx, slot, errand, Ok(survey));
        }
        if let Errand::EmptyBatches { from, entries } = errand
            && EntryLayout::scan(raw).is_ok_and(|layout| is_empty_batch(&layout, raw))
        {
            self.settle_empty_batch(cx, slot, position);
            if survey.is_some_and(|survey| Some(position) < survey.last) && entries < LONGEST_READ {
                self.send_scout(cx, slot, Errand::EmptyBatches { from, entries: LONGEST_READ });
            }
        }
    }

    /// A broker drops what it has read if that adds up to no messages (`Consumer.sendMessages`), so an empty batch
    /// that it read alone stays in the backlog and never comes. It does come to a scout that also reads the entry
    /// before it. The first look is short, since the silence may be that of a throttled topic.
    pub(super) fn look_for_empty_batch(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let is_free = |scout: &Scout| matches!(scout.errand(), Errand::EmptyBatches { .. });
        let Some(cursor) = partition.probe.cursor.filter(|_| partition.scout.as_ref().is_none_or(is_free))
        else {
            return;
        };
        let mut suspect = cursor.next();
        for _ in 0..FURTHEST_SUSPECT {
            if !partition.acks.covers(suspect) && !partition.end.was_taken(suspect) {
                break;
            }
            suspect = suspect.next();
        }
        if Some(suspect) <= partition.end.last() && partition.probe.suspect.replace(suspect) != Some(suspect)
        {
            let from = if suspect.entry > 0 { suspect.previous() } else { suspect };
            self.send_scout(cx, slot, Errand::EmptyBatches { from, entries: 2 });
        }
    }

    fn settle_empty_batch(&mut self, cx: &mut Context, slot: Slot, position: Position) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        // A reader keeps its acks back until it has come to the entry in order.
        if self.plan.is_reader
            && partition.probe.suspect == Some(position)
            && partition.cursor.last_arrival < Some(position)
        {
            partition.probe.suspect = Some(position.next());
            partition.note_arrival(position);
        }
        partition.end.handle_met(position);
        partition.acks.whole(&[position]);
        self.schedule_acks(cx, slot);
        self.review_end(cx, slot);
    }

    fn handle_survey(&mut self, cx: &mut Context, slot: Slot, errand: Errand, result: Result<Survey, Error>) {
        let cluster = self.partitions.get(slot).and_then(|it| it.scout.as_ref()?.cluster().cloned());
        self.recall_scout(cx, slot);
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        match errand {
            Errand::Migration => self.handle_whereabouts(cx, slot, cluster),
            Errand::EmptyBatches { .. } => {}
            Errand::SeekTarget { .. } => self.handle_seek_target(cx, slot, result),
            Errand::SameTopic(landmark) => {
                let is_stored = |survey: Survey| {
                    survey.last >= Some(landmark) && survey.before.is_some_and(|before| before < landmark)
                };
                partition.cursor.is_same_topic = result.is_ok_and(is_stored);
                self.attach(cx, slot);
            }
            // After a failure the next probe asks again.
            Errand::Originals => {
                partition.probe.has_originals = result.ok().map(|survey| survey.last.is_some())
            }
        }
    }
}
