//! Takes the application's acks, and sends them together.

use std::time::Duration;

use pulsar_proto::Position;

use super::Partition;
use super::acks::AckMark;
use super::chunks::Record;
use super::deliveries::{DeliveryRef, Member, Tell};
use crate::consumer::commons::Commons;
use crate::context::{Context, Timer};
use crate::ids::RequestId;
use crate::message::Form;
use crate::net::Reply;
use crate::run::{LONGEST_RUN, Run};
use crate::transaction::Presence;
use crate::{AckToken, Notice};

/// Far below the 50,000 unacknowledged messages at which a broker stops sending.
const MESSAGES_PER_FLUSH: u64 = 10_000;
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

impl Partition {
    #[inline]
    pub fn ack(&mut self, token: &AckToken) {
        if self.is_withdrawn_report(token) {
            return;
        }
        let (run, mut count) = (token.run(), 0);
        while let Some(acked) = self.deliveries.ack_run(run) {
            self.acks.whole(acked.positions());
            count += acked.len();
        }
        if count < run.len() {
            for position in run.positions() {
                let delivery = DeliveryRef::new(position, token.members, token.delivery.serial);
                let (acked, tell) = self.deliveries.ack(delivery);
                self.tell_broker(position, tell);
                count += u64::from(acked);
            }
        }
        let (position, members) = (token.delivery.position, token.members);
        if count < u64::from(members.end - members.start) {
            self.deliveries.claim_left_out(position, members);
        }
        self.count_acks(count);
        if self.plan.compacted && count > 0 {
            self.note_read_through(token);
        }
    }

    /// Whether the group would have room for the rest of the token's batch or run.
    #[inline]
    pub fn can_group_after(&self, token: &AckToken) -> bool {
        let is_run = token.delivery.form == Form::Run;
        let entries = self.acks.fresh.0 + if is_run { LONGEST_RUN as usize } else { 1 };
        entries < self.plan.ack_group_size && !self.plan.ack_group_time.is_zero()
    }

    /// A rewind can make the broker skip entries, and a compacted read has no epochs by which to notice.
    fn note_read_through(&mut self, token: &AckToken) {
        let last = token.run().last;
        let is_in_turn = !token.delivery.behind_chunks
            && !self.rewind.as_ref().is_some_and(|it| it.has_rewound)
            && Some(last) <= self.cursor.last_arrival
            && self.lane.front().is_none_or(|next| next.run.first > last);
        if is_in_turn {
            self.acks.read_through = self.acks.read_through.max(Some(last));
        }
    }

    /// It leaves out damage, messages that are to move or pledged, and chunked ones that came out of turn. The wire's
    /// cumulative ack is used only if it covers nothing else; otherwise each entry is named.
    pub fn ack_cumulative(&mut self, cx: &mut Context, token: &AckToken) {
        if self.plan.is_reader || !self.is_persistent || self.is_withdrawn_report(token) {
            return;
        }
        let (last, serial) = (token.delivery.position, token.delivery.serial);
        let (mut whole, mut is_stopped) = (Vec::new(), token.delivery.behind_chunks);
        // In a segment that several consumers share, what one of them leaves comes to another behind later entries. An
        // application that works in the order of arrival is not done with those.
        let is_shared = !self.is_ordered();
        if is_shared {
            self.deliveries.split_run(Run::through(last));
        }
        while let Some(acked) = self.deliveries.ack_run(Run::through(last)) {
            whole.extend(acked.positions());
            self.count_acks(acked.len());
        }
        for position in Vec::from_iter(self.deliveries.entries_in(Run::through(last))) {
            let members = token.members_through(position);
            let is_chunked = self.chunks.of_outcome(position).is_some();
            let is_unseen = is_chunked && self.deliveries.is_unseen_at(position, serial);
            if position != last && (is_unseen || self.deliveries.is_damaged(position)) {
                is_stopped = true;
                continue;
            }
            let is_later = |it: Member| is_shared && it.came_after(serial);
            let is_meant = |it: Member| !it.is_spoken_for() && !is_later(it);
            let (count, tell) = self.deliveries.ack_where(position, members, is_meant);
            is_stopped |= self.deliveries.count_unacked(position, members) > 0;
            self.count_acks(count.into());
            match tell {
                Tell::Whole => whole.push(position),
                other => self.tell_broker(position, other),
            }
        }
        let is_on_wire =
            !is_stopped && self.is_ordered() && self.chunks.spanning(last).next().is_none();
        for position in whole {
            if is_on_wire {
                self.chunks.edit_at(position, Record::acknowledge);
            } else {
                self.acknowledge(position);
            }
        }
        if is_on_wire {
            let is_partial = self.deliveries.contains(last);
            self.acks
                .cumulative(if is_partial { last.previous() } else { last });
        }
        if is_stopped && !self.reported_stopped_ack {
            self.notice(cx, |topic| Notice::CumulativeAckStopped { topic });
        }
        self.reported_stopped_ack = is_stopped;
    }

    #[inline]
    pub(super) fn is_withdrawn_report(&self, token: &AckToken) -> bool {
        let outcome = || self.chunks.of_outcome(token.delivery.position)?.outcome;
        token.delivery.form == Form::Report && !outcome().is_some_and(|it| it.is_report)
    }

    #[inline]
    pub(super) fn tell_broker(&mut self, position: Position, tell: Tell) {
        match tell {
            Tell::Whole => self.acknowledge(position),
            Tell::AckSet if self.plan.batch_index_acks => self.acks.partial(position),
            Tell::OwnMembers => self.acks.partial(position),
            Tell::AckSet | Tell::Nothing => {}
        }
    }

    /// Acknowledges an entry, or all chunks of the message that it names.
    #[inline]
    pub(super) fn acknowledge(&mut self, position: Position) {
        match self.chunks.edit_at(position, Record::acknowledge) {
            Some(chunks) => self.acks.whole(chunks),
            None => self.acks.whole([position]),
        }
    }

    pub(super) fn handle_presence(&mut self, reply: Reply) {
        self.transactions.handle_reply(reply);
        if self.transactions == Presence::Absent {
            self.acks.whole(self.deliveries.settle_left_out());
        }
    }

    fn count_acks(&mut self, messages: u64) {
        self.counters.acks += messages;
        self.acks.fresh.1 += messages;
    }

    /// Stands for the acks made so far, unless the broker has confirmed them.
    pub fn ack_mark(&self) -> Option<AckMark> {
        self.acks.mark()
    }

    pub fn owes(&self, mark: AckMark) -> bool {
        self.acks.owes(mark)
    }

    /// The lowest entry that has left the lane, or is part of a message, and is not acknowledged.
    pub(super) fn lowest_unacknowledged(&self) -> Option<Position> {
        let lowest = [self.deliveries.lowest(), self.chunks.lowest()];
        lowest.into_iter().flatten().min()
    }

    /// Sees to it that unsent acks go out in time. Without an attachment they wait for the next one.
    #[inline]
    pub(super) fn schedule_acks(&mut self, cx: &mut Context, commons: &mut Commons) {
        if !self.acks.has_unsent() || self.channel().is_none() {
            return;
        }
        let ((entries, messages), pause) = (self.acks.fresh, self.plan.ack_group_time);
        let is_planned = commons.awaiting_flush.contains(self.slot);
        let is_full = entries >= self.plan.ack_group_size || messages >= MESSAGES_PER_FLUSH;
        if is_full || (pause.is_zero() && !is_planned) {
            self.flush_acks(cx);
        } else if !is_planned {
            commons.awaiting_flush.add(self.slot);
            // Counting from the last flush needs no clock, and sends a lone ack without delay.
            cx.wake_by(self.consumer, Timer::Acks, commons.last_flush + pause);
        }
    }

    pub fn flush_acks(&mut self, cx: &mut Context) {
        self.acks.fresh = (0, 0);
        let Some(channel) = self.channel().filter(|_| self.acks.has_unsent()) else {
            return;
        };
        // Nobody acknowledges what compaction has removed. The cursor would stay before it, and each attachment
        // would get the compacted view again, acknowledged or not (`CompactedTopicUtils`).
        if let Some(through) = self.acks.read_through {
            let limit = self.lowest_unacknowledged().map(Position::previous);
            self.acks.cumulative(through.min(limit.unwrap_or(through)));
        }
        let (owner, connection) = (self.link.owner, channel.connection);
        self.acks.send_unsent(|group| {
            let rest = group.command(channel.link.0, |at| self.deliveries.ack_set(at))?;
            cx.net.ack(owner, connection, &group.whole, rest)
        });
    }

    pub(super) fn handle_ack_receipt(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        request: RequestId,
        reply: Reply,
    ) {
        if self.acks.handle_receipt(request, reply.is_ok())
            && let Err(cause) = reply
        {
            let context = format!("acks for {} will be sent again", self.topic());
            self.warn(cx, cause.context(context));
            commons.awaiting_flush.add(self.slot);
            cx.wake_by(self.consumer, Timer::Acks, cx.now() + PAUSE_AFTER_REFUSAL);
        }
    }
}
