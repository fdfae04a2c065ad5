//! The methods that both drivers' consumers have, so that their names and texts cannot drift apart.

/// Expands inside an `impl` of a type with a field `receiver`. `$wait` is a macro that waits for a
/// future, and `async` is given for a driver whose calls are.
#[macro_export]
macro_rules! consumer_methods {
    ($wait:ident $(, $async:tt)?) => {
        /// A handle that acknowledges and nacks from any thread or task.
        pub fn acker(&self) -> Acker {
            self.receiver.acker().clone()
        }

        /// See [`Acker::ack`].
        #[inline]
        pub fn ack(&self, message: &impl Settle) {
            self.receiver.acker().ack(message);
        }

        /// See [`Acker::ack_cumulative`].
        pub fn ack_cumulative(&self, message: &impl Settle) -> Result<(), Error> {
            self.receiver.acker().ack_cumulative(message)
        }

        /// See [`Acker::nack`].
        pub fn nack(&self, message: &impl Settle) {
            self.receiver.acker().nack(message);
        }

        /// See [`Acker::retry_later`].
        pub fn retry_later(&self, message: &Message, delay: std::time::Duration) -> Result<(), Error> {
            self.receiver.acker().retry_later(message, delay)
        }

        /// See [`Acker::dead_letter`].
        pub fn dead_letter(&self, message: &Message) -> Result<(), Error> {
            self.receiver.acker().dead_letter(message)
        }

        /// The next message if one is here, without waiting. The end of the stream is a fatal error, with
        /// the code [`Closed`](ErrorCode::Closed), [`Incomplete`](ErrorCode::Incomplete) or
        /// [`EndOfStream`](ErrorCode::EndOfStream).
        #[inline]
        pub fn try_recv(&mut self) -> Result<Option<Message>, Error> {
            if let Some(message) = self.receiver.next_in_batch() {
                return Ok(Some(message));
            }
            match self.receiver.poll_next(None) {
                std::task::Poll::Ready(item) => self.receiver.end_as_error(item),
                std::task::Poll::Pending => Ok(None),
            }
        }

        /// Brings back every unacknowledged message at once: in order, on Exclusive and Failover. This
        /// does not count towards dead-lettering.
        pub fn redeliver_all(&self) {
            self.receiver.with_engine(|engine, id, now| engine.redeliver_all(id, now));
        }

        /// Stops asking for messages. Those already asked for still come, as does the rest of a chunked one.
        /// Under [`serve`](Self::serve), running jobs go on and no other starts.
        pub fn pause(&self) {
            self.receiver.pause();
        }

        /// Asks for messages again.
        pub fn resume(&self) {
            self.receiver.resume();
        }

        /// Each partition's state and counters, without asking the broker. After a close it has the final counters.
        pub fn status(&self) -> Status {
            self.receiver.status()
        }

        /// The oldest unread notice, without waiting. The latest 1,024 are kept.
        pub fn try_recv_notice(&self) -> Option<Notice> {
            match self.receiver.poll_notice(None) {
                std::task::Poll::Ready(notice) => notice,
                std::task::Poll::Pending => None,
            }
        }

        /// Waits for the next notice, or gives `None` once the consumer is closed.
        pub $($async)? fn recv_notice(&self) -> Option<Notice> {
            $wait!(std::future::poll_fn(|cx| self.receiver.poll_notice(Some(cx))))
        }

        /// Sends the acks made so far, and waits until the broker has confirmed them and has stored the copies
        /// of dead letters and retries.
        pub $($async)? fn confirm_acks(&self) -> Result<(), Error> {
            $wait!(self.receiver.confirm_acks())
        }

        /// Moves the subscription, for all its consumers, and waits until messages can flow from there.
        /// An id moves its own partition only. Messages received before can no longer be acknowledged.
        pub $($async)? fn seek(&self, to: Start) -> Result<(), Error> {
            $wait!(self.receiver.operate(|engine, id, now| engine.seek(id, &to, now))).map(drop)
        }

        /// Like [`seek`](Self::seek), for one topic or partition of the consumer.
        pub $($async)? fn seek_topic(&self, topic: impl AsRef<str>, to: Start) -> Result<(), Error> {
            $wait!(self.receiver.operate(|engine, id, now| engine.seek_topic(id, topic.as_ref(), &to, now))).map(drop)
        }

        /// Asks the brokers for each partition's backlog, last message id and more.
        pub $($async)? fn inspect_brokers(&self) -> Result<Vec<BrokerView>, Error> {
            $wait!(self.receiver.operate(|engine, id, now| engine.inspect_brokers(id, now))).map($crate::inspected)
        }

        /// Closes the consumer, for all its clones, and waits until the broker has confirmed every ack.
        /// Closing again does no harm.
        pub $($async)? fn close(&self) -> Result<(), Error> {
            $wait!(self.receiver.close())
        }

        /// Closes the consumer and deletes its subscription, which the broker refuses while others use it.
        pub $($async)? fn unsubscribe(&self) -> Result<(), Error> {
            $wait!(self.receiver.operate(|engine, id, now| engine.unsubscribe(id, now))).map(drop)
        }
    };
}

pub fn inspected(outcome: pulsar_core::Outcome) -> Vec<pulsar_core::BrokerView> {
    match outcome {
        pulsar_core::Outcome::Inspected { partitions, .. } => partitions,
        _ => Vec::new(),
    }
}
