//! The drivers' examples work on what Java's producer wrote. The engine's example is in `embedding`.

#[path = "../../../pulsar-io-mio/examples/billing.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod billing;
#[path = "../../../pulsar-io-tokio/examples/sink.rs"]
#[allow(dead_code, reason = "its main is not called")]
mod sink;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pulsar_tests::live::{Broker, Client, JavaConsumer, eventually, scratch_file, topic};
use serde_json::{Value, json};

use crate::support::subscribe;

fn write_orders(topic: &str, fields: Value, orders: impl IntoIterator<Item = Value>) {
    let schema = json!({"type": "AVRO", "definition": {"type": "record", "name": "Order", "fields": fields}});
    let messages = Vec::from_iter(
        orders
            .into_iter()
            .map(|it| json!({"key": it["id"].to_string(), "value": it})),
    );
    let request = json!({"schema": schema, "batch": 10, "codec": "lz4", "messages": messages});
    Client::Java.produce(Broker::full(), topic, request);
}

#[test]
fn the_billing_service_bills_both_versions_and_dead_letters_the_rest() {
    let (broker, topic) = (Broker::full(), topic("billed"));
    let (id, cents) = (
        json!({"name": "id", "type": "long"}),
        json!({"name": "cents", "type": "long"}),
    );
    let currency = json!({"name": "currency", "type": "string", "default": "EUR"});
    broker.admin().create(&topic);
    broker.admin().subscribe(&topic, "billing");
    // A negative amount is refused, and a negative id does not fit the service's type.
    let old = [(1, -5), (-2, 20), (3, 30)].map(|(id, cents)| json!({"id": id, "cents": cents}));
    write_orders(&topic, json!([id, cents]), old);
    write_orders(
        &topic,
        json!([id, cents, currency]),
        [json!({"id": 4, "cents": 40, "currency": "CHF"})],
    );

    let (tell, attempts) = mpsc::channel();
    let handler = billing::handler(move |order| {
        tell.send(format!("{} {} {}", order.id, order.cents, order.currency))?;
        if order.cents < 0 {
            Err("refused".into())
        } else {
            Ok(())
        }
    });
    let (handler, mut consumer) = (
        handler.unwrap(),
        subscribe(broker, billing::subscription(&topic)),
    );
    let stopper = handler.stopper();
    let service = thread::spawn(move || {
        consumer
            .serve(handler)
            .and_then(|()| consumer.close())
            .map(|()| consumer.status())
    });
    broker.admin().await_backlog(&topic, "billing", 0);
    stopper.stop(Duration::MAX);
    let counters = service.join().unwrap().unwrap().counters;

    let mut attempts = Vec::from_iter(attempts.try_iter());
    attempts.sort();
    assert_eq!(
        attempts,
        ["1 -5 EUR", "1 -5 EUR", "1 -5 EUR", "3 30 EUR", "4 40 CHF"]
    );
    // Jobs with a key are retried in place, which takes no nack.
    assert_eq!((counters.nacks, counters.dead_letters), (0, 2));
    let dead = JavaConsumer::read(broker, &[&format!("{topic}-billing-DLQ")], 2);
    assert_eq!([&dead[0]["key"], &dead[1]["key"]], ["-2", "1"]);
}

#[test]
fn the_sink_archives_every_partition_and_resumes_after_a_stop() {
    let (broker, topic, path) = (
        Broker::full(),
        topic("archived"),
        scratch_file("archive", "jsonl"),
    );
    broker.admin().create_partitioned(&topic, 3);
    broker.admin().subscribe(&topic, "archive");
    let lines = || {
        Vec::from_iter(
            std::fs::read_to_string(&path)
                .unwrap_or_default()
                .lines()
                .map(String::from),
        )
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    for ids in [0..1200, 1200..1300] {
        write_orders(
            &topic,
            json!([{"name": "id", "type": "long"}]),
            ids.clone().map(|id| json!({"id": id})),
        );
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let counters = thread::scope(|scope| {
            scope.spawn(|| {
                let _stop = stop;
                eventually("the archive's length", ids.end, || lines().len());
            });
            runtime
                .block_on(sink::archive(broker.url(), &topic, &path, stopped))
                .unwrap()
        });
        assert_eq!(
            (counters.acks, broker.admin().backlog(&topic, "archive")),
            (ids.len() as u64, 0)
        );
    }
    let (mut archived, mut expected) = (
        lines(),
        Vec::from_iter((0..1300).map(|id| json!({"id": id}).to_string())),
    );
    archived.sort();
    expected.sort();
    assert_eq!(archived, expected);
}
