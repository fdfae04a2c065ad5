//! A running job's side of the dispatcher.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use pulsar_core::{Assignment, Error, Message};

use super::serving::Serving;
use crate::session::{enlist, lock};

#[derive(Clone)]
pub struct Run {
    pub(super) serving: Arc<Serving>,
    pub(super) line: Arc<Line>,
}

/// How the dispatcher reaches a job.
pub(super) struct Line {
    pub assignment: Assignment,
    listeners: Mutex<Listeners>,
}

#[derive(Default)]
struct Listeners {
    is_cancelled: bool,
    wakers: Vec<Waker>,
    on_cancel: Vec<Box<dyn FnOnce() + Send>>,
}

impl Line {
    pub fn new(assignment: Assignment) -> Self {
        Self {
            assignment,
            listeners: Mutex::default(),
        }
    }

    pub fn take_wakers(&self) -> Vec<Waker> {
        std::mem::take(&mut lock(&self.listeners).wakers)
    }

    pub fn cancel(&self) {
        let cancelled = Listeners {
            is_cancelled: true,
            ..Listeners::default()
        };
        let Listeners {
            wakers, on_cancel, ..
        } = std::mem::replace(&mut *lock(&self.listeners), cancelled);
        wakers.into_iter().for_each(Waker::wake);
        on_cancel
            .into_iter()
            .for_each(|act| drop(catch_unwind(AssertUnwindSafe(act))));
    }
}

impl Run {
    pub fn assignment(&self) -> &Assignment {
        &self.line.assignment
    }

    pub fn ack(&self) -> bool {
        self.serving
            .with_dispatcher(|dispatcher| dispatcher.ack(self.assignment().number()))
    }

    pub fn dead_letter(&self) -> Result<(), Error> {
        self.serving
            .with_dispatcher(|dispatcher| dispatcher.dead_letter(self.assignment().number()))
    }

    pub fn retry_later(&self, delay: Duration) -> Result<(), Error> {
        self.serving
            .with_dispatcher(|dispatcher| dispatcher.retry_later(self.assignment().number(), delay))
    }

    pub fn stop_serving(&self, grace: Duration) {
        self.serving.stopper.stop(grace);
    }

    /// A message is taken only by the poll that returns it, so dropping the future loses none.
    pub async fn follow_up(&self, timeout: Duration) -> Option<Message> {
        let deadline = self.serving.session.clock.now() + timeout;
        std::future::poll_fn(|cx| {
            enlist(&mut lock(&self.line.listeners).wakers, cx.waker());
            self.serving
                .with_dispatcher(|it| it.poll_follow_up(self.assignment().number(), deadline))
        })
        .await
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.line.listeners).is_cancelled
    }

    pub fn poll_cancelled(&self, waker: &Waker) -> Poll<()> {
        let mut listeners = lock(&self.line.listeners);
        if listeners.is_cancelled {
            return Poll::Ready(());
        }
        enlist(&mut listeners.wakers, waker);
        Poll::Pending
    }

    pub fn on_cancel(&self, act: impl FnOnce() + Send + 'static) {
        let mut listeners = lock(&self.line.listeners);
        if !listeners.is_cancelled {
            return listeners.on_cancel.push(Box::new(act));
        }
        drop(listeners);
        act();
    }
}

impl fmt::Debug for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.assignment.fmt(f)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.fmt(f)
    }
}
