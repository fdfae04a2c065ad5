//! What befell each chunked message on its way to a consumer.
//!
//! Such a message may be reported as incomplete only for a cause that concerns that message.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pulsar_core::SubscriptionType;
use pulsar_testkit::{Cluster, ConnectionId, EntryId, wire};

use super::ledger::Chunk;
use super::{Life, Number, Oracle, Topic};

/// The chunks that have reached one consumer.
#[derive(Debug, Default)]
pub(super) struct Transit {
    open: BTreeMap<Number, OpenMessage>,
    mishaps: BTreeSet<(Number, Mishap)>,
    /// For each attachment, the most chunks that its open messages have lacked at once.
    most_owed: BTreeMap<Topic, u32>,
    longest_message: u32,
}

#[derive(Debug)]
struct OpenMessage {
    topic: Topic,
    seen: BTreeSet<u32>,
    left: u32,
    last_progress: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mishap {
    /// The first chunk of another came while it was open, and found no room.
    Pressed,
    /// No further chunk came for `chunk_expiry`.
    Stalled,
    /// While it was open, its producer, the network or the broker kept the rest back.
    HeldUp,
    /// A chunk came without the one before it.
    Gap,
}

impl Transit {
    /// The permits that finishing its messages can explain, beyond a queue of `size`.
    pub fn most_permits(&self, topic: Topic, size: u32) -> u32 {
        let rounded_up = size + self.longest_message.saturating_sub(1);
        rounded_up.max(self.most_owed.get(&topic).copied().unwrap_or(0))
    }

    pub fn handle_attachment(&mut self, topic: Topic) {
        self.open.retain(|_, message| message.topic != topic);
        self.most_owed.remove(&topic);
    }

    fn had(&self, number: Number, mishap: Mishap) -> bool {
        self.mishaps.contains(&(number, mishap))
    }

    /// `room` is how many messages are sure to fit at once.
    fn handle_chunk(&mut self, topic: Topic, chunk: Chunk, room: usize, now: Duration) {
        let Chunk {
            number,
            index,
            count,
        } = chunk;
        let others = || self.open.iter().filter(|(other, _)| **other != number);
        if index == 0 && others().count() >= room {
            let neighbours = others().filter(|(_, message)| message.topic == topic);
            self.mishaps
                .extend(neighbours.map(|(other, _)| (*other, Mishap::Pressed)));
        }
        let fresh = OpenMessage {
            topic,
            seen: BTreeSet::new(),
            left: 0,
            last_progress: now,
        };
        let message = self.open.entry(number).or_insert(fresh);
        if index > 0 && !message.seen.contains(&(index - 1)) {
            self.mishaps.insert((number, Mishap::Gap));
        }
        if message.seen.insert(index) {
            message.last_progress = now;
        }
        message.left = count - 1 - index;
        if message.left == 0 {
            self.open.remove(&number);
        }
        let owed = self
            .open
            .values()
            .filter(|it| it.topic == topic)
            .map(|it| it.left)
            .sum();
        let most_owed = self.most_owed.entry(topic).or_default();
        *most_owed = (*most_owed).max(owed);
        self.longest_message = self.longest_message.max(count);
    }
}

impl Oracle {
    /// An entry has reached an engine.
    pub fn arrived(&mut self, connection: ConnectionId, deliver: &wire::Deliver, now: Duration) {
        let Some(&(life, topic)) = self.attachments.get(&(connection, deliver.consumer_id)) else {
            return;
        };
        if let Some(chunk) = self
            .ledger
            .chunks
            .get(&(topic, EntryId::from(&deliver.message_id)))
        {
            self.lives[life].transit.handle_chunk(
                topic,
                *chunk,
                self.scenario.room_for_chunked(),
                now,
            );
        }
    }

    /// Call whenever time has passed, before anything else happens.
    pub fn watch_open_messages(
        &mut self,
        cluster: &Cluster,
        silenced: &[ConnectionId],
        now: Duration,
    ) {
        let is_silenced = self.hindrances.is_throttled || now <= self.hindrances.storage_back_at;
        let is_hindered = is_silenced && self.deals_out_entries();
        for life in 0..self.lives.len() {
            let mut mishaps = Vec::new();
            let transit = &self.lives[life].transit;
            for (&number, message) in &transit.open {
                if now >= message.last_progress + self.scenario.settings.chunk_expiry {
                    mishaps.push((number, Mishap::Stalled));
                }
                let is_stored = self.ledger.messages[number].id.is_some();
                if !transit.had(number, Mishap::HeldUp)
                    && (!is_stored
                        || is_hindered
                        || self.is_cut_off(life, message.topic, cluster, silenced))
                {
                    mishaps.push((number, Mishap::HeldUp));
                }
            }
            self.lives[life].transit.mishaps.extend(mishaps);
        }
    }

    /// Whether the consumer may get nothing of the topic now, whatever credit it gives.
    fn is_cut_off(
        &self,
        life: Life,
        topic: Topic,
        cluster: &Cluster,
        silenced: &[ConnectionId],
    ) -> bool {
        let Some((connection, id, subscription)) = &self.lives[life].partitions[&topic].attachment
        else {
            return true;
        };
        let consumers = cluster.consumers(&self.ledger.topics[topic], subscription);
        // Beside another consumer, the key or the active role can move away.
        let is_served =
            matches!(&consumers[..], [only] if only.consumer_id == *id && !only.blocked);
        let is_network_slow =
            self.scenario.settings.chunk_expiry < self.scenario.line.latency * 100;
        !is_served || is_network_slow || silenced.contains(connection)
    }

    /// Another attachment may then have taken an entry, or a new one overtaken it.
    fn deals_out_entries(&self) -> bool {
        matches!(
            self.scenario.settings.kind,
            SubscriptionType::Shared | SubscriptionType::KeyShared
        )
    }

    /// Whether anything but the client itself may have kept chunks of a sound message from it.
    pub(super) fn may_lack_chunks(&self, life: Life, number: Number) -> bool {
        let (consumer, record) = (&self.lives[life], &self.ledger.messages[number]);
        let had = |mishap| consumer.transit.had(number, mishap);
        let is_dealt = self.deals_out_entries();
        let had_rivals = !self.is_alone(life) || consumer.partitions[&record.topic].attachments > 1;
        self.may_be_acked(number)
            || (had(Mishap::HeldUp) && had(Mishap::Stalled))
            || (is_dealt && had(Mishap::Gap) && (had_rivals || had(Mishap::HeldUp)))
    }

    /// Whether it may have had to give up its room.
    pub(super) fn may_be_evicted(&self, life: Life, number: Number) -> bool {
        self.lives[life].transit.had(number, Mishap::Pressed)
    }
}
