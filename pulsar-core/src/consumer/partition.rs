//! What a consumer keeps for each partition, and the table of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pulsar_proto::{Position, TopicName, wire};

use super::acks::{Acks, Round};
use super::boundary::Boundary;
use super::chunks::Assembler;
use super::cursor::{Cursor, start_message_id};
use super::deliveries::Deliveries;
use super::discovery::Found;
use super::end::End;
use super::flows::Recount;
use super::gaps::{CHECK_PAUSE, Gaps};
use super::probe::Probe;
use super::redelivery::Redelivery;
use super::scout::Scout;
use super::takeover::Takeover;
use crate::config::Plan;
use crate::entry::{Origin, Rules};
use crate::ids::{Generation, RequestId, Slot};
use crate::message::Delivery;
use crate::net::{Link, LinkKind, Owner, Part};
use crate::{ConsumerId, Counters, ErrorCode, Start, SubscriptionType, Time};

/// How long a partition waits for an entry to know its topic by, before it asks for the last one's id.
pub(super) const LANDMARK_PAUSE: Duration = Duration::from_secs(1);

/// A partition, or a topic that has none. It is wanted for as long as it is in the table, whether or
/// not it is attached.
#[derive(Debug)]
pub(super) struct Partition {
    pub origin: Arc<Origin>,
    /// The topic's name without its partition suffix.
    pub base: TopicName,
    pub generation: Generation,
    pub is_persistent: bool,
    pub is_retry: bool,
    pub is_required: bool,
    pub may_create: bool,
    /// Whether its broker creates a partitioned topic when it is only asked about one.
    pub may_be_made_by_asking: bool,
    pub subscription: String,
    pub link: Link,
    /// Whether it is attached and in position, so that messages may flow.
    pub ready: bool,
    pub was_ready: bool,
    pub standby: bool,
    /// The last time that this attachment was made the active one.
    pub takeover: Option<Takeover>,
    /// The broker stamps messages with this, so that those from before a redelivery of everything can be told.
    pub epoch: u64,
    /// Whether the last entry had none, as with brokers before Pulsar 2.10.
    pub lacks_epochs: bool,
    /// The cause of the current outage, as last reported.
    pub reported: Option<ErrorCode>,
    pub reported_stopped_ack: bool,
    pub cursor: Cursor,
    pub end: End,
    pub probe: Probe,
    /// Only for a reader that is sent every entry, by a broker that tells where its cursor is.
    pub gaps: Option<Gaps>,
    pub scout: Option<Scout>,
    pub assembler: Assembler,
    pub boundary: Boundary,
    pub deliveries: Deliveries,
    pub acks: Acks,
    pub redelivery: Redelivery,
    /// The chunks of each message that was set aside, to ask a Shared subscription for again.
    pub refetch: Vec<Vec<Position>>,
    /// Set while its balance of permits is in doubt.
    pub recount: Option<Recount>,
    pub counters: Counters,
    /// As its broker last stated it.
    pub max_message_size: usize,
    /// Whether it is in the consumer's list of partitions with acks to flush.
    pub awaits_flush: bool,
    /// Whether it is in the consumer's list of partitions that want permits.
    pub withheld: bool,
    /// The CloseConsumer or Unsubscribe that ends it.
    pub last_request: Option<RequestId>,
}

impl Partition {
    pub fn topic(&self) -> &TopicName {
        &self.origin.topic
    }

    /// The name under which its schemas are kept. A topic's partitions migrate one by one, and each cluster
    /// numbers the versions in its own way, so only those that have stayed share theirs.
    #[inline]
    pub fn schema_owner(&self) -> &TopicName {
        if self.link.cluster().is_some() { self.topic() } else { &self.base }
    }

    /// A non-durable subscription at Latest has yet to learn where that is.
    pub fn needs_pinning(&self, plan: &Plan) -> bool {
        !plan.durable && self.is_persistent && self.cursor.resume == Position::LATEST
    }

    /// A durable subscription that has to be made again needs something to recognise its topic by.
    pub fn needs_landmark(&self, plan: &Plan) -> bool {
        plan.durable && self.is_persistent && self.cursor.landmark.is_none() && self.probe.failures == 0
    }

    /// Beyond its end a reader wants nothing, and so can miss nothing.
    pub fn keeps_acks_back(&self) -> bool {
        !self.end.counted && self.gaps.as_ref().is_some_and(|gaps| gaps.ceiling().is_some())
    }

    /// When to ask the broker next where it stands, if there is anything to learn.
    pub fn next_probe(&self, now: Time) -> Option<Time> {
        let pause = self.probe.pause(self.counters.bytes);
        crate::time::earliest([
            self.end.snapshot_at().map(|time| now.when_wall_clock_shows(time).max(now + pause)),
            self.end.is_open().then(|| now + pause),
            self.keeps_acks_back().then(|| now + CHECK_PAUSE),
        ])
    }

    /// Notes an entry that has come and is wanted. Returns whether a probe has to be planned.
    #[inline]
    pub fn note_arrival(&mut self, position: Position) -> bool {
        self.cursor.last_arrival = Some(position);
        self.cursor.landmark = self.cursor.landmark.max(Some(position));
        self.end.handle_arrival(position);
        let Some(gaps) = &mut self.gaps else { return false };
        let needs_probe = gaps.handle_arrival(position);
        self.acks.set_ceiling(gaps.ceiling());
        needs_probe
    }

    /// The two ids are left for the link to fill in.
    pub fn subscribe_command(&self, plan: &Plan, consumer_name: &str) -> wire::Subscribe {
        let pairs = |map: &BTreeMap<String, String>| {
            map.iter().map(|(k, v)| wire::KeyValue::new(&**k, &**v)).collect()
        };
        let range = |range: &std::ops::RangeInclusive<u16>| wire::IntRange {
            start: (*range.start()).into(),
            end: (*range.end()).into(),
        };
        let is_sticky = !plan.hash_ranges.is_empty() && !plan.filters_keys_itself();
        let mode = if is_sticky { wire::KeySharedMode::Sticky } else { wire::KeySharedMode::AutoSplit };
        let sub_type = match plan.kind {
            SubscriptionType::Exclusive => wire::SubType::Exclusive,
            SubscriptionType::Shared => wire::SubType::Shared,
            SubscriptionType::Failover => wire::SubType::Failover,
            SubscriptionType::KeyShared => wire::SubType::KeyShared,
        };
        // The broker also falls back on this when a start id lies beyond the end.
        let initial_position = match self.cursor.resume {
            // If the subscription is missing now, someone deleted it, and its old messages must not run again.
            _ if self.cursor.is_same_topic => wire::InitialPosition::Latest,
            Position::EARLIEST => wire::InitialPosition::Earliest,
            // Otherwise its topic may have been made again, and all that it holds is new.
            _ if plan.durable && self.was_ready => wire::InitialPosition::Earliest,
            _ => wire::InitialPosition::Latest,
        };
        wire::Subscribe {
            topic: self.topic().to_string(),
            subscription: self.subscription.clone(),
            sub_type: sub_type.into(),
            consumer_id: 0,
            request_id: 0,
            consumer_name: Some(consumer_name.into()),
            priority_level: plan.priority.map(i32::from),
            durable: Some(plan.durable),
            start_message_id: (!plan.durable).then(|| start_message_id(self.cursor.resume)),
            metadata: pairs(&plan.metadata),
            read_compacted: Some(plan.compacted && self.is_persistent),
            schema: plan.schema.as_ref().map(pulsar_proto::SchemaInfo::to_wire),
            initial_position: Some(initial_position.into()),
            replicate_subscription_state: plan.replicated,
            force_topic_creation: Some(self.may_create),
            start_message_rollback_duration_sec: None,
            key_shared_meta: (is_sticky || plan.kind == SubscriptionType::KeyShared).then(|| {
                wire::KeySharedMeta {
                    key_shared_mode: mode.into(),
                    hash_ranges: plan.hash_ranges.iter().map(range).collect(),
                    allow_out_of_order_delivery: Some(plan.out_of_order),
                }
            }),
            subscription_properties: pairs(&plan.properties),
            consumer_epoch: Some(self.epoch),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Partitions {
    /// How many have reached their end, and how many have ever been ready.
    pub at_end: usize,
    pub once_ready: usize,
    /// Of partitions that are gone.
    pub retired: Counters,
    table: Vec<Option<Partition>>,
    free: Vec<Slot>,
    by_topic: BTreeMap<TopicName, Slot>,
    last_generation: u32,
}

impl Partitions {
    pub fn len(&self) -> usize {
        self.by_topic.len()
    }

    pub fn contains(&self, topic: &TopicName) -> bool {
        self.by_topic.contains_key(topic)
    }

    /// In the order of their names.
    pub fn slots(&self) -> Vec<Slot> {
        self.by_topic.values().copied().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Partition)> {
        self.by_topic.values().filter_map(|slot| Some((*slot, self.get(*slot)?)))
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&Partition> {
        self.table.get(slot.index())?.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut Partition> {
        self.table.get_mut(slot.index())?.as_mut()
    }

    /// `None` if the delivery is void.
    #[inline]
    pub fn of(&mut self, delivery: &Delivery) -> Option<&mut Partition> {
        self.get_mut(delivery.slot).filter(|partition| partition.generation == delivery.generation)
    }

    pub fn next_generation(&mut self) -> Generation {
        self.last_generation = self.last_generation.wrapping_add(1);
        Generation(self.last_generation)
    }

    pub fn add(
        &mut self,
        consumer: ConsumerId,
        found: Found,
        plan: &Plan,
        rules: Arc<Rules>,
        round: Round,
    ) -> Slot {
        let slot = self.free.pop().unwrap_or(Slot(self.table.len() as u32));
        let is_persistent = found.topic.is_persistent();
        let start = plan.start_for(&found.topic);
        let from_beginning =
            (found.is_late && !matches!(start, Start::Time(_))) || found.is_retry || !is_persistent;
        let partition = Partition {
            base: found.topic.base(),
            generation: self.next_generation(),
            is_persistent,
            is_retry: found.is_retry,
            is_required: found.is_required,
            may_create: found.may_create,
            may_be_made_by_asking: false,
            subscription: plan.name.clone(),
            link: Link::new(Owner { consumer, part: Part::Partition(slot) }, LinkKind::Consumer),
            ready: false,
            was_ready: false,
            standby: false,
            takeover: None,
            epoch: 0,
            lacks_epochs: false,
            reported: None,
            reported_stopped_ack: false,
            cursor: Cursor::new(if from_beginning { &Start::Earliest } else { start }),
            end: End::new(plan, plan.until_for(&found.topic), is_persistent),
            probe: Probe::default(),
            gaps: (is_persistent && plan.watches_gaps()).then(Gaps::default),
            scout: None,
            assembler: Assembler::default(),
            boundary: Boundary::default(),
            deliveries: Deliveries::new(plan.max_deliveries(), plan.batch_index_acks),
            acks: Acks::in_round(round),
            redelivery: Redelivery::default(),
            refetch: Vec::new(),
            recount: None,
            counters: Counters::default(),
            max_message_size: 0,
            awaits_flush: false,
            withheld: false,
            last_request: None,
            origin: Arc::new(Origin::new(found.topic.clone(), rules)),
        };
        self.by_topic.insert(found.topic, slot);
        self.table.resize_with(self.table.len().max(slot.index() + 1), || None);
        self.table[slot.index()] = Some(partition);
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> Option<Partition> {
        let partition = self.table.get_mut(slot.index())?.take()?;
        self.by_topic.remove(partition.topic());
        self.free.push(slot);
        self.at_end -= usize::from(partition.end.counted);
        self.once_ready -= usize::from(partition.was_ready);
        self.retired.add(&partition.counters);
        Some(partition)
    }
}
