//! Judges a run from the outside: by what was published, what the application saw and did, and what
//! reached the brokers. It uses nothing of the engine but the plain values of its interface.

mod chunks;
mod damage;
mod deliveries;
mod ledger;
mod progress;
mod settling;
mod standing;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use pulsar_testkit::{ConnectionId, EntryId, MessageId};

use self::chunks::Transit;
pub use self::deliveries::{Receipt, Seen};
pub use self::ledger::{Chunk, Condition, Floor, Number, Topic};
use self::ledger::{Claim, Ledger};
use self::standing::Standing;
use super::scenario::{Mode, Scenario};

/// One consumer, from its subscribe to its close. Its name at the broker is `c` and this number.
pub type Life = usize;

#[derive(Debug)]
pub struct Oracle {
    pub ledger: Ledger,
    /// When a broker last got a command other than a ping, a search for new topics or an idle producer's close,
    /// or a copy last failed.
    pub last_business: Duration,
    pub hindrances: Hindrances,
    scenario: Rc<Scenario>,
    lives: Vec<Consumer>,
    /// Every start and seek so far, with the topic that it is confined to.
    floors: Vec<(Option<Topic>, Floor)>,
    attachments: BTreeMap<(ConnectionId, u64), (Life, Topic)>,
    scouts: BTreeSet<(ConnectionId, u64)>,
    commands_read: usize,
    /// How many messages of each dead-letter and retry topic are accounted for.
    copies_read: BTreeMap<String, usize>,
    /// The consumers that have sought.
    seekers: Vec<Life>,
    /// Who has asked for an entry again by its id, which raises the broker's count of its redeliveries.
    returns: BTreeMap<(Topic, EntryId), Vec<Life>>,
}

/// What keeps every broker from sending.
#[derive(Debug, Default)]
pub struct Hindrances {
    pub is_throttled: bool,
    pub storage_back_at: Duration,
}

#[derive(Debug)]
struct Consumer {
    /// An index into the floors.
    start: usize,
    has_run: bool,
    /// The messages that were stored whole before it subscribed.
    backlog: Vec<Number>,
    standings: BTreeMap<Number, Standing>,
    /// A dead letter may still be on its way when a seek forgets the standing.
    failures_before_seek: BTreeMap<Number, u32>,
    transit: Transit,
    partitions: BTreeMap<Topic, Partition>,
    /// The floors of the seek under way.
    seeking: Vec<(Topic, usize)>,
    last_delivered: Option<MessageId>,
}

#[derive(Debug, Default)]
struct Partition {
    /// The floor of the last seek.
    floor: Option<usize>,
    /// Whether a seek is under way or has failed, which leaves a durable cursor anywhere.
    is_adrift: bool,
    seeks: u32,
    attachments: u32,
    /// The last one: its connection, its id there, and its subscription.
    attachment: Option<(ConnectionId, u64, String)>,
    newest: Option<MessageId>,
}

impl Oracle {
    pub fn new(scenario: Rc<Scenario>) -> Self {
        Self {
            ledger: Ledger::default(),
            last_business: Duration::ZERO,
            hindrances: Hindrances::default(),
            scenario,
            lives: Vec::new(),
            floors: Vec::new(),
            attachments: BTreeMap::new(),
            scouts: BTreeSet::new(),
            commands_read: 0,
            copies_read: BTreeMap::new(),
            seekers: Vec::new(),
            returns: BTreeMap::new(),
        }
    }

    pub fn latest(&self) -> Floor {
        Floor::Latest {
            called: self.ledger.messages.len(),
            succeeded: Number::MAX,
        }
    }

    pub fn subscribing(&mut self, start: Floor) -> Life {
        let stored = self
            .ledger
            .messages
            .iter()
            .enumerate()
            .filter(|(_, record)| record.id.is_some());
        self.lives.push(Consumer {
            start: self.floors.len(),
            has_run: false,
            backlog: stored.map(|(number, _)| number).collect(),
            standings: BTreeMap::new(),
            failures_before_seek: BTreeMap::new(),
            transit: Transit::default(),
            partitions: BTreeMap::new(),
            seeking: Vec::new(),
            last_delivered: None,
        });
        self.floors.push((None, start));
        self.lives.len() - 1
    }

    pub fn subscribed(&mut self, life: Life, succeeded: bool) {
        self.lives[life].has_run = succeeded;
        self.pin(self.lives[life].start);
    }

    pub fn seeking(&mut self, life: Life, topics: &[Topic], floor: Floor) {
        self.seekers.push(life);
        let consumer = &mut self.lives[life];
        let messages = &self.ledger.messages;
        let is_moved = |number: &Number| topics.contains(&messages[*number].topic);
        for (&number, standing) in consumer
            .standings
            .iter()
            .filter(|(number, _)| is_moved(number))
        {
            let most = consumer.failures_before_seek.entry(number).or_default();
            *most = standing.most_failures(messages[number].retries).max(*most);
        }
        consumer.standings.retain(|number, _| !is_moved(number));
        for topic in topics {
            let partition = consumer.partitions.entry(*topic).or_default();
            (partition.floor, partition.is_adrift, partition.newest) =
                (Some(self.floors.len()), true, None);
            partition.seeks += 1;
            consumer.seeking.push((*topic, self.floors.len()));
            self.floors.push((Some(*topic), floor));
        }
    }

    pub fn sought(&mut self, life: Life, succeeded: bool) {
        for (topic, floor) in std::mem::take(&mut self.lives[life].seeking)
            .into_iter()
            .filter(|_| succeeded)
        {
            self.pin(floor);
            self.lives[life]
                .partitions
                .entry(topic)
                .or_default()
                .is_adrift = false;
        }
    }

    fn pin(&mut self, floor: usize) {
        if let Floor::Latest { succeeded, .. } = &mut self.floors[floor].1 {
            *succeeded = self.ledger.messages.len();
        }
    }

    fn is_durable(&self) -> bool {
        self.scenario.settings.mode == Mode::Durable
    }

    /// Whether no other consumer has ever had messages of its subscription.
    fn is_alone(&self, life: Life) -> bool {
        let others_ran = self
            .lives
            .iter()
            .enumerate()
            .any(|(other, it)| other != life && it.has_run);
        !self.is_durable() || (self.scenario.seats == 1 && !others_ran)
    }

    /// By the consumer's own start or last seek.
    fn claim(&self, life: Life, number: Number) -> Claim {
        let (consumer, record) = (&self.lives[life], &self.ledger.messages[number]);
        let partition = consumer.partitions.get(&record.topic);
        if self.is_durable() && partition.is_some_and(|partition| partition.is_adrift) {
            return Claim::Either;
        }
        let floor = partition
            .and_then(|partition| partition.floor)
            .unwrap_or(consumer.start);
        self.floors[floor].1.claim(number, record)
    }

    /// Whether some start or seek may have passed over the message.
    fn may_be_skipped(&self, number: Number) -> bool {
        let record = &self.ledger.messages[number];
        let mut floors = self
            .floors
            .iter()
            .filter(|(topic, _)| topic.is_none_or(|it| it == record.topic));
        floors.any(|(_, floor)| floor.claim(number, record) != Claim::Owed)
    }
}
