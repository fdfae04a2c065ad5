//! `pulsarcat read` ends by itself with the right messages, and leaves nothing behind.

use pulsar_tests::live::{
    Broker, Case, Client, JavaConsumer, Pulsarcat, Shape, eventually, numbered, partition, topic,
};
use serde_json::{Value, json};

use crate::support::{
    assert_same_lines, by_partition, chunk_span, interleaved_chunks, numbers, write_numbers,
};

/// Runs `read`, and checks that the topic's subscriptions and partitions are as before.
#[track_caller]
fn read(broker: &Broker, topic: &str, options: &[&str]) -> Vec<Value> {
    let admin = broker.admin();
    let traces = || (admin.subscriptions(topic), admin.topics(topic));
    let before = traces();
    let lines = Pulsarcat::new("read", broker.url())
        .args([topic, "-o", "json"])
        .args(options)
        .run()
        .json();
    eventually("the subscriptions and topics", before, traces);
    lines
}

/// Java's view, once its own reader has left the topic.
fn javas(broker: &Broker, topic: &str, count: usize, options: Value) -> Vec<Value> {
    let lines = JavaConsumer::subscribe(broker, &[topic], options).lines(count);
    let still_there = || {
        broker
            .admin()
            .subscriptions(topic)
            .iter()
            .any(|name| name.starts_with("java-"))
    };
    eventually("whether Java's reader is there", false, still_there);
    lines
}

fn id(line: &Value) -> &str {
    line["id"].as_str().unwrap()
}

#[test]
fn empty_topics() {
    let (broker, plain, partitioned) = (Broker::full(), topic("empty"), topic("empty"));
    broker.admin().create(&plain);
    broker.admin().create_partitioned(&partitioned, 3);
    for topic in [plain, partitioned] {
        assert_same_lines(&read(broker, &topic, &[]), &[], &topic);
    }
}

#[test]
fn topics_that_end_in_each_shape() {
    for broker in [Broker::full(), Broker::as_shipped()] {
        for client in Client::ALL {
            let (topic, mut count) = (topic("ending"), 0);
            for case in Case::all(client).filter(|case| case.codec == "zstd") {
                count += case.produce(broker, &topic);
                let javas = javas(broker, &topic, count, json!({}));
                assert_same_lines(&read(broker, &topic, &[]), &javas, &case.name());
            }
        }
    }
}

#[test]
fn a_topic_whose_newest_ledger_is_empty() {
    let (broker, topic) = (Broker::full(), topic("reloaded"));
    write_numbers(Client::Java, broker, &topic, 8, 4);
    broker.admin().unload(&topic);
    assert_eq!(numbers(&read(broker, &topic, &[])), Vec::from_iter(0..8));
}

#[test]
fn a_partitioned_topic_with_an_empty_partition() {
    let (broker, topic) = (Broker::full(), topic("partitioned"));
    broker.admin().create_partitioned(&topic, 3);
    write_numbers(Client::Java, broker, &partition(&topic, 0), 12, 5);
    write_numbers(Client::Cpp, broker, &partition(&topic, 2), 7, 3);
    let lines = by_partition(read(broker, &topic, &[]));
    assert_same_lines(
        &lines,
        &by_partition(javas(broker, &topic, 19, json!({}))),
        "everything",
    );
    let one = |index, from| read(broker, &partition(&topic, index), &["--from", id(from)]);
    assert_same_lines(&one(0, &lines[6]), &lines[6..12], "partition 0");
    assert_same_lines(&one(2, &lines[16]), &lines[16..], "partition 2");
    let unclear = Pulsarcat::new("read", broker.url())
        .args([&topic, "--from", id(&lines[6])])
        .run();
    assert!(
        unclear.status == Some(2) && unclear.stderr.contains(&partition(&topic, 0)),
        "{unclear:?}"
    );
}

#[test]
fn an_existing_subscription_keeps_its_backlog() {
    let (broker, topic) = (Broker::full(), topic("watched"));
    write_numbers(Client::Java, broker, &topic, 10, 5);
    broker.admin().subscribe(&topic, "owner");
    assert_eq!(numbers(&read(broker, &topic, &[])), Vec::from_iter(0..10));
    assert_eq!(broker.admin().backlog(&topic, "owner"), 2);
}

/// Compacts messages written as `key=value`, and expects the values `kept`. An empty value deletes its key.
fn compacted(written: &str, kept: &[&str]) {
    // With transactions on, a compaction that begins while the topic's transaction buffer is recovering leaves the
    // broker calling the topic empty until its next message (`PersistentTopic.getLastDispatchablePosition`).
    let broker = Broker::as_shipped();
    let pairs = written.split(' ').map(|pair| pair.split_once('=').unwrap());
    let messages: Vec<_> = pairs
        .map(|(key, value)| json!({"key": key, "value": value}))
        .collect();
    for mut request in [json!({}), json!({"batch": 3, "codec": "lz4"})] {
        let (topic, context) = (topic("compacted"), request.to_string());
        request["messages"] = json!(messages);
        Client::Java.produce(broker, &topic, request);
        broker.admin().compact(&topic);

        let lines = read(broker, &topic, &["--compacted"]);
        assert_eq!(
            lines.iter().map(|line| &line["value"]).collect::<Vec<_>>(),
            kept,
            "{context}"
        );
        assert_same_lines(
            &lines,
            &javas(broker, &topic, kept.len(), json!({"compacted": true})),
            &context,
        );
        assert_eq!(
            read(broker, &topic, &[]).len(),
            messages.len(),
            "{context}: the whole topic"
        );

        Client::Java.produce(
            broker,
            &topic,
            json!({"messages": [{"key": "late", "value": "late"}]}),
        );
        assert_eq!(
            read(broker, &topic, &["--compacted"]).len(),
            kept.len() + 1,
            "{context}: with a tail"
        );
    }
}

#[test]
fn a_compacted_topic() {
    compacted("a=1 b=2 c=3 a=4 d=5 b=6", &["3", "4", "5", "6"]);
}

#[test]
fn a_compacted_topic_that_ends_in_deletions() {
    compacted("a=1 b=2 c=3 d=4 a= c=", &["2", "4"]);
}

#[test]
fn a_compacted_topic_with_nothing_left() {
    compacted("a=1 b=2 c=3 a= b= c=", &[]);
}

#[test]
fn topics_that_end_in_a_transaction_marker() {
    let (broker, topic) = (Broker::full(), topic("transactions"));
    let mut visible = Vec::new();
    for (range, ending) in [
        (0..3, "abort"),
        (3..6, "commit"),
        (6..9, "abort"),
        (9..12, "commit"),
    ] {
        let request =
            json!({"transaction": ending, "batch": 2, "messages": numbered(range.clone())});
        Client::Java.produce(broker, &topic, request);
        if ending == "commit" {
            visible.extend(range);
        }
        let javas = javas(broker, &topic, visible.len(), json!({}));
        assert_eq!(numbers(&javas), visible);
        assert_same_lines(&read(broker, &topic, &[]), &javas, ending);
    }
}

#[test]
fn every_printed_id_works_in_from() {
    for broker in [Broker::full(), Broker::as_shipped()] {
        let topic = topic("from");
        let shapes = [
            Shape::Batched,
            Shape::Chunked,
            Shape::BatchOfOne,
            Shape::Single,
        ];
        let cases = shapes.map(|shape| Case {
            client: Client::Java,
            codec: "lz4",
            shape,
        });
        let count: usize = cases.iter().map(|case| case.produce(broker, &topic)).sum();
        let lines = read(broker, &topic, &[]);
        assert_eq!(lines.len(), count);
        for (index, line) in lines.iter().enumerate() {
            assert_same_lines(
                &read(broker, &topic, &["--from", id(line)]),
                &lines[index..],
                id(line),
            );
        }
    }
}

#[test]
fn the_id_of_a_message_with_interleaved_chunks_works_in_from() {
    let (broker, topic) = (Broker::full(), topic("from-interleaved"));
    Client::Java.produce(broker, &topic, interleaved_chunks());
    let lines = read(broker, &topic, &[]);
    assert_same_lines(&lines, &javas(broker, &topic, 2, json!({})), "everything");
    assert_same_lines(
        &read(broker, &topic, &["--from", id(&lines[1])]),
        &lines[1..],
        "from the second",
    );
    // The producers race, so the message that ends second may have begun first.
    let (ends_first, ends_second) = (chunk_span(&lines[0]), chunk_span(&lines[1]));
    let is_cut = ends_second.0 < ends_first.0;
    let options = [&topic, "-o", "json", "--from", id(&lines[0])];
    let outcome = Pulsarcat::new("read", broker.url()).args(options).run();
    assert_eq!(
        outcome.status,
        Some(if is_cut { 3 } else { 0 }),
        "{}",
        outcome.stderr
    );
    assert_eq!(
        outcome
            .stderr
            .contains("before the point where reading began"),
        is_cut
    );
    let printed = serde_json::Deserializer::from_slice(&outcome.stdout)
        .into_iter()
        .map(Result::unwrap);
    assert_same_lines(
        &Vec::from_iter(printed),
        &lines[..if is_cut { 1 } else { 2 }],
        "from the first",
    );
}

#[test]
fn an_id_as_the_cpp_client_prints_it_works_in_from() {
    let (broker, topic) = (Broker::full(), topic("from-cpp"));
    let ids = Client::Cpp.produce(
        broker,
        &topic,
        json!({"batch": 5, "messages": numbered(0..15)}),
    );
    assert_eq!(
        numbers(&read(broker, &topic, &["--from", &ids[7]])),
        Vec::from_iter(7..15)
    );
}
