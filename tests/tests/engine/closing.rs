//! Closing and unsubscribing.

use crate::support::*;

fn with_unsent_acks() -> (Pair, ConsumerId) {
    let (mut pair, consumer) = consuming(shared(), [batch(0..5), batch(5..10)]);
    for _ in 0..7 {
        let message = pair.recv(consumer);
        pair.engine.ack(&message);
    }
    (pair, consumer)
}

#[test]
fn a_close_first_delivers_exactly_the_acks_that_were_made() {
    for fault in each([
        None,
        Some(Fault::Cut),
        Some(Fault::Fail(ServerError::PersistenceError)),
    ]) {
        let (mut pair, consumer) = with_unsent_acks();
        fault.inspect(|fault| pair.cluster.inject(Request::Ack, *fault));
        pair.call(Engine::close, consumer).unwrap();
        assert_eq!(pair.cluster.consumers(TOPIC, NAME), []);
        let next = pair.subscribe(shared());
        assert_eq!(texts(&pair.take(next)), numbers(7..10));
    }
}

#[test]
fn a_close_that_cannot_deliver_its_acks_says_so_at_its_deadline() {
    let (mut pair, consumer) = with_unsent_acks();
    pair.cluster.stop_broker(0);
    assert_error(
        &pair.call(Engine::close, consumer).unwrap_err(),
        ErrorCode::AcksUnconfirmed,
        TOPIC,
    );
    assert_eq!(
        (pair.cluster.now(), pair.engine.state(consumer)),
        (seconds(30), ConsumerState::Closed)
    );
}

#[test]
fn a_close_that_owes_nothing_needs_no_broker() {
    let (mut pair, consumer) = consuming(shared(), []);
    pair.cluster.stop_broker(0);
    pair.wait(seconds(1));
    pair.call(Engine::close, consumer).unwrap();
    assert_eq!(pair.cluster.now(), seconds(1));
}

#[test]
fn a_close_may_be_repeated_and_ends_whatever_is_under_way() {
    let mut pair = Pair::default();
    pair.cluster.set_partitions(TOPIC, 3);
    let consumer = pair.subscribe(shared().topic("other"));
    pair.cluster
        .inject_times(Request::ConsumerStats, Fault::Ignore, 4);
    pair.cluster.inject_times(Request::Seek, Fault::Ignore, 4);
    let now = pair.now();
    let unfinished = [
        pair.engine.inspect_brokers(consumer, now),
        pair.engine.seek(consumer, &Start::Earliest, now),
    ];
    let closes = [
        pair.engine.close(consumer, now),
        pair.engine.close(consumer, now),
    ];
    closes
        .into_iter()
        .for_each(|close| _ = pair.finish(close).unwrap());
    unfinished
        .into_iter()
        .for_each(|call| assert_eq!(pair.finish(call).unwrap_err().code(), ErrorCode::Closed));
    pair.call(Engine::close, consumer).unwrap();
    assert_eq!(
        pair.seek(consumer, Start::Latest).unwrap_err().code(),
        ErrorCode::Closed
    );
    assert_eq!(
        (pair.cluster.now(), pair.cluster.consumers(TOPIC, NAME)),
        (seconds(0), vec![])
    );
}

#[test]
fn a_close_during_the_subscribe_leaves_no_consumer_behind() {
    let mut pair = Pair::default();
    pair.cluster
        .inject(Request::Subscribe, Fault::DelayReply(seconds(5)));
    let (consumer, subscribe) = pair.engine.subscribe(exclusive(), pair.now()).unwrap();
    pair.wait(seconds(1));
    pair.call(Engine::close, consumer).unwrap();
    assert_eq!(
        pair.finish(subscribe).unwrap_err().code(),
        ErrorCode::Closed
    );
    pair.wait(seconds(10));
    assert_eq!(pair.cluster.consumers(TOPIC, NAME), []);
}

#[test]
fn nothing_comes_after_a_close_even_from_an_open_batch() {
    let (mut pair, consumer) = with_unsent_acks();
    pair.engine.close(consumer, pair.now());
    assert!(pair.engine.poll_message(consumer, pair.now()).is_none());
    assert!(pair.next(consumer).is_none());
}

#[test]
fn an_engine_with_no_consumers_closes_its_connections_and_sleeps() {
    let (mut pair, consumer) = with_unsent_acks();
    pair.call(Engine::close, consumer).unwrap();
    pair.wait(seconds(120));
    assert_eq!(
        (pair.cluster.connections(), pair.engine.poll_timeout()),
        (vec![], None)
    );
}

#[test]
fn unsubscribing_deletes_the_subscription_on_every_partition() {
    let mut pair = Pair::default();
    pair.cluster.set_partitions(TOPIC, 3);
    let consumer = pair.subscribe(shared());
    pair.cluster.unload(TOPIC);
    pair.call(Engine::unsubscribe, consumer).unwrap();
    assert_eq!(pair.cluster.subscriptions(TOPIC), NOTHING);
}

#[test]
fn unsubscribing_fails_while_another_consumer_is_attached() {
    let (mut pair, consumer) = with_unsent_acks();
    let other = pair.subscribe(shared());
    let error = pair.call(Engine::unsubscribe, consumer).unwrap_err();
    assert!(
        error.to_string().contains("cannot unsubscribe from"),
        "{error}"
    );
    assert_eq!(pair.consume(other, seconds(1)), numbers(7..10));
}
