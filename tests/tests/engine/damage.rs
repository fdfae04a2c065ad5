//! A damaged entry is an error in its place, and the stream goes on.

use pulsar_core::{OnDamage, OnUndecryptable};

use crate::support::*;

fn encrypted() -> Publication {
    let key = wire::EncryptionKeys {
        key: "main".into(),
        value: vec![1; 32],
        metadata: Vec::new(),
    };
    batch(0..5).metadata(|metadata| metadata.encryption_keys.push(key))
}

fn kinds() -> impl Iterator<Item = (Publication, ErrorCode)> {
    use ErrorCode::{ChecksumMismatch, Decompression, LimitExceeded, MalformedEntry};
    let chunked = || Publication::chunked("abc", 1);
    let mut kinds = vec![
        (batch(0..5).damage(Damage::Checksum), ChecksumMismatch),
        (chunked().damage(Damage::Checksum), ChecksumMismatch),
        (batch(0..5).damage(Damage::Metadata), MalformedEntry),
        (batch(0..5).damage(Damage::MetadataSize), MalformedEntry),
        (batch(0..5).damage(Damage::Batch), MalformedEntry),
        (batch(0..5).damage(Damage::BatchCount(6)), MalformedEntry),
        (batch(0..5).damage(Damage::BatchCount(0)), MalformedEntry),
        (batch(0..5).damage(Damage::BatchCount(-1)), MalformedEntry),
        (batch(0..5).damage(Damage::BatchCount(101)), LimitExceeded),
        (
            batch(0..5)
                .codec(Codec::Lz4)
                .damage(Damage::UncompressedSize(u32::MAX)),
            LimitExceeded,
        ),
        (
            batch(0..5)
                .codec(Codec::Lz4)
                .damage(Damage::UncompressedSize(3)),
            MalformedEntry,
        ),
        (
            batch(0..5)
                .codec(Codec::Lz4)
                .damage(Damage::UncompressedSize(30)),
            Decompression,
        ),
        (
            batch(0..5)
                .codec(Codec::Zstd)
                .damage(Damage::UncompressedSize(999)),
            Decompression,
        ),
        (chunked().damage(Damage::ChunkedSize(99)), MalformedEntry),
        (
            chunked().damage(Damage::ChunkedSize(i32::MAX)),
            LimitExceeded,
        ),
        (encrypted(), ErrorCode::Decryption),
    ];
    kinds.extend(Codec::ALL.map(|codec| {
        (
            batch(0..5).codec(codec).damage(Damage::Compression),
            Decompression,
        )
    }));
    each(0..kinds.len()).map(move |at| kinds[at].clone())
}

fn between_good_ones(subscription: Subscription, bad: &Publication) -> (Pair, ConsumerId) {
    consuming(
        subscription.max_batch_messages(100),
        [
            Publication::single("before"),
            bad.clone(),
            Publication::single("after"),
        ],
    )
}

#[test]
fn each_kind_is_an_error_in_order_that_stays_until_it_is_acknowledged() {
    for (bad, code) in kinds() {
        let (mut pair, consumer) = between_good_ones(shared().queue_size(2), &bad);
        let (before, error, after) = (
            pair.recv(consumer),
            pair.recv_error(consumer),
            pair.recv(consumer),
        );
        assert_error(&error, code, TOPIC);
        assert_eq!(
            (error.is_fatal(), error.class()),
            (false, ErrorClass::Source)
        );
        let (damage, entries) = (error.damage().unwrap(), pair.cluster.stored_entries(TOPIC));
        let (last_id, last_entry) = entries[entries.len() - 2];
        let is_too_large_to_keep = code == ErrorCode::LimitExceeded && entries.len() > 3;
        assert_eq!(damage.id().entry_id(), last_id.entry);
        assert_eq!(
            damage.raw().last(),
            Some(last_entry.bytes()).filter(|_| !is_too_large_to_keep)
        );
        pair.ack_all([&before, &after]);
        assert_eq!(pair.consume(consumer, seconds(300)), NOTHING);
        assert_eq!(pair.cluster.backlog(TOPIC, NAME), bad.entries().len());
        assert_permits_agree(&mut pair, consumer);
        pair.engine.ack(damage);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_queues_worth_of_discarded_entries_does_not_stop_the_next() {
    for (bad, _) in kinds() {
        let subscription = shared()
            .queue_size(4)
            .on_damage(OnDamage::Discard)
            .on_undecryptable(OnUndecryptable::Discard);
        let (mut pair, consumer) = consuming(subscription, vec![bad; 10]);
        pair.publish(TOPIC, ["good"]);
        assert_eq!(pair.consume(consumer, seconds(1)), ["good"]);
        let notices = pair.notices(consumer);
        assert_eq!(
            notices
                .iter()
                .filter(|notice| matches!(notice, Notice::Discarded { .. }))
                .count(),
            10
        );
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn absurd_chunk_counts_are_refused_before_anything_is_kept() {
    for (count, code) in [
        (i32::MAX, ErrorCode::LimitExceeded),
        (2, ErrorCode::MalformedEntry),
    ] {
        let (mut pair, consumer) = consuming(exclusive(), []);
        let entry = Publication::chunked("abc", 1)
            .damage(Damage::ChunkCount(count))
            .entries()
            .remove(2);
        pair.cluster.append(TOPIC, entry);
        assert_error(&pair.recv_error(consumer), code, "chunk");
        assert_eq!(pair.engine.status(consumer).memory, 0);
    }
}

#[test]
fn a_false_count_of_members_is_not_kept() {
    let claiming = || batch(0..1).damage(Damage::BatchCount(1_000_000));
    let stating = |size| {
        claiming()
            .codec(Codec::Lz4)
            .metadata(move |it| it.uncompressed_size = Some(size))
    };
    let shapes = [
        claiming(),
        claiming().codec(Codec::Zstd),
        stating(0),
        stating(6_000_000),
    ];
    for (kind, shape) in each(
        TYPES
            .into_iter()
            .flat_map(|kind| [0, 1, 2, 3].map(|shape| (kind, shape))),
    ) {
        let mut pair = Pair::new(Model {
            max_unacked: 0,
            ..Model::default()
        });
        (0..20).for_each(|_| _ = pair.cluster.publish(TOPIC, shapes[shape].clone()));
        let consumer = pair.subscribe(subscription(kind));
        let tracked = |pair: &Pair| pair.engine.status(consumer).partitions[0].unacknowledged;
        let mut errors = Vec::from_iter((0..20).map(|_| pair.recv_error(consumer)));
        assert_eq!(tracked(&pair), 20);
        pair.cluster.cut_all();
        assert_eq!(
            (pair.consume(consumer, seconds(5)), tracked(&pair)),
            (vec![], 20)
        );
        pair.nack(errors[0].damage().unwrap());
        errors[0] = pair.recv_error(consumer);
        assert_eq!(tracked(&pair), 20);
        errors
            .iter()
            .for_each(|error| pair.engine.ack(error.damage().unwrap()));
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn the_size_limit_holds_for_every_shape() {
    let large = [7; 2000];
    let shapes = [
        Publication::single(large),
        Publication::single(large).codec(Codec::Lz4),
        Publication::batch([large]),
        Publication::chunked(large, 500),
    ];
    for at in each(0..shapes.len()) {
        let (mut pair, consumer) = consuming(shared().max_message_size(1000), [shapes[at].clone()]);
        assert_error(
            &pair.recv_error(consumer),
            ErrorCode::LimitExceeded,
            "max_message_size",
        );
    }
}

#[test]
fn a_nack_brings_damage_back_and_never_dead_letters_it() {
    for kind in each(TYPES) {
        let subscription = subscription(kind).dead_letter(DeadLetter::max_deliveries(2));
        let (mut pair, consumer) = consuming(subscription, [batch(0..3).damage(Damage::Checksum)]);
        for _ in 0..5 {
            let error = pair.recv_error(consumer);
            pair.nack(error.damage().unwrap());
        }
        assert_eq!(
            (pair.cluster.acks(), stored(&pair, DEAD_LETTERS)),
            (&[][..], vec![])
        );
    }
}

#[test]
fn a_cumulative_ack_leaves_out_unsettled_damage_and_says_so() {
    let (mut pair, consumer) =
        between_good_ones(exclusive(), &batch(0..1).damage(Damage::Checksum));
    let (_, error, after) = (
        pair.recv(consumer),
        pair.recv_error(consumer),
        pair.recv(consumer),
    );
    pair.engine.ack_cumulative(&after).unwrap();
    pair.wait(seconds(1));
    assert_notice(&mut pair, consumer, "a cumulative ack");
    assert_eq!(
        Vec::from_iter(
            pair.cluster
                .unacked(TOPIC, NAME)
                .iter()
                .map(|id| id.entry.entry)
        ),
        [1]
    );
    pair.engine.ack(error.damage().unwrap());
    assert_drained(&mut pair, consumer);
}

#[test]
fn acknowledging_ciphertext_settles_the_whole_batch_inside_it() {
    let (mut pair, consumer) = consuming(
        shared().on_undecryptable(OnUndecryptable::Deliver),
        [encrypted()],
    );
    assert_eq!(pair.consume(consumer, seconds(1)).len(), 1);
    assert_drained(&mut pair, consumer);
}

#[test]
fn damage_that_hides_what_the_broker_charged_does_not_stall() {
    for damage in each([Damage::Metadata, Damage::BatchCount(0)]) {
        let mut pair = Pair::default();
        let consumer = pair.subscribe(shared().queue_size(10));
        pair.cluster
            .append(TOPIC, batch(0..50).damage(damage).entry().charged(50));
        pair.publish(TOPIC, ["after"]);
        pair.recv_error(consumer);
        assert_eq!(pair.consume(consumer, seconds(5)), ["after"]);
        assert_permits_agree(&mut pair, consumer);
    }
}
