//! Events on their way to the application. Those that an operator would want are also logged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Event, Notice, Outcome};
use crate::targets::CONSUMER;
use crate::{ConsumerId, Error, OperationId, Status, TopicName};

/// How many unread notices the engine keeps. A further one pushes out the oldest.
pub const MAX_UNREAD_NOTICES: usize = 1024;

/// Stays bounded even if nobody reads it, but for closes and completions, which only the application's
/// own calls add.
#[derive(Debug, Default)]
pub(crate) struct Events {
    /// The subscription of each consumer, for the log.
    subscriptions: BTreeMap<ConsumerId, String>,
    notices: VecDeque<(ConsumerId, Notice)>,
    closed: VecDeque<(ConsumerId, Box<Status>)>,
    completed: VecDeque<(OperationId, Result<Outcome, Error>)>,
    readable: BTreeSet<ConsumerId>,
}

impl Events {
    pub fn open(&mut self, consumer: ConsumerId, subscription: &str) {
        self.subscriptions.insert(consumer, subscription.into());
    }

    pub fn close(&mut self, consumer: ConsumerId, status: Status) {
        let (subscription, totals) = (self.subscriptions.remove(&consumer), status.counters);
        tracing::info!(target: CONSUMER, subscription, totals.messages, totals.acks, "consumer closed");
        self.closed.push_back((consumer, status.into()));
    }

    pub fn notice(&mut self, consumer: ConsumerId, notice: Notice) {
        let (subscription, topic) = (
            self.subscriptions.get(&consumer),
            notice.topic().map(TopicName::as_str),
        );
        match (&notice, notice.cause().map(|cause| cause.code().as_str())) {
            (_, Some(code)) => {
                tracing::warn!(target: CONSUMER, subscription, topic, code, "{notice}")
            }
            // These may come for every message or ack of a consumer that works as it should.
            (Notice::DeadLettered { .. } | Notice::CumulativeAckStopped { .. }, None) => {
                tracing::debug!(target: CONSUMER, subscription, topic, "{notice}");
            }
            (_, None) => tracing::info!(target: CONSUMER, subscription, topic, "{notice}"),
        }
        if self.notices.len() == MAX_UNREAD_NOTICES {
            self.notices.pop_front();
        }
        self.notices.push_back((consumer, notice));
    }

    pub fn warn(&mut self, consumer: ConsumerId, cause: Error) {
        self.notice(
            consumer,
            Notice::Warning {
                cause: cause.in_source(),
            },
        );
    }

    pub fn complete(&mut self, operation: OperationId, result: Result<Outcome, Error>) {
        self.completed.push_back((operation, result));
    }

    pub fn readable(&mut self, consumer: ConsumerId) {
        self.readable.insert(consumer);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Event> {
        let count =
            self.notices.len() + self.closed.len() + self.completed.len() + self.readable.len();
        if count == 0 { None } else { self.pop_any() }
    }

    fn pop_any(&mut self) -> Option<Event> {
        if let Some((consumer, notice)) = self.notices.pop_front() {
            return Some(Event::Notice { consumer, notice });
        }
        if let Some((consumer, status)) = self.closed.pop_front() {
            return Some(Event::Closed { consumer, status });
        }
        if let Some((operation, result)) = self.completed.pop_front() {
            return Some(Event::Completed { operation, result });
        }
        self.readable
            .pop_first()
            .map(|consumer| Event::Readable { consumer })
    }
}
