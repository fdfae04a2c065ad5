//! Moving a subscription.

use pulsar_core::MessageId;

use crate::support::*;

#[test]
fn a_seek_on_full_queues_gives_only_the_new_messages_and_all_of_them() {
    for kind in each(TYPES) {
        let mut pair = Pair::default();
        for (at, partition) in pair.cluster.set_partitions(TOPIC, 3).iter().enumerate() {
            pair.cluster.publish(partition, batch(at * 20..at * 20 + 10));
            pair.publish(partition, numbers(at * 20 + 10..at * 20 + 20));
        }
        let consumer = pair.subscribe(subscription(kind).queue_size(100));
        let old: Vec<Message> = (0..5).map(|_| pair.recv(consumer)).collect();
        pair.ack_all(&old[..3]);
        pair.cluster.inject(Request::Seek, Fault::DelayReply(seconds(5)));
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
        (Fault::Fail(ServerError::NotAllowedError), ErrorCode::NotAllowed),
    ];
    for (fault, code) in each(cases) {
        let (mut pair, consumer) = consuming(shared(), singles(0..5));
        pair.recv(consumer);
        pair.cluster.inject(Request::Seek, fault);
        assert_error(&pair.seek(consumer, Start::Latest).unwrap_err(), code, "seek");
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
            let id = pair.take(consumer)[target].id().to_string().parse().unwrap();
            pair.seek(consumer, starts[after](id)).unwrap();
            assert_eq!(pair.consume(consumer, seconds(1)), numbers(10 + target + after..19));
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
        for (to, first) in each([(Start::Time(start + 1500), 2), (Start::Latest, 5), (Start::Earliest, 0)]) {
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
    partitions.iter().zip(["a", "b"]).for_each(|(partition, text)| _ = pair.publish(partition, [text]));
    let held = pair.take(consumer);
    pair.seek(consumer, Start::At(held[1].id())).unwrap();
    pair.engine.ack(&held[0]);
    assert_eq!(pair.consume(consumer, seconds(1)), ["b"]);
    let stray = Start::At(held[1].id().with_partition(7));
    assert_error(&pair.seek(consumer, stray).unwrap_err(), ErrorCode::InvalidMessageId, "no partition");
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
    pair.call(|engine, id, now| engine.seek_topic(id, "orders", &to, now), consumer).unwrap();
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
