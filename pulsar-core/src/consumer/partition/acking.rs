//! Takes the application's acks, and sends them together.

use std::time::Duration;

use pulsar_proto::wire::Command;

use super::{Flush, Partition};
use crate::consumer::commons::{Commons, Round};
use crate::context::{Context, Timer};
use crate::ids::RequestId;
use crate::message::Members;
use crate::streak::Streak;
use crate::{AckToken, Error, Notice};

/// Far below the 50,000 unacknowledged messages at which a broker stops sending.
const MESSAGES_PER_FLUSH: u64 = 10_000;
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

impl Partition {
    #[inline]
    pub fn ack(&mut self, commons: &Commons, token: &AckToken) {
        let AckToken { delivery, members } = token;
        let count =
            self.deliveries
                .ack(delivery.position, *members, delivery.serial, &mut self.acks);
        self.count_acks(count.into());
        if commons.plan.compacted {
            // A rewind can make the broker skip entries, and a compacted read has no epochs by which to notice.
            let is_in_turn = !delivery.behind_chunks
                && !self.rewinds.has_rewound
                && Some(delivery.position) <= self.cursor.last_arrival
                && self
                    .lane
                    .front()
                    .is_none_or(|next| next.position > delivery.position);
            if is_in_turn && count > 0 {
                self.acks.read_through = self.acks.read_through.max(Some(delivery.position));
            }
        }
    }

    #[inline]
    pub fn streak_after(&self, token: &AckToken) -> Option<Streak> {
        if token.members == Members::ALL {
            return None;
        }
        let size = self
            .deliveries
            .size_if_in_order(token.delivery.position, token.members.end)?;
        Some(Streak::after(token, size))
    }

    pub fn ack_cumulative(&mut self, cx: &mut Context, commons: &Commons, token: &AckToken) {
        if commons.plan.is_reader || !self.is_persistent {
            return;
        }
        let AckToken { delivery, members } = token;
        let (count, left) = self.deliveries.ack_through(
            delivery.position,
            *members,
            delivery.serial,
            delivery.behind_chunks,
            &mut self.acks,
        );
        self.count_acks(count);
        let is_stopped = left.is_some() || delivery.behind_chunks;
        if is_stopped && !self.reported_stopped_ack {
            cx.events.notice(
                commons.id,
                Notice::CumulativeAckStopped {
                    topic: self.topic().clone(),
                },
            );
        }
        self.reported_stopped_ack = is_stopped;
    }

    #[inline]
    fn count_acks(&mut self, messages: u64) {
        self.counters.acks += messages;
        self.acks.fresh.1 += messages;
    }

    pub fn begin_round(&mut self, round: Round) {
        self.acks.round = round;
    }

    /// Whether the broker has yet to confirm an ack of this round or an earlier one.
    pub fn owes_acks(&self, round: Round) -> bool {
        self.acks
            .oldest_unconfirmed()
            .is_some_and(|oldest| oldest <= round)
    }

    /// Sees to it that unsent acks go out in time. Without an attachment they wait for the next one.
    #[inline]
    pub(super) fn schedule_acks(&mut self, cx: &mut Context, commons: &mut Commons) {
        if !self.acks.has_unsent() {
            return;
        }
        let (entries, messages) = self.acks.fresh;
        let is_full = entries >= commons.plan.ack_group_size
            || messages >= MESSAGES_PER_FLUSH
            || (commons.plan.ack_group_time.is_zero() && self.flush != Flush::AfterRefusal);
        if is_full {
            self.flush_acks(cx);
        } else if self.flush == Flush::Unplanned && self.link.channel().is_some() {
            self.flush = Flush::Planned;
            commons.awaiting_flush.push(self.slot);
            // Counting from the last flush needs no clock, and sends a lone ack without delay.
            cx.wake_by(
                commons.id,
                Timer::Acks,
                commons.last_flush + commons.plan.ack_group_time,
            );
        }
    }

    /// It has been taken off the consumer's list of partitions with acks to send.
    pub fn flush_as_planned(&mut self, cx: &mut Context) {
        self.flush = Flush::Unplanned;
        self.flush_acks(cx);
    }

    pub(super) fn flush_acks(&mut self, cx: &mut Context) {
        self.acks.fresh = (0, 0);
        let Some(channel) = self.link.channel() else {
            return;
        };
        // Nobody acknowledges what compaction has removed. The cursor would stay before it, and each attachment
        // would get the compacted view again, acknowledged or not (`CompactedTopicUtils`).
        if let Some(through) = self.acks.read_through
            && self.acks.has_unsent()
        {
            let unacknowledged = self.deliveries.lowest();
            self.acks.cumulative(
                unacknowledged.map_or(through, |lowest| through.min(lowest.previous())),
            );
        }
        while let Some(group) = self.acks.take_unsent() {
            if let Some((whole, rest)) = group.command(channel.link.0, |position| {
                self.deliveries.take_ack_set(position)
            }) && let Some(request) =
                cx.net.ack(self.link.owner, channel.connection, whole, rest)
            {
                self.acks.sent(request, group);
            }
        }
    }

    pub(super) fn handle_ack_receipt(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        request: RequestId,
        reply: Result<Command, Error>,
    ) {
        if self.acks.handle_receipt(request, reply.is_ok())
            && let Err(cause) = reply
        {
            cx.events.warn(
                commons.id,
                cause.context(format_args!("acks for {} will be sent again", self.topic())),
            );
            if self.flush == Flush::Unplanned {
                commons.awaiting_flush.push(self.slot);
            }
            self.flush = Flush::AfterRefusal;
            cx.wake_by(commons.id, Timer::Acks, cx.now() + PAUSE_AFTER_REFUSAL);
        }
    }
}
