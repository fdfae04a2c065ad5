//! The example of `pulsar-core` and both drivers consume through the restart of a broker.

#[path = "../../../pulsar-core/examples/embed.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod embed;

use std::sync::mpsc;
use std::thread;

use pulsar_core::{Message, Start, Subscription};
use pulsar_tests::live::{Broker, Client, PATIENCE, numbered, topic};
use serde_json::json;

const WAYS: [&str; 3] = ["embed", "mio", "tokio"];
const LAST: &str = "end";

/// Passes on each payload until the last, which stays unacknowledged.
fn consume(way: &str, url: &str, topic: &str, seen: mpsc::Sender<String>) {
    let subscription = Subscription::shared(way).topic(topic).start(Start::Earliest);
    let handle = |message: &Message| {
        let text = String::from_utf8_lossy(message.payload());
        text != LAST && seen.send(text.into()).is_ok()
    };
    match way {
        "embed" => embed::consume(url, subscription, handle).unwrap(),
        "mio" => {
            let mut consumer = pulsar_io_mio::Client::connect(url).unwrap().subscribe(subscription).unwrap();
            let acker = consumer.acker();
            consumer.iter().map(Result::unwrap).take_while(handle).for_each(|message| acker.ack(&message));
        }
        _ => tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = pulsar_io_tokio::Client::connect(url).unwrap();
            let mut consumer = client.subscribe(subscription).await.unwrap();
            while let Some(message) = consumer.recv().await.map(Result::unwrap).filter(handle) {
                consumer.ack(&message);
            }
            consumer.close().await.unwrap();
        }),
    }
}

#[test]
fn every_runtime_consumes_through_a_broker_restart() {
    let (mut broker, topic) = (Broker::private(&[]), topic("embedded"));
    let consumers = WAYS.map(|way| {
        let ((sender, seen), url, topic) = (mpsc::channel(), broker.url().to_owned(), topic.clone());
        (thread::spawn(move || consume(way, &url, &topic, sender)), seen)
    });
    for numbers in [0..1000, 1000..2000] {
        if numbers.start > 0 {
            broker.restart();
        }
        let request = json!({"batch": 10, "codec": "lz4", "messages": numbered(numbers.clone())});
        Client::Java.produce(&broker, &topic, request);
        for (way, (_, seen)) in WAYS.iter().zip(&consumers) {
            let next = || seen.recv_timeout(PATIENCE).expect(way).parse::<u32>().unwrap();
            // A broker may forget the latest acks when it restarts.
            let new = std::iter::repeat_with(next).filter(|number| numbers.contains(number));
            assert!(new.take(numbers.len()).eq(numbers.clone()), "{way}");
            broker.admin().await_backlog(&topic, way, 0);
        }
    }
    Client::Cpp.produce(&broker, &topic, json!({"messages": [{"value": LAST}]}));
    for (way, (thread, _seen)) in WAYS.iter().zip(consumers) {
        thread.join().unwrap();
        assert_eq!(broker.admin().backlog(&topic, way), 1, "{way}");
    }
}
