//! Takes the application's acks, and sends them together.

use std::collections::VecDeque;
use std::time::Duration;

use pulsar_proto::wire::Command;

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
    confirmations: VecDeque<(OperationId, Round, Time)>,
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
        let is_too_old = |channel: Channel| !cx.net.abilities(channel.connection).ack_receipts();
        if self.partitions.iter().filter_map(|(_, partition)| partition.link.channel()).any(is_too_old) {
            self.flush_all_acks(cx);
            let message =
                "the acks are sent, but this broker is too old to confirm them (protocol version 17)";
            return cx.events.complete(operation, Err(Error::new(ErrorCode::Unsupported, message)));
        }
        self.acking.confirmations.push_back((operation, self.acking.round, cx.net.operation_deadline()));
        self.acking.round.0 += 1;
        for slot in self.partitions.slots() {
            if let Some(partition) = self.partitions.get_mut(slot) {
                partition.acks.round = self.acking.round;
            }
        }
        self.flush_all_acks(cx);
    }

    pub(in crate::consumer) fn check_confirmations(&mut self, cx: &mut Context) {
        if self.acking.confirmations.is_empty() {
            return;
        }
        let oldest =
            self.partitions.iter().filter_map(|(_, partition)| partition.acks.oldest_unconfirmed()).min();
        while let Some(&(operation, round, deadline)) = self.acking.confirmations.front() {
            let result = match oldest.is_none_or(|oldest| oldest > round) {
                true => Ok(Outcome::Done),
                false if cx.now().has_reached(deadline) => Err(unconfirmed(&self.last_cause(cx))),
                false => return cx.wake_by(self.id, Timer::Confirm, deadline),
            };
            self.acking.confirmations.pop_front();
            cx.events.complete(operation, result);
        }
    }

    pub(super) fn abandon_confirmations(&mut self, cx: &mut Context, cause: &Error) {
        self.check_confirmations(cx);
        self.acking
            .confirmations
            .drain(..)
            .for_each(|(operation, ..)| cx.events.complete(operation, Err(unconfirmed(cause))));
    }
}

fn unconfirmed(cause: &Error) -> Error {
    Error::new(ErrorCode::AcksUnconfirmed, format!("the broker has not confirmed the acks: {cause}"))
}
