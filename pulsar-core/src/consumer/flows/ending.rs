//! Follows each partition to its end, for a consumer that is to stop, and a reader across its gaps.

use pulsar_proto::wire::{self, Command};
use pulsar_proto::{MessageId, Position};

use crate::consumer::Consumer;
use crate::consumer::end::Progress;
use crate::consumer::gaps::Sighting;
use crate::consumer::probe::{Backlog, Hindrance, WORTH_A_LOOK, WORTH_EXPLAINING};
use crate::consumer::scout::Errand;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::{Error, ErrorCode, Notice};

impl Consumer {
    #[inline]
    pub(super) fn is_at_end(&self) -> bool {
        self.partitions.at_end == self.partitions.len()
            && self.seek.is_none()
            && !self.discovery.awaits_new_cluster()
            && (self.plan.has_end() || !self.discovery.may_find_more())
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
        let last = partition.end.last();
        let progress = Progress {
            first_queued: self.queue.first_within(slot, last),
            outstanding: partition.deliveries.has_outstanding()
                || partition.assembler.awaits_refetch(last)
                || partition.refetch.iter().any(|chunks| chunks.last().copied() <= last),
        };
        let mut reached = partition.end.is_reached(&self.plan, &progress);
        if reached && partition.gaps.as_ref().is_some_and(|gaps| gaps.is_in_doubt(last)) {
            reached = false;
            if partition.probe.last_id_request.is_none() && partition.probe.failures == 0 {
                cx.wake_by(self.id, Timer::End(slot), cx.now());
            }
        }
        let reached = reached && self.may_end_on_this_cluster(cx, slot);
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let counted = std::mem::replace(&mut partition.end.counted, reached);
        if counted && !reached {
            cx.wake_by(self.id, Timer::End(slot), partition.next_probe(cx.now()));
            cx.wake_by(self.id, Timer::Redelivery(slot), cx.now());
        }
        self.partitions.at_end = self.partitions.at_end + usize::from(reached) - usize::from(counted);
        if counted && !reached {
            self.grant(cx, slot);
            if self.partitions.at_end + 1 == self.partitions.len() {
                self.partitions.slots().into_iter().for_each(|slot| self.watch_chunks(cx, slot));
            }
        }
        if reached && !counted {
            self.report_unmet_end(cx, slot);
        }
        self.wake_receiver(cx);
    }

    /// A broker begins at whatever follows an id that it does not store. Call once that would have come.
    #[inline]
    pub(super) fn report_unmet_start(&mut self, cx: &mut Context, slot: Slot) {
        if let Some(partition) = self.partitions.get_mut(slot)
            && let Some(id) = partition.cursor.unmet_start.take()
            && self.plan.watches_gaps()
            && !self.plan.compacted
        {
            let message = format!(
                "the id to start at, {id}, is not among its messages. It is another topic's, or has been deleted, \
                 perhaps with later ones"
            );
            let cause = Error::new(ErrorCode::InvalidMessageId, message).in_source();
            cx.events.notice(self.id, Notice::Expired { topic: partition.topic().clone(), cause });
        }
    }

    fn report_unmet_end(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get(slot).filter(|_| self.is_open()) else { return };
        let topic = partition.topic();
        if let Some(id) = partition.end.unmet_until() {
            if !self.plan.compacted {
                let message =
                    format!("the id to stop at, {id}, was not among the messages read from {topic}");
                cx.events.warn(self.id, Error::new(ErrorCode::InvalidMessageId, message));
            }
            return;
        }
        let missed = partition.end.missed_to_the_last();
        if missed > 0 {
            let message = format!(
                "{missed} entries of the backlog of {topic} were settled without this consumer: by another one, \
                 by an operator, or by their time to live"
            );
            cx.events.warn(self.id, Error::new(ErrorCode::Incomplete, message));
        }
        self.report_unmet_start(cx, slot);
    }

    /// Call before the first permits of an attachment.
    pub(super) fn ask_first_backlog(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        // An entry that was kept from the last attachment would be counted, but may not be in the backlog.
        let is_fresh = self.queue.front(slot).is_none() && !partition.end.has_taken_any();
        if let Some(channel) = partition.link.channel()
            && is_fresh
            && partition.end.is_open()
            && !self.plan.is_reader
            && !self.plan.compacted
        {
            let question = |request_id| wire::ConsumerStats { consumer_id: channel.link.0, request_id };
            partition.probe.first_stats_request =
                Some(cx.net.request(partition.link.owner, channel.connection, question));
        }
    }

    pub(super) fn handle_first_backlog(&mut self, slot: Slot, reply: Result<Command, Error>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.probe.first_stats_request = None;
        if let Ok(Command::ConsumerStatsResponse(stats)) = reply
            && let Some(backlog) = stats.msg_backlog.filter(|backlog| *backlog > 0)
        {
            partition.end.handle_first_backlog(backlog);
        }
    }

    /// Asks the broker where it stands, if there is anything to learn from that.
    pub(in crate::consumer) fn probe_end(&mut self, cx: &mut Context, slot: Slot) {
        let is_open = self.is_open();
        let Some(partition) = self.partitions.get(slot).filter(|_| is_open) else { return };
        if partition.link.channel().is_none() || partition.cursor.seek.is_some() {
            return;
        }
        if partition.probe.last_id_request.is_some() {
            if partition.probe.finds_storage_silent(cx.now()) {
                self.explain_wait(cx, slot, Hindrance::Storage);
            } else if partition.end.is_open() {
                cx.wake_by(self.id, Timer::End(slot), cx.now() + WORTH_EXPLAINING);
            }
            return;
        }
        if partition.ready && !self.is_worth_probing(cx, slot) {
            return;
        }
        self.send_probe(cx, slot);
    }

    /// Whether a reader that is closing has yet to learn if it missed messages among those that it handed out.
    pub(super) fn awaits_last_check(&mut self, cx: &mut Context, slot: Slot) -> bool {
        let Some(partition) = self.partitions.get(slot) else { return false };
        let Some(read_through) = partition.acks.through() else { return false };
        let is_in_doubt = partition.gaps.as_ref().is_some_and(|gaps| gaps.is_in_doubt(Some(read_through)));
        if !is_in_doubt || partition.link.channel().is_none() {
            return false;
        }
        if partition.probe.is_overdue(cx.now()) || partition.probe.failures > 0 {
            let message =
                format!("the broker has not said whether messages of {} expired unread", partition.topic());
            cx.events.warn(self.id, Error::new(ErrorCode::Timeout, message));
            return false;
        }
        if partition.probe.last_id_request.is_none() {
            self.send_probe(cx, slot);
        }
        cx.wake_by(self.id, Timer::Close(slot), cx.now() + WORTH_EXPLAINING);
        true
    }

    fn send_probe(&mut self, cx: &mut Context, slot: Slot) {
        // The answers are of most use once the broker has every ack.
        self.flush_acks(cx, slot);
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let Some(channel) = partition.link.channel() else { return };
        let (owner, consumer_id) = (partition.link.owner, channel.link.0);
        partition.probe.begin(
            partition.counters.bytes,
            self.window.credit(slot).broker_time(cx.now()),
            cx.now(),
        );
        if let Some(gaps) = &mut partition.gaps {
            gaps.begin_check();
        }
        if let Some(overdue) = partition.probe.stats_request.take() {
            cx.net.cancel(overdue);
        }
        if partition.ready && (partition.end.is_open() || partition.gaps.is_some()) {
            let question = |request_id| wire::ConsumerStats { consumer_id, request_id };
            partition.probe.stats_request = Some(cx.net.request(owner, channel.connection, question));
        }
        let question = |request_id| wire::GetLastMessageId { consumer_id, request_id };
        partition.probe.last_id_request = Some(cx.net.request(owner, channel.connection, question));
        if partition.end.is_open() {
            cx.wake_by(self.id, Timer::End(slot), cx.now() + WORTH_EXPLAINING);
        }
    }

    /// If not, this sees to it that the question comes up again.
    fn is_worth_probing(&self, cx: &mut Context, slot: Slot) -> bool {
        let Some(partition) = self.partitions.get(slot) else { return false };
        let is_in_doubt = partition.gaps.as_ref().is_some_and(|gaps| gaps.is_in_doubt(partition.end.last()));
        if partition.end.needs_snapshot(cx.now()) || partition.needs_landmark(&self.plan) {
            return true;
        }
        let has_credit = self.window.credit(slot).balance > 0;
        // Without credit the silence is ours. The next grant sets the timer again.
        if !has_credit && !is_in_doubt && partition.end.snapshot_at().is_none() {
            return false;
        }
        let first_queued = self.queue.front(slot).map(|entry| entry.position);
        let is_for_end = partition.end.is_open() && !partition.end.is_before(first_queued);
        let is_for_gaps = is_in_doubt || (partition.keeps_acks_back() && !partition.end.is_open());
        if !is_for_end && !is_for_gaps {
            cx.wake_by(self.id, Timer::End(slot), partition.next_probe(cx.now()));
        }
        is_for_end || is_for_gaps
    }

    pub(super) fn handle_probe_stats(&mut self, slot: Slot, reply: Result<Command, Error>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.probe.stats_request = None;
        let Ok(Command::ConsumerStatsResponse(stats)) = reply else { return };
        let Some(entries) = stats.msg_backlog else { return };
        let mut all_held_but = None;
        // Counting takes a look at each held entry, so it waits until the end may be near.
        if partition.end.is_open() && (partition.probe.is_quiet() || partition.end.has_last_arrived()) {
            let is_counted =
                |at: &Position| partition.end.was_taken(*at) && Some(*at) > partition.probe.cursor;
            let mut held = partition.deliveries.held_entries().filter(is_counted).count() as u64;
            if !self.plan.kind.is_ordered() {
                // A consumer that had one of them earlier may have acknowledged it since.
                held = held.min(stats.unacked_messages());
            }
            // With nothing held the cursor tells, and more surely: the broker only estimates its backlog.
            let is_needed = held > 0 || partition.probe.cursor.is_none();
            if is_needed && entries <= held {
                all_held_but = Some(partition.deliveries.due_entries().collect());
            }
        }
        let is_blocked = stats.blocked_consumer_on_unacked_msgs();
        partition.probe.backlog = Some(Backlog { entries, is_blocked, all_held_but });
    }

    pub(super) fn handle_probe_reply(&mut self, cx: &mut Context, slot: Slot, reply: Result<Command, Error>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.probe.last_id_request = None;
        let reply = match reply {
            Ok(Command::GetLastMessageIdResponse(reply)) => reply,
            other => {
                let cause = other.map_or_else(|cause| cause, |reply| Error::unexpected(&reply));
                partition.link.last_error = Some(cause.context("cannot learn the last message's id"));
                let retry_time = cx.net.retry_time(&mut partition.probe.failures);
                cx.timers.set((self.id, Timer::End(slot)), retry_time);
                if partition.probe.finds_storage_silent(cx.now()) {
                    self.explain_wait(cx, slot, Hindrance::Storage);
                }
                return;
            }
        };
        let last_stored = Position::from_wire(&reply.last_message_id);
        let cursor = reply.consumer_mark_delete_position.as_ref().map(Position::from_wire);
        if partition.needs_pinning(&self.plan) {
            partition.cursor.resume = cursor.unwrap_or(last_stored).next();
        }
        partition.cursor.landmark = partition.cursor.landmark.max(Some(last_stored));
        if partition.end.needs_snapshot(cx.now()) {
            partition.end.take_snapshot(last_stored);
        } else if self.plan.compacted {
            partition.end.handle_compaction(last_stored);
        }
        self.check_gaps(cx, slot, cursor, last_stored);
        self.weigh_evidence(cx, slot, cursor, last_stored);
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.probe.handle_answer(cursor);
        // This replaces the deadline for the answer.
        cx.timers.cancel((self.id, Timer::End(slot)));
        cx.wake_by(self.id, Timer::End(slot), partition.next_probe(cx.now()));
        self.get_ready(cx, slot);
        self.explain_silence(cx, slot, last_stored);
    }

    fn check_gaps(&mut self, cx: &mut Context, slot: Slot, cursor: Option<Position>, last_stored: Position) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let Some(gaps) = &mut partition.gaps else { return };
        if let Some(cursor) = cursor {
            let backlog = partition.probe.backlog.as_ref().map(|backlog| backlog.entries);
            let sighting = Sighting { cursor, last_stored, backlog };
            if let Some(from) = gaps.handle_sighting(&sighting, partition.end.last(), self.plan.compacted) {
                let id = MessageId::from_parts(from, partition.origin.partition, None, None);
                let message = format!(
                    "the broker expired or deleted entries after {id} before they were read, by the topic's time \
                     to live or retention"
                );
                let cause = Error::new(ErrorCode::Incomplete, message).in_source();
                cx.events.notice(self.id, Notice::Expired { topic: partition.topic().clone(), cause });
            }
        } else {
            partition.gaps = None;
        }
        partition.acks.set_ceiling(partition.gaps.as_ref().and_then(|gaps| gaps.ceiling()));
        self.flush_acks(cx, slot);
    }

    fn weigh_evidence(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        cursor: Option<Position>,
        last_stored: Position,
    ) {
        let Some(partition) = self.partitions.get_mut(slot).filter(|it| it.end.is_open()) else { return };
        // A compacted read from the earliest message, or from a cursor at the start of a ledger, begins with all
        // of the compacted view (`PersistentDispatcherSingleActiveConsumer.readMoreEntries`). If the original
        // entries are deleted, the cursor is beyond the end while everything is yet to come.
        let may_read_behind_cursor = self.plan.compacted
            && (self.plan.durable || partition.cursor.resume == Position::EARLIEST)
            && cursor.is_none_or(|cursor| cursor.entry < 0);
        if cursor.is_some_and(|cursor| partition.end.is_behind(cursor)) {
            if !may_read_behind_cursor || partition.probe.has_originals == Some(true) {
                partition.end.settle();
            } else if partition.probe.has_originals.is_none() && partition.scout.is_none() {
                self.send_scout(cx, slot, Errand::Originals);
            }
            return;
        }
        let held = partition.probe.backlog.as_mut().and_then(|backlog| backlog.all_held_but.take());
        // A cursor that has moved since the count may have passed entries that were counted as held.
        let is_count_sound = cursor == partition.probe.cursor
            && partition.end.last() <= Some(last_stored)
            && !may_read_behind_cursor
            && !(self.plan.compacted && cursor.is_none());
        if let Some(settled_elsewhere) = held.filter(|_| is_count_sound) {
            partition.end.handle_backlog_held();
            for position in settled_elsewhere {
                partition.deliveries.forget_if_due(position);
            }
        }
    }

    fn explain_silence(&mut self, cx: &mut Context, slot: Slot, last_stored: Position) {
        let Some(partition) = self.partitions.get(slot) else { return };
        let Some(backlog) = &partition.probe.backlog else { return };
        let time_with_credit = self.window.credit(slot).broker_time(cx.now());
        let silence = partition.probe.silence(partition.counters.bytes, time_with_credit);
        let hindrance = if backlog.is_blocked {
            Hindrance::Blocked
        } else if partition.standby {
            Hindrance::Standby
        } else if partition.end.last() > Some(last_stored) {
            Hindrance::NotStoredYet
        } else if self.plan.kind.is_ordered() {
            Hindrance::Throttled
        } else {
            Hindrance::ThrottledOrElsewhere
        };
        if silence >= WORTH_A_LOOK
            && matches!(hindrance, Hindrance::Throttled | Hindrance::ThrottledOrElsewhere)
            && partition.end.is_open()
            && !partition.end.has_all_come(&self.plan)
        {
            self.look_for_empty_batch(cx, slot);
        }
        if silence >= WORTH_EXPLAINING {
            self.explain_wait(cx, slot, hindrance);
        }
    }

    fn explain_wait(&mut self, cx: &mut Context, slot: Slot, hindrance: Hindrance) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        // Once all has come, the wait is for the application's own nacks.
        let is_waiting = partition.end.is_open() && !partition.end.has_all_come(&self.plan);
        if is_waiting && let Some(cause) = partition.probe.explain(hindrance, cx.now()) {
            cx.events.notice(self.id, Notice::Waiting { topic: partition.topic().clone(), cause });
        }
    }
}
