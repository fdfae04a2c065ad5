//! What `pulsarcat` acknowledges and reports when a run is cut short or mistyped.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use pulsar_tests::live::{Broker, Client, Pulsarcat, numbered, partition, scratch_file, topic};
use serde_json::json;

use crate::support::{SUBSCRIPTION_TYPES, numbers, write_numbers};

#[test]
fn a_reader_that_dies_gets_the_rest_from_the_next_run() {
    let (broker, topic) = (Broker::full(), topic("piped"));
    write_numbers(Client::Java, broker, &topic, 200, 7);
    for kind in SUBSCRIPTION_TYPES {
        let options = [&topic, "-s", kind, "-t", kind, "--from", "earliest", "-e"];
        let mut first = Command::new(std::env::var_os("PULSARCAT").unwrap());
        first
            .args(["consume", "--url", broker.url(), "--unsubscribe"])
            .args(options);
        let mut first = first
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let script = "while read -r line; do test $line = 100 && exit; done";
        Command::new("sh")
            .args(["-c", script])
            .stdin(first.stdout.take().unwrap())
            .status()
            .unwrap();
        assert_eq!(first.wait().unwrap().code(), Some(1), "{kind}");

        let second = Pulsarcat::new("consume", broker.url())
            .args(options)
            .args(["-o", "json"])
            .run()
            .json();
        let rest = BTreeSet::from_iter(numbers(&second));
        assert!(
            rest.is_superset(&(100..200).collect()) && !rest.contains(&0),
            "{kind}: {rest:?}"
        );
        broker.admin().await_backlog(&topic, kind, 0);
    }
}

#[test]
fn an_interrupted_run_is_status_4_and_the_next_has_the_rest() {
    let (broker, topic) = (Broker::full(), topic("interrupted"));
    write_numbers(Client::Java, broker, &topic, 20_000, 100);
    let start = |subcommand, options: &[&str]| {
        Pulsarcat::new(subcommand, broker.url())
            .args([&topic, "-o", "json"])
            .args(options)
            .spawn()
    };
    let to_the_end = ["-s", "s", "--from", "earliest", "-e"];
    let interrupted = [start("read", &[]), start("consume", &to_the_end)].map(|running| {
        running.next_json();
        running.interrupt();
        let outcome = running.wait();
        assert!(
            outcome.stderr.starts_with("error[incomplete]: after "),
            "{}",
            outcome.stderr
        );
        1 + outcome.json_with_status(4).len() as u32
    });
    let rest = numbers(&start("consume", &to_the_end).wait().json());
    assert!(rest[0] <= interrupted[1]);
    assert_eq!(rest, Vec::from_iter(rest[0]..20_000));
}

#[test]
fn a_schema_file_locks_no_producer_out_and_a_misspelt_path_acknowledges_nothing() {
    let (broker, topic) = (Broker::full(), topic("undeclared"));
    broker.admin().create(&topic);
    let record =
        |kind| json!({"type": "record", "name": "Part", "fields": [{"name": "n", "type": kind}]});
    let consume = |options: &[&str]| {
        Pulsarcat::new("consume", broker.url())
            .args([&topic, "-s", "s", "-e"])
            .args(options)
            .run()
    };
    let file = scratch_file("other", "avsc");
    std::fs::write(&file, record("string").to_string()).unwrap();
    assert_eq!(
        consume(&["--schema", file.to_str().unwrap()]).status,
        Some(0)
    );

    let schema = json!({"type": "AVRO", "definition": record("int")});
    Client::Java.produce(
        broker,
        &topic,
        json!({"schema": schema, "messages": [{"value": {"n": 3}}]}),
    );
    assert_eq!(consume(&["--format", "{value.nn}"]).status, Some(2));
    assert_eq!(consume(&["--format", "{value.n}"]).stdout, b"3");
}

#[test]
fn the_tail_of_short_partitions_is_read_once() {
    let (broker, topic) = (Broker::full(), topic("short"));
    broker.admin().create_partitioned(&topic, 4);
    for index in 0..4 {
        Client::Java.produce(
            broker,
            &partition(&topic, index),
            json!({"messages": numbered(index * 3..index * 3 + 3)}),
        );
    }
    let outcome = Pulsarcat::new("read", broker.url())
        .args([&topic, "--tail", "10", "--stats", "-o", "json"])
        .run();
    assert_eq!(numbers(&outcome.json()), Vec::from_iter(0..12));
    assert!(
        outcome.stderr.starts_with("received=12 "),
        "{}",
        outcome.stderr
    );
}
