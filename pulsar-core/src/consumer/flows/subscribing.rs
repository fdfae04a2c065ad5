//! The first subscribe, which ends once every partition has been attached.
//!
//! A broker that is asked for a thousand cold topics loads them side by side, and answers for nearly all at the
//! very end. Asked for a few at a time it answers steadily, so the timeout can count from the last progress.

use std::collections::VecDeque;
use std::time::Duration;

use super::Phase;
use crate::Outcome;
use crate::consumer::Consumer;
use crate::context::{Context, Timer};
use crate::ids::Slot;

const ATTACHED_AT_ONCE: usize = 100;

#[derive(Debug, Default)]
pub(in crate::consumer) struct FirstSubscribe {
    /// Partitions whose turn to attach has not come.
    pub waiting: VecDeque<Slot>,
    /// The most names resolved and partitions attached so far. Topics that come and go add nothing to it.
    progress: usize,
}

impl Consumer {
    pub(in crate::consumer) fn subscribe_timeout(&self, cx: &Context) -> Duration {
        self.plan.subscribe_timeout.unwrap_or(cx.net.config.operation_timeout)
    }

    pub(super) fn check_subscribed(&mut self, cx: &mut Context) {
        let Phase::Subscribing(operation) = self.phase else { return };
        self.attach_waiting(cx);
        let progress = self.discovery.resolved() + self.partitions.once_ready;
        if self.partitions.once_ready == self.partitions.len() && self.discovery.is_resolved() {
            self.phase = Phase::Running;
            cx.timers.cancel((self.id, Timer::Phase));
            cx.events.complete(operation, Ok(Outcome::Done));
            self.wake_receiver(cx);
        } else if progress > self.first_subscribe.progress {
            self.first_subscribe.progress = progress;
            cx.timers.set((self.id, Timer::Phase), cx.now() + self.subscribe_timeout(cx));
        }
    }

    /// Attaches as many of the waiting partitions as there is room for, or all once the first subscribe is over.
    pub(super) fn attach_waiting(&mut self, cx: &mut Context) {
        let is_paced = matches!(self.phase, Phase::Subscribing(_));
        let unattached = self.partitions.len() - self.partitions.once_ready;
        while !is_paced || unattached - self.first_subscribe.waiting.len() < ATTACHED_AT_ONCE {
            let Some(slot) = self.first_subscribe.waiting.pop_front() else { return };
            self.attach(cx, slot);
        }
    }
}
