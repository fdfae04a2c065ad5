//! Dead-letter and retry topics.

mod sealed;

use pulsar_core::{OperationId, SchemaInfo, SchemaKind, Time};

use crate::support::*;

const RETRIES: &str = "persistent://public/default/orders-billing-RETRY";

fn giving_up(kind: SubscriptionType, deliveries: u32) -> Subscription {
    subscription(kind)
        .nack_delay(seconds(1))
        .dead_letter(DeadLetter::max_deliveries(deliveries))
}

fn at_once() -> Subscription {
    giving_up(SubscriptionType::Shared, 1)
}

fn poison() -> Sent {
    Sent::new("poison")
        .key("k")
        .ordering_key("o")
        .property("region", "eu")
        .event_time(42)
}

fn shapes() -> [Publication; 3] {
    [
        Publication::single(poison()),
        Publication::batch([Sent::new("a"), poison(), Sent::new("b")]).codec(Codec::Lz4),
        Publication::chunked(poison(), 2),
    ]
}

/// Acknowledges all but the poison, and gives the deliveries of that.
fn fail_poison(
    pair: &mut Pair,
    consumer: ConsumerId,
    fail: impl Fn(&mut Pair, &Message),
) -> Vec<Message> {
    let mut deliveries = Vec::new();
    pair.serve(consumer, seconds(100), |pair, message| {
        if message.payload() != b"poison" {
            return pair.engine.ack(&message);
        }
        fail(pair, &message);
        deliveries.push(message);
    });
    deliveries
}

fn nack(pair: &mut Pair, message: &Message) {
    pair.nack(message);
}

fn retry(pair: &mut Pair, message: &Message) {
    pair.engine
        .retry_later(message, seconds(10), pair.now())
        .unwrap();
}

#[test]
fn a_message_moves_after_its_last_delivery_whatever_its_type_shape_and_failure() {
    let failures: [fn(&mut Pair, &Message); 3] = [
        nack,
        |pair, message| pair.nack(&message.ack_token()),
        |_, _| {},
    ];
    for kind in each(TYPES) {
        for (shape, failure) in each((0..9).map(|case| (case / 3, case % 3))) {
            let subscription = giving_up(kind, 3).ack_timeout(seconds(5));
            let (mut pair, consumer) = consuming(subscription, [shapes()[shape].clone()]);
            let deliveries = fail_poison(&mut pair, consumer, failures[failure]);
            assert_eq!(
                Vec::from_iter(deliveries.iter().map(Message::redelivery_count)),
                [0, 1, 2]
            );
            assert_eq!(stored(&pair, DEAD_LETTERS), ["poison"]);
            assert_notice(
                &mut pair,
                consumer,
                &format!("{} of {TOPIC} moved to {DEAD_LETTERS}", deliveries[0].id()),
            );
            assert_eq!(pair.engine.status(consumer).counters.dead_letters, 1);
            assert_drained(&mut pair, consumer);
        }
    }
}

#[test]
fn a_dead_letter_is_the_same_message_plus_where_it_came_from() {
    for shape in shapes() {
        let mut pair = Pair::default();
        let partition = pair.cluster.set_partitions(TOPIC, 2).remove(1);
        pair.cluster.publish(&partition, shape);
        let consumer = pair.subscribe(at_once());
        let id = fail_poison(&mut pair, consumer, nack)[0].id().to_string();
        let expected = poison()
            .property("REAL_TOPIC", partition)
            .property("REAL_SUBSCRIPTION", NAME)
            .property("ORIGIN_MESSAGE_ID", &*id)
            .property("ORIGIN_MESSAGE_IDY_TIME", &*id);
        assert_eq!(pair.cluster.messages(DEAD_LETTERS)[0].message, expected);
    }
}

#[test]
fn a_null_value_and_a_binary_key_stay_so() {
    let (mut pair, consumer) = consuming(
        at_once(),
        [Publication::batch([Sent::null().base64_key("AP8=")])],
    );
    let message = pair.recv(consumer);
    pair.nack(&message);
    pair.wait(seconds(1));
    let letters = pair.subscribe(Subscription::shared(NAME).topic(DEAD_LETTERS));
    let letter = pair.recv(letters);
    assert_eq!(
        (letter.value(), &*letter.key_bytes().unwrap()),
        (None, &[0, 255][..])
    );
}

#[test]
fn a_dead_letter_too_large_for_one_entry_is_chunked() {
    let mut pair = Pair::new(Model {
        max_message_size: Some(10_000),
        ..Model::default()
    });
    let text = numbers(0..20_000).concat();
    pair.cluster
        .publish(TOPIC, Publication::chunked(&text, 9000).codec(Codec::Zstd));
    let consumer = pair.subscribe(at_once());
    let message = pair.recv(consumer);
    pair.nack(&message);
    assert_drained(&mut pair, consumer);
    assert!(stored(&pair, DEAD_LETTERS) == [text]);
}

#[test]
fn only_the_failed_member_moves_when_the_broker_forgets_acks_within_a_batch() {
    for kind in each(TYPES) {
        let mut pair = Pair::new(Model {
            batch_index_acks: false,
            ..Model::default()
        });
        pair.cluster.publish(TOPIC, shapes()[1].clone());
        let consumer = pair.subscribe(giving_up(kind, 3));
        assert_eq!(fail_poison(&mut pair, consumer, nack).len(), 3);
        assert_eq!(stored(&pair, DEAD_LETTERS), ["poison"]);
        assert_eq!(pair.engine.status(consumer).counters.messages, 5);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn members_acknowledged_over_several_rounds_never_move() {
    let subscription = giving_up(SubscriptionType::Shared, 3).ack_timeout(seconds(2));
    let (mut pair, consumer) = consuming(subscription, [batch(0..3)]);
    for round in 0..3 {
        let held = pair.take(consumer);
        assert_eq!(texts(&held), numbers(round..3));
        pair.engine.ack(&held[0]);
        pair.wait(seconds(3));
    }
    assert_drained(&mut pair, consumer);
    assert_eq!(stored(&pair, DEAD_LETTERS), NOTHING);
}

#[test]
fn no_redelivery_is_asked_for_when_all_that_failed_has_moved() {
    let (mut pair, consumer) = consuming(at_once(), singles(0..3));
    let held = pair.take(consumer);
    held.iter().for_each(|message| pair.nack(message));
    assert_drained(&mut pair, consumer);
    assert_eq!(
        (stored(&pair, DEAD_LETTERS), received!(pair, Redeliver)),
        (numbers(0..3), vec![])
    );
}

#[test]
fn the_original_is_acknowledged_only_at_the_copys_receipt() {
    let (mut pair, consumer) = consuming(at_once(), singles(0..1));
    pair.cluster
        .inject(Request::Publish, Fault::DelayReply(seconds(5)));
    let message = pair.recv(consumer);
    pair.nack(&message);
    pair.wait(millis(4999));
    assert_eq!(pair.cluster.acks(), []);
    pair.call(Engine::close, consumer).unwrap();
    assert_eq!(
        (
            pair.cluster.backlog(TOPIC, NAME),
            stored(&pair, DEAD_LETTERS)
        ),
        (0, numbers(0..1))
    );
}

type Forward = fn(&mut Pair, &Message);
type Call = fn(&mut Engine, ConsumerId, Time) -> OperationId;

fn dead_letter(pair: &mut Pair, message: &Message) {
    pair.engine.dead_letter(message, pair.now()).unwrap();
}

#[test]
fn a_confirmation_and_a_close_wait_for_copies_and_then_for_their_acks() {
    let moves: [(Forward, &str); 3] = [
        (nack, DEAD_LETTERS),
        (dead_letter, DEAD_LETTERS),
        (retry, RETRIES),
    ];
    for call in each::<Call>([Engine::confirm_acks as Call, Engine::close]) {
        for (forward, target) in each(moves) {
            let deliveries = if target == RETRIES { 3 } else { 1 };
            let subscription = giving_up(SubscriptionType::Shared, deliveries).retry(true);
            let (mut pair, consumer) = consuming(subscription, singles(0..1));
            pair.cluster
                .inject(Request::Producer, Fault::DelayReply(seconds(2)));
            pair.cluster
                .inject(Request::Ack, Fault::Fail(ServerError::PersistenceError));
            let message = pair.recv(consumer);
            forward(&mut pair, &message);
            pair.call(call, consumer).unwrap();
            assert_eq!(
                (pair.cluster.backlog(TOPIC, NAME), stored(&pair, target)),
                (0, numbers(0..1))
            );
        }
    }
}

#[test]
fn a_confirmation_does_not_wait_for_a_later_copy() {
    let (mut pair, consumer) = consuming(at_once(), singles(0..2));
    let held = pair.take(consumer);
    pair.cluster
        .inject(Request::Publish, Fault::DelayReply(seconds(1)));
    pair.cluster
        .inject(Request::Publish, Fault::DelayReply(seconds(9)));
    pair.nack(&held[0]);
    let operation = pair.engine.confirm_acks(consumer, pair.now());
    pair.nack(&held[1]);
    pair.finish(operation).unwrap();
    assert_eq!(pair.cluster.backlog(TOPIC, NAME), 1);
}

#[test]
fn nothing_succeeds_while_a_message_could_not_be_moved() {
    for call in each::<Call>([
        Engine::confirm_acks as Call,
        Engine::close,
        Engine::unsubscribe,
    ]) {
        for has_failed_before in each([false, true]) {
            let (mut pair, consumer) = consuming(at_once(), singles(0..2));
            pair.cluster
                .refuse_producers(Some(ServerError::AuthorizationError));
            let held = pair.take(consumer);
            dead_letter(&mut pair, &held[0]);
            if has_failed_before {
                pair.flush();
            }
            pair.engine.ack(&held[1]);
            let error = pair.call(call, consumer).unwrap_err();
            assert_error(&error, ErrorCode::AcksUnconfirmed, "cannot be moved");
            assert_eq!(pair.cluster.backlog(TOPIC, NAME), 1);
        }
    }
}

#[test]
fn a_move_that_succeeds_at_a_later_try_leaves_no_failure_behind() {
    let (mut pair, consumer) = consuming(at_once(), singles(0..1));
    pair.cluster.inject(
        Request::Producer,
        Fault::Fail(ServerError::AuthorizationError),
    );
    let message = pair.recv(consumer);
    pair.nack(&message);
    assert_drained(&mut pair, consumer);
    pair.call(Engine::confirm_acks, consumer).unwrap();
    pair.call(Engine::close, consumer).unwrap();
}

#[test]
fn a_message_that_was_given_up_on_is_not_delivered_again_when_its_copy_fails() {
    for kind in each(TYPES) {
        let (mut pair, consumer) = consuming(giving_up(kind, 3), [shapes()[1].clone()]);
        pair.cluster
            .inject(Request::Publish, Fault::Fail(ServerError::NotAllowedError));
        assert_eq!(fail_poison(&mut pair, consumer, dead_letter).len(), 1);
        assert_eq!(stored(&pair, DEAD_LETTERS), ["poison"]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn the_dead_letters_of_a_non_persistent_topic_are_kept() {
    let fleeting = "non-persistent://public/default/orders";
    let mut pair = Pair::default();
    let consumer = pair.subscribe(
        Subscription::shared(NAME)
            .topic(fleeting)
            .dead_letter(DeadLetter::max_deliveries(1)),
    );
    pair.flush();
    pair.publish(fleeting, ["a"]);
    let message = pair.recv(consumer);
    dead_letter(&mut pair, &message);
    pair.call(Engine::close, consumer).unwrap();
    assert_eq!(pair.cluster.backlog(DEAD_LETTERS, NAME), 1);
}

#[test]
fn a_copy_that_was_lost_or_refused_is_sent_again() {
    for fault in each([
        Fault::Cut,
        Fault::Ignore,
        Fault::Fail(ServerError::PersistenceError),
    ]) {
        let (mut pair, consumer) = consuming(at_once(), [Publication::single(poison())]);
        pair.cluster.inject(Request::Publish, fault);
        assert_eq!(fail_poison(&mut pair, consumer, nack).len(), 1);
        assert_drained(&mut pair, consumer);
        assert_eq!(stored(&pair, DEAD_LETTERS), ["poison"]);
    }
}

#[test]
fn a_role_that_may_not_produce_is_told_and_keeps_the_message() {
    for kind in each(TYPES) {
        let (mut pair, consumer) = consuming(giving_up(kind, 1), singles(0..1));
        pair.cluster
            .refuse_producers(Some(ServerError::AuthorizationError));
        let message = pair.recv(consumer);
        pair.nack(&message);
        assert_notice(&mut pair, consumer, "AuthorizationError");
        pair.publish(TOPIC, ["next"]);
        assert_eq!(pair.consume(consumer, seconds(30)), ["next"]);
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), 1);
        assert!(pair.cluster.count(Request::Producer) <= 64);
        pair.cluster.heal();
        assert_drained(&mut pair, consumer);
        assert_eq!(stored(&pair, DEAD_LETTERS), ["0"]);
    }
}

#[test]
fn the_dead_letter_topic_gets_a_subscription_unless_told_otherwise() {
    let policy = || DeadLetter::max_deliveries(1).topic("graveyard");
    let cases = [
        (policy(), &[NAME][..]),
        (policy().subscription("ops"), &["ops"]),
        (policy().create_subscription(false), &[]),
    ];
    for (policy, expected) in each(cases) {
        let (mut pair, consumer) = consuming(
            shared().dead_letter(policy),
            [Publication::single(poison())],
        );
        fail_poison(&mut pair, consumer, nack);
        assert_eq!(stored(&pair, "graveyard"), ["poison"]);
        assert_eq!(pair.cluster.subscriptions("graveyard"), expected);
    }
}

#[test]
fn no_letter_is_stored_until_its_subscription_exists() {
    for protocol_version in each([15, 19, 21]) {
        let mut pair = Pair::new(Model {
            protocol_version,
            ..Model::default()
        });
        pair.cluster.publish(TOPIC, Publication::single(poison()));
        let consumer = pair.subscribe(at_once());
        pair.cluster.config_mut().auto_create_subscriptions = false;
        fail_poison(&mut pair, consumer, nack);
        assert_notice(&mut pair, consumer, "its subscription billing, create them");
        assert_eq!(
            (
                stored(&pair, DEAD_LETTERS),
                pair.cluster.backlog(TOPIC, NAME)
            ),
            (vec![], 1)
        );
        pair.cluster.create_subscription(DEAD_LETTERS, NAME);
        assert_drained(&mut pair, consumer);
        assert_eq!(pair.cluster.backlog(DEAD_LETTERS, NAME), 1);
    }
}

#[test]
fn the_subscription_is_asked_for_again_after_any_refusal() {
    for refusal in each([
        ServerError::NotAllowedError,
        ServerError::AuthorizationError,
    ]) {
        let (mut pair, consumer) = consuming(at_once(), [Publication::single(poison())]);
        pair.cluster.refuse_producers(Some(refusal));
        fail_poison(&mut pair, consumer, nack);
        assert_notice(&mut pair, consumer, "its subscription billing");
        pair.cluster.heal();
        assert_drained(&mut pair, consumer);
        assert_eq!(pair.cluster.backlog(DEAD_LETTERS, NAME), 1);
        assert!(
            received!(pair, Producer)
                .iter()
                .all(|it| it.initial_subscription_name() == NAME)
        );
    }
}

#[test]
fn an_old_brokers_dead_letter_subscription_may_be_in_use() {
    let mut pair = Pair::new(Model {
        protocol_version: 17,
        ..Model::default()
    });
    pair.cluster.publish(TOPIC, Publication::single(poison()));
    let letters = pair.subscribe(Subscription::exclusive(NAME).topic(DEAD_LETTERS));
    let consumer = pair.subscribe(at_once());
    fail_poison(&mut pair, consumer, nack);
    assert_eq!(texts(&pair.take(letters)), ["poison"]);
}

#[test]
fn a_stored_message_does_not_move_to_a_topic_that_keeps_nothing() {
    let fleeting = "non-persistent://public/default/fleeting";
    let cases: [(Subscription, Forward); 2] = [
        (
            shared().dead_letter(DeadLetter::max_deliveries(1).topic(fleeting)),
            nack,
        ),
        (shared().retry_topic(fleeting), retry),
    ];
    for (subscription, forward) in each(cases) {
        let (mut pair, consumer) = consuming(subscription, [Publication::single(poison())]);
        fail_poison(&mut pair, consumer, forward);
        assert_notice(&mut pair, consumer, "name a persistent one");
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), 1);
    }
}

#[test]
fn a_copy_that_the_broker_refuses_fails_alone() {
    let refusals = [
        ServerError::NotAllowedError,
        ServerError::MetadataError,
        ServerError::ChecksumError,
    ];
    let moves: [(Forward, &str); 2] = [(dead_letter, DEAD_LETTERS), (retry, RETRIES)];
    for (refusal, (forward, target)) in
        each(refusals.into_iter().flat_map(|it| moves.map(|to| (it, to))))
    {
        let (mut pair, consumer) = consuming(
            giving_up(SubscriptionType::Shared, 3).retry(true),
            singles(0..3),
        );
        // The refusal of the second overtakes the receipt of the first.
        pair.cluster
            .inject(Request::Publish, Fault::DelayReply(millis(10)));
        pair.cluster.inject(Request::Publish, Fault::Fail(refusal));
        pair.cluster
            .inject(Request::Publish, Fault::DelayReply(millis(20)));
        pair.take(consumer)
            .iter()
            .for_each(|message| forward(&mut pair, message));
        pair.wait(millis(500));
        assert_notice(&mut pair, consumer, &format!("{refusal:?}"));
        assert_eq!(
            (stored(&pair, target), pair.cluster.backlog(TOPIC, NAME)),
            (numbers([0, 2]), 1)
        );
        assert_eq!(pair.cluster.count(Request::Producer), 1);
    }
}

#[test]
fn a_receipt_without_a_position_counts_only_for_a_copy_that_was_sent_before() {
    for (was_sent_before, backlog) in each([(false, 1), (true, 0)]) {
        let (mut pair, consumer) = consuming(at_once(), singles(0..1));
        pair.cluster
            .inject_times(Request::Publish, Fault::Ignore, 2);
        let message = pair.recv(consumer);
        pair.nack(&message);
        pair.flush();
        if was_sent_before {
            pair.cluster.unload(DEAD_LETTERS);
            pair.wait(seconds(1));
        }
        let send = received!(pair, Publish).pop().unwrap();
        let nowhere = wire::MessageIdData {
            ledger_id: u64::MAX,
            entry_id: u64::MAX,
            ..Default::default()
        };
        let receipt = wire::PublishReceipt {
            producer_id: send.producer_id,
            sequence_id: send.sequence_id,
            message_id: Some(nowhere),
            highest_sequence_id: None,
        };
        let mut frame = Vec::new();
        pulsar_proto::frame::write_command(&mut frame, receipt);
        pair.cluster
            .connections()
            .into_iter()
            .for_each(|id| pair.cluster.send_raw(id, &frame));
        pair.wait(millis(500));
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), backlog);
    }
}

#[test]
fn producers_are_capped_in_number_and_closed_when_idle() {
    let open = |pair: &Pair| {
        pair.cluster.count(Request::Producer) - pair.cluster.count(Request::CloseProducer)
    };
    let mut pair = Pair::default();
    let topics = Vec::from_iter((0..300).map(|number| format!("source-{number}")));
    topics
        .iter()
        .for_each(|topic| _ = pair.publish(topic, ["poison"]));
    let policy = DeadLetter::max_deliveries(1);
    let subscription = Subscription::shared(NAME)
        .topic(topics.join(","))
        .start(Start::Earliest);
    let consumer = pair.subscribe(subscription.nack_delay(seconds(1)).dead_letter(policy));
    pair.take(consumer)
        .iter()
        .for_each(|message| pair.nack(message));
    assert_notice(&mut pair, consumer, "limit of 256 producers");
    assert_eq!(open(&pair), 256);
    assert_eq!(pair.consume(consumer, seconds(5)), NOTHING);
    assert_eq!(
        (
            open(&pair),
            pair.engine.status(consumer).counters.dead_letters
        ),
        (256, 300)
    );
    pair.wait(seconds(60));
    assert_eq!(open(&pair), 0);
    pair.publish(&topics[0], ["poison"]);
    fail_poison(&mut pair, consumer, nack);
    assert_eq!(stored(&pair, "source-0-billing-DLQ"), ["poison"; 2]);
}

#[test]
fn the_dead_letter_topic_may_be_partitioned() {
    let (mut pair, consumer) = consuming(at_once(), vec![Publication::single(poison()); 5]);
    pair.cluster.set_partitions(DEAD_LETTERS, 3);
    fail_poison(&mut pair, consumer, nack);
    assert_eq!(stored(&pair, DEAD_LETTERS), ["poison"; 5]);
}

#[test]
fn a_dead_letter_keeps_its_schema_under_the_other_topics_version() {
    let mut pair = Pair::new(Model {
        enforce_schemas: true,
        ..Model::default()
    });
    let schemas = ["first", "second"].map(|text| SchemaInfo::new(SchemaKind::Avro, text).to_wire());
    schemas
        .iter()
        .for_each(|schema| _ = pair.cluster.add_schema(TOPIC, schema.clone()));
    for version in [1, 0] {
        pair.cluster
            .publish(TOPIC, Publication::single(poison()).schema_version(version));
    }
    let consumer = pair.subscribe(at_once());
    fail_poison(&mut pair, consumer, nack);
    let letters = pair.subscribe(
        Subscription::shared(NAME)
            .topic(DEAD_LETTERS)
            .fetch_schemas(true),
    );
    let letters = pair.take(letters);
    let definitions = letters
        .iter()
        .map(|letter| letter.schema().unwrap().definition());
    assert_eq!(Vec::from_iter(definitions), [&b"second"[..], b"first"]);
}

#[test]
fn a_retry_comes_back_after_its_delay_and_moves_after_its_last_delivery() {
    for (kind, shape) in each(
        TYPES
            .into_iter()
            .flat_map(|kind| [(kind, 0), (kind, 1), (kind, 2)]),
    ) {
        let (mut pair, consumer) =
            consuming(giving_up(kind, 3).retry(true), [shapes()[shape].clone()]);
        let deliveries = fail_poison(&mut pair, consumer, retry);
        let start = deliveries[0].publish_time();
        let seen = deliveries.iter().map(|it| {
            (
                it.topic().as_str(),
                it.property("RECONSUMETIMES"),
                it.publish_time(),
            )
        });
        let expected = [
            (TOPIC, None, start),
            (RETRIES, Some("1"), start),
            (RETRIES, Some("2"), start + 10_000),
        ];
        assert_eq!(Vec::from_iter(seen), expected);
        let letter = pair.cluster.messages(DEAD_LETTERS).remove(0).message;
        let names = ["REAL_TOPIC", "ORIGIN_MESSAGE_ID", "DELAY_TIME", "region"];
        let origin = deliveries[0].id().to_string();
        assert_eq!(
            names.map(|name| letter.property_value(name).unwrap()),
            [TOPIC, &origin, "10000", "eu"]
        );
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_waiting_retry_does_not_hold_up_the_topic() {
    let (mut pair, consumer) = consuming(exclusive().retry_topic("later"), singles(0..1));
    let message = pair.recv(consumer);
    retry(&mut pair, &message);
    pair.wait(seconds(1));
    pair.publish(TOPIC, numbers(1..100));
    assert_eq!(pair.consume(consumer, seconds(8)), numbers(1..100));
    assert_eq!(
        states(&pair, consumer),
        [PartitionState::HeldBack, PartitionState::Receiving]
    );
    assert_eq!(pair.consume(consumer, seconds(1)), ["0"]);
}

#[test]
fn topics_that_share_a_subscription_name_do_not_share_retries() {
    let (mut pair, orders) = consuming(shared().retry(true), [Publication::single(poison())]);
    let refunds = pair.subscribe(Subscription::shared(NAME).topic("refunds").retry(true));
    let message = pair.recv(orders);
    retry(&mut pair, &message);
    assert_eq!(pair.consume(refunds, seconds(60)), NOTHING);
    assert_eq!(pair.consume(orders, seconds(1)), ["poison"]);
}

#[test]
fn a_retry_needs_the_setting() {
    let (mut pair, consumer) = consuming(shared(), singles(0..1));
    let message = pair.recv(consumer);
    let error = pair
        .engine
        .retry_later(&message, seconds(1), pair.now())
        .unwrap_err();
    assert_error(&error, ErrorCode::Unsupported, "retry turned on");
}

/// The first message has failed to move, and the second is held.
fn with_unmoved(kind: SubscriptionType) -> (Pair, ConsumerId, Vec<Message>) {
    let mut pair = Pair::default();
    pair.cluster
        .refuse_producers(Some(ServerError::AuthorizationError));
    let consumer = pair.subscribe(giving_up(kind, 1));
    pair.publish(TOPIC, ["poison", "sound"]);
    let held = pair.take(consumer);
    pair.nack(&held[0]);
    (pair, consumer, held)
}

#[test]
fn a_dead_letter_that_has_not_moved_fails_each_call_however_long_the_application_does_not_receive()
{
    for (kind, wait) in each(
        TYPES
            .into_iter()
            .flat_map(|it| [(it, 0), (it, 3), (it, 600)]),
    ) {
        let (mut pair, consumer, held) = with_unmoved(kind);
        pair.engine.ack(&held[1]);
        pair.wait(seconds(wait));
        let error = pair.call(Engine::confirm_acks, consumer).unwrap_err();
        assert_error(&error, ErrorCode::AcksUnconfirmed, "cannot be moved");
        let error = pair.call(Engine::unsubscribe, consumer).unwrap_err();
        assert_error(&error, ErrorCode::AcksUnconfirmed, "cannot unsubscribe");
        assert!(!error.is_retryable());
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), 1);
    }
}

#[test]
fn a_failed_copy_is_tried_again_in_time_while_its_batch_is_being_worked_on() {
    let (mut pair, consumer) = consuming(at_once(), [batch(0..10)]);
    pair.cluster
        .refuse_producers(Some(ServerError::AuthorizationError));
    let held = pair.take(consumer);
    pair.nack(&held[0]);
    pair.flush();
    pair.cluster.refuse_producers(None);
    for message in &held[1..6] {
        pair.engine.ack(message);
        assert_eq!(pair.consume(consumer, millis(500)), NOTHING);
    }
    assert_eq!(stored(&pair, DEAD_LETTERS), ["0"]);
}

#[test]
fn a_dead_letter_that_another_consumer_has_taken_over_fails_no_confirmation() {
    let (mut pair, consumer, held) = with_unmoved(SubscriptionType::Shared);
    pair.engine.ack(&held[1]);
    let other = pair.subscribe(shared().priority(0));
    pair.wait(seconds(10));
    assert_eq!(pair.consume(other, seconds(1)), ["poison"]);
    pair.call(Engine::confirm_acks, consumer).unwrap();
}

#[test]
fn a_cumulative_ack_leaves_a_dead_letter_that_has_not_moved() {
    for wait in each([0, 500, 3000]) {
        let (mut pair, consumer, held) = with_unmoved(SubscriptionType::Exclusive);
        pair.wait(millis(wait));
        pair.engine.ack_cumulative(&held[1]).unwrap();
        pair.wait(millis(200));
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), 1);
        pair.cluster.refuse_producers(None);
        assert_eq!(pair.consume(consumer, seconds(10)), NOTHING);
        assert_eq!(stored(&pair, DEAD_LETTERS), ["poison"]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_lost_ack_on_an_old_broker_brings_no_message_closer_to_the_dead_letters() {
    let mut pair = Pair::new(Model {
        protocol_version: 15,
        batch_index_acks: false,
        ..Model::default()
    });
    pair.cluster.publish(TOPIC, batch(0..2));
    let impatient = giving_up(SubscriptionType::Shared, 2).nack_delay(millis(10));
    let consumer = pair.subscribe(impatient);
    let [done, failed] = [(); 2].map(|()| pair.recv(consumer));
    pair.engine.ack(&done);
    pair.nack(&failed);
    let again = pair.recv(consumer);
    pair.wait(seconds(1));
    pair.cluster.silence(pair.cluster.connections()[0]);
    pair.engine.ack(&again);

    let [repeated, _] = [(); 2].map(|()| pair.recv(consumer));
    pair.nack(&repeated);
    assert_eq!(pair.consume(consumer, seconds(10)), ["0"]);
}
