//! Looks at what a topic stores at one position, without touching the consumer's subscription.
//!
//! The protocol has no such question, so a scout attaches as a reader of its own, asks, and leaves.

use pulsar_proto::view::EntryLayout;
use pulsar_proto::wire::{self, Command};
use pulsar_proto::{Position, ServiceUrl, TopicName};

use super::cursor::start_message_id;
use crate::Error;
use crate::ids::RequestId;
use crate::net::{Channel, Link, Net, Signal, Step};

#[derive(Debug)]
pub(super) struct Scout {
    errand: Errand,
    link: Link,
    command: wire::Subscribe,
    request: Option<RequestId>,
    /// Complete but for its first entry.
    survey: Option<Survey>,
    entries_seen: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errand {
    /// Whether a seek's target is one of the topic's entries, and what it holds.
    SeekTarget { position: Position, compacted: bool },
    /// Whether the topic still stores this entry, and so is the one that it was.
    SameTopic(Position),
    /// Whether the topic stores anything outside its compacted view.
    Originals,
    /// Whether the topic has migrated. A broker tells that only to a consumer with nothing left to read.
    Migration,
    /// Which of so many entries from this one on are batches of no messages.
    EmptyBatches { from: Position, entries: u32 },
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Survey {
    /// `None` if the topic is empty.
    pub last: Option<Position>,
    /// The entry before the first one at or after the position. If nothing is stored before that, it is entry
    /// -1 of its ledger. `None` if the broker is too old to tell.
    pub before: Option<Position>,
    /// That first entry, for a seek's target that does not lie beyond the last.
    pub first: Option<Found>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Found {
    pub position: Position,
    pub messages: u32,
    pub chunks: u32,
}

impl Scout {
    /// `subscription` begins the scout's own name, since a role may be confined to names with a prefix.
    pub fn send(
        net: &mut Net,
        mut link: Link,
        topic: &TopicName,
        subscription: &str,
        errand: Errand,
    ) -> Self {
        let (position, compacted) = match errand {
            Errand::SeekTarget {
                position,
                compacted,
            } => (position, compacted),
            Errand::SameTopic(position) | Errand::EmptyBatches { from: position, .. } => {
                (position, false)
            }
            Errand::Originals => (Position::EARLIEST, false),
            Errand::Migration => (Position::LATEST, false),
        };
        let command = wire::Subscribe {
            topic: topic.to_string(),
            subscription: format!("{subscription}-look-{:010x}", net.rng.next() >> 24),
            sub_type: wire::SubType::Exclusive.into(),
            durable: Some(false),
            start_message_id: Some(start_message_id(position)),
            read_compacted: Some(compacted),
            force_topic_creation: Some(false),
            ..Default::default()
        };
        link.start(net, topic);
        Self {
            errand,
            link,
            command,
            request: None,
            survey: None,
            entries_seen: 0,
        }
    }

    pub fn errand(&self) -> Errand {
        self.errand
    }

    /// Where it was sent, or where the broker has sent it on to.
    pub fn cluster(&self) -> Option<&ServiceUrl> {
        self.link.cluster()
    }

    pub fn recall(mut self, net: &mut Net) {
        if let Some(request) = self.request {
            net.cancel(request);
        }
        self.link.close(net);
    }

    /// `None` while it is under way.
    pub fn handle(&mut self, net: &mut Net, signal: Signal) -> Option<Result<Survey, Error>> {
        match self.link.handle(net, signal) {
            Step::Located(connection) => {
                let command = self.command.clone();
                let schema = net.abilities(connection).any_schema();
                self.link
                    .open(net, connection, |request_id, consumer_id| wire::Subscribe {
                        request_id,
                        consumer_id,
                        schema,
                        ..command
                    });
                None
            }
            Step::Opened(..) | Step::Migrated(_) if self.errand == Errand::Migration => {
                Some(Ok(Survey::default()))
            }
            Step::Opened(Channel { connection, link }, _) => {
                let question = |request_id| wire::GetLastMessageId {
                    consumer_id: link.0,
                    request_id,
                };
                self.request = Some(net.request(self.link.owner, connection, question));
                None
            }
            Step::Reply(request, reply) if self.request == Some(request) => match reply {
                Ok(Command::GetLastMessageIdResponse(reply)) => {
                    self.handle_last_id(net, &reply).map(Ok)
                }
                Ok(other) => Some(Err(Error::unexpected(&other))),
                Err(cause) => Some(Err(cause)),
            },
            Step::Down(cause) => Some(Err(cause)),
            _ => None,
        }
    }

    pub fn handle_entry(&mut self, position: Position, raw: &[u8]) -> Option<Survey> {
        self.entries_seen += 1;
        if let Errand::EmptyBatches { entries, .. } = self.errand {
            return self
                .survey
                .take_if(|survey| self.entries_seen >= entries || Some(position) >= survey.last);
        }
        let mut layout = EntryLayout::default();
        let metadata = layout
            .fill(raw)
            .ok()
            .map(|()| layout.metadata)
            .unwrap_or_default();
        let found = Found {
            position,
            messages: metadata.batch_size.unwrap_or(1).max(1).cast_unsigned(),
            chunks: metadata.chunk.count.max(1).cast_unsigned(),
        };
        Some(Survey {
            first: Some(found),
            ..self.survey.take()?
        })
    }

    fn handle_last_id(
        &mut self,
        net: &mut Net,
        reply: &wire::GetLastMessageIdResponse,
    ) -> Option<Survey> {
        let survey = Survey {
            last: Some(Position::from_wire(&reply.last_message_id)).filter(|last| last.entry >= 0),
            before: reply
                .consumer_mark_delete_position
                .as_ref()
                .map(Position::from_wire),
            first: None,
        };
        let wanted = match self.errand {
            Errand::SeekTarget { position, .. } => Some((position, 1)),
            Errand::EmptyBatches { from, entries } => Some((from, entries)),
            _ => None,
        };
        if let Some((position, entries)) = wanted
            && Some(position) <= survey.last
            && let Some(channel) = self.link.channel()
        {
            net.add_permits(channel, entries.into());
            self.survey = Some(survey);
            return None;
        }
        Some(survey)
    }
}
