//! Every field of `consume -o json` equals what Java's consumer sees, and the backlog ends at 0.
//!
//! Each test of the matrix writes every codec in every shape, and reads it on each subscription type.

use pulsar_tests::live::{Broker, Case, Client, JavaConsumer, Shape, partition, topic};
use serde_json::{Value, json};

use crate::support::{
    SUBSCRIPTION_TYPES, assert_same_lines, by_partition, chunk_span, consume, interleaved_chunks,
};

macro_rules! matrix {
    ($($module:ident: $broker:ident, $client:ident;)*) => {$(
        mod $module {
            matrix!(@tests $broker, $client: plain, partitioned, listed, non_persistent);
        }
    )*};
    (@tests $broker:ident, $client:ident: $($layout:ident),*) => {$(
        #[test]
        fn $layout() {
            super::$layout(super::Broker::$broker(), super::Client::$client);
        }
    )*};
}

matrix! {
    java: full, Java;
    cpp: full, Cpp;
    java_as_shipped: as_shipped, Java;
    cpp_as_shipped: as_shipped, Cpp;
}

fn plain(broker: &Broker, client: Client) {
    let topic = topic("plain");
    let count = spread(broker, client, &[&topic]);
    compare_stored(broker, &[&topic], count);
}

fn partitioned(broker: &Broker, client: Client) {
    let topic = topic("partitioned");
    broker.admin().create_partitioned(&topic, 3);
    let count = spread(
        broker,
        client,
        &[
            &partition(&topic, 0),
            &partition(&topic, 1),
            &partition(&topic, 2),
        ],
    );
    compare_stored(broker, &[&topic], count);
}

fn listed(broker: &Broker, client: Client) {
    let (plain, partitioned) = (topic("listed"), topic("listed"));
    broker.admin().create_partitioned(&partitioned, 2);
    let count = spread(
        broker,
        client,
        &[
            &plain,
            &partition(&partitioned, 0),
            &partition(&partitioned, 1),
        ],
    );
    compare_stored(broker, &[&plain, &partitioned], count);
}

/// Nothing is stored, so all the consumers attach first. No client chunks on such a topic.
fn non_persistent(broker: &Broker, client: Client) {
    let topic = format!("non-{}", topic("fleeting"));
    let cases: Vec<_> = Case::all(client)
        .filter(|case| case.shape != Shape::Chunked)
        .collect();
    let count = cases
        .iter()
        .map(|case| case.request(broker)["messages"].as_array().unwrap().len())
        .sum();
    let java = JavaConsumer::subscribe(broker, &[&topic], json!({"subscription": "java"}));
    let running = SUBSCRIPTION_TYPES.map(|kind| consume(broker, &topic, kind, count).spawn());
    for subscription in SUBSCRIPTION_TYPES.iter().chain(&["java"]) {
        broker.admin().await_consumer(&topic, subscription);
    }
    for case in cases {
        case.produce(broker, &topic);
    }
    let javas = java.lines(count);
    for (kind, running) in SUBSCRIPTION_TYPES.into_iter().zip(running) {
        compare(running.wait().json(), &javas, kind);
    }
}

#[test]
fn chunks_interleaved_between_producers() {
    let (broker, topic) = (Broker::full(), topic("interleaved"));
    Client::Java.produce(broker, &topic, interleaved_chunks());
    let lines = JavaConsumer::read(broker, &[&topic], 2);
    assert!(
        chunk_span(&lines[1]).0 < chunk_span(&lines[0]).1,
        "the producers did not take turns"
    );
    compare_stored(broker, &[&topic], 2);
}

#[test]
fn chunks_of_the_usual_five_mebibytes() {
    let (broker, topic) = (Broker::private(&[]), topic("large"));
    let messages = [json!({"value": "0123456789abcdef".repeat(400_000)})];
    for client in Client::ALL {
        client.produce(
            &broker,
            &topic,
            json!({"chunked": true, "messages": messages}),
        );
    }
    compare_stored(&broker, &[&topic], 2);
}

/// Deals the cases out over some topics, and returns the number of messages.
fn spread(broker: &Broker, client: Client, topics: &[&str]) -> usize {
    Case::all(client)
        .zip(topics.iter().cycle())
        .map(|(case, topic)| case.produce(broker, topic))
        .sum()
}

fn compare_stored(broker: &Broker, topics: &[&str], count: usize) {
    let javas = JavaConsumer::read(broker, topics, count);
    for kind in SUBSCRIPTION_TYPES {
        compare(
            consume(broker, &topics.join(","), kind, count).run().json(),
            &javas,
            kind,
        );
        for topic in topics {
            broker.admin().await_backlog(topic, kind, 0);
        }
    }
}

fn compare(ours: Vec<Value>, javas: &[Value], kind: &str) {
    let arranged = |mut lines: Vec<Value>| {
        if kind.ends_with("shared") {
            lines.sort_by_key(|line| {
                (
                    line["producer_name"].to_string(),
                    line["sequence_id"].as_u64(),
                )
            });
        }
        by_partition(lines)
    };
    assert_same_lines(&arranged(ours), &arranged(javas.to_vec()), kind);
}
