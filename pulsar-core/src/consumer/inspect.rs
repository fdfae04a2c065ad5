//! Asks the brokers how they see a consumer.

use std::collections::BTreeMap;

use pulsar_proto::wire::Command;
use pulsar_proto::{MessageId, Position};

use super::Consumer;
use crate::context::Context;
use crate::ids::RequestId;
use crate::net::{Owner, Part, Reply, stats_in};
use crate::{BrokerView, Error, ErrorCode, OperationId, Outcome};

#[derive(Debug)]
pub(super) struct Inspection {
    operation: OperationId,
    views: Vec<BrokerView>,
    /// Each with the view that it fills in.
    requests: BTreeMap<RequestId, usize>,
    failure: Option<Error>,
}

impl Consumer {
    pub fn inspect(&mut self, cx: &mut Context, operation: OperationId) -> Result<(), Error> {
        let owner = Owner::new(self.id, Part::Inspection);
        let (mut views, mut requests) = (Vec::new(), BTreeMap::new());
        for (at, partition) in self.partitions.iter().enumerate() {
            let topic = partition.topic();
            let Some(channel) = partition.channel() else {
                cx.net.cancel_all(requests.into_keys());
                let message = format!("not attached to {topic}");
                return Err(Error::new(ErrorCode::BrokerUnavailable, message));
            };
            requests.insert(cx.net.ask_stats(owner, channel), at);
            if topic.is_persistent() {
                requests.insert(cx.net.ask_last_id(owner, channel), at);
            }
            views.push(BrokerView::empty(topic.clone()));
        }
        self.inspections.push(Inspection {
            operation,
            views,
            requests,
            failure: None,
        });
        Ok(())
    }

    pub(super) fn handle_inspection_reply(&mut self, request: RequestId, reply: Reply) {
        for inspection in &mut self.inspections {
            if let Some(at) = inspection.requests.remove(&request) {
                let view = &mut inspection.views[at];
                inspection.failure = fill_in(view, reply).err().map(|it| it.context(&view.topic));
                return;
            }
        }
    }

    /// Ends those that have failed or have all their answers, or with a `cause` all.
    pub(super) fn advance_inspections(&mut self, cx: &mut Context, cause: Option<&Error>) {
        let is_over =
            |it: &mut Inspection| cause.is_some() || it.failure.is_some() || it.requests.is_empty();
        for inspection in self.inspections.extract_if(.., is_over) {
            cx.net.cancel_all(inspection.requests.into_keys());
            let partitions = inspection.views;
            let result = match inspection.failure.or(cause.cloned()) {
                Some(cause) => Err(cause),
                None => Ok(Outcome::Inspected { partitions }),
            };
            cx.events.complete(inspection.operation, result);
        }
    }
}

fn fill_in(view: &mut BrokerView, reply: Reply) -> Result<(), Error> {
    if let Ok(Command::GetLastMessageIdResponse(reply)) = reply {
        let mut id = reply.last_message_id;
        id.partition = view.topic.partition_index().map(u32::cast_signed);
        let has_any = Position::from_wire(&id).entry >= 0;
        view.last_message_id = has_any.then(|| MessageId::from_wire(&id));
        return Ok(());
    }
    let stats = stats_in(reply)?;
    view.backlog = stats.msg_backlog();
    view.permits = stats.available_permits() as i64;
    view.unacknowledged = stats.unacked_messages();
    view.blocked = stats.blocked_consumer_on_unacked_msgs();
    Ok(())
}
