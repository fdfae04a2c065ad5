//! Patterns, and partitions that are added later.

use pulsar_core::PatternMode;

use crate::support::*;

fn following() -> Subscription {
    Subscription::shared(NAME).pattern("orders-.*")
}

fn attached(pair: &Pair, consumer: ConsumerId) -> Vec<String> {
    pair.engine
        .status(consumer)
        .partitions
        .iter()
        .map(|it| it.topic.local_name().to_owned())
        .collect()
}

#[test]
fn a_pattern_follows_the_topics_of_its_mode_by_watcher_and_by_polling() {
    let modes = [
        (PatternMode::Persistent, &["orders-a", "orders-c"][..]),
        (PatternMode::NonPersistent, &["orders-b", "orders-d"]),
        (
            PatternMode::All,
            &["orders-a", "orders-b", "orders-c", "orders-d"],
        ),
    ];
    for (mode, expected) in each(modes) {
        for topic_watchers in each([true, false]) {
            let mut pair = Pair::new(Model {
                topic_watchers,
                ..Model::default()
            });
            let early = [
                "orders-a",
                "non-persistent://public/default/orders-b",
                "old-orders-x",
                "t/n/orders-x",
            ];
            early
                .iter()
                .for_each(|topic| pair.cluster.create_topic(topic));
            let consumer = pair.subscribe(following().pattern_mode(mode));
            assert_eq!(attached(&pair, consumer).len(), expected.len() / 2);
            let late = [
                "orders-c",
                "non-persistent://public/default/orders-d",
                "refunds",
            ];
            late.iter()
                .for_each(|topic| pair.cluster.create_topic(topic));
            pair.wait(seconds(60));
            assert_eq!(sorted(attached(&pair, consumer)), expected);
        }
    }
}

#[test]
fn a_topic_that_appears_later_is_read_from_its_beginning() {
    for (topic_watchers, delay) in each([(true, 0), (false, 60)]) {
        let mut pair = Pair::new(Model {
            topic_watchers,
            ..Model::default()
        });
        pair.publish("orders-a", ["old"]);
        let consumer = pair.subscribe(following());
        let partitions = pair.cluster.set_partitions("orders-b", 2);
        pair.publish(&partitions[1], ["new"]);
        assert_eq!(pair.consume(consumer, seconds(delay)), ["new"]);
    }
}

#[test]
fn a_topic_made_while_the_watcher_is_away_is_found_when_it_is_back() {
    let mut pair = Pair::default();
    let consumer = pair.subscribe(following());
    pair.cluster.cut_all();
    pair.publish("orders-a", ["a"]);
    assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
}

#[test]
fn a_lost_push_or_a_failing_watcher_only_delays_a_topic() {
    let faults = [
        (Request::WatchUpdate, Fault::Ignore),
        (Request::WatchTopicList, Fault::Ignore),
        (
            Request::WatchTopicList,
            Fault::Fail(ServerError::NotAllowedError),
        ),
        (
            Request::WatchTopicList,
            Fault::Fail(ServerError::ServiceNotReady),
        ),
    ];
    for (request, fault) in each(faults) {
        let mut pair = Pair::default();
        pair.cluster.inject_times(request, fault, usize::MAX);
        let consumer = pair.subscribe(following());
        pair.wait(seconds(100));
        pair.publish("orders-a", ["a"]);
        assert_eq!(pair.consume(consumer, seconds(70)), ["a"]);
        assert!(pair.cluster.count(Request::WatchTopicList) < 40);
    }
}

#[test]
fn a_deleted_topic_is_dropped_and_not_created_again() {
    for topic_watchers in each([true, false]) {
        let mut pair = Pair::new(Model {
            topic_watchers,
            ..Model::default()
        });
        pair.publish("orders-a", ["old"]);
        let consumer = pair.subscribe(following());
        pair.cluster.delete_topic("orders-a");
        assert_eq!(pair.consume(consumer, seconds(300)), NOTHING);
        assert_notice(&mut pair, consumer, "orders-a was deleted");
        assert_eq!(
            (pair.cluster.topics(), pair.engine.state(consumer)),
            (vec![], ConsumerState::Running)
        );
        pair.publish("orders-a", ["new"]);
        assert_eq!(pair.consume(consumer, seconds(60)), ["new"]);
    }
}

#[test]
fn a_topic_that_is_made_again_before_its_deletion_is_noticed_is_read_from_its_beginning() {
    for subscription in [following(), Subscription::shared(NAME).topic("orders-a")] {
        let mut pair = Pair::default();
        pair.cluster.create_topic("orders-a");
        let consumer = pair.subscribe(subscription);
        pair.cluster.delete_topic("orders-a");
        pair.publish("orders-a", ["new"]);
        assert_eq!(pair.consume(consumer, seconds(100)), ["new"]);
    }
}

#[test]
fn a_pattern_does_not_follow_its_own_dead_letters() {
    let mut pair = Pair::default();
    let consumer = pair.subscribe(following().dead_letter(DeadLetter::max_deliveries(1)));
    pair.publish("orders-a", ["a"]);
    let message = pair.recv(consumer);
    pair.nack(&message);
    assert_eq!(pair.consume(consumer, seconds(300)), NOTHING);
    assert_eq!(stored(&pair, "orders-a-billing-DLQ"), ["a"]);
}

#[test]
fn a_pattern_that_matches_too_much_warns_and_goes_on() {
    let mut pair = Pair::default();
    let consumer = pair.subscribe(following().max_partitions(2));
    ["orders-a", "orders-b", "orders-c"]
        .iter()
        .for_each(|topic| _ = pair.publish(topic, [topic]));
    assert_eq!(pair.consume(consumer, seconds(1)), ["orders-a", "orders-b"]);
    assert_notice(&mut pair, consumer, "max_partitions");
}

#[test]
fn a_partition_added_later_is_read_from_its_beginning() {
    let latest = |subscription: Subscription| {
        subscription
            .start(Start::Latest)
            .discovery_interval(seconds(5))
    };
    for subscription in [shared(), failover(), reader()].map(latest) {
        let mut pair = Pair::default();
        pair.cluster.set_partitions(TOPIC, 2);
        let consumer = pair.subscribe(subscription);
        pair.cluster.inject(
            Request::PartitionMetadata,
            Fault::Fail(ServerError::ServiceNotReady),
        );
        let partitions = pair.cluster.set_partitions(TOPIC, 4);
        pair.publish(&partitions[3], ["a"]);
        assert_eq!(pair.consume(consumer, seconds(6)), ["a"]);
        assert_eq!(attached(&pair, consumer).len(), 4);
    }
}

#[test]
fn a_topic_with_no_partitions_is_asked_about_once() {
    let (mut pair, _) = consuming(shared(), []);
    pair.wait(seconds(3600));
    assert_eq!(pair.cluster.count(Request::PartitionMetadata), 1);
}

#[test]
fn a_topic_made_while_the_watcher_registers_is_found() {
    let mut pair = Pair::default();
    pair.cluster
        .inject(Request::WatchTopicList, Fault::DelayReply(seconds(5)));
    pair.cluster.inject(Request::WatchUpdate, Fault::Ignore);
    let consumer = pair.subscribe(following());
    pair.publish("orders-a", ["a"]);
    assert_eq!(pair.consume(consumer, seconds(70)), ["a"]);
}

#[test]
fn a_list_that_is_larger_than_any_message_is_taken_from_a_broker_that_does_not_filter() {
    let mut pair = Pair::new(Model {
        max_pattern_length: 0,
        ..Model::default()
    });
    for number in 0..3400 {
        pair.cluster
            .create_topic(&format!("crowd-{number}-{}", "x".repeat(2000)));
    }
    pair.publish("orders-a", ["a"]);
    let consumer = pair.subscribe(following().start(Start::Earliest));
    assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
}

#[test]
fn the_broker_filters_the_list_and_sends_it_only_when_it_has_changed() {
    let mut pair = Pair::default();
    pair.cluster.create_topic("orders-a");
    pair.subscribe(following());
    pair.wait(seconds(130));
    let (asked, watched) = (received!(pair, GetTopics), received!(pair, WatchTopicList));
    assert!(
        asked
            .iter()
            .all(|ask| ask.topics_pattern() == "(?s).*/.*/orders-.*"),
        "{asked:?}"
    );
    let hashes: Vec<_> = asked.iter().map(|ask| ask.topics_hash.is_some()).collect();
    assert_eq!(hashes, [false, true, true, true]);
    assert_eq!(watched[0].topics_hash, asked[1].topics_hash);
}

#[test]
fn a_topic_that_is_deleted_and_made_again_between_two_lists_is_found() {
    let mut pair = Pair::new(Model {
        topic_watchers: false,
        ..Model::default()
    });
    pair.cluster.create_topic("orders-a");
    let consumer = pair.subscribe(following());
    pair.cluster.delete_topic("orders-a");
    pair.wait(seconds(1));
    assert_eq!(attached(&pair, consumer), NOTHING);
    pair.publish("orders-a", ["new"]);
    assert_eq!(pair.consume(consumer, seconds(60)), ["new"]);
}

#[test]
fn long_names_do_not_cost_the_watcher() {
    let stem = format!("{}/{}/{}", "t".repeat(40), "n".repeat(40), "o".repeat(60));
    let mut pair = Pair::default();
    let consumer = pair.subscribe(Subscription::shared(NAME).pattern(format!("{stem}-.*")));
    pair.wait(seconds(1));
    pair.publish(&format!("{stem}-a"), ["a"]);
    assert_eq!(pair.consume(consumer, seconds(1)), ["a"]);
}

#[test]
fn it_is_said_once_when_new_topics_or_partitions_cannot_be_looked_for() {
    let cases = [
        (following(), Request::GetTopics),
        (shared(), Request::PartitionMetadata),
    ];
    for (subscription, request) in cases {
        let mut pair = Pair::default();
        pair.cluster.set_partitions(TOPIC, 2);
        let consumer = pair.subscribe(subscription);
        pair.notices(consumer);
        pair.cluster.inject_times(
            request,
            Fault::Fail(ServerError::AuthorizationError),
            usize::MAX,
        );
        pair.wait(seconds(600));
        let notices = pair.notices(consumer);
        assert!(
            notices.len() == 1 && notices[0].to_string().contains("cannot look for new"),
            "{notices:?}"
        );
    }
}
