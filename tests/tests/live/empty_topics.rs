//! A consumer that declares no schema changes nothing for those that do.

use pulsar_io_mio::{SchemaInfo, SchemaKind, SubscriptionType};
use pulsar_tests::live::{Broker, Client, Pulsarcat, Running, eventually, numbered, unique};
use serde_json::{Value, json};

use crate::support::{from_earliest, next, numbers, subscribe};

fn topic_with_validation(broker: &Broker, is_enforced: bool) -> String {
    let namespace = format!("public/{}", unique("schemas"));
    broker
        .admin()
        .call("PUT", &format!("namespaces/{namespace}"), Value::Null);
    broker.admin().call(
        "POST",
        &format!("namespaces/{namespace}/schemaValidationEnforced"),
        json!(is_enforced),
    );
    let topic = format!("persistent://{namespace}/t");
    broker.admin().create(&topic);
    topic
}

fn follow(broker: &Broker, topic: &str) -> Running {
    let follower = Pulsarcat::new("read", broker.url())
        .args([topic, "-f", "-o", "json"])
        .spawn();
    eventually("the number of readers", 1, || {
        broker.admin().subscriptions(topic).len()
    });
    broker
        .admin()
        .await_consumer(topic, &broker.admin().subscriptions(topic)[0]);
    follower
}

#[test]
fn a_follower_does_not_lock_out_a_later_avro_application() {
    let broker = Broker::full();
    for is_enforced in [false, true] {
        let topic = topic_with_validation(broker, is_enforced);
        let follower = follow(broker, &topic);
        let definition =
            json!({"type": "record", "name": "Order", "fields": [{"name": "id", "type": "int"}]});
        let schema = SchemaInfo::new(SchemaKind::Avro, definition.to_string());
        let mut application = subscribe(
            broker,
            from_earliest(SubscriptionType::Shared, &topic).schema(schema),
        );
        let schema = json!({"type": "AVRO", "definition": definition});
        Client::Java.produce(
            broker,
            &topic,
            json!({"schema": schema, "messages": [{"value": {"id": 3}}]}),
        );
        assert_eq!(next(&mut application).payload(), [6]);
        assert_eq!(follower.next_json()["value"], json!({"id": 3}));

        let later = Pulsarcat::new("read", broker.url())
            .args([&topic, "-o", "json"])
            .run()
            .json();
        assert_eq!(later[0]["value"], json!({"id": 3}));
    }
}

#[test]
fn a_follower_gives_a_topic_no_schema() {
    let broker = Broker::full();
    for is_enforced in [false, true] {
        let topic = topic_with_validation(broker, is_enforced);
        let follower = follow(broker, &topic);
        Client::Java.produce(broker, &topic, json!({"messages": numbered(0..1)}));
        assert_eq!(numbers(&[follower.next_json()]), [0]);
        let later = Pulsarcat::new("read", broker.url())
            .args([&topic, "-o", "json"])
            .run()
            .json();
        assert_eq!(numbers(&later), [0]);
        let path = format!(
            "schemas/{}/schema",
            topic.trim_start_matches("persistent://")
        );
        assert_eq!(
            broker
                .admin()
                .try_call("GET", &path, Value::Null)
                .unwrap_err()
                .0,
            404
        );
    }
}
