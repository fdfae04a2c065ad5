//! How a consumer ends: by a fatal error, or by a close, which has until its deadline to take each partition down.

use super::Consumer;
use super::commons::{Close, Phase};
use super::partition::Partition;
use crate::context::{Context, Timer};
use crate::targets::CONSUMER;
use crate::{Error, ErrorClass, ErrorCode, OperationId, Outcome};

impl Consumer {
    pub(super) fn fail(&mut self, cx: &mut Context, cause: Error) {
        if !self.is_open() {
            return;
        }
        self.flush_planned_acks(cx);
        self.left_short_of_end = self.is_short_of_end();
        let subscription = &self.plan.name;
        tracing::error!(target: CONSUMER, subscription, code = cause.code().as_str(), %cause, "consumer failed");
        if let Phase::Subscribing(operation) = self.commons.phase {
            let result = Err(cause.clone().fatal(ErrorClass::Create));
            cx.events.complete(operation, result);
            self.finish(cx, &cause);
        } else {
            self.commons.phase = Phase::Failed(cause.clone().fatal(ErrorClass::Source));
            self.dismantle(cx, &cause);
        }
    }

    pub fn close(&mut self, cx: &mut Context, operation: OperationId, unsubscribe: bool) {
        self.left_short_of_end = self.is_short_of_end();
        match &mut self.commons.phase {
            Phase::Closing(close) => return close.operations.push(operation),
            Phase::Subscribing(first) => {
                let result = Err(Error::closed().fatal(ErrorClass::Create));
                cx.events.complete(*first, result);
            }
            Phase::Running | Phase::Failed(_) | Phase::Closed => {}
        }
        let unsubscribe = unsubscribe && self.plan.durable;
        self.commons.phase = Phase::Closing(Close {
            operations: vec![operation],
            unsubscribe,
            failure: None,
        });
        let scalables = &self.discovery.scalables;
        let refusal = scalables.check_sole_command(&self.plan, None).err();
        let failure = self.take_failure(cx.now());
        if let Some(cause) = refusal.filter(|_| unsubscribe).or(failure) {
            self.commons.spoil_close(cause);
        }
        let deadline = cx.net.operation_deadline();
        cx.timers.set((self.id, Timer::Phase), deadline);
        self.stop_receiving(cx, &Error::closed());
        self.put_back.clear();
        if unsubscribe {
            self.attach_waiting(cx);
        }
        self.partitions.change_all(Partition::withdraw);
    }

    pub(super) fn advance_close(&mut self, cx: &mut Context) {
        if let Phase::Closing(close) = &self.commons.phase
            && self.partitions.len() == 0
            && !self.discovery.scalables.is_leaving()
        {
            // The consumer is gone after this, so no second close can mend it.
            let failure = close.failure.clone().map(|it| it.with_retryable(false));
            for operation in &close.operations {
                let result = failure.clone().map_or(Ok(Outcome::Done), Err);
                cx.events.complete(*operation, result);
            }
            self.finish(cx, &Error::closed());
        }
    }

    pub(super) fn handle_phase_deadline(&mut self, cx: &mut Context) {
        let cause = self.last_cause(cx);
        if self.commons.is_subscribing() {
            let context = format!("gave up subscribing after {:?}", self.subscribe_timeout(cx));
            return self.fail(cx, cause.context(context));
        }
        let Phase::Closing(close) = &mut self.commons.phase else {
            return;
        };
        let owes = |partition: &&Partition| close.unsubscribe || !partition.is_closing();
        if let Some(owing) = self.partitions.iter().find(owes) {
            let topic = owing.topic();
            close.failure.get_or_insert(if close.unsubscribe {
                cause.context(format_args!("cannot unsubscribe from {topic}"))
            } else {
                let message = format!("closed with acks for {topic} unconfirmed: {cause}");
                Error::new(ErrorCode::AcksUnconfirmed, message).with_source(cause)
            });
        }
        self.dismantle(cx, &Error::closed());
    }

    pub(super) fn finish(&mut self, cx: &mut Context, cause: &Error) {
        self.commons.phase = Phase::Closed;
        self.dismantle(cx, cause);
        let status = self.status(cx);
        cx.events.close(self.id, status);
        cx.finished.push(self.id);
    }

    fn stop_receiving(&mut self, cx: &mut Context, cause: &Error) {
        cx.events.readable(self.id);
        self.discovery.stop(&mut cx.net);
        self.end_seek(cx, Err(cause.clone()));
        self.end_catch_up(cx, Some(cause));
    }

    /// Ends everything that is under way, without waiting for the broker.
    fn dismantle(&mut self, cx: &mut Context, cause: &Error) {
        self.stop_receiving(cx, cause);
        self.discovery.scalables.abandon_farewells();
        self.abandon_confirmations(cx, cause);
        self.commons.forwarding.close(&mut cx.net);
        for slot in self.partitions.slots() {
            self.remove_partition(cx, slot);
        }
        cx.timers.retain(|(consumer, _)| *consumer != self.id);
    }
}
