//! Blocks the calling thread on something that wakes a [`Waker`].

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

thread_local! {
    static WAKER: Waker = new_waker();
}

fn new_waker() -> Waker {
    Arc::new(Unpark(thread::current())).into()
}

/// Runs `act` with a waker that ends this thread's [`sleep`].
#[inline]
pub(crate) fn with_waker<R>(mut act: impl FnMut(&Waker) -> R) -> R {
    // A consumer may be dropped after the thread's own locals are.
    WAKER
        .try_with(&mut act)
        .unwrap_or_else(|_| act(&new_waker()))
}

/// It may also end for no reason.
pub(crate) fn sleep(until: Option<Instant>) {
    match until {
        Some(deadline) => thread::park_timeout(deadline.saturating_duration_since(Instant::now())),
        None => thread::park(),
    }
}

/// `None` if the deadline came first.
pub(crate) fn wait_until<T>(
    deadline: Option<Instant>,
    mut poll: impl FnMut(&Waker) -> Poll<T>,
) -> Option<T> {
    loop {
        match with_waker(&mut poll) {
            Poll::Ready(value) => return Some(value),
            Poll::Pending if deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                return None;
            }
            Poll::Pending => sleep(deadline),
        }
    }
}

pub(crate) fn block_until<F: Future>(deadline: Option<Instant>, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    wait_until(deadline, |waker| {
        future.as_mut().poll(&mut Context::from_waker(waker))
    })
}

pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    block_until(None, future).expect("there is no deadline")
}
