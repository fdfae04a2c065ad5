//! Everything that a seed decides before its run begins.

use std::time::Duration;

use pulsar_core::{Backoff, DeadLetter, OnDamage, Start, Subscription, SubscriptionType};
use pulsar_testkit::{Codec, Config, Request};

use super::dice::Dice;
use super::faults::{Plan, Trouble};
use super::network::Line;
use super::oracle::Number;
use super::workload::Shape;

pub const SUBSCRIPTION: &str = "work";
const NEVER: Duration = Duration::from_secs(1 << 20);

const REQUESTS: &[Request] = &[
    Request::Connect,
    Request::PartitionMetadata,
    Request::Lookup,
    Request::GetTopics,
    Request::WatchTopicList,
    Request::WatchUpdate,
    Request::GetSchema,
    Request::Subscribe,
    Request::Subscribe,
    Request::CloseConsumer,
    Request::Seek,
    Request::Ack,
    Request::Ack,
    Request::GetLastMessageId,
    Request::ConsumerStats,
    Request::Producer,
    Request::Publish,
    Request::Publish,
];

#[derive(Debug)]
pub struct Scenario {
    /// How long faults strike and the application misbehaves.
    pub turbulence: Duration,
    pub troubles: Vec<Trouble>,
    pub line: Line,
    pub cluster: Config,
    pub engines: usize,
    /// How many consumers run at once.
    pub seats: usize,
    pub load: Load,
    pub settings: Settings,
    pub habits: Habits,
}

#[derive(Debug)]
pub struct Load {
    /// Each topic's partitions; 0 for a plain one.
    pub topics: Vec<u32>,
    pub shapes: Vec<Shape>,
    pub codecs: Vec<Codec>,
    pub largest_payload: usize,
    pub largest_batch: usize,
    pub interleaves: bool,
    pub has_schema: bool,
    /// Whether partitions, and topics under a pattern, appear later.
    pub grows: bool,
    /// Publications before the run, and during it.
    pub backlog: usize,
    pub live: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Durable,
    NonDurable,
    Reader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Earliest,
    Latest,
    At,
    After,
    Time,
}

#[derive(Debug)]
pub struct Settings {
    pub kind: SubscriptionType,
    pub mode: Mode,
    pub start: Place,
    pub pattern: bool,
    pub stop_at_end: bool,
    pub queue_size: Option<u32>,
    pub memory_budget: usize,
    pub memory_limit: usize,
    pub max_pending_chunked: usize,
    pub chunk_memory: usize,
    pub chunk_expiry: Duration,
    pub ack_evicted_chunks: bool,
    pub discards_damage: bool,
    pub index_acks: bool,
    /// After the first failure, and the most that it doubles to.
    pub nack_delay: (Duration, Duration),
    pub ack_timeout: Option<Duration>,
    pub ack_timeout_delay: Duration,
    pub max_deliveries: Option<u32>,
    pub retry: bool,
    ack_group: (Duration, usize),
    discovery_interval: Duration,
    operation_timeout: Duration,
    keep_alive: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intake {
    Messages,
    Entries,
    Batches,
    Jobs,
}

/// Something that the application does now and then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whim {
    RedeliverAll,
    Pause,
    Seek,
    Confirm,
    Inspect,
    Sleep,
    Reopen,
}

/// Chances are in percent.
#[derive(Debug)]
pub struct Habits {
    pub intake: Intake,
    /// The longest pause between two steps of work.
    pub pace: Duration,
    pub hold: u32,
    pub nack: u32,
    pub retry: u32,
    pub cumulative: u32,
    /// The chance of settling a message again, by a delivery that is over.
    pub again: u32,
    /// Every so many messages always fail.
    pub poison: Option<usize>,
    pub whims: Vec<Whim>,
    pub seeks: Vec<Place>,
}

impl Scenario {
    pub fn draw(dice: &mut Dice) -> Self {
        let mut load = Load::draw(dice);
        let mut settings = Settings::draw(dice);
        let mut habits = Habits::draw(dice);
        let may_share =
            settings.mode == Mode::Durable && settings.kind != SubscriptionType::Exclusive;
        let seats = if may_share {
            dice.pick(&[1, 1, 2, 3])
        } else {
            1
        };
        let trouble_chance = dice.pick(&[0, 15, 15, 40, 100]);
        let troubles = dice.some_of(Trouble::ALL, trouble_chance);
        reconcile(&mut load, &mut settings, &mut habits, seats);
        if settings.kind == SubscriptionType::Shared && load.has_chunks() {
            spare_shared_chunks(&mut load, &mut settings, &mut habits, &troubles, seats);
        }
        let mut cluster = Config::with_brokers(dice.between(1, 3));
        cluster.proxy = dice.percent(10).then(|| "proxy:6650".to_owned());
        cluster.protocol_version = dice.pick(&[21, 21, 21, 19, 17, 15]);
        // Without the cursor's position, nothing shows a standby how far the active consumer has got, or a Shared
        // consumer where its broker has stopped.
        let needs_cursor = match settings.kind {
            SubscriptionType::Failover => settings.stop_at_end && seats > 1,
            SubscriptionType::Shared => load.shapes.contains(&Shape::LastChunkTwice),
            _ => false,
        };
        if needs_cursor {
            cluster.protocol_version = cluster.protocol_version.max(19);
            // Nor does the cursor, once it has stopped at chunks of a message that is not whole by the end.
            load.shapes.retain(|shape| *shape != Shape::Unfinished);
            load.interleaves = false;
        }
        cluster.topic_watchers = cluster.protocol_version > 19 && dice.percent(70);
        cluster.batch_index_acks = dice.percent(60);
        cluster.entry_metadata = dice.percent(50);
        cluster.hide_markers = dice.percent(50);
        cluster.last_id_counts_markers = dice.percent(50);
        // Half-sent messages could use up a small limit, and the broker would never send the rest.
        let may_block = !(load.has_chunks() && load.interleaves);
        cluster.max_unacked = if may_block && dice.percent(30) {
            24
        } else {
            50_000
        };
        cluster.failover_delay = dice.millis(&[0, 1000]);
        cluster.failover_reads_early = true;
        cluster.failover_deafness = cluster.failover_delay / 50;
        cluster.keep_alive = Some(dice.millis(&[10_000, 30_000]));
        // Dead letters are then cut into chunks.
        cluster.max_message_size = Some(if !settings.retry && dice.percent(40) {
            1200
        } else {
            5 << 20
        });
        Self {
            turbulence: dice.millis(&[300, 3_000, 20_000, 90_000]),
            troubles,
            line: Line::draw(dice),
            cluster,
            engines: dice.between(1, seats),
            seats,
            load,
            settings,
            habits,
        }
    }

    /// How many chunked messages are sure to find room at once.
    pub fn room_for_chunked(&self) -> usize {
        let largest = self.load.largest_payload + 1_000;
        (self.settings.chunk_memory / largest).clamp(1, self.settings.max_pending_chunked)
    }

    pub fn fault_plan(&self) -> Plan {
        // Without receipts, a client cannot learn that its ack had no effect.
        let has_receipts = self.cluster.protocol_version >= 17;
        Plan {
            turbulence: self.turbulence,
            troubles: self.troubles.clone(),
            brokers: self.cluster.brokers.len(),
            requests: REQUESTS,
            spared: if has_receipts { &[] } else { &[Request::Ack] },
            counts_producers: false,
        }
    }

    pub fn client_config(&self) -> pulsar_core::Config {
        let hosts = self
            .cluster
            .proxy
            .clone()
            .unwrap_or_else(|| self.cluster.brokers.join(","));
        pulsar_core::Config::new(&format!("pulsar://{hosts}"))
            .expect("the model's addresses make a URL")
            .operation_timeout(self.settings.operation_timeout)
            .keep_alive(self.settings.keep_alive)
            .memory_limit(self.settings.memory_limit)
    }

    pub fn subscription(&self, consumer_name: &str, start: Start) -> Subscription {
        let settings = &self.settings;
        let mut made = match settings.mode {
            Mode::Durable => Subscription::new(SUBSCRIPTION, settings.kind),
            Mode::NonDurable => Subscription::new(consumer_name, settings.kind).durable(false),
            Mode::Reader => Subscription::reader(),
        };
        made = match settings.pattern {
            true => made.pattern("orders-.*"),
            false => made.topics((0..self.load.topics.len()).map(topic_name)),
        };
        if let Some(size) = settings.queue_size {
            made = made.queue_size(size);
        }
        if let Some(timeout) = settings.ack_timeout {
            made = made
                .ack_timeout(timeout)
                .ack_timeout_backoff(Backoff::fixed(settings.ack_timeout_delay));
        }
        if let Some(policy) = settings.max_deliveries.map(DeadLetter::max_deliveries) {
            let is_beside_source = settings.mode == Mode::Durable && !settings.retry;
            made = made.dead_letter(if is_beside_source {
                policy
            } else {
                policy.topic("dead")
            });
        }
        if settings.retry {
            made = made.retry_topic("again");
        }
        made.consumer_name(consumer_name)
            .start(start)
            .stop_at_end(settings.stop_at_end)
            .fetch_schemas(self.load.has_schema)
            .discovery_interval(settings.discovery_interval)
            .memory_budget(settings.memory_budget)
            .max_pending_chunked(settings.max_pending_chunked)
            .chunk_memory(settings.chunk_memory)
            .chunk_expiry(settings.chunk_expiry)
            .ack_evicted_chunks(settings.ack_evicted_chunks)
            .on_damage(if settings.discards_damage {
                OnDamage::Discard
            } else {
                OnDamage::Fail
            })
            .ack_group_time(settings.ack_group.0)
            .ack_group_size(settings.ack_group.1)
            .batch_index_acks(settings.index_acks)
            .nack_backoff(Backoff::doubling(
                settings.nack_delay.0,
                settings.nack_delay.1,
            ))
    }
}

pub fn topic_name(index: usize) -> String {
    format!("orders-{index}")
}

/// Removes what the engine would refuse, and what no client could get right.
fn reconcile(load: &mut Load, settings: &mut Settings, habits: &mut Habits, seats: usize) {
    if settings.mode == Mode::Reader {
        settings.kind = SubscriptionType::Exclusive;
        (settings.ack_timeout, settings.max_deliveries) = (None, None);
    }
    if settings.mode == Mode::Durable && (settings.start != Place::Latest || seats > 1) {
        settings.start = Place::Earliest;
    }
    if matches!(settings.start, Place::At | Place::After) {
        (load.topics, settings.pattern) = (vec![0], false);
    }
    load.grows &= !settings.stop_at_end;
    settings.retry &= settings.mode == Mode::Durable && !settings.stop_at_end;
    if settings.start == Place::Latest {
        habits.whims.retain(|whim| *whim != Whim::Reopen);
    }
    if !matches!(
        settings.kind,
        SubscriptionType::Exclusive | SubscriptionType::Failover
    ) {
        habits.cumulative = 0;
    }
    habits.retry *= u32::from(settings.retry);
    habits.poison = habits.poison.filter(|_| settings.max_deliveries.is_some());
    if habits.intake == Intake::Jobs {
        (habits.cumulative, habits.again) = (0, 0);
        // Jobs have a timeout of their own.
        settings.ack_timeout = None;
    }
}

/// A Shared broker sends a later chunk only to the consumer that it has just sent the first. If that one is
/// behind the cursor, it stops at the later chunk until that is acknowledged unseen.
fn spare_shared_chunks(
    load: &mut Load,
    settings: &mut Settings,
    habits: &mut Habits,
    troubles: &[Trouble],
    seats: usize,
) {
    let forgets = |whim: &Whim| matches!(whim, Whim::Seek | Whim::Reopen);
    let may_forget = habits.whims.iter().any(forgets);
    if load.interleaves {
        // Any other place may lie inside a message.
        settings.start = Place::Earliest;
        habits.seeks = vec![Place::Earliest];
    }
    // An eviction acknowledges the first chunks, so the rest must come on the same attachment.
    let may_detach = !troubles.is_empty() || settings.memory_limit < 1 << 20 || may_forget;
    settings.ack_evicted_chunks &= !may_detach;
    if settings.discards_damage {
        // To a consumer that gets only its first try, a restarted message is an unfinished one.
        let may_stay_unfinished = |shape: &Shape| {
            *shape == Shape::Unfinished || (*shape == Shape::Restarted && seats > 1)
        };
        load.shapes.retain(|shape| !may_stay_unfinished(shape));
        settings.chunk_expiry = NEVER;
    }
    // Only the consumer that has acknowledged a message knows its spare chunk, and only once that is next after the
    // cursor. Until then the broker keeps back the chunks of other messages, which must not expire.
    let knows_spares = !may_forget && seats == 1 && settings.mode == Mode::Durable;
    if !knows_spares || load.interleaves || settings.chunk_expiry != NEVER {
        load.shapes.retain(|shape| *shape != Shape::LastChunkTwice);
    }
}

impl Load {
    fn draw(dice: &mut Dice) -> Self {
        let mut shapes = dice.some_of(Shape::ALL, 25);
        shapes.extend((0..3).map(|_| dice.pick(&[Shape::Single, Shape::Batch])));
        shapes.extend(dice.percent(15).then_some(Shape::Burst));
        let codecs = [
            Codec::Lz4,
            Codec::Zlib,
            Codec::ZlibSyncFlushed,
            Codec::Zstd,
            Codec::Snappy,
        ];
        let mut codecs = dice.some_of(&codecs, 15);
        codecs.extend([Codec::None; 2]);
        let most = dice.pick(&[4, 15, 15, 50]);
        Self {
            topics: (0..dice.pick(&[1, 1, 1, 2, 3]))
                .map(|_| dice.pick(&[0, 0, 0, 1, 2, 3]))
                .collect(),
            shapes,
            codecs,
            largest_payload: dice.pick(&[12, 12, 100, 3000]),
            largest_batch: dice.pick(&[3, 3, 3, 10, 10, 10, 70]),
            interleaves: dice.percent(60),
            has_schema: dice.percent(15),
            grows: dice.percent(25),
            backlog: dice.below(most),
            live: dice.between(1, most),
        }
    }

    pub fn has_chunks(&self) -> bool {
        self.shapes.iter().any(|shape| shape.is_chunked())
    }
}

impl Settings {
    fn draw(dice: &mut Dice) -> Self {
        use SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
        let first_delay = dice.millis(&[0, 10, 300, 2_000, 60_000]);
        let start = dice.pick(&[Place::Latest, Place::At, Place::After, Place::Time]);
        let (memory_budget, memory_limit) = if dice.percent(25) {
            (dice.pick(&[1, 2_000, 70_000]), 3_000)
        } else {
            (16 << 20, 128 << 20)
        };
        Self {
            kind: dice.pick(&[Exclusive, Failover, Shared, KeyShared]),
            mode: if dice.percent(72) {
                Mode::Durable
            } else {
                dice.pick(&[Mode::NonDurable, Mode::Reader])
            },
            start: if dice.percent(50) {
                Place::Earliest
            } else {
                start
            },
            pattern: dice.percent(20),
            stop_at_end: dice.percent(12),
            queue_size: dice.pick(&[None, None, None, Some(1), Some(2), Some(7), Some(1000)]),
            memory_budget,
            memory_limit,
            max_pending_chunked: dice.pick(&[100, 100, 100, 1, 2]),
            chunk_memory: dice.pick(&[128 << 20, 128 << 20, 128 << 20, 200]),
            chunk_expiry: dice.millis(&[1_000, 60_000]),
            ack_evicted_chunks: dice.percent(10),
            discards_damage: dice.percent(15),
            index_acks: dice.percent(70),
            nack_delay: (
                first_delay,
                first_delay
                    * if first_delay.as_secs() < 9 {
                        dice.pick(&[1, 8])
                    } else {
                        1
                    },
            ),
            ack_timeout: dice.percent(20).then(|| dice.millis(&[50, 1_000, 10_000])),
            ack_timeout_delay: dice.millis(&[0, 0, 500]),
            max_deliveries: dice.percent(35).then(|| dice.between(1, 4) as u32),
            retry: dice.percent(15),
            ack_group: (
                dice.millis(&[0, 100, 100, 2_000]),
                dice.pick(&[1, 3, 1000, 1000]),
            ),
            discovery_interval: dice.millis(&[5_000, 60_000]),
            operation_timeout: dice.millis(&[5_000, 30_000]),
            keep_alive: dice.millis(&[5_000, 30_000]),
        }
    }
}

impl Habits {
    pub fn is_poison(&self, number: Number) -> bool {
        self.poison.is_some_and(|step| number.is_multiple_of(step))
    }

    fn draw(dice: &mut Dice) -> Self {
        use Whim::{Confirm, Inspect, Pause, RedeliverAll, Reopen, Seek, Sleep};
        Self {
            intake: dice.pick(&[
                Intake::Messages,
                Intake::Messages,
                Intake::Entries,
                Intake::Batches,
                Intake::Jobs,
            ]),
            pace: dice.millis(&[1, 1, 20, 400]),
            hold: dice.pick(&[0, 20, 90]),
            nack: dice.pick(&[0, 10, 40]),
            retry: dice.pick(&[5, 30]),
            cumulative: dice.pick(&[0, 0, 20, 100]),
            again: dice.pick(&[0, 0, 30]),
            poison: dice.pick(&[None, Some(3), Some(11)]),
            whims: dice.some_of(
                &[RedeliverAll, Pause, Seek, Confirm, Inspect, Sleep, Reopen],
                25,
            ),
            seeks: vec![
                Place::Earliest,
                Place::Latest,
                Place::At,
                Place::After,
                Place::Time,
            ],
        }
    }
}
