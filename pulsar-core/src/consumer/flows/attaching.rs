//! Closes the difference between the partitions that are wanted and those that are attached.
//!
//! However an attachment ends, the same things follow: what it had queued is dropped, since the broker
//! will send it again; its unconfirmed acks wait for the next one; and that one is tried after a back-off.

use pulsar_proto::Position;
use pulsar_proto::wire::Command;

use super::Phase;
use crate::consumer::Consumer;
use crate::consumer::acks::Acks;
use crate::consumer::cursor::SeekStage;
use crate::consumer::deliveries::Deliveries;
use crate::consumer::discovery::Found;
use crate::consumer::gaps::Gaps;
use crate::consumer::partition::LANDMARK_PAUSE;
use crate::consumer::scout::Errand;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::net::{Signal, Step};
use crate::{ConnectionId, Error, ErrorCode, Notice};

/// Twice the time in which a broker's default keep-alive gives up on a silent connection.
const GHOST_LIFE: std::time::Duration = std::time::Duration::from_secs(120);

impl Consumer {
    pub(in crate::consumer) fn handle_discovery_signal(&mut self, cx: &mut Context, signal: Signal) {
        let found = self.discovery.handle(&mut cx.net, &self.plan, signal);
        cx.wake_by(self.id, Timer::Discovery, self.discovery.next_deadline());
        match found.and_then(|found| found.into_iter().try_for_each(|found| self.add_partition(cx, found))) {
            Ok(()) => self.check_subscribed(cx),
            Err(cause) if matches!(self.phase, Phase::Running) => cx.events.warn(self.id, cause),
            Err(cause) => self.fail(cx, cause),
        }
        self.wake_receiver(cx);
    }

    fn add_partition(&mut self, cx: &mut Context, found: Found) -> Result<(), Error> {
        if self.partitions.contains(&found.topic) {
            return Ok(());
        }
        if self.partitions.len() >= self.plan.max_partitions {
            let message = format!(
                "{} is over the limit of {} partitions (max_partitions)",
                found.topic, self.plan.max_partitions
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let lossy = !found.topic.is_persistent();
        let cluster = found.cluster.clone();
        let is_late = found.is_late;
        let slot = self.partitions.add(self.id, found, &self.plan, self.rules.clone(), self.acking.round);
        self.queue.add_lane(slot);
        self.window.add(slot, lossy);
        if let Some(cluster) = cluster {
            self.begin_on_new_cluster(slot, cluster, is_late);
        }
        self.first_subscribe.waiting.push_back(slot);
        self.attach_waiting(cx);
        Ok(())
    }

    pub(super) fn remove_partition(&mut self, cx: &mut Context, slot: Slot) {
        self.withdraw(slot);
        self.drop_received(cx, slot, false);
        self.recall_scout(cx, slot);
        let Some(mut partition) = self.partitions.remove(slot) else { return };
        partition.link.close(&mut cx.net);
        partition.acks.handle_detached().into_iter().for_each(|request| cx.net.cancel(request));
        self.in_hand.take_if(|(of, _)| *of == slot);
        self.window.remove(slot);
        for timer in [
            Timer::Attach,
            Timer::SeekTarget,
            Timer::Redelivery,
            Timer::Chunks,
            Timer::Close,
            Timer::Recount,
            Timer::Takeover,
            Timer::End,
            Timer::HeldBack,
        ] {
            cx.timers.cancel((self.id, timer(slot)));
        }
    }

    pub(in crate::consumer) fn attach(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        // The broker refuses consumers until it has moved the cursor.
        let awaits_seek =
            partition.cursor.seek.as_ref().is_some_and(|seek| matches!(seek.stage, SeekStage::Sent(_)));
        let awaits_scout =
            partition.scout.as_ref().is_some_and(|it| matches!(it.errand(), Errand::SameTopic(_)));
        if !awaits_seek && !awaits_scout && partition.last_request.is_none() {
            partition.link.start(&mut cx.net, &partition.origin.topic);
        }
    }

    /// Gives up the attachment of our own accord, and begins the next.
    pub(super) fn reattach(&mut self, cx: &mut Context, slot: Slot, keep_first_entry: bool) {
        if let Some(partition) = self.partitions.get_mut(slot) {
            partition.cursor.left_by_choice = partition.link.channel().is_some();
            partition.link.close(&mut cx.net);
        }
        self.leave_attachment(cx, slot, keep_first_entry);
        self.attach(cx, slot);
    }

    pub(in crate::consumer) fn handle_partition_signal(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        signal: Signal,
    ) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let topic = partition.topic().clone();
        match partition.link.handle(&mut cx.net, signal) {
            Step::Located(connection) => {
                partition.may_be_made_by_asking =
                    topic.partition_index().is_some() && !cx.net.abilities(connection).asks_without_creating;
                self.subscribe(cx, slot, connection);
            }
            Step::Opened(..) => self.handle_subscribed(cx, slot),
            Step::Down(cause) => self.handle_down(cx, slot, cause),
            Step::Migrated(cluster) => self.handle_migrated(cx, slot, &cluster),
            Step::Pushed(Command::ActiveConsumerChange(change)) => {
                self.handle_role(cx, slot, change.is_active())
            }
            Step::Pushed(Command::ReachedEndOfTopic(_)) => {
                if !std::mem::replace(&mut partition.end.terminated, true) {
                    cx.events.notice(self.id, Notice::Terminated { topic });
                }
            }
            Step::Reply(request, reply) if partition.last_request == Some(request) => {
                self.handle_last_reply(cx, slot, reply)
            }
            Step::Reply(request, reply) if partition.probe.last_id_request == Some(request) => {
                self.handle_probe_reply(cx, slot, reply)
            }
            Step::Reply(request, reply) if partition.probe.stats_request == Some(request) => {
                self.handle_probe_stats(slot, reply)
            }
            Step::Reply(request, reply) if partition.probe.first_stats_request == Some(request) => {
                self.handle_first_backlog(slot, reply)
            }
            Step::Reply(request, reply) if partition.cursor.awaits(request) => {
                self.handle_seek_reply(cx, slot, reply)
            }
            Step::Reply(request, reply)
                if partition.recount.is_some_and(|it| it.request == Some(request)) =>
            {
                self.handle_recount(cx, slot, reply)
            }
            Step::Reply(request, reply) => self.handle_ack_receipt(cx, slot, request, reply),
            Step::Pushed(_) | Step::Nothing => {}
        }
        self.review_end(cx, slot);
        self.advance_close(cx, slot);
    }

    fn subscribe(&mut self, cx: &mut Context, slot: Slot, connection: ConnectionId) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        // A reader's old cursor may outlive its connection, and the broker would then ignore the start
        // id. Only after a seek is that cursor the one wanted.
        if self.plan.is_reader && !partition.cursor.has_moved() {
            partition.subscription = format!("{}-{:010x}", self.plan.name, cx.net.rng.next() >> 24);
        }
        partition.standby = false;
        partition.max_message_size = cx.net.abilities(connection).max_message_size;
        if !self.plan.properties.is_empty()
            && !partition.was_ready
            && let Some(cause) = cx.net.abilities(connection).predates_2_10()
        {
            let context = format!("the subscription to {} gets no properties", partition.topic());
            cx.events.warn(self.id, cause.context(context));
        }
        let mut command = partition.subscribe_command(&self.plan, &self.name);
        command.schema = command.schema.or(cx.net.abilities(connection).any_schema());
        partition.link.open(&mut cx.net, connection, |request_id, consumer_id| {
            pulsar_proto::wire::Subscribe { request_id, consumer_id, ..command }
        });
    }

    fn handle_subscribed(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        // A deleted topic must stay deleted, but a non-persistent one vanishes at every unload.
        partition.may_create = !partition.is_persistent && (partition.may_create || partition.is_required);
        partition.cursor.is_same_topic = false;
        if self.plan.durable {
            partition.acks.forget_confirmed();
            if !std::mem::take(&mut partition.cursor.left_by_choice) && partition.cursor.seek.is_none() {
                partition.cursor.forget_target();
            }
        } else if !self.plan.kind.is_ordered() {
            partition.acks.repeat_chunks_from(partition.cursor.resume);
        }
        // The topic may have been made again meanwhile, with other schemas under the same versions.
        if partition.was_ready {
            self.schemas.forget(partition.schema_owner());
        }
        partition.redelivery.handle_attached(cx.now());
        partition.cursor.seek.take_if(|seek| seek.stage == SeekStage::Moved);
        self.flush_acks(cx, slot);
        self.get_ready(cx, slot);
    }

    /// Takes the next step from being attached to having messages flow.
    pub(super) fn get_ready(&mut self, cx: &mut Context, slot: Slot) {
        let is_open = self.is_open();
        let Some(partition) = self.partitions.get_mut(slot).filter(|partition| is_open && !partition.ready)
        else {
            return;
        };
        if partition.link.channel().is_none() {
            return;
        } else if partition.cursor.seek.is_some() {
            return self.send_seek(cx, slot);
        } else if partition.needs_pinning(&self.plan) || partition.end.needs_snapshot(cx.now()) {
            return self.probe_end(cx, slot);
        }
        partition.ready = true;
        let again = std::mem::replace(&mut partition.was_ready, true);
        if !again || partition.reported.take().is_some() {
            partition.counters.reconnects += u64::from(again);
            cx.events.notice(self.id, Notice::Attached { topic: partition.topic().clone(), again });
        }
        cx.wake_by(self.id, Timer::End(slot), partition.next_probe(cx.now()));
        if partition.needs_landmark(&self.plan) {
            cx.wake_by(self.id, Timer::End(slot), cx.now() + LANDMARK_PAUSE);
        }
        self.partitions.once_ready += usize::from(!again);
        self.ask_first_backlog(cx, slot);
        self.expect_replay(cx, slot);
        self.grant(cx, slot);
        self.review_end(cx, slot);
        self.check_seek_done(cx);
        self.check_subscribed(cx);
    }

    fn handle_down(&mut self, cx: &mut Context, slot: Slot, cause: Error) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let (topic, was_ready, is_first) =
            (partition.topic().clone(), partition.ready, matches!(self.phase, Phase::Subscribing(_)));
        let cause_code = cause.code();
        let is_fatal = is_first && !partition.was_ready && !cause.is_retryable();
        if cause.code() == ErrorCode::TopicNotFound && !(is_fatal && partition.is_required) {
            return self.handle_deleted(cx, slot, cause);
        } else if is_fatal {
            let cause = if cause.code() == ErrorCode::TopicNotFound && partition.may_be_made_by_asking {
                let message = format!(
                    "{cause}. This broker lacks PIP-344, so asking for the partitions of {} may have created it \
                     as a partitioned topic",
                    topic.base()
                );
                Error::new(ErrorCode::TopicNotFound, message)
            } else {
                cause
            };
            return self.fail(
                cx,
                cause.context(format_args!("cannot subscribe to {topic} as {:?}", self.plan.name)),
            );
        }
        if partition.boundary.is_inside_message() && cause.code() == ErrorCode::ConnectionLost {
            let message = format!(
                "the connection for {topic} ended inside a chunked message. Pulsar 4.2 may now hold a Shared \
                 subscription back until the topic is unloaded"
            );
            cx.events.warn(self.id, Error::new(ErrorCode::IncompleteChunks, message));
        }
        let is_expected = partition.cursor.seek.is_some() && partition.link.failures() == 0;
        if !is_first && !is_expected && partition.reported.replace(cause.code()) != Some(cause.code()) {
            cx.events.notice(self.id, Notice::Detached { topic, cause: cause.in_source() });
        }
        let retry_time = partition.link.retry_time(&mut cx.net);
        // The broker also detaches a consumer to delete its subscription or its topic, and does not say which.
        let may_be_deleted = self.plan.durable
            && was_ready
            && cause_code == ErrorCode::BrokerUnavailable
            && retry_time > cx.now()
            && partition.scout.is_none();
        let landmark = partition.cursor.landmark.filter(|landmark| may_be_deleted && landmark.entry >= 0);
        // What a scout has found may be out of date once the topic itself has been away.
        partition.cursor.is_same_topic &= cause_code != ErrorCode::ConnectionLost;
        cx.timers.set((self.id, Timer::Attach(slot)), retry_time);
        let close_deadline =
            partition.cursor.shed_at.map(|at| at + cx.net.config.operation_timeout.saturating_mul(2));
        if !self.plan.kind.is_ordered()
            && close_deadline.is_some_and(|deadline| !cx.now().has_reached(deadline))
        {
            partition.cursor.last_arrival = None;
        }
        self.leave_attachment(cx, slot, false);
        if let Some(landmark) = landmark {
            self.send_scout(cx, slot, Errand::SameTopic(landmark));
        }
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        if was_ready && !self.plan.durable {
            partition.cursor.seek_time_again();
            if !self.plan.kind.is_ordered() && partition.cursor.seek.is_none() {
                partition.cursor.haunted_until = self.window.credit(slot).broker_time(cx.now()) + GHOST_LIFE;
            }
        }
    }

    fn handle_deleted(&mut self, cx: &mut Context, slot: Slot, cause: Error) {
        let Some(partition) = self.partitions.get(slot) else { return };
        let topic = partition.topic().clone();
        if partition.was_ready {
            cx.events.notice(self.id, Notice::Removed { topic: topic.clone() });
        }
        let is_cut_short = self.plan.has_end() && partition.was_ready && !partition.end.counted;
        self.schemas.forget(partition.schema_owner());
        if is_cut_short {
            let cause = cause.context(format_args!("{topic} was deleted before all of it was read"));
            return self.fail(cx, Error::new(ErrorCode::Incomplete, cause.to_string()));
        }
        self.remove_partition(cx, slot);
        self.discovery.handle_removed(&mut cx.net, &self.plan, &topic);
        cx.wake_by(self.id, Timer::Discovery, self.discovery.next_deadline());
        if self.plan.followed.is_none() && self.partitions.iter().all(|(_, partition)| partition.is_retry) {
            self.fail(cx, cause.context(format_args!("{topic} was deleted")));
        }
        self.check_confirmations(cx);
        self.check_seek_done(cx);
        self.check_subscribed(cx);
        self.check_closed(cx);
        self.wake_receiver(cx);
    }

    pub(super) fn leave_attachment(&mut self, cx: &mut Context, slot: Slot, keep_first_entry: bool) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.ready = false;
        partition.takeover = None;
        partition.boundary.handle_detached();
        partition.deliveries.handle_detached();
        partition
            .recount
            .take()
            .and_then(|recount| recount.request)
            .inspect(|request| cx.net.cancel(*request));
        let unanswered = partition.acks.handle_detached().into_iter().chain(partition.probe.reset());
        unanswered.for_each(|request| cx.net.cancel(request));
        partition.end.forget_taken();
        // Nobody will send non-persistent messages again.
        if partition.is_persistent {
            self.drop_received(cx, slot, keep_first_entry);
        }
        self.window.reset(slot, cx.now(), false);
        if let Some(partition) = self.partitions.get_mut(slot)
            && let Some(gaps) = &mut partition.gaps
        {
            let resume = partition.cursor.resume;
            gaps.handle_detached(resume, partition.acks.covers(resume));
            partition.acks.start_over_at(resume);
            partition.acks.set_ceiling(gaps.ceiling());
        }
    }

    /// Drops what has arrived and was not handed out, having noted where to get it again.
    pub(super) fn drop_received(&mut self, cx: &mut Context, slot: Slot, keep_first_entry: bool) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let has_no_gaps = self.window.credit(slot).broker_time(cx.now()) >= partition.cursor.haunted_until;
        let reached =
            partition.cursor.last_arrival.take().filter(|_| has_no_gaps).unwrap_or(partition.cursor.resume);
        if !self.plan.durable {
            let queued = self.queue.lane(slot).flat_map(|entry| entry.positions()).copied();
            let wanted = queued.chain(partition.deliveries.lowest()).chain(partition.assembler.lowest());
            partition.cursor.resume = wanted.fold(reached, Position::min);
        }
        let kept = self.queue.front(slot).filter(|_| keep_first_entry).map(|entry| entry.position);
        partition.assembler.clear(&mut self.chunk_memory, kept);
        partition.refetch.clear();
        partition.end.handle_dropped();
        let weight = self.queue.clear(slot, keep_first_entry);
        self.window.dequeue(slot, weight);
    }

    /// Stops the walks through entries that were handed out.
    pub(super) fn withdraw(&mut self, slot: Slot) {
        if let Some(partition) = self.partitions.get_mut(slot) {
            partition.origin.withdraw();
        }
    }

    pub(super) fn void(&mut self, cx: &mut Context, slot: Slot) {
        self.withdraw(slot);
        self.forget_messages(cx, slot);
    }

    /// Forgets every message of the partition, and makes their tokens void.
    pub(super) fn forget_messages(&mut self, cx: &mut Context, slot: Slot) {
        self.drop_received(cx, slot, false);
        let generation = self.partitions.next_generation();
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.acks.handle_detached().into_iter().for_each(|request| cx.net.cancel(request));
        partition.generation = generation;
        partition.deliveries = Deliveries::new(self.plan.max_deliveries(), self.plan.batch_index_acks);
        partition.acks = Acks::in_round(self.acking.round);
        partition.redelivery = Default::default();
        if let Some(gaps) = &mut partition.gaps {
            *gaps = Gaps::default();
        }
        self.check_confirmations(cx);
    }
}
