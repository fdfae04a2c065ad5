//! What the broker is told, and when.

use crate::support::*;

fn unacked_indexes(pair: &Pair) -> Vec<u32> {
    pair.cluster
        .unacked(TOPIC, NAME)
        .iter()
        .map(|id| id.index)
        .collect()
}

#[test]
fn acking_one_member_never_acks_its_batch() {
    for (ours, brokers) in each([(true, true), (true, false), (false, true)]) {
        let mut pair = Pair::new(Model {
            batch_index_acks: brokers,
            ..Model::default()
        });
        pair.cluster.publish(TOPIC, batch(0..10));
        let consumer = pair.subscribe(shared().batch_index_acks(ours));
        let message = pair.recv(consumer);
        pair.engine.ack(&message);
        pair.call(Engine::close, consumer).unwrap();
        let next = pair.subscribe(shared());
        assert_eq!(
            texts(&pair.take(next)),
            numbers(usize::from(ours && brokers)..10)
        );
    }
}

#[test]
fn the_last_ack_of_a_batch_names_the_bare_entry_in_any_order() {
    for index_acks in each([true, false]) {
        let (mut pair, consumer) = consuming(shared().batch_index_acks(index_acks), []);
        for mut order in 0..120 {
            pair.cluster.publish(TOPIC, batch(0..5));
            let mut held = pair.take(consumer);
            while let count @ 1.. = held.len() {
                let expected = held
                    .iter()
                    .map(|message| message.id().batch_index().unwrap());
                assert_eq!(
                    unacked_indexes(&pair),
                    if index_acks {
                        expected.collect()
                    } else {
                        vec![0, 1, 2, 3, 4]
                    }
                );
                pair.engine.ack(&held.remove(order % count));
                order /= count;
                pair.wait(seconds(1));
            }
            assert_eq!(pair.cluster.acks().last().unwrap().ack_set, [0; 0]);
            assert_eq!(pair.cluster.backlog(TOPIC, NAME), 0);
        }
    }
}

#[test]
fn acks_go_together_by_time_or_by_count() {
    let subscription = shared()
        .queue_size(1000)
        .ack_group_time(seconds(1))
        .ack_group_size(50);
    let (mut pair, consumer) = consuming(subscription, singles(0..100));
    let held = pair.take(consumer);
    pair.ack_all(&held[..49]);
    pair.wait(millis(999));
    assert_eq!(pair.cluster.acks(), []);
    pair.wait(millis(1));
    pair.ack_all(&held[49..]);
    pair.flush();
    assert_eq!(
        Vec::from_iter(received!(pair, Ack).iter().map(|ack| ack.message_id.len())),
        [49, 50]
    );
    assert_drained(&mut pair, consumer);
}

#[test]
fn an_ack_counts_once_and_only_for_its_own_consumer() {
    let (mut pair, consumer) = consuming(shared(), [batch(0..2)]);
    let other = pair.subscribe(shared().name("audit"));
    let (ours, _theirs) = (pair.take(consumer), pair.take(other));
    pair.ack_all([&ours[0], &ours[0], &Message::builder().build()]);
    pair.nack(&ours[0]);
    assert_eq!(pair.consume(consumer, seconds(100)), NOTHING);
    assert_eq!(
        (unacked_indexes(&pair), pair.cluster.acked(TOPIC, "audit")),
        (vec![1], vec![])
    );
    assert_eq!(pair.engine.status(consumer).counters.acks, 1);
}

#[test]
fn a_cumulative_ack_inside_a_batch_leaves_the_rest_of_it() {
    let (mut pair, consumer) = consuming(exclusive(), [batch(0..10), batch(10..20)]);
    let held = pair.take(consumer);
    pair.engine.ack_cumulative(&held[10]).unwrap();
    pair.engine.redeliver_all(consumer, pair.now());
    assert_eq!(texts(&pair.take(consumer)), numbers(11..20));
    assert_eq!(unacked_indexes(&pair), Vec::from_iter(1..10));
}

#[test]
fn a_cumulative_ack_frees_all_that_lies_before_it() {
    let (mut pair, consumer) = consuming(failover(), (0..100).map(|_| batch(0..10)));
    let last = pair.take(consumer).pop().unwrap();
    assert_eq!(
        pair.engine.status(consumer).partitions[0].unacknowledged,
        1000
    );
    pair.engine.ack_cumulative(&last).unwrap();
    assert_drained(&mut pair, consumer);
    assert_eq!(pair.cluster.acks().len(), 1);
}

#[test]
fn a_cumulative_ack_is_refused_where_consumers_share_a_partition() {
    for kind in [SubscriptionType::Shared, SubscriptionType::KeyShared] {
        let (mut pair, consumer) = consuming(subscription(kind), singles(0..1));
        let message = pair.recv(consumer);
        assert_error(
            &pair.engine.ack_cumulative(&message).unwrap_err(),
            ErrorCode::Unsupported,
            "Exclusive",
        );
    }
}

#[test]
fn an_ack_that_a_connection_lost_is_sent_again() {
    for (cumulative, version) in each([(true, 21), (false, 21), (true, 15), (false, 15)]) {
        let mut pair = Pair::new(Model {
            protocol_version: version,
            ..Model::default()
        });
        pair.publish(TOPIC, numbers(0..10));
        let consumer = pair.subscribe(exclusive());
        let held = pair.take(consumer);
        pair.cluster.inject(Request::Ack, Fault::Cut);
        if cumulative {
            pair.engine.ack_cumulative(&held[9]).unwrap()
        } else {
            pair.ack_all(&held)
        }
        // A broker that gives no receipts may send them again, which is no loss.
        let again = pair.consume(consumer, seconds(10));
        assert!(again.is_empty() || version < 17, "{again:?}");
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn an_ack_that_is_refused_or_unanswered_is_sent_again() {
    for fault in each([Fault::Fail(ServerError::PersistenceError), Fault::Ignore]) {
        let (mut pair, consumer) = consuming(shared(), [batch(0..3)]);
        pair.cluster.inject(Request::Ack, fault);
        let message = pair.recv(consumer);
        pair.engine.ack(&message);
        pair.wait(seconds(60));
        assert_eq!(unacked_indexes(&pair), [1, 2]);
        assert_notice(&mut pair, consumer, "will be sent again");
    }
}

#[test]
fn a_slow_jobs_ack_still_counts_after_a_reconnect() {
    let (mut pair, consumer) = consuming(shared(), singles(0..1));
    let token = pair.recv(consumer).ack_token();
    pair.cluster.unload(TOPIC);
    assert_eq!(pair.consume(consumer, seconds(300)), NOTHING);
    pair.engine.ack(&token);
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_confirmation_waits_for_the_receipt() {
    let (mut pair, consumer) = consuming(shared(), singles(0..1));
    pair.cluster
        .inject(Request::Ack, Fault::DelayReply(seconds(5)));
    let message = pair.recv(consumer);
    pair.engine.ack(&message);
    pair.call(Engine::confirm_acks, consumer).unwrap();
    assert_eq!(
        (pair.cluster.now(), pair.cluster.backlog(TOPIC, NAME)),
        (seconds(5), 0)
    );
}

#[test]
fn a_confirmation_outlives_the_attachment_that_owed_the_receipt() {
    let (mut pair, consumer) = consuming(shared(), singles(0..1));
    pair.cluster.inject(Request::Ack, Fault::Ignore);
    let message = pair.recv(consumer);
    pair.engine.ack(&message);
    let confirmation = pair.engine.confirm_acks(consumer, pair.now());
    pair.flush();
    pair.cluster.unload(TOPIC);
    pair.finish(confirmation).unwrap();
    assert!(pair.cluster.now() < seconds(1) && pair.cluster.backlog(TOPIC, NAME) == 0);
}

#[test]
fn a_confirmation_fails_at_its_deadline() {
    let (mut pair, consumer) = consuming(shared(), singles(0..1));
    let message = pair.recv(consumer);
    pair.cluster.stop_broker(0);
    pair.engine.ack(&message);
    let error = pair.call(Engine::confirm_acks, consumer).unwrap_err();
    assert_error(&error, ErrorCode::AcksUnconfirmed, "connection refused");
    assert_eq!(pair.cluster.now(), seconds(30));
}

#[test]
fn acks_in_order_count_at_once_and_stop_where_the_application_did() {
    for count in each(0..=10) {
        let (mut pair, consumer) = consuming(shared(), [batch(0..10)]);
        let held = pair.take(consumer);
        held[..count]
            .iter()
            .for_each(|message| pair.engine.ack(message));
        let status = pair.engine.status(consumer);
        assert_eq!(
            (status.counters.acks, status.unacknowledged),
            (count as u64, 10 - count as u64)
        );
        pair.wait(seconds(1));
        assert_eq!(unacked_indexes(&pair), Vec::from_iter(count as u32..10));
    }
}

/// A consumer that holds the last two members of a batch, whose first two were acknowledged before it came.
fn holding_the_rest_of_a_batch(model: Model) -> (Pair, ConsumerId, [Message; 2]) {
    let mut pair = Pair::new(Model {
        batch_index_acks: true,
        ..model
    });
    pair.cluster.publish(TOPIC, batch(0..4));
    let earlier = pair.subscribe(shared());
    let taken = pair.take(earlier);
    pair.engine.ack_all(&taken[..2]);
    pair.call(Engine::close, earlier).unwrap();
    let consumer = pair.subscribe(shared());
    let held = [(); 2].map(|()| pair.recv(consumer));
    assert_eq!(texts(&held), ["2", "3"]);
    (pair, consumer, held)
}

#[test]
fn without_transactions_the_rest_of_a_batch_finishes_it_although_the_topic_has_moved() {
    for protocol_version in each([17, 21]) {
        let (mut pair, consumer, held) = holding_the_rest_of_a_batch(Model {
            protocol_version,
            ..Model::default()
        });
        pair.cluster.restart_broker(0);
        pair.engine.ack_all(&held);
        assert_eq!(pair.consume(consumer, seconds(10)), NOTHING);
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), 0);
    }
}

#[test]
fn with_transactions_no_ack_claims_the_members_that_were_left_out() {
    for protocol_version in each([17, 21]) {
        let (mut pair, consumer, held) = holding_the_rest_of_a_batch(Model {
            protocol_version,
            coordinators: 1,
            ..Model::default()
        });
        pair.cluster.restart_broker(0);
        pair.engine.ack_all(&held);
        assert_eq!(pair.consume(consumer, seconds(10)), ["0", "1"]);
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), 0);
    }
}
