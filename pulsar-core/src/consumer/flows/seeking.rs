//! Moves a consumer.
//!
//! Each partition concerned forgets everything at once, so no old message comes out after the call.
//! The seek ends when all of them are attached again at their new place.
//!
//! A broker takes any id or time, and one that is mistyped would drop the subscription's backlog. So a durable
//! subscription moves only to an id that a scout has found in its topic.

use std::time::Duration;

use pulsar_proto::wire::Command;
use pulsar_proto::{MessageId, Position, TopicName};

use super::Phase;
use crate::config::Plan;
use crate::consumer::Consumer;
use crate::consumer::cursor::{Cursor, Destination, Seek, SeekStage, names_entry};
use crate::consumer::scout::{Errand, Survey};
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
            && self.plan.durable
            && time > (cx.now() + CLOCK_SKEW).epoch_millis()
        {
            let message = format!(
                "the time to seek to lies {} s in the future; to drop the whole backlog, seek to the latest message",
                (time - cx.now().epoch_millis()) / 1000
            );
            return Err(Error::new(ErrorCode::InvalidConfig, message));
        }
        self.seek = Some((operation, slots.clone()));
        cx.timers.set((self.id, Timer::Seek), cx.net.operation_deadline());
        for slot in slots {
            self.move_partition(cx, slot, to);
        }
        self.check_seek_done(cx);
        Ok(())
    }

    fn move_partition(&mut self, cx: &mut Context, slot: Slot, to: &Start) {
        self.flush_acks(cx, slot);
        self.void(cx, slot);
        self.recall_scout(cx, slot);
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        partition.ready = false;
        for request in partition.probe.reset() {
            cx.net.cancel(request);
        }
        partition.end.restart();
        let old = std::mem::replace(&mut partition.cursor, Cursor::new(to));
        if self.plan.durable {
            partition.cursor.resume = old.resume;
            partition.cursor.landmark = old.landmark;
        }
        if self.plan.is_reader {
            // Nobody shares its cursor, so a new one at the right place will do.
            self.reattach(cx, slot, false);
        } else {
            let needs_check = self.plan.durable && to.id().is_some_and(names_entry);
            let stage = if needs_check { SeekStage::Unchecked } else { SeekStage::Unsent };
            partition.cursor.seek = Some(Seek::new(to, stage));
            self.look_for_seek_target(cx, slot);
            // An earlier seek that timed out may have kept the partition from attaching.
            self.attach(cx, slot);
            self.get_ready(cx, slot);
        }
        self.review_end(cx, slot);
    }

    pub(in crate::consumer) fn look_for_seek_target(&mut self, cx: &mut Context, slot: Slot) {
        let seek = self.partitions.get(slot).and_then(|partition| partition.cursor.seek.as_ref());
        if let Some(id) = seek.filter(|seek| seek.stage == SeekStage::Unchecked).and_then(|seek| seek.to.id())
        {
            let errand = Errand::SeekTarget { position: id.first_position(), compacted: self.plan.compacted };
            self.send_scout(cx, slot, errand);
        }
    }

    pub(super) fn handle_seek_target(&mut self, cx: &mut Context, slot: Slot, result: Result<Survey, Error>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let Some(seek) = &mut partition.cursor.seek else { return };
        match result.and_then(|survey| exact_destination(&seek.to, &survey, self.plan.max_batch_messages)) {
            Ok(exact) => {
                seek.destination = exact.unwrap_or(seek.destination);
                seek.stage = SeekStage::Unsent;
                self.get_ready(cx, slot);
            }
            Err(cause) if cause.is_retryable() => {
                partition.link.last_error = Some(cause);
                let retry_time = cx.net.retry_time(&mut partition.cursor.seek_failures);
                cx.wake_by(self.id, Timer::SeekTarget(slot), retry_time);
            }
            Err(cause) => {
                let cause = cause.context(format_args!("cannot seek on {}", partition.topic()));
                self.abandon_seek(cx, &cause);
            }
        }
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
        let mut chosen: Vec<_> = named.collect();
        if let Some(id) = to.id() {
            Plan::check_id_range(id)?;
            chosen.retain(|(_, it)| self.plan.id_fits(id, it.topic()));
            // Among several topics, an id that this client printed is for one that has its very partition.
            if chosen.iter().any(|(_, it)| it.origin.partition == id.partition()) {
                chosen.retain(|(_, it)| it.origin.partition == id.partition());
            }
        }
        if let Some((_, lossy)) = chosen.iter().find(|(_, partition)| !partition.is_persistent) {
            return refuse(
                ErrorCode::Unsupported,
                format!("{} is non-persistent, and has no history to seek in", lossy.topic()),
            );
        }
        match (chosen.len(), to.id(), topic) {
            (0, Some(id), _) => refuse(
                ErrorCode::InvalidMessageId,
                format!("the id {id} belongs to no partition that is consumed{}", Plan::id_advice(id)),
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
                self.recall_scout(cx, slot);
                self.reattach(cx, slot, false);
            }
        }
    }
}

/// Where the cursor has to go so that all before the target is settled, if that is not to the target's first
/// entry. An error says why it must not move.
fn exact_destination(
    to: &Start,
    survey: &Survey,
    max_batch_messages: u32,
) -> Result<Option<Destination>, Error> {
    let (Some(id), Some(last)) = (to.id(), survey.last) else { return Ok(None) };
    let refuse = |why: String| Err(Error::new(ErrorCode::InvalidMessageId, format!("the id {id} {why}")));
    let is_after = matches!(to, Start::After(_));
    let Some(first) = survey.first.filter(|_| id.position() <= last) else {
        let last = MessageId::from_parts(last, id.partition(), None, None);
        return refuse(format!("lies beyond the last message, {last}; is it another topic's?"));
    };
    if first.position != id.first_position() {
        // A stored position may outlive its message. All that is left then comes after it.
        let precedes_all = survey.before.is_some_and(|before| before.entry < 0);
        if is_after && precedes_all {
            return Ok(Some(Destination::Entry(Position::EARLIEST)));
        }
        return refuse(
            "is not among its messages: it is another topic's, or its message has been deleted".into(),
        );
    }
    let position = id.position();
    let next_member = match id.batch_index() {
        Some(index) if index >= first.messages => {
            return refuse(format!("lies beyond the {} messages of its entry", first.messages));
        }
        Some(index) => index + u32::from(is_after),
        None if is_after => first.messages,
        None => 0,
    };
    // Between the chunks of one message there may be those of later ones, which must not be passed.
    let last_chunk = Position { entry: first.position.entry + i64::from(first.chunks) - 1, ..first.position };
    let is_interleaved = position != first.position && position != last_chunk;
    Ok(if next_member == 0 || is_interleaved || first.messages > max_batch_messages {
        None
    } else if next_member == first.messages {
        Some(Destination::Entry(position.next()))
    } else {
        Some(Destination::Member { position, index: next_member, batch_size: first.messages })
    })
}
