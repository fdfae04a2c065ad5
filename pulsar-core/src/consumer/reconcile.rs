//! Works out what a consumer owes after any change.

use super::commons::Phase;
use super::partition::Partition;
use super::{Consumer, LastPoll};
use crate::Time;
use crate::context::Context;
use crate::invariants::{Checked, ensure};

impl Consumer {
    /// Reconciles each partition that has changed, ends the operations that were waiting for that, and wakes the
    /// application. Calling it again does nothing more.
    #[inline]
    pub fn reconcile(&mut self, cx: &mut Context) {
        loop {
            while let Some(partition) = self.partitions.next_dirty() {
                if partition.reconcile(cx, &mut self.commons) {
                    let slot = partition.slot();
                    self.retire_partition(cx, slot);
                }
            }
            if !matches!(self.commons.phase, Phase::Running)
                || self.seek.is_some()
                || !self.confirmations.is_empty()
            {
                self.advance_operations(cx);
            }
            let has_ended = self.is_at_end();
            if self.commons.concerns_all || has_ended != self.commons.has_ended {
                self.commons.has_ended = has_ended;
                self.commons.concerns_all = false;
                self.partitions.change_all(|_| {});
            }
            if !self.partitions.has_dirty() {
                break;
            }
        }
        if self.last_poll != LastPoll::Found {
            self.wake_receiver(cx);
        }
    }

    #[inline(never)]
    fn advance_operations(&mut self, cx: &mut Context) {
        self.advance_confirmations(cx);
        self.advance_seek(cx);
        if let Phase::Subscribing(operation) = self.commons.phase {
            self.advance_first_subscribe(cx, operation);
        }
        self.advance_close(cx);
    }

    fn wake_receiver(&mut self, cx: &mut Context) {
        let has_news = if self.commons.has_ended {
            self.last_poll == LastPoll::Nothing
        } else {
            self.last_poll = LastPoll::Nothing;
            self.commons.queue.next_turn().is_some()
        };
        if (has_news || !self.put_back.is_empty()) && matches!(self.commons.phase, Phase::Running) {
            self.last_poll = LastPoll::Found;
            cx.events.readable(self.commons.id);
        }
    }

    pub fn check_invariants(&self, now: Time) -> Checked {
        let commons = &self.commons;
        let partitions = || self.partitions.iter();
        ensure(
            !self.partitions.has_dirty() && !commons.concerns_all,
            "every change has been reconciled",
        )?;
        ensure(
            commons.at_end == partitions().filter(|it| it.is_at_end()).count(),
            "the partitions at their end are counted",
        )?;
        commons
            .window
            .check_invariants(partitions().map(Partition::credit))?;
        commons
            .queue
            .check_invariants(partitions().map(Partition::lane))?;
        commons
            .chunk_memory
            .check_invariants(partitions().map(Partition::assembler))?;
        for partition in partitions() {
            partition.check_invariants(commons, self.in_hand_from(partition.slot()), now)?;
        }
        Ok(())
    }
}
