//! One partition's share of an ack by id, for messages that its consumer does not hold.
//!
//! The ack of a batch's members is first [tried by a scout](Look::trying_ack_set), since a broker may ignore it.

use pulsar_proto::view::Deliver;
use pulsar_proto::{MessageId, Position, ServiceUrl, TopicName, wire};

use super::search::{Search, Targets, refusal};
use crate::config::Plan;
use crate::entry::Stored;
use crate::ids::RequestId;
use crate::net::{Channel, LastId, Link, LinkKind, Look, Net, Owner, Scout, Signal};
use crate::run::Run;
use crate::{Error, ErrorCode};

/// Over a longer gap between two ids, a new scout costs less than reading on.
const LONGEST_GAP: u64 = 64;
const MOST_PERMITS: u64 = 1000;
const PERMITS_ACROSS_LEDGERS: u64 = 16;
/// Keeps a command far below the frame limit, whatever the batches' sizes.
const WORDS_PER_COMMAND: usize = 16_384;

#[derive(Debug)]
pub(super) struct Share {
    pub topic: TopicName,
    owner: Owner,
    search: Search,
    stage: Stage,
    scout: Option<Scout>,
    requests: Vec<RequestId>,
    /// What the scout's broker may still send, once it is attached and has said where the topic ends.
    permits: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// A cumulative ack has to learn where the backlog begins.
    AskingCursor,
    Searching,
    TryingAckSet,
    /// Nothing is acknowledged until every share has come this far.
    Checked,
    SendingAckSets,
    Done,
}

/// How to reach a partition whose messages are flowing.
#[derive(Debug)]
pub(crate) struct Access {
    pub channel: Channel,
    /// `None` for the cluster of the service URL.
    pub cluster: Option<ServiceUrl>,
}

impl Share {
    pub fn new(owner: Owner, topic: TopicName, ids: Vec<MessageId>, is_cumulative: bool) -> Self {
        let stage = if is_cumulative {
            Stage::AskingCursor
        } else {
            Stage::Searching
        };
        Self {
            topic,
            owner,
            search: Search::new(ids),
            stage,
            scout: None,
            requests: Vec::new(),
            permits: None,
        }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn targets(&self) -> &Targets {
        &self.search.targets
    }

    pub fn is_waiting(&self) -> bool {
        self.scout.is_some() || !self.requests.is_empty()
    }

    /// Asks what its stage calls for. Call while it is not waiting.
    pub fn ask(&mut self, net: &mut Net, plan: &Plan, access: Access) -> Result<(), Error> {
        let (owner, channel) = (self.owner, access.channel);
        if !net.abilities(channel.connection).ack_receipts() {
            let message = "this broker is too old to confirm acks (protocol version 17)";
            return Err(Error::new(ErrorCode::Unsupported, message));
        }
        let look = match self.stage {
            Stage::AskingCursor => {
                self.requests.push(net.ask_last_id(owner, channel));
                None
            }
            Stage::Searching => self.search.next_needed().map(|from| Look::at(from, 0)),
            Stage::TryingAckSet if !plan.batch_index_acks => {
                return Err(self.no_ack_sets("the subscription has batch_index_acks off"));
            }
            Stage::TryingAckSet => {
                let first = self.targets().partial.first_key_value();
                first.map(|(batch, part)| Look::trying_ack_set(*batch, part.size))
            }
            Stage::Checked | Stage::SendingAckSets | Stage::Done => {
                self.send_ack_sets(net, channel);
                self.stage = Stage::SendingAckSets;
                self.end_sending();
                None
            }
        };
        self.scout = look.map(|look| {
            let look = look.compacted(plan.compacted);
            let mut link = Link::new(owner, LinkKind::Consumer);
            if let Some(cluster) = access.cluster {
                link.move_to(cluster);
            }
            Scout::send(net, link, &self.topic, &plan.name, look)
        });
        Ok(())
    }

    /// Gives up what it is waiting for, and keeps what it has found.
    pub fn stop(&mut self, net: &mut Net) {
        net.cancel_all(self.requests.drain(..));
        if let Some(scout) = self.scout.take() {
            scout.recall(net);
        }
        self.permits = None;
    }

    /// Returns whether that was progress.
    pub fn handle_signal(&mut self, net: &mut Net, signal: Signal) -> Result<bool, Error> {
        let reply = match signal {
            Signal::Reply(id, reply) if self.requests.contains(&id) => {
                self.requests.retain(|other| *other != id);
                reply?
            }
            other => return self.handle_scout_signal(net, other).map(|()| false),
        };
        match self.stage {
            Stage::AskingCursor => {
                let cursor = LastId::of(Ok(reply))?.cursor;
                self.search.sweep_from(cursor.unwrap_or(Position::EARLIEST));
                self.stage = Stage::Searching;
            }
            _ => self.end_sending(),
        }
        Ok(true)
    }

    fn handle_scout_signal(&mut self, net: &mut Net, signal: Signal) -> Result<(), Error> {
        let Some(survey) = self.scout.as_mut().and_then(|it| it.handle(net, signal)) else {
            return Ok(());
        };
        self.search.check_end(survey?.last)?;
        self.permits = Some(0);
        self.read_on(net);
        Ok(())
    }

    /// Returns whether that was progress.
    pub fn handle_entry(
        &mut self,
        net: &mut Net,
        deliver: &Deliver,
        mut stored: Stored,
        plan: &Plan,
    ) -> Result<bool, Error> {
        if self.stage == Stage::TryingAckSet && self.scout.is_some() {
            if deliver.ack_set.is_empty() {
                return Err(
                    self.no_ack_sets("the broker has acknowledgmentAtBatchIndexLevelEnabled off")
                );
            }
            self.stage = Stage::Checked;
            self.stop(net);
            return Ok(true);
        }
        let Some(permits) = self.permits else {
            return Ok(false);
        };
        self.permits = Some(permits.saturating_sub(stored.messages().max(1).into()));
        // A broker's balance goes below zero for a large batch, and that debt has to be paid first.
        let debt = u64::from(stored.messages()).saturating_sub(permits);
        stored.check_counts(plan.max_batch_messages);
        let run = Run::new(deliver.position, stored.entries());
        let is_news = self.search.is_news(run.last);
        for position in run.positions() {
            self.search.handle_entry(position, &stored)?;
        }
        let is_near = |next: Position| {
            next.ledger == run.last.ledger && next.entry.abs_diff(run.last.entry) <= LONGEST_GAP
        };
        match self.search.next_needed() {
            Some(next) if is_near(next) => {
                self.grant(net, debt.min(plan.max_batch_messages.into()));
                self.read_on(net);
            }
            Some(_) => self.stop(net),
            None => {
                self.stop(net);
                self.stage = if self.targets().partial.is_empty() {
                    Stage::Checked
                } else {
                    Stage::TryingAckSet
                };
            }
        }
        Ok(is_news)
    }

    /// Grants little more than the nearest message needs, since each entry may be megabytes.
    fn read_on(&mut self, net: &mut Net) {
        let wanted = match self.search.next_needed().zip(self.search.goal()) {
            Some((from, goal)) if from.ledger == goal.ledger => {
                goal.entry.abs_diff(from.entry).saturating_add(1)
            }
            _ => PERMITS_ACROSS_LEDGERS,
        };
        let wanted = wanted.min(MOST_PERMITS);
        if let Some(permits) = self.permits.filter(|permits| *permits <= wanted / 2) {
            self.grant(net, wanted - permits);
            self.permits = Some(wanted);
        }
    }

    fn grant(&self, net: &mut Net, permits: u64) {
        if let Some(channel) = self.scout.as_ref().and_then(Scout::channel)
            && permits > 0
        {
            net.add_permits(channel, permits);
        }
    }

    fn send_ack_sets(&mut self, net: &mut Net, channel: Channel) {
        let mut batches = self.search.targets.partial.iter().peekable();
        while batches.peek().is_some() {
            let mut command = wire::Ack {
                consumer_id: channel.link.0,
                ..Default::default()
            };
            let mut words = 0;
            while let Some((position, part)) = batches.next_if(|_| words < WORDS_PER_COMMAND) {
                let id = part.wire_id(*position);
                words += id.ack_set.len();
                command.message_id.push(id);
            }
            self.requests
                .extend(net.ack(self.owner, channel.connection, &[], command));
        }
    }

    fn end_sending(&mut self) {
        if self.requests.is_empty() {
            self.stage = Stage::Done;
        }
    }

    fn no_ack_sets(&self, cause: &str) -> Error {
        let first = self.targets().partial.first_key_value();
        let (at, member) = first.map_or(Default::default(), |(at, part)| {
            (*at, part.acked.first().map(|index| (*index, part.size)))
        });
        let id = MessageId::from_parts(at, self.topic.partition_index(), member, None);
        let why = format!("is a part of a batch, and {cause}; give the ids of all of that batch");
        refusal(&id, &why).recoded(ErrorCode::Unsupported)
    }
}
