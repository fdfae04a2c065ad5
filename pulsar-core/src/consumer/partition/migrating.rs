//! Follows a partition to the cluster that its topic has migrated to (PIP-188).
//!
//! A broker sends a consumer on once its subscription has no backlog, which may be at the subscribe itself.
//! Positions and schema versions mean something else on the new cluster, so nothing of them is kept.

use pulsar_proto::{Position, ServiceUrl};

use super::cursor::{Cursor, Seek, SeekStage};
use super::end::End;
use super::scout::Errand;
use super::{Escalation, Partition};
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::{Error, ErrorCode, Notice, Start, Until};

impl Partition {
    /// A reader would end at the old cluster's last message before the broker has sent it on, so it asks first.
    pub(super) fn may_end_on_this_cluster(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
    ) -> bool {
        let plan = &commons.plan;
        if self.end.counted || !plan.is_reader || !plan.has_end() || !commons.is_open() {
            return true;
        }
        let ends_at_id = plan.until_for(self.topic()).and_then(Until::id).is_some();
        let is_too_old = self
            .channel()
            .is_some_and(|channel| !cx.net.abilities(channel.connection).migrations());
        let may_have_migrated = self.is_persistent && self.link.cluster().is_none() && !is_too_old;
        let name = self.name_to_ask_about(cx);
        if ends_at_id || !may_have_migrated || commons.whereabouts.stayed.contains(name) {
            return true;
        }
        let is_asked_for_us =
            name == self.topic().namespace() && commons.whereabouts.asking.is_some();
        if !is_asked_for_us && self.errand() != Some(Errand::Migration) {
            self.send_scout(cx, commons, Errand::Migration);
            commons.whereabouts.asking = Some(self.slot);
        }
        false
    }

    /// A namespace migrates as a whole, but its topics are sent on one by one. So one answer does for all of them,
    /// until that namespace is known to be on its way.
    fn name_to_ask_about(&self, cx: &Context) -> &str {
        let topic = self.topic();
        if cx.net.migrations.contains_key(topic.namespace()) {
            topic.as_str()
        } else {
            topic.namespace()
        }
    }

    /// A scout that failed names no cluster, and the reader ends at the last message that it was shown.
    pub(super) fn handle_whereabouts(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        cluster: Option<ServiceUrl>,
    ) -> Option<Escalation> {
        if let Some(cluster) = cluster {
            return Some(self.migrate(cx, commons, cluster));
        }
        commons
            .whereabouts
            .stayed
            .insert(self.name_to_ask_about(cx).to_owned());
        None
    }

    pub(super) fn migrate(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        cluster: ServiceUrl,
    ) -> Escalation {
        let topic = self.topic().clone();
        let unreached = self.unreached_start(commons.plan.durable);
        let cause = Error::new(
            ErrorCode::BrokerUnavailable,
            format!("the topic has migrated to {cluster}"),
        );
        let loses_seek = unreached.is_none() && !self.is_flowing();
        let lost_seek = loses_seek.then(|| {
            cause
                .clone()
                .context("the id to seek to is not on the old cluster")
        });
        if !commons.is_subscribing() {
            self.reported = Some(cause.code());
            cx.events.notice(
                commons.id,
                Notice::Detached {
                    topic: topic.clone(),
                    cause: cause.clone().in_source(),
                },
            );
        }
        self.link.close(&mut cx.net);
        self.link.move_to(cluster.clone());
        self.link.last_error = Some(cause);
        let retry_time = self.link.retry_time(&mut cx.net);
        cx.net
            .migrations
            .insert(topic.namespace().to_owned(), cluster.clone());
        commons.schemas.forget(&topic);
        self.recall_scout(cx, commons);
        self.leave_attachment(cx, commons, Some(retry_time), false);
        // A reader acknowledges a batch as it begins on it, so the rest of that batch must still be handed out.
        self.forget_messages(cx, commons);

        let plan = &commons.plan;
        let start = unreached.unwrap_or_else(|| self.start_after_migration(commons));
        let old = std::mem::replace(&mut self.cursor, Cursor::new(&start));
        if plan.durable && old.seek.is_some_and(|seek| seek.to == start) {
            self.cursor.seek = Some(Seek::new(&start, SeekStage::Unsent));
        }
        let counted = self.end.counted;
        self.end = End::new(plan, plan.until_for(&topic), self.is_persistent);
        self.end.counted = counted;
        self.may_create = true;
        Escalation::Migrated { cluster, lost_seek }
    }

    /// For a partition that only the new cluster has.
    pub fn begin_on_new_cluster(&mut self, commons: &Commons, cluster: ServiceUrl, is_late: bool) {
        self.link.move_to(cluster);
        if is_late {
            self.cursor = Cursor::new(&self.start_after_migration(commons));
        }
    }

    /// Producers go over first, so the new cluster's latest message is too late a start. Its earliest may be
    /// from long before the consumer began, but a durable subscription is not ours alone to move.
    fn start_after_migration(&self, commons: &Commons) -> Start {
        if !self.is_persistent || self.is_retry {
            return Start::Earliest;
        }
        match commons.plan.start_for(self.topic()) {
            Start::Time(time) => Start::Time(*time),
            Start::Latest if !commons.plan.durable => Start::Time(commons.began.epoch_millis()),
            _ => Start::Earliest,
        }
    }

    /// The start or the seek's target that the partition was on its way to, if that holds on any cluster.
    fn unreached_start(&self, is_durable: bool) -> Option<Start> {
        if let Some(seek) = &self.cursor.seek {
            return Some(seek.to.clone()).filter(|to| to.id().is_none());
        }
        let has_arrived = if is_durable {
            self.was_ready
        } else {
            self.is_flowing()
        };
        match self.cursor.resume {
            Position::LATEST if !has_arrived => Some(Start::Latest),
            Position::EARLIEST if !has_arrived => Some(Start::Earliest),
            _ => None,
        }
    }
}
