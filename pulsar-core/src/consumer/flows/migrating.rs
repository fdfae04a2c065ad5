//! Follows a partition to the cluster that its topic has migrated to (PIP-188).
//!
//! A broker sends a consumer on once its subscription has no backlog, which may be at the subscribe itself.
//! Positions and schema versions mean something else on the new cluster, so nothing of them is kept.

use std::collections::BTreeSet;

use pulsar_proto::{Position, ServiceUrl, TopicName};

use super::Phase;
use crate::consumer::Consumer;
use crate::consumer::cursor::{Cursor, Seek, SeekStage};
use crate::consumer::end::End;
use crate::consumer::partition::Partition;
use crate::consumer::scout::Errand;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::{Error, ErrorCode, Notice, Start, Until};

/// What a reader with an end has learnt from its scouts.
#[derive(Debug, Default)]
pub(in crate::consumer) struct Whereabouts {
    /// The names that were not found to have migrated: see [`asked_about`].
    stayed: BTreeSet<String>,
    /// The partition that last sent a scout on behalf of its namespace.
    asking: Option<Slot>,
}

/// A namespace migrates as a whole, but its topics are sent on one by one. So one answer does for all of them,
/// until that namespace is known to be on its way.
fn asked_about<'a>(cx: &Context, topic: &'a TopicName) -> &'a str {
    if cx.net.migrations.contains_key(topic.namespace()) { topic.as_str() } else { topic.namespace() }
}

impl Consumer {
    /// A reader would end at the old cluster's last message before the broker has sent it on, so it asks first.
    pub(super) fn may_end_on_this_cluster(&mut self, cx: &mut Context, slot: Slot) -> bool {
        let Some(partition) = self.partitions.get(slot) else { return true };
        let ends_at_id = self.plan.until_for(partition.topic()).and_then(Until::id).is_some();
        let reads_to_last = self.plan.is_reader && self.plan.has_end() && !ends_at_id && self.is_open();
        let channel = partition.link.channel();
        let is_too_old = channel.is_some_and(|channel| !cx.net.abilities(channel.connection).migrations());
        let may_have_migrated = partition.is_persistent && partition.link.cluster().is_none() && !is_too_old;
        let name = asked_about(cx, partition.topic());
        if !reads_to_last
            || !may_have_migrated
            || partition.end.counted
            || self.whereabouts.stayed.contains(name)
        {
            return true;
        }
        let asker = if name == partition.topic().namespace() { self.whereabouts.asking } else { Some(slot) };
        if !asker.is_some_and(|asker| self.asks_for_whereabouts(asker)) {
            self.whereabouts.asking = Some(slot);
            self.send_scout(cx, slot, Errand::Migration);
        }
        false
    }

    /// A scout that failed names no cluster, and the reader ends at the last message that it was shown.
    pub(super) fn handle_whereabouts(&mut self, cx: &mut Context, slot: Slot, cluster: Option<ServiceUrl>) {
        if let Some(cluster) = cluster {
            self.handle_migrated(cx, slot, &cluster);
        } else if let Some(partition) = self.partitions.get(slot) {
            self.whereabouts.stayed.insert(asked_about(cx, partition.topic()).to_owned());
        }
        self.review_ends(cx);
    }

    fn asks_for_whereabouts(&self, slot: Slot) -> bool {
        let scout = self.partitions.get(slot).and_then(|partition| partition.scout.as_ref());
        scout.is_some_and(|scout| scout.errand() == Errand::Migration)
    }

    fn review_ends(&mut self, cx: &mut Context) {
        for slot in self.partitions.slots() {
            self.review_end(cx, slot);
        }
    }

    pub(super) fn handle_migrated(&mut self, cx: &mut Context, slot: Slot, cluster: &ServiceUrl) {
        let is_first = matches!(self.phase, Phase::Subscribing(_));
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let topic = partition.topic().clone();
        let unreached = unreached_start(partition, self.plan.durable);
        let loses_seek = unreached.is_none() && !partition.ready;
        let cause = Error::new(ErrorCode::BrokerUnavailable, format!("the topic has migrated to {cluster}"));
        if !is_first {
            partition.reported = Some(cause.code());
            cx.events
                .notice(self.id, Notice::Detached { topic: topic.clone(), cause: cause.clone().in_source() });
        }
        partition.link.close(&mut cx.net);
        partition.link.move_to(cluster.clone());
        partition.link.last_error = Some(cause.clone());
        cx.timers.set((self.id, Timer::Attach(slot)), partition.link.retry_time(&mut cx.net));
        cx.net.migrations.insert(topic.namespace().to_owned(), cluster.clone());
        self.schemas.forget(&topic);
        if loses_seek {
            self.abandon_seek(cx, &cause.context("the id to seek to is not on the old cluster"));
        }
        let is_awaited = self.asks_for_whereabouts(slot);
        self.recall_scout(cx, slot);
        self.leave_attachment(cx, slot, false);
        // A reader acknowledges a batch as it begins on it, so the rest of that batch must still be handed out.
        self.forget_messages(cx, slot);

        let start = unreached.unwrap_or_else(|| self.start_after_migration(slot));
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let old = std::mem::replace(&mut partition.cursor, Cursor::new(&start));
        if self.plan.durable && old.seek.is_some_and(|seek| seek.to == start) {
            partition.cursor.seek = Some(Seek::new(&start, SeekStage::Unsent));
        }
        let counted = partition.end.counted;
        partition.end = End::new(&self.plan, self.plan.until_for(&topic), partition.is_persistent);
        partition.end.counted = counted;
        partition.may_create = true;
        self.discovery.handle_migrated(&mut cx.net, &self.plan, &topic, cluster, is_first);
        cx.wake_by(self.id, Timer::Discovery, self.discovery.next_deadline());
        if is_awaited {
            self.review_ends(cx);
        }
    }

    /// Begins a partition that only the new cluster has.
    pub(super) fn begin_on_new_cluster(&mut self, slot: Slot, cluster: ServiceUrl, is_late: bool) {
        let start = self.start_after_migration(slot);
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.link.move_to(cluster);
        if is_late {
            partition.cursor = Cursor::new(&start);
        }
    }

    /// Producers go over first, so the new cluster's latest message is too late a start. Its earliest may be
    /// from long before the consumer began, but a durable subscription is not ours alone to move.
    fn start_after_migration(&self, slot: Slot) -> Start {
        let has_history = |partition: &&Partition| partition.is_persistent && !partition.is_retry;
        let partition = self.partitions.get(slot).filter(has_history);
        match partition.map(|partition| self.plan.start_for(partition.topic())) {
            Some(Start::Time(time)) => Start::Time(*time),
            Some(Start::Latest) if !self.plan.durable => Start::Time(self.began.epoch_millis()),
            _ => Start::Earliest,
        }
    }
}

/// The start or the seek's target that the partition was on its way to, if that holds on any cluster.
fn unreached_start(partition: &Partition, is_durable: bool) -> Option<Start> {
    if let Some(seek) = &partition.cursor.seek {
        return Some(seek.to.clone()).filter(|to| to.id().is_none());
    }
    let has_arrived = if is_durable { partition.was_ready } else { partition.ready };
    match partition.cursor.resume {
        Position::LATEST if !has_arrived => Some(Start::Latest),
        Position::EARLIEST if !has_arrived => Some(Start::Earliest),
        _ => None,
    }
}
