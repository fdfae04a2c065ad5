//! A consumer's life: its phases, a fatal error, and the close.
//!
//! A close takes each partition down only when its dead letters are stored and its acks confirmed,
//! attaching again for that if it must, until the deadline.

use pulsar_proto::wire::{self, Command};

use crate::consumer::Consumer;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::targets::CONSUMER;
use crate::{ConsumerState, Error, ErrorClass, ErrorCode, OperationId, Outcome};

#[derive(Debug)]
pub(in crate::consumer) enum Phase {
    Subscribing(OperationId),
    Running,
    /// The error has yet to be handed out.
    Failed(Error),
    Closing {
        operations: Vec<OperationId>,
        unsubscribe: bool,
        failure: Option<Error>,
    },
    Closed,
}

impl Consumer {
    pub fn state(&self) -> ConsumerState {
        match self.phase {
            Phase::Subscribing(_) => ConsumerState::Subscribing,
            Phase::Running if self.is_at_end() && self.put_back.is_empty() && self.walk.is_spent() => {
                ConsumerState::AtEnd
            }
            Phase::Running | Phase::Failed(_) => ConsumerState::Running,
            Phase::Closing { .. } | Phase::Closed => ConsumerState::Closed,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Subscribing(_) | Phase::Running)
    }

    pub(super) fn is_short_of_end(&self) -> bool {
        self.plan.has_end() && self.state() != ConsumerState::AtEnd
    }

    pub(super) fn fail(&mut self, cx: &mut Context, cause: Error) {
        self.flush_all_acks(cx);
        if self.is_open() {
            self.left_short_of_end = self.is_short_of_end();
            let (subscription, code) = (&self.plan.name, cause.code().as_str());
            tracing::error!(target: CONSUMER, subscription, code, %cause, "consumer failed");
        }
        match self.phase {
            Phase::Subscribing(operation) => {
                cx.events.complete(operation, Err(cause.clone().fatal(ErrorClass::Create)));
                self.finish(cx, &cause);
            }
            Phase::Running => {
                self.dismantle(cx, &cause);
                self.phase = Phase::Failed(cause.fatal(ErrorClass::Source));
                cx.events.readable(self.id);
            }
            Phase::Failed(_) | Phase::Closing { .. } | Phase::Closed => {}
        }
    }

    pub fn close(&mut self, cx: &mut Context, operation: OperationId, unsubscribe: bool) {
        if self.is_open() {
            self.left_short_of_end = self.is_short_of_end();
        }
        match &mut self.phase {
            Phase::Closing { operations, .. } => return operations.push(operation),
            Phase::Subscribing(first) => {
                cx.events.complete(*first, Err(Error::closed().fatal(ErrorClass::Create)))
            }
            Phase::Running | Phase::Failed(_) | Phase::Closed => {}
        }
        let unsubscribe = unsubscribe && self.plan.durable;
        self.phase = Phase::Closing { operations: vec![operation], unsubscribe, failure: None };
        if let Some(cause) = self.unmoved() {
            self.spoil_close(cause);
        }
        cx.timers.set((self.id, Timer::Phase), cx.net.operation_deadline());
        cx.events.readable(self.id);
        self.discovery.stop(&mut cx.net);
        self.abandon_seek(cx, &Error::closed());
        self.put_back.clear();
        if unsubscribe {
            self.attach_waiting(cx);
        }
        for slot in self.partitions.slots() {
            self.withdraw(slot);
            self.drop_received(cx, slot, false);
            self.flush_acks(cx, slot);
            self.advance_close(cx, slot);
        }
        self.check_closed(cx);
    }

    /// A message could not be moved, so the close fails. Deleting the subscription would lose that message.
    pub(super) fn spoil_close(&mut self, cause: Error) {
        if let Phase::Closing { unsubscribe, failure, .. } = &mut self.phase {
            let was_to_unsubscribe = std::mem::take(unsubscribe);
            failure.get_or_insert(if was_to_unsubscribe {
                cause.context("cannot unsubscribe")
            } else {
                cause
            });
        }
    }

    /// Takes the partition's next step towards being closed, if the consumer is closing.
    pub(in crate::consumer) fn advance_close(&mut self, cx: &mut Context, slot: Slot) {
        let Phase::Closing { unsubscribe, .. } = self.phase else { return };
        self.flush_acks(cx, slot);
        if self.awaits_last_check(cx, slot) {
            return;
        }
        let Some(partition) =
            self.partitions.get_mut(slot).filter(|partition| partition.last_request.is_none())
        else {
            return;
        };
        let owes_acks = self.plan.durable && !unsubscribe && partition.acks.oldest_unconfirmed().is_some();
        if owes_acks || self.forwarding.has_copy_from(slot) {
            return;
        }
        let (balance, is_attached) = (self.window.credit(slot).balance, partition.link.channel().is_some());
        let delay = partition.boundary.close_delay(balance, cx.now(), cx.net.round_trip);
        if let Some(until) = delay.filter(|_| is_attached && !unsubscribe) {
            return cx.wake_by(self.id, Timer::Close(slot), until);
        }
        partition.last_request = match (unsubscribe, partition.link.channel()) {
            (true, None) => return,
            (true, Some(channel)) => {
                Some(cx.net.request(partition.link.owner, channel.connection, |request_id| {
                    wire::Unsubscribe { consumer_id: channel.link.0, request_id, force: None }
                }))
            }
            (false, _) => partition.link.close(&mut cx.net),
        };
        if partition.last_request.is_none() {
            self.retire_partition(cx, slot);
            self.check_closed(cx);
        }
    }

    /// The reply to a partition's CloseConsumer or Unsubscribe.
    pub(super) fn handle_last_reply(&mut self, cx: &mut Context, slot: Slot, reply: Result<Command, Error>) {
        let (Phase::Closing { unsubscribe, failure, .. }, Some(partition)) =
            (&mut self.phase, self.partitions.get_mut(slot))
        else {
            return;
        };
        match reply {
            Ok(_) => _ = partition.link.abandon(&mut cx.net),
            // It crossed the end of the attachment, so the next one has to ask again.
            Err(_) if *unsubscribe && partition.link.is_down() => {
                partition.last_request = None;
                return self.attach(cx, slot);
            }
            Err(cause) if *unsubscribe => {
                *failure = Some(cause.context(format_args!("cannot unsubscribe from {}", partition.topic())))
            }
            // Its acks are confirmed, and a broker drops a consumer with its connection.
            Err(_) => {}
        }
        self.retire_partition(cx, slot);
        self.check_closed(cx);
    }

    pub(super) fn check_closed(&mut self, cx: &mut Context) {
        if let Phase::Closing { operations, failure, .. } = &mut self.phase
            && self.partitions.len() == 0
        {
            let result = || failure.clone().map_or(Ok(Outcome::Done), Err);
            operations.drain(..).for_each(|operation| cx.events.complete(operation, result()));
            self.finish(cx, &Error::closed());
        }
    }

    pub(in crate::consumer) fn handle_phase_deadline(&mut self, cx: &mut Context) {
        let last_cause = self.last_cause(cx);
        match &mut self.phase {
            Phase::Subscribing(_) => {
                let timeout = self.subscribe_timeout(cx);
                self.fail(cx, last_cause.context(format_args!("gave up subscribing after {timeout:?}")));
            }
            Phase::Closing { unsubscribe, failure, .. } => {
                let owing = self
                    .partitions
                    .iter()
                    .find(|(_, partition)| *unsubscribe || partition.last_request.is_none());
                let failed = owing.map(|(_, partition)| match unsubscribe {
                    true => last_cause.context(format_args!("cannot unsubscribe from {}", partition.topic())),
                    false => {
                        let message =
                            format!("closed with acks for {} unconfirmed: {last_cause}", partition.topic());
                        Error::new(ErrorCode::AcksUnconfirmed, message)
                    }
                });
                *failure = failure.take().or(failed);
                self.dismantle(cx, &Error::closed());
                self.check_closed(cx);
            }
            Phase::Running | Phase::Failed(_) | Phase::Closed => {}
        }
    }

    /// The best explanation of why something is taking so long.
    pub(super) fn last_cause(&self, cx: &Context) -> Error {
        let of_partition = self
            .partitions
            .iter()
            .find_map(|(_, partition)| Some(partition.link.last_error.clone()?.context(partition.topic())));
        let of_discovery = self.discovery.last_error.clone().filter(|_| !self.discovery.is_resolved());
        of_partition.or(of_discovery).unwrap_or_else(|| {
            let attached = self
                .partitions
                .iter()
                .find_map(|(_, partition)| cx.net.broker(partition.link.channel()?.connection));
            Error::new(
                ErrorCode::Timeout,
                format!("no answer from {}", attached.unwrap_or(cx.net.service_address(None))),
            )
        })
    }

    pub(super) fn finish(&mut self, cx: &mut Context, cause: &Error) {
        self.dismantle(cx, cause);
        self.phase = Phase::Closed;
        cx.events.readable(self.id);
        let status = self.status(cx);
        cx.events.close(self.id, status);
        cx.finished.push(self.id);
    }

    /// Ends everything that is under way, without waiting for the broker.
    fn dismantle(&mut self, cx: &mut Context, cause: &Error) {
        self.discovery.stop(&mut cx.net);
        self.abandon_seek(cx, cause);
        self.abandon_inspections(cx, cause);
        self.abandon_confirmations(cx, cause);
        self.close_producers(cx, cause);
        self.partitions.slots().into_iter().for_each(|slot| self.retire_partition(cx, slot));
        cx.timers.retain(|(consumer, _)| *consumer != self.id);
    }
}
