//! Keeps a consumer's partitions in line with the segments that it is to have, and each key in order across them.
//!
//! A partition knows nothing of segments. It can only be told to wait for its turn, or to leave.

use super::Consumer;
use super::partition::Partition;
use crate::Error;
use crate::context::{Context, Timer};

impl Consumer {
    /// Call whenever discovery has acted, or has been told something. Calling it again does nothing more.
    pub(super) fn follow_discovery(&mut self, cx: &mut Context) {
        while self.is_open()
            && let Some(number) = self.discovery.scalables.take_changed()
        {
            if let Err(cause) = self.align_topic(cx, number) {
                self.fail(cx, cause);
            }
        }
        cx.wake_by(self.id, Timer::Discovery, self.discovery.next_deadline());
    }

    /// Whether it has lost the last of its topics.
    pub(super) fn has_no_topic(&self) -> bool {
        let has_own_scalable = self.discovery.scalables.has_whole_topic();
        let has_own_partition = self.partitions.iter().any(|it| !it.is_retry());
        self.plan.followed.is_none() && !has_own_scalable && !has_own_partition
    }

    fn align_topic(&mut self, cx: &mut Context, number: u32) -> Result<(), Error> {
        let Some(topic) = self.discovery.scalables.get(number) else {
            return Ok(());
        };
        if let Some(cause) = topic.deletion().filter(|_| self.has_no_topic()) {
            return Err(cause.clone());
        }
        topic.check(&self.plan)?;
        let is_assigned = topic.is_assigned(&self.plan);
        // What is assigned may be held by another consumer for a while, which must not hold up the subscribe.
        let is_due = !is_assigned || !self.commons.is_subscribing();
        let Some(wanted) = topic.wanted(&self.plan).filter(|_| is_due) else {
            return Ok(());
        };
        // A segment that the broker has deleted tells so itself, unless all of it has been read.
        let is_unwanted = |own: &&Partition| match wanted.iter().find(|it| it.topic == *own.topic())
        {
            Some(found) => is_assigned && !own.has_role(found.role.as_ref()),
            None => is_assigned || own.is_at_end(),
        };
        let unwanted = self.partitions.of_topic(&topic.name).filter(is_unwanted);
        let slots = Vec::from_iter(unwanted.map(Partition::slot));
        self.partitions.change_each(&slots, Partition::leave);
        for found in wanted {
            self.add_partition(cx, found)?;
        }
        let partitions = &self.partitions;
        let is_unfinished = |name: &_| partitions.named(name).is_some_and(|it| !it.is_at_end());
        let topic = self.discovery.scalables.get(number);
        for (name, turn) in topic.map_or(Vec::new(), |it| it.turns(&self.plan, is_unfinished)) {
            if let Some(partition) = self.partitions.change_named(&name) {
                partition.set_turn(turn);
            }
        }
        Ok(())
    }
}
