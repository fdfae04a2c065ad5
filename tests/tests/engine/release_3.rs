//! Where Pulsar 3.0 differs from later brokers of the same protocol version.

use crate::support::*;

fn broker_named(server_version: &str) -> Pair {
    Pair::new(Model {
        server_version: server_version.into(),
        ..Model::default()
    })
}

fn pulsar_3() -> Pair {
    broker_named("Pulsar Server3.0.7")
}

#[test]
fn messages_with_no_key_are_all_in_one_hash_range() {
    let mut pair = pulsar_3();
    pair.publish(TOPIC, numbers(0..20));
    let mut counts = [0..=32767, 32768..=65535].map(|range| {
        let consumer = pair.subscribe(reader().hash_range(range).stop_at_end(true));
        pair.read_to_end(consumer).len()
    });
    counts.sort_unstable();
    assert_eq!(counts, [0, 20]);
}

#[test]
fn a_reader_acknowledges_once_to_learn_of_a_migration_before_it_ends() {
    let mut pair = pulsar_3();
    pair.cluster.create_topic(TOPIC);
    let consumer = pair.subscribe(reader().stop_at_end(true));
    assert!(pair.read_to_end(consumer).is_empty());
    let scout = received!(pair, Subscribe).last().unwrap().consumer_id;
    let ackers = Vec::from_iter(received!(pair, Ack).iter().map(|ack| ack.consumer_id));
    assert_eq!(ackers, [scout]);
}

#[test]
fn a_reader_asks_about_a_migration_again_if_that_ack_has_no_answer() {
    let mut pair = pulsar_3();
    pair.cluster.create_topic(TOPIC);
    pair.cluster.inject(Request::Ack, Fault::Cut);
    let consumer = pair.subscribe(reader().stop_at_end(true));
    assert!(pair.read_to_end(consumer).is_empty());
    assert_eq!(pair.cluster.count(Request::Ack), 2);
}

#[test]
fn a_later_or_unknown_broker_is_sent_no_such_ack() {
    for name in each([
        "Pulsar Server4.2.4",
        "Pulsar Server10.0.0",
        "another broker 1.0",
    ]) {
        let mut pair = broker_named(name);
        pair.cluster.create_topic(TOPIC);
        let consumer = pair.subscribe(reader().stop_at_end(true));
        assert!(pair.read_to_end(consumer).is_empty());
        assert_eq!(pair.cluster.count(Request::Ack), 0);
    }
}
