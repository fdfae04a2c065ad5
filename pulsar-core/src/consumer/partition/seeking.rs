//! Moves a partition. It forgets everything at once, so no old message comes out after the call.
//!
//! A broker takes any id or time, and one that is mistyped would drop the subscription's backlog. So a durable
//! subscription moves only to an id that a scout has found in its topic.

use pulsar_proto::wire::Command;
use pulsar_proto::{MessageId, Position};

use super::cursor::{Cursor, Destination, Seek, SeekStage, names_entry};
use super::scout::{Errand, Survey};
use super::{Attachment, Escalation, Partition};
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::{Error, ErrorCode, Start};

impl Partition {
    pub fn seek(&mut self, cx: &mut Context, commons: &mut Commons, to: &Start) {
        self.flush_acks(cx);
        self.origin.withdraw();
        self.forget_messages(cx, commons);
        self.recall_scout(cx, commons);
        if self.is_flowing() {
            self.attachment = Attachment::Positioning;
        }
        for request in self.probe.reset() {
            cx.net.cancel(request);
        }
        self.end.restart();
        let old = std::mem::replace(&mut self.cursor, Cursor::new(to));
        if commons.plan.durable {
            self.cursor.resume = old.resume;
            self.cursor.landmark = old.landmark;
        }
        if commons.plan.is_reader {
            // Nobody shares its cursor, so a new one at the right place will do.
            return self.reattach(cx, commons, false);
        }
        let needs_check = commons.plan.durable && to.id().is_some_and(names_entry);
        let stage = if needs_check {
            SeekStage::Unchecked
        } else {
            SeekStage::Unsent
        };
        self.cursor.seek = Some(Seek::new(to, stage));
        self.look_for_seek_target(cx, commons);
        self.attach_now(cx.now());
    }

    /// Unless the broker has moved it, a durable subscription goes on from wherever its cursor is.
    pub fn abandon_seek(&mut self, cx: &mut Context, commons: &mut Commons) {
        if commons.plan.durable
            && self
                .cursor
                .seek
                .take_if(|seek| seek.stage != SeekStage::Moved)
                .is_some()
        {
            self.cursor.forget_target();
            self.recall_scout(cx, commons);
            self.reattach(cx, commons, false);
        }
    }

    pub(super) fn look_for_seek_target(&mut self, cx: &mut Context, commons: &mut Commons) {
        if let Some(seek) = &self.cursor.seek
            && seek.stage == SeekStage::Unchecked
            && let Some(id) = seek.to.id()
        {
            let errand = Errand::SeekTarget {
                position: id.first_position(),
                compacted: commons.plan.compacted,
            };
            self.send_scout(cx, commons, errand);
        }
    }

    pub(super) fn handle_seek_target(
        &mut self,
        cx: &mut Context,
        commons: &Commons,
        result: Result<Survey, Error>,
    ) -> Option<Escalation> {
        let seek = self.cursor.seek.as_mut()?;
        match result.and_then(|survey| {
            exact_destination(&seek.to, &survey, commons.plan.max_batch_messages)
        }) {
            Ok(exact) => {
                seek.destination = exact.unwrap_or(seek.destination);
                seek.stage = SeekStage::Unsent;
            }
            Err(cause) if cause.is_retryable() => {
                self.link.last_error = Some(cause);
                self.cursor.look_again_at = Some(cx.net.retry_time(&mut self.cursor.seek_failures));
            }
            Err(cause) => return Some(self.seek_failed(cause)),
        }
        None
    }

    pub(super) fn send_seek(&mut self, cx: &mut Context) {
        if let Some(seek) = &mut self.cursor.seek
            && seek.stage == SeekStage::Unsent
            && let Some(channel) = self.link.channel()
        {
            let request = cx.net.request(self.link.owner, channel.connection, |id| {
                seek.command(channel.link.0, id)
            });
            seek.stage = SeekStage::Sent(request);
        }
    }

    pub(super) fn handle_seek_reply(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        reply: Result<Command, Error>,
    ) -> Option<Escalation> {
        let seek = self.cursor.seek.as_mut()?;
        match reply {
            Ok(_) => {
                seek.stage = SeekStage::Moved;
                self.reattach(cx, commons, false);
            }
            Err(cause) if cause.is_retryable() && !commons.plan.is_reader => {
                seek.stage = SeekStage::Unsent;
                self.link.close(&mut cx.net);
                self.link.last_error = Some(cause);
                let retry_time = cx.net.retry_time(&mut self.cursor.seek_failures);
                self.leave_attachment(cx, commons, Some(retry_time), false);
            }
            Err(cause) if commons.plan.durable => return Some(self.seek_failed(cause)),
            // A non-durable subscription gets there by its start id, or by passing over what is too old.
            Err(_) => {
                self.cursor.seek = None;
                self.reattach(cx, commons, false);
            }
        }
        None
    }

    fn seek_failed(&self, cause: Error) -> Escalation {
        Escalation::SeekFailed(cause.context(format_args!("cannot seek on {}", self.topic())))
    }
}

/// Where the cursor has to go so that all before the target is settled, if that is not to the target's first
/// entry. An error says why it must not move.
fn exact_destination(
    to: &Start,
    survey: &Survey,
    max_batch_messages: u32,
) -> Result<Option<Destination>, Error> {
    let (Some(id), Some(last)) = (to.id(), survey.last) else {
        return Ok(None);
    };
    let refuse = |why: String| {
        Err(Error::new(
            ErrorCode::InvalidMessageId,
            format!("the id {id} {why}"),
        ))
    };
    let is_after = matches!(to, Start::After(_));
    let Some(first) = survey.first.filter(|_| id.position() <= last) else {
        let last = MessageId::from_parts(last, id.partition(), None, None);
        return refuse(format!(
            "lies beyond the last message, {last}; is it another topic's?"
        ));
    };
    if first.position != id.first_position() {
        // A stored position may outlive its message. All that is left then comes after it.
        let precedes_all = survey.before.is_some_and(|before| before.entry < 0);
        if is_after && precedes_all {
            return Ok(Some(Destination::Entry(Position::EARLIEST)));
        }
        return refuse(
            "is not among its messages: it is another topic's, or its message has been deleted"
                .into(),
        );
    }
    let position = id.position();
    let next_member = match id.batch_index() {
        Some(index) if index >= first.messages => {
            return refuse(format!(
                "lies beyond the {} messages of its entry",
                first.messages
            ));
        }
        Some(index) => index + u32::from(is_after),
        None if is_after => first.messages,
        None => 0,
    };
    // Between the chunks of one message there may be those of later ones, which must not be passed.
    let last_chunk = Position {
        entry: first.position.entry + i64::from(first.chunks) - 1,
        ..first.position
    };
    let is_interleaved = position != first.position && position != last_chunk;
    Ok(
        if next_member == 0 || is_interleaved || first.messages > max_batch_messages {
            None
        } else if next_member == first.messages {
            Some(Destination::Entry(position.next()))
        } else {
            Some(Destination::Member {
                position,
                index: next_member,
                batch_size: first.messages,
            })
        },
    )
}
