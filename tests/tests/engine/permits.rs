//! Our balance of permits agrees with the broker's on every path, and a consumer with room has credit.

use crate::support::*;

#[test]
fn permits_count_messages_and_not_entries() {
    for subscription in [shared(), shared().queue_size(10), exclusive().queue_size(1)] {
        let (mut pair, consumer) =
            consuming(subscription, (0..100).map(|at| batch(at * 5..at * 5 + 5)));
        assert_eq!(pair.consume(consumer, seconds(1)), numbers(0..500));
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_batch_larger_than_the_queue_is_a_debt_that_is_repaid() {
    let (mut pair, consumer) = consuming(
        shared().queue_size(1000),
        [batch(0..1024), batch(1024..2048)],
    );
    assert_eq!(pair.engine.status(consumer).partitions[0].permits, -24);
    assert_permits_agree(&mut pair, consumer);
    assert_eq!(pair.consume(consumer, seconds(1)), numbers(0..2048));
    assert_drained(&mut pair, consumer);
}

#[test]
fn members_that_the_broker_knows_as_acknowledged_are_not_charged() {
    let (mut pair, consumer) = consuming(
        shared().queue_size(50).nack_delay(millis(1)),
        [batch(0..100)],
    );
    let mut held = pair.take(consumer);
    for round in 1..=20 {
        pair.ack_all(&held[..2]);
        held[2..].iter().for_each(|message| pair.nack(message));
        pair.wait(seconds(1));
        held = pair.take(consumer);
        assert_eq!(texts(&held), numbers(round * 2..100));
        assert_permits_agree(&mut pair, consumer);
        assert!(pair.engine.status(consumer).partitions[0].permits <= 50);
    }
}

#[test]
fn hidden_copies_make_room_for_what_follows() {
    for kind in each(TYPES) {
        let (mut pair, consumer) = consuming(subscription(kind).queue_size(2), singles(0..20));
        let held = pair.take(consumer);
        pair.ack_all(&held[..10]);
        pair.cluster.cut_all();
        pair.publish(TOPIC, ["new"]);
        assert_eq!(pair.consume(consumer, seconds(5)), ["new"]);
        pair.ack_all(&held[10..]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn entries_before_the_start_make_room_for_what_follows() {
    let mut pair = Pair::default();
    pair.cluster.publish(TOPIC, batch(0..50));
    pair.publish(TOPIC, ["next"]);
    let first = pair.subscribe(reader());
    let last_of_batch = pair.take(first)[49].id();
    let second = pair.subscribe(reader().queue_size(1).start(Start::After(last_of_batch)));
    assert_eq!(texts(&pair.take(second)), ["next"]);
}

#[test]
fn messages_of_an_old_epoch_are_dropped_and_make_room() {
    let (mut pair, consumer) = consuming(failover().queue_size(4), []);
    pair.hold_reads = true;
    pair.publish(TOPIC, numbers(0..10));
    pair.engine.redeliver_all(consumer, pair.now());
    pair.flush();
    pair.hold_reads = false;
    assert_eq!(pair.consume(consumer, seconds(1)), numbers(0..10));
    assert_drained(&mut pair, consumer);
}

fn deaf_at_first(deafness: std::time::Duration) -> Pair {
    Pair::new(Model {
        failover_delay: seconds(1),
        failover_deafness: deafness,
        ..Model::default()
    })
}

#[test]
fn permits_that_a_failover_broker_overlooks_while_it_takes_over_are_followed_by_another() {
    for (deafness, size) in each([(millis(1), 1), (millis(100), 8), (seconds(2), 8)]) {
        let mut pair = deaf_at_first(deafness);
        pair.publish(TOPIC, numbers(0..100));
        let consumer = pair.subscribe(failover().queue_size(size));
        assert_eq!(pair.consume(consumer, seconds(10)), numbers(0..100));
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_failover_consumer_that_granted_nothing_at_its_takeover_sends_no_reminder() {
    let mut pair = deaf_at_first(millis(100));
    let consumer = pair.subscribe(failover().queue_size(4));
    assert_eq!(pair.consume(consumer, seconds(10)), NOTHING);
    assert_eq!(pair.cluster.consumers(TOPIC, NAME)[0].permits, 4);
}

#[test]
fn a_redelivery_of_everything_waits_until_a_failover_broker_has_taken_over() {
    let mut pair = deaf_at_first(millis(100));
    pair.publish(TOPIC, numbers(0..5));
    let consumer = pair.subscribe(failover());
    pair.wait(seconds(1));
    assert_eq!(texts(&pair.take(consumer)), numbers(0..5));
    pair.engine.redeliver_all(consumer, pair.now());
    pair.publish(TOPIC, numbers(5..20));
    assert_eq!(pair.consume(consumer, seconds(10)), numbers(0..20));
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_redelivery_of_everything_that_crosses_the_takeover_is_repeated() {
    let mut pair = deaf_at_first(millis(100));
    pair.publish(TOPIC, numbers(0..5));
    let consumer = pair.subscribe(failover());
    pair.hold_reads = true;
    pair.wait(seconds(1));
    pair.engine.redeliver_all(consumer, pair.now());
    pair.flush();
    pair.hold_reads = false;
    pair.publish(TOPIC, numbers(5..20));
    assert_eq!(pair.consume(consumer, seconds(10)), numbers(0..20));
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_paused_consumer_asks_for_nothing_until_it_is_resumed() {
    let (mut pair, consumer) = consuming(shared().queue_size(4).paused(true), singles(0..20));
    assert_eq!(pair.consume(consumer, seconds(100)), NOTHING);
    assert_eq!(states(&pair, consumer), [PartitionState::Paused]);
    pair.engine.resume(consumer, pair.now());
    pair.flush();
    pair.engine.pause(consumer);
    assert_eq!(pair.consume(consumer, seconds(100)), numbers(0..4));
    pair.cluster.cut_all();
    assert_eq!(pair.consume(consumer, seconds(100)), NOTHING);
    pair.engine.resume(consumer, pair.now());
    assert_eq!(pair.consume(consumer, seconds(1)), numbers(4..20));
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_consumer_blocked_on_unacknowledged_messages_goes_on_after_its_acks() {
    let mut pair = Pair::new(Model {
        max_unacked: 10,
        ..Model::default()
    });
    pair.publish(TOPIC, numbers(0..200));
    let consumer = pair.subscribe(shared());
    let held = pair.take(consumer);
    assert!(pair.cluster.consumers(TOPIC, NAME)[0].blocked);
    pair.ack_all(&held);
    assert_eq!(
        pair.consume(consumer, seconds(60)),
        numbers(held.len()..200)
    );
    assert_drained(&mut pair, consumer);
}
