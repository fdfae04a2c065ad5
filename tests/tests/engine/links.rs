//! Attaching to brokers that are slow, out of reach, or that take nothing in.

use pulsar_core::{SchemaInfo, SchemaKind};

use crate::support::*;

fn sticky() -> Subscription {
    subscription(SubscriptionType::KeyShared).hash_range(0..=u16::MAX)
}

#[test]
fn a_first_subscribe_does_not_fail_against_its_own_abandoned_attempt() {
    let cases = [
        (exclusive(), ServerError::ConsumerBusy),
        (sticky(), ServerError::ConsumerAssignError),
    ];
    for (subscription, refusal) in cases {
        for abandonment in each([Fault::Ignore, Fault::Cut]) {
            let mut pair = Pair::default();
            pair.publish(TOPIC, ["a"]);
            pair.cluster.inject(Request::Subscribe, abandonment);
            pair.cluster
                .inject_times(Request::Subscribe, Fault::Fail(refusal), 2);
            let consumer = pair.subscribe(subscription.clone().subscribe_timeout(seconds(100)));
            assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
        }
    }
}

#[test]
fn a_place_that_stays_taken_after_an_abandoned_attempt_is_reported_as_that() {
    for timeout in each([seconds(60), seconds(100_000)]) {
        let (mut pair, _) = consuming(exclusive(), []);
        pair.cluster.inject(Request::Subscribe, Fault::Ignore);
        let error = pair
            .try_subscribe(exclusive().subscribe_timeout(timeout))
            .unwrap_err();
        assert_eq!(error.code(), ErrorCode::ConsumerBusy);
        assert!(pair.cluster.now() < seconds(300));
    }
}

#[test]
fn a_topic_that_is_handed_over_is_looked_up_under_the_listener() {
    let mut pair = Pair::with_client(Model::with_brokers(2), |config| config.listener("outside"));
    pair.cluster
        .advertise_listener(0, "outside", "broker-0:6650");
    pair.cluster
        .advertise_listener(1, "outside", "gate-1:16650");
    pair.cluster.create_topic(TOPIC);
    pair.cluster.move_topic(TOPIC, 0);
    let consumer = pair.subscribe(shared());
    pair.cluster.transfer(TOPIC, 1);
    pair.publish(TOPIC, ["a"]);
    assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
    assert!(
        pair.dialled
            .iter()
            .all(|address| address.host() != "broker-1"),
        "{:?}",
        pair.dialled
    );
}

#[test]
fn a_topic_that_keeps_moving_on_leaves_few_connections_open() {
    let brokers = 200;
    let mut most = 0;
    let mut pair = Pair::new(Model::with_brokers(brokers));
    pair.subscribe(shared());
    for broker in 0..brokers {
        pair.cluster.transfer(TOPIC, broker);
        pair.flush();
        most = most.max(pair.cluster.connections().len());
    }
    assert!(
        pair.dialled.len() >= brokers && most <= 66,
        "{most} of {}",
        pair.dialled.len()
    );
}

#[test]
fn a_peer_that_writes_and_never_reads_is_given_up() {
    let mut pair = Pair::new(Model {
        keep_alive: None,
        ..Model::default()
    });
    let consumer = pair.subscribe(shared());
    pair.hold_writes = true;
    for _ in 0..61 {
        pair.send_raw(&pulsar_testkit::command_frame(wire::Ping {}));
        pair.wait(seconds(1));
    }
    assert_notice(&mut pair, consumer, "it took nothing that was sent");
}

#[test]
fn challenges_are_not_answered_faster_than_the_answers_are_taken() {
    let mut pair = Pair::with_client(Model::default(), |config| config.authenticate(true));
    pair.credentials = Ok(pulsar_core::Credentials::token("secret"));
    pair.subscribe(shared());
    pair.challenges.clear();
    for hold_writes in [true, false] {
        pair.hold_writes = hold_writes;
        pair.flush();
        for _ in 0..10 {
            pair.send_raw(&pulsar_testkit::command_frame(
                wire::AuthChallenge::default(),
            ));
        }
    }
    assert_eq!(pair.challenges.len(), 1 + 10);
}

#[test]
fn the_timeout_of_a_first_subscribe_counts_from_its_last_progress() {
    let mut pair = Pair::default();
    for number in 0..1000 {
        pair.cluster.create_topic(&format!("cold-{number}"));
    }
    pair.cluster.inject_times(
        Request::Subscribe,
        Fault::DelayReply(seconds(4)),
        usize::MAX,
    );
    let consumer = pair.subscribe(
        Subscription::shared(NAME)
            .pattern("cold-.*")
            .subscribe_timeout(seconds(10)),
    );
    assert_eq!(pair.engine.status(consumer).partitions.len(), 1000);
    // A hundred at a time.
    assert_eq!(pair.cluster.now(), seconds(40));
}

#[test]
fn a_first_subscribe_whose_progress_has_stopped_ends() {
    let mut pair = Pair::default();
    pair.cluster.set_partitions(TOPIC, 3);
    pair.cluster
        .inject(Request::Subscribe, Fault::DelayReply(seconds(8)));
    pair.cluster
        .inject(Request::Subscribe, Fault::DelayReply(seconds(16)));
    pair.cluster.inject(Request::Subscribe, Fault::Ignore);
    let error = pair
        .try_subscribe(shared().subscribe_timeout(seconds(10)))
        .unwrap_err();
    assert_error(&error, ErrorCode::Timeout, "gave up subscribing");
    assert_eq!(pair.cluster.now(), seconds(26));
}

#[test]
fn a_consumer_with_no_schema_does_not_keep_an_empty_topic_from_getting_one() {
    for protocol_version in each([20, 21]) {
        let mut pair = Pair::new(Model {
            protocol_version,
            ..Model::default()
        });
        pair.cluster.create_topic(TOPIC);
        pair.subscribe(reader());
        let application =
            pair.try_subscribe(shared().schema(SchemaInfo::new(SchemaKind::Avro, "{}")));
        let knows_auto_consume = protocol_version >= 21;
        assert_eq!(application.is_ok(), knows_auto_consume);
        assert_eq!(
            received!(pair, Subscribe)[0].schema.is_some(),
            knows_auto_consume
        );
    }
}
