//! What connectors and each client write in a way of their own.

use pulsar_tests::live::{Broker, Client, JavaConsumer, Pulsarcat, scratch_file, topic, unique};
use serde_json::{Value, json};

fn values(lines: Vec<Value>) -> Vec<Value> {
    lines
        .into_iter()
        .map(|mut line| line["value"].take())
        .collect()
}

fn read(topic: &str, options: &[&str]) -> Vec<Value> {
    values(
        Pulsarcat::new("read", Broker::full().url())
            .args([topic, "-o", "json"])
            .args(options)
            .run()
            .json(),
    )
}

/// Saves what the admin API answers about a topic's schema. `what` is `schema`, or `schemas` for all versions.
fn saved_schema(topic: &str, what: &str) -> String {
    let path = format!(
        "schemas/{}/{what}",
        topic.trim_start_matches("persistent://")
    );
    let file = scratch_file("schema", "json");
    std::fs::write(
        &file,
        Broker::full()
            .admin()
            .call("GET", &path, Value::Null)
            .to_string(),
    )
    .unwrap();
    file.to_str().unwrap().to_owned()
}

#[track_caller]
fn assert_read_alone_and_by_own_schema(topic: &str, expected: &[Value]) {
    assert_eq!(read(topic, &[]), expected);
    for what in ["schema", "schemas"] {
        assert_eq!(
            read(topic, &["--schema", &saved_schema(topic, what)]),
            expected,
            "by its {what}"
        );
    }
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn part() -> Value {
    let tags = json!({"name": "tags", "type": {"type": "array", "items": "string"}});
    record(
        "Part",
        json!([{"name": "name", "type": "string"}, {"name": "n", "type": "int"}, tags]),
    )
}

#[test]
fn a_debezium_topic_gives_the_values_of_javas_generic_consumer() {
    let id = json!({"name": "id", "type": "int"});
    let key = record("Key", json!([id]));
    let row = record("Value", json!([id, {"name": "name", "type": "string"}]));
    let envelope = record(
        "Envelope",
        json!([
            {"name": "before", "type": ["null", row], "default": null},
            {"name": "after", "type": ["null", "Value"], "default": null},
            {"name": "op", "type": "string"},
            {"name": "ts_ms", "type": {"type": "long", "connect.name": "io.debezium.time.Timestamp"}},
        ]),
    );
    let changes = |row: &dyn Fn(&str) -> Value| {
        let change = |before: Value, after: Value, op: &str| json!({"key": {"id": 1}, "value": {"before": before, "after": after, "op": op, "ts_ms": 5}});
        vec![
            change(Value::Null, row("bolt"), "c"),
            change(row("bolt"), row("nut"), "u"),
            change(row("nut"), Value::Null, "d"),
            json!({"key": {"id": 1}, "value": null}),
        ]
    };
    let expected = changes(&|name| json!({"id": 1, "name": name}));
    let in_avros_json = changes(&|name| json!({"Value": {"id": 1, "name": name}}));
    for (converter, written) in [
        ("CONNECT_AVRO", &in_avros_json),
        ("CONNECT_JSON", &expected),
    ] {
        let half = |definition| json!({"type": converter, "definition": definition});
        let schema = json!({"type": "KEY_VALUE", "encoding": "SEPARATED", "key": half(&key), "value": half(&envelope)});
        let messages: Vec<Value> = written.iter().map(|pair| json!({"value": pair})).collect();
        let topic = topic("debezium");
        Client::Java.produce(
            Broker::full(),
            &topic,
            json!({"schema": schema, "messages": messages}),
        );

        let javas = values(
            JavaConsumer::subscribe(Broker::full(), &[&topic], json!({"decode": true})).lines(4),
        );
        assert_eq!(javas, expected, "{converter}");
        assert_read_alone_and_by_own_schema(&topic, &javas);
    }
}

#[test]
fn a_definition_with_comments_and_a_pair_with_a_primitive_key() {
    let bolt = json!({"name": "bolt", "n": 3, "tags": []});
    let commented = json!({"type": "CONNECT_AVRO", "definition": format!("/* Licensed */ // parts\n{}", part())});
    let avro = json!({"type": "AVRO", "definition": part()});
    let pair = json!({"type": "KEY_VALUE", "key": {"type": "INT32"}, "value": avro});
    for (schema, value) in [
        (commented, bolt.clone()),
        (pair, json!({"key": 7, "value": bolt})),
    ] {
        let topic = topic("defined");
        Client::Java.produce(
            Broker::full(),
            &topic,
            json!({"schema": schema, "messages": [{"value": value}]}),
        );
        assert_read_alone_and_by_own_schema(&topic, &[value]);
    }
}

#[test]
fn javas_classes_and_protobuf() {
    let event = json!({"at": 1_709_210_096_789u64, "details": {"n": 3}, "tags": ["a", null], "ratio": "NaN", "order_id": 7});
    let protobuf = json!({"name": "bolt", "fields": [], "oneofs": ["choice"], "options": []});
    for (kind, written, expected) in [
        ("POJO", json!(7), event),
        ("PROTOBUF", json!("bolt"), protobuf),
    ] {
        let topic = topic("java");
        let request = json!({"schema": {"type": kind}, "messages": [{"value": written}]});
        Client::Java.produce(Broker::full(), &topic, request);
        assert_read_alone_and_by_own_schema(&topic, &[expected]);
    }
}

#[test]
fn pythons_records_and_deletes() {
    let topic = topic("python");
    let messages = json!([
        {"key": "a", "value": {"v": "nan", "level": "HIGH", "count": 1u64 << 40}},
        {"key": "a", "value": {"v": "-inf", "site": "Zoë"}},
        {"key": "a"},
    ]);
    Client::Python.produce(Broker::full(), &topic, json!({"messages": messages}));
    let expected = [
        json!({"v": "NaN", "level": 2, "count": 1u64 << 40, "site": null}),
        json!({"v": "-Infinity", "level": null, "count": null, "site": "Zoë"}),
        Value::Null,
    ];
    assert_read_alone_and_by_own_schema(&topic, &expected);
}

#[test]
fn gos_records_and_integers() {
    let write = |schema: Value, value: &Value| {
        let topic = topic("go");
        let request = json!({"schema": schema, "batch": 1, "messages": [{"value": value}]});
        Client::Go.produce(Broker::full(), &topic, request);
        topic
    };
    for (kind, tags) in [("JSON", Value::Null), ("AVRO", json!(["a", "b"]))] {
        let bolt = json!({"name": "bolt", "n": 3, "tags": tags});
        let topic = write(json!({"type": kind, "definition": part()}), &bolt);
        assert_read_alone_and_by_own_schema(&topic, &[bolt]);
    }
    let topic = write(json!({"type": "INT32"}), &json!(7));
    assert_eq!(read(&topic, &["--little-endian"]), [json!(7)]);
}

#[test]
fn gos_unbatched_message_is_dead_lettered_where_schemas_are_enforced() {
    let broker = Broker::full();
    let namespace = format!("public/{}", unique("enforced"));
    broker
        .admin()
        .call("PUT", &format!("namespaces/{namespace}"), json!({}));
    broker.admin().call(
        "POST",
        &format!("namespaces/{namespace}/schemaValidationEnforced"),
        json!(true),
    );
    let topic = format!("persistent://{namespace}/parts");
    let letters = format!("{topic}-s-DLQ");
    let bolt = json!({"name": "bolt", "n": 3, "tags": ["a"]});
    let schema = json!({"type": "AVRO", "definition": part()});
    // Only a topic that has a schema refuses a producer with none.
    Client::Java.produce(broker, &letters, json!({"schema": schema, "messages": []}));
    Client::Go.produce(
        broker,
        &topic,
        json!({"schema": schema, "messages": [{"value": bolt}]}),
    );
    assert_eq!(
        JavaConsumer::read(broker, &[&topic], 1)[0].get("schema_version"),
        None
    );
    assert_eq!(
        read(&topic, &["--schema", &saved_schema(&topic, "schema")]),
        std::slice::from_ref(&bolt)
    );

    let options = [
        &topic,
        "-s",
        "s",
        "--from",
        "earliest",
        "-e",
        "--max-deliveries",
        "1",
        "--",
        "false",
    ];
    let outcome = Pulsarcat::new("run", broker.url()).args(options).run();
    assert_eq!(outcome.status, Some(3), "{outcome:?}");
    broker.admin().await_backlog(&topic, "s", 0);
    assert_eq!(
        values(JavaConsumer::subscribe(broker, &[&letters], json!({"decode": true})).lines(1)),
        [bolt]
    );
}
