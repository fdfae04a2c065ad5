//! Writes `tests/fixtures` again: `scripts/live-tests --record-fixtures`.

use std::fs;

use pulsar_tests::fixtures::Fixture;
use pulsar_tests::live::{
    Broker, Case, Client, JavaConsumer, KeyPair, Relay, Seen, Shape, numbered,
};
use serde_json::{Value, json};

fn main() {
    // The limit keeps the C++ client's chunks small.
    let broker = Broker::private(&[("maxMessageSize", "1500")]);
    let mut ids = Vec::new();
    for case in Client::ALL.into_iter().flat_map(Case::all) {
        let seen = record(
            &broker,
            case.client,
            &case.name(),
            case.request(&broker),
            json!({}),
        );
        if case.client == Client::Java && case.codec == "none" {
            ids.extend(seen.into_iter().take(3));
        }
    }

    for algorithm in ["rsa", "ec"] {
        let keys = KeyPair::generate(algorithm);
        write(
            &format!("{algorithm}-private.pem"),
            fs::read(&keys.private).expect("the key was written"),
        );
        let clients = if algorithm == "rsa" {
            &Client::ALL[..]
        } else {
            &[Client::Java]
        };
        for &client in clients {
            for shape in [Shape::Batched, Shape::Chunked] {
                // The C++ client repeats the key's name in later chunks, which Java's consumer cannot read.
                if (client, shape) == (Client::Cpp, Shape::Chunked) {
                    continue;
                }
                let case = Case {
                    client,
                    codec: "lz4",
                    shape,
                };
                let mut request = case.request(&broker);
                request["public_keys"] = json!({algorithm: keys.public});
                let reading = json!({"private_keys": {algorithm: keys.private}});
                record(
                    &broker,
                    client,
                    &format!("{}-encrypted-{algorithm}", case.name()),
                    request,
                    reading,
                );
            }
        }
    }

    let messages = ["a", "b"].map(|letter| json!({"value": letter.repeat(800)}));
    let request = json!({"chunked": true, "chunk_size": 100, "producers": 2, "messages": messages});
    record(
        &broker,
        Client::Java,
        "java-none-chunked-interleaved",
        request,
        json!({}),
    );

    let case = Case {
        client: Client::Java,
        codec: "lz4",
        shape: Shape::Batched,
    };
    record_partly_acknowledged(&broker, "java-none-batched-partly-acked");
    let shipped = Broker::as_shipped();
    record(
        shipped,
        case.client,
        "java-lz4-batched-no-entry-metadata",
        case.request(shipped),
        json!({}),
    );

    let topic = full_name("partitioned");
    broker.admin().create_partitioned(&topic, 2);
    let count = [Shape::Single, Shape::Batched, Shape::Chunked].map(|shape| {
        Case { shape, ..case }.produce(&broker, &pulsar_tests::live::partition(&topic, 1))
    });
    ids.extend(
        JavaConsumer::subscribe(&broker, &[&topic], json!({})).receive(count.iter().sum(), false),
    );
    write_lines("ids", ids.iter().map(id_forms));
}

fn record(
    broker: &Broker,
    client: Client,
    name: &str,
    request: Value,
    reading: Value,
) -> Vec<Seen> {
    let count = client.produce(broker, &full_name(name), request).len();
    capture(broker, name, count, reading)
}

fn record_partly_acknowledged(broker: &Broker, name: &str) {
    let (topic, reading) = (full_name(name), json!({"subscription": "partly"}));
    Client::Java.produce(
        broker,
        &topic,
        json!({"batch": 5, "messages": numbered(0..10)}),
    );
    JavaConsumer::subscribe(broker, &[&topic], reading.clone()).receive(2, true);
    capture(broker, name, 8, reading);
}

fn capture(broker: &Broker, name: &str, count: usize, mut reading: Value) -> Vec<Seen> {
    let relay = Relay::to(broker);
    relay.record();
    reading["connection"] = json!({"url": relay.url()});
    let seen = JavaConsumer::subscribe(broker, &[&full_name(name)], reading).receive(count, false);
    write(&format!("{name}.frames"), relay.recorded().concat());
    write_lines(name, seen.iter().map(|seen| seen.line.clone()));
    seen
}

fn full_name(name: &str) -> String {
    format!("persistent://public/default/{name}")
}

fn id_forms(seen: &Seen) -> Value {
    let hex: String = seen
        .id_bytes
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    json!({"text": seen.line["id"], "hex": hex})
}

fn write_lines(name: &str, lines: impl Iterator<Item = Value>) {
    write(
        &format!("{name}.jsonl"),
        lines
            .map(|line| format!("{line}\n"))
            .collect::<String>()
            .into_bytes(),
    );
}

fn write(file: &str, bytes: Vec<u8>) {
    fs::write(Fixture::folder().join(file), bytes).expect("the checkout is writable");
}
