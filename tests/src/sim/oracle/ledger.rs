//! Every message that was published, and which of them a consumer is to get.

use std::collections::BTreeMap;
use std::ops::Range;

use pulsar_testkit::{EntryId, MessageId};

/// A message's place in the ledger.
pub type Number = usize;
/// The place in the ledger of a plain topic or one partition.
pub type Topic = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Single, or a member of a batch.
    Whole,
    Chunked,
    /// Its last chunk never comes.
    Unfinished,
    /// A whole entry, however many messages it was to hold.
    Damaged,
}

#[derive(Debug)]
pub struct Record {
    pub topic: Topic,
    pub payload: Vec<u8>,
    pub condition: Condition,
    pub publish_time: u64,
    /// `None` until its first entry is stored, and its last.
    pub first: Option<EntryId>,
    pub id: Option<MessageId>,
    pub is_batched: bool,
    /// How often it has been through the retry topic.
    pub retries: u32,
    /// Whether any consumer has had it.
    pub delivered: bool,
    /// Whether the application has acknowledged it, or a copy is stored in its place.
    pub settled: bool,
    /// Whether the application or its policy gave up on it while it lacked chunks.
    pub abandoned: bool,
}

/// An entry that is one of `count` parts of a message.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub number: Number,
    pub index: u32,
    pub count: u32,
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub messages: Vec<Record>,
    pub topics: Vec<String>,
    /// For each topic. Markers and superfluous chunks hold no message.
    pub entries: Vec<BTreeMap<EntryId, Range<Number>>>,
    pub chunks: BTreeMap<(Topic, EntryId), Chunk>,
}

impl Ledger {
    pub fn topic(&mut self, name: &str) -> Topic {
        self.topics
            .iter()
            .position(|known| known == name)
            .unwrap_or_else(|| {
                self.topics.push(name.to_owned());
                self.entries.push(BTreeMap::new());
                self.topics.len() - 1
            })
    }

    pub fn announce(
        &mut self,
        topic: &str,
        payload: Vec<u8>,
        condition: Condition,
        publish_time: u64,
    ) {
        let topic = self.topic(topic);
        self.messages.push(Record {
            topic,
            payload,
            condition,
            publish_time,
            first: None,
            id: None,
            is_batched: false,
            retries: 0,
            delivered: false,
            settled: false,
            abandoned: false,
        });
    }

    pub fn store(&mut self, topic: &str, entry: EntryId, numbers: Range<Number>, is_last: bool) {
        for (index, record) in (0..).zip(&mut self.messages[numbers.clone()]) {
            record.first.get_or_insert(entry);
            record.id = is_last.then_some(entry.member(index));
            record.is_batched = numbers.len() > 1;
        }
        let topic = self.topic(topic);
        self.entries[topic].insert(entry, numbers);
    }
}

/// Where a start or a seek puts a consumer.
#[derive(Clone, Copy, Debug)]
pub enum Floor {
    Earliest,
    /// The broker chose some moment between the call and its success, when the ledger had these lengths.
    Latest {
        called: Number,
        succeeded: Number,
    },
    Message {
        first: EntryId,
        id: MessageId,
        inclusive: bool,
    },
    Time(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Owed,
    /// It straddles the floor, or cannot be placed.
    Either,
    Barred,
}

impl Floor {
    pub fn claim(self, number: Number, record: &Record) -> Claim {
        let (is_after, is_before) = match self {
            Self::Earliest => (true, false),
            Self::Latest { called, succeeded } => (number >= succeeded, number < called),
            Self::Message { id, inclusive, .. } if record.id == Some(id) => (inclusive, !inclusive),
            Self::Message { first, id, .. } => {
                let is_before = record.id.is_some_and(|own| own < id);
                (
                    !is_before && record.first.is_none_or(|own| own >= first),
                    is_before,
                )
            }
            Self::Time(time) => (
                record.publish_time >= time && record.condition != Condition::Damaged,
                record.publish_time < time,
            ),
        };
        match (is_after, is_before && record.condition == Condition::Whole) {
            (true, _) => Claim::Owed,
            (_, true) => Claim::Barred,
            _ => Claim::Either,
        }
    }
}
