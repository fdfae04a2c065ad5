//! Dead letters that a broker's policies or permissions get in the way of.

use std::time::Duration;

use pulsar_io_mio::{
    ClientOptions, Config, Consumer, DeadLetter, ErrorCode, SubscriptionType, Token,
};
use pulsar_tests::live::{Broker, Client, eventually, numbered, topic, unique};
use serde_json::{Value, json};

use crate::support::{from_earliest, next};

fn subscribe_as(role: &str, topic: &str, policy: DeadLetter) -> Consumer {
    let broker = Broker::secured();
    let token = Token::new(broker.secrets().token(role, None));
    let options = ClientOptions::new(Config::new(broker.url()).unwrap()).authenticator(token);
    let subscription = from_earliest(SubscriptionType::Shared, topic).nack_delay(Duration::ZERO);
    pulsar_io_mio::Client::connect(options)
        .unwrap()
        .subscribe(subscription.dead_letter(policy))
        .unwrap()
}

fn moving_to(dead: &str) -> DeadLetter {
    DeadLetter::max_deliveries(1).topic(dead)
}

/// Fails the next messages, and gives what the confirmation says.
fn fail(consumer: &mut Consumer, count: usize) -> Result<(), String> {
    let messages = Vec::from_iter((0..count).map(|_| next(consumer)));
    messages.iter().for_each(|message| consumer.nack(message));
    consumer.confirm_acks().map_err(|error| {
        assert_eq!(error.code(), ErrorCode::AcksUnconfirmed);
        error.to_string()
    })
}

/// A message that could not move is tried again when the application next asks for one.
fn await_moved(consumer: &mut Consumer, count: u64) {
    eventually("the number of dead letters", count, || {
        assert!(consumer.try_recv().unwrap().is_none());
        consumer.status().counters.dead_letters
    });
    consumer.confirm_acks().unwrap();
}

fn new_namespace() -> String {
    let namespace = format!("public/{}", unique("letters"));
    Broker::secured()
        .admin()
        .call("PUT", &format!("namespaces/{namespace}"), Value::Null);
    namespace
}

#[test]
fn a_letter_over_the_topics_size_limit_fails_alone() {
    let (broker, source, dead) = (Broker::secured(), topic("failing"), topic("dead"));
    let (admin, limit) = (broker.admin(), format!("{dead}/maxMessageSize"));
    admin.create(&dead);
    admin.call("POST", &limit, json!(2000));
    eventually("the size limit", json!(2000), || {
        admin.call("GET", &limit, Value::Null)
    });
    let messages = json!([{"value": "a"}, {"value": "x".repeat(5000)}, {"value": "b"}]);
    Client::Java.produce(broker, &source, json!({"messages": messages}));
    let mut consumer = subscribe_as("admin", &source, moving_to(&dead));
    let refusal = fail(&mut consumer, 3).unwrap_err();
    assert!(refusal.contains("NotAllowedError"), "{refusal}");
    assert_eq!(
        (admin.backlog(&source, "s"), admin.backlog(&dead, "s")),
        (1, 2)
    );
    admin.call("DELETE", &limit, Value::Null);
    await_moved(&mut consumer, 3);
    assert_eq!(
        (admin.backlog(&source, "s"), admin.backlog(&dead, "s")),
        (0, 3)
    );
}

#[test]
fn a_letter_waits_for_a_namespace_that_is_full_and_then_gets_its_subscription() {
    let (broker, namespace) = (Broker::secured(), new_namespace());
    let [source, dead] = ["failing", "dead"].map(|name| format!("persistent://{namespace}/{name}"));
    let (admin, limit) = (
        broker.admin(),
        format!("namespaces/{namespace}/maxTopicsPerNamespace"),
    );
    Client::Java.produce(broker, &source, json!({"messages": numbered(0..1)}));
    let mut consumer = subscribe_as("admin", &source, moving_to(&dead));
    admin.call("POST", &limit, json!(1));
    let refusal = fail(&mut consumer, 1).unwrap_err();
    assert!(refusal.contains("maximum number of topics"), "{refusal}");
    admin.call("DELETE", &limit, Value::Null);
    await_moved(&mut consumer, 1);
    assert_eq!(
        (admin.backlog(&source, "s"), admin.backlog(&dead, "s")),
        (0, 1)
    );
}

#[test]
fn a_letter_waits_for_a_subscription_that_the_broker_may_not_create() {
    let (broker, source, namespace) = (Broker::secured(), topic("failing"), new_namespace());
    let (admin, dead) = (broker.admin(), format!("persistent://{namespace}/dead"));
    let forbidden = json!({"allowAutoSubscriptionCreation": false});
    admin.call(
        "POST",
        &format!("namespaces/{namespace}/autoSubscriptionCreation"),
        forbidden,
    );
    Client::Java.produce(broker, &source, json!({"messages": numbered(0..1)}));
    let mut consumer = subscribe_as("admin", &source, moving_to(&dead));
    let refusal = fail(&mut consumer, 1).unwrap_err();
    assert!(
        refusal.contains("its subscription s, create them"),
        "{refusal}"
    );
    admin.subscribe(&dead, "s");
    await_moved(&mut consumer, 1);
    assert_eq!(
        (admin.backlog(&source, "s"), admin.backlog(&dead, "s")),
        (0, 1)
    );
}

#[test]
fn a_role_that_may_only_produce_is_told_what_to_grant_or_to_turn_off() {
    let (broker, source, dead, role) = (
        Broker::secured(),
        topic("failing"),
        topic("dead"),
        unique("role"),
    );
    let admin = broker.admin();
    Client::Java.produce(broker, &source, json!({"messages": numbered(0..1)}));
    admin.create(&dead);
    // The broker refuses the role even a subscription that exists, and so does not show that it does.
    admin.subscribe(&dead, "s");
    admin.call(
        "POST",
        &format!("{source}/permissions/{role}"),
        json!(["consume"]),
    );
    admin.call(
        "POST",
        &format!("{dead}/permissions/{role}"),
        json!(["produce"]),
    );
    let refusal = fail(&mut subscribe_as(&role, &source, moving_to(&dead)), 1).unwrap_err();
    assert!(
        refusal.contains("grant the role both produce and consume"),
        "{refusal}"
    );
    assert_eq!(
        (admin.backlog(&source, "s"), admin.backlog(&dead, "s")),
        (1, 0)
    );
    fail(
        &mut subscribe_as(&role, &source, moving_to(&dead).create_subscription(false)),
        1,
    )
    .unwrap();
    assert_eq!(
        (admin.backlog(&source, "s"), admin.backlog(&dead, "s")),
        (0, 1)
    );
}
