//! What a consumer's partitions have in common. Each call to a partition lends it this.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::chunks::ChunkMemory;
use super::queue::Queue;
use super::schemas::Schemas;
use super::window::Window;
use crate::config::Plan;
use crate::context::Context;
use crate::entry::Rules;
use crate::ids::{Generation, Slot};
use crate::net::{Owner, Part};
use crate::{ConsumerId, Error, OperationId, Time};

#[derive(Debug)]
pub(super) struct Commons {
    pub id: ConsumerId,
    pub name: String,
    pub plan: Plan,
    pub rules: Arc<Rules>,
    pub began: Time,
    pub phase: Phase,
    pub paused: bool,
    /// Set at the client's memory limit, until the application takes something.
    pub shed: bool,
    /// Whether the whole consumer was at its end when it was last reconciled.
    pub has_ended: bool,
    /// Set by a change that every partition has to be reconciled with.
    pub concerns_all: bool,
    /// How many partitions have reached their end.
    pub at_end: usize,
    /// How many partitions have ever had messages flow.
    pub once_ready: usize,
    pub window: Window,
    pub queue: Queue,
    pub chunk_memory: ChunkMemory,
    /// Partitions that wanted permits while memory was short.
    pub withheld: VecDeque<Slot>,
    pub round: Round,
    /// Partitions whose acks go out with the next group.
    pub awaiting_flush: Vec<Slot>,
    pub last_flush: Time,
    /// The partition that each dead letter or retry on its way came from.
    pub copies: BTreeMap<CopyNumber, Slot>,
    pub next_copy: CopyNumber,
    /// The memory that those copies take.
    pub copied_bytes: usize,
    pub schemas: Schemas,
    pub whereabouts: Whereabouts,
    last_generation: u32,
}

#[derive(Debug)]
pub(super) enum Phase {
    Subscribing(OperationId),
    Running,
    /// The error has yet to be handed out.
    Failed(Error),
    Closing {
        operations: Vec<OperationId>,
        unsubscribe: bool,
        failure: Option<Error>,
    },
    Closed,
}

/// Counts the application's requests for confirmation. Each waits for the acks of its own and earlier rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Round(pub u64);

/// Counts the copies that go to dead-letter and retry topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CopyNumber(pub u64);

/// What a reader with an end has learnt about migrations.
#[derive(Debug, Default)]
pub(super) struct Whereabouts {
    /// The namespaces and topics that were not found to have migrated.
    pub stayed: BTreeSet<String>,
    /// The partition whose scout is asking on behalf of its namespace.
    pub asking: Option<Slot>,
}

impl Commons {
    pub fn new(cx: &mut Context, id: ConsumerId, plan: Plan, operation: OperationId) -> Self {
        Self {
            id,
            name: plan
                .consumer_name
                .clone()
                .unwrap_or_else(|| format!("{:08x}", cx.net.rng.next() as u32)),
            rules: Arc::new(Rules {
                max_size: plan.max_message_size,
                on_damage: plan.on_damage,
                decryptor: plan.decryptor.clone(),
                on_undecryptable: plan.on_undecryptable,
            }),
            began: cx.now(),
            phase: Phase::Subscribing(operation),
            paused: plan.paused,
            shed: false,
            has_ended: false,
            concerns_all: false,
            at_end: 0,
            once_ready: 0,
            window: Window::new(plan.queue_size, plan.memory_budget),
            queue: Queue::default(),
            chunk_memory: ChunkMemory::default(),
            withheld: VecDeque::new(),
            round: Round::default(),
            awaiting_flush: Vec::new(),
            last_flush: Time::default(),
            copies: BTreeMap::new(),
            next_copy: CopyNumber::default(),
            copied_bytes: 0,
            schemas: Schemas::new(Owner {
                consumer: id,
                part: Part::Schemas,
            }),
            whereabouts: Whereabouts::default(),
            last_generation: 0,
            plan,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Subscribing(_) | Phase::Running)
    }

    pub fn is_subscribing(&self) -> bool {
        matches!(self.phase, Phase::Subscribing(_))
    }

    pub fn subscribe_timeout(&self, cx: &Context) -> Duration {
        self.plan
            .subscribe_timeout
            .unwrap_or(cx.net.config.operation_timeout)
    }

    pub fn owner(&self, part: Part) -> Owner {
        Owner {
            consumer: self.id,
            part,
        }
    }

    /// An application with nothing to take has room, even if lanes that are held back fill the budget.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.queue.next_turn().is_none() || !self.is_short_of_memory()
    }

    #[inline]
    pub fn is_short_of_memory(&self) -> bool {
        self.shed || self.queue.bytes() >= self.plan.memory_budget
    }

    pub fn next_generation(&mut self) -> Generation {
        self.last_generation = self.last_generation.wrapping_add(1);
        Generation(self.last_generation)
    }

    /// A message could not be moved, so the close fails. Deleting the subscription would lose that message.
    pub fn spoil_close(&mut self, cause: Error) {
        if let Phase::Closing {
            unsubscribe,
            failure,
            ..
        } = &mut self.phase
        {
            failure.get_or_insert(if *unsubscribe {
                cause.context("cannot unsubscribe")
            } else {
                cause
            });
            self.concerns_all |= *unsubscribe;
            *unsubscribe = false;
        }
    }
}
