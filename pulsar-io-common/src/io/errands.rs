//! What may block, on threads of its own: name resolution, connecting and credentials.
//!
//! A thread cannot be stopped when the engine gives up on its connection and begins another. So a new errand
//! waits where an old one may be stuck, and is forgotten if its own connection closes meanwhile.

use std::collections::{BTreeMap, VecDeque};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::task::Waker;

use pulsar_core::{BrokerAddress, ConnectionId, Credentials, Error, ErrorCode};
use pulsar_security::Authenticator;

use crate::io::dial::Dialler;
use crate::io::transport::Layer;

/// Lookups name the addresses, so there is no other bound on how many there are.
const MAX_DIALS: usize = 256;

#[derive(Debug)]
pub(super) struct BlockingTasks {
    dialler: Arc<Dialler>,
    authenticator: Option<Arc<dyn Authenticator>>,
    dials: Dials,
    /// For credentials, oldest first.
    requests: VecDeque<Request>,
    is_asking: bool,
    sender: mpsc::Sender<Answer>,
    answers: mpsc::Receiver<Answer>,
    waker: Waker,
}

#[derive(Debug)]
struct Request {
    connection: ConnectionId,
    address: BrokerAddress,
    challenge: Option<Vec<u8>>,
}

pub(super) enum Answer {
    Dialled(ConnectionId, Result<(TcpStream, Layer), Error>),
    Credentials(ConnectionId, Result<Credentials, Error>),
}

impl BlockingTasks {
    pub fn new(
        dialler: Dialler,
        authenticator: Option<Arc<dyn Authenticator>>,
        waker: Waker,
    ) -> Self {
        let (sender, answers) = mpsc::channel();
        Self {
            dialler: Arc::new(dialler),
            authenticator,
            dials: Dials::default(),
            requests: VecDeque::new(),
            is_asking: false,
            sender,
            answers,
            waker,
        }
    }

    pub fn dial(&mut self, connection: ConnectionId, address: BrokerAddress) {
        self.dials.waiting.push_back((connection, address));
    }

    pub fn ask(
        &mut self,
        connection: ConnectionId,
        address: BrokerAddress,
        challenge: Option<Vec<u8>>,
    ) {
        self.requests
            .retain(|request| request.connection != connection);
        self.requests.push_back(Request {
            connection,
            address,
            challenge,
        });
    }

    pub fn forget(&mut self, connection: ConnectionId) {
        self.dials.forget(connection);
        self.requests
            .retain(|request| request.connection != connection);
    }

    /// Starts what can start.
    pub fn begin(&mut self) {
        while let Some((connection, address)) = self.dials.begin_next() {
            let dialler = self.dialler.clone();
            self.run(
                move || dialler.dial(&address),
                move |result| Answer::Dialled(connection, result),
            );
        }
        if !self.is_asking
            && let Some(Request {
                connection,
                address,
                challenge,
            }) = self.requests.pop_front()
            && let Some(authenticator) = self.authenticator.clone()
        {
            self.is_asking = true;
            let ask = move || authenticator.credentials(&address, challenge.as_deref());
            self.run(ask, move |result| Answer::Credentials(connection, result));
        }
    }

    /// A socket that nobody waits for any more is closed here.
    pub fn poll_answer(&mut self) -> Option<Answer> {
        loop {
            let answer = self.answers.try_recv().ok()?;
            match &answer {
                Answer::Credentials(..) => self.is_asking = false,
                Answer::Dialled(connection, _) if self.dials.end(*connection) => {}
                Answer::Dialled(..) => continue,
            }
            return Some(answer);
        }
    }

    fn run<T>(
        &self,
        errand: impl FnOnce() -> Result<T, Error> + Send + 'static,
        answer: impl Fn(Result<T, Error>) -> Answer + Copy + Send + 'static,
    ) {
        let reply = |sender: mpsc::Sender<Answer>, waker: Waker| {
            move |result| {
                _ = sender.send(answer(result));
                waker.wake();
            }
        };
        let from_thread = reply(self.sender.clone(), self.waker.clone());
        let panicked = |_| {
            Err(Error::new(
                ErrorCode::Credentials,
                "the authenticator panicked",
            ))
        };
        let thread = std::thread::Builder::new().name("pulsar-connect".into());
        if let Err(cause) = thread.spawn(move || {
            from_thread(catch_unwind(AssertUnwindSafe(errand)).unwrap_or_else(panicked))
        }) {
            let cause = Error::new(ErrorCode::Io, format!("cannot start a thread: {cause}"))
                .with_retryable(true)
                .with_source(cause);
            reply(self.sender.clone(), self.waker.clone())(Err(cause));
        }
    }
}

#[derive(Debug)]
struct Dials<Id = ConnectionId> {
    waiting: VecDeque<(Id, BrokerAddress)>,
    running: BTreeMap<Id, Dial>,
}

#[derive(Debug)]
struct Dial {
    address: BrokerAddress,
    is_abandoned: bool,
}

impl<Id> Default for Dials<Id> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            running: BTreeMap::new(),
        }
    }
}

impl<Id: Copy + Ord> Dials<Id> {
    fn begin_next(&mut self) -> Option<(Id, BrokerAddress)> {
        if self.running.len() >= MAX_DIALS {
            return None;
        }
        let is_stuck = |address: &BrokerAddress| {
            self.running
                .values()
                .any(|it| it.is_abandoned && it.address == *address)
        };
        let index = self
            .waiting
            .iter()
            .position(|(_, address)| !is_stuck(address))?;
        let (connection, address) = self.waiting.remove(index)?;
        self.running.insert(
            connection,
            Dial {
                address: address.clone(),
                is_abandoned: false,
            },
        );
        Some((connection, address))
    }

    fn forget(&mut self, connection: Id) {
        self.waiting.retain(|(waiting, _)| *waiting != connection);
        if let Some(dial) = self.running.get_mut(&connection) {
            dial.is_abandoned = true;
        }
    }

    /// Returns whether its connection still waits for it.
    fn end(&mut self, connection: Id) -> bool {
        self.running
            .remove(&connection)
            .is_some_and(|dial| !dial.is_abandoned)
    }
}

#[cfg(test)]
mod tests {
    use pulsar_core::Config;

    use super::*;

    fn begin(dials: &mut Dials<usize>, connection: usize, host: &str) -> Option<usize> {
        let address = Config::new(&format!("pulsar://{host}"))
            .unwrap()
            .url()
            .addresses()[0]
            .clone();
        dials.waiting.push_back((connection, address));
        dials.begin_next().map(|(connection, _)| connection)
    }

    #[test]
    fn an_address_whose_dial_is_stuck_gets_no_second_thread() {
        let mut dials = Dials::default();
        assert_eq!(begin(&mut dials, 0, "stuck"), Some(0));
        for attempt in 1..100 {
            dials.forget(attempt - 1);
            assert_eq!(begin(&mut dials, attempt, "stuck"), None);
        }
        assert_eq!(
            (begin(&mut dials, 100, "other"), dials.waiting.len()),
            (Some(100), 1)
        );
        assert!(!dials.end(0) && dials.end(100));
        assert_eq!(
            dials.begin_next().map(|(connection, _)| connection),
            Some(99)
        );
    }

    #[test]
    fn many_addresses_share_a_bounded_number_of_threads() {
        let mut dials = Dials::default();
        let begun =
            (0..1000).filter_map(|number| begin(&mut dials, number, &format!("host-{number}")));
        assert_eq!(begun.count(), MAX_DIALS);
    }
}
