//! Sets messages aside for a transaction, and follows its end.
//!
//! A cumulative ack names each message too. On the wire it would also cover what an aborted one has given back.

use pulsar_proto::{Position, wire};

use super::Partition;
use super::deliveries::{DeliveryRef, Member, State};
use crate::context::Context;
use crate::run::Run;
use crate::transaction::Pledge;
use crate::{AckToken, Error, ErrorCode, ack_set};

impl Partition {
    pub fn pledge(&mut self, token: &AckToken, is_cumulative: bool) -> Result<Pledge, Error> {
        let topic = self.topic().clone();
        let (position, serial) = (token.delivery.position, token.delivery.serial);
        if !self.plan.durable || !self.is_persistent {
            let message = "only a durable subscription to a persistent topic has transactions";
            return Err(Error::new(ErrorCode::Unsupported, message));
        }
        let Some(channel) = self.channel() else {
            let message = format!("not attached to {topic}");
            return Err(Error::new(ErrorCode::ConnectionLost, message));
        };
        let pledge = |it: &mut Member| it.state = State::Pledged;
        let mut pledged = Vec::new();
        if !self.is_withdrawn_report(token) {
            pledged = self.deliveries.change(token.into(), State::Held, pledge);
        }
        if pledged.is_empty() {
            let message = format!(
                "a message of {topic} is already settled, in a transaction, or on its way back"
            );
            return Err(Error::new(ErrorCode::TransactionConflict, message));
        }
        if is_cumulative {
            let is_seen = |it: Member| it.state == State::Held && !it.came_after(serial);
            for at in self.deliveries.split_run(Run::through(position)) {
                let members = (at, token.members_through(at));
                if !self.deliveries.is_damaged(at) {
                    pledged.extend(self.deliveries.change_where(members, is_seen, pledge));
                }
            }
        }
        let mut pledged = Vec::from_iter(pledged.into_iter().map(|(delivery, _)| delivery));
        pledged.sort_unstable();
        let entries = pledged.chunk_by(|one, next| one.position == next.position);
        let token_of = |it: &DeliveryRef| token.sibling(it.position, it.serial, it.members);
        Ok(Pledge {
            subscription: self.subscription.clone(),
            ids: entries.flat_map(|members| self.ids_of(members)).collect(),
            tokens: pledged.iter().map(token_of).collect(),
            topic,
            channel,
        })
    }

    /// After an abort they come back, on Exclusive and Failover with all else that is out, so that none overtakes them.
    pub fn end_pledges(&mut self, cx: &mut Context, tokens: &[AckToken], is_committed: bool) {
        for token in tokens {
            if !self.owns(&token.delivery) {
                continue;
            } else if is_committed {
                self.ack(token);
            } else {
                self.bring_back(token.into(), State::Pledged, cx.now());
            }
        }
        if !is_committed && self.is_ordered() {
            self.redeliver_all(cx);
        }
    }

    /// For some members of one entry. The ack set of a transaction clears their bits and no others.
    fn ids_of(&self, members: &[DeliveryRef]) -> Vec<wire::MessageIdData> {
        let position = members[0].position;
        if let Some(record) = self.chunks.of_outcome(position) {
            return record.positions().map(Position::to_wire).collect();
        }
        let (mut id, size) = (position.to_wire(), self.deliveries.size(position));
        if members.len() < size as usize {
            let find = |index| members.binary_search_by_key(&index, |it| it.members.start);
            id = ack_set::id(position, size, |index| find(index).is_err());
        }
        id.batch_size = (size > 1).then_some(size.cast_signed());
        vec![id]
    }
}
