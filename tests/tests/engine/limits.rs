//! Each limit of the engine at its default: what just fits passes, and one more is refused by name.

use pulsar_core::{OnDamage, OnUndecryptable, SchemaInfo, SchemaKind};

use crate::support::*;

const MIB: usize = 1 << 20;

fn first_chunk(number: u64, stated_size: usize) -> pulsar_testkit::Entry {
    let chunks = Publication::chunked("ab", 1).sequence_id(number);
    chunks
        .damage(Damage::ChunkedSize(stated_size as i32))
        .entries()
        .remove(0)
}

fn troubles(pair: &mut Pair, consumer: ConsumerId) -> usize {
    pair.notices(consumer)
        .iter()
        .filter(|notice| notice.is_trouble())
        .count()
}

#[test]
fn a_frame_may_pass_the_brokers_maximum_by_a_mebibyte() {
    for (stated, limit) in each([
        (None, 6),
        (Some(100_000), 6),
        (Some(20 << 20), 21),
        (Some(i32::MAX), 257),
    ]) {
        for excess in [0, 1] {
            let mut pair = Pair::new(Model {
                max_message_size: stated,
                ..Model::default()
            });
            let consumer = pair.subscribe(shared());
            pair.send_raw(&((limit * MIB + excess) as u32).to_be_bytes());
            match excess {
                0 => assert_eq!(states(&pair, consumer), [PartitionState::Receiving]),
                _ => assert_notice(
                    &mut pair,
                    consumer,
                    &format!("over the limit of {}", limit * MIB),
                ),
            }
        }
    }
}

#[test]
fn what_an_entry_states_is_held_to_its_limit() {
    type Stating = fn(usize) -> Publication;
    fn chunks() -> Publication {
        Publication::chunked("ab", 1)
    }
    let cases: [(Stating, usize); 6] = [
        (
            |size| {
                batch(0..1)
                    .codec(Codec::Lz4)
                    .damage(Damage::UncompressedSize(size as u32))
            },
            128 * MIB,
        ),
        (
            |size| chunks().damage(Damage::ChunkedSize(size as i32)),
            128 * MIB,
        ),
        (
            |count| batch(0..1).damage(Damage::BatchCount(count as i32)),
            1_000_000,
        ),
        (
            |count| chunks().damage(Damage::ChunkCount(count as i32)),
            100_000,
        ),
        (
            |size| chunks().metadata(|it| it.uuid = Some(vec![b'u'; size])),
            1024,
        ),
        (
            |size| batch(0..1).metadata(|it| it.schema_version = Some(vec![1; size])),
            1024,
        ),
    ];
    for (stating, limit) in each(cases) {
        let outcome = |amount| {
            let (mut pair, consumer) = consuming(exclusive(), [stating(amount)]);
            pair.next(consumer).unwrap().err()
        };
        assert_ne!(
            outcome(limit).map(|error| error.code()),
            Some(ErrorCode::LimitExceeded)
        );
        assert_error(
            &outcome(limit + 1).unwrap(),
            ErrorCode::LimitExceeded,
            &format!("limit of {limit}"),
        );
    }
}

#[test]
fn pending_chunked_messages_are_held_to_a_count_and_a_size() {
    for (count, size, setting) in each([
        (100, 2, "max_pending_chunked"),
        (4, 32 * MIB, "chunk_memory"),
    ]) {
        let (mut pair, consumer) = consuming(exclusive(), []);
        (0..count).for_each(|number| _ = pair.cluster.append(TOPIC, first_chunk(number, size)));
        assert_eq!(
            (pair.take(consumer).len(), troubles(&mut pair, consumer)),
            (0, 0)
        );
        pair.cluster.append(TOPIC, first_chunk(count, 2));
        assert_notice(&mut pair, consumer, setting);
    }
}

#[test]
fn chunks_may_hold_twice_what_they_state_and_a_mebibyte() {
    const STATED: usize = 1000;
    let outcome = |padding: usize| {
        let (mut pair, consumer) = consuming(exclusive(), []);
        let chunks = || Publication::chunked([7; STATED], STATED / 2).sequence_id(1);
        let padded = chunks().metadata(|it| it.ordering_key = Some(vec![0; padding]));
        let entries = [chunks().entries().remove(0), padded.entries().remove(1)];
        let held: usize = entries.iter().map(|entry| entry.bytes().len()).sum();
        entries
            .into_iter()
            .for_each(|entry| _ = pair.cluster.append(TOPIC, entry));
        (held, pair.next(consumer).unwrap().err())
    };
    let fitting = MIB + (2 * STATED + MIB) - outcome(MIB).0;
    assert_eq!(outcome(fitting).1.map(|error| error.code()), None);
    assert_error(
        &outcome(fitting + 1).1.unwrap(),
        ErrorCode::MalformedEntry,
        "more than they state",
    );
}

#[test]
fn past_ten_thousand_incomplete_messages_the_oldest_is_not_reported_and_no_ack_passes_it() {
    for excess in [0, 1] {
        let (mut pair, consumer) = consuming(exclusive().max_pending_chunked(1), []);
        (0..10_000 + excess)
            .for_each(|number| _ = pair.cluster.append(TOPIC, first_chunk(number, 2)));
        for _ in 0..10_000 {
            let report = pair.next(consumer).unwrap().unwrap_err();
            pair.engine.ack(&report.damage().unwrap().ack_token());
        }
        pair.wait(seconds(300));
        pair.publish(TOPIC, ["good"]);
        let good = pair.recv(consumer);
        pair.engine.ack_cumulative(&good).unwrap();
        pair.wait(seconds(1));
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), excess as usize);
    }
}

#[test]
fn dead_letters_that_wait_for_their_topic_are_held_to_the_budget() {
    let subscription = shared()
        .dead_letter(DeadLetter::max_deliveries(1))
        .memory_budget(100_000);
    let (mut pair, consumer) = consuming(subscription, vec![Publication::single([7; 60_000]); 3]);
    pair.cluster
        .inject_times(Request::Producer, Fault::Ignore, usize::MAX);
    let held = [(); 3].map(|()| pair.recv(consumer));
    held.iter().for_each(|message| pair.nack(message));
    assert_notice(&mut pair, consumer, "waiting to be stored (memory_budget)");
    assert_eq!(pair.cluster.backlog(TOPIC, NAME), 3);
}

#[test]
fn fetched_schemas_are_forgotten_past_a_count_or_a_size() {
    for (count, size) in each([(10_000, 8), (16, 4 * MIB)]) {
        for excess in [0, 1] {
            let (mut pair, consumer) = consuming(shared().fetch_schemas(true), []);
            let mut publish = |version: usize| {
                // The model has no schema for a version that was not added, and that answer is kept too.
                if size > MIB && version < count {
                    let schema = SchemaInfo::new(SchemaKind::Avro, vec![version as u8; size]);
                    pair.cluster.add_schema(TOPIC, schema.to_wire());
                }
                pair.cluster.publish(
                    TOPIC,
                    Publication::single("a").schema_version(version as u64),
                );
            };
            (0..count + excess).for_each(&mut publish);
            pair.cluster
                .publish(TOPIC, Publication::single("a").schema_version(0));
            assert_eq!(pair.consume(consumer, seconds(1)).len(), count + excess + 1);
            assert_eq!(pair.cluster.count(Request::GetSchema), count + 2 * excess);
        }
    }
}

#[test]
fn the_notice_of_a_discarded_entry_keeps_nothing_large_alive() {
    let key = wire::EncryptionKeys {
        key: vec![b'k'; MIB],
        value: vec![1; 32],
        metadata: Vec::new(),
    };
    let entries = [
        Publication::single(vec![7; MIB]).damage(Damage::Checksum),
        Publication::single("a").metadata(|metadata| metadata.encryption_keys.push(key)),
    ];
    for entry in entries {
        let subscription = shared()
            .on_damage(OnDamage::Discard)
            .on_undecryptable(OnUndecryptable::Discard);
        let (mut pair, consumer) = consuming(subscription, [entry]);
        assert_eq!(pair.consume(consumer, seconds(1)), NOTHING);
        let Some(Notice::Discarded { cause, .. }) = pair.notices(consumer).pop() else {
            panic!("no notice")
        };
        assert!(cause.damage().unwrap().raw().is_empty() && cause.to_string().len() <= 2000);
    }
}

#[test]
fn a_frame_that_is_slow_to_come_has_to_make_progress() {
    for (step, subscribes) in each([(1024, 1), (0, 2)]) {
        let mut pair = Pair::new(Model {
            keep_alive: None,
            ..Model::default()
        });
        pair.subscribe(shared());
        pair.send_raw(&(MIB as u32).to_be_bytes());
        for _ in 0..10 {
            pair.wait(seconds(20));
            pair.send_raw(&vec![0; step]);
        }
        assert_eq!(pair.cluster.count(Request::Subscribe), subscribes);
    }
}
