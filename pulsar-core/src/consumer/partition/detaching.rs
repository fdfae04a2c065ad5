//! Lets go of an attachment, of what it brought, or of the whole partition.
//!
//! However an attachment ends, the same things follow: what it had queued is dropped, since the broker will send
//! it again, and its unconfirmed acks wait for the next one.

use pulsar_proto::Position;

use super::gaps::Gaps;
use super::{Attachment, Partition};
use crate::Time;
use crate::consumer::commons::Commons;
use crate::context::{Context, Timer};

impl Partition {
    /// Ends the pause before the next attachment, if it is in one.
    pub fn attach_now(&mut self, now: Time) {
        if let Attachment::Down(retry_at) = &mut self.attachment {
            *retry_at = Some(now);
        }
    }

    /// Gives up the attachment of our own accord, for a new one.
    pub(super) fn reattach(&mut self, cx: &mut Context, keep_first: bool) {
        self.cursor.left_by_choice = self.channel().is_some();
        self.link.close(&mut cx.net);
        self.leave_attachment(cx, Some(cx.now()), keep_first);
    }

    /// Follows the link's going down.
    pub(super) fn leave_attachment(
        &mut self,
        cx: &mut Context,
        retry_at: Option<Time>,
        keep_first: bool,
    ) {
        let was_flowing = self.is_flowing();
        if !self.is_closing() {
            self.attachment = Attachment::Down(retry_at);
        }
        if let Some(rewind) = &mut self.rewind {
            rewind.handle_detached();
        }
        self.boundary.handle_detached();
        cx.net.cancel_all(self.acks.handle_detached());
        cx.net.cancel_all(self.probe.reset());
        self.end.forget_taken();
        // Nobody will send non-persistent messages again.
        if self.is_persistent {
            self.drop_received(keep_first);
        }
        if was_flowing && !self.plan.durable {
            self.cursor.seek_time_again();
        }
        let kept = self.lane.front().map(|entry| entry.run.first);
        self.deliveries.handle_detached(kept);
        self.credit.adjust(-self.credit.balance, cx.now());
        if let Some(gaps) = &mut self.gaps {
            let resume = self.cursor.resume;
            gaps.handle_detached(resume, self.acks.covers(resume));
            self.acks.start_over_at(resume);
            self.acks.set_ceiling(gaps.ceiling());
        }
    }

    /// Drops what has arrived and was not handed out, having noted where to get it again.
    pub(super) fn drop_received(&mut self, mut keep_first: bool) {
        let reached = self
            .cursor
            .last_arrival
            .take()
            .filter(|_| self.is_ordered());
        if !self.plan.durable {
            let queued = self.lane.iter().map(|entry| entry.run.first);
            let wanted = queued.chain(self.lowest_unacknowledged());
            self.cursor.resume = wanted.fold(reached.unwrap_or(self.cursor.resume), Position::min);
        }
        self.lane.extract(|_| !std::mem::take(&mut keep_first));
        if self.lane.is_empty() {
            self.lane.release();
        }
        self.release_chunks();
        self.chunks.halted_until = None;
        // A partition at its end has had everything, even if its topic should now turn out to be deleted.
        self.end.arrived.take_if(|_| !self.end.is_reached);
    }

    /// Stops the walks through entries that were handed out, and drops those that were not.
    pub fn withdraw(&mut self) {
        self.origin.withdraw();
        self.drop_received(false);
    }

    /// Forgets every message of the partition, and makes their tokens void.
    pub(super) fn forget_messages(&mut self, cx: &mut Context) {
        self.drop_received(false);
        cx.net.cancel_all(self.acks.handle_detached());
        // An ack by id notices the change, so there has to be one even if nothing was handed out.
        cx.next_ticket.issue(0);
        self.first_ticket = cx.next_ticket;
        self.acks.forget_all();
        self.chunks = Default::default();
        self.deliveries = Default::default();
        self.delays = Default::default();
        self.rewind = self.is_ordered().then(Default::default);
        self.by_id = Default::default();
        self.gaps = self.gaps.take().map(|_| Gaps::default());
    }

    pub(super) fn recall_scout(&mut self, cx: &mut Context, commons: &mut Commons) {
        if let Some((_, scout)) = self.scout.take() {
            scout.recall(&mut cx.net);
        }
        // Other partitions may have been waiting for its answer.
        if commons.asks_about_migration == Some(self.slot) {
            commons.asks_about_migration = None;
            commons.concerns_all = true;
        }
    }

    /// Gives back all that it has of its consumer's and of the network, without waiting for the broker.
    pub fn dissolve(mut self, cx: &mut Context, commons: &mut Commons) {
        self.origin.withdraw();
        self.recall_scout(cx, commons);
        self.link.close(&mut cx.net);
        cx.net.cancel_all(self.acks.handle_detached());
        commons.window.remove(&mut self.credit);
        commons.in_hand.take_if(|(slot, _)| *slot == self.slot);
        commons.turns.remove(self.slot);
        commons.withheld.remove(self.slot);
        commons.at_end -= usize::from(self.end.is_reached);
        commons.once_ready -= usize::from(self.was_ready);
        cx.timers
            .cancel((self.consumer, Timer::Partition(self.slot)));
    }
}
