//! Routes the network's signals and the timers to the parts of a consumer.

use pulsar_proto::Position;

use super::Consumer;
use super::commons::Phase;
use super::partition::{Escalation, Partition};
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::net::{Part, Signal};
use crate::{Error, OperationId};

impl Consumer {
    pub fn handle_signal(&mut self, cx: &mut Context, part: Part, signal: Signal) {
        match (part, signal) {
            (Part::Partition(slot), signal) => {
                let partition = self.partitions.change(slot);
                let escalation =
                    partition.and_then(|it| it.handle_signal(cx, &mut self.commons, signal));
                self.handle_escalation(cx, slot, escalation);
            }
            (Part::Scout(slot), signal) => {
                let partition = self.partitions.change(slot);
                let escalation =
                    partition.and_then(|it| it.handle_scout_signal(cx, &mut self.commons, signal));
                self.handle_escalation(cx, slot, escalation);
            }
            (Part::Discovery, signal) => self.handle_discovery_signal(cx, signal),
            (Part::Producer(producer), signal) => self.handle_producer_signal(cx, producer, signal),
            (Part::Schemas, Signal::Reply(request, reply)) => {
                if let Err(cause) = self
                    .commons
                    .schemas
                    .handle_reply(&mut cx.net, request, reply)
                {
                    cx.events.warn(self.commons.id, cause);
                }
                cx.wake_by(
                    self.commons.id,
                    Timer::Schemas,
                    self.commons.schemas.next_retry,
                );
                self.partitions
                    .change_all(|partition| partition.release_lane(&mut self.commons));
            }
            (Part::Inspection, Signal::Reply(request, reply)) => {
                self.inspections.handle_reply(cx, request, reply)
            }
            (Part::Schemas | Part::Inspection, _) => {}
        }
    }

    pub fn handle_scouted_entry(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        position: Position,
        raw: &[u8],
    ) {
        let partition = self.partitions.change(slot);
        let escalation =
            partition.and_then(|it| it.handle_scouted_entry(cx, &mut self.commons, position, raw));
        self.handle_escalation(cx, slot, escalation);
    }

    pub fn handle_timer(&mut self, cx: &mut Context, timer: Timer) {
        match timer {
            Timer::Phase => self.handle_phase_deadline(cx),
            Timer::Seek => self.handle_seek_deadline(cx),
            Timer::Confirm => self.advance_confirmations(cx),
            Timer::Acks => self.flush_planned_acks(cx),
            Timer::Discovery => {
                self.discovery.advance(&mut cx.net, &self.commons.plan);
                self.watch_discovery(cx);
            }
            Timer::Schemas => {
                self.commons.schemas.handle_retry_time();
                self.partitions
                    .change_all(|partition| partition.release_lane(&mut self.commons));
            }
            Timer::Partition(slot) => {
                if let Some(partition) = self.partitions.change(slot) {
                    partition.handle_timeout(cx, &mut self.commons);
                }
            }
            Timer::Producer(producer) => self.handle_producer_timer(cx, producer),
        }
    }

    pub fn inspect(&mut self, cx: &mut Context, operation: OperationId) -> Result<(), Error> {
        self.inspections.begin(
            cx,
            self.commons.owner(Part::Inspection),
            &self.partitions,
            operation,
        )
    }

    fn handle_discovery_signal(&mut self, cx: &mut Context, signal: Signal) {
        let found = self
            .discovery
            .handle(&mut cx.net, &self.commons.plan, signal);
        self.watch_discovery(cx);
        match found.and_then(|found| {
            found
                .into_iter()
                .try_for_each(|found| self.add_partition(cx, found))
        }) {
            Ok(()) => {}
            Err(cause) if matches!(self.commons.phase, Phase::Running) => {
                cx.events.warn(self.commons.id, cause)
            }
            Err(cause) => self.fail(cx, cause),
        }
    }

    fn watch_discovery(&self, cx: &mut Context) {
        cx.wake_by(
            self.commons.id,
            Timer::Discovery,
            self.discovery.next_deadline(),
        );
    }

    fn handle_escalation(&mut self, cx: &mut Context, slot: Slot, escalation: Option<Escalation>) {
        let (Some(escalation), Some(partition)) = (escalation, self.partitions.get(slot)) else {
            return;
        };
        let topic = partition.topic().clone();
        match escalation {
            Escalation::Fatal(cause) => self.fail(cx, cause),
            Escalation::SeekFailed(cause) => self.abandon_seek(cx, &cause),
            Escalation::Deleted(cause) => {
                self.remove_partition(cx, slot);
                self.discovery
                    .handle_removed(&mut cx.net, &self.commons.plan, &topic);
                self.watch_discovery(cx);
                if self.plan().followed.is_none() && self.partitions.iter().all(Partition::is_retry)
                {
                    self.fail(cx, cause);
                }
            }
            Escalation::Migrated { cluster, lost_seek } => {
                if let Some(cause) = lost_seek {
                    self.abandon_seek(cx, &cause);
                }
                let is_first = self.commons.is_subscribing();
                self.discovery.handle_migrated(
                    &mut cx.net,
                    &self.commons.plan,
                    &topic,
                    &cluster,
                    is_first,
                );
                self.watch_discovery(cx);
            }
            Escalation::Closed(cause) => {
                if cause.is_some()
                    && let Phase::Closing { failure, .. } = &mut self.commons.phase
                {
                    *failure = cause;
                }
                self.retire_partition(cx, slot);
            }
        }
    }
}
