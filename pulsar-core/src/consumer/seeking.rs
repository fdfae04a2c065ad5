//! Moves a consumer. The seek ends when all partitions concerned are attached again at their new place.

use std::time::Duration;

use pulsar_proto::TopicName;

use super::Consumer;
use super::commons::Phase;
use super::partition::Partition;
use crate::config::Plan;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::{Error, ErrorCode, OperationId, Outcome, Start};

/// How far the clock that a seek's time was read from may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

impl Consumer {
    /// With a `topic`, only it or its partitions move.
    pub fn seek(
        &mut self,
        cx: &mut Context,
        operation: OperationId,
        topic: Option<&TopicName>,
        to: &Start,
    ) -> Result<(), Error> {
        let slots = self.partitions_to_move(topic, to)?;
        if let Start::Time(time) = *to
            && self.plan().durable
            && time > (cx.now() + CLOCK_SKEW).epoch_millis()
        {
            let message = format!(
                "the time to seek to lies {} s in the future; to drop the whole backlog, seek to the latest message",
                (time - cx.now().epoch_millis()) / 1000
            );
            return Err(Error::new(ErrorCode::InvalidConfig, message));
        }
        cx.timers
            .set((self.commons.id, Timer::Seek), cx.net.operation_deadline());
        for slot in &slots {
            if let Some(partition) = self.partitions.change(*slot) {
                partition.seek(cx, &mut self.commons, to);
            }
        }
        self.seek = Some((operation, slots));
        Ok(())
    }

    fn partitions_to_move(
        &self,
        topic: Option<&TopicName>,
        to: &Start,
    ) -> Result<Vec<Slot>, Error> {
        let refuse = |code, message: String| Err(Error::new(code, message));
        match self.commons.phase {
            Phase::Running if self.seek.is_none() => {}
            Phase::Running | Phase::Subscribing(_) => {
                return Err(Error::new(
                    ErrorCode::NotAllowed,
                    "a subscribe or another seek is under way",
                )
                .with_retryable(true));
            }
            _ => return Err(Error::closed()),
        }
        let is_named = |partition: &&Partition| {
            topic.map_or(!partition.is_retry(), |topic| partition.is_part_of(topic))
        };
        let mut chosen: Vec<&Partition> = self.partitions.iter().filter(is_named).collect();
        if let Some(id) = to.id() {
            Plan::check_id_range(id)?;
            chosen.retain(|partition| self.plan().id_fits(id, partition.topic()));
            // Among several topics, an id that this client printed is for one that has its very partition.
            let is_exact =
                |partition: &&Partition| partition.topic().partition_index() == id.partition();
            if chosen.iter().any(is_exact) {
                chosen.retain(is_exact);
            }
        }
        if let Some(lossy) = chosen.iter().find(|partition| !partition.is_persistent()) {
            return refuse(
                ErrorCode::Unsupported,
                format!(
                    "{} is non-persistent, and has no history to seek in",
                    lossy.topic()
                ),
            );
        }
        match (chosen.len(), to.id(), topic) {
            (0, Some(id), _) => refuse(
                ErrorCode::InvalidMessageId,
                format!(
                    "the id {id} belongs to no partition that is consumed{}",
                    Plan::id_advice(id)
                ),
            ),
            (2.., Some(id), _) => refuse(
                ErrorCode::InvalidMessageId,
                format!("the id {id} fits several topics; name its topic"),
            ),
            (0, None, Some(topic)) => {
                refuse(ErrorCode::InvalidTopic, format!("{topic} is not consumed"))
            }
            _ => Ok(chosen.into_iter().map(Partition::slot).collect()),
        }
    }

    pub(super) fn advance_seek(&mut self, cx: &mut Context) {
        let Some((operation, moving)) = &mut self.seek else {
            return;
        };
        while moving
            .pop_if(|slot| self.partitions.get(*slot).is_none_or(Partition::is_flowing))
            .is_some()
        {}
        if moving.is_empty() {
            cx.events.complete(*operation, Ok(Outcome::Done));
            cx.timers.cancel((self.commons.id, Timer::Seek));
            self.seek = None;
        }
    }

    pub(super) fn handle_seek_deadline(&mut self, cx: &mut Context) {
        let context = format!(
            "the seek did not finish in {:?}",
            cx.net.config.operation_timeout
        );
        self.abandon_seek(cx, &self.last_cause(cx).context(context));
    }

    pub(super) fn abandon_seek(&mut self, cx: &mut Context, cause: &Error) {
        let Some((operation, moving)) = self.seek.take() else {
            return;
        };
        cx.events.complete(operation, Err(cause.clone()));
        cx.timers.cancel((self.commons.id, Timer::Seek));
        for slot in moving {
            if let Some(partition) = self.partitions.change(slot) {
                partition.abandon_seek(cx, &mut self.commons);
            }
        }
    }
}
