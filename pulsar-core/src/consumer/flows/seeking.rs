//! Moves a consumer.
//!
//! Each partition concerned forgets everything at once, so no old message comes out after the call.
//! The seek ends when all of them are attached again at their new place.

use pulsar_proto::TopicName;
use pulsar_proto::wire::Command;

use super::Phase;
use crate::consumer::Consumer;
use crate::consumer::cursor::{Cursor, Seek, SeekStage};
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::{Error, ErrorCode, OperationId, Outcome, Start};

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
        self.seek = Some((operation, slots.clone()));
        cx.timers.set((self.id, Timer::Seek), cx.net.operation_deadline());
        for slot in slots {
            self.flush_acks(cx, slot);
            self.void(cx, slot);
            let Some(partition) = self.partitions.get_mut(slot) else { continue };
            partition.ready = false;
            partition.end.probe.take().inspect(|request| cx.net.cancel(*request));
            partition.end.restart();
            let initial = partition.cursor.resume;
            partition.cursor = Cursor::new(to);
            if self.plan.durable {
                partition.cursor.resume = initial;
            }
            if self.plan.is_reader {
                // Nobody shares its cursor, so a new one at the right place will do.
                self.reattach(cx, slot, false);
            } else {
                partition.cursor.seek = Some(Seek { to: to.clone(), stage: SeekStage::Unsent });
                // An earlier seek that timed out may have kept the partition from attaching.
                self.attach(cx, slot);
                self.get_ready(cx, slot);
            }
            self.review_end(cx, slot);
        }
        self.check_seek_done(cx);
        Ok(())
    }

    fn partitions_to_move(&self, topic: Option<&TopicName>, to: &Start) -> Result<Vec<Slot>, Error> {
        let refuse = |code, message: String| Err(Error::new(code, message));
        match self.phase {
            Phase::Running if self.seek.is_none() => {}
            Phase::Running | Phase::Subscribing(_) => {
                return Err(Error::new(ErrorCode::NotAllowed, "a subscribe or another seek is under way")
                    .with_retryable(true));
            }
            _ => return Err(Error::closed()),
        }
        let named = self.partitions.iter().filter(|(_, partition)| match topic {
            Some(topic) => *topic == partition.base || topic == partition.topic(),
            None => !partition.is_retry,
        });
        let chosen: Vec<_> =
            named.filter(|(_, it)| to.id().is_none_or(|id| id.partition() == it.origin.partition)).collect();
        if let Some((_, lossy)) = chosen.iter().find(|(_, partition)| !partition.is_persistent) {
            return refuse(
                ErrorCode::Unsupported,
                format!("{} is non-persistent, and has no history to seek in", lossy.topic()),
            );
        }
        match (chosen.len(), to.id(), topic) {
            (0, Some(id), _) => refuse(
                ErrorCode::InvalidMessageId,
                format!("the id {id} belongs to no partition that is consumed"),
            ),
            (2.., Some(id), _) => refuse(
                ErrorCode::InvalidMessageId,
                format!("the id {id} fits several topics; name its topic"),
            ),
            (0, None, Some(topic)) => refuse(ErrorCode::InvalidTopic, format!("{topic} is not consumed")),
            _ => Ok(chosen.into_iter().map(|(slot, _)| slot).collect()),
        }
    }

    pub(super) fn send_seek(&mut self, cx: &mut Context, slot: Slot) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let unsent = partition.cursor.seek.as_mut().filter(|seek| seek.stage == SeekStage::Unsent);
        if let Some((seek, channel)) = unsent.zip(partition.link.channel()) {
            let request = cx
                .net
                .request(partition.link.owner, channel.connection, |id| seek.command(channel.link.0, id));
            seek.stage = SeekStage::Sent(request);
        }
    }

    pub(super) fn handle_seek_reply(&mut self, cx: &mut Context, slot: Slot, reply: Result<Command, Error>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let Some(seek) = &mut partition.cursor.seek else { return };
        match reply {
            Ok(_) => {
                seek.stage = SeekStage::Moved;
                self.reattach(cx, slot, false);
            }
            Err(cause) if cause.is_retryable() && !self.plan.is_reader => {
                seek.stage = SeekStage::Unsent;
                partition.link.close(&mut cx.net);
                partition.link.last_error = Some(cause);
                let retry_time = cx.net.retry_time(&mut partition.cursor.seek_failures);
                cx.timers.set((self.id, Timer::Attach(slot)), retry_time);
                self.leave_attachment(cx, slot, false);
            }
            Err(cause) if self.plan.durable => {
                let cause = cause.context(format_args!("cannot seek on {}", partition.topic()));
                self.abandon_seek(cx, &cause);
            }
            // A non-durable subscription gets there by its start id, or by passing over what is too old.
            Err(_) => {
                partition.cursor.seek = None;
                self.reattach(cx, slot, false);
            }
        }
    }

    pub(super) fn check_seek_done(&mut self, cx: &mut Context) {
        let Some((operation, moving)) = &mut self.seek else { return };
        while moving
            .last()
            .is_some_and(|slot| self.partitions.get(*slot).is_none_or(|partition| partition.ready))
        {
            moving.pop();
        }
        if moving.is_empty() {
            cx.events.complete(*operation, Ok(Outcome::Done));
            cx.timers.cancel((self.id, Timer::Seek));
            self.seek = None;
            self.wake_receiver(cx);
        }
    }

    pub(in crate::consumer) fn handle_seek_deadline(&mut self, cx: &mut Context) {
        let context = format!("the seek did not finish in {:?}", cx.net.config.operation_timeout);
        self.abandon_seek(cx, &self.last_cause(cx).context(context));
    }

    /// Partitions that the broker has not moved go on from wherever their cursors are.
    pub(super) fn abandon_seek(&mut self, cx: &mut Context, cause: &Error) {
        let Some((operation, moving)) = self.seek.take() else { return };
        cx.events.complete(operation, Err(cause.clone()));
        cx.timers.cancel((self.id, Timer::Seek));
        for slot in moving.into_iter().filter(|_| self.plan.durable).collect::<Vec<_>>() {
            let Some(partition) = self.partitions.get_mut(slot) else { continue };
            if partition.cursor.seek.take_if(|seek| seek.stage != SeekStage::Moved).is_some() {
                partition.cursor.forget_target();
                self.reattach(cx, slot, false);
            }
        }
    }
}
