//! What goes to stdout.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_demo_consumes_a_batch_and_a_chunked_message() {
    let outcome = run(&broker([]), "demo");
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    for expected in [
        "3 of a batch of 3, lz4",
        "300000 bytes, joined",
        "from 4 to 0",
    ] {
        assert!(outcome.stdout.contains(expected), "{outcome:?}");
    }
}

#[test]
fn values_are_text_base64_or_null() {
    let server = broker([Publication::batch([
        Message::new("é\n").key("k").property("p", "q"),
        Message::new(b"\xff"),
        Message::null(),
    ])]);
    let lines = |options: &str| -> Vec<Value> {
        run(&server, &format!("read t -o JSON{options}"))
            .stdout
            .lines()
            .map(|line| line.parse().unwrap())
            .collect()
    };
    let values = |lines: &[Value]| {
        lines
            .iter()
            .map(|line| {
                json!([
                    line.get("value").is_some(),
                    line["value"],
                    line["value_base64"]
                ])
            })
            .collect::<Value>()
    };
    assert_eq!(
        values(&lines("")),
        json!([
            [true, "é\n", null],
            [false, null, "/w=="],
            [true, null, null]
        ])
    );
    assert_eq!(
        values(&lines(" --decode bytes")),
        json!([
            [false, null, "w6kK"],
            [false, null, "/w=="],
            [true, null, null]
        ])
    );
    assert_eq!(
        run(
            &server,
            r"read t --key k --format {key}\t{property.p}\t{size}|"
        )
        .stdout,
        "k\tq\t3|"
    );
    assert_eq!(
        run(&server, "read t -o none --stats")
            .stderr
            .split(' ')
            .next(),
        Some("received=3")
    );
}

#[test]
fn a_bad_message_is_skipped_discarded_or_fatal() {
    let damaged = Publication::single("x").damage(Damage::Checksum);
    for (action, status, stdout, left) in [
        ("skip", 3, "1\n3\n", 2),
        ("discard", 3, "1\n3\n", 0),
        ("fail", 1, "1\n", 3),
    ] {
        let server = broker([
            Publication::single("1"),
            damaged.clone(),
            Publication::single("{"),
            Publication::single("3"),
        ]);
        let outcome = run(
            &server,
            &format!("consume t -s s -e --decode json --on-bad-message {action}"),
        );
        assert_eq!(
            (outcome.status, outcome.stdout.as_str(), unacked(&server)),
            (status, stdout, left),
            "{outcome:?}"
        );
        assert!(
            outcome.stderr.contains("[checksum_mismatch]"),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_json_line_has_each_field_under_its_name_and_none_that_is_absent() {
    let server = broker_with(
        Config {
            entry_metadata: true,
            ..Config::default()
        },
        [],
    );
    let partition = server.cluster().set_partitions("p", 2).remove(1);
    let string = wire::Schema {
        kind: wire::SchemaType::String.into(),
        ..Default::default()
    };
    let version = server.cluster().add_schema("p", string);
    let message = Message::new("abc")
        .base64_key("AP8=")
        .ordering_key("o")
        .property("a", "b")
        .event_time(5);
    let full = Publication::single(message)
        .producer("me")
        .sequence_id(7)
        .publish_time(9)
        .deliver_at(11);
    let full = full
        .schema_version(version)
        .metadata(|it| it.replicated_from = Some("east".into()));
    let entry = server.cluster().publish(&partition, full)[0];
    server.cluster().publish("t", Publication::single(""));

    let mut line: Value = run(&server, "read p -o json").stdout.parse().unwrap();
    assert!(
        line.as_object_mut()
            .unwrap()
            .remove("broker_publish_time")
            .unwrap()
            .is_u64()
    );
    let expected = json!({
        "topic": partition, "partition": 1, "id": format!("{}:{}:1", entry.ledger, entry.entry),
        "key_base64": "AP8=", "ordering_key_base64": "bw==", "properties": {"a": "b"},
        "publish_time": 9, "event_time": 5, "deliver_at_time": 11,
        "index": 0, "sequence_id": 7, "redelivery_count": 0, "size": 3, "schema_version": version,
        "producer_name": "me", "replicated_from": "east", "value": "abc",
    });
    assert_eq!(line, expected);

    let line: Value = run(&server, "read t -o json").stdout.parse().unwrap();
    assert_eq!(
        (&line["properties"], &line["value"]),
        (&json!({}), &json!(""))
    );
    for absent in [
        "partition",
        "key",
        "key_base64",
        "event_time",
        "schema_version",
        "encryption",
        "value_base64",
    ] {
        assert_eq!(line.get(absent), None, "{absent}");
    }
}

#[test]
fn keys_properties_and_names_that_are_not_text_keep_their_bytes() {
    let message = Message::new("v")
        .key(*b"k\xff")
        .property([0xff], "a")
        .property([0xfe], "b")
        .property("trace", [2, 0x99])
        .property("plain", "text");
    let entry =
        Publication::single(message).metadata(|metadata| metadata.producer_name = b"p\xff".into());
    let server = broker([
        entry,
        Publication::single(Message::new("w").base64_key("no base64!")),
    ]);
    let lines: Vec<Value> = run(&server, "read t -o json")
        .stdout
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let fields = [
        "key",
        "key_base64",
        "properties",
        "properties_base64",
        "producer_name",
        "producer_name_base64",
    ];
    assert_eq!(
        Value::from_iter(fields.map(|name| lines[0][name].clone())),
        json!([null, "a/8=", {"plain": "text"}, {"/w==": "YQ==", "/g==": "Yg==", "dHJhY2U=": "Apk="}, null, "cP8="])
    );
    assert_eq!(
        json!([lines[1]["key"], lines[1]["key_base64"]]),
        json!(["no base64!", null])
    );
    assert_eq!(run(&server, "read t --key k\u{fffd}").stdout, "");
    assert_eq!(run(&server, "read t --key a/8=").stdout, "v\n");
}

#[test]
fn a_float_that_is_not_finite_has_no_quotes_in_a_template() {
    let server = broker([Publication::single(r#"{"a":NaN,"b":-Infinity,"c":1.5}"#)]);
    assert_eq!(
        run(&server, "read t --format {value.a}|{value.b}|{value.c}").stdout,
        "NaN|-Infinity|1.5"
    );
}
