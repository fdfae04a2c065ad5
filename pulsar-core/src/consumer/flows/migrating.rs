//! Follows a partition to the cluster that its topic has migrated to (PIP-188).
//!
//! A broker sends a consumer on once its subscription has no backlog, which may be at the subscribe itself.
//! Positions and schema versions mean something else on the new cluster, so nothing of them is kept.

use pulsar_proto::{Position, ServiceUrl};

use super::Phase;
use crate::consumer::Consumer;
use crate::consumer::cursor::{Cursor, Seek, SeekStage};
use crate::consumer::end::End;
use crate::consumer::partition::Partition;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::{Error, ErrorCode, Notice, Start};

impl Consumer {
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
        partition.link.abandon(&mut cx.net);
        partition.link.last_error = Some(cause.clone());
        cx.timers.set((self.id, Timer::Attach(slot)), partition.link.retry_time(&mut cx.net));
        cx.net.migrations.insert(topic.namespace().to_owned(), cluster.clone());
        self.schemas.forget(&topic);
        if loses_seek {
            self.abandon_seek(cx, &cause.context("the id to seek to is not on the old cluster"));
        }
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
