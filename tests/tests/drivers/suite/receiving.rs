use std::sync::mpsc;
use std::thread;

use super::api::{BatchPolicy, ErrorCode, Notice, PartitionState};
use super::*;

#[test]
fn every_way_to_receive_continues_the_same_stream() {
    let rig = Rig::with(0..20);
    let mut consumer = rig.consumer();
    assert_eq!(number(&consumer.recv().done().unwrap().unwrap()), 0);
    assert_eq!(number(&consumer.try_recv().unwrap().unwrap()), 1);
    assert_eq!(
        number(
            &consumer
                .recv_timeout(Duration::ZERO)
                .done()
                .unwrap()
                .unwrap()
        ),
        2
    );
    let mut batch = |policy| {
        Vec::from_iter(
            consumer
                .recv_batch(&policy)
                .done()
                .unwrap()
                .unwrap()
                .iter()
                .map(number),
        )
    };
    assert_eq!(
        batch(BatchPolicy::new().max_messages(9).timeout(PATIENCE)),
        Vec::from_iter(3..12)
    );
    assert_eq!(
        batch(BatchPolicy::new().timeout(MOMENT)),
        Vec::from_iter(12..20)
    );
    assert!(consumer.try_recv().unwrap().is_none());
    assert!(consumer.recv_timeout(MOMENT).done().unwrap().is_none());
    rig.publish(20..21);
    assert_eq!(
        number(
            &consumer
                .recv_timeout(Duration::MAX)
                .done()
                .unwrap()
                .unwrap()
        ),
        20
    );
}

#[test]
fn a_reader_ends_in_every_way_to_receive() {
    let rig = Rig::with(0..3);
    let mut reader = rig.subscribe(Subscription::reader().stop_at_end(true));
    assert_eq!(
        reader
            .recv_batch(&BatchPolicy::new().timeout(PATIENCE))
            .done()
            .unwrap()
            .unwrap()
            .len(),
        3
    );
    assert!(reader.recv().done().is_none());
    assert!(reader.recv_batch(&BatchPolicy::new()).done().is_none());
    assert_eq!(
        reader.try_recv().unwrap_err().code(),
        ErrorCode::EndOfStream
    );
    assert_eq!(
        reader.recv_timeout(PATIENCE).done().unwrap_err().code(),
        ErrorCode::EndOfStream
    );
}

#[test]
fn large_and_chunked_messages_arrive_whole() {
    let (rig, payload) = (
        Rig::with(0..0),
        Vec::from_iter((0..4_000_000u32).map(|n| (n % 251) as u8)),
    );
    rig.server
        .cluster()
        .publish("t", Publication::single(&payload[..]));
    rig.server
        .cluster()
        .publish("t", Publication::chunked(&payload[..], 100_000));
    let mut consumer = rig.consumer();
    assert!(next(&mut consumer).payload() == payload && next(&mut consumer).payload() == payload);
}

#[test]
fn damage_is_an_error_in_its_place() {
    let rig = Rig::with(0..1);
    rig.server.cluster().publish(
        "t",
        Publication::single("x").damage(model::Damage::Checksum),
    );
    rig.publish(1..2);
    let mut consumer = rig.consumer();
    assert_eq!(take(&mut consumer, 1), [0]);
    let error = consumer.recv().done().unwrap().unwrap_err();
    assert_eq!(
        (error.code(), error.is_fatal()),
        (ErrorCode::ChecksumMismatch, false)
    );
    assert_eq!(take(&mut consumer, 1), [1]);
    consumer.ack(error.damage().unwrap());
    rig.await_unacked(2);
}

#[test]
fn acks_from_other_threads_reach_the_broker_unprompted() {
    let rig = Rig::with(0..10_000);
    let mut consumer = rig.consumer();
    let senders = [(); 4].map(|()| {
        let ((sender, tokens), acker) = (mpsc::channel(), consumer.acker());
        thread::spawn(move || tokens.iter().for_each(|token| acker.ack(&token)));
        sender
    });
    senders
        .iter()
        .cycle()
        .take(10_000)
        .for_each(|to| to.send(next(&mut consumer).ack_token()).unwrap());
    rig.await_unacked(0);
}

#[test]
fn cumulative_and_ungrouped_acks_are_confirmed() {
    let rig = Rig::with(0..30);
    let mut consumer = rig.subscribe(subscription().ack_group_time(Duration::ZERO));
    let messages = Vec::from_iter((0..30).map(|_| next(&mut consumer)));
    consumer.ack_cumulative(&messages[19]).unwrap();
    consumer.confirm_acks().done().unwrap();
    assert_eq!(
        (
            rig.unacked(),
            consumer.inspect_brokers().done().unwrap()[0].backlog
        ),
        (10, 1)
    );
    consumer.ack(&messages[25]);
    rig.await_unacked(9);
}

#[test]
fn a_nack_or_an_ack_timeout_brings_back_that_message_only() {
    for subscription in [
        subscription(),
        subscription().subscription_type(api::SubscriptionType::Shared),
    ] {
        for nacks in [true, false] {
            let rig = Rig::with(0..1);
            let timeout = if nacks { PATIENCE } else { MOMENT };
            let mut consumer = rig.subscribe(subscription.clone().ack_timeout(timeout));
            let first = next(&mut consumer);
            if nacks {
                consumer.nack(&first);
            }
            let again = next(&mut consumer);
            assert_eq!((again.id(), again.redelivery_count()), (first.id(), 1));
        }
    }
}

#[test]
fn the_ack_timeout_of_a_batch_starts_when_it_is_returned() {
    let rig = Rig::with(0..1);
    let mut consumer = rig.subscribe(subscription().ack_timeout(MOMENT));
    let batch = consumer
        .recv_batch(&BatchPolicy::new().timeout(MOMENT * 10))
        .done()
        .unwrap()
        .unwrap();
    assert_eq!(
        Vec::from_iter(batch.iter().map(Message::redelivery_count)),
        [0]
    );
    assert_eq!(next(&mut consumer).redelivery_count(), 1);
}

#[test]
fn clones_share_the_messages() {
    let rig = Rig::with(0..5000);
    let consumer = rig.consumer();
    let threads = [(); 4].map(|()| {
        let mut consumer = consumer.clone();
        let next = move || {
            consumer
                .recv()
                .done()
                .map(Result::unwrap)
                .inspect(|message| consumer.ack(message))
        };
        thread::spawn(|| Vec::from_iter(std::iter::from_fn(next).map(|message| number(&message))))
    });
    rig.await_unacked(0);
    consumer.close().done().unwrap();
    let mut numbers = Vec::from_iter(
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap()),
    );
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..5000));
}

#[test]
fn a_dropped_clone_leaves_the_rest_of_its_batch() {
    let rig = Rig::with(0..20);
    let mut consumer = rig.consumer();
    assert_eq!(take(&mut consumer.clone(), 3), [0, 1, 2]);
    assert_eq!(take(&mut consumer, 17), Vec::from_iter(3..20));
}

#[test]
fn a_seek_voids_what_was_at_hand() {
    let rig = Rig::with(0..30);
    let mut consumer = rig.consumer();
    let messages = Vec::from_iter((0..15).map(|_| next(&mut consumer)));
    consumer
        .clone()
        .seek(Start::At(messages[4].id()))
        .done()
        .unwrap();
    consumer.ack(&messages[14]);
    assert_eq!(take(&mut consumer, 26), Vec::from_iter(4..30));
    consumer.seek_topic("t", Start::Earliest).done().unwrap();
    assert_eq!(take(&mut consumer, 2), [0, 1]);
    consumer.redeliver_all();
    assert_eq!(take(&mut consumer, 2), [0, 1]);
}

#[test]
fn a_paused_consumer_asks_for_nothing() {
    let rig = Rig::with(0..1);
    let mut consumer = rig.subscribe(subscription().paused(true));
    assert!(consumer.recv_timeout(MOMENT).done().unwrap().is_none());
    assert_eq!(
        consumer.status().partitions[0].state,
        PartitionState::Paused
    );
    consumer.resume();
    assert_eq!(take(&mut consumer, 1), [0]);
}

#[test]
fn a_reconnect_is_told_and_repeats_nothing() {
    let rig = Rig::with(0..20);
    let mut consumer = rig.consumer();
    assert!(matches!(
        consumer.try_recv_notice(),
        Some(Notice::Attached { again: false, .. })
    ));
    let held = Vec::from_iter((0..10).map(|_| next(&mut consumer)));
    rig.server.cluster().restart_broker(0);
    assert!(matches!(
        consumer.recv_notice().done(),
        Some(Notice::Detached { .. })
    ));
    while !matches!(
        consumer.recv_notice().done().unwrap(),
        Notice::Attached { again: true, .. }
    ) {}
    rig.publish(20..30);
    assert_eq!(take(&mut consumer, 20), Vec::from_iter(10..30));
    held.iter().for_each(|message| consumer.ack(message));
    rig.await_unacked(20);
}

#[test]
fn pings_are_answered_while_the_application_does_nothing() {
    let config = model::Config {
        keep_alive: Some(Duration::from_millis(500)),
        ..Default::default()
    };
    let rig = Rig {
        server: Server::start(config).unwrap(),
    };
    rig.publish(0..1000);
    let consumer = rig.consumer();
    let is_pong =
        |received: &&model::Received| matches!(received.command, model::wire::Command::Pong(_));
    rig.server
        .wait_until(|cluster| cluster.commands().iter().filter(is_pong).count() >= 3);
    assert_eq!(consumer.status().counters.reconnects, 0);
}

#[test]
fn a_silent_connection_is_replaced() {
    let rig = Rig::with(0..0);
    let client = connect(rig.config().keep_alive(Duration::from_millis(300)));
    let mut consumer = client
        .subscribe(Subscription::shared("s").topic("t"))
        .done()
        .unwrap();
    rig.server
        .wait_until(|cluster| cluster.consumers("t", "s")[0].permits > 0);
    let connection = rig.server.cluster().consumers("t", "s")[0].connection;
    rig.server.cluster().silence(connection);
    rig.publish(0..100);
    next(&mut consumer);
    assert!(consumer.status().counters.reconnects > 0);
}

#[test]
fn the_end_of_an_old_backlog_and_the_message_after_it_are_not_left_in_the_socket() {
    const COUNT: u32 = 12_000;
    let rig = Rig::with(0..0);
    for number in 0..COUNT {
        rig.server.cluster().publish(
            "t",
            Publication::single(format!("{number:01000}")).publish_time(1),
        );
    }
    // No ping may come to the rescue.
    let client = connect(
        rig.config()
            .keep_alive(PATIENCE * 10)
            .operation_timeout(PATIENCE * 10),
    );
    let mut consumer = client.subscribe(subscription().topic("t")).done().unwrap();
    assert_eq!(
        take(&mut consumer, COUNT as usize),
        Vec::from_iter(0..COUNT)
    );
    rig.publish(7..8);
    assert_eq!(take(&mut consumer, 1), [7]);
}

#[test]
fn threads_that_ack_their_own_batches_in_order_ack_just_those_messages() {
    let rig = Rig::with(0..20_000);
    let mut consumer = rig.consumer();
    let messages = Vec::from_iter((0..20_000).map(|_| next(&mut consumer)));
    let is_left = |number: u32| number % 37 == 5;
    thread::scope(|scope| {
        for first in 0..3 {
            let (acker, batches) = (consumer.acker(), messages.chunks(10).skip(first).step_by(3));
            let acked = batches
                .flatten()
                .filter(move |message| !is_left(number(message)));
            scope.spawn(move || acked.for_each(|message| acker.ack(message)));
        }
    });
    consumer.close().done().unwrap();
    let unacked = rig.server.cluster().unacked("t", "s");
    let numbers = unacked
        .iter()
        .map(|id| id.entry.entry as u32 * 10 + id.index);
    assert_eq!(
        Vec::from_iter(numbers),
        Vec::from_iter((0..20_000).filter(|number| is_left(*number)))
    );
}
