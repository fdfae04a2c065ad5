//! One consumer: a set of partitions behind one queue and one window.
//!
//! Each file beside this one holds a machine that owns one concern. The `flows` join them, one file for each
//! thing that can happen to a consumer.

mod acks;
mod boundary;
mod chunks;
mod cursor;
mod deliveries;
mod discovery;
mod end;
mod flows;
mod gaps;
mod key_hash;
mod letter;
mod partition;
mod position_map;
mod probe;
mod queue;
mod ranges;
mod redelivery;
mod schemas;
mod scout;
mod takeover;
mod window;

use std::collections::VecDeque;
use std::sync::Arc;

use self::chunks::ChunkMemory;
use self::discovery::Discovery;
use self::flows::{Acking, FirstSubscribe, Forwarding, Inspection, Phase, Whereabouts};
use self::partition::Partitions;
pub(crate) use self::queue::Pin;
use self::queue::Queue;
use self::schemas::Schemas;
use self::window::Window;
use crate::config::Plan;
use crate::context::{Context, Timer};
use crate::entry::Rules;
use crate::ids::Slot;
use crate::net::{Owner, Part, Signal};
use crate::{ConsumerId, Opened, OperationId, PartitionStatus, Time};

#[derive(Debug)]
pub(crate) struct Consumer {
    pub plan: Plan,
    /// The entry that [`Engine::poll_message`](crate::Engine::poll_message) is walking.
    pub walk: Opened,
    id: ConsumerId,
    name: String,
    rules: Arc<Rules>,
    phase: Phase,
    began: Time,
    first_subscribe: FirstSubscribe,
    whereabouts: Whereabouts,
    partitions: Partitions,
    /// Those that a close or a fatal error took down, as they were last.
    departed: Vec<PartitionStatus>,
    queue: Queue,
    window: Window,
    chunk_memory: ChunkMemory,
    discovery: Discovery,
    schemas: Schemas,
    acking: Acking,
    forwarding: Forwarding,
    inspections: Vec<Inspection>,
    /// The seek under way, and the partitions that it may still be waiting for.
    seek: Option<(OperationId, Vec<Slot>)>,
    /// Entries that a receiver opened and did not finish.
    put_back: VecDeque<Opened>,
    /// The rest of the last batch handed out. It counts as queued until the application is back for more.
    in_hand: Option<(Slot, u64)>,
    /// Partitions that wanted permits while memory was short.
    withheld: VecDeque<Slot>,
    paused: bool,
    /// Set at the client's memory limit, until the application takes something.
    shed: bool,
    /// Whether the last poll found nothing.
    waiting: bool,
    /// Whether a close or a fatal error came before the configured end.
    left_short_of_end: bool,
}

impl Consumer {
    pub fn new(cx: &mut Context, id: ConsumerId, plan: Plan, operation: OperationId) -> Self {
        let owner = |part| Owner { consumer: id, part };
        let mut consumer = Self {
            walk: Opened::default(),
            id,
            name: plan.consumer_name.clone().unwrap_or_else(|| format!("{:08x}", cx.net.rng.next() as u32)),
            rules: Arc::new(Rules {
                max_size: plan.max_message_size,
                on_damage: plan.on_damage,
                decryptor: plan.decryptor.clone(),
                on_undecryptable: plan.on_undecryptable,
            }),
            phase: Phase::Subscribing(operation),
            began: cx.now(),
            first_subscribe: FirstSubscribe::default(),
            whereabouts: Whereabouts::default(),
            partitions: Partitions::default(),
            departed: Vec::new(),
            queue: Queue::default(),
            window: Window::new(plan.queue_size, plan.memory_budget),
            chunk_memory: ChunkMemory::default(),
            discovery: Discovery::new(owner(Part::Discovery), &plan),
            schemas: Schemas::new(owner(Part::Schemas)),
            acking: Acking::default(),
            forwarding: Forwarding::default(),
            inspections: Vec::new(),
            seek: None,
            put_back: VecDeque::new(),
            in_hand: None,
            withheld: VecDeque::new(),
            paused: plan.paused,
            shed: false,
            waiting: true,
            left_short_of_end: false,
            plan,
        };
        cx.wake_by(id, Timer::Phase, cx.now() + consumer.subscribe_timeout(cx));
        consumer.handle_timer(cx, Timer::Discovery);
        consumer
    }

    pub fn handle_signal(&mut self, cx: &mut Context, part: Part, signal: Signal) {
        match (part, signal) {
            (Part::Partition(slot), signal) => self.handle_partition_signal(cx, slot, signal),
            (Part::Scout(slot), signal) => self.handle_scout_signal(cx, slot, signal),
            (Part::Discovery, signal) => self.handle_discovery_signal(cx, signal),
            (Part::Producer(producer), signal) => self.handle_producer_signal(cx, producer, signal),
            (Part::Schemas, Signal::Reply(request, reply)) => self.handle_schema_reply(cx, request, reply),
            (Part::Inspection, Signal::Reply(request, reply)) => {
                self.handle_inspection_reply(cx, request, reply)
            }
            (Part::Schemas | Part::Inspection, _) => {}
        }
    }

    pub fn handle_timer(&mut self, cx: &mut Context, timer: Timer) {
        match timer {
            Timer::Phase => self.handle_phase_deadline(cx),
            Timer::Seek => self.handle_seek_deadline(cx),
            Timer::Confirm => self.check_confirmations(cx),
            Timer::Acks => self.flush_all_acks(cx),
            Timer::Discovery => {
                self.discovery.advance(&mut cx.net, &self.plan);
                cx.wake_by(self.id, Timer::Discovery, self.discovery.next_deadline());
            }
            Timer::Schemas => {
                self.schemas.handle_retry_time();
                self.release_lanes(cx);
            }
            Timer::SeekTarget(slot) => self.look_for_seek_target(cx, slot),
            Timer::Attach(slot) => self.attach(cx, slot),
            Timer::Redelivery(slot) => self.run_redelivery(cx, slot),
            Timer::Chunks(slot) => self.expire_chunks(cx, slot),
            Timer::Close(slot) => self.advance_close(cx, slot),
            Timer::Recount(slot) => self.ask_for_recount(cx, slot),
            Timer::Takeover(slot) => self.check_takeover(cx, slot),
            Timer::End(slot) => self.probe_end(cx, slot),
            Timer::HeldBack(slot) => self.release_lane(cx, slot),
            Timer::Producer(producer) => self.handle_producer_timer(cx, producer),
        }
    }
}
