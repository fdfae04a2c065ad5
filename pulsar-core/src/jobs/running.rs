//! A job from its start to its end.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::backlog::{Key, Task};
use super::{AckMode, Assignment, Dispatcher, JobNumber, SWEEP_INTERVAL, Step, Timer, Verdict};
use crate::targets::JOB;
use crate::{Error, ErrorCode, Message, Time};

#[derive(Debug)]
pub(super) struct Running {
    pub job: Assignment,
    key: Option<Key>,
    /// What is unsettled of its own task and the follow-ups that it took, in that order. Once the job
    /// has failed, this is what is to be retried in place.
    pub held: Vec<Task>,
    pub is_cancelled: bool,
    has_listened: bool,
    /// When a wait for a follow-up last ran out.
    heard_nothing_at: Option<Time>,
}

impl Dispatcher {
    /// Acknowledges the messages that the job has so far, however it goes on to end. Returns whether
    /// that was in time, which it is not once the job is cancelled.
    pub fn ack(&mut self, job: JobNumber) -> bool {
        let Some(running) = self
            .running
            .get_mut(&job)
            .filter(|running| !running.is_cancelled)
        else {
            return false;
        };
        std::mem::take(&mut running.held)
            .iter()
            .for_each(|task| self.settle(&task.messages, Verdict::Ack));
        true
    }

    /// Moves the messages that the job has so far to the dead-letter topic, however it goes on to end.
    /// Fails without a dead-letter policy, and if the job is cancelled or has settled them.
    pub fn dead_letter(&mut self, job: JobNumber) -> Result<(), Error> {
        self.max_deliveries
            .ok_or_else(Error::no_dead_letter_policy)?;
        self.forward(job, Verdict::DeadLetter)
    }

    /// Like [`dead_letter`](Self::dead_letter), to the retry topic, from which they come back after `delay`.
    pub fn retry_later(&mut self, job: JobNumber, delay: Duration) -> Result<(), Error> {
        if !self.has_retry_topic {
            return Err(Error::no_retry_topic());
        }
        self.forward(job, Verdict::RetryLater { delay })
    }

    fn forward(&mut self, job: JobNumber, verdict: Verdict) -> Result<(), Error> {
        let running = self
            .running
            .get_mut(&job)
            .filter(|it| !it.is_cancelled && !it.held.is_empty());
        let too_late = || {
            Error::new(
                ErrorCode::Unsupported,
                "the job is cancelled, or has settled its messages",
            )
        };
        let held = std::mem::take(&mut running.ok_or_else(too_late)?.held);
        held.iter()
            .for_each(|task| self.settle(&task.messages, verdict));
        Ok(())
    }

    /// Gives the job the next message with its sequence key, to be settled with it. If this is pending,
    /// ask again with the same deadline at [`Step::Wake`]. It gives `None` at the deadline, and at once to
    /// a job that has no key or is cancelled, and during a stop.
    pub fn poll_follow_up(&mut self, job: JobNumber, deadline: Time) -> Poll<Option<Message>> {
        let is_serving = self.is_serving();
        let Some(running) = self
            .running
            .get_mut(&job)
            .filter(|running| is_serving && !running.is_cancelled)
        else {
            return Poll::Ready(None);
        };
        let Some(key) = &running.key else {
            return Poll::Ready(None);
        };
        if let Some(task) = self.backlog.pop_follower(key) {
            let message = task.messages[0].clone();
            running.held.push(task);
            self.deliveries += 1;
            if self.policy.ack == AckMode::Receipt {
                self.ack(job);
            }
            return Poll::Ready(Some(message));
        }
        if running
            .heard_nothing_at
            .is_some_and(|time| time.has_reached(deadline))
        {
            return Poll::Ready(None);
        }
        running.has_listened = true;
        self.listeners.set_by(job, deadline);
        Poll::Pending
    }

    /// The job has ended, which frees its slot.
    pub fn handle_ended(&mut self, job: JobNumber, result: Result<(), Error>, now: Time) {
        let Some(mut running) = self.running.remove(&job) else {
            return;
        };
        self.timers.cancel(Timer::Job(job));
        self.listeners.cancel(job);
        match result {
            _ if running.is_cancelled => {}
            Err(cause) => self.fail(&mut running, cause),
            Ok(()) if self.policy.ack == AckMode::Explicit && !running.held.is_empty() => {
                self.fail(
                    &mut running,
                    Error::new(ErrorCode::JobFailed, "it ended without acknowledging"),
                );
            }
            Ok(()) => running
                .held
                .drain(..)
                .for_each(|task| self.settle(&task.messages, Verdict::Ack)),
        }
        let mut to_retry = running.held.into_iter();
        let Some(first) = to_retry.next() else {
            return self.backlog.release_key(running.key);
        };
        to_retry
            .rev()
            .for_each(|follower| self.backlog.return_follower(follower));
        if self.deliveries >= self.policy.max_messages && self.max_deliveries.is_none() {
            // Nothing else would end the retries of a job that always fails.
            self.begin_stop(Ok(()), now);
        }
        // The retry is a delivery, as it would be after a nack.
        self.allowance = self.allowance.saturating_sub(first.messages.len() as u64);
        let delay = self
            .retry_delay
            .delay(first.messages[0].redelivery_count - 1);
        self.timers.set(Timer::Retry(first.turn), now + delay);
        self.timers.set_by(Timer::Sweep, now + SWEEP_INTERVAL);
        self.backlog.rest(first);
    }

    pub(super) fn assign(&mut self, messages: Arc<[Message]>) -> Assignment {
        self.last_number += 1;
        Assignment {
            number: JobNumber(self.last_number),
            id: self.policy.id_of(&messages[0]),
            messages,
        }
    }

    pub(super) fn start(&mut self, task: Task, now: Time) {
        let job = self.assign(task.messages.clone());
        let (number, key) = (job.number, task.key.clone());
        tracing::trace!(target: JOB, job = ?job.id(), messages = job.messages.len(), "starting a job");
        self.deliveries += task.messages.len() as u64;
        self.backlog.set_runner(key.as_ref(), number);
        let running = Running {
            job: job.clone(),
            key,
            held: vec![task],
            is_cancelled: false,
            has_listened: false,
            heard_nothing_at: None,
        };
        self.running.insert(number, running);
        if let Some(timeout) = self.policy.timeout {
            self.timers.set(Timer::Job(number), now + timeout);
        }
        if self.policy.ack == AckMode::Receipt {
            self.ack(number);
        }
        self.steps.push_back(Step::Start { job });
    }

    pub(super) fn time_out(&mut self, job: JobNumber) {
        let Some((timeout, mut running)) = self.policy.timeout.zip(self.running.remove(&job))
        else {
            return;
        };
        running.is_cancelled = true;
        self.steps.push_back(Step::Cancel { job });
        self.fail(
            &mut running,
            Error::new(
                ErrorCode::JobTimeout,
                format!("it ran longer than {timeout:?}"),
            ),
        );
        self.running.insert(job, running);
        self.wake(job);
    }

    pub(super) fn wake(&mut self, job: JobNumber) {
        if self
            .running
            .get(&job)
            .is_some_and(|running| running.has_listened)
        {
            self.listeners.cancel(job);
            self.steps.push_back(Step::Wake { job });
        }
    }

    pub(super) fn end_listening(&mut self, job: JobNumber, now: Time) {
        if let Some(running) = self.running.get_mut(&job) {
            running.heard_nothing_at = Some(now);
            self.steps.push_back(Step::Wake { job });
        }
    }

    fn fail(&mut self, running: &mut Running, cause: Error) {
        self.report_job(running.job.clone(), cause);
        if !self.policy.retry_in_place.unwrap_or(running.key.is_some()) {
            return running
                .held
                .drain(..)
                .for_each(|task| self.settle(&task.messages, Verdict::Nack));
        }
        running.held.retain_mut(|task| {
            self.has_lost_work |= task.messages.iter().any(Message::is_withdrawn);
            let counted = task
                .messages
                .iter()
                .filter(|message| !message.is_withdrawn())
                .map(|message| Message {
                    redelivery_count: message.redelivery_count.saturating_add(1),
                    ..message.clone()
                });
            let (left, exhausted): (Vec<Message>, Vec<Message>) = counted.partition(|message| {
                self.max_deliveries
                    .is_none_or(|max| message.redelivery_count < max)
            });
            self.settle(&exhausted, Verdict::DeadLetter);
            task.messages = left.into();
            !task.messages.is_empty()
        });
    }
}
