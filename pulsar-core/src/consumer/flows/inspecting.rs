//! Says how a consumer is doing, from what it knows and from what its brokers know.

use std::collections::BTreeMap;

use pulsar_proto::wire::{self, Command};
use pulsar_proto::{MessageId, Position};

use crate::consumer::Consumer;
use crate::consumer::partition::Partition;
use crate::context::Context;
use crate::ids::{RequestId, Slot};
use crate::net::{Owner, Part};
use crate::{BrokerView, Error, ErrorCode, OperationId, Outcome, PartitionState, PartitionStatus, Status};

#[derive(Debug)]
pub(in crate::consumer) struct Inspection {
    operation: OperationId,
    views: Vec<BrokerView>,
    /// Each with the view that it fills in.
    requests: BTreeMap<RequestId, usize>,
}

impl Consumer {
    pub fn is_paused(&self) -> bool {
        self.paused && self.is_open()
    }

    pub fn status(&self, cx: &Context) -> Status {
        let mut status = Status {
            subscription: self.plan.name.clone(),
            consumer_name: self.name.clone(),
            counters: self.partitions.retired,
            memory: self.queue.bytes() + self.chunk_memory.bytes + self.forwarding.bytes,
            short_of_end: if self.is_open() { self.is_short_of_end() } else { self.left_short_of_end },
            ..Status::default()
        };
        for (slot, partition) in self.partitions.iter() {
            let partition = self.partition_status(cx, slot, partition);
            status.counters.add(&partition.counters);
            status.window += partition.window;
            status.queued += partition.queued;
            status.unacknowledged += partition.unacknowledged;
            status.partitions.push(partition);
        }
        if !self.departed.is_empty() {
            status.partitions.extend_from_slice(&self.departed);
            status.partitions.sort_by(|left, right| left.topic.cmp(&right.topic));
        }
        status
    }

    /// Removes a partition of a consumer that is ending, and keeps its counters for the last status.
    pub(super) fn retire_partition(&mut self, cx: &mut Context, slot: Slot) {
        self.departed.extend(self.partitions.get(slot).map(|partition| PartitionStatus {
            topic: partition.topic().clone(),
            state: PartitionState::Closed,
            broker: None,
            last_error: None,
            permits: 0,
            window: 0,
            queued: 0,
            queued_bytes: 0,
            unacknowledged: 0,
            counters: partition.counters,
        }));
        self.remove_partition(cx, slot);
    }

    fn partition_status(&self, cx: &Context, slot: Slot, partition: &Partition) -> PartitionStatus {
        let credit = self.window.credit(slot);
        let in_hand = self.in_hand.filter(|(of, _)| *of == slot).map_or(0, |(_, messages)| messages);
        let in_streak = cx.streak.as_ref().map_or(0, |streak| streak.count_in(self.id, slot));
        let mut counters = partition.counters;
        counters.acks += in_streak;
        PartitionStatus {
            topic: partition.topic().clone(),
            state: self.partition_state(slot, partition),
            broker: partition.link.channel().and_then(|channel| cx.net.broker(channel.connection)).cloned(),
            last_error: partition.link.last_error.clone().filter(|_| !partition.ready),
            permits: credit.balance,
            window: credit.share,
            queued: credit.queued - in_hand,
            queued_bytes: self.queue.lane_bytes(slot),
            unacknowledged: partition.deliveries.unacknowledged() - in_streak,
            counters,
        }
    }

    fn partition_state(&self, slot: Slot, partition: &Partition) -> PartitionState {
        match () {
            _ if partition.end.counted => PartitionState::AtEnd,
            _ if partition.cursor.seek.is_some() => PartitionState::Seeking,
            _ if !partition.ready => PartitionState::Attaching,
            _ if partition.standby => PartitionState::Standby,
            _ if self.paused => PartitionState::Paused,
            _ if self.queue.is_held_back(slot) => PartitionState::HeldBack,
            // Past its end it gets no credit, however empty its queue is.
            _ if self.window.credit(slot).balance <= 0 && !partition.end.is_passed() => {
                PartitionState::QueueFull
            }
            _ => PartitionState::Receiving,
        }
    }

    pub fn inspect(&mut self, cx: &mut Context, operation: OperationId) -> Result<(), Error> {
        let attached = |(_, partition): (Slot, &Partition)| {
            let not_attached =
                || Error::new(ErrorCode::BrokerUnavailable, format!("not attached to {}", partition.topic()));
            Ok((partition.topic().clone(), partition.link.channel().ok_or_else(not_attached)?))
        };
        let channels = self.partitions.iter().map(attached).collect::<Result<Vec<_>, Error>>()?;
        let owner = Owner { consumer: self.id, part: Part::Inspection };
        let mut inspection = Inspection { operation, views: Vec::new(), requests: BTreeMap::new() };
        for (at, (topic, channel)) in channels.into_iter().enumerate() {
            let (connection, consumer_id) = (channel.connection, channel.link.0);
            let stats = cx
                .net
                .request(owner, connection, |request_id| wire::ConsumerStats { request_id, consumer_id });
            let ask_last = |request_id| wire::GetLastMessageId { request_id, consumer_id };
            let last = topic.is_persistent().then(|| cx.net.request(owner, connection, ask_last));
            inspection.requests.extend(last.into_iter().chain([stats]).map(|request| (request, at)));
            inspection.views.push(BrokerView {
                topic,
                last_message_id: None,
                backlog: 0,
                permits: 0,
                unacknowledged: 0,
                blocked: false,
            });
        }
        self.inspections.push(inspection);
        self.finish_inspection(cx, self.inspections.len() - 1, None);
        Ok(())
    }

    pub(in crate::consumer) fn handle_inspection_reply(
        &mut self,
        cx: &mut Context,
        request: RequestId,
        reply: Result<Command, Error>,
    ) {
        let mut inspections = self.inspections.iter_mut().enumerate();
        let found =
            inspections.find_map(|(at, it)| Some((at, it.views.get_mut(it.requests.remove(&request)?)?)));
        let Some((at, view)) = found else { return };
        let failure = match reply {
            Ok(Command::ConsumerStatsResponse(stats)) => {
                (view.backlog, view.permits) = (stats.msg_backlog(), stats.available_permits() as i64);
                (view.unacknowledged, view.blocked) =
                    (stats.unacked_messages(), stats.blocked_consumer_on_unacked_msgs());
                None
            }
            Ok(Command::GetLastMessageIdResponse(wire::GetLastMessageIdResponse {
                last_message_id, ..
            })) => {
                let partition = view.topic.partition_index().map(|index| index as i32);
                let exists = Position::from_wire(&last_message_id).entry >= 0;
                view.last_message_id = exists
                    .then(|| MessageId::from_wire(&wire::MessageIdData { partition, ..last_message_id }));
                None
            }
            Ok(other) => Some(Error::unexpected(&other)),
            Err(cause) => Some(cause.context(&view.topic)),
        };
        self.finish_inspection(cx, at, failure);
    }

    pub(super) fn abandon_inspections(&mut self, cx: &mut Context, cause: &Error) {
        while !self.inspections.is_empty() {
            self.finish_inspection(cx, 0, Some(cause.clone()));
        }
    }

    /// Only if it has failed or has all its answers.
    fn finish_inspection(&mut self, cx: &mut Context, at: usize, failure: Option<Error>) {
        if failure.is_some() || self.inspections[at].requests.is_empty() {
            let Inspection { operation, views, requests } = self.inspections.swap_remove(at);
            requests.into_keys().for_each(|request| cx.net.cancel(request));
            cx.events.complete(operation, failure.map_or(Ok(Outcome::Inspected { partitions: views }), Err));
        }
    }
}
