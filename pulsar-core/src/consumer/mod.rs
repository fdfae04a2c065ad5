//! One consumer: a set of partitions behind one queue and one window.
//!
//! A command or a signal only changes state. The engine then calls [`Consumer::reconcile`], which works out what
//! is owed. The files are listed from the bottom up: each calls only those before it.

mod chunks;
mod queue;
mod schemas;
mod window;

mod commons;

mod partition;

mod table;

mod inspect;
mod status;

mod confirming;
mod membership;
mod seeking;

mod dead_letter;

mod life;

mod reconcile;

mod receiving;
mod settling;
mod signals;

use std::collections::VecDeque;

use self::commons::Commons;
use self::confirming::Confirmation;
use self::dead_letter::Forwarding;
use self::inspect::Inspections;
use self::membership::FirstSubscribe;
pub(crate) use self::queue::Pin;
use self::table::Partitions;
use crate::config::Plan;
use crate::context::{Context, Timer};
use crate::discovery::Discovery;
use crate::ids::Slot;
use crate::net::Part;
use crate::{ConsumerId, Counters, Opened, OperationId, PartitionStatus};

#[derive(Debug)]
pub(crate) struct Consumer {
    /// The entry that [`Engine::poll_message`](crate::Engine::poll_message) is walking.
    pub walk: Opened,
    commons: Commons,
    partitions: Partitions,
    discovery: Discovery,
    first_subscribe: FirstSubscribe,
    /// Of partitions that are gone.
    retired: Counters,
    /// Those that a close or a fatal error took down, as they were last.
    departed: Vec<PartitionStatus>,
    /// In the order of their rounds and deadlines.
    confirmations: VecDeque<Confirmation>,
    forwarding: Forwarding,
    inspections: Inspections,
    /// The seek under way, and the partitions that it may still be waiting for.
    seek: Option<(OperationId, Vec<Slot>)>,
    /// Entries that a receiver opened and did not finish.
    put_back: VecDeque<Opened>,
    /// The rest of the last batch handed out. It counts as queued until the application is back for more.
    in_hand: Option<(Slot, u64)>,
    last_poll: LastPoll,
    /// Whether a close or a fatal error came before the configured end.
    left_short_of_end: bool,
}

/// What the application's last poll found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LastPoll {
    /// An entry, or it has been told since that there is something to find.
    Found,
    Nothing,
    End,
}

impl Consumer {
    pub fn new(cx: &mut Context, id: ConsumerId, plan: Plan, operation: OperationId) -> Self {
        let commons = Commons::new(cx, id, plan, operation);
        let mut discovery = Discovery::new(commons.owner(Part::Discovery), &commons.plan);
        discovery.advance(&mut cx.net, &commons.plan);
        cx.wake_by(id, Timer::Discovery, discovery.next_deadline());
        cx.wake_by(id, Timer::Phase, cx.now() + commons.subscribe_timeout(cx));
        Self {
            walk: Opened::default(),
            commons,
            partitions: Partitions::default(),
            discovery,
            first_subscribe: FirstSubscribe::default(),
            retired: Counters::default(),
            departed: Vec::new(),
            confirmations: VecDeque::new(),
            forwarding: Forwarding::default(),
            inspections: Inspections::default(),
            seek: None,
            put_back: VecDeque::new(),
            in_hand: None,
            last_poll: LastPoll::Nothing,
            left_short_of_end: false,
        }
    }

    #[inline]
    pub fn plan(&self) -> &Plan {
        &self.commons.plan
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.commons.is_open()
    }
}
