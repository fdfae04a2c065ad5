//! Follows each partition to its end, for a consumer that is to stop.

use pulsar_proto::Position;
use pulsar_proto::wire::{self, Command};

use crate::consumer::Consumer;
use crate::consumer::deliveries::State;
use crate::consumer::end::Progress;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::{Error, Start};

impl Consumer {
    #[inline]
    pub(super) fn is_at_end(&self) -> bool {
        self.partitions.at_end == self.partitions.len()
            && self.seek.is_none()
            && (self.plan.until.is_some() || !self.discovery.may_find_more())
    }

    /// Call after anything that may have brought the partition to its end, or back from it.
    #[inline]
    pub(super) fn review_end(&mut self, cx: &mut Context, slot: Slot) {
        if self
            .partitions
            .get(slot)
            .is_some_and(|partition| partition.end.is_bounded() || partition.end.counted)
        {
            self.count_end(cx, slot);
        }
    }

    fn count_end(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let progress = Progress {
            first_queued: self.queue.first_within(slot, partition.end.last()),
            outstanding: partition.deliveries.has_outstanding()
                || partition.assembler.awaits_refetch(partition.end.last())
                || partition.refetch.iter().any(|chunks| chunks.last().copied() <= partition.end.last()),
            holds_messages: partition.deliveries.count(State::Held) > 0,
            standby: partition.standby,
        };
        let reached = partition.end.is_reached(&self.plan, &progress, cx.net.config.operation_timeout);
        if reached {
            // It gets no more credit, so they would hold that room against the other partitions for good.
            partition.assembler.make_room(&mut self.chunk_memory);
        }
        let counted = std::mem::replace(&mut partition.end.counted, reached);
        if counted && !reached {
            cx.wake_by(self.id, Timer::End(slot), partition.end.next_probe(cx.now()));
            cx.wake_by(self.id, Timer::Redelivery(slot), cx.now());
        }
        self.partitions.at_end = self.partitions.at_end + usize::from(reached) - usize::from(counted);
        if counted && !reached {
            self.grant(cx, slot);
            if self.partitions.at_end + 1 == self.partitions.len() {
                self.partitions.slots().into_iter().for_each(|slot| self.watch_chunks(cx, slot));
            }
        }
        self.wake_receiver(cx);
    }

    /// Asks the broker for its last id and the subscription's cursor.
    pub(in crate::consumer) fn probe_end(&mut self, cx: &mut Context, slot: Slot) {
        let is_open = self.is_open();
        let Some(partition) =
            self.partitions.get_mut(slot).filter(|partition| is_open && partition.end.probe.is_none())
        else {
            return;
        };
        let Some(channel) = partition.link.channel().filter(|_| partition.cursor.seek.is_none()) else {
            return;
        };
        // Without credit the silence is ours. The next grant sets the timer again.
        let is_starved = self.window.credit(slot).balance <= 0 && !partition.end.awaits_snapshot();
        if partition.ready && (partition.end.counted || is_starved) {
            return;
        }
        if partition.ready
            && partition.end.is_before(self.queue.front(slot).map(|entry| entry.position), cx.now())
        {
            return cx.wake_by(self.id, Timer::End(slot), partition.end.next_probe(cx.now()));
        }
        let question = |request_id| wire::GetLastMessageId { consumer_id: channel.link.0, request_id };
        partition.end.probe = Some(cx.net.request(partition.link.owner, channel.connection, question));
    }

    pub(super) fn handle_probe_reply(&mut self, cx: &mut Context, slot: Slot, reply: Result<Command, Error>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.end.probe = None;
        let reply = match reply {
            Ok(Command::GetLastMessageIdResponse(reply)) => reply,
            other => {
                let cause = other.map_or_else(|cause| cause, |reply| Error::unexpected(&reply));
                partition.link.last_error = Some(cause.context("cannot learn the last message's id"));
                let retry_time = cx.net.retry_time(&mut partition.end.probe_failures);
                return cx.wake_by(self.id, Timer::End(slot), retry_time);
            }
        };
        let was_pinned = partition.needs_pinning(&self.plan);
        if was_pinned {
            let before = reply.consumer_mark_delete_position.as_ref().unwrap_or(&reply.last_message_id);
            partition.cursor.resume = Position::from_wire(before).next();
        }
        let trust_cursor = !self.plan.compacted || (was_pinned && self.plan.start == Start::Latest);
        partition.end.handle_probe(
            &reply,
            cx.now(),
            self.window.credit(slot).broker_time(cx.now()),
            trust_cursor,
        );
        cx.wake_by(self.id, Timer::End(slot), partition.end.next_probe(cx.now()));
        self.get_ready(cx, slot);
    }
}
