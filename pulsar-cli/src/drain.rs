//! The loop of `read` and `consume`: receive, write to stdout, and acknowledge what was written.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use pulsar_io_mio::{AckToken, Consumer, Error, ErrorCode, Message};

use crate::ending::{Ending, is_signalled, on_signal};
use crate::output::{OnBadMessage, Printer, Stdout};
use crate::read::Filter;
use crate::report::Reporter;
use crate::source::SourceArgs;
use crate::tail::Tails;

const FLUSH_AT: usize = 64 << 10;

#[derive(Debug)]
pub enum Role {
    Consumer,
    Reader { filter: Filter, tails: Tails },
}

#[derive(Debug)]
pub struct Drain {
    consumer: Consumer,
    role: Role,
    printer: Printer,
    stdout: Stdout,
    buffer: Vec<u8>,
    /// The messages in `buffer`, each with where its bytes end.
    unwritten: Vec<(usize, AckToken)>,
    wanted: u64,
    idle: Option<Duration>,
    on_bad_message: OnBadMessage,
    bad_messages: u64,
    /// Whether whoever reads a reader's output has gone away.
    is_unheard: bool,
    reporter: Reporter,
}

impl Drain {
    pub fn new(
        consumer: Consumer,
        role: Role,
        printer: Printer,
        source: &SourceArgs,
        on_bad_message: OnBadMessage,
        reporter: Reporter,
    ) -> Self {
        Self {
            consumer,
            role,
            printer,
            stdout: Stdout::new(),
            buffer: Vec::new(),
            unwritten: Vec::new(),
            wanted: source.count.unwrap_or(u64::MAX),
            idle: source.idle,
            on_bad_message,
            bad_messages: 0,
            is_unheard: false,
            reporter,
        }
    }

    pub fn run(mut self, leave: fn(&Consumer) -> Result<(), Error>) -> Result<Ending, Error> {
        let watch = self.reporter.watch(&self.consumer);
        // A signal wakes a waiting loop by leaving, which must not overtake acks that are still to be made.
        let left = Arc::new(Mutex::new(None));
        let leave_once = {
            let (left, consumer, watch) = (left.clone(), self.consumer.clone(), watch.clone());
            move || {
                let mut left = left.lock().unwrap_or_else(PoisonError::into_inner);
                left.get_or_insert_with(|| (watch.finish(&consumer), leave(&consumer))).clone()
            }
        };
        let from_signal = leave_once.clone();
        on_signal(move || drop(from_signal()));
        let drained = self.drain(&left);
        let (counters, left) = leave_once();
        watch.report_end(&counters, self.bad_messages);
        drained.and(left)?;
        Ok(if self.bad_messages + counters.damaged > 0 { Ending::WithBadMessages } else { Ending::Done })
    }

    /// Holds `busy` except while it waits with everything written and acknowledged.
    fn drain<T>(&mut self, busy: &Mutex<T>) -> Result<(), Error> {
        let mut next = Ok(None);
        loop {
            let guard = busy.lock().unwrap_or_else(PoisonError::into_inner);
            let worked = self.work(next);
            let goes_on = self.flush().and(worked)? && !self.is_unheard;
            drop(guard);
            if !goes_on {
                return Ok(());
            }
            let since = Instant::now();
            next = self.consumer.recv_timeout(self.idle.unwrap_or(Duration::MAX));
            if matches!(next, Ok(None)) && self.idle.is_some_and(|idle| since.elapsed() >= idle) {
                return Ok(());
            }
        }
    }

    /// Handles `next` and whatever else has come. Returns whether to wait for more.
    fn work(&mut self, mut next: Result<Option<Message>, Error>) -> Result<bool, Error> {
        while self.wanted > 0 && !self.is_unheard && !is_signalled() {
            let from_tail = match &mut self.role {
                Role::Reader { tails, .. } if matches!(next, Ok(None)) => tails.items.pop_front(),
                _ => None,
            };
            let is_tail = from_tail.is_some();
            let item = from_tail.or_else(|| std::mem::replace(&mut next, Ok(None)).transpose());
            match item.or_else(|| self.consumer.try_recv().transpose()) {
                None => return Ok(true),
                Some(Ok(message)) => self.show(&message, is_tail)?,
                Some(Err(end)) if end.code() == ErrorCode::EndOfStream => break,
                Some(Err(error)) if error.is_fatal() => return Err(error),
                Some(Err(error)) => {
                    self.handle_bad(error.damage().map(|damage| damage.ack_token()), error)?
                }
            }
        }
        Ok(false)
    }

    #[inline]
    fn show(&mut self, message: &Message, is_tail: bool) -> Result<(), Error> {
        if let Role::Reader { filter, tails } = &self.role
            && (!filter.accepts(message) || (!is_tail && tails.covers(message)))
        {
            return Ok(());
        }
        if let Err(cause) = self.printer.print(message, &mut self.buffer) {
            let cause = cause.context(format_args!("message {} of {}", message.id(), message.topic()));
            return self.handle_bad(Some(message.ack_token()), cause);
        }
        self.wanted -= 1;
        match self.role {
            Role::Reader { .. } => {}
            Role::Consumer if self.buffer.is_empty() => self.consumer.ack(message),
            Role::Consumer => self.unwritten.push((self.buffer.len(), message.ack_token())),
        }
        if self.buffer.len() >= FLUSH_AT || self.unwritten.len() >= FLUSH_AT { self.flush() } else { Ok(()) }
    }

    fn handle_bad(&mut self, token: Option<AckToken>, cause: Error) -> Result<(), Error> {
        // So that on a terminal the report stands in the message's place.
        self.flush()?;
        let discards = self.on_bad_message.handle(&cause, &self.reporter)?;
        self.bad_messages += 1;
        token.filter(|_| discards).inspect(|token| self.consumer.ack(token));
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        let (written, result) = self.stdout.write(&self.buffer);
        self.buffer.clear();
        self.buffer.shrink_to(4 * FLUSH_AT);
        self.unwritten
            .drain(..)
            .filter(|(end, _)| *end <= written)
            .for_each(|(_, token)| self.consumer.ack(&token));
        let Err(cause) = result else { return Ok(()) };
        let advice = match (cause.kind(), &self.role) {
            (io::ErrorKind::BrokenPipe, Role::Reader { .. }) => {
                self.is_unheard = true;
                return Ok(());
            }
            (io::ErrorKind::BrokenPipe, _) => {
                "; what was already in the pipe is acknowledged. Use `pulsarcat read` to look, or -n to take a number of messages"
            }
            (_, Role::Consumer) => "; what was not written stays unacknowledged",
            _ => "",
        };
        Err(Error::new(ErrorCode::Io, format!("cannot write to stdout: {cause}{advice}")))
    }
}
