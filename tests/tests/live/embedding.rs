//! The example of `pulsar-core` and both drivers consume through the restart of a broker, and the example
//! reads from a secured one.

#[path = "../../../pulsar-core/examples/embed.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod embed;

use std::sync::mpsc;
use std::thread;

use pulsar_core::{ErrorCode, Message, Start, Subscription};
use pulsar_tests::live::{Broker, Client, KeyPair, PATIENCE, numbered, topic};
use serde_json::json;

use crate::security::{file_with, path};

const WAYS: [&str; 3] = ["embed", "mio", "tokio"];
const LAST: &str = "end";

/// Passes on each payload until the last, which stays unacknowledged.
fn consume(way: &str, url: &str, topic: &str, seen: mpsc::Sender<String>) {
    let subscription = Subscription::shared(way)
        .topic(topic)
        .start(Start::Earliest);
    let handle = |message: &Message| {
        let text = String::from_utf8_lossy(message.payload());
        text != LAST && seen.send(text.into()).is_ok()
    };
    match way {
        "embed" => embed::run(&[url, topic].map(String::from), handle).unwrap(),
        "mio" => {
            let mut consumer = pulsar_io_mio::Client::connect(url)
                .unwrap()
                .subscribe(subscription)
                .unwrap();
            let acker = consumer.acker();
            consumer
                .iter()
                .map(Result::unwrap)
                .take_while(handle)
                .for_each(|message| acker.ack(&message));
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
        let ((sender, seen), url, topic) =
            (mpsc::channel(), broker.url().to_owned(), topic.clone());
        (
            thread::spawn(move || consume(way, &url, &topic, sender)),
            seen,
        )
    });
    for numbers in [0..1000, 1000..2000] {
        if numbers.start > 0 {
            broker.restart();
        }
        let request = json!({"batch": 10, "codec": "lz4", "messages": numbered(numbers.clone())});
        Client::Java.produce(&broker, &topic, request);
        for (way, (_, seen)) in WAYS.iter().zip(&consumers) {
            let next = || {
                seen.recv_timeout(PATIENCE)
                    .expect(way)
                    .parse::<u32>()
                    .unwrap()
            };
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

#[test]
fn the_example_reads_an_encrypted_topic_over_tls_with_a_token() {
    let (broker, topic) = (Broker::secured(), topic("embedded"));
    broker.admin().grant("clerk", &["consume"]);
    let keys = KeyPair::generate("rsa");
    // The large one spans many TLS records and reads.
    let mut sent = Vec::from_iter((0..50).map(|number| number.to_string()));
    sent.push("large ".repeat(30_000));
    let messages =
        |values: &[String]| Vec::from_iter(values.iter().map(|value| json!({"value": value})));
    for values in [&sent[..], &[LAST.into()]] {
        let request =
            json!({"public_keys": {"k": keys.public}, "batch": 10, "messages": messages(values)});
        Client::Java.produce(broker, &topic, request);
    }

    let token = file_with(&broker.secrets().token("clerk", None));
    let key = format!("k={}", path(&keys.private));
    let read = |ca_file: &str, token_file: &str| {
        let options = [
            "--tls-ca",
            ca_file,
            "--token-file",
            token_file,
            "--decrypt-key",
            &key,
        ];
        let arguments = [broker.tls_url(), &topic]
            .into_iter()
            .chain(options)
            .map(String::from);
        let mut seen = Vec::new();
        let ended = embed::run(&Vec::from_iter(arguments), |message| {
            assert!(message.encryption().is_some());
            let text = String::from_utf8_lossy(message.payload()).into_owned();
            let is_last = text == LAST;
            if !is_last {
                seen.push(text);
            }
            !is_last
        });
        ended.map(|()| seen)
    };
    let ca_file = path(broker.secrets().ca_file());
    let (no_authority, _) = broker.secrets().certificate("clerk", &[]);
    let untrusted = read(path(&no_authority), path(&token)).unwrap_err();
    assert!(
        untrusted.code() == ErrorCode::Tls && untrusted.to_string().contains("unknown CA"),
        "{untrusted}"
    );
    let refused = read(ca_file, path(&file_with("not.a.token"))).unwrap_err();
    assert_eq!(refused.code(), ErrorCode::Authentication, "{refused}");

    assert_eq!(read(ca_file, path(&token)).unwrap(), sent);
    assert_eq!(broker.admin().backlog(&topic, "embed"), 1);
}
