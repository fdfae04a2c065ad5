//! Takes a partition down once its dead letters are stored and its acks confirmed, attaching again for that if
//! it must.

use pulsar_proto::wire::{self, Command};

use super::probe::WORTH_EXPLAINING;
use super::{Attachment, Escalation, Partition};
use crate::consumer::commons::{Commons, Phase};
use crate::context::Context;
use crate::{Error, ErrorCode, Time};

pub(super) enum CloseStep {
    /// With a time, it is to be looked at again by then.
    Waiting(Option<Time>),
    Done,
}

impl Partition {
    pub(super) fn advance_close(
        &mut self,
        cx: &mut Context,
        commons: &Commons,
        unsubscribe: bool,
    ) -> CloseStep {
        if self.is_closing() {
            return CloseStep::Waiting(None);
        }
        self.flush_acks(cx);
        if self.awaits_last_check(cx, commons) {
            return CloseStep::Waiting(Some(cx.now() + WORTH_EXPLAINING));
        }
        let owes_acks =
            commons.plan.durable && !unsubscribe && self.acks.oldest_unconfirmed().is_some();
        if owes_acks || commons.copies.values().any(|from| *from == self.slot) {
            return CloseStep::Waiting(None);
        }
        let channel = self.link.channel();
        let request = if unsubscribe {
            let Some(channel) = channel else {
                return CloseStep::Waiting(None);
            };
            let command = |request_id| wire::Unsubscribe {
                consumer_id: channel.link.0,
                request_id,
                force: None,
            };
            Some(cx.net.request(self.link.owner, channel.connection, command))
        } else {
            let delay = self
                .boundary
                .close_delay(self.credit.balance, cx.now(), cx.net.round_trip);
            if delay.is_some() && channel.is_some() {
                return CloseStep::Waiting(delay);
            }
            self.link.close(&mut cx.net)
        };
        let Some(request) = request else {
            return CloseStep::Done;
        };
        self.attachment = Attachment::Closing(request);
        CloseStep::Waiting(None)
    }

    /// Whether a reader has yet to learn if it missed messages among those that it handed out.
    fn awaits_last_check(&mut self, cx: &mut Context, commons: &Commons) -> bool {
        let read_through = self.acks.through();
        if read_through.is_none()
            || !self.is_in_doubt(read_through)
            || self.link.channel().is_none()
        {
            return false;
        }
        if self.probe.is_overdue(cx.now()) || self.probe.failures > 0 {
            let message = format!(
                "the broker has not said whether messages of {} expired unread",
                self.topic()
            );
            cx.events
                .warn(commons.id, Error::new(ErrorCode::Timeout, message));
            return false;
        }
        if self.probe.last_id_request.is_none() {
            self.send_probe(cx);
        }
        true
    }

    /// The reply to its CloseConsumer or Unsubscribe.
    pub(super) fn handle_last_reply(
        &mut self,
        cx: &mut Context,
        commons: &Commons,
        reply: Result<Command, Error>,
    ) -> Option<Escalation> {
        let unsubscribe = matches!(
            commons.phase,
            Phase::Closing {
                unsubscribe: true,
                ..
            }
        );
        let failure = match reply {
            Ok(_) => {
                self.link.abandon(&mut cx.net);
                None
            }
            // It crossed the end of the attachment, so the next one has to ask again.
            Err(_) if unsubscribe && self.link.is_down() => {
                self.attachment = Attachment::Down {
                    retry_at: Some(cx.now()),
                };
                return None;
            }
            Err(cause) if unsubscribe => {
                Some(cause.context(format_args!("cannot unsubscribe from {}", self.topic())))
            }
            // Its acks are confirmed, and a broker drops a consumer with its connection.
            Err(_) => None,
        };
        Some(Escalation::Closed(failure))
    }
}
