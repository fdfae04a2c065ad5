//! Finds the transaction coordinators, and repeats each question until one has answered it.
//!
//! A coordinator lives with the broker that owns its partition of a system topic, and moves as any topic does.
//! Segments have coordinators of their own, which are found in the same way.

use std::collections::{BTreeMap, VecDeque};

use pulsar_proto::TopicName;
use pulsar_proto::wire::{self, Command, ServerError};

use crate::ids::{RequestId, TopicKind};
use crate::net::{Link, LinkKind, Net, Owner, Part, Reply, Signal, Step};
use crate::time::earliest;
use crate::{Error, ErrorCode, OperationId, Time, TransactionId};

const ASSIGNMENTS: &str = "persistent://pulsar/system/transaction_coordinator_assign";
pub(super) const FIRST_VERSION: i32 = 19;

/// Each has one question at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Asker {
    Beginning(OperationId),
    Transaction(TransactionId),
    /// The abort of an id that a transaction has given up unused.
    Discard(TransactionId),
}

#[derive(Debug)]
pub(super) struct Answer {
    pub asker: Asker,
    pub question: Command,
    pub reply: Reply,
    /// Whether the question was sent once without an answer that shows it to have had no effect.
    pub may_have_counted: bool,
}

#[derive(Debug, Default)]
pub(super) struct Coordinators {
    pub answers: VecDeque<Answer>,
    kind: TopicKind,
    count: Option<u32>,
    count_request: Option<RequestId>,
    count_retry_at: Option<Time>,
    count_failures: u32,
    turn: u32,
    links: BTreeMap<u64, Coordinator>,
    questions: BTreeMap<Asker, Question>,
    last_error: Option<Error>,
}

#[derive(Debug)]
struct Coordinator {
    link: Link,
    retry_at: Option<Time>,
}

#[derive(Debug)]
struct Question {
    command: Command,
    /// A new transaction has none until they are counted.
    coordinator: Option<u64>,
    request: Option<RequestId>,
    deadline: Time,
    may_have_counted: bool,
}

impl Coordinators {
    pub fn new(kind: TopicKind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }

    /// The command gets its request id here. There will be an answer within the operation timeout.
    pub fn ask(&mut self, net: &Net, asker: Asker, command: impl Into<Command>) {
        let command = command.into();
        let question = Question {
            coordinator: match &command {
                Command::AddPartitionToTxn(it) => it.txnid_most_bits,
                Command::AddSubscriptionToTxn(it) => it.txnid_most_bits,
                Command::EndTxn(it) => it.txnid_most_bits,
                _ => None,
            },
            command,
            request: None,
            deadline: net.operation_deadline(),
            may_have_counted: false,
        };
        self.questions.insert(asker, question);
    }

    pub fn is_asking(&self, asker: Asker) -> bool {
        self.questions.contains_key(&asker)
    }

    pub fn has_questions(&self) -> bool {
        !self.questions.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let retry_at = |question: &Question| match question.coordinator {
            // One that is on its way waits for its answer, whatever has become of the others.
            _ if question.request.is_some() => None,
            Some(number) => self.links.get(&number)?.retry_at,
            None => self.count_retry_at,
        };
        earliest(
            self.questions
                .values()
                .flat_map(|it| [Some(it.deadline), retry_at(it)]),
        )
    }

    /// Sends what can be sent, and gives up on what is overdue.
    pub fn advance(&mut self, net: &mut Net) {
        let now = net.now;
        self.give_up(net, |question| now.has_reached(question.deadline), None);
        for asker in Vec::from_iter(self.questions.keys().copied()) {
            self.send(net, asker);
        }
    }

    pub fn handle_signal(&mut self, net: &mut Net, number: Option<u64>, signal: Signal) {
        let Some(number) = number else {
            if let Signal::Reply(id, reply) = signal
                && self.count_request.take_if(|own| *own == id).is_some()
            {
                self.handle_count(net, reply);
            }
            return;
        };
        let Some(Coordinator { link, .. }) = self.links.get_mut(&number) else {
            return;
        };
        match link.handle(net, signal) {
            Step::Located(connection) if net.abilities(connection).version < FIRST_VERSION => {
                let cause = Error::new(
                    ErrorCode::Unsupported,
                    "the broker is too old for transactions",
                );
                self.handle_down(net, number, cause);
            }
            Step::Located(connection)
                if self.kind == TopicKind::Scalable
                    && !net.abilities(connection).scalable_topics =>
            {
                self.handle_down(net, number, Error::lacks_scalable_topics());
            }
            Step::Located(connection) => {
                let (tc_id, scalable) = (number, flag_of(self.kind));
                link.open(net, connection, |request_id, _| wire::TcClientConnect {
                    request_id,
                    tc_id,
                    scalable,
                });
            }
            Step::Down(cause) => self.handle_down(net, number, cause),
            Step::Reply(request, reply) => self.handle_reply(net, number, request, reply),
            _ => {}
        }
    }

    fn send(&mut self, net: &mut Net, asker: Asker) {
        let Some(question) = self
            .questions
            .get_mut(&asker)
            .filter(|it| it.request.is_none())
        else {
            return;
        };
        let number = match (question.coordinator, self.count) {
            (Some(number), _) => number,
            (None, Some(count)) => {
                self.turn = self.turn.wrapping_add(1);
                *question.coordinator.insert((self.turn % count).into())
            }
            (None, None) => return self.ask_for_count(net),
        };
        let coordinator = self.links.entry(number).or_insert_with(|| Coordinator {
            link: Link::new(
                Owner::of_engine(Part::Coordinator(self.kind, Some(number))),
                LinkKind::Coordinator,
            ),
            retry_at: None,
        });
        coordinator.retry_at.take_if(|at| net.now.has_reached(*at));
        if coordinator.retry_at.is_none() {
            coordinator
                .link
                .start(net, &assignments().partition(number as u32));
        }
        let command =
            |request_id, _| addressed(question.command.clone(), request_id, self.kind, number);
        question.request = coordinator.link.request(net, command);
    }

    fn ask_for_count(&mut self, net: &mut Net) {
        self.count_retry_at.take_if(|at| net.now.has_reached(*at));
        if self.count_request.is_none() && self.count_retry_at.is_none() {
            let owner = Owner::of_engine(Part::Coordinator(self.kind, None));
            self.count_request = Some(net.ask_cluster(owner, None, count_question));
        }
    }

    fn handle_count(&mut self, net: &mut Net, reply: Reply) {
        let message = "the cluster has no transaction coordinator (transactionCoordinatorEnabled)";
        let cause = match reply {
            Ok(Command::PartitionMetadataResponse(reply)) if reply.partitions() > 0 => {
                self.count = Some(reply.partitions());
                self.turn = net.rng.next() as u32;
                return;
            }
            Err(cause) if cause.code() != ErrorCode::TopicNotFound => cause,
            _ => Error::new(ErrorCode::Unsupported, message),
        };
        if cause.is_retryable() {
            self.count_retry_at = Some(net.retry_time(&mut self.count_failures));
            self.last_error = Some(cause);
        } else {
            self.give_up(net, |question| question.coordinator.is_none(), Some(cause));
        }
    }

    fn handle_reply(&mut self, net: &mut Net, number: u64, request: RequestId, reply: Reply) {
        let mut questions = self.questions.iter_mut();
        let Some((&asker, question)) = questions.find(|(_, it)| it.request == Some(request)) else {
            return;
        };
        question.request = None;
        match reply {
            Err(cause) if cause.is_retryable() && !is_verdict(&cause) => {
                // A coordinator that is being unloaded can fail a request that it has already logged.
                question.may_have_counted = true;
                self.handle_down(net, number, cause);
            }
            reply => self.answer(net, asker, reply),
        }
    }

    fn handle_down(&mut self, net: &mut Net, number: u64, cause: Error) {
        if let Some(coordinator) = self
            .links
            .get_mut(&number)
            .filter(|it| it.retry_at.is_none())
        {
            coordinator.link.abandon(net);
            coordinator.retry_at = Some(coordinator.link.retry_time(net));
        }
        let is_waiting = |it: &Question| it.coordinator == Some(number) && it.request.is_none();
        if !cause.is_retryable() {
            return self.give_up(net, is_waiting, Some(cause));
        }
        // A new transaction can try the next coordinator.
        for question in self.questions.values_mut() {
            if matches!(question.command, Command::NewTxn(_)) && is_waiting(question) {
                question.coordinator = None;
            }
        }
        self.last_error = Some(cause);
    }

    /// With no `cause`, it is for their deadline.
    fn give_up(
        &mut self,
        net: &mut Net,
        is_lost: impl Fn(&Question) -> bool,
        cause: Option<Error>,
    ) {
        let lost = self
            .questions
            .iter()
            .filter(|(_, question)| is_lost(question));
        for asker in Vec::from_iter(lost.map(|(asker, _)| *asker)) {
            let silence = format!(
                "no transaction coordinator answered in {:?}",
                net.config.operation_timeout
            );
            let cause = match (&cause, &self.last_error) {
                (Some(cause), _) => cause.clone(),
                (None, Some(last)) => last.clone().context(silence),
                (None, None) => Error::new(ErrorCode::Timeout, silence),
            };
            self.answer(net, asker, Err(cause));
        }
    }

    fn answer(&mut self, net: &mut Net, asker: Asker, reply: Reply) {
        let Some(question) = self.questions.remove(&asker) else {
            return;
        };
        net.cancel_all(question.request);
        self.last_error.take_if(|_| reply.is_ok());
        self.answers.push_back(Answer {
            asker,
            reply,
            may_have_counted: question.may_have_counted || question.request.is_some(),
            question: question.command,
        });
    }
}

pub(super) fn count_question(request_id: u64) -> wire::PartitionMetadata {
    wire::PartitionMetadata {
        topic: ASSIGNMENTS.into(),
        request_id,
        metadata_auto_creation_enabled: Some(false),
    }
}

fn assignments() -> TopicName {
    ASSIGNMENTS.parse().expect("it is a valid name")
}

/// Whether the coordinator has said something of the transaction itself.
fn is_verdict(cause: &Error) -> bool {
    cause.is_refusal(ServerError::InvalidTxnStatus)
        || cause.is_refusal(ServerError::TransactionNotFound)
}

fn flag_of(kind: TopicKind) -> Option<bool> {
    (kind == TopicKind::Scalable).then_some(true)
}

fn addressed(mut command: Command, request_id: u64, kind: TopicKind, coordinator: u64) -> Command {
    let address = (request_id, flag_of(kind));
    match &mut command {
        Command::NewTxn(it) => {
            (it.request_id, it.scalable) = address;
            it.tc_id = Some(coordinator);
        }
        Command::AddPartitionToTxn(it) => (it.request_id, it.scalable) = address,
        Command::AddSubscriptionToTxn(it) => (it.request_id, it.scalable) = address,
        Command::EndTxn(it) => (it.request_id, it.scalable) = address,
        _ => {}
    }
    command
}
