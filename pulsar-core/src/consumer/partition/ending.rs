//! Weighs the broker's answers: it follows a partition to its end, and a reader across its gaps.

use pulsar_proto::wire::ConsumerStatsResponse;
use pulsar_proto::{MessageId, Position};

use super::Partition;
use super::deliveries::State;
use super::gaps::Gaps;
use super::probe::{Backlog, WORTH_A_LOOK, WORTH_EXPLAINING};
use super::scouting::Errand;
use crate::consumer::commons::{Commons, Escalation};
use crate::context::Context;
use crate::error::Hindrance;
use crate::net::{LastId, Reply, stats_in};
use crate::{Error, ErrorCode, Notice, Start};

impl Partition {
    fn has_given_all(&self) -> bool {
        let (end, has) = (&self.end, |state| self.deliveries.has_any(state));
        let is_any_due =
            has(State::Due) && end.due_settled_at != Some(self.deliveries.fallen_due());
        let is_any_left = is_any_due || has(State::Waiting) || has(State::Forwarding);
        let is_done = end.has_all_come(&self.plan) && !is_any_left && !self.chunks.awaits(end.last);
        let has_no_more = end.is_settled || end.is_terminated || is_done;
        end.is_passed || (has_no_more && !self.lane.has_within(end.last))
    }

    /// An answer that is on its way may be from before the call.
    pub fn set_mark(&mut self, cx: &mut Context) {
        cx.net.cancel_all(self.probe.last_id_request.take());
        self.end.set_mark(self.is_persistent);
        self.probe.wake_by(self.is_persistent.then(|| cx.now()));
    }

    pub fn has_mark(&self) -> bool {
        self.end.is_mark
    }

    /// Works out whether the partition is at its end, which a nack or a seek can take it back from.
    pub(super) fn review_end(&mut self, cx: &mut Context, commons: &mut Commons) {
        let mut is_reached = self.has_given_all();
        if is_reached && self.is_in_doubt(self.end.last) {
            is_reached = false;
            if self.may_plan_probe(commons) && self.probe.failures == 0 {
                self.probe.wake_by(Some(cx.now()));
            }
        }
        if is_reached && self.end.is_mark {
            self.end.set_mark(false);
            is_reached = self.has_given_all();
        }
        is_reached = is_reached && self.may_end_here(cx, commons);
        if is_reached && !self.end.is_reached && commons.is_open() {
            self.report_unmet_end(cx);
        }
        if is_reached != self.end.is_reached {
            self.escalate(commons, Escalation::EndChanged);
        }
        commons.at_end += usize::from(is_reached);
        commons.at_end -= usize::from(self.end.is_reached);
        self.end.is_reached = is_reached;
    }

    /// A broker begins at whatever follows an id that it does not store. Call once that would have come.
    #[inline]
    pub(super) fn report_unmet_start(&mut self, cx: &mut Context) {
        if let Some(id) = self.cursor.unmet_start.take()
            && self.plan.watches_gaps()
            && !self.plan.compacted
        {
            let cause = Error::unmet_start(&id);
            self.notice(cx, |topic| Notice::Expired { topic, cause });
        }
    }

    fn report_unmet_end(&mut self, cx: &mut Context) {
        let (topic, missed) = (self.topic(), self.end.missed_to_the_last());
        if let Some(id) = self.end.unmet_until() {
            if !self.plan.compacted {
                let message = format!(
                    "the id to stop at, {id}, was not among the messages read from {topic}"
                );
                self.warn(cx, Error::new(ErrorCode::InvalidMessageId, message));
            }
            return;
        }
        if missed > 0 {
            self.warn(cx, Error::settled_elsewhere(topic, missed));
        }
        self.report_unmet_start(cx);
    }

    pub(super) fn handle_first_backlog(&mut self, reply: Reply) {
        self.probe.first_stats_request = None;
        if let Ok(Some(backlog @ 1..)) = stats_in(reply).map(|stats| stats.msg_backlog) {
            self.end.handle_first_backlog(backlog);
        }
    }

    pub(super) fn handle_probe_stats(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        reply: Reply,
    ) {
        self.probe.stats_request = None;
        let stats = match stats_in(reply) {
            Ok(stats) => stats,
            Err(cause) => return self.probe.doubts_balance &= cause.is_retryable(),
        };
        self.recount(&stats, cx.now());
        let Some(entries) = stats.msg_backlog else {
            return;
        };
        self.end.handle_backlog(entries);
        // Counting takes a look at each held entry, so it waits until the end may be near.
        let may_be_near = self.probe.is_quiet() || self.end.has_last_arrived();
        let is_all_held = |heeds_ack_sets| {
            let held = self.count_held(&stats, heeds_ack_sets);
            // With nothing held the cursor tells, and more surely: the broker only estimates its backlog.
            (held > 0 || self.probe.cursor.is_none()) && entries <= held
        };
        let is_worth_counting = self.end.is_open() && may_be_near;
        let is_sure = is_worth_counting && is_all_held(self.probe.heeds_ack_sets == Some(true));
        // Only with batch-index acks does a broker count a batch by its unacknowledged members.
        let is_unknown = self.plan.batch_index_acks && self.probe.heeds_ack_sets.is_none();
        let would_decide = is_unknown && is_worth_counting && !is_sure && is_all_held(true);
        if would_decide
            && self.scout.is_none()
            && let Some((batch, size)) = self.deliveries.find_partly_acked()
        {
            self.send_scout(cx, commons, Errand::AckSets(batch, size));
        }
        self.probe.backlog = Some(Backlog {
            entries,
            is_blocked: stats.blocked_consumer_on_unacked_msgs(),
            all_held_at: is_sure.then_some(self.deliveries.fallen_due()),
        });
    }

    /// How many entries of the backlog the application holds.
    ///
    /// A consumer that had some of them earlier may have acknowledged those since. A Shared or Key_Shared broker then
    /// counts fewer of our messages, and each that it lacks may be an entry. That shows only while nothing else is in
    /// its count.
    fn count_held(&self, stats: &ConsumerStatsResponse, heeds_ack_sets: bool) -> u64 {
        let is_counted = |at: &Position| {
            self.end.was_taken(*at) && !self.acks.covers(*at) && Some(*at) > self.probe.cursor
        };
        let (mut entries, mut messages) = (0, 0);
        for position in self.deliveries.held_entries() {
            let count = match self.chunks.of_outcome(position) {
                Some(record) => record.positions().filter(is_counted).count() as u64,
                None => u64::from(is_counted(&position)),
            };
            entries += count;
            messages += count * self.deliveries.count_at_broker(position, heeds_ack_sets);
        }
        if self.is_ordered() {
            return entries;
        }
        let has = |state| self.deliveries.has_any(state);
        let is_at_rest = self.counters == self.probe.counters
            && self.ack_mark().is_none()
            && self.lane.is_empty()
            && !(has(State::Waiting) || has(State::Forwarding));
        let held = entries.saturating_sub(messages.saturating_sub(stats.unacked_messages()));
        // Holding more than the whole backlog shows such an ack too, but not how many there were.
        if is_at_rest && held <= stats.msg_backlog() {
            held
        } else {
            0
        }
    }

    pub(super) fn handle_last_id(&mut self, cx: &mut Context, commons: &mut Commons, reply: Reply) {
        self.probe.last_id_request = None;
        self.probe.due = None;
        let mut answer = match LastId::of(reply) {
            Ok(answer) => answer,
            Err(cause) => {
                self.link.last_error = Some(cause.context("cannot learn the last message's id"));
                self.probe.due = Some(cx.net.retry_time(&mut self.probe.failures));
                if self.probe.finds_storage_silent(cx.now()) {
                    self.explain_wait(cx, Hindrance::Storage);
                }
                return;
            }
        };
        if let Some(known) = self.cursor.landmark.filter(|it| it.entry >= 0)
            && self.topic().is_segment()
            && !self.plan.compacted
            && self.end.snapshot_at.is_none()
        {
            answer.last_stored = answer.last_stored.max(known);
        }
        let (last_stored, is_compacted) = (answer.last_stored, self.plan.compacted);
        if self.needs_pinning() {
            let last = answer.cursor.unwrap_or(last_stored);
            let id = MessageId::from_parts(last, self.origin.partition, None, None);
            (self.cursor.resume, self.cursor.start) = (last.next(), Some(Start::After(id)));
        } else if let Some(cursor) = answer.cursor.filter(|_| self.resumes_at_cursor()) {
            self.cursor.resume = self.cursor.resume.max(cursor.next());
        }
        self.cursor.landmark = self.cursor.landmark.max(Some(last_stored));
        self.end.handle_last_id(last_stored, is_compacted, cx.now());
        if self.doubts_expiry(cx.now()) {
            self.set_horizon(last_stored);
        }
        self.check_gaps(cx, answer);
        if self.end.is_open() {
            self.weigh_evidence(cx, commons, answer);
        }
        let is_suspect = std::mem::take(&mut self.probe.suspects_chunk) && self.is_scout_free();
        if let Some(cursor) = answer.cursor.filter(|it| is_suspect && *it < last_stored) {
            self.send_scout(cx, commons, Errand::SpareChunk(cursor.next()));
        }
        self.probe.handle_answer(answer.cursor);
        self.explain_silence(cx, commons, last_stored);
    }

    fn check_gaps(&mut self, cx: &mut Context, answer: LastId) {
        let Some(mut gaps) = self.gaps.take() else {
            return;
        };
        if let Some(cursor) = answer.cursor {
            let backlog = self.probe.entries();
            let (seen, end) = ((cursor, answer.last_stored), self.end.last);
            if let Some(from) = gaps.handle_sighting(seen, backlog, end, self.plan.compacted) {
                let id = MessageId::from_parts(from, self.origin.partition, None, None);
                let cause = Error::missed_after(&id);
                self.notice(cx, |topic| Notice::Expired { topic, cause });
            }
            self.gaps = Some(gaps);
        }
        let ceiling = self.gaps.as_ref().and_then(Gaps::ceiling);
        self.acks.set_ceiling(ceiling);
        self.flush_acks(cx);
    }

    fn weigh_evidence(&mut self, cx: &mut Context, commons: &mut Commons, answer: LastId) {
        let (cursor, plan) = (answer.cursor, &self.plan);
        // A compacted read from the earliest message, or from a cursor at the start of a ledger, begins with all
        // of the compacted view (`PersistentDispatcherSingleActiveConsumer.readMoreEntries`). If the original
        // entries are deleted, the cursor is beyond the end while everything is yet to come.
        let may_read_behind_cursor = plan.compacted
            && (plan.durable || self.cursor.resume == Position::EARLIEST)
            && cursor.is_none_or(|cursor| cursor.entry < 0);
        if cursor >= self.end.last {
            if !may_read_behind_cursor || self.probe.has_originals == Some(true) {
                self.end.is_settled = true;
            } else if self.probe.has_originals.is_none() && self.scout.is_none() {
                self.send_scout(cx, commons, Errand::Originals);
            }
            return;
        }
        // A cursor that has moved since the count may have passed entries that were counted as held.
        let is_count_sound = cursor == self.probe.cursor
            && self.end.last <= Some(answer.last_stored)
            && !may_read_behind_cursor
            && !(plan.compacted && cursor.is_none());
        let Some(backlog) = &self.probe.backlog else {
            return;
        };
        let has_nothing_come = self.probe.is_quiet() && self.lane.is_empty();
        let is_believed = match &mut self.rewind {
            _ if backlog.all_held_at.is_none() || !is_count_sound => false,
            Some(rewind) => has_nothing_come && rewind.confirms(backlog.entries, cx.now()),
            // The count takes a message that is due for one that was acknowledged elsewhere. But the broker only
            // estimates its backlog, so that is believed only if the message has been asked for and has not come.
            None => has_nothing_come || !self.deliveries.has_any(State::Due),
        };
        if is_believed {
            self.end.is_all_taken = true;
            self.end.due_settled_at = backlog.all_held_at;
        }
    }

    fn explain_silence(&mut self, cx: &mut Context, commons: &mut Commons, last_stored: Position) {
        let hindrance = match &self.probe.backlog {
            None => return,
            Some(backlog) if backlog.is_blocked => Hindrance::Blocked,
            _ if self.standby => Hindrance::Standby,
            _ if self.end.last > Some(last_stored) => Hindrance::NotStoredYet,
            _ if self.is_ordered() => Hindrance::Throttled,
            _ => Hindrance::ThrottledOrElsewhere,
        };
        let time = self.credit.time_with_credit(cx.now());
        let silence = self.probe.silence(self.counters.bytes, time);
        let guesses = [Hindrance::Throttled, Hindrance::ThrottledOrElsewhere];
        if silence >= WORTH_A_LOOK && guesses.contains(&hindrance) && self.waits_for_broker() {
            self.look_for_empty_batch(cx, commons);
        }
        if silence >= WORTH_EXPLAINING {
            let is_elsewhere = self.standby || !self.is_ordered();
            // What it has given back may be meant for a consumer that is at its own end there, and asks for nothing.
            let awaits_return = self.end.is_open() && self.deliveries.has_any(State::Due);
            let is_waiting = self.waits_for_broker() || awaits_return;
            if is_waiting && self.is_key_shared() {
                // The reminders of a lull come to an end, and this wait may be for a consumer that leaves later.
                self.request_redelivery(cx, &[Position::LATEST]);
            }
            if is_elsewhere && is_waiting && !commons.may_wait_for_others {
                commons.may_wait_for_others = true;
                commons.concerns_all = true;
            }
            self.explain_wait(cx, hindrance);
        }
    }
}
