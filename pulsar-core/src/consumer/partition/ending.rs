//! Follows a partition to its end, for a consumer that is to stop, and a reader across its gaps.

use pulsar_proto::wire::{self, Command};
use pulsar_proto::{MessageId, Position};

use super::Partition;
use super::end::Progress;
use super::gaps::{CHECK_PAUSE, Sighting};
use super::probe::{Backlog, Hindrance, WORTH_A_LOOK, WORTH_EXPLAINING};
use super::scout::Errand;
use crate::config::Plan;
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::time::earliest;
use crate::{Error, ErrorCode, Notice, Time};

impl Partition {
    /// A non-durable subscription at Latest has yet to learn where that is.
    pub(super) fn needs_pinning(&self, plan: &Plan) -> bool {
        !plan.durable && self.is_persistent && self.cursor.resume == Position::LATEST
    }

    /// A durable subscription that has to be made again needs something to recognise its topic by.
    pub(super) fn needs_landmark(&self, plan: &Plan) -> bool {
        plan.durable
            && self.is_persistent
            && self.cursor.landmark.is_none()
            && self.probe.failures == 0
    }

    /// Beyond its end a reader wants nothing, and so can miss nothing.
    fn keeps_acks_back(&self) -> bool {
        !self.end.counted
            && self
                .gaps
                .as_ref()
                .is_some_and(|gaps| gaps.ceiling().is_some())
    }

    /// Whether a reader may have missed messages below `end`, without that being known yet.
    pub(super) fn is_in_doubt(&self, end: Option<Position>) -> bool {
        self.gaps.as_ref().is_some_and(|gaps| gaps.is_in_doubt(end))
    }

    /// Works out whether the partition is at its end, which a nack or a seek can take it back from.
    pub(super) fn review_end(&mut self, cx: &mut Context, commons: &mut Commons) {
        let last = self.end.last();
        let progress = Progress {
            first_queued: self.lane.first_within(last),
            outstanding: self.deliveries.has_outstanding()
                || self.assembler.awaits_refetch(last)
                || self
                    .refetch
                    .iter()
                    .any(|chunks| chunks.last().copied() <= last),
        };
        let mut is_reached = self.end.is_reached(&commons.plan, &progress);
        if is_reached && self.is_in_doubt(last) {
            is_reached = false;
            if self.may_plan_probe(commons) && self.probe.failures == 0 {
                self.probe.wake_by(Some(cx.now()));
            }
        }
        is_reached = is_reached && self.may_end_on_this_cluster(cx, commons);
        if is_reached == self.end.counted {
            return;
        }
        self.end.counted = is_reached;
        if is_reached {
            commons.at_end += 1;
            self.report_unmet_end(cx, commons);
        } else {
            commons.at_end -= 1;
            self.refetch_by(cx.now());
        }
    }

    /// A broker begins at whatever follows an id that it does not store. Call once that would have come.
    #[inline]
    pub(super) fn report_unmet_start(&mut self, cx: &mut Context, commons: &Commons) {
        if self.cursor.unmet_start.is_some()
            && let Some(id) = self.cursor.unmet_start.take()
            && commons.plan.watches_gaps()
            && !commons.plan.compacted
        {
            let message = format!(
                "the id to start at, {id}, is not among its messages. It is another topic's, or has been deleted, \
                 perhaps with later ones"
            );
            let cause = Error::new(ErrorCode::InvalidMessageId, message).in_source();
            cx.events.notice(
                commons.id,
                Notice::Expired {
                    topic: self.topic().clone(),
                    cause,
                },
            );
        }
    }

    fn report_unmet_end(&mut self, cx: &mut Context, commons: &Commons) {
        if !commons.is_open() {
            return;
        }
        let topic = self.topic();
        if let Some(id) = self.end.unmet_until() {
            if !commons.plan.compacted {
                let message = format!(
                    "the id to stop at, {id}, was not among the messages read from {topic}"
                );
                cx.events
                    .warn(commons.id, Error::new(ErrorCode::InvalidMessageId, message));
            }
            return;
        }
        let missed = self.end.missed_to_the_last();
        if missed > 0 {
            let message = format!(
                "{missed} entries of the backlog of {topic} were settled without this consumer: by another one, \
                 by an operator, or by their time to live"
            );
            cx.events
                .warn(commons.id, Error::new(ErrorCode::Incomplete, message));
        }
        self.report_unmet_start(cx, commons);
    }

    /// Call before the first permits of an attachment.
    pub(super) fn ask_first_backlog(&mut self, cx: &mut Context, commons: &Commons) {
        // An entry that was kept from the last attachment would be counted, but may not be in the backlog.
        let is_fresh = self.lane.front().is_none() && !self.end.has_taken_any();
        if let Some(channel) = self.link.channel()
            && is_fresh
            && self.end.is_open()
            && !commons.plan.is_reader
            && !commons.plan.compacted
        {
            let question = |request_id| wire::ConsumerStats {
                consumer_id: channel.link.0,
                request_id,
            };
            self.probe.first_stats_request = Some(cx.net.request(
                self.link.owner,
                channel.connection,
                question,
            ));
        }
    }

    pub(super) fn handle_first_backlog(&mut self, reply: Result<Command, Error>) {
        self.probe.first_stats_request = None;
        if let Ok(Command::ConsumerStatsResponse(stats)) = reply
            && let Some(backlog) = stats.msg_backlog.filter(|backlog| *backlog > 0)
        {
            self.end.handle_first_backlog(backlog);
        }
    }

    fn may_plan_probe(&self, commons: &Commons) -> bool {
        let is_backing_off = self.probe.failures > 0 && self.probe.due.is_some();
        self.is_flowing()
            && commons.is_open()
            && self.probe.last_id_request.is_none()
            && !is_backing_off
    }

    /// Without credit a silence is our own doing, and says nothing about the end.
    fn may_learn_from_probe(&self) -> bool {
        self.credit.balance > 0
            || self.is_in_doubt(self.end.last())
            || self.end.snapshot_at().is_some()
    }

    /// Settles when to ask the broker next where it stands, if there is anything to learn.
    pub(super) fn plan_probe(&mut self, commons: &Commons, now: Time) {
        if !self.may_plan_probe(commons) || !self.may_learn_from_probe() {
            return;
        }
        let soon = || now + self.probe.pause(self.counters.bytes);
        let time = earliest([
            self.end
                .snapshot_at()
                .map(|time| now.when_wall_clock_shows(time).max(soon())),
            self.end.is_open().then(soon),
            self.keeps_acks_back().then(|| now + CHECK_PAUSE),
        ]);
        self.probe.wake_by(time);
    }

    pub(super) fn handle_probe_time(&mut self, cx: &mut Context, commons: &Commons) {
        if self.link.channel().is_none() || self.cursor.seek.is_some() {
            return;
        }
        if self.probe.last_id_request.is_none() {
            if !self.is_flowing() || self.is_worth_probing(&commons.plan, cx.now()) {
                self.send_probe(cx);
            }
        } else if self.probe.finds_storage_silent(cx.now()) {
            self.explain_wait(cx, commons, Hindrance::Storage);
        } else if self.end.is_open() {
            self.probe.wake_by(Some(cx.now() + WORTH_EXPLAINING));
        }
    }

    fn is_worth_probing(&self, plan: &Plan, now: Time) -> bool {
        if self.end.needs_snapshot(now) || self.needs_landmark(plan) {
            return true;
        }
        let first_queued = self.lane.front().map(|entry| entry.position);
        let is_for_end = self.end.is_open() && !self.end.is_before(first_queued);
        let is_for_gaps =
            self.is_in_doubt(self.end.last()) || (self.keeps_acks_back() && !self.end.is_open());
        self.may_learn_from_probe() && (is_for_end || is_for_gaps)
    }

    pub(super) fn send_probe(&mut self, cx: &mut Context) {
        // The answers are of most use once the broker has every ack.
        self.flush_acks(cx);
        let Some(channel) = self.link.channel() else {
            return;
        };
        let owner = self.link.owner;
        let consumer_id = channel.link.0;
        self.probe.begin(
            self.counters.bytes,
            self.credit.time_with_credit(cx.now()),
            cx.now(),
        );
        if let Some(gaps) = &mut self.gaps {
            gaps.begin_check();
        }
        if let Some(overdue) = self.probe.stats_request.take() {
            cx.net.cancel(overdue);
        }
        if self.is_flowing() && (self.end.is_open() || self.gaps.is_some()) {
            let question = |request_id| wire::ConsumerStats {
                consumer_id,
                request_id,
            };
            self.probe.stats_request = Some(cx.net.request(owner, channel.connection, question));
        }
        let question = |request_id| wire::GetLastMessageId {
            consumer_id,
            request_id,
        };
        self.probe.last_id_request = Some(cx.net.request(owner, channel.connection, question));
        self.probe.due = self.end.is_open().then(|| cx.now() + WORTH_EXPLAINING);
    }

    pub(super) fn handle_probe_stats(&mut self, commons: &Commons, reply: Result<Command, Error>) {
        self.probe.stats_request = None;
        let Ok(Command::ConsumerStatsResponse(stats)) = reply else {
            return;
        };
        let Some(entries) = stats.msg_backlog else {
            return;
        };
        let mut all_held_but = None;
        // Counting takes a look at each held entry, so it waits until the end may be near.
        if self.end.is_open() && (self.probe.is_quiet() || self.end.has_last_arrived()) {
            let is_counted = |at: &Position| {
                self.end.was_taken(*at) && !self.acks.covers(*at) && Some(*at) > self.probe.cursor
            };
            let mut held = self.deliveries.held_entries().filter(is_counted).count() as u64;
            if !commons.plan.kind.is_ordered() {
                // A consumer that had one of them earlier may have acknowledged it since.
                held = held.min(stats.unacked_messages());
            }
            // With nothing held the cursor tells, and more surely: the broker only estimates its backlog.
            let is_needed = held > 0 || self.probe.cursor.is_none();
            if is_needed && entries <= held {
                all_held_but = Some(self.deliveries.due_entries().collect());
            }
        }
        let is_blocked = stats.blocked_consumer_on_unacked_msgs();
        self.probe.backlog = Some(Backlog {
            entries,
            is_blocked,
            all_held_but,
        });
    }

    pub(super) fn handle_probe_reply(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        reply: Result<Command, Error>,
    ) {
        self.probe.last_id_request = None;
        self.probe.due = None;
        let reply = match reply {
            Ok(Command::GetLastMessageIdResponse(reply)) => reply,
            Ok(other) => return self.handle_failed_probe(cx, commons, Error::unexpected(&other)),
            Err(cause) => return self.handle_failed_probe(cx, commons, cause),
        };
        let last_stored = Position::from_wire(&reply.last_message_id);
        let cursor = reply
            .consumer_mark_delete_position
            .as_ref()
            .map(Position::from_wire);
        if self.needs_pinning(&commons.plan) {
            self.cursor.resume = cursor.unwrap_or(last_stored).next();
        }
        self.cursor.landmark = self.cursor.landmark.max(Some(last_stored));
        if self.end.needs_snapshot(cx.now()) {
            self.end.take_snapshot(last_stored);
        } else if commons.plan.compacted {
            self.end.handle_compaction(last_stored);
        }
        self.check_gaps(cx, commons, cursor, last_stored);
        self.weigh_evidence(cx, commons, cursor, last_stored);
        self.probe.handle_answer(cursor);
        self.explain_silence(cx, commons, last_stored);
    }

    fn handle_failed_probe(&mut self, cx: &mut Context, commons: &Commons, cause: Error) {
        self.link.last_error = Some(cause.context("cannot learn the last message's id"));
        self.probe.due = Some(cx.net.retry_time(&mut self.probe.failures));
        if self.probe.finds_storage_silent(cx.now()) {
            self.explain_wait(cx, commons, Hindrance::Storage);
        }
    }

    fn check_gaps(
        &mut self,
        cx: &mut Context,
        commons: &Commons,
        cursor: Option<Position>,
        last_stored: Position,
    ) {
        let Some(gaps) = &mut self.gaps else { return };
        if let Some(cursor) = cursor {
            let backlog = self.probe.backlog.as_ref().map(|backlog| backlog.entries);
            let sighting = Sighting {
                cursor,
                last_stored,
                backlog,
            };
            if let Some(from) =
                gaps.handle_sighting(&sighting, self.end.last(), commons.plan.compacted)
            {
                let id = MessageId::from_parts(from, self.origin.partition, None, None);
                let message = format!(
                    "the broker expired or deleted entries after {id} before they were read, by the topic's time \
                     to live or retention"
                );
                let cause = Error::new(ErrorCode::Incomplete, message).in_source();
                cx.events.notice(
                    commons.id,
                    Notice::Expired {
                        topic: self.topic().clone(),
                        cause,
                    },
                );
            }
        } else {
            self.gaps = None;
        }
        self.acks
            .set_ceiling(self.gaps.as_ref().and_then(|gaps| gaps.ceiling()));
        self.flush_acks(cx);
    }

    fn weigh_evidence(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        cursor: Option<Position>,
        last_stored: Position,
    ) {
        if !self.end.is_open() {
            return;
        }
        // A compacted read from the earliest message, or from a cursor at the start of a ledger, begins with all
        // of the compacted view (`PersistentDispatcherSingleActiveConsumer.readMoreEntries`). If the original
        // entries are deleted, the cursor is beyond the end while everything is yet to come.
        let may_read_behind_cursor = commons.plan.compacted
            && (commons.plan.durable || self.cursor.resume == Position::EARLIEST)
            && cursor.is_none_or(|cursor| cursor.entry < 0);
        if cursor.is_some_and(|cursor| self.end.is_behind(cursor)) {
            if !may_read_behind_cursor || self.probe.has_originals == Some(true) {
                self.end.settle();
            } else if self.probe.has_originals.is_none() && self.scout.is_none() {
                self.send_scout(cx, commons, Errand::Originals);
            }
            return;
        }
        let held = self
            .probe
            .backlog
            .as_mut()
            .and_then(|backlog| backlog.all_held_but.take());
        // A cursor that has moved since the count may have passed entries that were counted as held.
        let is_count_sound = cursor == self.probe.cursor
            && self.end.last() <= Some(last_stored)
            && !may_read_behind_cursor
            && !(commons.plan.compacted && cursor.is_none());
        // The count takes a message that is due for one that was acknowledged elsewhere. But the broker only
        // estimates its backlog, so that is believed only if the message has been asked for and nothing has come.
        let has_nothing_come =
            self.probe.is_quiet() && self.lane.front().is_none() && !self.rewinds.has_unsent();
        if let Some(settled_elsewhere) = held
            && is_count_sound
            && (settled_elsewhere.is_empty() || has_nothing_come)
        {
            self.end.handle_backlog_held();
            for position in settled_elsewhere {
                self.deliveries.forget_if_due(position);
            }
        }
    }

    fn explain_silence(&mut self, cx: &mut Context, commons: &mut Commons, last_stored: Position) {
        let Some(backlog) = &self.probe.backlog else {
            return;
        };
        let silence = self
            .probe
            .silence(self.counters.bytes, self.credit.time_with_credit(cx.now()));
        let hindrance = if backlog.is_blocked {
            Hindrance::Blocked
        } else if self.standby {
            Hindrance::Standby
        } else if self.end.last() > Some(last_stored) {
            Hindrance::NotStoredYet
        } else if commons.plan.kind.is_ordered() {
            Hindrance::Throttled
        } else {
            Hindrance::ThrottledOrElsewhere
        };
        let is_unexplained = matches!(
            hindrance,
            Hindrance::Throttled | Hindrance::ThrottledOrElsewhere
        );
        if silence >= WORTH_A_LOOK && is_unexplained && self.waits_for_broker(&commons.plan) {
            self.look_for_empty_batch(cx, commons);
        }
        if silence >= WORTH_EXPLAINING {
            self.explain_wait(cx, commons, hindrance);
        }
    }

    /// Once all has come, the wait is for the application's own nacks.
    fn waits_for_broker(&self, plan: &Plan) -> bool {
        self.end.is_open() && !self.end.has_all_come(plan)
    }

    fn explain_wait(&mut self, cx: &mut Context, commons: &Commons, hindrance: Hindrance) {
        if self.waits_for_broker(&commons.plan)
            && let Some(cause) = self.probe.explain(hindrance, cx.now())
        {
            cx.events.notice(
                commons.id,
                Notice::Waiting {
                    topic: self.topic().clone(),
                    cause,
                },
            );
        }
    }
}
