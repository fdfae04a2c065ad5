//! `pulsarcat read` prints the values that a Java producer wrote, for each kind of schema.

use pulsar_tests::live::{Broker, Client, Pulsarcat, scratch_file, topic};
use serde_json::{Value, json};

fn write(topic: &str, schema: Value, values: &[Value]) {
    let messages: Vec<Value> = values.iter().map(|value| json!({"value": value})).collect();
    Client::Java.produce(
        Broker::full(),
        topic,
        json!({"schema": schema, "messages": messages}),
    );
}

fn read(topic: &str, options: &[&str]) -> Vec<Value> {
    let lines = Pulsarcat::new("read", Broker::full().url())
        .args([topic, "-o", "json"])
        .args(options)
        .run()
        .json();
    lines
        .into_iter()
        .map(|mut line| line["value"].take())
        .collect()
}

fn record(fields: Value) -> Value {
    json!({"type": "record", "name": "Order", "fields": fields})
}

#[test]
fn each_kind_of_schema() {
    let simple = record(json!([{"name": "id", "type": "long"}]));
    let rich = record(json!([
        {"name": "note", "type": ["null", "string"]},
        {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
        {"name": "lines", "type": {"type": "map", "values": {"type": "record", "name": "Line", "fields": [{"name": "n", "type": "int"}]}}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}},
    ]));
    let pair = |encoding| json!({"type": "KEY_VALUE", "encoding": encoding, "key": {"type": "INT32"}, "value": {"type": "AVRO", "definition": simple}});
    let same = |schema: Value, value: Value| (schema, value.clone(), value);
    let plain = |kind: &str, value: Value| same(json!({"type": kind}), value);
    let millis = |kind: &str| {
        (
            json!({"type": kind}),
            json!(1_709_210_096_789u64),
            json!("2024-02-29T12:34:56.789Z"),
        )
    };
    let cases = [
        plain("STRING", json!("Grüße")),
        plain("BOOLEAN", json!(true)),
        plain("INT8", json!(-8)),
        plain("INT16", json!(-1600)),
        plain("INT32", json!(320_000)),
        plain("INT64", json!(i64::MIN)),
        plain("FLOAT", json!(1.5)),
        plain("DOUBLE", json!(-0.1)),
        millis("DATE"),
        millis("TIME"),
        millis("TIMESTAMP"),
        plain("INSTANT", json!("2024-02-29T12:34:56.123456789Z")),
        plain("LOCAL_DATE", json!("2024-02-29")),
        plain("LOCAL_TIME", json!("12:34:56")),
        plain("LOCAL_DATE_TIME", json!("2024-02-29T12:34:56")),
        same(
            json!({"type": "JSON", "definition": simple}),
            json!({"id": 7}),
        ),
        same(pair("INLINE"), json!({"key": 1, "value": {"id": 7}})),
        same(pair("SEPARATED"), json!({"key": 1, "value": {"id": 7}})),
        (
            json!({"type": "AVRO", "definition": rich}),
            json!({"note": {"string": "hi"}, "state": "PAID", "lines": {"tea": {"n": 2}}, "at": 1_709_210_096_789u64, "price": "\u{7}\u{c6}"}),
            json!({"note": "hi", "state": "PAID", "lines": {"tea": {"n": 2}}, "at": "2024-02-29T12:34:56.789Z", "price": "19.90"}),
        ),
    ];
    for (schema, written, expected) in cases {
        let topic = topic("typed");
        write(&topic, schema.clone(), &[written]);
        assert_eq!(read(&topic, &[]), [expected], "{schema}");
    }
    let topic = topic("native");
    write(
        &topic,
        json!({"type": "PROTOBUF_NATIVE"}),
        &[json!("Order")],
    );
    let value = read(&topic, &[]).remove(0);
    assert_eq!(
        (&value["name"], &value["oneofs"]),
        (&json!("Order"), &json!(["choice"]))
    );
}

#[test]
fn three_versions_of_an_avro_schema_and_messages_with_none() {
    let (id, note) = (
        json!({"name": "id", "type": "int"}),
        json!({"name": "note", "type": "string", "default": "-"}),
    );
    let versions = [
        json!([id]),
        json!([id, note]),
        json!([id, note, {"name": "paid", "type": "boolean", "default": false}]),
    ]
    .map(record);
    let values = [
        json!({"id": 1}),
        json!({"id": 2, "note": "b"}),
        json!({"id": 3, "note": "c", "paid": true}),
    ];
    let topic = topic("evolved");
    for (definition, value) in versions.iter().zip(&values) {
        write(
            &topic,
            json!({"type": "AVRO", "definition": definition}),
            std::slice::from_ref(value),
        );
    }
    write(&topic, json!({"type": "BYTES"}), &[json!("no schema")]);
    assert_eq!(
        read(&topic, &[]),
        [&values[..], &[json!("no schema")]].concat()
    );

    let file = scratch_file("reader", "avsc");
    std::fs::write(&file, versions[2].to_string()).unwrap();
    let evolved = read(&topic, &["--schema", file.to_str().unwrap(), "-n", "2"]);
    assert_eq!(
        evolved,
        [
            json!({"id": 1, "note": "-", "paid": false}),
            json!({"id": 2, "note": "b", "paid": false})
        ]
    );

    std::fs::write(
        &file,
        record(json!([{"name": "id", "type": "string"}])).to_string(),
    )
    .unwrap();
    let with_schema = |command, options: &[&str]| {
        Pulsarcat::new(command, Broker::full().url())
            .args([&topic, "--schema", file.to_str().unwrap()])
            .args(options)
            .run()
    };
    let mismatched = with_schema("read", &[]);
    assert!(
        mismatched.status == Some(3) && mismatched.stderr.contains("`id`"),
        "{mismatched:?}"
    );
    let refused = with_schema("consume", &["-s", "s", "--declare-schema"]);
    assert!(
        refused.stderr.starts_with("error[incompatible_schema]"),
        "{refused:?}"
    );
}
