//! Passes on what the application, or opening an entry, has decided about a message.

use super::Consumer;
use super::partition::State;
use crate::context::Context;
use crate::entry::Finding;
use crate::message::{Delivery, Members};
use crate::streak::Streak;
use crate::{AckToken, Error, Message, Notice, OperationId};

impl Consumer {
    #[inline]
    pub fn ack(&mut self, token: &AckToken) {
        if let Some(partition) = self.partitions.change_for(&token.delivery) {
            partition.ack(&self.commons, token);
        }
    }

    #[inline]
    pub fn streak_after(&self, token: &AckToken) -> Option<Streak> {
        self.partitions.of(&token.delivery)?.streak_after(token)
    }

    pub fn ack_cumulative(&mut self, cx: &mut Context, token: &AckToken) -> Result<(), Error> {
        self.plan().check_cumulative_acks()?;
        if let Some(partition) = self.partitions.change_for(&token.delivery) {
            partition.ack_cumulative(cx, &self.commons, token);
        }
        Ok(())
    }

    pub fn confirm_acks(&mut self, cx: &mut Context, operation: OperationId) {
        let unmoved = self.unmoved();
        self.await_confirmation(cx, operation, unmoved);
        self.flush_planned_acks(cx);
    }

    pub fn nack(&mut self, cx: &mut Context, token: &AckToken, message: Option<&Message>) {
        let Some(partition) = self.partitions.change_for(&token.delivery) else {
            return;
        };
        if partition.nack(&self.commons, token, message.is_some(), cx.now())
            && let Some(message) = message
        {
            self.forward(cx, message, State::Waiting, None);
        }
    }

    pub fn redeliver_all(&mut self, cx: &mut Context) {
        self.partitions
            .change_all(|partition| partition.redeliver_all(cx, &mut self.commons));
    }

    /// Starts the ack timeout of a message that the application has just taken.
    pub fn handle_taken(&mut self, cx: &Context, token: &AckToken) {
        if let Some(timeout) = self.commons.plan.ack_timeout
            && let Some(partition) = self.partitions.change_for(&token.delivery)
        {
            partition.start_ack_timeout(token, cx.now() + timeout);
        }
    }

    pub fn handle_finding(&mut self, cx: &mut Context, delivery: Delivery, finding: Finding) {
        let Some(partition) = self.partitions.change_for(&delivery) else {
            return;
        };
        match finding {
            Finding::Damaged { error, discard } => {
                partition.handle_damage(&delivery, error.code(), cx.now());
                if discard && let Some(damage) = error.damage() {
                    partition.ack(
                        &self.commons,
                        &AckToken {
                            delivery,
                            members: Members::ALL,
                        },
                    );
                    let topic = damage.topic().clone();
                    let id = damage.id().clone();
                    cx.events.notice(
                        self.commons.id,
                        Notice::Discarded {
                            topic,
                            id,
                            cause: error.without_raw(),
                        },
                    );
                }
            }
            Finding::Undelivered {
                compacted_out,
                exhausted,
            } => {
                for index in compacted_out {
                    partition.ack(
                        &self.commons,
                        &AckToken {
                            delivery,
                            members: Members::one(index),
                        },
                    );
                }
                for message in &exhausted {
                    self.forward(cx, message, State::Held, None);
                }
            }
        }
    }
}
