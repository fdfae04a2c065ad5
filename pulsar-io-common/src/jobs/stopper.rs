//! Asks for a graceful stop, without the dispatcher's lock, so that any callback may.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use crate::session::lock;

/// Ends the serving of one handler, from any thread, task or job.
#[derive(Clone, Debug)]
pub struct Stopper(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_asked: AtomicBool,
    request: Mutex<Request>,
}

#[derive(Debug, Default)]
struct Request {
    grace: Option<Duration>,
    supervisor: Option<Waker>,
}

impl Stopper {
    /// Starts no more jobs, and returns at once. Jobs still running after `grace` are cancelled and not
    /// waited for; [`Duration::MAX`] waits for ever. A later call can shorten the wait.
    pub fn stop(&self, grace: Duration) {
        let mut request = lock(&self.0.request);
        request.grace = Some(request.grace.map_or(grace, |earlier| earlier.min(grace)));
        self.0.is_asked.store(true, Ordering::Release);
        request.supervisor.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn watch(&self, supervisor: &Waker) {
        lock(&self.0.request).supervisor = Some(supervisor.clone());
    }

    #[inline]
    pub(super) fn is_asked(&self) -> bool {
        self.0.is_asked.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn take_request(&self) -> Option<Duration> {
        let mut request = self.is_asked().then(|| lock(&self.0.request))?;
        self.0.is_asked.store(false, Ordering::Release);
        request.grace.take()
    }
}
