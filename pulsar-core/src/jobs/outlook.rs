//! What a dispatcher must know of its consumer besides the messages: pauses, outages and the end.

use super::{Dispatcher, Timer};
use crate::{ConsumerId, ConsumerState, Engine, Error, PartitionState, Subscription, Time};

/// The consumer as it was at the last review.
#[derive(Debug)]
pub(super) struct Outlook {
    pub is_paused: bool,
    pub is_short_of_end: bool,
    has_end: bool,
    reconnects: u64,
}

impl Subscription {
    /// Whether it is to stop somewhere, by [`stop_at_end`](Self::stop_at_end) or [`until`](Self::until).
    pub fn has_end(&self) -> bool {
        self.stop_at_end || !self.untils.is_empty()
    }
}

impl Outlook {
    pub fn new(subscription: &Subscription) -> Self {
        let has_end = subscription.has_end();
        Self {
            is_paused: false,
            is_short_of_end: has_end,
            has_end,
            reconnects: 0,
        }
    }
}

impl Dispatcher {
    /// Looks at the consumer. While that is [paused](Engine::pause), no job starts and no time counts as
    /// idle. Call this before a poll if the consumer was paused since the last one, or
    /// [`needs_review`](Self::needs_review) says so.
    pub fn review(&mut self, engine: &Engine, consumer: ConsumerId, now: Time) {
        self.outlook.is_paused = engine.is_paused(consumer);
        if self.outlook.is_paused {
            self.timers.cancel(Timer::Idle);
        }
        match engine.state(consumer) {
            ConsumerState::Closed => {}
            state => {
                self.outlook.is_short_of_end = self.outlook.has_end && state != ConsumerState::AtEnd
            }
        }
        if self.may_have_idled(now) {
            // Some of the idle time was an outage, so it begins again.
            let reconnects = engine.status(consumer).counters.reconnects;
            if std::mem::replace(&mut self.outlook.reconnects, reconnects) != reconnects {
                self.timers.cancel(Timer::Idle);
            }
        }
    }

    /// Whether the next poll depends on a [`review`](Self::review).
    pub fn needs_review(&self, now: Time) -> bool {
        self.outlook.is_paused || self.may_have_idled(now)
    }

    /// After [`Step::Finished`](crate::Step::Finished), fails with [`Incomplete`](crate::ErrorCode::Incomplete) if a
    /// stop, a close or the idle time came before the subscription's end, or if it was idle in an outage.
    pub fn check_complete(&self, engine: &Engine, consumer: ConsumerId) -> Result<(), Error> {
        let state = engine.state(consumer);
        if self.has_idled {
            let partitions = engine.status(consumer).partitions;
            if let Some(down) = partitions
                .iter()
                .find(|it| it.state == PartitionState::Attaching)
            {
                let cause = down
                    .last_error
                    .as_ref()
                    .map_or_else(String::new, |cause| format!(": {cause}"));
                let topic = &down.topic;
                return Err(Error::incomplete(format!(
                    "no message came, but {topic} is not attached{cause}"
                )));
            }
        }
        if !self.outlook.has_end {
            Ok(())
        } else if state == ConsumerState::Closed && (self.has_lost_work || self.was_interrupted) {
            Err(Error::closed_short_of_end())
        } else if self.was_interrupted && state != ConsumerState::AtEnd {
            Err(Error::incomplete(
                "serving was stopped before the consumer had reached its end",
            ))
        } else {
            Ok(())
        }
    }

    fn may_have_idled(&self, now: Time) -> bool {
        self.policy.idle.is_some()
            && self.is_idle()
            && self.timers.next().is_some_and(|at| now.has_reached(at))
    }
}
