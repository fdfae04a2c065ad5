//! Sends a partition's scout, and passes on what it finds.

use pulsar_proto::Position;

use crate::Error;
use crate::consumer::Consumer;
use crate::consumer::scout::{Errand, Scout, Survey};
use crate::context::Context;
use crate::ids::Slot;
use crate::net::{Owner, Part, Signal};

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
        if let Some(survey) = scout.handle_entry(position, raw) {
            self.handle_survey(cx, slot, errand, Ok(survey));
        }
    }

    fn handle_survey(&mut self, cx: &mut Context, slot: Slot, errand: Errand, result: Result<Survey, Error>) {
        let cluster = self.partitions.get(slot).and_then(|it| it.scout.as_ref()?.cluster().cloned());
        self.recall_scout(cx, slot);
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        match errand {
            Errand::Migration => self.handle_whereabouts(cx, slot, cluster),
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
