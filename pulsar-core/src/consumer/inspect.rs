//! Asks the brokers how they see a consumer.

use std::collections::BTreeMap;

use pulsar_proto::wire::{self, Command};
use pulsar_proto::{MessageId, Position};

use super::table::Partitions;
use crate::context::Context;
use crate::ids::RequestId;
use crate::net::Owner;
use crate::{BrokerView, Error, ErrorCode, OperationId, Outcome};

#[derive(Debug, Default)]
pub(super) struct Inspections(Vec<Inspection>);

#[derive(Debug)]
struct Inspection {
    operation: OperationId,
    views: Vec<BrokerView>,
    /// Each with the view that it fills in.
    requests: BTreeMap<RequestId, usize>,
}

impl Inspections {
    pub fn begin(
        &mut self,
        cx: &mut Context,
        owner: Owner,
        partitions: &Partitions,
        operation: OperationId,
    ) -> Result<(), Error> {
        let mut channels = Vec::new();
        for partition in partitions.iter() {
            let topic = partition.topic().clone();
            let Some(channel) = partition.channel() else {
                return Err(Error::new(
                    ErrorCode::BrokerUnavailable,
                    format!("not attached to {topic}"),
                ));
            };
            channels.push((topic, channel));
        }
        let mut inspection = Inspection {
            operation,
            views: Vec::new(),
            requests: BTreeMap::new(),
        };
        for (at, (topic, channel)) in channels.into_iter().enumerate() {
            let (connection, consumer_id) = (channel.connection, channel.link.0);
            let stats = cx
                .net
                .request(owner, connection, |request_id| wire::ConsumerStats {
                    request_id,
                    consumer_id,
                });
            let ask_last = |request_id| wire::GetLastMessageId {
                request_id,
                consumer_id,
            };
            let last = topic
                .is_persistent()
                .then(|| cx.net.request(owner, connection, ask_last));
            inspection
                .requests
                .extend(last.into_iter().chain([stats]).map(|request| (request, at)));
            inspection.views.push(BrokerView {
                topic,
                last_message_id: None,
                backlog: 0,
                permits: 0,
                unacknowledged: 0,
                blocked: false,
            });
        }
        self.0.push(inspection);
        self.finish(cx, self.0.len() - 1, None);
        Ok(())
    }

    pub fn handle_reply(
        &mut self,
        cx: &mut Context,
        request: RequestId,
        reply: Result<Command, Error>,
    ) {
        for (at, inspection) in self.0.iter_mut().enumerate() {
            if let Some(view) = inspection.requests.remove(&request) {
                let failure = fill_in(&mut inspection.views[view], reply).err();
                return self.finish(cx, at, failure);
            }
        }
    }

    pub fn abandon(&mut self, cx: &mut Context, cause: &Error) {
        while !self.0.is_empty() {
            self.finish(cx, 0, Some(cause.clone()));
        }
    }

    /// Only if it has failed or has all its answers.
    fn finish(&mut self, cx: &mut Context, at: usize, failure: Option<Error>) {
        if failure.is_none() && !self.0[at].requests.is_empty() {
            return;
        }
        let Inspection {
            operation,
            views,
            requests,
        } = self.0.swap_remove(at);
        for request in requests.into_keys() {
            cx.net.cancel(request);
        }
        cx.events.complete(
            operation,
            failure.map_or(Ok(Outcome::Inspected { partitions: views }), Err),
        );
    }
}

fn fill_in(view: &mut BrokerView, reply: Result<Command, Error>) -> Result<(), Error> {
    match reply.map_err(|cause| cause.context(&view.topic))? {
        Command::ConsumerStatsResponse(stats) => {
            view.backlog = stats.msg_backlog();
            view.permits = stats.available_permits() as i64;
            view.unacknowledged = stats.unacked_messages();
            view.blocked = stats.blocked_consumer_on_unacked_msgs();
        }
        Command::GetLastMessageIdResponse(reply) => {
            if Position::from_wire(&reply.last_message_id).entry >= 0 {
                let partition = view.topic.partition_index().map(|index| index as i32);
                view.last_message_id = Some(MessageId::from_wire(&wire::MessageIdData {
                    partition,
                    ..reply.last_message_id
                }));
            }
        }
        other => return Err(Error::unexpected(&other)),
    }
    Ok(())
}
