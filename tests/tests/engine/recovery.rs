//! Every way of losing an attachment leads back to receiving, with nothing lost.

use pulsar_testkit::Cluster;

use crate::support::*;

const OUTAGES: [fn(&mut Cluster); 7] = [
    Cluster::cut_all,
    |cluster| cluster.unload(TOPIC),
    |cluster| cluster.move_topic(TOPIC, 1),
    |cluster| cluster.transfer(TOPIC, 1),
    |cluster| (0..2).for_each(|broker| cluster.restart_broker(broker)),
    |cluster| cluster.stop_broker(1),
    |cluster| {
        cluster
            .connections()
            .into_iter()
            .for_each(|connection| cluster.silence(connection))
    },
];

#[test]
fn after_any_outage_each_message_of_each_partition_comes_once() {
    for (kind, outage) in each(
        TYPES
            .into_iter()
            .flat_map(|kind| (0..OUTAGES.len()).map(move |at| (kind, at))),
    ) {
        let mut pair = Pair::new(Model::with_brokers(2));
        let partitions = pair.cluster.set_partitions(TOPIC, 3);
        pair.publish(&partitions[0], numbers(100..120));
        for at in (120..140).step_by(4) {
            pair.cluster.publish(&partitions[1], batch(at..at + 4));
        }
        for text in numbers(140..160) {
            pair.cluster
                .publish(&partitions[2], Publication::chunked(text, 1));
        }
        let consumer = pair.subscribe(subscription(kind));
        let early: Vec<Message> = (0..20).map(|_| pair.recv(consumer)).collect();
        pair.ack_all(early.iter().step_by(2));
        OUTAGES[outage](&mut pair.cluster);
        assert_eq!(
            sorted([texts(&early), pair.consume(consumer, seconds(200))].concat()),
            numbers(100..160)
        );
        pair.ack_all(&early);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_close_by_the_broker_on_a_live_socket_is_reported_and_granted_afresh() {
    let (mut pair, consumer) = consuming(shared().queue_size(10), []);
    pair.notices(consumer);
    pair.cluster.unload(TOPIC);
    pair.wait(seconds(1));
    let notices = pair.notices(consumer);
    assert!(
        matches!(
            notices[..],
            [
                Notice::Detached { .. },
                Notice::Attached { again: true, .. }
            ]
        ),
        "{notices:?}"
    );
    assert_eq!(
        (
            pair.cluster.consumers(TOPIC, NAME)[0].permits,
            pair.dialled.len()
        ),
        (10, 1)
    );
    assert_eq!(pair.engine.status(consumer).counters.reconnects, 1);
}

#[test]
fn a_broker_named_in_the_close_is_used_with_no_lookup_or_delay() {
    let mut pair = Pair::new(Model::with_brokers(2));
    let consumer = pair.subscribe(shared());
    let lookups = pair.cluster.count(Request::Lookup);
    pair.cluster.transfer(TOPIC, 1 - pair.cluster.owner(TOPIC));
    pair.publish(TOPIC, ["a"]);
    assert_eq!(
        (
            texts(&pair.take(consumer)),
            pair.cluster.count(Request::Lookup)
        ),
        (vec!["a".into()], lookups)
    );
}

#[test]
fn each_fault_of_each_step_of_attaching_is_outlasted() {
    let faults = [
        Fault::Fail(ServerError::ServiceNotReady),
        Fault::Ignore,
        Fault::DropReply,
        Fault::Cut,
    ];
    let requests = [Request::Connect, Request::Lookup, Request::Subscribe];
    for (request, fault) in each(
        requests
            .into_iter()
            .flat_map(|request| faults.map(|fault| (request, fault))),
    ) {
        let (mut pair, consumer) = consuming(exclusive(), singles(0..3));
        pair.cluster.inject_times(request, fault, 3);
        pair.cluster.cut_all();
        assert_eq!(pair.consume(consumer, seconds(200)), numbers(0..3));
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn attempts_back_off_with_jitter_and_an_outage_is_reported_once() {
    let (mut pair, consumer) = consuming(shared(), []);
    pair.cluster.inject_times(
        Request::Subscribe,
        Fault::Fail(ServerError::ServiceNotReady),
        usize::MAX,
    );
    pair.notices(consumer);
    pair.cluster.unload(TOPIC);
    pair.wait(seconds(200));
    let attempts = pair
        .cluster
        .commands()
        .iter()
        .filter(|it| matches!(it.command, Command::Subscribe(_)));
    let times: Vec<_> = attempts.map(|attempt| attempt.at).collect();
    let pauses: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    for (failures, pause) in (0..).zip(&pauses) {
        let full = Backoff::doubling(millis(100), seconds(10)).delay(failures);
        assert!((full * 4 / 5..=full).contains(pause), "{pauses:?}");
    }
    assert_ne!(pauses[10], pauses[11]);
    assert_eq!(pair.notices(consumer).len(), 1);
}

#[test]
fn a_partition_that_is_refused_stays_wanted_and_says_why() {
    let mut pair = Pair::default();
    let partitions = pair.cluster.set_partitions(TOPIC, 2);
    let consumer = pair.subscribe(shared());
    pair.cluster.inject_times(
        Request::Subscribe,
        Fault::Fail(ServerError::AuthorizationError),
        usize::MAX,
    );
    pair.cluster.unload(&partitions[1]);
    partitions
        .iter()
        .zip(["a", "b"])
        .for_each(|(partition, text)| _ = pair.publish(partition, [text]));
    assert_eq!(pair.consume(consumer, seconds(3600)), ["a"]);
    assert_eq!(
        states(&pair, consumer),
        [PartitionState::Receiving, PartitionState::Attaching]
    );
    let cause = pair.engine.status(consumer).partitions[1]
        .last_error
        .clone();
    assert_eq!(cause.unwrap().code(), ErrorCode::Authorization);
    pair.cluster.heal();
    assert_eq!(pair.consume(consumer, seconds(10)), ["b"]);
}

#[test]
fn a_durable_subscription_trusts_the_brokers_cursor() {
    let (mut pair, consumer) = consuming(exclusive(), singles(0..20));
    let held: Vec<Message> = (0..5).map(|_| pair.recv(consumer)).collect();
    pair.cluster.cut_all();
    pair.wait(seconds(1));
    assert_eq!(texts(&[held, pair.take(consumer)].concat()), numbers(0..20));
    pair.wait(seconds(300));
    assert_eq!(
        (
            received!(pair, Subscribe)[1].start_message_id.as_ref(),
            pair.cluster.acks()
        ),
        (None, &[][..])
    );
}

#[test]
fn a_non_durable_subscription_never_resumes_past_an_unacknowledged_message() {
    for (kind, outage) in each(TYPES.into_iter().flat_map(|kind| [(kind, 0), (kind, 1)])) {
        let (mut pair, consumer) = consuming(subscription(kind).durable(false), singles(0..5));
        let held = pair.take(consumer);
        pair.engine.ack(&held[4]);
        pair.wait(seconds(1));
        OUTAGES[outage](&mut pair.cluster);
        held[..4].iter().for_each(|message| pair.nack(message));
        assert_eq!(sorted(pair.consume(consumer, seconds(100))), numbers(0..4));
    }
}

#[test]
fn a_migrated_topic_is_followed_and_its_old_tokens_are_void() {
    let mut pair = Pair::new(Model::with_brokers(2));
    pair.publish(TOPIC, ["a"]);
    pair.cluster.move_topic(TOPIC, 0);
    let consumer = pair.subscribe(shared());
    let old = pair.recv(consumer);
    pair.cluster.migrate(TOPIC, 1);
    pair.wait(seconds(1));
    pair.engine.ack(&old);
    pair.wait(seconds(1));
    assert_eq!(pair.cluster.acks(), []);
    assert_eq!(
        pair.engine.status(consumer).partitions[0]
            .broker
            .as_ref()
            .unwrap()
            .host(),
        "broker-1"
    );
    assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
}

#[test]
fn the_stream_ends_when_every_partition_is_terminated_and_acknowledged() {
    for kind in each(TYPES) {
        let mut pair = Pair::default();
        let partitions = pair.cluster.set_partitions(TOPIC, 2);
        let consumer = pair.subscribe(subscription(kind));
        pair.publish(&partitions[0], ["a"]);
        pair.cluster.terminate(&partitions[0]);
        assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
        assert_notice(&mut pair, consumer, "is terminated");
        assert_eq!(
            states(&pair, consumer),
            [PartitionState::AtEnd, PartitionState::Receiving]
        );
        pair.publish(&partitions[1], ["b"]);
        pair.cluster.terminate(TOPIC);
        let last = pair.recv(consumer);
        pair.nack(&last);
        assert_eq!(pair.read_to_end(consumer), ["b"]);
    }
}

#[test]
fn deleting_the_only_topic_is_fatal_and_does_not_create_it_again() {
    for partitions in each([0, 3]) {
        let mut pair = Pair::new(Model {
            auto_create_partitions: partitions,
            ..Model::default()
        });
        let consumer = pair.subscribe(shared());
        pair.cluster.delete_topic(TOPIC);
        let error = pair.recv_error(consumer);
        assert_error(&error, ErrorCode::TopicNotFound, "was deleted");
        assert!(error.is_fatal() && pair.next(consumer).is_none());
        assert_eq!(pair.cluster.topics(), NOTHING);
    }
}

#[test]
fn a_listed_topic_may_be_deleted_and_made_again_while_the_others_go_on() {
    let (mut pair, consumer) = consuming(shared().topic("other"), []);
    pair.cluster.delete_topic("other");
    pair.publish(TOPIC, ["a"]);
    assert_eq!(pair.consume(consumer, seconds(300)), ["a"]);
    assert_notice(&mut pair, consumer, "other was deleted");
    assert_eq!(pair.cluster.topics(), [TOPIC]);
    pair.publish("other", ["b"]);
    assert_eq!(pair.consume(consumer, seconds(60)), ["b"]);
}

#[test]
fn a_non_durable_subscription_never_resumes_past_a_delayed_message() {
    for kind in each([SubscriptionType::Shared, SubscriptionType::KeyShared]) {
        let mut pair = Pair::default();
        let producer = pair.producer(orders());
        let delayed = pulsar_core::Outgoing::new("delayed").deliver_after(seconds(60));
        pair.send(producer, delayed).unwrap();
        pair.publish(TOPIC, ["a", "b"]);
        let consumer = pair.subscribe(subscription(kind).durable(false));
        assert_eq!(pair.consume(consumer, seconds(10)), ["a", "b"]);
        pair.cluster.unload(TOPIC);
        assert_eq!(pair.consume(consumer, seconds(100)), ["delayed"]);
    }
}

#[test]
fn a_non_durable_subscription_never_resumes_past_the_keys_of_an_attachment_that_got_no_permits() {
    let impatient =
        |config: pulsar_core::Config| config.keep_alive(seconds(2)).operation_timeout(seconds(20));
    let mut pair = Pair::with_client(Model::default(), impatient);
    for key in numbers(0..10) {
        let message = Sent::new(&key).key(key.clone());
        pair.cluster.publish(TOPIC, Publication::single(message));
    }
    pair.cluster
        .inject(Request::GetLastMessageId, Fault::Ignore);
    let subscription = subscription(SubscriptionType::KeyShared).durable(false);
    let now = pair.now();
    let (consumer, operation) = pair
        .engine
        .subscribe(subscription.stop_at_end(true), now)
        .unwrap();
    pair.flush();
    pair.cluster.silence(pair.cluster.connections()[0]);
    pair.finish(operation).unwrap();
    let mut seen = pair.consume(consumer, seconds(3));
    assert!(!seen.is_empty() && seen.len() < 10, "{seen:?}");
    pair.cluster.unload(TOPIC);
    seen.extend(pair.read_to_end(consumer));
    assert_eq!(sorted(seen), numbers(0..10));
}

#[test]
fn a_non_durable_subscription_does_not_read_its_whole_past_again() {
    let (mut pair, consumer) = consuming(shared().durable(false), singles(0..100));
    assert_eq!(pair.consume(consumer, seconds(10)).len(), 100);
    let received = |pair: &mut Pair| pair.engine.status(consumer).counters.bytes;
    let before = received(&mut pair);
    pair.cluster.unload(TOPIC);
    assert_eq!(pair.consume(consumer, seconds(10)), NOTHING);
    assert_eq!(received(&mut pair), before);
}

#[test]
fn a_non_durable_subscription_that_is_made_again_at_once_keeps_to_its_start_time() {
    let mut pair = Pair::default();
    pair.publish(TOPIC, ["early"]);
    pair.wait(seconds(10));
    let start = Start::Time(pair.now().epoch_millis());
    pair.publish(TOPIC, ["a", "b"]);
    let consumer = pair.subscribe(shared().durable(false).start(start));
    let first = pair.recv(consumer);
    pair.engine.ack(&first);
    let refusal = Fault::Fail(ServerError::NotAllowedError);
    pair.cluster.inject(Request::Seek, refusal);
    pair.cluster.unload(TOPIC);
    assert_eq!(pair.consume(consumer, seconds(10)), ["b"]);
}
