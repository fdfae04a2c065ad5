//! Seeks, the ends of a stream, patterns and new partitions.

use std::time::Duration;

use pulsar_io_mio::{BatchPolicy, PatternMode, Start, Subscription, SubscriptionType};
use pulsar_tests::live::{
    Broker, Client, Pulsarcat, Relay, eventually, numbered, partition, topic, unique,
};
use serde_json::{Value, json};

use crate::support::{TYPES, from_earliest, next, number, numbers, subscribe, take, write_numbers};

fn write(broker: &Broker, topic: &str, range: std::ops::Range<u32>, batch: u32) {
    Client::Java.produce(
        broker,
        topic,
        json!({"batch": batch, "messages": numbered(range)}),
    );
}

fn read(broker: &Broker, topic: &str, options: &[&str]) -> Vec<Value> {
    Pulsarcat::new("read", broker.url())
        .args([topic, "-o", "json"])
        .args(options)
        .run()
        .json()
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

#[test]
fn a_seek_into_a_batch_settles_what_lies_before_it() {
    for (broker, kind) in [Broker::full(), Broker::as_shipped()]
        .into_iter()
        .flat_map(|broker| TYPES.map(|kind| (broker, kind)))
    {
        let topic = topic("sought");
        write_numbers(Client::Java, broker, &topic, 15, 5);
        let mut consumer = subscribe(broker, from_earliest(kind, &topic));
        let messages: Vec<_> = (0..12).map(|_| next(&mut consumer)).collect();
        let seventh = messages
            .iter()
            .find(|message| number(message) == 7)
            .unwrap();
        consumer.seek(Start::At(seventh.id())).unwrap();
        assert_eq!(
            sorted(take(&mut consumer, 8)),
            Vec::from_iter(7..15),
            "{kind:?}"
        );
        broker.admin().await_backlog(&topic, "s", 0);
        consumer.seek(Start::Earliest).unwrap();
        assert_eq!(
            sorted(take(&mut consumer, 15)),
            Vec::from_iter(0..15),
            "{kind:?}"
        );
    }
}

#[test]
fn a_seek_by_time_moves_every_partition() {
    for broker in [Broker::full(), Broker::as_shipped()] {
        let topic = topic("timed");
        broker.admin().create_partitioned(&topic, 2);
        for (index, range) in [(0, 0..4), (1, 4..8), (0, 8..12), (1, 12..16)] {
            write(broker, &partition(&topic, index), range, 2);
        }
        let lines = read(broker, &topic, &[]);
        let time = lines.iter().find(|line| line["value"] == "8").unwrap()["publish_time"]
            .as_u64()
            .unwrap();
        for subscription in [
            Subscription::reader().topic(&topic),
            from_earliest(SubscriptionType::Exclusive, &topic),
        ] {
            let mut consumer = subscribe(broker, subscription);
            next(&mut consumer);
            consumer.seek(Start::Time(time)).unwrap();
            assert_eq!(sorted(take(&mut consumer, 8)), Vec::from_iter(8..16));
        }
        let time = time.to_string();
        assert_eq!(
            sorted(numbers(&read(broker, &topic, &["--from", &time]))),
            Vec::from_iter(8..16)
        );
        assert_eq!(
            sorted(numbers(&read(broker, &topic, &["--until", &time]))),
            Vec::from_iter(0..8)
        );
        assert_eq!(
            numbers(&read(broker, &topic, &["--from", "2200-01-01"])),
            [0; 0]
        );
        eventually("the subscriptions", vec!["s".to_owned()], || {
            broker.admin().subscriptions(&topic)
        });
    }
}

#[test]
fn read_takes_a_tail_a_range_of_ids_and_filters() {
    let (broker, topic) = (Broker::full(), topic("tail"));
    write(broker, &topic, 0..10, 0);
    broker.admin().unload(&topic);
    write(broker, &topic, 10..22, 4);
    let chunked =
        json!({"key": "big", "properties": {"p": "q"}, "value": format!("{}22", "0".repeat(900))});
    Client::Java.produce(
        broker,
        &topic,
        json!({"chunked": true, "chunk_size": 200, "messages": [chunked]}),
    );
    for count in [0, 1, 6, 16, 50] {
        assert_eq!(
            numbers(&read(broker, &topic, &["--tail", &count.to_string()])),
            Vec::from_iter(23u32.saturating_sub(count)..23)
        );
    }
    let lines = read(broker, &topic, &[]);
    let id = |at: usize| lines[at]["id"].as_str().unwrap();
    assert_eq!(
        numbers(&read(broker, &topic, &["--from", id(8), "--until", id(15)])),
        Vec::from_iter(8..=15)
    );
    assert_eq!(
        numbers(&read(
            broker,
            &topic,
            &["--key", "big", "--property", "p=q"]
        )),
        [22]
    );
    let following = Pulsarcat::new("read", broker.url())
        .args([&topic, "-o", "json", "--tail", "2", "-f"])
        .spawn();
    assert_eq!(
        numbers(&[following.next_json(), following.next_json()]),
        [21, 22]
    );
    write(broker, &topic, 23..24, 0);
    assert_eq!(numbers(&[following.next_json()]), [23]);
    following.interrupt();
    assert_eq!(following.wait().json(), [Value::Null; 0]);
}

#[test]
fn consume_exits_at_the_end_on_each_type() {
    let (broker, topic) = (Broker::full(), topic("drained"));
    broker.admin().create_partitioned(&topic, 3);
    write(broker, &partition(&topic, 0), 0..7, 3);
    Client::Java.produce(
        broker,
        &partition(&topic, 1),
        json!({"transaction": "abort", "messages": numbered(90..92)}),
    );
    for kind in crate::support::SUBSCRIPTION_TYPES {
        let run = |options: &[&str]| {
            let command = Pulsarcat::new("consume", broker.url())
                .args([&topic, "-s", kind, "-t", kind, "-e", "-o", "json"]);
            sorted(numbers(&command.args(options).run().json()))
        };
        assert_eq!(run(&["--from", "earliest"]), Vec::from_iter(0..7));
        assert_eq!(run(&[]), [0; 0]);
        assert_eq!(
            run(&["--seek", "earliest", "--unsubscribe"]),
            Vec::from_iter(0..7)
        );
    }
    assert_eq!(broker.admin().subscriptions(&topic), [""; 0]);
}

#[test]
fn a_reader_gets_each_message_once_across_reconnects() {
    let (broker, topic) = (Broker::full(), topic("resumed"));
    write(broker, &topic, 0..3, 0);
    let relay = Relay::to(broker);
    let latest = Subscription::reader()
        .topic(&topic)
        .start(Start::Latest)
        .queue_size(4);
    let mut reader = pulsar_io_mio::Client::connect(relay.url())
        .unwrap()
        .subscribe(latest.paused(true))
        .unwrap();
    write(broker, &topic, 3..60, 3);
    reader.resume();
    let mut seen = Vec::new();
    for round in 0..8 {
        if round % 2 == 0 {
            relay.cut()
        } else {
            broker.admin().unload(&topic)
        }
        seen.extend(take(&mut reader, 7));
    }
    assert_eq!(seen, Vec::from_iter(3..59));
}

#[test]
fn a_pattern_follows_topics_as_they_come_and_go() {
    // The first finds them by the watcher, and the second by polling.
    for (mode, scheme, interval) in [
        (PatternMode::Persistent, "persistent", 3_600_000),
        (PatternMode::All, "non-persistent", 100),
    ] {
        let (broker, stem) = (Broker::full(), unique("followed"));
        let (early, late) = (
            format!("persistent://public/default/{stem}-a"),
            format!("{scheme}://public/default/{stem}-b"),
        );
        write(broker, &early, 0..1, 0);
        write(broker, &format!("{early}-not"), 90..91, 0);
        let pattern = Subscription::shared("s")
            .pattern(format!("{stem}-[a-c]"))
            .pattern_mode(mode);
        let mut consumer = subscribe(
            broker,
            pattern.discovery_interval(Duration::from_millis(interval)),
        );
        // A broker lists a non-persistent topic only while somebody uses it.
        let user = (mode == PatternMode::All)
            .then(|| subscribe(broker, Subscription::shared("user").topic(&late)));
        user.inspect(|_| broker.admin().await_consumer(&late, "s"));
        write(broker, &late, 1..3, 0);
        assert_eq!(take(&mut consumer, 2), [1, 2]);
        let split = format!("persistent://public/default/{stem}-c");
        broker.admin().create_partitioned(&split, 2);
        write(broker, &partition(&split, 1), 3..4, 0);
        assert_eq!(take(&mut consumer, 1), [3]);
        [&early, &split]
            .into_iter()
            .for_each(|topic| broker.admin().delete(topic));
        let attached = || {
            consumer
                .status()
                .partitions
                .iter()
                .map(|it| it.topic.to_string())
                .collect::<Vec<_>>()
        };
        eventually("the topics consumed", vec![late.clone()], attached);
        assert_eq!(
            (broker.admin().topics(&early), broker.admin().topics(&split)),
            (vec![format!("{early}-not")], vec![])
        );
        write(broker, &early, 4..5, 0);
        assert_eq!(take(&mut consumer, 1), [4]);
    }
}

#[test]
fn a_new_partition_is_read_from_its_beginning() {
    let (broker, topic) = (Broker::full(), topic("grown"));
    broker.admin().create_partitioned(&topic, 1);
    let mut consumer = subscribe(
        broker,
        Subscription::exclusive("s")
            .topic(&topic)
            .discovery_interval(Duration::from_secs(1)),
    );
    broker.admin().grow(&topic, 2);
    write(broker, &partition(&topic, 1), 0..5, 0);
    let mut seen = Vec::new();
    while seen.len() < 5 {
        let batch = consumer
            .recv_batch(&BatchPolicy::new().max_messages(2))
            .unwrap()
            .unwrap();
        assert!(batch.len() <= 2);
        seen.extend(batch.iter().map(number));
    }
    assert_eq!(seen, [0, 1, 2, 3, 4]);
}
