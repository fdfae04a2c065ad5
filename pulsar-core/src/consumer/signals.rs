//! Routes the network's signals and the timers to the parts of a consumer.

use super::Consumer;
use super::partition::Partition;
use crate::context::{Context, Timer};
use crate::entry::Arrival;
use crate::ids::Slot;
use crate::net::{Agent, Part, Signal};

impl Consumer {
    pub fn handle_signal(&mut self, cx: &mut Context, part: Part, signal: Signal) {
        match (part, signal) {
            (Part::Partition(slot), signal) => {
                if let Some(partition) = self.partitions.change(slot) {
                    partition.handle_signal(cx, &mut self.commons, signal);
                }
            }
            (Part::Scout(slot), signal) => {
                if let Some(partition) = self.partitions.change(slot) {
                    partition.handle_scout_signal(cx, &mut self.commons, signal);
                }
            }
            (Part::Discovery(agent), signal) => self.handle_discovery_signal(cx, agent, signal),
            (Part::Producer(id, slot), signal) => {
                let copier = &mut self.commons.forwarding.copier;
                copier.handle_signal(&mut cx.net, id, slot, signal);
                self.follow_copies(cx);
            }
            (Part::Schemas, Signal::Reply(request, reply)) => {
                let schemas = &mut self.commons.schemas;
                if let Some(cause) = schemas.handle_reply(&mut cx.net, request, reply) {
                    cx.events.warn(self.id, cause);
                }
                self.partitions.change_all(Partition::release_lane);
            }
            _ => {}
        }
    }

    pub fn handle_scouted(&mut self, cx: &mut Context, slot: Slot, arrival: Arrival) {
        if let Some(partition) = self.partitions.change(slot) {
            partition.handle_scouted(cx, &mut self.commons, arrival);
        }
    }

    pub fn handle_timer(&mut self, cx: &mut Context, timer: Timer) {
        match timer {
            Timer::Phase => self.handle_phase_deadline(cx),
            Timer::Seek => self.handle_seek_deadline(cx),
            Timer::Confirm => self.advance_confirmations(cx),
            Timer::Acks => self.flush_planned_acks(cx),
            Timer::Discovery => {
                self.discovery.advance(&mut cx.net, &self.plan);
                self.follow_discovery(cx);
            }
            Timer::Partition(slot) => {
                if let Some(partition) = self.partitions.change(slot) {
                    partition.handle_timeout(cx, &mut self.commons);
                }
            }
            Timer::Copies => {
                self.commons.forwarding.copier.handle_timeout(&mut cx.net);
                self.follow_copies(cx);
            }
        }
    }

    fn handle_discovery_signal(&mut self, cx: &mut Context, agent: Agent, signal: Signal) {
        let (net, plan) = (&mut cx.net, &self.plan);
        let found = self.discovery.handle(net, plan, agent, signal);
        let add = |found| self.add_partition(cx, found);
        match found.and_then(|found| found.into_iter().try_for_each(add)) {
            Ok(()) => {}
            Err(cause) if self.commons.is_running() => cx.events.warn(self.id, cause),
            Err(cause) => self.fail(cx, cause),
        }
        self.follow_discovery(cx);
    }
}
