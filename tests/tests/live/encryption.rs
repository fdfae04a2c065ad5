//! End-to-end encryption.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pulsar_io_mio::{
    Consumer, DeadLetter, Keyring, OnUndecryptable, PrivateKey, Start, Subscription,
};
use pulsar_tests::live::{
    Broker, Case, Client, JavaConsumer, KeyPair, PATIENCE, Pulsarcat, Shape, numbered,
    scratch_file, topic,
};
use serde_json::{Value, json};

use crate::security::{assert_hidden, path};
use crate::support::{assert_same_lines, consume, next, numbers};

fn option(name: &str, keys: &KeyPair) -> [String; 2] {
    [
        "--decrypt-key".into(),
        format!("{name}={}", path(&keys.private)),
    ]
}

fn read(topic: &str) -> Pulsarcat {
    Pulsarcat::new("read", Broker::full().url()).args([topic, "-o", "json"])
}

/// The numbers 0 to 3 in two batches.
fn encrypted_topic(public_keys: Value) -> String {
    let topic = topic("encrypted");
    let request = json!({"public_keys": public_keys, "batch": 2, "codec": "zstd", "messages": numbered(0..4)});
    Client::Java.produce(Broker::full(), &topic, request);
    topic
}

fn subscribe(subscription: Subscription) -> Consumer {
    let client = pulsar_io_mio::Client::connect(Broker::full().url()).unwrap();
    client
        .subscribe(subscription.start(Start::Earliest))
        .unwrap()
}

/// Each case has a producer of its own, and so a data key of its own.
#[test]
fn every_shape_is_decrypted_as_java_does_while_data_keys_change() {
    let broker = Broker::full();
    for (client, algorithm) in [
        (Client::Java, "rsa"),
        (Client::Java, "ec"),
        (Client::Cpp, "rsa"),
    ] {
        let (topic, keys) = (topic("encrypted"), KeyPair::generate(algorithm));
        let cases = [
            ("none", Shape::Single),
            ("lz4", Shape::Batched),
            ("zlib", Shape::Chunked),
            ("none", Shape::Chunked),
        ];
        let mut sent = Vec::new();
        for (codec, shape) in cases {
            let mut request = Case {
                client,
                codec,
                shape,
            }
            .request(broker);
            request["public_keys"] = json!({"k": keys.public});
            sent.extend_from_slice(request["messages"].as_array().unwrap());
            client.produce(broker, &topic, request);
        }
        let outcome = read(&topic).args(option("k", &keys)).args(["-vvv"]).run();
        let (ours, context) = (outcome.json(), format!("{client:?} {algorithm}"));
        let value = |line: &Value| [line["value"].clone(), line["value_base64"].clone()];
        assert!(
            ours.iter().map(value).eq(sent.iter().map(value)),
            "{context}"
        );
        // Java's consumer fails on the key names that C++ repeats in its chunks.
        if client == Client::Java {
            let java = JavaConsumer::subscribe(
                broker,
                &[&topic],
                json!({"private_keys": {"k": keys.private}}),
            );
            assert_same_lines(&ours, &java.lines(sent.len()), &context);
        }
        assert_hidden(&outcome, &std::fs::read_to_string(&keys.private).unwrap());
    }
}

#[test]
fn any_one_recipient_on_any_curve_can_read() {
    let pairs = ["secp256r1", "secp384r1", "secp521r1", "secp256k1"].map(|curve| {
        let (public, private) = (
            scratch_file("public", "pem"),
            scratch_file("private", "pem"),
        );
        Client::Java.call(
            "key_pair",
            json!({"algorithm": "ec", "curve": curve, "public": public, "private": private}),
        );
        (curve, KeyPair { public, private })
    });
    let topic = encrypted_topic(
        pairs
            .iter()
            .map(|(curve, keys)| (*curve, json!(keys.public)))
            .collect(),
    );
    for (curve, keys) in &pairs {
        assert_eq!(
            numbers(&read(&topic).args(option(curve, keys)).run().json()),
            [0, 1, 2, 3],
            "{curve}"
        );
    }
}

#[test]
fn without_the_key_a_message_fails_or_is_discarded_or_delivered() {
    let (broker, [keys, other]) = (Broker::full(), ["rsa"; 2].map(KeyPair::generate));
    let topic = encrypted_topic(json!({"k": keys.public}));
    for (key, cause) in [
        (
            &option("k", &other)[..],
            "the private key \"k\" is not the one",
        ),
        (
            &option("j", &keys),
            "for the keys [\"k\"], and the private keys are named [\"j\"]",
        ),
        (&[], "no private key is set"),
    ] {
        let outcome = consume(broker, &topic, "exclusive", 4)
            .args(key)
            .args(["--on-bad-message", "fail"])
            .run();
        assert_eq!(
            (outcome.status, outcome.stderr.lines().count()),
            (Some(1), 1),
            "{outcome:?}"
        );
        assert!(
            outcome.stderr.starts_with("error[decryption]") && outcome.stderr.contains(cause),
            "{outcome:?}"
        );
    }
    assert_eq!(broker.admin().backlog(&topic, "exclusive"), 2);

    let delivered = read(&topic)
        .args(option("k", &other))
        .args(["-X", "cryptoFailureAction=CONSUME"])
        .run()
        .json();
    let sealed =
        |line: &Value| line["encryption"]["decrypted"] == false && line["value_base64"].is_string();
    assert!(
        delivered.len() == 2 && delivered.iter().all(sealed),
        "{delivered:?}"
    );

    for (kind, discard) in [
        ("shared", ["--on-bad-message", "discard"]),
        ("failover", ["-X", "cryptoFailureAction=DISCARD"]),
    ] {
        let outcome = consume(broker, &topic, kind, 4)
            .args(discard)
            .args(["-e"])
            .run();
        assert_eq!(
            (outcome.status, outcome.stdout.len()),
            (Some(3), 0),
            "{outcome:?}"
        );
        broker.admin().await_backlog(&topic, kind, 0);
    }
}

#[test]
fn the_application_is_asked_once_for_each_data_key() {
    let keys = KeyPair::generate("ec");
    let topic = encrypted_topic(json!({"k": keys.public}));
    Client::Java.produce(
        Broker::full(),
        &topic,
        json!({"public_keys": {"k": keys.public}, "messages": numbered(4..6)}),
    );
    let asked = Arc::new(Mutex::new(Vec::new()));
    let names = asked.clone();
    let keyring = Keyring::new().lookup(move |name, _| {
        names.lock().unwrap().push(name.to_owned());
        PrivateKey::from_file(&keys.private).map(Some)
    });
    let mut reader = subscribe(
        Subscription::reader()
            .topic(&topic)
            .stop_at_end(true)
            .decryptor(keyring),
    );
    let payloads: Vec<u8> = reader
        .iter()
        .flat_map(|message| message.unwrap().payload().to_vec())
        .collect();
    assert_eq!(payloads, b"012345");
    assert_eq!(*asked.lock().unwrap(), ["k", "k"]);
}

#[test]
fn a_dead_letter_stays_encrypted_and_java_decrypts_it() {
    let broker = Broker::full();
    let large = "x".repeat(2 * broker.max_message_size());
    for (client, algorithm, mut request) in [
        (
            Client::Java,
            "rsa",
            json!({"batch": 2, "codec": "zstd", "messages": numbered(0..4)}),
        ),
        (Client::Java, "ec", json!({"messages": numbered(0..2)})),
        (
            Client::Cpp,
            "rsa",
            json!({"chunked": true, "messages": [{"value": large}]}),
        ),
    ] {
        let (topic, dead, keys) = (
            topic("failing"),
            topic("dead"),
            KeyPair::generate(algorithm),
        );
        request["public_keys"] = json!({"k": keys.public});
        let count = client.produce(broker, &topic, request.clone()).len();
        let keyring = Keyring::new().key("k", PrivateKey::from_file(&keys.private).unwrap());
        let failing = Subscription::shared("failing")
            .topic(&topic)
            .decryptor(keyring);
        let policy = DeadLetter::max_deliveries(1).topic(&dead);
        let mut consumer = subscribe(failing.nack_delay(Duration::ZERO).dead_letter(policy));
        for _ in 0..count {
            let message = consumer.recv_timeout(PATIENCE).unwrap().unwrap();
            consumer.nack(&message);
        }
        broker.admin().await_backlog(&topic, "failing", 0);

        let stored = Subscription::reader().topic(&dead).stop_at_end(true);
        let stored: Vec<_> = subscribe(stored.on_undecryptable(OnUndecryptable::Deliver))
            .iter()
            .map(Result::unwrap)
            .collect();
        let sent = values(request["messages"].as_array().unwrap());
        let is_clear = |bytes| sent.iter().any(|value| value.as_bytes() == bytes);
        assert!(!stored.iter().any(|letter| is_clear(letter.payload())));
        let ivs: BTreeSet<_> = stored
            .iter()
            .map(|letter| &letter.encryption().unwrap().iv)
            .collect();
        assert_eq!(ivs.len(), count);
        let java = JavaConsumer::subscribe(
            broker,
            &[&dead],
            json!({"private_keys": {"k": keys.private}}),
        );
        assert!(values(&java.lines(count)) == sent, "{client:?} {algorithm}");
    }
}

#[test]
fn the_keys_and_properties_of_a_member_stay_encrypted_through_a_retry_and_java_reads_them() {
    let broker = Broker::full();
    // Only C++ batches a message that is over the broker's limit until it is compressed.
    for (client, size) in [
        (Client::Java, 10),
        (Client::Cpp, 2 * broker.max_message_size()),
    ] {
        let (topic, dead, keys) = (topic("failing"), topic("dead"), KeyPair::generate("rsa"));
        let member = json!({
            "key": "secret", "ordering_key_base64": "c2VjcmV0", "properties": {"name": "secret"},
            "event_time": 42, "value": "x".repeat(size),
        });
        let messages = json!([{"key": "open", "value": "first"}, member]);
        let request = json!({"public_keys": {"k": keys.public}, "batch": 2, "codec": "zstd", "messages": messages});
        client.produce(broker, &topic, request);
        let keyring = Keyring::new().key("k", PrivateKey::from_file(&keys.private).unwrap());
        let failing = Subscription::key_shared("failing")
            .topic(&topic)
            .decryptor(keyring)
            .retry(true);
        let mut consumer =
            subscribe(failing.dead_letter(DeadLetter::max_deliveries(2).topic(&dead)));
        let first = next(&mut consumer);
        consumer.ack(&first);
        for _ in 0..2 {
            let message = next(&mut consumer);
            consumer
                .retry_later(&message, Duration::from_millis(100))
                .unwrap();
        }
        consumer.close().unwrap();
        assert_eq!(broker.admin().backlog(&topic, "failing"), 0);

        for (copies, times) in [(format!("{topic}-failing-RETRY"), "1"), (dead, "2")] {
            let stored = next(&mut subscribe(
                Subscription::reader()
                    .topic(&copies)
                    .on_undecryptable(OnUndecryptable::Deliver),
            ));
            assert_eq!(
                (stored.key(), stored.ordering_key()),
                (Some("open"), None),
                "{client:?}"
            );
            assert_eq!(
                (stored.properties().count(), stored.event_time()),
                (0, None),
                "{client:?}"
            );
            let java = JavaConsumer::subscribe(
                broker,
                &[&copies],
                json!({"private_keys": {"k": keys.private}}),
            );
            let line = java.lines(1).remove(0);
            for field in ["key", "ordering_key_base64", "event_time", "value"] {
                assert!(line[field] == member[field], "{client:?} {field}");
            }
            let properties =
                ["name", "REAL_TOPIC", "RECONSUMETIMES"].map(|name| &line["properties"][name]);
            assert_eq!(properties, ["secret", &topic, times]);
        }
    }
}

fn values(lines: &[Value]) -> BTreeSet<String> {
    lines
        .iter()
        .map(|line| line["value"].as_str().unwrap().to_owned())
        .collect()
}
