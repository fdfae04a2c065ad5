//! Lets go of an attachment, of what it brought, or of the whole partition.
//!
//! However an attachment ends, the same things follow: what it had queued is dropped, since the broker will send
//! it again, and its unconfirmed acks wait for the next one.

use pulsar_proto::Position;

use super::acks::Acks;
use super::delays::Delays;
use super::deliveries::Deliveries;
use super::gaps::Gaps;
use super::rewinds::Rewinds;
use super::scout::Errand;
use super::{Attachment, Partition};
use crate::Time;
use crate::consumer::commons::Commons;
use crate::context::{Context, Timer};

impl Partition {
    /// Ends the pause before the next attachment, if it is in one.
    pub fn attach_now(&mut self, now: Time) {
        if let Attachment::Down { retry_at } = &mut self.attachment {
            *retry_at = Some(now);
        }
    }

    /// Gives up the attachment of our own accord, for a new one.
    pub(super) fn reattach(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        keep_first_entry: bool,
    ) {
        self.cursor.left_by_choice = self.link.channel().is_some();
        self.link.close(&mut cx.net);
        self.leave_attachment(cx, commons, Some(cx.now()), keep_first_entry);
    }

    /// Follows the link's going down.
    pub(super) fn leave_attachment(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        retry_at: Option<Time>,
        keep_first_entry: bool,
    ) {
        if !self.is_closing() {
            self.attachment = Attachment::Down { retry_at };
        }
        self.takeover = None;
        self.boundary.handle_detached();
        self.deliveries.handle_detached();
        let recount = self.recount.take().and_then(|recount| recount.request);
        for request in self
            .acks
            .handle_detached()
            .into_iter()
            .chain(self.probe.reset())
            .chain(recount)
        {
            cx.net.cancel(request);
        }
        self.end.forget_taken();
        // Nobody will send non-persistent messages again.
        if self.is_persistent {
            self.drop_received(cx, commons, keep_first_entry);
        }
        self.credit.adjust(-self.credit.balance, cx.now());
        if let Some(gaps) = &mut self.gaps {
            let resume = self.cursor.resume;
            gaps.handle_detached(resume, self.acks.covers(resume));
            self.acks.start_over_at(resume);
            self.acks.set_ceiling(gaps.ceiling());
        }
    }

    /// Drops what has arrived and was not handed out, having noted where to get it again.
    pub(super) fn drop_received(
        &mut self,
        cx: &Context,
        commons: &mut Commons,
        keep_first_entry: bool,
    ) {
        let has_no_gaps =
            self.credit.time_with_credit(cx.now()) >= self.cursor.stale_attachment_until;
        let reached = self
            .cursor
            .last_arrival
            .take()
            .filter(|_| has_no_gaps)
            .unwrap_or(self.cursor.resume);
        if !commons.plan.durable {
            let queued = self
                .lane
                .iter()
                .flat_map(|entry| entry.positions())
                .copied();
            let wanted = queued
                .chain(self.deliveries.lowest())
                .chain(self.assembler.lowest());
            self.cursor.resume = wanted.fold(reached, Position::min);
        }
        let kept = self
            .lane
            .front()
            .filter(|_| keep_first_entry)
            .map(|entry| entry.position);
        self.assembler.clear(&mut commons.chunk_memory, kept);
        self.refetch.clear();
        self.end.handle_dropped();
        self.credit.queued -= self.lane.clear(&mut commons.queue, keep_first_entry);
    }

    /// Stops the walks through entries that were handed out, and drops those that were not.
    pub fn withdraw(&mut self, cx: &Context, commons: &mut Commons) {
        self.origin.withdraw();
        self.drop_received(cx, commons, false);
    }

    /// Forgets every message of the partition, and makes their tokens void.
    pub(super) fn forget_messages(&mut self, cx: &mut Context, commons: &mut Commons) {
        self.drop_received(cx, commons, false);
        for request in self.acks.handle_detached() {
            cx.net.cancel(request);
        }
        self.generation = commons.next_generation();
        self.deliveries =
            Deliveries::new(commons.plan.max_deliveries(), commons.plan.batch_index_acks);
        self.acks = Acks::in_round(commons.round);
        self.delays = Delays::default();
        self.rewinds = Rewinds::default();
        self.refetch_at = None;
        if let Some(gaps) = &mut self.gaps {
            *gaps = Gaps::default();
        }
    }

    pub(super) fn recall_scout(&mut self, cx: &mut Context, commons: &mut Commons) {
        let Some(scout) = self.scout.take() else {
            return;
        };
        // Other partitions may have been waiting for its answer.
        if scout.errand() == Errand::Migration {
            commons
                .whereabouts
                .asking
                .take_if(|asker| *asker == self.slot);
            commons.concerns_all = true;
        }
        scout.recall(&mut cx.net);
    }

    /// Gives back all that it has of its consumer's and of the network, without waiting for the broker.
    pub fn dissolve(mut self, cx: &mut Context, commons: &mut Commons) {
        self.withdraw(cx, commons);
        self.recall_scout(cx, commons);
        self.link.close(&mut cx.net);
        for request in self.acks.handle_detached() {
            cx.net.cancel(request);
        }
        commons.window.remove(&mut self.credit);
        commons.at_end -= usize::from(self.end.counted);
        commons.once_ready -= usize::from(self.was_ready);
        cx.timers.cancel((commons.id, Timer::Partition(self.slot)));
    }
}
