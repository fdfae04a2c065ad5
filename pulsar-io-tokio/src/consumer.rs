//! Receiving, by awaiting.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_core::Stream;
use pulsar_io_common::Receiver;
use tokio::task::coop;

#[cfg(doc)]
use crate::ErrorCode;
use crate::alarm::Alarm;
use crate::{Acker, BatchPolicy, BrokerView, Error, Message, Notice, Settle, Start, Status};

/// A consumer or a reader, and the [`Stream`] of its messages.
///
/// A clone is the same consumer: each message goes to one of the clones, and any of them can close it.
/// Dropping the last one closes it in the background, which a runtime that shuts down cuts short. Await
/// [`close`](Self::close) to be sure of the acks.
///
/// Every way to receive is cancel-safe: a future that is dropped has taken no message.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub(crate) receiver: Receiver,
}

impl Consumer {
    /// The next message, or `None` once the consumer is closed or at its end.
    ///
    /// An entry that cannot be read is an error in its place, and the stream goes on. Only a
    /// [fatal](Error::is_fatal) error ends it. A consumer that has an end and is closed before it gives the
    /// fatal error [`Incomplete`](ErrorCode::Incomplete).
    #[inline]
    pub async fn recv(&mut self) -> Option<Result<Message, Error>> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Like [`try_recv`](Self::try_recv), but waits up to `timeout`.
    pub async fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message>, Error> {
        if let Some(message) = self.try_recv()? {
            return Ok(Some(message));
        }
        match tokio::time::timeout(timeout, self.recv()).await {
            Ok(item) => self.receiver.end_as_error(item),
            Err(_) => Ok(None),
        }
    }

    /// A batch of at least one message. An error comes alone, after the messages before it.
    pub async fn recv_batch(&mut self, policy: &BatchPolicy) -> Option<Result<Vec<Message>, Error>> {
        coop::consume_budget().await;
        let mut alarm = Alarm::default();
        poll_fn(|cx| {
            let batch = self.receiver.poll_batch(policy, cx.waker());
            alarm.wake_by(self.receiver.batch_deadline(), cx);
            batch
        })
        .await
    }

    #[inline(always)]
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Message, Error>>> {
        match self.receiver.next_in_batch() {
            Some(message) => Poll::Ready(Some(Ok(message))),
            None => self.poll_any(cx),
        }
    }

    /// Each entry counts against the task's budget, so that a long backlog does not starve other tasks.
    fn poll_any(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Message, Error>>> {
        if let Some(item) = self.receiver.next_at_hand() {
            return Poll::Ready(Some(item));
        }
        let budget = ready!(coop::poll_proceed(cx));
        let item = ready!(self.receiver.poll_next(Some(cx.waker())));
        budget.made_progress();
        Poll::Ready(item)
    }
}

macro_rules! wait {
    ($future:expr) => {
        $future.await
    };
}

impl Consumer {
    pulsar_io_common::consumer_methods!(wait, async);
}

impl Stream for Consumer {
    type Item = Result<Message, Error>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_recv(cx)
    }
}
