//! Judges each command as it reaches a broker.

use pulsar_testkit::wire::{self, Command};
use pulsar_testkit::{Cluster, ConnectionId, EntryId, StoredMessage};

use super::{Condition, Life, Number, Oracle};
use crate::sim::journal::{Breach, Checked, Journal, ensure};
use crate::sim::scenario::Mode;

impl Oracle {
    pub fn read_commands(&mut self, cluster: &Cluster, journal: &mut Journal) -> Checked {
        let unread = &cluster.commands()[self.commands_read..];
        self.commands_read += unread.len();
        for received in unread {
            journal.trace_command("->", received.connection, &received.command);
            match &received.command {
                Command::Connect(_)
                | Command::Ping(_)
                | Command::Pong(_)
                | Command::PartitionMetadata(_)
                | Command::CloseProducer(_)
                | Command::GetTopics(_) => continue,
                Command::Subscribe(subscribe) if is_scout(subscribe) => {
                    self.scouts
                        .insert((received.connection, subscribe.consumer_id));
                }
                // It makes a dead-letter topic's subscription.
                Command::Subscribe(subscribe) if subscribe.consumer_name.is_none() => {}
                // A scout's subscription is its own.
                Command::Ack(ack)
                    if self
                        .scouts
                        .contains(&(received.connection, ack.consumer_id)) =>
                {
                    journal.saw("acked: a trial of batch-index acks");
                }
                Command::Subscribe(subscribe) => {
                    self.note_attachment(received.connection, subscribe)
                }
                Command::Ack(ack) => self.check_ack(received.connection, ack, journal)?,
                Command::Redeliver(request) => self.note_returns(received.connection, request),
                Command::Publish(_) => self.read_copies(cluster, journal)?,
                _ => {}
            }
            self.last_business = journal.now;
        }
        ensure!(
            cluster.violations().is_empty(),
            "protocol violation",
            "{:?}",
            cluster.violations()
        );
        Ok(())
    }

    fn note_attachment(&mut self, connection: ConnectionId, subscribe: &wire::Subscribe) {
        let life = subscribe.consumer_name()[1..]
            .parse()
            .expect("consumers are named by their number");
        let topic = self.ledger.topic(&subscribe.topic);
        self.attachments
            .insert((connection, subscribe.consumer_id), (life, topic));
        self.lives[life].transit.handle_attachment(topic);
        let partition = self.lives[life].partitions.entry(topic).or_default();
        partition.attachments += 1;
        partition.attachment = Some((
            connection,
            subscribe.consumer_id,
            subscribe.subscription.clone(),
        ));
    }

    fn note_returns(&mut self, connection: ConnectionId, request: &wire::Redeliver) {
        let Some(&(life, topic)) = self.attachments.get(&(connection, request.consumer_id)) else {
            return;
        };
        for id in &request.message_ids {
            self.returns
                .entry((topic, EntryId::from(id)))
                .or_default()
                .push(life);
        }
    }

    fn check_ack(
        &self,
        connection: ConnectionId,
        ack: &wire::Ack,
        journal: &mut Journal,
    ) -> Checked {
        let Some(&(life, topic)) = self.attachments.get(&(connection, ack.consumer_id)) else {
            return Err(Breach {
                check: "protocol violation",
                detail: format!("{ack:?} names no consumer"),
            });
        };
        let is_cumulative = ack.ack_type() == wire::AckType::Cumulative;
        if self.scenario.settings.mode == Mode::Reader {
            return Ok(());
        }
        for id in &ack.message_id {
            journal.saw_if(is_cumulative, "acked: cumulatively");
            journal.saw_if(!id.ack_set.is_empty(), "acked: part of a batch");
            let named = EntryId::from(id);
            let first = if is_cumulative {
                EntryId {
                    ledger: 0,
                    entry: 0,
                }
                .min(named)
            } else {
                named
            };
            for (entry, numbers) in self.ledger.entries[topic].range(first..=named) {
                for (index, number) in numbers.clone().enumerate() {
                    let word = id.ack_set.get(index / 64).filter(|_| *entry == named);
                    let is_spared = word.is_some_and(|word| word >> (index % 64) & 1 == 1);
                    ensure!(
                        is_spared || self.may_be_acked(number),
                        "unasked ack",
                        "c{life}'s ack of {named:?} takes #{number} in {entry:?}"
                    );
                }
            }
        }
        Ok(())
    }

    pub(super) fn may_be_acked(&self, number: Number) -> bool {
        let record = &self.ledger.messages[number];
        record.settled || record.abandoned || self.may_be_skipped(number)
    }

    fn read_copies(&mut self, cluster: &Cluster, journal: &mut Journal) -> Checked {
        for topic in cluster.topics() {
            let is_dead = topic.ends_with("/dead") || topic.ends_with("-DLQ");
            if !is_dead && !topic.ends_with("/again") {
                continue;
            }
            let copies = cluster.messages(&topic);
            let read = self
                .copies_read
                .insert(topic.clone(), copies.len())
                .unwrap_or(0);
            for copy in &copies[read..] {
                journal.saw(if is_dead {
                    "stored: a dead letter"
                } else {
                    "stored: a retry copy"
                });
                journal.saw_if(
                    copy.metadata.uuid.is_some(),
                    "stored: a dead letter in chunks",
                );
                self.note_copy(&topic, copy, is_dead)?;
            }
        }
        Ok(())
    }

    fn note_copy(&mut self, topic: &str, copy: &StoredMessage, is_dead: bool) -> Checked {
        let payload = &copy.message.payload;
        let retries = copy
            .message
            .property_value("RECONSUMETIMES")
            .map_or(0, |text| text.parse().unwrap_or(0));
        // A retry copy that was sent twice cannot be told from its twin.
        let is_source = |number: &Number| {
            let record = &self.ledger.messages[*number];
            let is_parent = record.retries + 1 == retries || (is_dead && record.retries == retries);
            is_parent && record.payload == *payload && record.condition != Condition::Damaged
        };
        let sources: Vec<Number> = (0..self.ledger.messages.len()).filter(is_source).collect();
        ensure!(
            !sources.is_empty(),
            "content",
            "{:?} in {topic} is a copy of nothing",
            copy.id
        );
        let is_due = !is_dead || sources.iter().any(|number| self.may_be_dead(*number));
        ensure!(
            is_due,
            "early dead letter",
            "#{} has not had its deliveries",
            sources[0]
        );
        sources
            .into_iter()
            .for_each(|number| self.ledger.messages[number].settled = true);
        if !is_dead {
            let number = self.ledger.messages.len();
            self.ledger.announce(
                topic,
                payload.clone(),
                Condition::Whole,
                copy.metadata.publish_time,
            );
            self.ledger
                .store(topic, copy.id.entry, number..number + 1, true);
            self.ledger.messages[number].retries = retries;
        }
        Ok(())
    }

    /// Whether it may have had its last failure at some consumer.
    fn may_be_dead(&self, number: Number) -> bool {
        let (record, Some(max)) = (
            &self.ledger.messages[number],
            self.scenario.settings.max_deliveries,
        ) else {
            return false;
        };
        let is_exhausted = |life: Life| {
            let consumer = &self.lives[life];
            let current = consumer
                .standings
                .get(&number)
                .map(|it| it.most_failures(record.retries));
            let before_seek = consumer.failures_before_seek.get(&number).copied();
            let own = current.max(before_seek).unwrap_or(0);
            own > 0 && own + self.returns_elsewhere(life, number) >= max
        };
        (0..self.lives.len()).any(is_exhausted)
    }

    /// What the broker's count says beyond the consumer's own memory, which a seek wipes.
    fn returns_elsewhere(&self, life: Life, number: Number) -> u32 {
        let record = &self.ledger.messages[number];
        let has_sought = self.lives[life].partitions[&record.topic].seeks > 0;
        let returns = record
            .id
            .and_then(|id| self.returns.get(&(record.topic, id.entry)));
        returns
            .into_iter()
            .flatten()
            .filter(|by| **by != life || has_sought)
            .count() as u32
    }
}

fn is_scout(subscribe: &wire::Subscribe) -> bool {
    !subscribe.durable() && subscribe.subscription.contains("-look-")
}
