//! Nacks and ack timeouts bring back that message and no other.

use std::time::Duration;

use crate::support::*;

/// Nacks each delivery, and gives the times between them.
fn pauses(pair: &mut Pair, consumer: ConsumerId, count: u32) -> Vec<Duration> {
    let mut message = pair.recv(consumer);
    let pause = |failures| {
        let nacked_at = pair.cluster.now();
        pair.nack(&message);
        message = pair.recv(consumer);
        assert_eq!(message.redelivery_count(), failures);
        pair.cluster.now() - nacked_at
    };
    (1..=count).map(pause).collect()
}

#[test]
fn only_the_nacked_member_of_a_batch_comes_back() {
    for (kind, index_acks) in each(
        TYPES
            .into_iter()
            .flat_map(|kind| [(kind, true), (kind, false)]),
    ) {
        let mut pair = Pair::new(Model {
            batch_index_acks: index_acks,
            ..Model::default()
        });
        pair.cluster.publish(TOPIC, batch(0..10));
        pair.publish(TOPIC, ["held"]);
        let consumer = pair.subscribe(subscription(kind));
        let held = pair.take(consumer);
        pair.nack(&held[4]);
        pair.ack_all(held[..4].iter().chain(&held[6..10]));
        assert_eq!(pair.consume(consumer, seconds(300)), ["4"]);
        pair.ack_all([&held[5], &held[10]]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_nacked_message_is_never_early_even_across_a_reconnect() {
    for kind in each(TYPES) {
        let (mut pair, consumer) =
            consuming(subscription(kind).nack_delay(seconds(10)), singles(0..2));
        let held = pair.take(consumer);
        pair.nack(&held[0]);
        assert_eq!(pair.consume(consumer, seconds(3)), NOTHING);
        pair.nack(&held[1]);
        pair.cluster.cut_all();
        assert_eq!(pair.consume(consumer, millis(6999)), NOTHING);
        assert_eq!(pair.consume(consumer, seconds(3)), ["0"]);
        assert_eq!(pair.consume(consumer, seconds(1)), ["1"]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn the_back_off_grows_on_every_type_and_stays_at_its_maximum() {
    for kind in each(TYPES) {
        let backoff = Backoff::doubling(seconds(1), seconds(20));
        let (mut pair, consumer) =
            consuming(subscription(kind).nack_backoff(backoff), singles(0..1));
        let pauses: Vec<u64> = pauses(&mut pair, consumer, 70)
            .iter()
            .map(Duration::as_secs)
            .collect();
        assert_eq!(pauses, [&[1, 2, 4, 8, 16][..], &[20; 65]].concat());
    }
}

#[test]
fn a_message_that_always_fails_does_not_starve_the_others() {
    for kind in each(TYPES) {
        let subscription = subscription(kind).nack_delay(millis(0)).queue_size(4);
        let (mut pair, consumer) = consuming(subscription, singles(0..50));
        for _ in 0..500 {
            let message = pair.recv(consumer);
            if message.payload() == b"0" {
                pair.nack(&message)
            } else {
                pair.engine.ack(&message)
            }
            pair.wait(millis(1));
        }
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), 1);
    }
}

#[test]
fn an_ack_after_a_nack_cancels_the_redelivery() {
    let (mut pair, consumer) = consuming(shared(), singles(0..1));
    let message = pair.recv(consumer);
    pair.nack(&message);
    pair.engine.ack(&message);
    assert_drained(&mut pair, consumer);
    assert_eq!(received!(pair, Redeliver), []);
}

#[test]
fn redelivering_everything_brings_back_what_is_held_or_nacked() {
    for kind in each(TYPES) {
        let (mut pair, consumer) = consuming(subscription(kind), [batch(0..4), batch(4..8)]);
        let held: Vec<Message> = (0..6).map(|_| pair.recv(consumer)).collect();
        pair.engine.ack(&held[1]);
        pair.nack(&held[2]);
        pair.engine.redeliver_all(consumer, pair.now());
        assert_eq!(
            pair.consume(consumer, seconds(1)),
            numbers([0, 2, 3, 4, 5, 6, 7])
        );
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn the_ack_clock_starts_when_the_application_takes_the_message() {
    for kind in each(TYPES) {
        let policy = DeadLetter::max_deliveries(2);
        let subscription = subscription(kind)
            .ack_timeout(seconds(3))
            .dead_letter(policy);
        let (mut pair, consumer) = consuming(subscription, [batch(0..3)]);
        for expected in numbers(0..3) {
            pair.wait(seconds(60));
            let message = pair.recv(consumer);
            assert_eq!(
                (message.payload(), message.redelivery_count()),
                (expected.as_bytes(), 0)
            );
            pair.wait(millis(2999));
            pair.engine.ack(&message);
        }
        assert_drained(&mut pair, consumer);
        assert_eq!(pair.engine.status(consumer).counters.nacks, 0);
    }
}

#[test]
fn the_ack_clock_of_a_batch_starts_when_it_is_complete() {
    let (mut pair, consumer) = consuming(shared().ack_timeout(seconds(3)), singles(0..1));
    let mut batcher = pulsar_core::Batcher::default();
    let policy = pulsar_core::BatchPolicy::new().timeout(seconds(10));
    assert!(
        pair.engine
            .poll_batch(consumer, &mut batcher, &policy, pair.now())
            .is_none()
    );
    pair.wait(seconds(10));
    let batch = pair
        .engine
        .poll_batch(consumer, &mut batcher, &policy, pair.now())
        .unwrap()
        .unwrap();
    assert_eq!(texts(&batch), ["0"]);
    assert_eq!(pair.consume(consumer, millis(2999)), NOTHING);
    assert_eq!(pair.consume(consumer, millis(100)), ["0"]);
}

#[test]
fn a_message_comes_back_after_its_ack_timeout_and_that_back_off() {
    for kind in each(TYPES) {
        let subscription = subscription(kind)
            .ack_timeout(seconds(3))
            .ack_timeout_backoff(Backoff::fixed(seconds(2)));
        let (mut pair, consumer) = consuming(subscription, [batch(0..3)]);
        let held = pair.take(consumer);
        pair.ack_all([&held[0], &held[2]]);
        assert_eq!(pair.consume(consumer, millis(4999)), NOTHING);
        assert_eq!(pair.consume(consumer, seconds(1)), ["1"]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_nack_after_the_ack_timeout_adds_no_redelivery() {
    for kind in each(TYPES) {
        let subscription = subscription(kind)
            .ack_timeout(seconds(3))
            .nack_delay(millis(100));
        let (mut pair, consumer) = consuming(subscription, singles(0..1));
        let first = pair.recv(consumer);
        pair.wait(seconds(4));
        pair.nack(&first);
        let second = pair.recv(consumer);
        pair.nack(&first);
        assert_eq!(pair.consume(consumer, seconds(2)), NOTHING);
        assert_eq!(
            (
                second.redelivery_count(),
                pair.engine.status(consumer).counters.nacks
            ),
            (1, 1)
        );
    }
}

#[test]
fn a_nacked_message_may_go_to_another_consumer() {
    let (mut pair, first) = consuming(shared().queue_size(1).nack_delay(seconds(1)), singles(0..1));
    pair.engine.pause(first);
    let message = pair.recv(first);
    let second = pair.subscribe(shared());
    pair.nack(&message);
    let again = pair.recv(second);
    assert_eq!((again.id(), again.redelivery_count()), (message.id(), 1));
}

/// A consumer that holds a batch of ten and has nacked its first, and another that the broker would give that batch to.
fn sharing_a_batch(subscription: Subscription) -> (Pair, Vec<pulsar_core::Message>, ConsumerId) {
    let (mut pair, first) = consuming(subscription.queue_size(1), [batch(0..10)]);
    pair.engine.pause(first);
    let held = pair.take(first);
    let second = pair.subscribe(shared());
    pair.nack(&held[0]);
    (pair, held, second)
}

#[test]
fn a_nack_gives_no_other_consumer_the_members_that_are_still_being_worked_on() {
    let (mut pair, held, second) = sharing_a_batch(shared());
    for message in &held[1..] {
        assert_eq!(pair.consume(second, seconds(50)), NOTHING);
        pair.engine.ack(message);
    }
    assert_eq!(pair.consume(second, seconds(60)), ["0"]);
    assert_eq!(pair.cluster.backlog(TOPIC, NAME), 0);
}

#[test]
fn nacks_also_show_that_a_batch_is_being_worked_on() {
    let (mut pair, held, second) = sharing_a_batch(shared());
    for message in &held[1..] {
        assert_eq!(pair.consume(second, seconds(50)), NOTHING);
        pair.nack(message);
    }
    assert_eq!(pair.consume(second, seconds(60)), numbers(0..10));
}

#[test]
fn a_member_that_is_never_settled_keeps_no_nacked_one_away() {
    let (mut pair, held, second) = sharing_a_batch(shared().nack_delay(seconds(10)));
    pair.ack_all(&held[1..9]);
    assert_eq!(pair.consume(second, millis(19_900)), NOTHING);
    assert_eq!(pair.consume(second, millis(200)), ["0", "9"]);
}

#[test]
fn jobs_that_outlast_the_ack_timeout_and_then_nack_stop_no_partition() {
    for kind in each(TYPES) {
        let mut pair = Pair::default();
        let partitions = pair.cluster.set_partitions(TOPIC, 2);
        let subscription = subscription(kind)
            .ack_timeout(seconds(3))
            .nack_delay(millis(100))
            .queue_size(2);
        let consumer = pair.subscribe(subscription);
        partitions
            .iter()
            .for_each(|partition| _ = pair.publish(partition, ["slow"]));
        for round in 0..5 {
            let held = pair.take(consumer);
            assert_eq!(
                Vec::from_iter(held.iter().map(Message::redelivery_count)),
                [round; 2]
            );
            pair.wait(seconds(4));
            held.iter().for_each(|message| pair.nack(message));
            pair.wait(seconds(1));
        }
        assert_eq!(pair.consume(consumer, seconds(1)), ["slow"; 2]);
        assert_drained(&mut pair, consumer);
    }
}

/// As if the broker had read the first entry, and discarded it or sent it elsewhere.
fn skip_and_send(pair: &mut Pair, skipped: &'static str, sent: &'static str) {
    pair.hold_reads = true;
    pair.publish(TOPIC, [skipped]);
    lose_entries_on_their_way(pair);
    pair.publish(TOPIC, [sent]);
    pair.hold_reads = false;
}

#[test]
fn entries_that_the_broker_skips_at_a_rewind_are_not_overtaken() {
    for is_nack in each([true, false]) {
        let (mut pair, consumer) = consuming(
            exclusive().queue_size(100).nack_delay(millis(1)),
            singles(0..2),
        );
        let held = pair.take(consumer);
        pair.ack_all(&held[1..]);
        pair.hold_reads = true;
        if is_nack {
            pair.nack(&held[0])
        } else {
            pair.engine.redeliver_all(consumer, pair.now())
        }
        pair.wait(millis(5));
        skip_and_send(&mut pair, "2", "3");
        assert_eq!(pair.consume(consumer, seconds(5)), ["0", "2", "3"]);
    }
}

#[test]
fn entries_that_the_broker_skips_long_after_a_rewind_are_not_overtaken() {
    for (is_nack, protocol_version) in each([(true, 21), (false, 21), (true, 17)]) {
        let mut pair = Pair::new(Model {
            protocol_version,
            ..Model::default()
        });
        let consumer = pair.subscribe(exclusive().queue_size(100).nack_delay(millis(1)));
        pair.publish(TOPIC, ["0"]);
        let held = pair.recv(consumer);
        if is_nack {
            pair.nack(&held)
        } else {
            pair.engine.redeliver_all(consumer, pair.now())
        }
        pair.wait(millis(100));
        pair.publish(TOPIC, ["1"]);
        assert_eq!(pair.consume(consumer, seconds(1)), ["0", "1"]);
        skip_and_send(&mut pair, "2", "3");
        assert_eq!(pair.consume(consumer, seconds(5)), ["2", "3"]);
    }
}

#[test]
fn a_rewind_that_overtakes_the_very_first_read_skips_nothing() {
    for protocol_version in each([21, 17]) {
        let mut pair = Pair::new(Model {
            protocol_version,
            ..Model::default()
        });
        let consumer = pair.subscribe(exclusive().queue_size(100));
        pair.engine.redeliver_all(consumer, pair.now());
        pair.wait(millis(5));
        skip_and_send(&mut pair, "0", "1");
        assert_eq!(pair.consume(consumer, seconds(5)), ["0", "1"]);
    }
}

#[test]
fn entries_that_went_to_another_failover_consumer_for_a_moment_are_not_overtaken() {
    let (mut pair, consumer) = consuming(failover().queue_size(100), singles(0..2));
    assert_eq!(pair.consume(consumer, seconds(60)), numbers(0..2));
    skip_and_send(&mut pair, "2", "3");
    assert_eq!(pair.consume(consumer, seconds(5)), ["2", "3"]);
}

#[test]
fn without_epochs_a_new_ledger_does_not_overtake_a_gap_that_is_being_checked() {
    let mut pair = Pair::new(Model {
        protocol_version: 17,
        ..Model::default()
    });
    pair.publish(TOPIC, ["0"]);
    pair.cluster.publish(TOPIC, Publication::marker(21));
    pair.publish(TOPIC, ["1"]);
    pair.cluster.unload(TOPIC);
    let consumer = pair.subscribe(failover().queue_size(100));
    assert_eq!(pair.consume(consumer, millis(100)), ["0"]);
    pair.hold_writes = true;
    pair.wait(millis(300));
    pair.publish(TOPIC, ["2"]);
    assert_eq!(pair.consume(consumer, millis(10)), NOTHING);
    pair.hold_writes = false;
    assert_eq!(pair.consume(consumer, seconds(5)), ["1", "2"]);
}

#[test]
fn failover_checks_the_gaps_of_a_topic_that_has_many_ever_more_rarely() {
    let (mut pair, consumer) = consuming(failover(), []);
    for _ in 0..1000 {
        pair.cluster.publish(TOPIC, Publication::marker(21));
        pair.publish(TOPIC, ["a"]);
        assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
    }
    assert_eq!(received!(pair, Redeliver).len(), 9);
}

#[test]
fn the_gaps_of_a_replay_are_checked_once_by_a_rewind_that_overtakes_no_read() {
    let (mut pair, consumer) = consuming(exclusive().queue_size(10), singles(0..100));
    let held = [(); 6].map(|()| pair.recv(consumer));
    [1, 3].iter().for_each(|at| pair.ack_all(&held[*at..=*at]));
    pair.engine.redeliver_all(consumer, pair.now());
    assert_eq!(pair.consume(consumer, millis(240)), ["0"]);
    assert_eq!(pair.cluster.consumers(TOPIC, NAME)[0].permits, 0);
    let rest = [numbers(2..3), numbers(4..100)].concat();
    assert_eq!(pair.consume(consumer, millis(20)), rest);
    assert_drained(&mut pair, consumer);
}

#[test]
fn entries_that_the_broker_skips_after_the_check_of_a_true_gap_come_in_order() {
    for (subscription, later) in each([
        (exclusive(), 4..4),
        (exclusive(), 4..5),
        (failover(), 4..4),
        (failover(), 4..5),
    ]) {
        let (mut pair, consumer) = consuming(subscription.queue_size(100), singles(0..1));
        assert_eq!(pair.consume(consumer, seconds(1)), ["0"]);
        pair.engine.redeliver_all(consumer, pair.now());
        pair.wait(seconds(1));
        pair.cluster.publish(TOPIC, Publication::marker(21));
        pair.publish(TOPIC, numbers(1..4));
        assert_eq!(pair.consume(consumer, millis(100)), NOTHING);
        pair.hold_reads = true;
        pair.wait(millis(200));
        lose_entries_after(&mut pair, 1);
        pair.publish(TOPIC, numbers(later.clone()));
        pair.hold_reads = false;
        assert_eq!(pair.consume(consumer, seconds(5)), numbers(1..later.end));
    }
}

#[test]
fn a_replay_that_jumps_to_the_end_of_the_topic_is_asked_for_again() {
    let (mut pair, consumer) = consuming(exclusive().queue_size(100), singles(0..5));
    pair.recv(consumer);
    pair.hold_reads = true;
    pair.engine.redeliver_all(consumer, pair.now());
    pair.wait(millis(5));
    lose_entries_after(&mut pair, 2);
    pair.hold_reads = false;
    assert_eq!(pair.consume(consumer, seconds(5)), numbers(0..5));
}

#[test]
fn a_rewind_that_waits_for_a_full_queue_needs_no_timer() {
    let subscription = exclusive().queue_size(1).nack_delay(millis(100));
    let (mut pair, consumer) = consuming(subscription, singles(0..5));
    for message in [(); 2].map(|()| pair.recv(consumer)) {
        pair.nack(&message);
        pair.wait(seconds(2));
    }
    assert!(pair.engine.poll_timeout().unwrap().since(pair.now()) > seconds(1));
    assert_eq!(sorted(pair.consume(consumer, seconds(5))), numbers(0..5));
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_key_shared_broker_is_reminded_after_each_lull_and_sends_nothing_twice() {
    for (kind, each_lull) in each([
        (SubscriptionType::KeyShared, 8),
        (SubscriptionType::Shared, 0),
    ]) {
        let mut pair = Pair::default();
        let consumer = pair.subscribe(subscription(kind));
        for lulls in 1..=2 {
            pair.publish(TOPIC, ["a"]);
            assert_eq!(texts(&pair.take(consumer)), ["a"]);
            assert!(pair.consume(consumer, seconds(600)).is_empty());
            assert_eq!(received!(pair, Redeliver).len(), lulls * each_lull);
        }
    }
}

#[test]
fn a_key_shared_broker_is_reminded_for_as_long_as_an_end_is_waited_for() {
    let (mut pair, holder) = consuming(subscription(SubscriptionType::KeyShared), singles(0..1));
    pair.recv(holder);
    pair.engine.pause(holder);
    let consumer = pair.subscribe(subscription(SubscriptionType::KeyShared).stop_at_end(true));
    assert_eq!(pair.consume(consumer, seconds(300)), NOTHING);
    let reminders = received!(pair, Redeliver).len();
    assert_eq!(pair.consume(consumer, seconds(10)), NOTHING);
    assert!(received!(pair, Redeliver).len() > reminders);
}
