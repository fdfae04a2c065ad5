//! Looks at what a topic stores from one position on, without touching any subscription.
//!
//! The protocol has no such question, so a scout attaches as a reader of its own, asks, and leaves.

use pulsar_proto::{Position, ServiceUrl, TopicName, wire};

use super::{Channel, LastId, Link, Net, Signal, Step};
use crate::config::start_message_id;
use crate::ids::RequestId;
use crate::run::Run;
use crate::{Error, ack_set};

#[derive(Debug)]
pub(crate) struct Scout {
    link: Link,
    look: Look,
    topic: TopicName,
    command: wire::Subscribe,
    request: Option<RequestId>,
    /// Set while it waits for entries.
    survey: Option<Survey>,
}

/// Pulsar 3.0 lets a new cursor read only one entry at first, to learn their size
/// (`ManagedCursorImpl.applyMaxSizeCap`). A scout that needs its entries in one read takes that one and starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WarmUp {
    Needless,
    IfOld,
    UnderWay,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Look {
    /// At [`Position::LATEST`] there is nothing to see, and the scout only attaches.
    from: Position,
    /// How many to have sent, if there are any.
    entries: u32,
    compacted: bool,
    warm_up: WarmUp,
    /// The size of the batch at `from`, if its first member is to be acknowledged before it is read.
    trial_batch: Option<u32>,
}

impl Look {
    pub fn at(from: Position, entries: u32) -> Self {
        Self {
            from,
            entries,
            compacted: false,
            warm_up: WarmUp::Needless,
            trial_batch: None,
        }
    }

    /// A broker without batch-index acks confirms an ack set and then ignores it, and the protocol does not say which
    /// kind it is. So this tries one on the scout's own subscription. The batch then comes with an ack set, or without.
    pub fn trying_ack_set(batch: Position, size: u32) -> Self {
        let trial_batch = Some(size);
        Self {
            trial_batch,
            ..Self::at(batch, 1)
        }
    }

    pub fn compacted(self, compacted: bool) -> Self {
        Self { compacted, ..self }
    }

    /// Has the broker read the entries together. Call [`Scout::ends_warm_up`] for each that comes.
    pub fn in_one_read(self) -> Self {
        let warm_up = WarmUp::IfOld;
        Self { warm_up, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Survey {
    /// `None` if the topic is empty.
    pub last: Option<Position>,
    /// The entry before the first one at or after the position. If nothing is stored before that, it is entry
    /// -1 of its ledger. `None` if the broker is too old to tell.
    pub before: Option<Position>,
}

impl Survey {
    /// Whether the topic stores the entry that the look began at.
    pub fn has(&self, position: Position) -> bool {
        self.last >= Some(position) && self.before.is_some_and(|before| before < position)
    }

    /// Whether that entry, which the topic once had, is known to be gone. The last id says nothing of that, since it
    /// may leave out a marker.
    pub fn has_lost(&self, position: Position) -> bool {
        self.before >= Some(position)
    }
}

impl Scout {
    pub fn send(
        net: &mut Net,
        mut link: Link,
        topic: &TopicName,
        subscription: &str,
        look: Look,
    ) -> Self {
        let command = wire::Subscribe {
            read_compacted: Some(look.compacted),
            ..look_command(net, topic, subscription, look.from)
        };
        link.start(net, topic);
        Self {
            link,
            look,
            topic: topic.clone(),
            command,
            request: None,
            survey: None,
        }
    }

    /// Whether the entry that has come only prepared the broker, and will come again.
    pub fn ends_warm_up(&mut self, net: &mut Net) -> bool {
        let (WarmUp::UnderWay, Some(channel)) = (self.look.warm_up, self.link.channel()) else {
            return false;
        };
        self.look.warm_up = WarmUp::Needless;
        net.ask_again(channel, &[], None);
        net.add_permits(channel, self.look.entries.into());
        true
    }

    /// Where it was sent, or where the broker has sent it on to.
    pub fn cluster(&self) -> Option<&ServiceUrl> {
        self.link.cluster()
    }

    /// For an owner that goes on with a scout which has answered.
    pub fn channel(&self) -> Option<Channel> {
        self.link.channel()
    }

    pub fn recall(mut self, net: &mut Net) {
        net.cancel_all(self.request);
        self.link.close(net);
    }

    /// `None` while it is under way.
    pub fn handle(&mut self, net: &mut Net, signal: Signal) -> Option<Result<Survey, Error>> {
        match self.link.handle(net, signal) {
            Step::Located(connection) => self.link.subscribe(net, connection, self.command.clone()),
            Step::Opened(channel, _)
                if self.only_attaches() && net.abilities(channel.connection).predates_4 =>
            {
                self.request = self.ack_nothing(net, channel);
                return self.request.is_none().then(|| Ok(Survey::default()));
            }
            Step::Opened(..) | Step::Migrated(_) if self.only_attaches() => {
                return Some(Ok(Survey::default()));
            }
            Step::Reply(request, reply)
                if self.only_attaches() && self.request == Some(request) =>
            {
                // A refusal of the ack is an answer too.
                let unanswered = reply.err().filter(|cause| cause.broker_code().is_none());
                return Some(unanswered.map_or(Ok(Survey::default()), Err));
            }
            Step::Opened(channel, _) => {
                let (owner, name) = (self.link.owner, &self.command.subscription);
                self.request = Some(net.ask_current_last_id(owner, channel, &self.topic, name));
            }
            Step::Reply(request, reply)
                if self.request == Some(request) && self.survey.is_some() =>
            {
                // The receipt of the trial's ack.
                if let Err(cause) = reply {
                    return Some(Err(cause));
                }
                net.add_permits(self.link.channel()?, 1);
            }
            Step::Reply(request, reply) if self.request == Some(request) => {
                return LastId::of(reply)
                    .map(|answer| self.handle_last_id(net, answer))
                    .transpose();
            }
            Step::Down(cause) => return Some(Err(cause)),
            _ => {}
        }
        None
    }

    /// The survey, if these entries are the last to come.
    pub fn handle_entries(&mut self, run: Run) -> Option<Survey> {
        self.look.entries = self.look.entries.saturating_sub(run.len() as u32);
        self.survey
            .take_if(|survey| self.look.entries == 0 || Some(run.last) >= survey.last)
    }

    fn only_attaches(&self) -> bool {
        self.look.from == Position::LATEST
    }

    /// Pulsar 3.0 tells of a migration at an ack, ahead of its receipt, and not at the subscribe
    /// (`PersistentSubscription.acknowledgeMessage`).
    fn ack_nothing(&self, net: &mut Net, channel: Channel) -> Option<RequestId> {
        let ack = wire::Ack {
            consumer_id: channel.link.0,
            ack_type: wire::AckType::Cumulative.into(),
            message_id: vec![Position::EARLIEST.to_wire()],
            ..Default::default()
        };
        net.ack(self.link.owner, channel.connection, &[], ack)
    }

    fn try_ack_set(&mut self, net: &mut Net, channel: Channel, size: u32) {
        let mut id = ack_set::id(self.look.from, size, |index| index > 0);
        id.batch_size = Some(size.cast_signed());
        let ack = wire::Ack {
            consumer_id: channel.link.0,
            message_id: vec![id],
            ..Default::default()
        };
        self.request = net.ack(self.link.owner, channel.connection, &[], ack);
        if self.request.is_none() {
            net.add_permits(channel, 1);
        }
    }

    fn handle_last_id(&mut self, net: &mut Net, answer: LastId) -> Option<Survey> {
        let survey = Survey {
            last: Some(answer.last_stored).filter(|last| last.entry >= 0),
            before: answer.cursor,
        };
        if self.look.entries > 0
            && Some(self.look.from) <= survey.last
            && let Some(channel) = self.link.channel()
        {
            if let Some(size) = self.look.trial_batch {
                self.try_ack_set(net, channel, size);
            } else if self.look.warm_up == WarmUp::IfOld
                && net.abilities(channel.connection).predates_4
            {
                self.look.warm_up = WarmUp::UnderWay;
                net.add_permits(channel, 1);
            } else {
                net.add_permits(channel, self.look.entries.into());
            }
            self.survey = Some(survey);
            return None;
        }
        Some(survey)
    }
}

/// `subscription` begins the reader's own name, since a role may be confined to names with a prefix.
pub(super) fn look_command(
    net: &mut Net,
    topic: &TopicName,
    subscription: &str,
    from: Position,
) -> wire::Subscribe {
    wire::Subscribe {
        topic: topic.to_string(),
        subscription: format!("{subscription}-look-{:010x}", net.rng.next() >> 24),
        sub_type: wire::SubType::Exclusive.into(),
        durable: Some(false),
        start_message_id: Some(start_message_id(from)),
        force_topic_creation: Some(false),
        ..Default::default()
    }
}
