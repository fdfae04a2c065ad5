//! How a consumer ends: by a fatal error, or by a close, which has until its deadline to take each partition down.

use super::Consumer;
use super::commons::Phase;
use super::partition::Partition;
use crate::context::{Context, Timer};
use crate::ids::Slot;
use crate::targets::CONSUMER;
use crate::{Error, ErrorClass, ErrorCode, OperationId, Outcome};

impl Consumer {
    pub(super) fn fail(&mut self, cx: &mut Context, cause: Error) {
        if !self.is_open() {
            return;
        }
        self.flush_planned_acks(cx);
        self.left_short_of_end = self.is_short_of_end();
        let subscription = &self.commons.plan.name;
        tracing::error!(target: CONSUMER, subscription, code = cause.code().as_str(), %cause, "consumer failed");
        if let Phase::Subscribing(operation) = self.commons.phase {
            cx.events
                .complete(operation, Err(cause.clone().fatal(ErrorClass::Create)));
            self.finish(cx, &cause);
        } else {
            self.dismantle(cx, &cause);
            self.commons.phase = Phase::Failed(cause.fatal(ErrorClass::Source));
            cx.events.readable(self.commons.id);
        }
    }

    pub fn close(&mut self, cx: &mut Context, operation: OperationId, unsubscribe: bool) {
        self.left_short_of_end = self.is_short_of_end();
        match &mut self.commons.phase {
            Phase::Closing { operations, .. } => return operations.push(operation),
            Phase::Subscribing(first) => cx
                .events
                .complete(*first, Err(Error::closed().fatal(ErrorClass::Create))),
            Phase::Running | Phase::Failed(_) | Phase::Closed => {}
        }
        let unsubscribe = unsubscribe && self.plan().durable;
        self.commons.phase = Phase::Closing {
            operations: vec![operation],
            unsubscribe,
            failure: None,
        };
        if let Some(cause) = self.unmoved() {
            self.commons.spoil_close(cause);
        }
        cx.timers
            .set((self.commons.id, Timer::Phase), cx.net.operation_deadline());
        cx.events.readable(self.commons.id);
        self.discovery.stop(&mut cx.net);
        self.abandon_seek(cx, &Error::closed());
        self.put_back.clear();
        if unsubscribe {
            self.attach_waiting(cx);
        }
        self.partitions
            .change_all(|partition| partition.withdraw(cx, &mut self.commons));
    }

    pub(super) fn advance_close(&mut self, cx: &mut Context) {
        if let Phase::Closing {
            operations,
            failure,
            ..
        } = &self.commons.phase
            && self.partitions.len() == 0
        {
            for operation in operations {
                cx.events
                    .complete(*operation, failure.clone().map_or(Ok(Outcome::Done), Err));
            }
            self.finish(cx, &Error::closed());
        }
    }

    pub(super) fn handle_phase_deadline(&mut self, cx: &mut Context) {
        let cause = self.last_cause(cx);
        if self.commons.is_subscribing() {
            let timeout = self.commons.subscribe_timeout(cx);
            return self.fail(
                cx,
                cause.context(format_args!("gave up subscribing after {timeout:?}")),
            );
        }
        let Phase::Closing {
            unsubscribe,
            failure,
            ..
        } = &mut self.commons.phase
        else {
            return;
        };
        if let Some(owing) = self
            .partitions
            .iter()
            .find(|partition| *unsubscribe || !partition.is_closing())
        {
            let topic = owing.topic();
            failure.get_or_insert(if *unsubscribe {
                cause.context(format_args!("cannot unsubscribe from {topic}"))
            } else {
                Error::new(
                    ErrorCode::AcksUnconfirmed,
                    format!("closed with acks for {topic} unconfirmed: {cause}"),
                )
                .with_source(cause)
            });
        }
        self.dismantle(cx, &Error::closed());
    }

    pub(super) fn finish(&mut self, cx: &mut Context, cause: &Error) {
        self.dismantle(cx, cause);
        self.commons.phase = Phase::Closed;
        let id = self.commons.id;
        cx.events.readable(id);
        let status = self.status(cx);
        cx.events.close(id, status);
        cx.finished.push(id);
    }

    /// Ends everything that is under way, without waiting for the broker.
    fn dismantle(&mut self, cx: &mut Context, cause: &Error) {
        self.discovery.stop(&mut cx.net);
        self.abandon_seek(cx, cause);
        self.inspections.abandon(cx, cause);
        self.abandon_confirmations(cx, cause);
        self.close_producers(cx, cause);
        let slots: Vec<Slot> = self.partitions.iter().map(Partition::slot).collect();
        for slot in slots {
            self.retire_partition(cx, slot);
        }
        cx.timers
            .retain(|(consumer, _)| *consumer != self.commons.id);
    }
}
