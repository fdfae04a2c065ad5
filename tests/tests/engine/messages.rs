//! Entries of each form, and the memory under their messages.

use crate::support::*;

fn shapes(message: &Sent) -> [Publication; 3] {
    [
        Publication::single(message.clone()),
        Publication::batch([message.clone()]),
        Publication::chunked(message.clone(), 4),
    ]
}

#[test]
fn each_form_of_each_codec_is_read() {
    let text = "tick tock ".repeat(50);
    for codec in each(Codec::ALL) {
        let (mut pair, consumer) = consuming(
            shared(),
            shapes(&Sent::new(&text)).map(|it| it.codec(codec)),
        );
        assert_eq!(pair.consume(consumer, seconds(1)), [&*text; 3]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_codec_that_marks_its_own_end_needs_no_stated_size() {
    let text = "tick tock ".repeat(50_000);
    for codec in each([
        Codec::Zlib,
        Codec::ZlibSyncFlushed,
        Codec::Zstd,
        Codec::Snappy,
        Codec::SnappyFramed,
    ]) {
        let unstated = || {
            Publication::single(&text)
                .codec(codec)
                .damage(Damage::UncompressedSize(0))
        };
        let (mut pair, consumer) = consuming(shared(), [unstated()]);
        assert!(pair.recv(consumer).payload() == text.as_bytes());
        let (mut pair, consumer) = consuming(shared().max_message_size(100_000), [unstated()]);
        assert_error(
            &pair.recv_error(consumer),
            ErrorCode::LimitExceeded,
            "max_message_size",
        );
    }
}

#[test]
fn the_brokers_time_and_index_are_read_from_before_the_checksum() {
    let mut pair = Pair::new(Model {
        entry_metadata: true,
        ..Model::default()
    });
    pair.cluster.publish(TOPIC, batch(0..3));
    pair.publish(TOPIC, ["3"]);
    let consumer = pair.subscribe(shared());
    let seen = pair
        .take(consumer)
        .into_iter()
        .map(|message| (message.index(), message.broker_publish_time()));
    assert!(seen.eq((0..4).map(|index| (Some(index), Some(pair.cluster.wall_millis())))));
}

#[test]
fn a_null_value_differs_from_an_empty_one() {
    let both = || [Sent::null(), Sent::new("")];
    let publications = both()
        .map(Publication::single)
        .into_iter()
        .chain([Publication::batch(both())]);
    let (mut pair, consumer) = consuming(shared(), publications);
    let messages = pair.take(consumer);
    let values: Vec<_> = messages.iter().map(Message::value).collect();
    assert_eq!(values, [None, Some(&b""[..]), None, Some(b"")]);
}

#[test]
fn text_that_is_not_utf8_has_replacement_characters() {
    let sent = Sent::new("some payload")
        .key(*b"k\xff")
        .property(*b"n\xfe", *b"v\xc3")
        .property("good", "yes");
    for codec in each([Codec::None, Codec::Lz4]) {
        let spoil = |it: Publication| {
            it.codec(codec)
                .metadata(|meta| meta.producer_name = b"p\x80".into())
        };
        let (mut pair, consumer) = consuming(shared(), shapes(&sent).map(spoil));
        let messages = pair.take(consumer);
        assert_eq!(messages.len(), 3);
        for message in messages
            .into_iter()
            .flat_map(|message| [message.detach(), message])
        {
            assert_eq!(
                (message.key(), message.producer_name()),
                (Some("k\u{fffd}"), "p\u{fffd}")
            );
            assert_eq!(message.key_bytes().unwrap(), &b"k\xff"[..]);
            assert_eq!(
                Vec::from_iter(message.properties()),
                [("n\u{fffd}", "v\u{fffd}"), ("good", "yes")]
            );
        }
    }
}

#[test]
fn a_buffer_is_used_again_once_its_last_message_is_dropped() {
    let entry = |byte| Publication::batch([[byte; 5000]; 2]).codec(Codec::Lz4);
    let (mut pair, consumer) = consuming(shared(), [1, 2, 3].map(entry));
    let (first, sibling) = (pair.recv(consumer), pair.recv(consumer));
    let (address, token, copy) = (first.payload().as_ptr(), first.ack_token(), first.detach());
    drop(first);
    let second = [pair.recv(consumer), pair.recv(consumer)];
    assert_ne!(second[0].payload().as_ptr(), address);
    assert_eq!(sibling.payload(), [1; 5000]);
    drop(sibling);
    assert_eq!(pair.recv(consumer).payload().as_ptr(), address);
    assert_eq!((copy.payload(), copy.ack_token()), (&[1; 5000][..], token));
}

#[test]
fn an_entry_that_yields_no_message_is_acknowledged_and_passed_over() {
    let mut pair = Pair::new(Model {
        hide_markers: false,
        ..Model::default()
    });
    pair.cluster.publish(
        TOPIC,
        Publication::batch(["a", "b"].map(|text| Sent::new(text).compacted_out())),
    );
    pair.cluster.publish(TOPIC, Publication::marker(20));
    pair.publish(TOPIC, ["c"]);
    let consumer = pair.subscribe(exclusive().queue_size(1));
    pair.engine.redeliver_all(consumer, pair.now());
    assert_eq!(pair.consume(consumer, seconds(1)), ["c"]);
    assert_drained(&mut pair, consumer);
}
