//! Sends a partition's scout, and finds the empty batches that a broker never sends.

use pulsar_proto::Position;

use super::Partition;
use super::scout::{Errand, Scout};
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::net::Part;

/// The broker's `dispatcherMaxReadBatchSize`.
pub(super) const LONGEST_READ: u32 = 100;
/// How many entries after the cursor are searched for the first one that has not come.
const FURTHEST_SUSPECT: u32 = 100_000;

impl Partition {
    /// It takes the place of one that is under way.
    pub(super) fn send_scout(&mut self, cx: &mut Context, commons: &mut Commons, errand: Errand) {
        self.recall_scout(cx, commons);
        let link = self.link.sibling(commons.owner(Part::Scout(self.slot)));
        self.scout = Some(Scout::send(
            &mut cx.net,
            link,
            self.topic(),
            &commons.plan.name,
            errand,
        ));
    }

    pub(super) fn errand(&self) -> Option<Errand> {
        self.scout.as_ref().map(Scout::errand)
    }

    /// A broker drops what it has read if that adds up to no messages (`Consumer.sendMessages`), so an empty batch
    /// that it read alone stays in the backlog and never comes. It does come to a scout that also reads the entry
    /// before it. The first look is short, since the silence may be that of a throttled topic.
    pub(super) fn look_for_empty_batch(&mut self, cx: &mut Context, commons: &mut Commons) {
        let is_free = matches!(self.errand(), None | Some(Errand::EmptyBatches { .. }));
        let Some(cursor) = self.probe.cursor.filter(|_| is_free) else {
            return;
        };
        let mut suspect = cursor.next();
        for _ in 0..FURTHEST_SUSPECT {
            if !self.acks.covers(suspect) && !self.end.was_taken(suspect) {
                break;
            }
            suspect = suspect.next();
        }
        if Some(suspect) <= self.end.last() && self.probe.suspect != Some(suspect) {
            self.probe.suspect = Some(suspect);
            let from = if suspect.entry > 0 {
                suspect.previous()
            } else {
                suspect
            };
            self.send_scout(cx, commons, Errand::EmptyBatches { from, entries: 2 });
        }
    }

    pub(super) fn settle_empty_batch(&mut self, commons: &Commons, position: Position) {
        // A reader keeps its acks back until it has come to the entry in order.
        if commons.plan.is_reader
            && self.probe.suspect == Some(position)
            && self.cursor.last_arrival < Some(position)
        {
            self.probe.suspect = Some(position.next());
            self.note_arrival(position);
        }
        self.end.handle_met(position);
        self.acks.whole(&[position]);
    }
}
