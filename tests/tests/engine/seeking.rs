//! Moving a subscription.

use pulsar_core::MessageId;

use crate::support::*;

#[test]
fn a_seek_on_full_queues_gives_only_the_new_messages_and_all_of_them() {
    for kind in each(TYPES) {
        let mut pair = Pair::default();
        for (at, partition) in pair.cluster.set_partitions(TOPIC, 3).iter().enumerate() {
            pair.cluster
                .publish(partition, batch(at * 20..at * 20 + 10));
            pair.publish(partition, numbers(at * 20 + 10..at * 20 + 20));
        }
        let consumer = pair.subscribe(subscription(kind).queue_size(100));
        let old: Vec<Message> = (0..5).map(|_| pair.recv(consumer)).collect();
        pair.ack_all(&old[..3]);
        pair.cluster
            .inject(Request::Seek, Fault::DelayReply(seconds(5)));
        let seek = pair.engine.seek(consumer, &Start::Earliest, pair.now());
        pair.ack_all(&old[3..]);
        assert_eq!(sorted(pair.consume(consumer, seconds(10))), numbers(0..60));
        pair.finish(seek).unwrap();
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_seek_finishes_whichever_of_its_replies_is_late_or_lost() {
    let late = Fault::DelayReply(seconds(5));
    let faults = [
        (Request::Seek, late),
        (Request::Subscribe, late),
        (Request::Seek, Fault::Cut),
        (Request::Subscribe, Fault::Cut),
        (Request::Seek, Fault::Fail(ServerError::ServiceNotReady)),
    ];
    for (request, fault) in each(faults) {
        for durable in each([true, false]) {
            let (mut pair, consumer) = consuming(exclusive().durable(durable), singles(0..5));
            let third = pair.take(consumer)[2].id();
            pair.cluster.inject(request, fault);
            pair.seek(consumer, Start::At(third)).unwrap();
            assert_eq!(texts(&pair.take(consumer)), numbers(2..5));
        }
    }
}

#[test]
fn a_seek_that_fails_says_why_and_loses_nothing() {
    let cases = [
        (Fault::Ignore, ErrorCode::Timeout),
        (
            Fault::Fail(ServerError::NotAllowedError),
            ErrorCode::NotAllowed,
        ),
    ];
    for (fault, code) in each(cases) {
        let (mut pair, consumer) = consuming(shared(), singles(0..5));
        pair.recv(consumer);
        pair.cluster.inject(Request::Seek, fault);
        assert_error(
            &pair.seek(consumer, Start::Latest).unwrap_err(),
            code,
            "seek",
        );
        assert_eq!(pair.consume(consumer, seconds(10)), numbers(0..5));
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_seek_to_any_id_settles_all_that_lies_before_it() {
    let starts: [fn(MessageId) -> Start; 2] = [Start::At, Start::After];
    for kind in each(TYPES) {
        for (target, after) in each((0..9).flat_map(|target| [(target, 0), (target, 1)])) {
            let chunked = |text| Publication::chunked(text, 1);
            let publications = singles(10..12).chain([batch(12..17), chunked("17"), chunked("18")]);
            let (mut pair, consumer) = consuming(subscription(kind), publications);
            let id = pair.take(consumer)[target]
                .id()
                .to_string()
                .parse()
                .unwrap();
            pair.seek(consumer, starts[after](id)).unwrap();
            assert_eq!(
                pair.consume(consumer, seconds(1)),
                numbers(10 + target + after..19)
            );
            assert_drained(&mut pair, consumer);
        }
    }
}

#[test]
fn a_seek_goes_to_a_time_or_to_either_end() {
    for subscription in [exclusive(), shared(), exclusive().durable(false), reader()] {
        let (mut pair, consumer) = consuming(subscription, []);
        let start = pair.cluster.wall_millis();
        for text in numbers(0..5) {
            pair.publish(TOPIC, [text]);
            pair.consume(consumer, seconds(1));
        }
        for (to, first) in each([
            (Start::Time(start + 1500), 2),
            (Start::Latest, 5),
            (Start::Earliest, 0),
        ]) {
            pair.seek(consumer, to).unwrap();
            assert_eq!(pair.consume(consumer, seconds(1)), numbers(first..5));
        }
    }
}

#[test]
fn an_id_moves_its_own_partition_only() {
    let mut pair = Pair::default();
    let partitions = pair.cluster.set_partitions(TOPIC, 2);
    let consumer = pair.subscribe(exclusive());
    partitions
        .iter()
        .zip(["a", "b"])
        .for_each(|(partition, text)| _ = pair.publish(partition, [text]));
    let held = pair.take(consumer);
    pair.seek(consumer, Start::At(held[1].id())).unwrap();
    pair.engine.ack(&held[0]);
    assert_eq!(pair.consume(consumer, seconds(1)), ["b"]);
    let stray = Start::At(held[1].id().with_partition(7));
    assert_error(
        &pair.seek(consumer, stray).unwrap_err(),
        ErrorCode::InvalidMessageId,
        "no partition",
    );
    assert_drained(&mut pair, consumer);
}

#[test]
fn among_several_topics_an_id_needs_its_topic() {
    let (mut pair, consumer) = consuming(shared().topic("other"), singles(0..1));
    let to = Start::At(pair.recv(consumer).id());
    assert_error(
        &pair.seek(consumer, to.clone()).unwrap_err(),
        ErrorCode::InvalidMessageId,
        "name its topic",
    );
    pair.call(
        |engine, id, now| engine.seek_topic(id, "orders", &to, now),
        consumer,
    )
    .unwrap();
    assert_eq!(pair.consume(consumer, seconds(1)), ["0"]);
}

#[test]
fn another_consumers_seek_brings_back_what_this_one_acknowledged() {
    let (mut pair, consumer) = consuming(shared(), singles(0..3));
    assert_eq!(pair.consume(consumer, seconds(1)), numbers(0..3));
    let operator = pair.subscribe(shared().paused(true));
    pair.seek(operator, Start::Earliest).unwrap();
    assert_eq!(pair.consume(consumer, seconds(1)), numbers(0..3));
}

#[test]
fn what_lies_before_a_seeks_target_is_settled_when_the_seek_returns() {
    let starts: [fn(MessageId) -> Start; 2] = [Start::At, Start::After];
    for (target, after) in each((0..9).flat_map(|target| [(target, 0), (target, 1)])) {
        let chunked = |text| Publication::chunked(text, 1);
        let publications = singles(10..12).chain([batch(12..17), chunked("17"), chunked("18")]);
        let (mut pair, consumer) = consuming(shared(), publications);
        let id = pair.take(consumer)[target]
            .id()
            .to_string()
            .parse()
            .unwrap();
        pair.engine.pause(consumer);
        pair.seek(consumer, starts[after](id)).unwrap();
        pair.call(Engine::close, consumer).unwrap();
        assert_eq!(pair.cluster.subscriptions(TOPIC), [NAME]);
        let next = pair.subscribe(shared());
        assert_eq!(
            pair.consume(next, seconds(1)),
            numbers(10 + target + after..19)
        );
    }
}

#[test]
fn a_mistyped_target_is_refused_and_moves_nothing() {
    let mut pair = Pair::default();
    let mut foreign = pair.publish("before", ["x"]);
    let own = pair.cluster.publish(TOPIC, batch(0..5))[0];
    foreign.extend(pair.publish("between", ["x"]));
    pair.cluster.unload(TOPIC);
    pair.publish(TOPIC, numbers(5..10));
    foreign.extend(pair.publish("after", ["x"]));
    let consumer = pair.subscribe(shared());
    let id = |entry: pulsar_testkit::EntryId| MessageId::new(entry.ledger, entry.entry);
    let next_year = pair.cluster.wall_millis() + 365 * 86_400_000;
    let cases = [
        (
            Start::At(id(foreign[0])),
            ErrorCode::InvalidMessageId,
            "not among its messages",
        ),
        (
            Start::At(id(foreign[1])),
            ErrorCode::InvalidMessageId,
            "not among its messages",
        ),
        (
            Start::After(id(foreign[1])),
            ErrorCode::InvalidMessageId,
            "not among its messages",
        ),
        (
            Start::After(id(foreign[2])),
            ErrorCode::InvalidMessageId,
            "beyond the last message",
        ),
        (
            Start::At(id(own).with_batch_index(5)),
            ErrorCode::InvalidMessageId,
            "beyond the 5 messages",
        ),
        (
            Start::Time(next_year),
            ErrorCode::InvalidConfig,
            "in the future",
        ),
    ];
    for (to, code, words) in each(cases) {
        assert_error(&pair.seek(consumer, to).unwrap_err(), code, words);
    }
    assert_eq!(received!(pair, Seek), []);
    assert_eq!(pair.consume(consumer, seconds(1)), numbers(0..10));
    assert_eq!(pair.cluster.subscriptions(TOPIC), [NAME]);
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_stored_position_whose_message_is_deleted_leads_to_all_that_is_left() {
    let (mut pair, consumer) = consuming(exclusive(), []);
    let old = pair.publish(TOPIC, ["old"])[0];
    pair.cluster.unload(TOPIC);
    pair.publish(TOPIC, ["new"]);
    assert_eq!(pair.consume(consumer, seconds(1)), ["old", "new"]);
    pair.cluster.trim(TOPIC, old);
    pair.seek(
        consumer,
        Start::After(MessageId::new(old.ledger, old.entry)),
    )
    .unwrap();
    assert_eq!(pair.consume(consumer, seconds(1)), ["new"]);
}

#[test]
fn a_subscription_that_is_deleted_replays_only_a_topic_that_is_new() {
    for kind in each(TYPES) {
        for start in each([Start::Earliest, Start::Latest]) {
            let (mut pair, consumer) = consuming(subscription(kind).start(start), singles(0..3));
            pair.consume(consumer, seconds(5));
            pair.cluster.delete_subscription(TOPIC, NAME);
            assert_eq!(pair.consume(consumer, seconds(5)), NOTHING);
            pair.publish(TOPIC, ["same"]);
            assert_eq!(pair.consume(consumer, seconds(5)), ["same"]);
            pair.cluster.delete_topic(TOPIC);
            pair.publish(TOPIC, ["new"]);
            assert_eq!(pair.consume(consumer, seconds(5)), ["new"]);
            assert_eq!(pair.cluster.subscriptions(TOPIC), [NAME]);
        }
    }
}
