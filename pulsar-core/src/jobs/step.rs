//! What a dispatcher asks of its caller.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Engine, Error, Message, Time};

/// One run of one job. A retry has a new number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobNumber(pub(super) u64);

/// Something that only the caller of a [`Dispatcher`](crate::Dispatcher) can do.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named in their variant's text")]
pub enum Step {
    /// Run `job`, and answer with [`handle_ended`](crate::Dispatcher::handle_ended).
    #[non_exhaustive]
    Start { job: Assignment },
    /// Tell `job` to give up. Its outcome no longer counts, but its end must still be reported.
    #[non_exhaustive]
    Cancel { job: JobNumber },
    /// A pending [`poll_follow_up`](crate::Dispatcher::poll_follow_up) of `job` is worth repeating.
    #[non_exhaustive]
    Wake { job: JobNumber },
    /// [Apply](Verdict::apply) `verdict` to `message`. Each message taken gets one, unless a seek or a
    /// close withdrew it first.
    #[non_exhaustive]
    Settle { message: Message, verdict: Verdict },
    /// Tell the application of `failure`, which has already been logged.
    #[non_exhaustive]
    Report { failure: Failure },
    /// Nothing follows. `result` has the consumer's fatal error, if that is why.
    #[non_exhaustive]
    Finished { result: Result<(), Error> },
}

/// What becomes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// It is done.
    Ack,
    /// Its job failed.
    Nack,
    /// Its job gave it up, or its last retry in place failed.
    DeadLetter,
    /// Its job put it off.
    #[non_exhaustive]
    RetryLater {
        /// For how long.
        delay: Duration,
    },
    /// A stop left it undone, and it goes back to the head of the consumer's queue. The newest goes first.
    Release,
}

impl Verdict {
    /// Makes the matching call on the engine that the message came from.
    pub fn apply(self, message: Message, engine: &mut Engine, now: Time) {
        match self {
            Self::Ack => engine.ack(&message),
            Self::Nack => engine.nack(&message, now),
            // These fail only once the consumer is closed, and the broker then brings the message back.
            Self::DeadLetter => _ = engine.dead_letter(&message, now),
            Self::RetryLater { delay } => _ = engine.retry_later(&message, delay, now),
            Self::Release => engine.put_back(message.ack_token().consumer(), Ok(message).into()),
        }
    }
}

/// The work of one job.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub(super) number: JobNumber,
    pub(super) id: Option<Arc<str>>,
    pub(super) messages: Arc<[Message]>,
}

impl Assignment {
    /// Names it in calls to the dispatcher.
    pub fn number(&self) -> JobNumber {
        self.number
    }

    /// Names it in logs and errors.
    pub fn id(&self) -> Cow<'_, str> {
        self.id
            .as_deref()
            .map_or_else(|| self.messages[0].id().to_string().into(), Cow::Borrowed)
    }

    /// One message, or a batch of at least one. Redelivery counts include retries in place.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }
}

/// A job that failed, or an entry too damaged to get one. Serving goes on.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(super) error: Error,
    pub(super) job: Option<Assignment>,
}

impl Failure {
    /// The cause, whose text names the job. Without a job it has [`damage`](Error::damage), which stays
    /// unacknowledged.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The id of the job.
    pub fn job_id(&self) -> Option<Cow<'_, str>> {
        self.job.as_ref().map(Assignment::id)
    }

    /// What the job started with.
    pub fn messages(&self) -> &[Message] {
        self.job.as_ref().map_or(&[], Assignment::messages)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}
