//! Consumers of numbered streams live through what happens to brokers and networks.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use pulsar_io_mio::{
    Backoff, Config, Consumer, ErrorCode, PartitionState, Subscription, SubscriptionType,
};
use pulsar_tests::live::{Broker, Client, PATIENCE, Relay, Release, eventually, topic};
use serde_json::{Value, json};

use crate::support::{
    TYPES, from_earliest, next, number, subscribe, take, throttled_topic, write_numbers,
};

/// A consumer that acknowledges everything on a thread of its own.
struct Tally {
    consumer: Consumer,
    seen: Arc<Mutex<BTreeSet<u64>>>,
    thread: JoinHandle<()>,
}

impl Tally {
    fn start(consumer: Consumer) -> Self {
        let seen = Arc::<Mutex<BTreeSet<u64>>>::default();
        let (mut receiver, record) = (consumer.clone(), seen.clone());
        let thread = thread::spawn(move || {
            while let Some(item) = receiver.recv() {
                match item {
                    Ok(message) => {
                        record.lock().unwrap().insert(number(&message));
                        receiver.ack(&message);
                    }
                    Err(error) => panic!("{error:?}"),
                }
            }
        });
        Self {
            consumer,
            seen,
            thread,
        }
    }

    fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    #[track_caller]
    fn await_progress(&self, name: &str) {
        let before = self.count();
        eventually(&format!("the progress of {name}"), Ok(()), || {
            match self.count() > before {
                true => Ok(()),
                false => Err(format!("{:?}", self.consumer.status())),
            }
        });
    }
}

fn shapes() -> [(&'static str, Value); 3] {
    [
        ("single", json!({"rate": 100, "size": 50})),
        (
            "batched",
            json!({"rate": 200, "size": 50, "batch": 5, "codec": "lz4"}),
        ),
        (
            "chunked",
            json!({"rate": 20, "size": 3000, "chunked": true, "chunk_size": 1000}),
        ),
    ]
}

#[test]
fn nothing_is_missing_after_a_killed_broker_unloads_and_cut_connections() {
    let mut broker = Broker::private(&[]);
    let relay = Relay::to(&broker);
    let quick = Backoff::doubling(Duration::from_millis(20), Duration::from_millis(500));
    let config = Config::new(relay.url())
        .unwrap()
        .keep_alive(Duration::from_secs(2))
        .reconnect_backoff(quick);
    let client = pulsar_io_mio::Client::connect(config).unwrap();
    let runs = shapes().map(|(shape, request)| {
        let topic = topic(shape);
        broker.admin().create_partitioned(&topic, 2);
        // Pulsar 4.2 itself stalls a Shared subscription when a producer resends part of a chunked message, or
        // when a consumer is cut off inside one. What can work there has tests of its own.
        let kinds = TYPES
            .into_iter()
            .filter(|kind| (shape, *kind) != ("chunked", SubscriptionType::Shared));
        let start = |kind| {
            let name = format!("{kind:?}");
            (
                Tally::start(
                    client
                        .subscribe(from_earliest(kind, &topic).name(&name))
                        .unwrap(),
                ),
                name,
            )
        };
        let tallies: Vec<_> = kinds.map(start).collect();
        (
            Client::Java.stream(&broker, &topic, request),
            topic,
            tallies,
        )
    });
    let await_progress = |after: &str| {
        for (_, topic, tallies) in &runs {
            tallies.iter().for_each(|(tally, name)| {
                tally.await_progress(&format!("{name} on {topic} after {after}"))
            });
        }
    };
    await_progress("the start");
    for round in 0..20 {
        runs.iter()
            .for_each(|(_, topic, _)| broker.admin().unload(topic));
        await_progress("an unload");
        if round % 4 == 0 {
            relay.cut();
            await_progress("a cut");
        }
        if round == 10 {
            broker.kill();
            broker.restart();
            await_progress("the kill");
        }
    }
    relay.silence();
    await_progress("a silent connection");
    for (stream, topic, tallies) in runs {
        let sent = stream.end();
        for (tally, name) in tallies {
            let missing = || {
                (0..sent)
                    .filter(|number| !tally.seen.lock().unwrap().contains(number))
                    .take(20)
                    .collect::<Vec<_>>()
            };
            eventually(&format!("what {name} misses of {topic}"), vec![], missing);
            broker.admin().await_backlog(&topic, &name, 0);
            assert!(tally.consumer.status().counters.reconnects >= 20);
            tally.consumer.close().unwrap();
            tally.thread.join().unwrap();
        }
    }
}

#[test]
fn our_permits_are_the_brokers() {
    for kind in TYPES {
        let (broker, topic) = (Broker::full(), topic("permits"));
        write_numbers(Client::Java, broker, &topic, 70, 7);
        let chunked = json!({"chunked": true, "chunk_size": 100, "messages": [{"key": "k", "value": format!("70 {}", "x".repeat(900))}]});
        Client::Java.produce(broker, &topic, chunked);
        let mut consumer = subscribe(broker, from_earliest(kind, &topic).queue_size(10));
        for count in [3, 30, 38] {
            take(&mut consumer, count);
            eventually("the difference in permits", 0, || {
                consumer.status().partitions[0].permits - broker.admin().permits(&topic, "s")[0]
            });
        }
        broker.admin().await_backlog(&topic, "s", 0);
    }
}

#[test]
fn a_cursor_that_an_operator_resets_is_followed() {
    let (broker, topic) = (Broker::full(), topic("replayed"));
    write_numbers(Client::Java, broker, &topic, 6, 3);
    let mut consumer = subscribe(broker, from_earliest(SubscriptionType::Exclusive, &topic));
    assert_eq!(take(&mut consumer, 6), [0, 1, 2, 3, 4, 5]);
    consumer.confirm_acks().unwrap();
    broker.admin().call(
        "POST",
        &format!("{topic}/subscription/s/resetcursor/1"),
        Value::Null,
    );
    assert_eq!(take(&mut consumer, 6), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_standby_takes_over_what_the_active_consumer_left() {
    let (broker, topic) = (Broker::full(), topic("failover"));
    let named = |name, priority| {
        from_earliest(SubscriptionType::Failover, &topic)
            .consumer_name(name)
            .priority(priority)
    };
    let mut active = subscribe(broker, named("a", 0));
    write_numbers(Client::Java, broker, &topic, 6, 3);
    assert_eq!(take(&mut active, 4), [0, 1, 2, 3]);
    let mut standby = subscribe(broker, named("b", 1));
    eventually("the second consumer", PartitionState::Standby, || {
        standby.status().partitions[0].state
    });
    active.close().unwrap();
    assert_eq!(take(&mut standby, 2), [4, 5]);
    assert_eq!(
        standby.status().partitions[0].state,
        PartitionState::Receiving
    );
}

/// The read that the limit has put off goes to the standby, before the broker has rewound for it.
#[test]
fn a_standby_that_takes_over_under_a_dispatch_rate_limit_begins_with_the_oldest_message() {
    let broker = Broker::full();
    let topic = throttled_topic(broker, 10, -1);
    let ranked = |priority| from_earliest(SubscriptionType::Failover, &topic).priority(priority);
    let mut active = subscribe(broker, ranked(0));
    let mut standby = subscribe(broker, ranked(1));
    write_numbers(Client::Java, broker, &topic, 500, 1);
    assert_eq!(take(&mut active, 2), [0, 1]);
    for held in 2..25 {
        assert_eq!(number(&next(&mut active)), held);
    }
    active.close().unwrap();
    assert_eq!(take(&mut standby, 40), Vec::from_iter(2..42));
}

#[test]
fn a_terminated_topic_ends_the_stream() {
    let (broker, topic) = (Broker::full(), topic("terminated"));
    write_numbers(Client::Java, broker, &topic, 4, 2);
    broker.admin().terminate(&topic);
    let mut consumer = subscribe(broker, from_earliest(SubscriptionType::Shared, &topic));
    assert_eq!(take(&mut consumer, 4), [0, 1, 2, 3]);
    assert_eq!(
        consumer.recv_timeout(PATIENCE).unwrap_err().code(),
        ErrorCode::EndOfStream
    );
}

#[test]
fn a_deleted_topic_is_a_fatal_error_and_stays_deleted() {
    for partitions in [0, 2] {
        let (broker, topic) = (Broker::full(), topic("deleted"));
        if partitions > 0 {
            broker.admin().create_partitioned(&topic, partitions);
        }
        let mut consumer = subscribe(broker, from_earliest(SubscriptionType::Exclusive, &topic));
        broker.admin().delete(&topic);
        let error = consumer.recv_timeout(PATIENCE).unwrap_err();
        assert_eq!(
            (error.code(), error.is_fatal()),
            (ErrorCode::TopicNotFound, true),
            "{error}"
        );
        assert!(consumer.recv().is_none());
        assert_eq!(broker.admin().topics(&topic), [""; 0]);
    }
}

#[test]
fn a_topic_that_a_producer_makes_again_is_not_the_one_to_be_read_to_its_end() {
    let broker = Broker::full();
    for kind in [
        Some(SubscriptionType::Exclusive),
        Some(SubscriptionType::Shared),
        None,
    ] {
        let topic = topic("made-again");
        let stream = json!({"rate": 200});
        let writing = Client::Java.stream(broker, &topic, stream);
        let subscription = match kind {
            Some(kind) => from_earliest(kind, &topic),
            None => Subscription::reader().topic(&topic),
        };
        write_numbers(Client::Java, broker, &topic, 40, 0);
        let mut consumer = subscribe(broker, subscription.queue_size(1).stop_at_end(true));
        next(&mut consumer);
        broker.admin().delete(&topic);
        let error = std::iter::from_fn(|| consumer.recv()).find_map(Result::err);
        assert_eq!(
            error.map(|it| it.code()),
            Some(ErrorCode::Incomplete),
            "{kind:?}"
        );
        writing.end();
    }
}

#[test]
fn unsubscribing_deletes_the_subscription() {
    let (broker, topic) = (Broker::full(), topic("left"));
    broker.admin().create_partitioned(&topic, 2);
    let labelled = from_earliest(SubscriptionType::Shared, &topic)
        .metadata("team", "a")
        .subscription_property("tier", "b");
    let consumer = subscribe(broker, labelled.replicated(true));
    let stats = broker
        .admin()
        .stats(&pulsar_tests::live::partition(&topic, 0))["subscriptions"]["s"]
        .take();
    assert_eq!(
        (
            &stats["consumers"][0]["metadata"],
            &stats["subscriptionProperties"]
        ),
        (&json!({"team": "a"}), &json!({"tier": "b"}))
    );
    consumer.unsubscribe().unwrap();
    assert_eq!(broker.admin().subscriptions(&topic), [""; 0]);
}

#[test]
fn sticky_ranges_split_the_keys() {
    let (broker, topic) = (Broker::full(), topic("sticky"));
    let claim = |range| {
        from_earliest(SubscriptionType::KeyShared, &topic)
            .hash_range(range)
            .allow_out_of_order(true)
    };
    let tallies =
        [0..=30_000, 30_001..=65_535].map(|range| Tally::start(subscribe(broker, claim(range))));
    let overlapping = pulsar_io_mio::Client::connect(broker.url())
        .unwrap()
        .subscribe(claim(10..=20));
    assert_eq!(overlapping.unwrap_err().code(), ErrorCode::KeyRangeConflict);
    let messages: Vec<Value> = (0..40)
        .map(|n| json!({"key": format!("key-{}", n % 20), "value": n.to_string()}))
        .collect();
    Client::Java.produce(broker, &topic, json!({"messages": messages}));
    eventually("the messages received", 40, || {
        tallies.iter().map(Tally::count).sum()
    });
    for tally in tallies {
        let seen = tally.seen.lock().unwrap().clone();
        assert!(
            !seen.is_empty() && seen.iter().all(|n| seen.contains(&((n + 20) % 40))),
            "{seen:?}"
        );
        tally.consumer.close().unwrap();
    }
}

#[test]
fn leaving_a_shared_subscription_of_chunked_messages_does_not_stall_it() {
    let (broker, topic) = (Broker::full(), topic("relayed"));
    let value = |n: usize| json!({"value": format!("{n} {}", "x".repeat(300 + n * 170 % 900))});
    Client::Java.produce(
        broker,
        &topic,
        json!({"chunked": true, "chunk_size": 200, "messages": Vec::from_iter((0..20).map(value))}),
    );
    let one_run = |_| {
        take(
            &mut subscribe(broker, from_earliest(SubscriptionType::Shared, &topic)),
            1,
        )
    };
    assert_eq!(
        (0..20).flat_map(one_run).collect::<BTreeSet<_>>(),
        (0..20).collect()
    );
    assert_eq!(broker.admin().backlog(&topic, "s"), 0);
}

#[test]
fn unloads_leave_no_chunk_in_the_backlog_of_a_shared_subscription() {
    let (broker, topic) = (Broker::full(), topic("unloaded"));
    let messages =
        Vec::from_iter((0..200).map(|n| json!({"value": format!("{n} {}", "x".repeat(500))})));
    Client::Java.produce(
        broker,
        &topic,
        json!({"chunked": true, "chunk_size": 200, "producers": 2, "messages": messages}),
    );
    let mut consumer = subscribe(
        broker,
        from_earliest(SubscriptionType::Shared, &topic).queue_size(10),
    );
    let (mut seen, mut unloads) = (BTreeSet::new(), 0);
    while seen.len() < 200 {
        seen.extend(take(&mut consumer, 1));
        if seen.len() / 10 > unloads {
            broker.admin().unload(&topic);
            unloads += 1;
        }
    }
    eventually("the backlog", 0, || {
        consumer
            .try_recv()
            .unwrap()
            .inspect(|again| consumer.ack(again));
        broker.admin().backlog(&topic, "s")
    });
}

#[test]
fn a_non_durable_subscription_gets_its_delayed_message_after_an_unload() {
    for kind in [SubscriptionType::Shared, SubscriptionType::KeyShared] {
        let (broker, topic) = (Broker::full(), topic("delayed"));
        let mut consumer = subscribe(broker, from_earliest(kind, &topic).durable(false));
        let due = SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(8);
        let delayed = json!({"value": "1", "deliver_at_time": due.as_millis() as u64});
        let messages = json!([{"value": "0"}, delayed, {"value": "2"}, {"value": "3"}]);
        Client::Java.produce(broker, &topic, json!({"messages": messages}));
        let mut taken = take(&mut consumer, 3);
        consumer.confirm_acks().unwrap();
        // Time to learn the cursor. The outcome has to be the same without.
        thread::sleep(Duration::from_millis(1500));
        broker.admin().unload(&topic);
        taken.extend(take(&mut consumer, 1));
        taken.sort_unstable();
        assert_eq!(taken, [0, 1, 2, 3], "{kind:?}");
    }
}

#[test]
fn the_keys_of_a_paused_consumer_come_after_it_is_cut_off() {
    let (broker, topic) = (Broker::full(), topic("aside"));
    let subscription = from_earliest(SubscriptionType::KeyShared, &topic).queue_size(1000);
    let relay = Relay::to(broker);
    let _paused = subscribe(
        &Broker::serving(relay.url()),
        subscription.clone().paused(true),
    );
    let mut consumer = subscribe(broker, subscription);
    eventually("the consumers", 2, || {
        broker.admin().permits(&topic, "s").len()
    });
    let message = |key: u32| json!({"key": key.to_string(), "value": key.to_string()});
    let messages = Vec::from_iter((0..40).map(message));
    Client::Java.produce(broker, &topic, json!({"messages": messages}));
    // The broker sets the paused one's keys aside, and the first reminders pass.
    thread::sleep(Duration::from_secs(3));
    drop(relay);
    let mut count = 40;
    if Release::chosen() == Release::V5_0 {
        // It starts no read for a reminder, so this is the way out that the manual gives.
        eventually("the consumers", 1, || {
            broker.admin().permits(&topic, "s").len()
        });
        Client::Java.produce(broker, &topic, json!({"messages": [message(40)]}));
        count += 1;
    }
    let mut numbers = Vec::from_iter((0..count).map(|_| number(&next(&mut consumer))));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..count));
}
