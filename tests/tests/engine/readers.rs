//! Readers, and consumers that stop at an end.

use pulsar_core::Until;

use crate::support::*;

fn mixed() -> impl Iterator<Item = Publication> {
    singles(10..12).chain([batch(12..15), Publication::chunked("15", 1), batch(16..18)])
}

#[test]
fn a_reader_ends_by_itself_and_leaves_nothing_behind() {
    for partitions in each([1, 3]) {
        for count in each([0, 1, 50]) {
            let mut pair = Pair::default();
            let partitions = pair.cluster.set_partitions(TOPIC, partitions);
            pair.publish(&partitions[0], numbers(0..count));
            let consumer = pair.subscribe(reader().stop_at_end(true));
            partitions
                .iter()
                .for_each(|partition| _ = pair.publish(partition, ["late"]));
            assert_eq!(pair.read_to_end(consumer), numbers(0..count));
            assert_eq!(
                (pair.cluster.now(), pair.engine.state(consumer)),
                (seconds(0), ConsumerState::AtEnd)
            );
            pair.call(Engine::close, consumer).unwrap();
            assert_eq!(pair.cluster.subscriptions(TOPIC), NOTHING);
        }
    }
}

#[test]
fn a_reader_starts_and_stops_at_any_id() {
    let (mut pair, all) = consuming(reader(), mixed());
    let ids: Vec<_> = pair.take(all).iter().map(Message::id).collect();
    for (first, last) in each((0..8).flat_map(|first| (first..8).map(move |last| (first, last)))) {
        for (start, skipped) in [
            (Start::At(ids[first].clone()), 0),
            (Start::After(ids[first].clone()), 1),
        ] {
            let consumer =
                pair.subscribe(reader().start(start).until(Until::Id(ids[last].clone())));
            assert_eq!(
                pair.read_to_end(consumer),
                numbers(10 + first + skipped..=10 + last)
            );
        }
    }
}

#[test]
fn a_reader_starts_and_stops_at_a_time() {
    let mut pair = Pair::default();
    let start = pair.cluster.wall_millis();
    for text in numbers(0..6) {
        pair.publish(TOPIC, [text]);
        pair.wait(seconds(1));
    }
    for (from, to, expected) in each([(1000, 4000, 1..4), (1500, 60_000, 2..6), (9000, 9001, 0..0)])
    {
        let consumer = pair.subscribe(
            reader()
                .start(Start::Time(start + from))
                .until(Until::Time(start + to)),
        );
        assert_eq!(pair.read_to_end(consumer), numbers(expected));
    }
}

#[test]
fn a_reader_gets_each_message_once_wherever_its_connection_breaks() {
    for (taken, unload) in each((0..=8).flat_map(|taken| [(taken, false), (taken, true)])) {
        let (mut pair, consumer) = consuming(reader().queue_size(2).stop_at_end(true), mixed());
        let early: Vec<Message> = (0..taken).map(|_| pair.recv(consumer)).collect();
        if unload {
            pair.cluster.unload(TOPIC)
        } else {
            pair.cluster.cut_all()
        }
        assert_eq!(
            [texts(&early), pair.read_to_end(consumer)].concat(),
            numbers(10..18)
        );
    }
}

#[test]
fn a_reader_at_latest_misses_nothing_that_is_published_while_it_is_away() {
    for earlier in each([0, 3]) {
        let (mut pair, consumer) = consuming(reader().start(Start::Latest), singles(0..earlier));
        pair.cluster.cut_all();
        pair.publish(TOPIC, ["a"]);
        assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
    }
}

#[test]
fn a_reader_ends_on_a_topic_that_ends_in_a_marker() {
    for (hide_markers, last_id_counts_markers) in each([(true, true), (true, false), (false, true)])
    {
        let mut pair = Pair::new(Model {
            hide_markers,
            last_id_counts_markers,
            ..Model::default()
        });
        pair.publish(TOPIC, numbers(0..3));
        pair.cluster.publish(TOPIC, Publication::marker(21));
        let consumer = pair.subscribe(reader().stop_at_end(true));
        assert_eq!(pair.read_to_end(consumer), numbers(0..3));
        assert!(pair.cluster.now() < seconds(2), "{:?}", pair.cluster.now());
    }
}

#[test]
fn a_compacted_read_takes_the_whole_of_its_last_entry() {
    let gone = || Sent::new("gone").compacted_out();
    for last in [
        [Sent::new("b"), gone(), gone()],
        [gone(), gone(), Sent::new("b")],
    ] {
        let entries = [
            Publication::batch([gone(), Sent::new("a"), gone()]),
            Publication::batch(last),
        ];
        let (mut pair, consumer) = consuming(reader().compacted(true).stop_at_end(true), entries);
        assert_eq!(pair.read_to_end(consumer), ["a", "b"]);
    }
}

#[test]
fn a_reader_goes_on_past_damage() {
    let publications = [batch(0..2).damage(Damage::Checksum), batch(2..4)];
    let (mut pair, consumer) = consuming(reader().stop_at_end(true), publications);
    assert_eq!(
        pair.recv_error(consumer).code(),
        ErrorCode::ChecksumMismatch
    );
    assert_eq!(pair.read_to_end(consumer), numbers(2..4));
}

#[test]
fn a_seek_brings_a_reader_back_from_its_end() {
    let (mut pair, consumer) = consuming(reader().stop_at_end(true), mixed());
    pair.read_to_end(consumer);
    pair.seek(consumer, Start::Earliest).unwrap();
    assert_eq!(pair.read_to_end(consumer), numbers(10..18));
}

#[test]
fn a_consumer_stops_at_the_end_only_once_its_nacks_have_come_back() {
    for kind in each(TYPES) {
        let (mut pair, consumer) = consuming(subscription(kind).stop_at_end(true), mixed());
        let held = pair.take(consumer);
        pair.nack(&held[3]);
        pair.ack_all(held[..3].iter().chain(&held[4..]));
        assert_eq!(pair.read_to_end(consumer), ["13"]);
        pair.call(Engine::close, consumer).unwrap();
        let again = pair.subscribe(subscription(kind).stop_at_end(true));
        assert_eq!(pair.read_to_end(again), NOTHING);
    }
}

#[test]
fn a_reader_that_is_closed_just_after_a_gap_still_learns_that_messages_expired() {
    let mut pair = Pair::default();
    let ids = pair.publish(TOPIC, numbers(0..30));
    let consumer = pair.subscribe(reader().queue_size(1));
    pair.flush();
    pair.cluster.trim(TOPIC, ids[9]);
    assert_eq!(
        texts(&[pair.recv(consumer), pair.recv(consumer)]),
        ["0", "10"]
    );
    pair.call(Engine::close, consumer).unwrap();
    assert_notice(&mut pair, consumer, "before they were read");
}

#[test]
fn a_reader_says_when_an_id_is_not_among_the_messages() {
    let mut pair = Pair::default();
    let mut foreign = pair.publish("before", ["x"]);
    pair.publish(TOPIC, ["a"]);
    foreign.extend(pair.publish("between", ["x"]));
    pair.cluster.unload(TOPIC);
    pair.publish(TOPIC, ["b"]);
    foreign.extend(pair.publish("after", ["x"]));
    for entry in each(foreign) {
        let id = pulsar_core::MessageId::new(entry.ledger, entry.entry);
        let consumer = pair.subscribe(reader().start(Start::At(id.clone())).stop_at_end(true));
        pair.read_to_end(consumer);
        assert!(
            pair.notices(consumer)
                .iter()
                .any(|notice| matches!(notice, Notice::Expired { .. }))
        );
        let consumer = pair.subscribe(reader().until(Until::Id(id)).stop_at_end(true));
        pair.read_to_end(consumer);
        assert_notice(&mut pair, consumer, "the id to stop at");
    }
}

#[test]
fn a_backlog_that_is_settled_from_outside_is_not_passed_over_in_silence() {
    for kind in each(TYPES) {
        for is_deleted in each([false, true]) {
            let mut pair = Pair::default();
            let ids = pair.publish(TOPIC, numbers(0..30));
            let consumer = pair.subscribe(subscription(kind).queue_size(2).stop_at_end(true));
            let first = pair.recv(consumer);
            pair.engine.ack(&first);
            if is_deleted {
                pair.cluster.delete_subscription(TOPIC, NAME);
            } else {
                pair.cluster.expire(TOPIC, ids[29]);
            }
            assert!(pair.read_to_end(consumer).len() < 5);
            assert_notice(&mut pair, consumer, "were settled without this consumer");
        }
    }
}

#[test]
fn a_reader_that_has_sought_the_latest_message_still_moves_its_cursor() {
    let (mut pair, consumer) = consuming(reader(), singles(0..3));
    pair.call(
        |engine, id, now| engine.seek(id, &Start::Latest, now),
        consumer,
    )
    .unwrap();
    pair.publish(TOPIC, ["a", "b"]);
    assert_eq!(pair.consume(consumer, seconds(10)), ["a", "b"]);
    let subscription = pair.cluster.subscriptions(TOPIC).remove(0);
    assert_eq!(pair.cluster.backlog(TOPIC, &subscription), 0);
}
