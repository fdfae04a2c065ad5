//! Takes a partition from being down to having messages flow, and follows the loss of an attachment.

use std::collections::BTreeMap;
use std::time::Duration;

use pulsar_proto::{Position, wire};

use super::cursor::{SeekStage, start_message_id};
use super::scout::Errand;
use super::{Attachment, Escalation, Partition};
use crate::config::Plan;
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::{ConnectionId, Error, ErrorCode, Notice, SubscriptionType, Time};

/// Twice the time in which a broker's default keep-alive gives up on a silent connection.
const STALE_ATTACHMENT_LIFE: Duration = Duration::from_secs(120);
/// How long a partition waits for an entry to know its topic by, before it asks for the last one's id.
const LANDMARK_PAUSE: Duration = Duration::from_secs(1);

impl Partition {
    /// Takes the next step towards having messages flow, if there is one to take now.
    pub(super) fn advance_attachment(&mut self, cx: &mut Context, commons: &mut Commons) {
        if self
            .next_attempt()
            .is_some_and(|time| cx.now().has_reached(time))
        {
            self.link.start(&mut cx.net, &self.origin.topic);
            self.attachment = Attachment::Subscribing;
        }
        if self.attachment != Attachment::Positioning || !commons.is_open() {
            return;
        }
        if self.cursor.seek.is_some() {
            self.send_seek(cx);
        } else if !self.needs_pinning(&commons.plan) && !self.end.needs_snapshot(cx.now()) {
            self.begin_flowing(cx, commons);
        } else if self.probe.last_id_request.is_none() && self.probe.due.is_none() {
            self.send_probe(cx);
        }
    }

    /// A broker refuses consumers until it has moved the cursor, and a scout's answer says where to subscribe.
    #[inline]
    pub(super) fn next_attempt(&self) -> Option<Time> {
        let Attachment::Down { retry_at } = self.attachment else {
            return None;
        };
        let awaits_seek = self
            .cursor
            .seek
            .as_ref()
            .is_some_and(|seek| matches!(seek.stage, SeekStage::Sent(_)));
        let awaits_scout = matches!(self.errand(), Some(Errand::SameTopic(_)));
        retry_at.filter(|_| !awaits_seek && !awaits_scout)
    }

    pub(super) fn subscribe(
        &mut self,
        cx: &mut Context,
        commons: &Commons,
        connection: ConnectionId,
    ) {
        let plan = &commons.plan;
        let abilities = cx.net.abilities(connection);
        // A reader's old cursor may outlive its connection, and the broker would then ignore the start
        // id. Only after a seek is that cursor the one wanted.
        if plan.is_reader && !self.cursor.has_moved() {
            self.subscription = format!("{}-{:010x}", plan.name, cx.net.rng.next() >> 24);
        }
        self.standby = false;
        self.max_message_size = abilities.max_message_size;
        self.may_be_made_by_asking =
            self.origin.partition.is_some() && !abilities.asks_without_creating;
        if !plan.properties.is_empty()
            && !self.was_ready
            && let Some(cause) = abilities.predates_2_10()
        {
            let context = format!("the subscription to {} gets no properties", self.topic());
            cx.events.warn(commons.id, cause.context(context));
        }
        let mut command = self.subscribe_command(plan, &commons.name);
        command.schema = command.schema.or(abilities.any_schema());
        self.link
            .open(&mut cx.net, connection, |request_id, consumer_id| {
                wire::Subscribe {
                    request_id,
                    consumer_id,
                    ..command
                }
            });
    }

    pub(super) fn handle_subscribed(&mut self, cx: &mut Context, commons: &mut Commons) {
        self.attachment = Attachment::Positioning;
        // A deleted topic must stay deleted, but a non-persistent one vanishes at every unload.
        self.may_create = !self.is_persistent && (self.may_create || self.is_required);
        self.cursor.is_same_topic = false;
        if commons.plan.durable {
            self.acks.forget_confirmed();
            if !std::mem::take(&mut self.cursor.left_by_choice) && self.cursor.seek.is_none() {
                self.cursor.forget_target();
            }
        } else if !commons.plan.kind.is_ordered() {
            self.acks.repeat_chunks_from(self.cursor.resume);
        }
        // The topic may have been made again meanwhile, with other schemas under the same versions.
        if self.was_ready {
            commons.schemas.forget(self.schema_owner());
        }
        self.rewinds.handle_attached(cx.now());
        self.cursor
            .seek
            .take_if(|seek| seek.stage == SeekStage::Moved);
        self.flush_acks(cx);
    }

    fn begin_flowing(&mut self, cx: &mut Context, commons: &mut Commons) {
        self.attachment = Attachment::Flowing;
        let again = self.was_ready;
        self.was_ready = true;
        commons.once_ready += usize::from(!again);
        if !again || self.reported.take().is_some() {
            self.counters.reconnects += u64::from(again);
            cx.events.notice(
                commons.id,
                Notice::Attached {
                    topic: self.topic().clone(),
                    again,
                },
            );
        }
        if self.needs_landmark(&commons.plan) {
            self.probe.wake_by(Some(cx.now() + LANDMARK_PAUSE));
        }
        self.ask_first_backlog(cx, commons);
        self.expect_replay(commons, cx.now());
    }

    pub(super) fn handle_down(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        cause: Error,
    ) -> Option<Escalation> {
        let is_fatal = commons.is_subscribing() && !self.was_ready && !cause.is_retryable();
        let is_missing = cause.code() == ErrorCode::TopicNotFound;
        if !is_fatal && !is_missing {
            self.handle_outage(cx, commons, cause);
            return None;
        }
        self.leave_attachment(cx, commons, None, false);
        if is_missing && !(is_fatal && self.is_required) {
            return Some(self.handle_deleted(cx, commons, cause));
        }
        let cause = if is_missing && self.may_be_made_by_asking {
            let message = format!(
                "{cause}. This broker lacks PIP-344, so asking for the partitions of {} may have created it as a \
                 partitioned topic",
                self.base
            );
            Error::new(ErrorCode::TopicNotFound, message).with_source(cause)
        } else {
            cause
        };
        let context = format!(
            "cannot subscribe to {} as {:?}",
            self.topic(),
            commons.plan.name
        );
        Some(Escalation::Fatal(cause.context(context)))
    }

    fn handle_outage(&mut self, cx: &mut Context, commons: &mut Commons, cause: Error) {
        let code = cause.code();
        let was_flowing = self.is_flowing();
        self.report_outage(cx, commons, cause);
        let retry_time = self.link.retry_time(&mut cx.net);
        // The broker also detaches a consumer to delete its subscription or its topic, and does not say which.
        let may_be_deleted = commons.plan.durable
            && was_flowing
            && code == ErrorCode::BrokerUnavailable
            && retry_time > cx.now()
            && self.scout.is_none();
        // What a scout has found may be out of date once the topic itself has been away.
        self.cursor.is_same_topic &= code != ErrorCode::ConnectionLost;
        let is_ordered = commons.plan.kind.is_ordered();
        let close_deadline = self
            .cursor
            .shed_at
            .map(|time| time + cx.net.config.operation_timeout.saturating_mul(2));
        if !is_ordered && close_deadline.is_some_and(|deadline| !cx.now().has_reached(deadline)) {
            self.cursor.last_arrival = None;
        }
        self.leave_attachment(cx, commons, Some(retry_time), false);
        if may_be_deleted
            && let Some(landmark) = self.cursor.landmark
            && landmark.entry >= 0
        {
            self.send_scout(cx, commons, Errand::SameTopic(landmark));
        }
        if was_flowing && !commons.plan.durable {
            self.cursor.seek_time_again();
            if !is_ordered && self.cursor.seek.is_none() {
                self.cursor.stale_attachment_until =
                    self.credit.time_with_credit(cx.now()) + STALE_ATTACHMENT_LIFE;
            }
        }
    }

    fn report_outage(&mut self, cx: &mut Context, commons: &Commons, cause: Error) {
        let topic = self.topic().clone();
        if self.boundary.is_inside_message() && cause.code() == ErrorCode::ConnectionLost {
            let message = format!(
                "the connection for {topic} ended inside a chunked message. Pulsar 4.2 may now hold a Shared \
                 subscription back until the topic is unloaded"
            );
            cx.events
                .warn(commons.id, Error::new(ErrorCode::IncompleteChunks, message));
        }
        let is_expected = self.cursor.seek.is_some() && self.link.failures() == 0;
        if !commons.is_subscribing() && !is_expected && self.reported != Some(cause.code()) {
            self.reported = Some(cause.code());
            cx.events.notice(
                commons.id,
                Notice::Detached {
                    topic,
                    cause: cause.in_source(),
                },
            );
        }
    }

    fn handle_deleted(&self, cx: &mut Context, commons: &mut Commons, cause: Error) -> Escalation {
        let topic = self.topic();
        if self.was_ready {
            cx.events.notice(
                commons.id,
                Notice::Removed {
                    topic: topic.clone(),
                },
            );
        }
        commons.schemas.forget(self.schema_owner());
        if commons.plan.has_end() && self.was_ready && !self.end.counted {
            let cause = cause.context(format_args!(
                "{topic} was deleted before all of it was read"
            ));
            return Escalation::Fatal(
                Error::new(ErrorCode::Incomplete, cause.to_string()).with_source(cause),
            );
        }
        Escalation::Deleted(cause.context(format_args!("{topic} was deleted")))
    }

    /// The two ids are left for the link to fill in.
    fn subscribe_command(&self, plan: &Plan, consumer_name: &str) -> wire::Subscribe {
        let pairs = |map: &BTreeMap<String, String>| {
            map.iter()
                .map(|(k, v)| wire::KeyValue::new(&**k, &**v))
                .collect()
        };
        let range = |range: &std::ops::RangeInclusive<u16>| wire::IntRange {
            start: (*range.start()).into(),
            end: (*range.end()).into(),
        };
        let is_sticky = !plan.hash_ranges.is_empty() && !plan.filters_keys_itself();
        let mode = if is_sticky {
            wire::KeySharedMode::Sticky
        } else {
            wire::KeySharedMode::AutoSplit
        };
        let sub_type = match plan.kind {
            SubscriptionType::Exclusive => wire::SubType::Exclusive,
            SubscriptionType::Shared => wire::SubType::Shared,
            SubscriptionType::Failover => wire::SubType::Failover,
            SubscriptionType::KeyShared => wire::SubType::KeyShared,
        };
        // The broker also falls back on this when a start id lies beyond the end.
        let initial_position = match self.cursor.resume {
            // If the subscription is missing now, someone deleted it, and its old messages must not run again.
            _ if self.cursor.is_same_topic => wire::InitialPosition::Latest,
            Position::EARLIEST => wire::InitialPosition::Earliest,
            // Otherwise its topic may have been made again, and all that it holds is new.
            _ if plan.durable && self.was_ready => wire::InitialPosition::Earliest,
            _ => wire::InitialPosition::Latest,
        };
        wire::Subscribe {
            topic: self.topic().to_string(),
            subscription: self.subscription.clone(),
            sub_type: sub_type.into(),
            consumer_id: 0,
            request_id: 0,
            consumer_name: Some(consumer_name.into()),
            priority_level: plan.priority.map(i32::from),
            durable: Some(plan.durable),
            start_message_id: (!plan.durable).then(|| start_message_id(self.cursor.resume)),
            metadata: pairs(&plan.metadata),
            read_compacted: Some(plan.compacted && self.is_persistent),
            schema: plan.schema.as_ref().map(pulsar_proto::SchemaInfo::to_wire),
            initial_position: Some(initial_position.into()),
            replicate_subscription_state: plan.replicated,
            force_topic_creation: Some(self.may_create),
            start_message_rollback_duration_sec: None,
            key_shared_meta: (is_sticky || plan.kind == SubscriptionType::KeyShared).then(|| {
                wire::KeySharedMeta {
                    key_shared_mode: mode.into(),
                    hash_ranges: plan.hash_ranges.iter().map(range).collect(),
                    allow_out_of_order_delivery: Some(plan.out_of_order),
                }
            }),
            subscription_properties: pairs(&plan.properties),
            consumer_epoch: Some(self.epoch),
        }
    }
}
