//! Sends the partitions' acks together, and tells the application when the brokers have confirmed them.

use super::Consumer;
use super::commons::{CopyNumber, Round};
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::{Error, ErrorCode, OperationId, Outcome, Time};

/// A request for confirmation. It waits first for the copies that were on their way to a dead-letter or
/// retry topic, since each of those ends in an ack, and then for a round of acks.
#[derive(Debug)]
pub(super) struct Confirmation {
    operation: OperationId,
    deadline: Time,
    /// It waits for the copies with lower numbers.
    next_copy: CopyNumber,
    /// Set once those have ended, with the partitions that may still owe acks of that round.
    round: Option<(Round, Vec<Slot>)>,
    /// Why it cannot succeed, as when a message has not moved. The other acks are confirmed all the same.
    failure: Option<Error>,
}

impl Consumer {
    pub(super) fn flush_planned_acks(&mut self, cx: &mut Context) {
        self.commons.last_flush = cx.now();
        for slot in self.commons.awaiting_flush.drain(..) {
            if let Some(partition) = self.partitions.change(slot) {
                partition.flush_as_planned(cx);
            }
        }
    }

    pub(super) fn await_confirmation(
        &mut self,
        cx: &Context,
        operation: OperationId,
        unmoved: Option<Error>,
    ) {
        self.confirmations.push_back(Confirmation {
            operation,
            deadline: cx.net.operation_deadline(),
            next_copy: self.commons.next_copy,
            round: None,
            failure: unmoved,
        });
    }

    /// Tells the confirmations that wait for this copy.
    pub(super) fn report_failed_copy(&mut self, copy: CopyNumber, cause: &Error) {
        for confirmation in &mut self.confirmations {
            if copy < confirmation.next_copy && confirmation.failure.is_none() {
                confirmation.failure = Some(cause.clone());
            }
        }
    }

    pub(super) fn advance_confirmations(&mut self, cx: &mut Context) {
        self.begin_round(cx);
        while let Some(first) = self.confirmations.front_mut() {
            let mut is_confirmed = false;
            if let Some((round, owing)) = &mut first.round {
                let owes = |slot: Slot| {
                    self.partitions
                        .get(slot)
                        .is_some_and(|partition| partition.owes_acks(*round))
                };
                while owing.pop_if(|slot| !owes(*slot)).is_some() {}
                is_confirmed = owing.is_empty();
            }
            if !is_confirmed && !cx.now().has_reached(first.deadline) {
                return cx.wake_by(self.commons.id, Timer::Confirm, first.deadline);
            }
            let operation = first.operation;
            let result = match first.failure.take() {
                Some(cause) => Err(cause),
                None if is_confirmed => Ok(Outcome::Done),
                None => Err(unconfirmed(&self.last_cause(cx))),
            };
            cx.events.complete(operation, result);
            self.confirmations.pop_front();
        }
    }

    /// Gives the acks so far to each confirmation whose copies have ended.
    fn begin_round(&mut self, cx: &mut Context) {
        let oldest_copy = self
            .commons
            .copies
            .keys()
            .next()
            .copied()
            .unwrap_or(self.commons.next_copy);
        let is_due = |it: &Confirmation| it.round.is_none() && it.next_copy <= oldest_copy;
        if !self.confirmations.iter().any(is_due) {
            return;
        }
        self.flush_planned_acks(cx);
        let mut channels = self
            .partitions
            .iter()
            .filter_map(|partition| partition.channel());
        let is_too_old =
            channels.any(|channel| !cx.net.abilities(channel.connection).ack_receipts());
        drop(channels);
        let round = self.commons.round;
        let owing: Vec<Slot> = self
            .partitions
            .iter()
            .filter(|it| it.owes_acks(round))
            .map(|it| it.slot())
            .collect();
        for confirmation in self.confirmations.iter_mut().filter(|it| is_due(it)) {
            confirmation.round = Some((
                round,
                if is_too_old {
                    Vec::new()
                } else {
                    owing.clone()
                },
            ));
            if is_too_old {
                let message = "the acks are sent, but this broker is too old to confirm them (protocol version 17)";
                confirmation
                    .failure
                    .get_or_insert_with(|| Error::new(ErrorCode::Unsupported, message));
            }
        }
        let next = Round(round.0 + 1);
        self.commons.round = next;
        self.partitions
            .change_all(|partition| partition.begin_round(next));
    }

    pub(super) fn abandon_confirmations(&mut self, cx: &mut Context, cause: &Error) {
        self.advance_confirmations(cx);
        for confirmation in self.confirmations.drain(..) {
            cx.events
                .complete(confirmation.operation, Err(unconfirmed(cause)));
        }
    }
}

fn unconfirmed(cause: &Error) -> Error {
    Error::new(
        ErrorCode::AcksUnconfirmed,
        format!("the broker has not confirmed the acks: {cause}"),
    )
    .with_source(cause.clone())
}
