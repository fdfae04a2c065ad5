//! Brokers of protocol versions 15, 17 and 19. The model flags or withholds what their version rules out.

use pulsar_core::{SchemaInfo, SchemaKind};

use crate::support::*;

fn old_brokers() -> impl Iterator<Item = (i32, Pair)> {
    let pair = |protocol_version| {
        Pair::new(Model {
            protocol_version,
            entry_metadata: true,
            batch_index_acks: false,
            last_id_counts_markers: true,
            ..Model::with_brokers(2)
        })
    };
    each([15, 17, 19]).map(move |version| (version, pair(version)))
}

#[test]
fn each_type_consumes_nacks_and_dead_letters() {
    for kind in each(TYPES) {
        for (_, mut pair) in old_brokers() {
            pair.cluster.publish(TOPIC, batch(0..3));
            let consumer =
                pair.subscribe(subscription(kind).dead_letter(DeadLetter::max_deliveries(2)));
            let mut seen = Vec::new();
            pair.serve(consumer, seconds(300), |pair, message| {
                if message.payload() == b"1" {
                    pair.nack(&message)
                } else {
                    pair.engine.ack(&message)
                }
                seen.push(message);
            });
            assert_eq!(
                (texts(&seen), stored(&pair, DEAD_LETTERS)),
                (numbers([0, 1, 2, 1]), numbers([1]))
            );
            assert_drained(&mut pair, consumer);
        }
    }
}

#[test]
fn a_close_sends_its_acks_with_or_without_receipts() {
    for (version, mut pair) in old_brokers() {
        pair.publish(TOPIC, numbers(0..2));
        let consumer = pair.subscribe(shared());
        let held = pair.take(consumer);
        pair.engine.ack(&held[0]);
        let refusal = pair
            .call(Engine::confirm_acks, consumer)
            .err()
            .map(|error| error.code());
        assert_eq!(refusal, (version < 17).then_some(ErrorCode::Unsupported));
        pair.engine.ack(&held[1]);
        pair.call(Engine::close, consumer).unwrap();
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), 0);
    }
}

#[test]
fn redelivering_everything_needs_no_epochs() {
    for (_, mut pair) in old_brokers() {
        let consumer = pair.subscribe(exclusive().queue_size(4));
        pair.publish(TOPIC, numbers(0..10));
        pair.recv(consumer);
        pair.engine.redeliver_all(consumer, pair.now());
        assert_eq!(pair.consume(consumer, seconds(5)), numbers(0..10));
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn patterns_and_readers_work() {
    for (_, mut pair) in old_brokers() {
        let consumer = pair.subscribe(Subscription::shared(NAME).pattern("ord.*"));
        pair.publish(TOPIC, numbers(0..3));
        assert_eq!(pair.consume(consumer, seconds(60)), numbers(0..3));
        let history = pair.subscribe(reader().stop_at_end(true));
        assert_eq!(pair.read_to_end(history), numbers(0..3));
    }
}

#[test]
fn a_reader_of_a_missing_topic_creates_none() {
    for (_, mut pair) in old_brokers() {
        assert_eq!(
            pair.try_subscribe(reader()).unwrap_err().code(),
            ErrorCode::TopicNotFound
        );
        assert_eq!(pair.cluster.topics(), NOTHING);
    }
}

fn was_told(pair: &mut Pair, consumer: ConsumerId, words: &str) -> bool {
    let notices = pair.notices(consumer);
    let mut texts = notices.iter().map(Notice::to_string);
    texts.any(|text| text.contains(words) && text.contains("too old"))
}

#[test]
fn every_codec_and_shape_comes_with_its_schema() {
    for (_, mut pair) in old_brokers() {
        let version = pair
            .cluster
            .add_schema(TOPIC, SchemaInfo::new(SchemaKind::String, "").to_wire());
        for codec in Codec::ALL {
            for shape in [
                Publication::single("abc"),
                Publication::batch(["abc"]),
                Publication::chunked("abc", 2),
            ] {
                pair.cluster
                    .publish(TOPIC, shape.codec(codec).schema_version(version));
            }
        }
        let consumer = pair.subscribe(shared().fetch_schemas(true));
        let messages = pair.take(consumer);
        assert_eq!(texts(&messages), ["abc"; 21]);
        assert!(
            messages
                .iter()
                .all(|message| message.schema().unwrap().kind() == SchemaKind::String)
        );
        pair.ack_all(&messages);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn the_brokers_time_and_index_are_absent_without_entry_metadata() {
    for (version, mut pair) in old_brokers() {
        pair.publish(TOPIC, ["a"]);
        let consumer = pair.subscribe(shared());
        let message = pair.recv(consumer);
        assert_eq!(
            [
                message.index().is_some(),
                message.broker_publish_time().is_some()
            ],
            [version >= 18; 2]
        );
    }
}

#[test]
fn an_ack_that_is_lost_is_repeated_or_else_its_message_comes_again() {
    for (version, mut pair) in old_brokers() {
        pair.publish(TOPIC, ["a"]);
        let consumer = pair.subscribe(shared());
        pair.cluster.inject(Request::Ack, Fault::Cut);
        assert_eq!(
            pair.consume(consumer, seconds(60)),
            vec!["a"; if version < 17 { 2 } else { 1 }]
        );
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn acknowledged_members_stay_hidden_without_batch_index_acks() {
    for (_, mut pair) in old_brokers() {
        pair.cluster.publish(TOPIC, batch(0..3));
        let consumer = pair.subscribe(shared());
        let held = pair.take(consumer);
        pair.ack_all([&held[0], &held[2]]);
        pair.nack(&held[1]);
        pair.cluster.cut_all();
        assert_eq!(pair.consume(consumer, seconds(120)), ["1"]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_seek_into_a_batch_and_a_retry_topic_work() {
    for (_, mut pair) in old_brokers() {
        pair.cluster.publish(TOPIC, batch(0..3));
        let consumer = pair.subscribe(
            shared()
                .retry(true)
                .dead_letter(DeadLetter::max_deliveries(5)),
        );
        let held = pair.take(consumer);
        pair.seek(consumer, Start::At(held[2].id())).unwrap();
        let again = pair.take(consumer);
        assert_eq!(texts(&again), ["2"]);
        pair.engine
            .retry_later(&again[0], seconds(5), pair.now())
            .unwrap();
        assert_eq!(pair.consume(consumer, seconds(60)), ["2"]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_topic_that_moves_is_found_by_lookup() {
    for (_, mut pair) in old_brokers() {
        let consumer = pair.subscribe(shared());
        pair.cluster.migrate(TOPIC, 1 - pair.cluster.owner(TOPIC));
        pair.publish(TOPIC, ["a"]);
        assert_eq!(pair.consume(consumer, seconds(5)), ["a"]);
    }
}

#[test]
fn a_pattern_is_polled_where_it_cannot_be_watched() {
    for (version, mut pair) in old_brokers() {
        let consumer = pair.subscribe(Subscription::shared(NAME).pattern("ord.*"));
        pair.flush();
        pair.publish(TOPIC, ["a"]);
        let counts = [1, 60].map(|time| pair.consume(consumer, seconds(time)).len());
        assert_eq!(counts, if version < 19 { [0, 1] } else { [1, 0] });
    }
}

#[test]
fn what_the_broker_would_silently_pass_over_draws_a_warning() {
    for (version, mut pair) in old_brokers() {
        pair.publish(TOPIC, ["a"]);
        let subscription = shared()
            .subscription_property("a", "b")
            .dead_letter(DeadLetter::max_deliveries(1));
        let consumer = pair.subscribe(subscription);
        assert_eq!(
            was_told(&mut pair, consumer, "gets no properties"),
            version < 19
        );
        let message = pair.recv(consumer);
        pair.nack(&message);
        assert_drained(&mut pair, consumer);
        assert_eq!(pair.cluster.backlog(DEAD_LETTERS, NAME), 1);
        assert_eq!(pair.cluster.consumers(DEAD_LETTERS, NAME).len(), 0);
        assert_eq!(stored(&pair, DEAD_LETTERS), ["a"]);
    }
}

#[test]
fn each_type_finds_its_end_without_the_cursors_position() {
    for kind in each(TYPES) {
        for (_, mut pair) in old_brokers() {
            pair.publish(TOPIC, numbers(0..3));
            pair.cluster.publish(TOPIC, Publication::marker(21));
            for expected in [numbers(0..3), Vec::new()] {
                let consumer = pair.subscribe(subscription(kind).stop_at_end(true));
                assert_eq!(pair.read_to_end(consumer), expected);
                pair.call(Engine::close, consumer).unwrap();
            }
        }
    }
}

#[test]
fn a_reader_from_the_latest_message_misses_none_in_an_outage() {
    for (_, mut pair) in old_brokers() {
        pair.publish(TOPIC, ["old"]);
        let consumer = pair.subscribe(reader().start(Start::Latest));
        pair.cluster.cut_all();
        pair.publish(TOPIC, ["new"]);
        assert_eq!(pair.consume(consumer, seconds(5)), ["new"]);
    }
}

#[test]
fn a_reader_from_a_time_misses_none_in_an_outage() {
    for (_, mut pair) in old_brokers() {
        pair.publish(TOPIC, ["old"]);
        pair.wait(seconds(100));
        let start = Start::Time(pair.cluster.wall_millis());
        pair.publish(TOPIC, ["a", "b"]);
        let consumer = pair.subscribe(reader().start(start).paused(true));
        pair.cluster.cut_all();
        pair.wait(seconds(5));
        pair.engine.resume(consumer, pair.now());
        assert_eq!(pair.consume(consumer, seconds(5)), ["a", "b"]);
    }
}
