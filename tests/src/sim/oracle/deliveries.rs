//! What each consumer may be handed, given what it has done with earlier deliveries.

use pulsar_core::{Message, MessageId, SubscriptionType};
use pulsar_testkit::EntryId;

use super::standing::{Standing, State};
use super::{Claim, Condition, Life, Number, Oracle};
use crate::sim::journal::{Checked, Journal, ensure};
use crate::sim::scenario::Mode;

/// What the application was handed.
#[derive(Clone, Copy, Debug)]
pub enum Seen {
    Message(Receipt),
    /// The report of a message that lacks chunks, or of chunks that belong to none, and its last entry.
    Fragment(Option<Number>, EntryId),
}

/// One delivery of a message or of a damaged entry.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub number: Number,
    /// How many seeks of its partition came before, and how many deliveries since.
    pub(super) seeks: u32,
    pub(super) ordinal: u32,
}

impl Oracle {
    pub fn handed_message(
        &mut self,
        life: Life,
        message: &Message,
        journal: &mut Journal,
    ) -> Checked<Seen> {
        let id = message.id();
        let number = self
            .find(message.topic().as_str(), &id)?
            .map(|first| first + id.batch_index().unwrap_or(0) as usize);
        let record = number.map(|number| &self.ledger.messages[number]);
        let is_sound = |condition| matches!(condition, Condition::Whole | Condition::Chunked);
        let is_right =
            record.is_some_and(|it| is_sound(it.condition) && it.payload == message.payload());
        ensure!(
            is_right,
            "content",
            "c{life} got {id}, which is not what was published there"
        );
        journal.saw_if(id.first_chunk().is_some(), "delivered: a chunked message");
        journal.saw_if(id.batch_index().is_some(), "delivered: a member of a batch");
        journal.saw_if(
            message.compression().is_some(),
            "delivered: a compressed message",
        );
        journal.saw_if(
            message.schema().is_some(),
            "delivered: a message with its schema",
        );
        journal.saw_if(
            record.is_some_and(|record| record.retries > 0),
            "delivered: a retry copy",
        );
        self.handed(life, number.expect("it has a record"), journal)
            .map(Seen::Message)
    }

    /// The first message of an entry. One end of a chunked message may be a superfluous chunk.
    pub(super) fn find(&mut self, topic: &str, id: &MessageId) -> Checked<Option<Number>> {
        let index = self.ledger.topic(topic);
        let held_at = |id: &MessageId| {
            self.ledger.entries[index].get(&EntryId {
                ledger: id.ledger_id(),
                entry: id.entry_id(),
            })
        };
        ensure!(
            held_at(id).is_some(),
            "content",
            "{topic} has no entry {id}"
        );
        Ok(id
            .first_chunk()
            .iter()
            .chain([id])
            .find_map(|end| held_at(end)?.clone().next()))
    }

    pub(super) fn handed(
        &mut self,
        life: Life,
        number: Number,
        journal: &mut Journal,
    ) -> Checked<Receipt> {
        let is_new = !self.lives[life].standings.contains_key(&number);
        if is_new {
            self.check_first(life, number)?
        } else {
            self.check_repeat(life, number, journal)?
        }
        let (consumer, record) = (&mut self.lives[life], &mut self.ledger.messages[number]);
        (record.delivered, consumer.last_delivered) = (true, record.id);
        let partition = consumer.partitions.entry(record.topic).or_default();
        partition.newest = partition.newest.max(record.id);
        let held = State::Held { since: journal.now };
        let standing = consumer
            .standings
            .entry(number)
            .or_insert(Standing::new(held));
        standing.ordinal += 1;
        standing.is_in_doubt = matches!(
            standing.state,
            State::Acked {
                may_be_void: true,
                ..
            }
        );
        match &mut standing.state {
            State::Acked {
                in_reach: in_reach @ true,
                may_be_void: false,
                ..
            } => *in_reach = false,
            state => *state = held,
        }
        Ok(Receipt {
            number,
            seeks: partition.seeks,
            ordinal: standing.ordinal,
        })
    }

    fn check_first(&self, life: Life, number: Number) -> Checked {
        let (scenario, record) = (&self.scenario, &self.ledger.messages[number]);
        let Some(partition) = self.lives[life].partitions.get(&record.topic) else {
            return Ok(());
        };
        if self.is_durable() && partition.is_adrift {
            return Ok(());
        }
        // A durable subscription may be older than its consumer, and its cursor is trusted after a reconnect.
        let is_placed =
            !self.is_durable() || (partition.floor.is_some() && scenario.troubles.is_empty());
        let is_barred =
            is_placed && self.is_alone(life) && self.claim(life, number) == Claim::Barred;
        ensure!(
            !is_barred,
            "before the start",
            "c{life} got #{number}, which lies before its start or seek"
        );
        let is_ordered = matches!(
            scenario.settings.kind,
            SubscriptionType::Exclusive | SubscriptionType::Failover
        );
        // Another consumer's ack or seek kept it from this one, and a lost ack or a seek has brought it back.
        let may_be_restored = !self.is_alone(life) && self.may_be_acked(number);
        let may_be_late = may_be_restored || self.claim(life, number) != Claim::Owed;
        ensure!(
            !is_ordered || may_be_late || partition.newest < record.id,
            "order",
            "c{life} got #{number} after {:?}",
            partition.newest
        );
        Ok(())
    }

    fn check_repeat(&mut self, life: Life, number: Number, journal: &mut Journal) -> Checked {
        let now = journal.now;
        let (settings, record) = (&self.scenario.settings, &self.ledger.messages[number]);
        let was_put_back = !self.lives[life].standings[&number].is_at_rest();
        ensure!(
            settings.mode != Mode::Reader || was_put_back,
            "read twice",
            "reader c{life} got #{number} again"
        );
        let may_lose_acks = self.is_durable()
            && (self.scenario.cluster.protocol_version < 17
                || self.seekers.iter().any(|other| *other != life));
        let consumer = &mut self.lives[life];
        let partition = &consumer.partitions[&record.topic];
        let may_lose_acks = may_lose_acks || partition.is_adrift;
        let standing = consumer
            .standings
            .get_mut(&number)
            .expect("it was delivered before");
        if let State::Acked {
            attachment,
            in_reach,
            ..
        } = standing.state
        {
            let is_lost = may_lose_acks && partition.attachments > attachment;
            ensure!(
                in_reach || is_lost,
                "acked came back",
                "c{life} got #{number} after its ack"
            );
            standing.failures.0 = 0;
            return Ok(());
        }
        let has_timed_out = standing
            .timeout(settings)
            .is_some_and(|timeout| timeout <= now);
        let has_failed = has_timed_out || !standing.is_at_rest();
        let may_be_forwarded = settings.max_deliveries.is_some() && has_failed;
        let may_be_acked = (record.settled || record.abandoned)
            && (may_be_forwarded || standing.is_in_doubt || record.condition != Condition::Whole);
        if may_lose_acks && may_be_acked {
            // The ack of a dead letter, or a cumulative one, can be lost like any other.
            standing.failures = (0, standing.failures.1 + u32::from(has_timed_out));
            return Ok(());
        }
        standing.failures.0 *= u32::from(!(may_lose_acks && record.settled));
        let earliest = standing.earliest_return(settings);
        ensure!(
            earliest.is_some(),
            "held came back",
            "c{life} got #{number} while it holds it"
        );
        ensure!(
            earliest <= Some(now),
            "early redelivery",
            "c{life} got #{number} before {earliest:?}"
        );
        match standing.state {
            State::Held { .. } => {
                standing.failures = (standing.failures.0 + 1, standing.failures.1 + 1);
                journal.saw("redelivered: after an ack timeout");
            }
            State::Forwarding => journal.saw("redelivered: after a retry copy failed"),
            _ => journal.saw("redelivered: after a nack or redeliver_all"),
        }
        standing.failures.0 *= u32::from(!(may_lose_acks && record.settled));
        let is_counted =
            record.condition != Condition::Damaged && !(may_lose_acks && record.settled);
        let is_over = settings
            .max_deliveries
            .is_some_and(|max| is_counted && standing.failures.0 >= max);
        ensure!(
            !is_over,
            "too many deliveries",
            "c{life} got #{number} after {} failures",
            standing.failures.0
        );
        Ok(())
    }
}
