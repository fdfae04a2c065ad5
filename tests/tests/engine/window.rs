//! How much is fetched ahead, how partitions share that, and the limits on memory.

use std::time::Duration;

use crate::support::*;

fn window(pair: &Pair, consumer: ConsumerId) -> u64 {
    pair.engine
        .status(consumer)
        .partitions
        .iter()
        .map(|partition| partition.window)
        .sum()
}

fn fetched_ahead(pair: &Pair, consumer: ConsumerId) -> u64 {
    let partitions = pair.engine.status(consumer).partitions;
    partitions
        .iter()
        .map(|partition| partition.queued + partition.permits.max(0) as u64)
        .sum()
}

fn work(pair: &mut Pair, consumer: ConsumerId, count: usize, each: Duration) -> Vec<Message> {
    let job = |_| {
        let message = pair.recv(consumer);
        pair.wait(each);
        pair.engine.ack(&message);
        message
    };
    (0..count).map(job).collect()
}

/// An application that takes no time, on a network that takes a millisecond.
fn race(pair: &mut Pair, consumer: ConsumerId, round_trips: usize) -> usize {
    let mut count = 0;
    for _ in 0..round_trips {
        pair.wait(millis(1));
        while let Some(message) = pair.engine.poll_message(consumer, pair.now()) {
            pair.engine.ack(&message.unwrap());
            count += 1;
        }
    }
    count
}

fn partitioned(pair: &mut Pair, count: u32, payloads: &[impl AsRef<[u8]>]) -> Vec<String> {
    let partitions = pair.cluster.set_partitions(TOPIC, count);
    partitions
        .iter()
        .for_each(|partition| _ = pair.publish(partition, payloads));
    partitions
}

#[test]
fn the_window_doubles_while_the_application_waits_for_credit() {
    let (mut pair, consumer) = consuming(shared(), (0..2000).map(|_| batch(0..10)));
    assert_eq!(window(&pair, consumer), 8);
    assert_eq!(race(&mut pair, consumer, 14), 20_000);
}

#[test]
fn the_window_stays_small_on_a_quiet_topic() {
    let (mut pair, consumer) = consuming(shared(), []);
    for _ in 0..100 {
        pair.publish(TOPIC, ["a"]);
        assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
    }
    assert!(window(&pair, consumer) <= 8);
}

#[test]
fn a_slow_consumer_does_not_hoard() {
    let (mut pair, consumer) = consuming(shared(), singles(0..1000));
    work(&mut pair, consumer, 20, seconds(1));
    assert!((1..=2).contains(&fetched_ahead(&pair, consumer)));
}

#[test]
fn the_window_shrinks_when_the_application_slows_down() {
    let (mut pair, consumer) = consuming(shared(), singles(0..3000));
    race(&mut pair, consumer, 6);
    assert!(window(&pair, consumer) >= 256);
    work(&mut pair, consumer, 1000, millis(20));
    assert!(
        fetched_ahead(&pair, consumer) <= 8,
        "{:?}",
        pair.engine.status(consumer)
    );
}

#[test]
fn the_window_covers_the_applications_appetite() {
    let (mut pair, consumer) = consuming(shared(), singles(0..1000));
    pair.engine.set_appetite(consumer, 64);
    work(&mut pair, consumer, 100, seconds(1));
    assert!((48..=64).contains(&fetched_ahead(&pair, consumer)));
}

#[test]
fn permits_go_out_in_steps_of_a_quarter_of_the_window() {
    let (mut pair, consumer) = consuming(shared().queue_size(100), singles(0..500));
    work(&mut pair, consumer, 500, millis(1));
    let flows = received!(pair, Flow);
    assert!(
        flows.len() > 5 && flows.iter().all(|flow| flow.message_permits >= 25),
        "{flows:?}"
    );
}

#[test]
fn a_fixed_window_holds_over_all_partitions() {
    for size in each([1, 4, 10, 100]) {
        let mut pair = Pair::default();
        partitioned(&mut pair, 4, &numbers(0..100));
        let consumer = pair.subscribe(shared().queue_size(size));
        for _ in 0..400 {
            assert!(
                fetched_ahead(&pair, consumer) <= size.max(4).into(),
                "{:#?}",
                pair.engine.status(consumer)
            );
            work(&mut pair, consumer, 1, millis(10));
        }
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn busy_partitions_take_turns() {
    for subscription in [shared(), shared().queue_size(1), shared().queue_size(100)] {
        let mut pair = Pair::default();
        partitioned(&mut pair, 4, &numbers(0..200));
        let consumer = pair.subscribe(subscription);
        let messages = work(&mut pair, consumer, 200, millis(1));
        for index in 0..4 {
            let count = messages
                .iter()
                .filter(|message| message.id().partition() == Some(index))
                .count();
            assert!(
                (45..=55).contains(&count),
                "partition {index} had {count} turns"
            );
        }
    }
}

#[test]
fn a_quiet_partition_does_not_wait_for_a_busy_one() {
    let mut pair = Pair::default();
    let partitions = pair.cluster.set_partitions(TOPIC, 8);
    pair.publish(&partitions[0], numbers(0..5000));
    let consumer = pair.subscribe(shared());
    race(&mut pair, consumer, 10);
    pair.publish(&partitions[5], ["urgent"]);
    assert!(texts(&work(&mut pair, consumer, 2, millis(1))).contains(&"urgent".into()));
}

#[test]
fn the_budget_bounds_the_queue_once_the_size_of_messages_is_known() {
    let large = || Publication::single([7; 100_000]);
    let (mut pair, consumer) =
        consuming(shared().memory_budget(2 << 20), (0..300).map(|_| large()));
    for _ in 0..10 {
        race(&mut pair, consumer, 1);
        pair.flush();
        assert!(
            pair.engine.status(consumer).memory <= 4 << 20,
            "{:?}",
            pair.engine.status(consumer)
        );
    }
}

#[test]
fn the_memory_limit_holds_with_many_partitions_and_large_entries() {
    const LIMIT: usize = 4 << 20;
    for kind in each([SubscriptionType::Shared, SubscriptionType::Exclusive]) {
        let mut pair = Pair::with_client(Model::default(), |config| config.memory_limit(LIMIT));
        partitioned(&mut pair, 32, &[vec![7; 400_000], vec![8; 400_000]]);
        let consumer = pair.subscribe(subscription(kind).memory_budget(1 << 20));
        let is_over = |pair: &mut Pair| pair.engine.status(consumer).memory > LIMIT;
        assert!(!pair.wait_until(seconds(600), is_over));
        assert_notice(&mut pair, consumer, "memory_limit");
        assert_eq!((pair.dialled.len(), pair.cluster.acks()), (1, &[][..]));
        assert!(
            pair.cluster.count(Request::Subscribe) <= 64,
            "a stopped application causes no churn"
        );
        let mut ids = std::collections::BTreeSet::new();
        for _ in 0..64 {
            assert!(ids.insert(work(&mut pair, consumer, 1, millis(10))[0].id()));
            assert!(!is_over(&mut pair));
        }
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn an_entry_larger_than_every_limit_still_comes() {
    let mut pair = Pair::with_client(Model::default(), |config| config.memory_limit(1000));
    pair.publish(TOPIC, [1, 2, 3].map(|byte| vec![byte; 100_000]));
    let consumer = pair.subscribe(exclusive().memory_budget(100));
    let messages = work(&mut pair, consumer, 3, seconds(1));
    assert_eq!(
        Vec::from_iter(messages.iter().map(|message| message.payload()[0])),
        [1, 2, 3]
    );
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_consumer_that_stops_receiving_does_not_hold_up_another() {
    let mut pair = Pair::with_client(Model::default(), |config| config.memory_limit(1 << 20));
    pair.publish(TOPIC, vec![vec![7; 300_000]; 20]);
    pair.subscribe(
        shared()
            .name("stuck")
            .queue_size(1000)
            .memory_budget(1 << 19),
    );
    let other = pair.subscribe(
        Subscription::shared(NAME)
            .topic("other")
            .memory_budget(1 << 19),
    );
    pair.publish("other", numbers(0..100));
    assert_eq!(pair.consume(other, seconds(1)), numbers(0..100));
}

#[test]
fn unread_notices_do_not_pile_up() {
    let damaged = Publication::single("a").damage(Damage::Checksum);
    let subscription = shared()
        .queue_size(5000)
        .on_damage(pulsar_core::OnDamage::Discard);
    let (mut pair, consumer) = consuming(subscription, vec![damaged; 3000]);
    assert!(pair.engine.poll_message(consumer, pair.now()).is_none());
    assert_eq!(pair.engine.status(consumer).counters.damaged, 3000);
    assert_eq!(
        pair.notices(consumer).len(),
        pulsar_core::MAX_UNREAD_NOTICES + 1
    );
}

#[test]
fn only_what_the_broker_has_more_behind_may_gather_in_the_socket_whatever_the_clocks_say() {
    for (stored_behind, age, may_gather) in each([(0, 3_600_000, false), (5000, 0, true)]) {
        let mut feed = pulsar_tests::pair::Feed::new(shared().queue_size(10_000), TOPIC);
        let entry = Publication::single([7; 1000])
            .publish_time(feed.now.epoch_millis() - age)
            .entry();
        let stream = vec![entry; 200];
        let bytes = feed.frames(&stream);
        feed.push(&bytes);
        assert_eq!(feed.engine.gather_until(feed.connection, feed.now), None);

        let mut written = feed.engine.output(feed.connection);
        let commands =
            std::iter::from_fn(|| pulsar_testkit::split_frame(&mut written).unwrap()?.command);
        let Some(wire::Command::GetLastMessageId(question)) = commands.last() else {
            panic!("it did not ask for the last id");
        };
        let last = pulsar_testkit::EntryId {
            ledger: 1,
            entry: 399 + stored_behind,
        };
        feed.push(&pulsar_testkit::command_frame(
            wire::GetLastMessageIdResponse {
                request_id: question.request_id,
                last_message_id: last.into(),
                ..Default::default()
            },
        ));
        let bytes = feed.frames(&stream);
        feed.push(&bytes);
        let until = feed.engine.gather_until(feed.connection, feed.now);
        assert_eq!(until, may_gather.then(|| feed.now + millis(25)));
    }
}

#[test]
fn what_an_attachment_keeps_past_an_unanswered_close_is_not_skipped() {
    let mut pair = Pair::with_client(Model::default(), |config| config.memory_limit(4000));
    pair.publish(TOPIC, (0..40).map(|byte| vec![byte; 3000]));
    pair.cluster.inject(Request::CloseConsumer, Fault::Ignore);
    let consumer = pair.subscribe(shared().durable(false).memory_budget(2000));
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..1000 {
        pair.wait(millis(100));
        if let Some(message) = pair.poll(consumer).map(Result::unwrap) {
            seen.insert(message.payload()[0]);
            pair.ack_all([&message]);
        }
    }
    assert_notice(&mut pair, consumer, "could not be closed");
    assert_eq!(Vec::from_iter(seen), Vec::from_iter(0..40));
}
