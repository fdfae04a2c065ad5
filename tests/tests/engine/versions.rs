//! Brokers of protocol versions 15, 17 and 19. The model flags whatever their version rules out.

use crate::support::*;

fn old_brokers() -> impl Iterator<Item = (i32, Pair)> {
    let pair = |protocol_version| Pair::new(Model { protocol_version, ..Model::default() });
    each([15, 17, 19]).map(move |version| (version, pair(version)))
}

#[test]
fn each_type_consumes_nacks_and_dead_letters() {
    for kind in each(TYPES) {
        for (_, mut pair) in old_brokers() {
            pair.cluster.publish(TOPIC, batch(0..3));
            let consumer = pair.subscribe(subscription(kind).dead_letter(DeadLetter::max_deliveries(2)));
            let mut seen = Vec::new();
            pair.serve(consumer, seconds(300), |pair, message| {
                if message.payload() == b"1" {
                    pair.nack(&message)
                } else {
                    pair.engine.ack(&message)
                }
                seen.push(message);
            });
            assert_eq!((texts(&seen), stored(&pair, DEAD_LETTERS)), (numbers([0, 1, 2, 1]), numbers([1])));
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
        let refusal = pair.call(Engine::confirm_acks, consumer).err().map(|error| error.code());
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
        assert_eq!(sorted(pair.consume(consumer, seconds(5))), numbers(0..10));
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
        assert_eq!(pair.try_subscribe(reader()).unwrap_err().code(), ErrorCode::TopicNotFound);
        assert_eq!(pair.cluster.topics(), NOTHING);
    }
}
