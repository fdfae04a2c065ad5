//! Takes a partition down once its dead letters are stored and its acks confirmed, attaching again for that if
//! it must.

use pulsar_proto::wire;

use super::probe::WORTH_EXPLAINING;
use super::{Attachment, Escalation, Partition};
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::net::Reply;
use crate::{ErrorCode, Time};

pub(super) enum CloseStep {
    /// With a time, it is to be looked at again by then.
    Waiting(Option<Time>),
    Done,
}

impl Partition {
    pub(super) fn advance_close(&mut self, cx: &mut Context, commons: &Commons) -> CloseStep {
        if self.is_closing() {
            return CloseStep::Waiting(None);
        }
        self.flush_acks(cx);
        if self.awaits_last_check(cx) {
            return CloseStep::Waiting(Some(cx.now() + WORTH_EXPLAINING));
        }
        let (unsubscribe, is_attached) = (commons.is_unsubscribing(), self.channel().is_some());
        let owes_acks = self.plan.durable && !unsubscribe && self.ack_mark().is_some();
        let owes_copies = commons.copies.values().any(|from| *from == self.slot);
        if owes_acks || owes_copies || (unsubscribe && !is_attached) {
            return CloseStep::Waiting(None);
        }
        let request = if unsubscribe {
            let command = |request_id, consumer_id| wire::Unsubscribe {
                consumer_id,
                request_id,
                force: None,
            };
            self.link.request(&mut cx.net, command)
        } else {
            let (balance, round_trip) = (self.credit.balance, cx.net.round_trip);
            let stored = self.cursor.landmark > self.cursor.last_arrival;
            let timeout = cx.net.config.operation_timeout;
            let delay = self
                .boundary
                .close_delay(balance, stored, cx.now(), round_trip, timeout);
            if delay.is_some() && is_attached {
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
    fn awaits_last_check(&mut self, cx: &mut Context) -> bool {
        let read_through = self.acks.through;
        if read_through.is_none() || !self.is_in_doubt(read_through) || self.channel().is_none() {
            return false;
        }
        if self.probe.is_overdue(cx.now()) || self.probe.failures > 0 {
            let topic = self.topic();
            let message =
                format!("the broker has not said whether messages of {topic} expired unread");
            self.warn(cx, ErrorCode::Timeout, message);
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
        unsubscribe: bool,
        reply: Reply,
    ) -> Option<Escalation> {
        match reply {
            Ok(_) => _ = self.link.abandon(&mut cx.net),
            // It crossed the end of the attachment, so the next one has to ask again.
            Err(_) if unsubscribe && self.link.is_down() => {
                self.attachment = Attachment::Down(Some(cx.now()));
                return None;
            }
            Err(cause) if unsubscribe => {
                let context = format!("cannot unsubscribe from {}", self.topic());
                return Some(Escalation::Closed(Some(cause.context(context))));
            }
            // Its acks are confirmed, and a broker drops a consumer with its connection.
            Err(_) => {}
        }
        Some(Escalation::Closed(None))
    }
}
