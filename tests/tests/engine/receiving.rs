//! Batch receive, entries opened away from the engine, and what the application can see.

use pulsar_core::{BatchPolicy, Batcher, Opener, Outcome};

use crate::support::*;

/// Each batch that comes within a second, with the millisecond at which it came.
fn batches(pair: &mut Pair, consumer: ConsumerId, policy: BatchPolicy) -> Vec<(Vec<String>, u64)> {
    let (mut batcher, mut batches) = (Batcher::default(), Vec::new());
    for elapsed in 0..1000 {
        while let Some(batch) = pair
            .engine
            .poll_batch(consumer, &mut batcher, &policy, pair.now())
        {
            batches.push((texts(&batch.unwrap()), elapsed));
        }
        pair.wait(millis(1));
    }
    batches
}

#[test]
fn a_batch_ends_at_its_count_its_bytes_or_its_timeout() {
    for policy in each([
        BatchPolicy::new().max_messages(4),
        BatchPolicy::new().max_bytes(4),
    ]) {
        let (mut pair, consumer) = consuming(shared(), [batch(0..3), batch(3..10)]);
        let expected = [
            (numbers(0..4), 0),
            (numbers(4..8), 0),
            (numbers(8..10), 250),
        ];
        assert_eq!(
            batches(&mut pair, consumer, policy.timeout(millis(250))),
            expected
        );
    }
}

#[test]
fn a_batch_may_be_larger_than_the_queue() {
    for subscription in [shared(), shared().queue_size(10)] {
        let (mut pair, consumer) = consuming(subscription, singles(0..300));
        assert_eq!(
            batches(&mut pair, consumer, BatchPolicy::new().max_messages(300))[0].0,
            numbers(0..300)
        );
    }
}

#[test]
fn a_seek_takes_back_a_batch_in_the_making() {
    let (mut pair, consumer) = consuming(shared(), singles(0..2));
    let (mut batcher, policy) = (Batcher::default(), BatchPolicy::new());
    assert!(
        pair.engine
            .poll_batch(consumer, &mut batcher, &policy, pair.now())
            .is_none()
    );
    pair.seek(consumer, Start::Latest).unwrap();
    pair.publish(TOPIC, ["new"]);
    pair.wait(seconds(1));
    let batch = pair
        .engine
        .poll_batch(consumer, &mut batcher, &policy, pair.now());
    assert_eq!(texts(&batch.unwrap().unwrap()), ["new"]);
}

#[test]
fn an_entry_may_be_opened_elsewhere_and_its_rest_put_back() {
    let (mut pair, consumer) = consuming(shared(), [batch(0..3).codec(Codec::Zstd), batch(3..5)]);
    let entry = pair.engine.poll_entry(consumer, pair.now()).unwrap();
    let mut opened = Opener::default().open(entry);
    pair.engine.ack(&opened.next().unwrap().unwrap());
    pair.engine.put_back(consumer, opened);
    assert_eq!(pair.consume(consumer, seconds(1)), numbers(1..5));
    assert_drained(&mut pair, consumer);
}

#[test]
fn the_status_counts_each_message_where_it_is() {
    let (mut pair, consumer) = consuming(shared().queue_size(10), singles(0..30));
    assert_eq!(states(&pair, consumer), [PartitionState::QueueFull]);
    let held: Vec<Message> = (0..4).map(|_| pair.recv(consumer)).collect();
    pair.engine.ack(&held[0]);
    pair.nack(&held[1]);
    pair.flush();
    let status = pair.engine.status(consumer);
    let (partition, counters) = (&status.partitions[0], status.counters);
    assert_eq!(
        (
            partition.window,
            partition.queued,
            partition.permits,
            partition.unacknowledged
        ),
        (10, 10, 0, 3)
    );
    assert_eq!(
        (counters.messages, counters.acks, counters.nacks),
        (4, 1, 1)
    );
    let sizes = pair
        .cluster
        .stored_entries(TOPIC)
        .into_iter()
        .map(|(_, entry)| entry.bytes().len() as u64);
    assert_eq!(counters.bytes, sizes.take(14).sum::<u64>());
    assert!(status.memory > 0);
}

#[test]
fn inspecting_gives_each_brokers_view() {
    let mut pair = Pair::default();
    let partitions = pair.cluster.set_partitions(TOPIC, 2);
    pair.publish(&partitions[1], numbers(0..3));
    let consumer = pair.subscribe(shared());
    let last = pair.take(consumer).pop().unwrap();
    let Ok(Outcome::Inspected {
        partitions: views, ..
    }) = pair.call(Engine::inspect_brokers, consumer)
    else {
        panic!()
    };
    let seen = views
        .into_iter()
        .map(|view| (view.last_message_id, view.backlog, view.unacknowledged));
    assert_eq!(
        Vec::from_iter(seen),
        [(None, 0, 0), (Some(last.id()), 3, 3)]
    );
}
