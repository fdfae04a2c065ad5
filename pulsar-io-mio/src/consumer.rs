//! Receiving, by blocking.

use std::task::Poll;
use std::time::{Duration, Instant};

use pulsar_io_common::{Operation, Receiver};

#[cfg(doc)]
use crate::ErrorCode;
use crate::wait::{block_on, block_until, sleep, wait_until, with_waker};
use crate::{Acker, BatchPolicy, BrokerView, Error, Message, Notice, Settle, Start, Status};

const LONGEST_DROP: Duration = Duration::from_secs(5);

/// A consumer or a reader.
///
/// A clone is the same consumer: each message goes to one of the clones, which open entries in
/// parallel, and any of them can close it. Dropping the last one closes it, and waits up to five
/// seconds for the broker to confirm the acks; [`close`](Self::close) tells how that went.
#[derive(Clone, Debug)]
pub struct Consumer {
    pub(crate) receiver: Receiver,
}

impl Consumer {
    /// Waits for the next message, or gives `None` once the consumer is closed or at its end.
    ///
    /// An entry that cannot be read is an error in its place, and the stream goes on. Only a
    /// [fatal](Error::is_fatal) error ends it. A consumer that has an end and is closed before it gives the
    /// fatal error [`Incomplete`](ErrorCode::Incomplete).
    #[inline]
    pub fn recv(&mut self) -> Option<Result<Message, Error>> {
        match self.receiver.next_in_batch() {
            Some(message) => Some(Ok(message)),
            None => self.wait_for_next(None).flatten(),
        }
    }

    /// Like [`try_recv`](Self::try_recv), but waits up to `timeout`.
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Message>, Error> {
        match self.receiver.next_in_batch() {
            Some(message) => Ok(Some(message)),
            None => self
                .wait_for_next(Instant::now().checked_add(timeout))
                .map_or(Ok(None), |item| self.receiver.end_as_error(item)),
        }
    }

    /// Waits for a batch of at least one message. An error comes alone, after the messages before it.
    pub fn recv_batch(&mut self, policy: &BatchPolicy) -> Option<Result<Vec<Message>, Error>> {
        loop {
            match with_waker(|waker| self.receiver.poll_batch(policy, waker)) {
                Poll::Ready(batch) => return batch,
                Poll::Pending => sleep(self.receiver.batch_deadline()),
            }
        }
    }

    /// [`recv`](Self::recv) as an iterator. Acknowledge through an [`acker`](Self::acker) meanwhile.
    pub fn iter(&mut self) -> Iter<'_> {
        Iter(self)
    }

    fn wait_for_next(&mut self, deadline: Option<Instant>) -> Option<Option<Result<Message, Error>>> {
        wait_until(deadline, |waker| self.receiver.poll_next(Some(waker)))
    }
}

macro_rules! wait {
    ($future:expr) => {
        block_on($future)
    };
}

impl Consumer {
    pulsar_io_common::consumer_methods!(wait);
}

/// What the drop of a consumer's last clone does.
pub(crate) fn await_close(closing: Operation) {
    block_until(Some(Instant::now() + LONGEST_DROP), closing);
}

/// The messages of a consumer, from [`Consumer::iter`].
#[derive(Debug)]
pub struct Iter<'a>(&'a mut Consumer);

impl Iterator for Iter<'_> {
    type Item = Result<Message, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.recv()
    }
}

impl<'a> IntoIterator for &'a mut Consumer {
    type Item = Result<Message, Error>;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}
