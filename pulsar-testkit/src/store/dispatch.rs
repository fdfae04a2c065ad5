//! Who is sent which entry, and what it costs.
//!
//! An entry costs its unacknowledged messages, and goes out whole while the consumer's permits are
//! positive. Exclusive and Failover look at the permits only once per read, and read as many *entries* as
//! there are permits, so batches overshoot by far.

use std::collections::BTreeSet;

use super::log::Stored;
use super::{Consumer, Log, Outlet, Subscription, key_hash};
use crate::wire::{BrokerEntryMetadata, Deliver, MessageIdData, ReachedEndOfTopic, SubType};

const MAX_READ_ENTRIES: i64 = 100;
const MAX_READ_BYTES: usize = 5 << 20;

impl Subscription {
    /// Sends all that can be sent.
    pub fn dispatch(&mut self, log: &Log, outlet: &mut Outlet) {
        if self.is_shared() {
            self.dispatch_shared(log, outlet);
        } else if let Some(active) = self.consumers.iter().position(|c| Some(c.key) == self.active) {
            while self.consumers[active].permits > 0 && self.read_position < log.end() {
                self.read_for(active, log, outlet);
            }
        }
        if !log.persistent {
            // What nobody had a permit for is lost.
            self.cursor.ack_below(log.end());
            self.read_position = log.end();
        }
        if log.terminated && self.cursor.floor == log.end() {
            for consumer in self.consumers.iter_mut().filter(|c| c.permits > 0 && !c.told_of_end) {
                consumer.told_of_end = true;
                outlet.notify(consumer.key, 9, ReachedEndOfTopic { consumer_id: consumer.key.1 });
            }
        }
    }

    fn read_for(&mut self, active: usize, log: &Log, outlet: &mut Outlet) {
        let mut entries = self.consumers[active].permits.min(MAX_READ_ENTRIES);
        let mut bytes = 0;
        while entries > 0 && bytes < MAX_READ_BYTES && self.read_position < log.end() {
            let position = self.read_position;
            self.read_position += 1;
            if self.cursor.is_acked(position) {
                continue;
            }
            let stored = &log.entries[position];
            entries -= 1;
            bytes += stored.entry.bytes().len();
            let consumer = &self.consumers[active];
            let wanted = consumer.sticky_ranges.is_none() || consumer.covers(stored.key_hash);
            if !self.swallow_marker(position, stored, outlet) && wanted {
                self.send(active, position, log, outlet);
            }
        }
    }

    fn dispatch_shared(&mut self, log: &Log, outlet: &mut Outlet) {
        while let Some((_, position)) =
            self.delayed.first().copied().filter(|(due, _)| *due <= outlet.wall_millis)
        {
            self.delayed.pop_first();
            self.replay.insert(position);
        }
        let draining = self.draining_hashes(log);
        let mut from = 0;
        while self.consumers.iter().any(Consumer::can_receive) {
            let position = self.replay.range(from..).next().copied().unwrap_or(self.read_position);
            let Some(stored) = log.entries.get(position) else { return };
            from = position + 1;
            self.read_position = self.read_position.max(from);
            self.replay.remove(&position);
            if self.cursor.is_acked(position) || self.swallow_marker(position, stored, outlet) {
                continue;
            }
            let due = stored.entry.metadata.deliver_at_time().max(0) as u64;
            if due > outlet.wall_millis && log.persistent {
                self.delayed.insert((due, position));
            } else if let Some(chosen) = self.choose(stored).filter(|_| !draining.contains(&stored.key_hash))
            {
                self.send(chosen, position, log, outlet);
            } else {
                self.replay.insert(position);
            }
        }
    }

    fn swallow_marker(&mut self, position: usize, stored: &Stored, outlet: &Outlet) -> bool {
        let hidden = outlet.config.hide_markers && stored.entry.metadata.marker_type.is_some();
        if hidden {
            self.cursor.ack(position);
        }
        hidden
    }

    fn choose(&mut self, stored: &Stored) -> Option<usize> {
        let chosen = match self.kind {
            SubType::KeyShared => self.hash_owner(stored.key_hash)?,
            _ if stored.entry.is_chunk() => return self.chunk_owner(stored),
            _ => self.next_in_turn()?,
        };
        self.consumers[chosen].can_receive().then_some(chosen)
    }

    fn next_in_turn(&mut self) -> Option<usize> {
        let count = self.consumers.len();
        let ready =
            (1..=count).map(|step| (self.turn + step) % count).filter(|i| self.consumers[*i].can_receive());
        self.turn = ready.min_by_key(|index| self.consumers[*index].priority)?;
        Some(self.turn)
    }

    /// A first chunk binds its message to a consumer until the last one. Other chunks wait for a binding.
    fn chunk_owner(&mut self, stored: &Stored) -> Option<usize> {
        let metadata = &stored.entry.metadata;
        if metadata.chunk_id() == 0 && !self.chunk_owners.contains_key(metadata.uuid()) {
            let chosen = self.next_in_turn()?;
            self.chunk_owners.insert(metadata.uuid().to_vec(), self.consumers[chosen].key);
        }
        let owner = *self.chunk_owners.get(metadata.uuid())?;
        let chosen =
            self.consumers.iter().position(|consumer| consumer.key == owner && consumer.can_receive())?;
        if stored.entry.is_last_chunk() {
            self.chunk_owners.remove(metadata.uuid());
        }
        Some(chosen)
    }

    fn hash_owner(&self, hash: i32) -> Option<usize> {
        match self.consumers.first()?.sticky_ranges {
            Some(_) => self.consumers.iter().position(|consumer| consumer.covers(hash)),
            None => Some(hash as usize * self.consumers.len() / key_hash::RANGE as usize),
        }
    }

    /// Hashes that have moved to another consumer while the former one still holds entries of theirs.
    fn draining_hashes(&self, log: &Log) -> BTreeSet<i32> {
        let mut draining = BTreeSet::new();
        if self.kind == SubType::KeyShared && !self.out_of_order && self.consumers.len() > 1 {
            for (index, consumer) in self.consumers.iter().enumerate() {
                let hashes = consumer.held.keys().map(|position| log.entries[*position].key_hash);
                draining.extend(hashes.filter(|hash| self.hash_owner(*hash) != Some(index)));
            }
        }
        draining
    }

    fn send(&mut self, chosen: usize, position: usize, log: &Log, outlet: &mut Outlet) {
        let stored = &log.entries[position];
        let charge = self.cursor.remaining(position, stored.entry.charge);
        let shared = self.is_shared();
        let consumer = &mut self.consumers[chosen];
        consumer.permits -= i64::from(charge);
        if shared && log.persistent {
            consumer.hold(position, charge.max(1), outlet.config.max_unacked);
        }
        let command = Deliver {
            consumer_id: consumer.key.1,
            message_id: MessageIdData { partition: Some(log.partition_number()), ..stored.id.into() },
            redelivery_count: self.redelivery_counts.get(&position).copied(),
            ack_set: self.cursor.ack_set(position).to_vec(),
            consumer_epoch: consumer.epoch.filter(|_| !shared && log.persistent),
        };
        let entry_metadata = (outlet.config.entry_metadata && log.persistent).then(|| BrokerEntryMetadata {
            broker_timestamp: Some(stored.wall_millis),
            index: Some(stored.messages_so_far.wrapping_sub(1)),
        });
        if let Some(connection) = outlet.connections.get_mut(&consumer.key.0) {
            connection.send_entry(command.into(), entry_metadata, stored.entry.bytes());
        }
    }
}
