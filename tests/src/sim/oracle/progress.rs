//! Judges quiet moments and the end: permits, confirmed acks, and what is still owed.

use std::ops::Range;

use pulsar_core::{PartitionState, Status, SubscriptionType};
use pulsar_testkit::{Cluster, ConnectionId, EntryId};

use super::{Claim, Condition, Life, Number, Oracle, Topic};
use crate::sim::journal::{Checked, Journal, ensure};
use crate::sim::scenario::{Mode, SUBSCRIPTION};

impl Oracle {
    /// Call only while nothing is on its way. `is_hungry` if the application waits for a message.
    pub fn check_permits(
        &self,
        life: Life,
        status: &Status,
        is_hungry: bool,
        cluster: &Cluster,
        silenced: &[ConnectionId],
        journal: &mut Journal,
    ) -> Checked {
        for ours in status
            .partitions
            .iter()
            .filter(|partition| partition.broker.is_some())
        {
            let topic = ours.topic.as_str();
            let mut known = self.lives[life].partitions.iter();
            let known = known.find(|(index, _)| self.ledger.topics[**index] == topic);
            let Some((&index, partition)) = known else {
                continue;
            };
            let Some((connection, id, subscription)) = &partition.attachment else {
                continue;
            };
            if silenced.contains(connection) {
                continue;
            }
            let consumers = cluster.consumers(topic, subscription);
            let theirs = consumers
                .iter()
                .find(|it| (it.connection, it.consumer_id) == (*connection, *id));
            let theirs = theirs.map(|consumer| consumer.permits);
            let (permits, state) = (ours.permits, ours.state);
            ensure!(
                theirs == Some(permits),
                "permits",
                "c{life} counts {permits} on {topic}, the broker {theirs:?}"
            );
            let is_starved = is_hungry && state == PartitionState::QueueFull;
            ensure!(
                !is_starved,
                "no credit",
                "c{life} waits for messages with {permits} permits on {topic}"
            );
            let most = self.most_permits(life, index).map_or(i64::MAX, i64::from);
            ensure!(
                permits <= most,
                "memory",
                "c{life} has {permits} permits out on {topic}, over its queue size"
            );
            journal.saw("checked: permits at a quiet moment");
            journal.saw_if(
                consumers.iter().any(|it| it.blocked),
                "broker: blocked at its limit of unacked",
            );
            journal.saw_if(
                consumers.len() > 1,
                "broker: several consumers on a partition",
            );
        }
        Ok(())
    }

    fn most_permits(&self, life: Life, topic: Topic) -> Option<u32> {
        let size = self.scenario.settings.queue_size?;
        Some(match self.scenario.settings.kind {
            SubscriptionType::Shared => self.lives[life].transit.most_permits(topic, size),
            // A takeover is followed by two reminders of one permit each.
            SubscriptionType::Failover => size + 2,
            _ => size,
        })
    }

    /// The broker has said that it has these acks. It may forget those of a batch's members.
    pub fn check_confirmed(&self, life: Life, acked: &[Number], cluster: &Cluster) -> Checked {
        if !self.is_durable()
            || !self.seekers.is_empty()
            || self.scenario.cluster.protocol_version < 17
        {
            return Ok(());
        }
        for (topic, name) in self.ledger.topics.iter().enumerate() {
            let records = acked
                .iter()
                .map(|number| (number, &self.ledger.messages[*number]));
            let mut records = records
                .filter(|(_, it)| it.topic == topic && !it.is_batched)
                .peekable();
            let unacked = if records.peek().is_some() {
                cluster.unacked(name, SUBSCRIPTION)
            } else {
                Vec::new()
            };
            for (number, record) in records {
                let is_missing = record.id.is_some_and(|id| unacked.contains(&id));
                ensure!(
                    !is_missing,
                    "false confirmation",
                    "the broker lacks c{life}'s ack of #{number}"
                );
            }
        }
        Ok(())
    }

    /// The consumer says that it has reached its end.
    pub fn check_end(&self, life: Life) -> Checked {
        let consumer = &self.lives[life];
        for &number in &consumer.backlog {
            let (record, standing) = (
                &self.ledger.messages[number],
                consumer.standings.get(&number),
            );
            let is_due = if self.is_alone(life) {
                self.is_owed(life, number)
            } else {
                // What another consumer still holds may yet come back.
                record.condition != Condition::Unfinished && !self.may_be_acked(number)
            };
            let is_done = !is_due || standing.is_some_and(|it| it.is_at_rest() || record.settled);
            ensure!(
                is_done,
                "early end",
                "c{life} ended while #{number} is {standing:?}"
            );
        }
        Ok(())
    }

    /// The consumer says that it has missed messages, though none ever expires here.
    pub fn check_expiry(&mut self, life: Life, name: &str) -> Checked {
        let topic = self.ledger.topic(name);
        let cluster = &self.scenario.cluster;
        // If an older broker names a marker as its last id and then swallows it, the cursor passes the end with
        // nothing sent, just as at an expiry.
        let is_marker = |(entry, held): (&EntryId, &Range<Number>)| {
            held.is_empty() && !self.ledger.chunks.contains_key(&(topic, *entry))
        };
        let may_end_in_marker = cluster.hide_markers
            && cluster.last_id_counts_markers
            && self.ledger.entries[topic].iter().any(is_marker);
        let got_nothing = self.lives[life].partitions[&topic].newest.is_none();
        ensure!(
            may_end_in_marker && got_nothing,
            "false expiry",
            "c{life} says it missed messages of {name}"
        );
        Ok(())
    }

    fn is_owed(&self, life: Life, number: Number) -> bool {
        let record = &self.ledger.messages[number];
        let is_excused = record.abandoned || record.condition == Condition::Unfinished;
        !is_excused && self.is_alone(life) && self.claim(life, number) == Claim::Owed
    }

    /// Holds once the consumers that now run have nothing left to do.
    pub fn check_drained(&self, running: &[Life], cluster: &Cluster) -> Checked {
        if self.scenario.settings.stop_at_end {
            return running.iter().try_for_each(|life| self.check_end(*life));
        }
        for (number, record) in self.ledger.messages.iter().enumerate() {
            let is_excused = record.abandoned || record.condition == Condition::Unfinished;
            let is_missed = !record.delivered && !is_excused && !self.may_be_skipped(number);
            let misses = |life: &Life| {
                self.is_owed(*life, number) && !self.lives[*life].standings.contains_key(&number)
            };
            ensure!(
                !is_missed && !running.iter().any(misses),
                "undelivered",
                "#{number} at {:?} never came",
                record.id
            );
        }
        let partitions = running
            .iter()
            .flat_map(|life| &self.lives[*life].partitions);
        for (topic, partition) in partitions.filter(|_| self.scenario.settings.mode != Mode::Reader)
        {
            let (topic, Some((.., subscription))) =
                (&self.ledger.topics[*topic], &partition.attachment)
            else {
                continue;
            };
            ensure!(
                cluster.subscriptions(topic).contains(subscription),
                "detached",
                "{topic} has no subscription"
            );
            ensure!(
                cluster.backlog(topic, subscription) == 0,
                "backlog",
                "{topic} keeps {:?}",
                cluster.unacked(topic, subscription)
            );
        }
        Ok(())
    }
}
