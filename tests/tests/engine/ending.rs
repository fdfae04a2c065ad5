//! A stream ends on what the broker has shown, and never on its silence.

use std::ops::Range;

use pulsar_core::Until;
use pulsar_testkit::DispatchRate;

use crate::support::*;

fn to_the_end() -> impl Iterator<Item = Subscription> {
    let all = TYPES.into_iter().map(subscription).chain([reader()]);
    each(all.map(|subscription| subscription.stop_at_end(true).queue_size(4)))
}

/// Takes what comes for a while, and acknowledges all but `skipped`.
fn consume_but(
    pair: &mut Pair,
    consumer: ConsumerId,
    skipped: &str,
    time: std::time::Duration,
) -> Vec<String> {
    let mut seen = Vec::new();
    pair.serve(consumer, time, |pair, message| {
        if message.payload() != skipped.as_bytes() {
            pair.engine.ack(&message);
        }
        seen.push(message);
    });
    texts(&seen)
}

fn has_ended(pair: &Pair, consumer: ConsumerId) -> bool {
    let has_ended = pair.engine.state(consumer) == ConsumerState::AtEnd;
    assert_eq!(pair.engine.status(consumer).short_of_end, !has_ended);
    has_ended
}

fn expiries(pair: &mut Pair, consumer: ConsumerId) -> usize {
    pair.notices(consumer)
        .iter()
        .filter(|notice| matches!(notice, Notice::Expired { .. }))
        .count()
}

#[test]
fn a_throttled_broker_is_waited_for_and_named() {
    for rate in each([DispatchRate::Bytes(10_000), DispatchRate::Messages(10)]) {
        for subscription in to_the_end() {
            let mut pair = Pair::default();
            pair.publish(TOPIC, numbers(0..3));
            pair.cluster
                .publish(TOPIC, Publication::batch(vec!["x".repeat(500); 1000]));
            pair.publish(TOPIC, numbers(3..20));
            pair.cluster.throttle(Some(rate));
            let consumer = pair.subscribe(subscription);
            assert_eq!(pair.read_to_end(consumer).len(), 1020);
            assert!(pair.cluster.now() > seconds(50));
            assert_notice(&mut pair, consumer, "throttled by a dispatch rate limit");
        }
    }
}

#[test]
fn lost_storage_is_waited_for_and_named() {
    for subscription in to_the_end() {
        let (mut pair, consumer) = consuming(subscription, singles(0..30));
        let first = pair.recv(consumer);
        pair.engine.ack(&first);
        pair.cluster.lose_storage(seconds(100));
        let early = pair.consume(consumer, seconds(20));
        assert_notice(&mut pair, consumer, "storage is not answering");
        assert_eq!([early, pair.read_to_end(consumer)].concat(), numbers(1..30));
    }
}

#[test]
fn a_held_message_does_not_make_a_pause_the_end() {
    for kind in each(TYPES) {
        let (mut pair, consumer) = consuming(
            subscription(kind).stop_at_end(true).queue_size(1),
            singles(0..11),
        );
        pair.recv(consumer);
        pair.cluster.lose_storage(seconds(100));
        let early = pair.consume(consumer, seconds(90));
        assert!(!has_ended(&pair, consumer));
        assert_eq!([early, pair.read_to_end(consumer)].concat(), numbers(1..11));
    }
}

#[test]
fn a_run_that_only_meets_what_the_last_one_skipped_ends_promptly() {
    for kind in each(TYPES) {
        let (mut pair, first) = consuming(subscription(kind).stop_at_end(true), singles(0..5));
        assert_eq!(
            consume_but(&mut pair, first, "1", seconds(1)),
            numbers(0..5)
        );
        assert!(has_ended(&pair, first));
        pair.call(Engine::close, first).unwrap();
        let second = pair.subscribe(subscription(kind).stop_at_end(true));
        assert_eq!(consume_but(&mut pair, second, "1", millis(500)), ["1"]);
        assert!(has_ended(&pair, second));
    }
}

#[test]
fn a_held_message_before_a_final_marker_ends_promptly() {
    for kind in each(TYPES) {
        for protocol_version in each([15, 21]) {
            let mut pair = Pair::new(Model {
                protocol_version,
                last_id_counts_markers: true,
                ..Model::default()
            });
            pair.publish(TOPIC, numbers(0..3));
            pair.cluster.publish(TOPIC, Publication::marker(21));
            let consumer = pair.subscribe(subscription(kind).stop_at_end(true));
            assert_eq!(
                consume_but(&mut pair, consumer, "0", millis(500)),
                numbers(0..3)
            );
            assert!(has_ended(&pair, consumer));
        }
    }
}

#[test]
fn a_held_message_does_not_keep_a_shared_consumer_behind_a_faster_producer() {
    let (mut pair, consumer) = consuming(shared().stop_at_end(true), singles(0..20));
    pair.recv(consumer);
    for expected in numbers(1..20) {
        pair.publish(TOPIC, ["late", "late"]);
        let message = pair.recv(consumer);
        assert_eq!(message.payload(), expected.as_bytes());
        pair.engine.ack(&message);
    }
    assert!(pair.next(consumer).is_none());
}

#[test]
fn a_blocked_consumer_waits_and_says_so() {
    let mut pair = Pair::new(Model {
        max_unacked: 10,
        ..Model::default()
    });
    pair.publish(TOPIC, numbers(0..15));
    let consumer = pair.subscribe(shared().stop_at_end(true));
    let held = pair.take(consumer);
    pair.wait(seconds(100));
    assert!(!has_ended(&pair, consumer));
    assert_notice(&mut pair, consumer, "too many unacknowledged messages");
    pair.ack_all(&held);
    assert_eq!(pair.read_to_end(consumer), numbers(held.len()..15));
}

#[test]
fn what_another_consumer_holds_is_waited_for() {
    let (mut pair, other) = consuming(shared(), singles(0..1));
    let theirs = pair.recv(other);
    pair.engine.pause(other);
    pair.publish(TOPIC, numbers(1..30));
    let consumer = pair.subscribe(shared().stop_at_end(true));
    let ours = pair.take(consumer);
    pair.wait(seconds(100));
    assert!(!has_ended(&pair, consumer));
    assert_notice(&mut pair, consumer, "other consumers");
    pair.engine.ack(&theirs);
    pair.call(Engine::close, other).unwrap();
    assert_eq!(
        sorted([texts(&ours), pair.read_to_end(consumer)].concat()),
        numbers(1..30)
    );
}

#[test]
fn what_our_own_silent_connection_still_holds_is_waited_for() {
    for kind in each([SubscriptionType::Shared, SubscriptionType::KeyShared]) {
        let impatient = |config: pulsar_core::Config| {
            config.keep_alive(seconds(5)).operation_timeout(seconds(5))
        };
        let mut pair = Pair::with_client(Model::default(), impatient);
        for key in numbers(0..10) {
            pair.cluster
                .publish(TOPIC, Publication::single(Sent::new(&key).key(key.clone())));
        }
        let consumer = pair.subscribe(subscription(kind).stop_at_end(true).queue_size(1));
        pair.cluster.silence(pair.cluster.connections()[0]);
        assert!(pair.wait_until(
            seconds(60),
            |pair| pair.cluster.consumers(TOPIC, NAME).len() == 2
        ));
        assert_eq!(sorted(pair.read_to_end(consumer)), numbers(0..10));
    }
}

#[test]
fn a_nacked_message_that_another_consumer_settles_is_not_waited_for() {
    let (mut pair, consumer) = consuming(
        shared().stop_at_end(true).nack_delay(seconds(1)),
        singles(0..2),
    );
    let held = pair.take(consumer);
    let other = pair.subscribe(shared());
    pair.nack(&held[1]);
    assert_eq!(pair.consume(other, seconds(5)), ["1"]);
    assert!(pair.next(consumer).is_none());
}

#[test]
fn a_reader_of_some_keys_ends_promptly_when_the_last_is_not_one() {
    let keyed = numbers(0..40)
        .into_iter()
        .map(|key| Publication::single(Sent::new(&*key).key(&*key)));
    let keyless = singles(40..60);
    let (mut pair, following) = consuming(reader().hash_range(0..=32767), keyed.chain(keyless));
    let lower = texts(&pair.take(following));
    assert!((10..50).contains(&lower.len()));
    let mut halves = Vec::new();
    for range in [0..=32767, 32768..=65535] {
        let consumer = pair.subscribe(reader().hash_range(range).stop_at_end(true));
        halves.push(pair.read_to_end(consumer));
    }
    assert_eq!(halves[0], lower);
    assert_eq!(
        (sorted(halves.concat()), pair.cluster.now()),
        (numbers(0..60), seconds(0))
    );
}

#[test]
fn one_producers_clock_hides_no_others_messages() {
    let mut pair = Pair::default();
    let now = pair.cluster.wall_millis();
    for (text, time) in [("a", now), ("fast", now + 300_000), ("b", now), ("c", now)] {
        pair.cluster
            .publish(TOPIC, Publication::single(text).publish_time(time));
    }
    pair.wait(seconds(1));
    let consumer = pair.subscribe(reader().until(Until::Time(pair.cluster.wall_millis())));
    assert_eq!(pair.read_to_end(consumer), ["a", "b", "c"]);
}

#[test]
fn each_partition_starts_and_stops_at_its_own_id() {
    let mut pair = Pair::default();
    let partitions = pair.cluster.set_partitions(TOPIC, 2);
    pair.publish(&partitions[0], numbers(0..4));
    pair.publish(&partitions[1], numbers(4..8));
    let all = pair.subscribe(reader());
    let messages = pair.take(all);
    let id = |text: &str| {
        messages
            .iter()
            .find(|it| it.payload() == text.as_bytes())
            .unwrap()
            .id()
    };
    let ending = || reader().stop_at_end(true);
    let cases = [
        (
            ending()
                .start(Start::After(id("1")))
                .start(Start::After(id("4"))),
            vec![2, 3, 5, 6, 7],
        ),
        (
            ending().start(Start::Earliest).start(Start::At(id("7"))),
            vec![0, 1, 2, 3, 7],
        ),
        (
            ending().start(Start::Latest).start(Start::At(id("7"))),
            vec![7],
        ),
        (
            reader().until(Until::Id(id("0"))).until(Until::Id(id("5"))),
            vec![0, 4, 5],
        ),
        (
            Subscription::reader()
                .topic(&partitions[1])
                .stop_at_end(true)
                .start(Start::At(id("6"))),
            vec![6, 7],
        ),
    ];
    for (subscription, expected) in cases {
        let consumer = pair.subscribe(subscription);
        assert_eq!(sorted(pair.read_to_end(consumer)), numbers(expected));
    }
    for partial in [
        reader().start(Start::After(id("5"))),
        reader().until(Until::Id(id("5"))),
    ] {
        let refusal = pair.try_subscribe(partial).unwrap_err();
        assert_error(
            &refusal,
            ErrorCode::InvalidConfig,
            "name persistent://public/default/orders-partition-1",
        );
    }
}

#[test]
fn messages_that_expire_under_a_reader_are_reported() {
    for (last_gone, is_bounded) in each([(19, true), (29, true), (19, false), (29, false)]) {
        for reconnects in each([false, true]) {
            let mut pair = Pair::default();
            let ids = pair.publish(TOPIC, numbers(0..30));
            let consumer = pair.subscribe(reader().queue_size(4).stop_at_end(is_bounded));
            pair.recv(consumer);
            pair.cluster.trim(TOPIC, ids[last_gone]);
            if reconnects {
                pair.cluster.cut_all();
            }
            let rest = pair.consume(consumer, seconds(5));
            assert!(
                rest.ends_with(&numbers(last_gone + 1..30)) && rest.len() < 20,
                "{rest:?}"
            );
            assert_eq!(
                (
                    expiries(&mut pair, consumer),
                    pair.engine.state(consumer).has_ended()
                ),
                (1, is_bounded)
            );
        }
    }
}

#[test]
fn markers_new_ledgers_and_the_expiry_of_what_was_read_are_not_missed_messages() {
    for is_bounded in each([true, false]) {
        let mut pair = Pair::default();
        let mut ids = Vec::new();
        for round in 0..5 {
            pair.cluster.publish(TOPIC, Publication::marker(21));
            ids.extend(pair.publish(TOPIC, numbers(round * 3..round * 3 + 2)));
            pair.cluster.publish(TOPIC, Publication::marker(21));
            ids.extend(pair.publish(TOPIC, numbers([round * 3 + 2])));
            pair.cluster.unload(TOPIC);
        }
        let consumer = pair.subscribe(reader().queue_size(2).stop_at_end(is_bounded));
        let mut seen = Vec::new();
        for (at, id) in ids.into_iter().enumerate() {
            seen.push(pair.recv(consumer));
            pair.wait(seconds(2));
            if at % 3 == 0 {
                pair.cluster.trim(TOPIC, id);
            }
        }
        assert_eq!(pair.consume(consumer, seconds(5)), NOTHING);
        assert_eq!(
            (texts(&seen), expiries(&mut pair, consumer)),
            (numbers(0..15), 0)
        );
    }
}

#[test]
fn a_reader_that_has_caught_up_leaves_no_backlog_and_hears_of_a_termination() {
    let (mut pair, consumer) = consuming(reader(), singles(0..3));
    pair.cluster.publish(TOPIC, Publication::marker(21));
    pair.cluster.terminate(TOPIC);
    assert_eq!(pair.read_to_end(consumer), numbers(0..3));
    assert_notice(&mut pair, consumer, "is terminated");
}

#[test]
fn a_topic_that_is_deleted_before_its_end_makes_the_stream_incomplete() {
    let mut pair = Pair::default();
    pair.publish("other", ["a"]);
    pair.publish(TOPIC, numbers(0..30));
    let consumer = pair.subscribe(reader().topic("other").queue_size(2).stop_at_end(true));
    pair.cluster.delete_topic(TOPIC);
    pair.wait(seconds(1));
    let error = pair.recv_error(consumer);
    assert_error(&error, ErrorCode::Incomplete, "orders was deleted");
    assert!(error.is_fatal());
}

fn with_topic_made_again(subscription: Subscription, is_cut_off: bool) -> (Pair, ConsumerId) {
    let mut pair = Pair::default();
    pair.publish(TOPIC, numbers(0..30));
    let consumer = pair.subscribe(subscription.queue_size(2).stop_at_end(true));
    pair.recv(consumer);
    pair.flush();
    if is_cut_off {
        pair.cluster.cut_all();
    }
    pair.cluster.delete_topic(TOPIC);
    pair.publish(TOPIC, ["new"]);
    pair.wait(seconds(1));
    (pair, consumer)
}

#[test]
fn a_reader_that_is_cut_off_while_its_topic_is_made_again_reports_what_it_has_missed() {
    let (mut pair, consumer) = with_topic_made_again(reader(), true);
    assert_eq!(pair.read_to_end(consumer), NOTHING);
    assert_eq!(expiries(&mut pair, consumer), 1);
}

#[test]
fn a_topic_that_is_deleted_and_made_again_before_its_end_makes_the_stream_incomplete() {
    let cases = [
        (exclusive(), false),
        (exclusive(), true),
        (shared(), false),
        (shared(), true),
        (reader(), false),
    ];
    for (subscription, is_cut_off) in each(cases) {
        let (mut pair, consumer) = with_topic_made_again(subscription, is_cut_off);
        let error = pair.recv_error(consumer);
        assert_error(&error, ErrorCode::Incomplete, "deleted before all");
        assert!(error.is_fatal());
    }
}

#[test]
fn a_topic_that_is_deleted_after_its_end_leaves_the_others_to_be_read() {
    let other = "persistent://public/default/returns";
    for subscription in each([exclusive(), failover(), shared(), reader()]) {
        let mut pair = Pair::default();
        pair.publish(TOPIC, ["only"]);
        pair.publish(other, numbers(0..30));
        let consumer = pair.subscribe(subscription.topic(other).queue_size(2).stop_at_end(true));
        let mut first = Vec::new();
        while !states(&pair, consumer).contains(&PartitionState::AtEnd) {
            first.push(pair.recv(consumer));
            pair.ack_all(first.last());
            pair.flush();
        }
        pair.cluster.delete_topic(TOPIC);
        pair.wait(seconds(5));
        let mut all = texts(&first);
        all.extend(pair.read_to_end(consumer));
        all.retain(|text| text != "only");
        assert_eq!(all, numbers(0..30));
    }
}

#[test]
fn a_backlog_that_another_consumer_has_settled_and_the_broker_removed_is_a_normal_end() {
    for subscription in each([failover(), shared()]) {
        let mut pair = Pair::default();
        let ids = pair.publish(TOPIC, numbers(0..6));
        let other = pair.subscribe(subscription.clone());
        let held = pair.take(other);
        let consumer = pair.subscribe(subscription.stop_at_end(true));
        pair.ack_all(&held[..3]);
        assert_eq!(pair.consume(consumer, seconds(3)), NOTHING);
        pair.ack_all(&held[3..]);
        pair.call(Engine::confirm_acks, other).unwrap();
        pair.cluster.unload(TOPIC);
        pair.cluster.trim(TOPIC, ids[5]);
        assert_eq!(pair.read_to_end(consumer), NOTHING);
    }
}

#[test]
fn an_unload_is_no_deletion_although_the_last_id_leaves_out_a_marker_that_has_come() {
    let mut pair = Pair::new(Model {
        hide_markers: false,
        last_id_counts_markers: false,
        ..Model::default()
    });
    pair.publish(TOPIC, ["a"]);
    pair.cluster.publish(TOPIC, Publication::marker(21));
    let consumer = pair.subscribe(exclusive().stop_at_end(true));
    pair.flush();
    pair.cluster.unload(TOPIC);
    pair.wait(seconds(1));
    assert_eq!(pair.read_to_end(consumer), ["a"]);
}

#[test]
fn an_ack_timeout_takes_a_partition_back_from_its_end_while_another_keeps_the_consumer_going() {
    let mut pair = Pair::default();
    pair.publish(TOPIC, ["held"]);
    pair.publish("other", ["slow"]);
    let subscription = exclusive()
        .topic("other")
        .stop_at_end(true)
        .nack_delay(seconds(10))
        .ack_timeout(seconds(1));
    let consumer = pair.subscribe(subscription);
    let mut seen = Vec::new();
    pair.serve(consumer, seconds(60), |pair, message| {
        if message.redelivery_count() > 0 {
            pair.engine.ack(&message);
        } else if message.payload() == b"slow" {
            pair.engine.nack(&message, pair.now());
        }
        seen.push(message);
    });
    assert_eq!(sorted(texts(&seen)), ["held", "held", "slow", "slow"]);
    assert!(has_ended(&pair, consumer));
}

/// The second consumer holds `singles` messages, which are then acknowledged from outside, and a batch that is damaged
/// or of which it has acknowledged two members. The first holds one message all the while.
fn ends_beside_a_holder(singles: usize, is_damaged: bool) -> bool {
    let mut pair = Pair::new(Model {
        batch_index_acks: false,
        ..Model::default()
    });
    pair.publish(TOPIC, ["elsewhere"]);
    let first = pair.subscribe(shared());
    pair.recv(first);
    pair.engine.pause(first);
    let filler = pair.engine.status(first).partitions[0].permits as usize;
    pair.publish(TOPIC, numbers(0..filler));
    assert_eq!(pair.consume(first, seconds(1)).len(), filler);

    pair.publish(TOPIC, numbers(0..singles));
    let last = batch(10..13);
    let last = if is_damaged {
        last.damage(pulsar_testkit::Damage::Batch)
    } else {
        last
    };
    pair.cluster.publish(TOPIC, last);
    let second = pair.subscribe(shared().stop_at_end(true));
    let held = Vec::from_iter((0..singles).map(|_| pair.recv(second)));
    if is_damaged {
        pair.recv_error(second);
    } else {
        let members = Vec::from_iter((0..3).map(|_| pair.recv(second)));
        pair.engine.ack_all(&members[..2]);
    }
    assert_eq!(pair.consume(second, seconds(3)), NOTHING);

    let ids = Vec::from_iter(held.iter().map(Message::id));
    for ids in ids.chunks(1) {
        let ack = |engine: &mut Engine, id, now| engine.ack_by_id(id, TOPIC, ids, now);
        pair.call(ack, first).unwrap();
        assert_eq!(pair.consume(second, seconds(3)), NOTHING);
    }
    has_ended(&pair, second)
}

#[test]
fn acks_from_elsewhere_are_not_hidden_by_a_broker_that_counts_whole_batches() {
    for singles in each(1..6) {
        assert!(!ends_beside_a_holder(singles, false));
    }
}

#[test]
fn acks_from_elsewhere_are_not_hidden_by_the_members_that_damage_claims() {
    for singles in each(1..6) {
        assert!(!ends_beside_a_holder(singles, true));
    }
}

#[test]
fn a_throttled_replay_is_awaited_although_a_standby_has_acknowledged_a_held_message() {
    let entries = [batch(0..30)].into_iter().chain(singles(30..32));
    let (mut pair, former) = consuming(failover().priority(1), entries);
    let formers = pair.take(former);
    pair.cluster.throttle(Some(DispatchRate::Messages(1)));
    let active = pair.subscribe(failover().stop_at_end(true).nack_delay(millis(10)));
    let held = [(); 32].map(|()| pair.recv(active));
    pair.engine.ack(&formers[30]);
    pair.nack(&held[31]);
    assert_eq!(pair.consume(active, seconds(20)), NOTHING);
    assert!(!has_ended(&pair, active));
    assert_eq!(pair.read_to_end(active), ["31"]);
}

#[test]
fn an_entry_behind_a_gap_is_awaited_although_a_standby_has_acknowledged_a_held_message() {
    let (mut pair, former) = consuming(failover().priority(1), singles(0..4));
    let formers = pair.take(former);
    pair.engine.ack(&formers[2]);
    pair.wait(seconds(1));
    let active = pair.subscribe(failover().stop_at_end(true).queue_size(100));
    let held = [(); 2].map(|()| pair.recv(active));
    assert_eq!(texts(&held), ["0", "1"]);
    pair.engine.ack(&formers[1]);
    assert_eq!(pair.read_to_end(active), ["3"]);
}

#[test]
fn a_throttled_message_is_awaited_although_a_standby_has_acknowledged_a_held_one() {
    let (mut pair, former) = consuming(failover().priority(1), singles(0..10));
    let formers = pair.take(former);
    pair.cluster.throttle(Some(DispatchRate::Messages(1)));
    let active = pair.subscribe(failover().stop_at_end(true));
    let held = [(); 8].map(|()| pair.recv(active));
    assert_eq!(texts(&held), numbers(0..8));
    pair.engine.ack_all(&formers[1..3]);
    assert_eq!(pair.read_to_end(active), ["8", "9"]);
}

/// The second consumer has acknowledged one member of each of its two batches. The first holds another message, and
/// has held those batches too. Of these five it acknowledges the `early` ones before the second does, and the `late` after.
fn ends_with_half_of_two_batches(
    batch_index_acks: bool,
    early: Range<usize>,
    late: Range<usize>,
) -> bool {
    let mut pair = Pair::new(Model {
        batch_index_acks,
        ..Model::default()
    });
    pair.publish(TOPIC, ["elsewhere"]);
    pair.cluster.publish(TOPIC, batch(0..2));
    pair.cluster.publish(TOPIC, batch(2..4));
    let first = pair.subscribe(shared().nack_delay(millis(10)));
    let firsts = [(); 5].map(|()| pair.recv(first));
    pair.engine.pause(first);
    let filler = pair.engine.status(first).partitions[0].permits as usize;
    pair.publish(TOPIC, numbers(0..filler));
    assert_eq!(pair.consume(first, seconds(1)).len(), filler);
    for message in &firsts[1..] {
        pair.nack(message);
    }

    let second = pair.subscribe(shared().stop_at_end(true));
    let held = [(); 4].map(|()| pair.recv(second));
    assert_eq!(texts(&held), ["0", "1", "2", "3"]);
    pair.engine.ack_all(&firsts[early]);
    assert_eq!(pair.consume(second, seconds(1)), NOTHING);
    pair.engine.ack_all([&held[0], &held[2]]);
    pair.engine.ack_all(&firsts[late]);
    assert_eq!(pair.consume(second, seconds(10)), NOTHING);
    has_ended(&pair, second)
}

#[test]
fn a_batch_that_another_consumer_has_acknowledged_does_not_pass_for_our_own_members() {
    for batch_index_acks in each([false, true]) {
        assert!(!ends_with_half_of_two_batches(batch_index_acks, 1..3, 0..0));
    }
}

#[test]
fn partly_acknowledged_batches_do_not_keep_a_shared_consumer_from_its_end() {
    for batch_index_acks in each([false, true]) {
        assert!(ends_with_half_of_two_batches(batch_index_acks, 0..0, 0..1));
    }
}
