//! Gives a partition up for another consumer, once the application has settled what it holds of it.
//!
//! A close before that would hand those messages to the next consumer while they are still being worked on.

use super::Partition;
use super::deliveries::State;
use super::probe::WORTH_EXPLAINING;
use crate::consumer::commons::{Commons, Escalation};
use crate::context::Context;
use crate::{Error, Notice};

impl Partition {
    pub fn leave(&mut self) {
        if !self.is_leaving {
            self.is_leaving = true;
            self.hold = Some(Default::default());
            self.drop_received(false);
        }
    }

    /// Tells once why nothing comes, if the application has had everything and has long settled nothing.
    pub(super) fn watch_hold(&mut self, cx: &mut Context) {
        let awaits_nack = !self.is_leaving && self.deliveries.has_any(State::Waiting);
        let is_held = (self.is_in_use() || awaits_nack) && self.lane.is_empty();
        let (state, now) = (is_held.then_some(self.counters), cx.now());
        let pauses = [WORTH_EXPLAINING.as_secs()];
        if self
            .hold
            .take_if(|it| it.watch(state, &pauses, now))
            .is_some()
        {
            let cause = Error::held_segment(self.is_leaving);
            self.notice(cx, |topic| Notice::Waiting { topic, cause });
        }
    }

    /// It has lost its attachment, and the next consumer has taken its place.
    pub(super) fn leave_at_once(&mut self, cx: &mut Context, commons: &mut Commons, cause: Error) {
        if self.is_in_use() || self.ack_mark().is_some() {
            let cause = Error::taken_over(self.topic()).with_source(cause);
            self.escalate(commons, Escalation::AcksLost(cause));
        }
        self.leave_attachment(cx, None, false);
        self.escalate(commons, Escalation::Closed);
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.deliveries.is_any_held() || self.deliveries.has_any(State::Pledged)
    }
}
