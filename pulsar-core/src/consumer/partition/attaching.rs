//! Takes a partition from being down to having messages flow, and follows the loss of an attachment.

use std::time::Duration;

use pulsar_proto::Position;
use pulsar_proto::wire::InitialPosition;

use super::cursor::SeekStage;
use super::scouting::Errand;
use super::{Attachment, Partition};
use crate::config::start_message_id;
use crate::consumer::commons::{Commons, Escalation};
use crate::context::Context;
use crate::{ConnectionId, Error, ErrorCode, Notice, Time};

/// How long a partition waits for an entry to know its topic by, before it asks for the last one's id.
const LANDMARK_PAUSE: Duration = Duration::from_secs(1);
/// A handover mostly ends within so many attempts.
const TRIES_IN_SILENCE: u32 = 6;

impl Partition {
    /// Takes the next step towards having messages flow, if there is one to take now.
    pub(super) fn advance_attachment(&mut self, cx: &mut Context, commons: &mut Commons) {
        if cx.now().is_due(self.next_attempt()) {
            self.link.start(&mut cx.net, &self.origin.topic);
            self.attachment = Attachment::Subscribing;
        }
        if self.attachment != Attachment::Positioning || !commons.is_open() {
            return;
        }
        // On a topic that a producer has made again, the cursor would seem to have passed the end. But the last entry
        // is also gone once other consumers have settled it, and a compacted view outlives it.
        let has_yet_to_end = self.plan.has_end() && self.end.is_open();
        let can_tell = has_yet_to_end && !self.end.has_company && !self.plan.compacted;
        let is_owed = |landmark: &Position| can_tell && Some(*landmark) >= self.end.last;
        if self.cursor.seek.is_some() {
            self.send_seek(cx);
        } else if let Some(landmark) = self.cursor.in_doubt.filter(is_owed) {
            if self.is_scout_free() && self.cursor.look_again_at.is_none() {
                self.send_scout(cx, commons, Errand::Deletion(landmark));
            }
        } else if !self.needs_pinning() && !self.end.needs_snapshot(cx.now()) {
            self.begin_flowing(cx, commons);
        } else if self.probe.last_id_request.is_none() && self.probe.due.is_none() {
            self.send_probe(cx);
        }
    }

    /// A broker refuses consumers until it has moved the cursor, and a scout's answer says where to subscribe.
    #[inline]
    pub(super) fn next_attempt(&self) -> Option<Time> {
        let Attachment::Down(retry_at) = self.attachment else {
            return None;
        };
        let awaits_seek = matches!(self.cursor.seek_stage(), Some(SeekStage::Sent(_)));
        let awaits_scout = matches!(self.errand(), Some(Errand::SameTopic(_)));
        retry_at.filter(|_| !awaits_seek && !awaits_scout)
    }

    pub(super) fn subscribe(&mut self, cx: &mut Context, commons: &Commons, to: ConnectionId) {
        let (plan, abilities) = (&self.plan, cx.net.abilities(to));
        // A reader's old cursor may outlive its connection, and the broker would then ignore the start
        // id. Only after a seek is that cursor the one wanted.
        if plan.is_reader && self.cursor.seek_stage() != Some(SeekStage::Moved) {
            self.subscription = format!("{}-{:010x}", plan.name, cx.net.rng.next() >> 24);
        }
        self.standby = false;
        self.abilities = abilities;
        self.ignores_counts = !abilities.ack_receipts() && self.counters.acks > 0;
        let has_properties = !plan.properties.is_empty() && !self.was_ready;
        if let Some(cause) = abilities.predates_2_10().filter(|_| has_properties) {
            let context = format!("the subscription to {} gets no properties", self.topic());
            self.warn(cx, cause.context(context));
        }
        let mut command = plan.subscribe_command(self.topic());
        command.subscription = self.subscription.clone();
        command.consumer_name = Some(commons.name.clone());
        command.start_message_id = (!plan.durable).then(|| start_message_id(self.cursor.resume));
        command.force_topic_creation = Some(self.found.may_create);
        command.consumer_epoch = Some(self.rewind.as_ref().map_or(0, |it| it.epoch));
        if let Some(rewind) = &mut self.rewind {
            rewind.is_unchosen = self.is_persistent && abilities.announces_active(plan.kind);
        }
        // The broker also falls back on this when a start id lies beyond the end.
        command.set_initial_position(match self.cursor.resume {
            // If the subscription is missing now, someone deleted it, and its old messages must not run again.
            _ if self.cursor.is_same_topic => InitialPosition::Latest,
            Position::EARLIEST => InitialPosition::Earliest,
            // Otherwise its topic may have been made again, and all that it holds is new.
            _ if plan.durable && self.was_ready => InitialPosition::Earliest,
            _ => InitialPosition::Latest,
        });
        self.link.subscribe(&mut cx.net, to, command);
    }

    pub(super) fn handle_subscribed(&mut self, cx: &mut Context, commons: &mut Commons) {
        self.attachment = Attachment::Positioning;
        self.lull = Default::default();
        self.transactions.handle_attached(&mut cx.net, &self.link);
        // A deleted topic must stay deleted, but a non-persistent one vanishes at every unload.
        let found = &mut self.found;
        found.may_create = !self.is_persistent && (found.may_create || found.is_required);
        self.cursor.is_same_topic = false;
        let left_by_choice = std::mem::take(&mut self.cursor.left_by_choice);
        if self.plan.durable {
            let unconfirmed = self.acks.forget_confirmed();
            self.deliveries.keep_spared(|it| unconfirmed.contains(it));
            if !left_by_choice && self.cursor.seek.is_none() {
                self.cursor.forget_target();
            }
        } else if self.boundary.has_seen_chunks() {
            self.acks.repeat_from(self.cursor.resume);
        }
        // The topic may have been made again meanwhile, with other schemas under the same versions. But an entry
        // that was shed while it waited for its schema must not have to wait again, or it could be shed for ever.
        if self.was_ready && (!left_by_choice || self.reported.is_some()) {
            commons.schemas.forget(self.schema_owner());
        }
        if let Some(rewind) = &mut self.rewind {
            rewind.handle_attached(self.found.is_assigned, cx.now());
        }
        self.cursor.seek.take_if(|it| it.stage == SeekStage::Moved);
        self.flush_acks(cx);
    }

    fn begin_flowing(&mut self, cx: &mut Context, commons: &mut Commons) {
        self.attachment = Attachment::Flowing;
        let again = self.was_ready;
        self.was_ready = true;
        commons.once_ready += usize::from(!again);
        if !again || self.reported.take().is_some() {
            self.counters.reconnects += u64::from(again);
            self.notice(cx, |topic| Notice::Attached { topic, again });
        }
        if self.needs_landmark() {
            self.probe.wake_by(Some(cx.now() + LANDMARK_PAUSE));
        }
        self.ask_first_backlog(cx);
        self.expect_replay(cx.now());
    }

    pub(super) fn handle_down(&mut self, cx: &mut Context, commons: &mut Commons, cause: Error) {
        let is_retryable = cause.is_retryable() || self.found.is_passing(&cause);
        let cause = cause.with_retryable(is_retryable);
        let is_fatal = commons.is_subscribing() && !self.was_ready && !is_retryable;
        let is_missing = cause.code() == ErrorCode::TopicNotFound;
        let may_be_early =
            is_fatal && self.found.is_required && self.link.may_be_early(self.topic(), &cause);
        if may_be_early || (!is_fatal && !is_missing) {
            return self.handle_outage(cx, commons, cause);
        }
        self.leave_attachment(cx, None, false);
        if is_missing && !(is_fatal && self.found.is_required) {
            commons.schemas.forget(self.schema_owner());
            return self.escalate(commons, self.handle_deleted(cx, cause));
        }
        let (topic, name) = (self.topic(), &self.plan.name);
        let cause = self.abilities.explain_refusal(topic, cause);
        let context = format!("cannot subscribe to {topic} as {name:?}");
        self.escalate(commons, Escalation::Fatal(cause.context(context)));
    }

    fn handle_outage(&mut self, cx: &mut Context, commons: &mut Commons, cause: Error) {
        let (code, was_flowing, now) = (cause.code(), self.is_flowing(), cx.now());
        self.report_outage(cx, commons, cause);
        let retry_time = self.link.retry_time(&mut cx.net);
        // What a scout has found may be out of date once the topic itself has been away.
        self.cursor.is_same_topic &= code != ErrorCode::ConnectionLost;
        self.leave_attachment(cx, Some(retry_time), false);
        // The broker also detaches a consumer to delete its subscription or its topic, and does not say which.
        let is_detached = was_flowing && code == ErrorCode::BrokerUnavailable && retry_time > now;
        let landmark = self.cursor.landmark.filter(|it| it.entry >= 0);
        // A topic can be deleted in any other outage too. A reader then finds a gap, and reports that.
        if is_detached || self.gaps.is_none() {
            self.cursor.in_doubt = landmark;
        }
        let may_look = is_detached && self.plan.durable && self.scout.is_none();
        if let Some(landmark) = landmark.filter(|_| may_look) {
            self.send_scout(cx, commons, Errand::SameTopic(landmark));
        }
    }

    fn report_outage(&mut self, cx: &mut Context, commons: &Commons, cause: Error) {
        if self.boundary.is_inside_message() && cause.code() == ErrorCode::ConnectionLost {
            self.warn(cx, Error::ended_inside_message(self.topic()));
        }
        let is_expected = (self.cursor.seek.is_some() && self.link.failures() == 0)
            || (self.found.is_passing(&cause) && self.link.failures() < TRIES_IN_SILENCE);
        if !commons.is_subscribing() && !is_expected && self.reported != Some(cause.code()) {
            self.reported = Some(cause.code());
            let cause = cause.in_source();
            self.notice(cx, |topic| Notice::Detached { topic, cause });
        }
    }

    fn handle_deleted(&self, cx: &mut Context, cause: Error) -> Escalation {
        let topic = self.topic();
        if self.was_ready {
            self.notice(cx, |topic| Notice::Removed { topic });
            if self.plan.has_end() && !self.end.is_reached {
                let context = format!("{topic} was deleted before all of it was read");
                return Escalation::Fatal(cause.context(context).recoded(ErrorCode::Incomplete));
            }
        }
        let cause = cause.context(format_args!("{topic} was deleted"));
        Escalation::Deleted(topic.clone(), cause)
    }
}
