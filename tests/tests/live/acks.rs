//! `consume -n` acknowledges what it printed and nothing else.

use pulsar_tests::live::{Broker, Client, JavaConsumer, topic};
use serde_json::json;

use crate::support::{SUBSCRIPTION_TYPES, consume, numbers, write_numbers};

/// Takes 7 of 20 messages in batches of 5, and expects the next run to start at the number `next`.
fn seven_of_twenty(broker: &Broker, next: u32) {
    for client in Client::ALL {
        let topic = topic("seven");
        write_numbers(client, broker, &topic, 20, 5);
        for kind in SUBSCRIPTION_TYPES {
            let first = consume(broker, &topic, kind, 7).run().json();
            assert_eq!(numbers(&first), Vec::from_iter(0..7), "{client:?}, {kind}");
            broker.admin().await_backlog(&topic, kind, 3);
            let second = consume(broker, &topic, kind, 20 - next as usize)
                .run()
                .json();
            assert_eq!(
                numbers(&second),
                Vec::from_iter(next..20),
                "{client:?}, {kind}"
            );
            broker.admin().await_backlog(&topic, kind, 0);
        }
    }
}

#[test]
fn the_next_run_starts_inside_the_batch() {
    seven_of_twenty(Broker::full(), 7);
}

#[test]
fn without_batch_index_acks_the_unfinished_batch_comes_again() {
    seven_of_twenty(Broker::as_shipped(), 5);
}

#[test]
fn java_and_pulsarcat_continue_each_other_inside_a_batch() {
    let (broker, topic) = (Broker::full(), topic("turns"));
    write_numbers(Client::Java, broker, &topic, 20, 5);
    assert_eq!(
        numbers(&consume(broker, &topic, "exclusive", 7).run().json()),
        Vec::from_iter(0..7)
    );

    let java = JavaConsumer::subscribe(broker, &[&topic], json!({"subscription": "exclusive"}));
    let javas: Vec<_> = java
        .receive(6, true)
        .into_iter()
        .map(|seen| seen.line)
        .collect();
    assert_eq!(numbers(&javas), Vec::from_iter(7..13));
    drop(java);

    assert_eq!(
        numbers(&consume(broker, &topic, "exclusive", 7).run().json()),
        Vec::from_iter(13..20)
    );
    broker.admin().await_backlog(&topic, "exclusive", 0);
}
