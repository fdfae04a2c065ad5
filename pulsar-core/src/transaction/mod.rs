//! An engine's transactions. They know producers by their receipts and consumers by their tokens, and the engine
//! passes on what concerns those as [`News`].

mod commands;
mod coordinators;

mod open;
mod presence;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use pulsar_proto::TopicName;
use pulsar_proto::wire::{Command, TxnAction};

use self::commands::{begin_command, bounded, end_command, id_in};
use self::coordinators::{Answer, Asker, Coordinators};
pub(crate) use self::open::{Clearance, Pledge};
use self::open::{Ending, Transaction};
pub(crate) use self::presence::Presence;
use crate::ids::TopicKind;
use crate::net::{Net, Signal};
use crate::time::earliest;
use crate::{
    AckToken, Error, ErrorCode, OperationId, Outcome, ProducerId, Receipt, Time, TransactionId,
};

#[derive(Debug)]
pub(crate) struct Transactions {
    pub news: VecDeque<News>,
    /// By their kind.
    coordinators: [Coordinators; 2],
    /// What the last transaction has touched, and so the next is likely to.
    usual_kind: TopicKind,
    /// When each one that has no id yet will time out.
    beginning: BTreeMap<OperationId, Time>,
    open: BTreeMap<TransactionId, Transaction>,
}

#[derive(Debug)]
pub(crate) enum News {
    Completed(OperationId, Result<Outcome, Error>),
    /// An entry for this partition may have its [`Clearance`] now.
    Clearance(ProducerId, TopicName),
    /// With whether these acks are known to have been committed.
    Ended(Vec<AckToken>, bool),
}

impl Default for Transactions {
    fn default() -> Self {
        Self {
            news: VecDeque::new(),
            coordinators: [TopicKind::Classic, TopicKind::Scalable].map(Coordinators::new),
            usual_kind: TopicKind::Classic,
            beginning: BTreeMap::new(),
            open: BTreeMap::new(),
        }
    }
}

impl Transactions {
    #[inline]
    pub fn is_idle(&self) -> bool {
        let is_idle = |it: &Coordinators| !it.has_questions() && it.answers.is_empty();
        self.open.is_empty() && self.coordinators.iter().all(is_idle)
    }

    pub fn begin(&mut self, net: &Net, operation: OperationId, timeout: Duration) {
        self.beginning.insert(operation, net.now + bounded(timeout));
        let coordinators = &mut self.coordinators[self.usual_kind as usize];
        coordinators.ask(net, Asker::Beginning(operation), begin_command(timeout));
    }

    /// `None` while its frames have to wait for that. Those of one that has failed are never written.
    pub fn id_on_wire(&self, id: TransactionId) -> Option<TransactionId> {
        match self.open.get(&id).filter(|it| it.failure().is_none()) {
            Some(transaction) => transaction.id_on_wire,
            None => Some(id),
        }
    }

    /// Whether it takes further sends and acks.
    pub fn check_open(&self, id: TransactionId) -> Result<(), Error> {
        let transaction = self.open.get(&id).filter(|it| it.call.is_none());
        transaction
            .ok_or_else(|| not_open(id))?
            .failure()
            .map_or(Ok(()), Err)
    }

    pub fn add_send(&mut self, net: &Net, id: TransactionId, receipt: &Receipt) {
        if let Some(transaction) = self.open.get_mut(&id) {
            transaction.add_round(net, receipt.record());
        }
    }

    /// For a send that was refused, so that the rest cannot be committed without it.
    pub fn doom(&mut self, net: &Net, id: TransactionId, cause: Error) {
        if let Some(transaction) = self.open.get_mut(&id) {
            transaction.doom(net, cause);
        }
    }

    /// An ack that could not be made dooms it, so that its sends cannot be committed without that.
    pub fn add_ack(&mut self, net: &Net, id: TransactionId, pledge: Result<Pledge, Error>) {
        match (self.open.get_mut(&id), pledge) {
            (Some(transaction), Ok(pledge)) => transaction.add_pledge(net, pledge),
            (Some(transaction), Err(cause)) => transaction.doom(net, cause),
            (None, _) => {}
        }
    }

    pub fn end(&mut self, net: &Net, id: TransactionId, operation: OperationId, commit: bool) {
        let Some(transaction) = self.open.get_mut(&id).filter(|it| it.call.is_none()) else {
            return self
                .news
                .push_back(News::Completed(operation, Err(not_open(id))));
        };
        transaction.call = Some((operation, commit));
        if !commit {
            transaction.doom(
                net,
                Error::new(ErrorCode::Closed, "the application asked for that"),
            );
        }
    }

    pub fn clearance(&self, id: TransactionId, topic: &TopicName) -> Clearance {
        let Some(transaction) = self.open.get(&id) else {
            let message = format!("transaction {id} has ended");
            return Clearance::Refused(Error::new(ErrorCode::TransactionAborted, message));
        };
        transaction.clearance(topic)
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let own = self.open.values().map(|it| it.next_deadline(now));
        earliest(own.chain(self.coordinators.iter().map(Coordinators::next_deadline)))
    }

    pub fn handle_coordinator_signal(
        &mut self,
        net: &mut Net,
        kind: TopicKind,
        number: Option<u64>,
        signal: Signal,
    ) {
        self.coordinators[kind as usize].handle_signal(net, number, signal);
    }

    pub fn handle_ack_signal(&mut self, net: &Net, id: TransactionId, signal: Signal) {
        if let (Some(transaction), Signal::Reply(request, reply)) = (self.open.get_mut(&id), signal)
            && transaction.ack_requests.remove(&request)
            && let Err(cause) = reply
        {
            transaction.doom(net, cause.context("an ack failed"));
        }
    }

    /// Works out what is owed after any change, also in a producer, and at a deadline.
    pub fn reconcile(&mut self, net: &mut Net) {
        loop {
            for kind in [TopicKind::Classic, TopicKind::Scalable] {
                while let Some(answer) = self.coordinators[kind as usize].answers.pop_front() {
                    self.handle_answer(net, kind, answer);
                }
            }
            for id in Vec::from_iter(self.open.keys().copied()) {
                self.advance(net, id);
            }
            self.coordinators.iter_mut().for_each(|it| it.advance(net));
            if self.coordinators.iter().all(|it| it.answers.is_empty()) {
                return;
            }
        }
    }

    fn handle_answer(&mut self, net: &Net, kind: TopicKind, answer: Answer) {
        match answer.asker {
            Asker::Transaction(id) => {
                if let Some(transaction) = self.open.get_mut(&id) {
                    transaction.handle_answer(net, answer);
                }
            }
            // It holds nothing back, and ends at its timeout anyway.
            Asker::Discard(_) => {}
            Asker::Beginning(operation) => {
                let timeout_at = self.beginning.remove(&operation).unwrap_or(net.now);
                let result = answer
                    .reply
                    .and_then(|reply| self.handle_begun(kind, reply, timeout_at));
                let result = result.map_err(|cause| cause.context("cannot begin a transaction"));
                self.news.push_back(News::Completed(operation, result));
            }
        }
    }

    fn handle_begun(
        &mut self,
        kind: TopicKind,
        reply: Command,
        timeout_at: Time,
    ) -> Result<Outcome, Error> {
        let transaction = id_in(kind, &reply)?;
        if self.open.contains_key(&transaction) {
            return Err(Error::new(
                ErrorCode::Protocol,
                "the coordinator gave an id that is in use",
            ));
        }
        self.open
            .insert(transaction, Transaction::new(transaction, timeout_at));
        Ok(Outcome::Begun { transaction })
    }

    fn advance(&mut self, net: &mut Net, id: TransactionId) {
        let Some(transaction) = self.open.get_mut(&id) else {
            return;
        };
        transaction.advance(net);
        if let Some(discarded) = transaction.discarded.take() {
            self.usual_kind = transaction.kind;
            let abort = end_command(discarded, TxnAction::Abort);
            self.coordinators[discarded.kind as usize].ask(net, Asker::Discard(discarded), abort);
        }
        let coordinators = &mut self.coordinators[transaction.kind as usize];
        if !coordinators.is_asking(Asker::Transaction(id))
            && let Some(question) = transaction.next_question(net.now)
        {
            coordinators.ask(net, Asker::Transaction(id), question);
        }
        if std::mem::take(&mut transaction.has_changed) {
            let rounds = transaction.rounds.iter();
            self.news
                .extend(rounds.map(|it| News::Clearance(it.producer, it.topic.clone())));
        }
        let Some(ending) = transaction.ending.clone() else {
            return;
        };
        net.cancel_all(std::mem::take(&mut transaction.ack_requests));
        if !transaction.tokens.is_empty() {
            let is_committed = matches!(ending, Ending::Committed);
            self.news.push_back(News::Ended(
                std::mem::take(&mut transaction.tokens),
                is_committed,
            ));
        }
        let Some((operation, is_commit)) = transaction.call else {
            return;
        };
        let failure = match ending {
            Ending::Committed => None,
            Ending::Unknown(cause) => Some(cause),
            Ending::Aborted(_) if is_commit => transaction.failure(),
            Ending::Aborted(cause) => cause.map(|it| {
                it.context(format_args!(
                    "transaction {id} stays open until its timeout"
                ))
            }),
        };
        self.news.push_back(News::Completed(
            operation,
            failure.map_or(Ok(Outcome::Done), Err),
        ));
        self.open.remove(&id);
    }
}

fn not_open(id: TransactionId) -> Error {
    Error::new(
        ErrorCode::Closed,
        format!("transaction {id} has been ended, or is another client's"),
    )
}
