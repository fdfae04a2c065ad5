//! Takes the application's acks, and sends them together.

use std::collections::VecDeque;
use std::time::Duration;

use pulsar_proto::wire::Command;

use super::forwarding::CopyNumber;
use crate::consumer::Consumer;
use crate::consumer::acks::Round;
use crate::context::{Context, Timer};
use crate::ids::{RequestId, Slot};
use crate::message::Members;
use crate::net::Channel;
use crate::streak::Streak;
use crate::{AckToken, Error, ErrorCode, Notice, OperationId, Outcome, Time};

/// Far below the 50,000 unacknowledged messages at which a broker stops sending.
const MESSAGES_PER_FLUSH: u64 = 10_000;
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(in crate::consumer) struct Acking {
    pub(super) round: Round,
    awaiting_flush: Vec<Slot>,
    last_flush: Time,
    /// In the order of their rounds and deadlines.
    confirmations: VecDeque<Confirmation>,
}

/// A request for confirmation. It waits first for the copies that were on their way to a dead-letter or
/// retry topic, since each of those ends in an ack, and then for a round of acks.
#[derive(Debug)]
struct Confirmation {
    operation: OperationId,
    deadline: Time,
    /// It waits for the copies with lower numbers.
    next_copy: CopyNumber,
    /// Set once those have ended.
    round: Option<Round>,
    /// Why a message has not moved. The other acks are confirmed all the same.
    unmoved: Option<Error>,
}

impl Consumer {
    #[inline]
    pub fn ack(&mut self, cx: &mut Context, token: &AckToken) {
        let AckToken { delivery, members } = token;
        let Some(partition) = self.partitions.of(delivery) else { return };
        let had_outstanding = partition.deliveries.has_outstanding();
        let count =
            partition.deliveries.ack(delivery.position, *members, delivery.serial, &mut partition.acks);
        partition.counters.acks += u64::from(count);
        partition.acks.fresh.1 += u64::from(count);
        if self.plan.compacted {
            // A rewind can make the broker skip entries, and a compacted read has no epochs by which to notice.
            let is_in_turn = !delivery.behind_chunks
                && !partition.redelivery.has_rewound
                && Some(delivery.position) <= partition.cursor.last_arrival
                && self.queue.front(delivery.slot).is_none_or(|next| next.position > delivery.position);
            if is_in_turn && count > 0 {
                partition.acks.read_through = partition.acks.read_through.max(Some(delivery.position));
            }
        }
        let may_move_end =
            partition.end.is_bounded() && (had_outstanding || partition.deliveries.unacknowledged() == 0);
        self.schedule_acks(cx, delivery.slot);
        if may_move_end {
            self.review_end(cx, delivery.slot);
        }
    }

    #[inline]
    pub fn streak_after(&mut self, token: &AckToken) -> Option<Streak> {
        let AckToken { delivery, members } = token;
        let partition = self.partitions.of(delivery).filter(|_| *members != Members::ALL)?;
        let size = partition.deliveries.size_if_in_order(delivery.position, members.end)?;
        Some(Streak::after(token, size))
    }

    pub fn ack_cumulative(&mut self, cx: &mut Context, token: &AckToken) -> Result<(), Error> {
        self.plan.check_cumulative_acks()?;
        let AckToken { delivery, members } = token;
        let is_tracked = !self.plan.is_reader;
        let Some(partition) =
            self.partitions.of(delivery).filter(|partition| is_tracked && partition.is_persistent)
        else {
            return Ok(());
        };
        let (count, left) = partition.deliveries.ack_through(
            delivery.position,
            *members,
            delivery.serial,
            delivery.behind_chunks,
            &mut partition.acks,
        );
        partition.counters.acks += count;
        partition.acks.fresh.1 += count;
        let stopped = left.is_some() || delivery.behind_chunks;
        if !std::mem::replace(&mut partition.reported_stopped_ack, stopped) && stopped {
            cx.events.notice(self.id, Notice::CumulativeAckStopped { topic: partition.topic().clone() });
        }
        self.schedule_acks(cx, delivery.slot);
        self.review_end(cx, delivery.slot);
        Ok(())
    }

    /// Sees to it that the partition's unsent acks go out in time.
    #[inline]
    pub(super) fn schedule_acks(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get(slot).filter(|partition| partition.acks.has_unsent())
        else {
            return;
        };
        let (entries, messages) = partition.acks.fresh;
        let is_full = entries >= self.plan.ack_group_size
            || messages >= MESSAGES_PER_FLUSH
            || self.plan.ack_group_time.is_zero();
        if is_full || !partition.awaits_flush || !partition.assembler.is_empty() {
            self.plan_flush(cx, slot, is_full);
        }
    }

    fn plan_flush(&mut self, cx: &mut Context, slot: Slot, at_once: bool) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        if let Some((first, last)) = partition.acks.news.take() {
            partition.assembler.forget(&mut self.chunk_memory, first..=last, |at| partition.acks.covers(at));
        }
        if at_once {
            self.flush_acks(cx, slot);
        } else if !std::mem::replace(&mut partition.awaits_flush, true) {
            self.acking.awaiting_flush.push(slot);
            // Counting from the last flush needs no clock, and sends a lone ack without delay.
            cx.wake_by(self.id, Timer::Acks, self.acking.last_flush + self.plan.ack_group_time);
        }
        self.watch_chunks(cx, slot);
    }

    pub(in crate::consumer) fn flush_all_acks(&mut self, cx: &mut Context) {
        self.acking.last_flush = cx.now();
        for slot in std::mem::take(&mut self.acking.awaiting_flush) {
            if let Some(partition) = self.partitions.get_mut(slot) {
                partition.awaits_flush = false;
            }
            self.flush_acks(cx, slot);
        }
        self.check_confirmations(cx);
    }

    /// While the partition is not attached its acks stay unsent, and go out first on the next attachment.
    pub(super) fn flush_acks(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.acks.fresh = (0, 0);
        let Some(channel) = partition.link.channel() else { return };
        // Nobody acknowledges what compaction has removed. The cursor would stay before it, and each attachment
        // would get the compacted view again, acknowledged or not (`CompactedTopicUtils`).
        if let Some(through) = partition.acks.read_through.filter(|_| partition.acks.has_unsent()) {
            let unacknowledged = partition.deliveries.lowest();
            partition
                .acks
                .cumulative(unacknowledged.map_or(through, |lowest| through.min(lowest.previous())));
        }
        while let Some(group) = partition.acks.take_unsent() {
            let Some((whole, rest)) =
                group.command(channel.link.0, |position| partition.deliveries.take_ack_set(position))
            else {
                continue;
            };
            if let Some(request) = cx.net.ack(partition.link.owner, channel.connection, whole, rest) {
                partition.acks.sent(request, group);
            }
        }
    }

    pub(super) fn handle_ack_receipt(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        request: RequestId,
        reply: Result<Command, Error>,
    ) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        if !partition.acks.handle_receipt(request, reply.is_ok()) {
            return;
        }
        if let Err(cause) = reply {
            cx.events.warn(
                self.id,
                cause.context(format_args!("acks for {} will be sent again", partition.topic())),
            );
            if !std::mem::replace(&mut partition.awaits_flush, true) {
                self.acking.awaiting_flush.push(slot);
            }
            cx.wake_by(self.id, Timer::Acks, cx.now() + PAUSE_AFTER_REFUSAL);
        }
        self.check_confirmations(cx);
    }

    pub fn confirm_acks(&mut self, cx: &mut Context, operation: OperationId) {
        let confirmation = Confirmation {
            operation,
            deadline: cx.net.operation_deadline(),
            next_copy: self.forwarding.next_copy,
            round: None,
            unmoved: self.unmoved(),
        };
        self.acking.confirmations.push_back(confirmation);
        self.begin_round(cx);
        self.flush_all_acks(cx);
    }

    /// Tells the confirmations that wait for this copy how it ended.
    pub(super) fn handle_copy_ended(&mut self, cx: &mut Context, copy: CopyNumber, failure: Option<&Error>) {
        for confirmation in &mut self.acking.confirmations {
            if copy < confirmation.next_copy && confirmation.unmoved.is_none() {
                confirmation.unmoved = failure.cloned();
            }
        }
        if self.begin_round(cx) {
            self.flush_all_acks(cx);
        }
    }

    /// Gives the acks so far to each confirmation whose copies have ended, and tells whether there was one.
    fn begin_round(&mut self, cx: &mut Context) -> bool {
        let oldest_copy = self.forwarding.oldest_copy();
        let is_due = |it: &Confirmation| it.round.is_none() && it.next_copy <= oldest_copy;
        if !self.acking.confirmations.iter().any(is_due) {
            return false;
        }
        let is_too_old = |channel: Channel| !cx.net.abilities(channel.connection).ack_receipts();
        if self.partitions.iter().filter_map(|(_, partition)| partition.link.channel()).any(is_too_old) {
            while let Some(at) = self.acking.confirmations.iter().position(is_due)
                && let Some(confirmation) = self.acking.confirmations.remove(at)
            {
                let message =
                    "the acks are sent, but this broker is too old to confirm them (protocol version 17)";
                let cause =
                    confirmation.unmoved.unwrap_or_else(|| Error::new(ErrorCode::Unsupported, message));
                cx.events.complete(confirmation.operation, Err(cause));
            }
            return true;
        }
        for confirmation in self.acking.confirmations.iter_mut().filter(|it| is_due(it)) {
            confirmation.round = Some(self.acking.round);
        }
        self.acking.round.0 += 1;
        for slot in self.partitions.slots() {
            if let Some(partition) = self.partitions.get_mut(slot) {
                partition.acks.round = self.acking.round;
            }
        }
        true
    }

    pub(in crate::consumer) fn check_confirmations(&mut self, cx: &mut Context) {
        if self.acking.confirmations.is_empty() {
            return;
        }
        let oldest =
            self.partitions.iter().filter_map(|(_, partition)| partition.acks.oldest_unconfirmed()).min();
        while let Some(first) = self.acking.confirmations.front() {
            let is_confirmed = first.round.is_some_and(|round| oldest.is_none_or(|oldest| oldest > round));
            if !is_confirmed && !cx.now().has_reached(first.deadline) {
                return cx.wake_by(self.id, Timer::Confirm, first.deadline);
            }
            let result = match &first.unmoved {
                Some(cause) => Err(cause.clone()),
                None if is_confirmed => Ok(Outcome::Done),
                None => Err(unconfirmed(&self.last_cause(cx))),
            };
            cx.events.complete(first.operation, result);
            self.acking.confirmations.pop_front();
        }
    }

    pub(super) fn abandon_confirmations(&mut self, cx: &mut Context, cause: &Error) {
        self.check_confirmations(cx);
        for confirmation in self.acking.confirmations.drain(..) {
            cx.events.complete(confirmation.operation, Err(unconfirmed(cause)));
        }
    }
}

fn unconfirmed(cause: &Error) -> Error {
    Error::new(ErrorCode::AcksUnconfirmed, format!("the broker has not confirmed the acks: {cause}"))
}
