//! The calls of a consumer that are the same on both drivers. A driver only decides how to wait for them.

use std::future::poll_fn;
use std::task::Poll;

use pulsar_core::{BrokerView, Error, Message, Notice, Outcome, Start};

use super::receiver::Receiver;

impl Receiver {
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Message>, Error> {
        if let Some(message) = self.next_in_batch() {
            return Ok(Some(message));
        }
        match self.poll_next(None) {
            Poll::Ready(item) => self.end_as_error(item),
            Poll::Pending => Ok(None),
        }
    }

    pub fn redeliver_all(&self) {
        self.with_engine(|engine, id, now| engine.redeliver_all(id, now));
    }

    pub fn try_recv_notice(&self) -> Option<Notice> {
        match self.poll_notice(None) {
            Poll::Ready(notice) => notice,
            Poll::Pending => None,
        }
    }

    pub async fn recv_notice(&self) -> Option<Notice> {
        poll_fn(|cx| self.poll_notice(Some(cx))).await
    }

    pub async fn seek(&self, to: &Start) -> Result<(), Error> {
        self.operate(|engine, id, now| engine.seek(id, to, now))
            .await?;
        Ok(())
    }

    pub async fn seek_topic(&self, topic: &str, to: &Start) -> Result<(), Error> {
        self.operate(|engine, id, now| engine.seek_topic(id, topic, to, now))
            .await?;
        Ok(())
    }

    pub async fn inspect_brokers(&self) -> Result<Vec<BrokerView>, Error> {
        match self
            .operate(|engine, id, now| engine.inspect_brokers(id, now))
            .await?
        {
            Outcome::Inspected { partitions, .. } => Ok(partitions),
            _ => Ok(Vec::new()),
        }
    }

    pub async fn unsubscribe(&self) -> Result<(), Error> {
        self.operate(|engine, id, now| engine.unsubscribe(id, now))
            .await?;
        Ok(())
    }
}
