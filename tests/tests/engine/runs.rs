//! Small entries that follow each other travel as a run, and the application sees no difference.

use pulsar_core::Opener;

use crate::support::*;

/// Enough for the window to grow until it hands out whole runs.
const COUNT: usize = 5000;
const LATE: usize = COUNT - 1000;

/// A consumer that has taken and acknowledged the messages before [`LATE`].
fn at_speed(
    subscription: Subscription,
    publications: impl IntoIterator<Item = Publication>,
) -> (Pair, ConsumerId) {
    let (mut pair, consumer) = consuming(subscription, publications);
    for _ in 0..LATE {
        let message = pair.recv(consumer);
        pair.ack_all([&message]);
    }
    (pair, consumer)
}

#[test]
fn a_fast_consumer_takes_many_entries_at_once() {
    let (mut pair, consumer) = consuming(exclusive(), singles(0..COUNT));
    let (mut opener, mut seen, mut takes) = (Opener::default(), Vec::new(), 0);
    while seen.len() < COUNT {
        pair.flush();
        while let Some(entry) = pair.engine.poll_entry(consumer, pair.now()) {
            seen.extend(opener.open(entry).map(Result::unwrap));
            takes += 1;
        }
    }
    assert_eq!(texts(&seen), numbers(0..COUNT));
    assert!(takes < COUNT / 5, "{takes}");
    pair.ack_all(&seen);
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_message_that_is_held_or_nacked_is_left_out_of_the_acks_around_it() {
    for kind in each(TYPES) {
        let (mut pair, consumer) = at_speed(subscription(kind), singles(0..COUNT));
        let mut rest = pair.take(consumer);
        let (held, nacked) = (rest.remove(500), rest.remove(503));
        pair.nack(&nacked);
        pair.ack_all(&rest);
        assert_eq!(pair.consume(consumer, seconds(300)), numbers([LATE + 504]));
        assert_eq!(pair.cluster.unacked(TOPIC, NAME).len(), 1);
        pair.ack_all([&held]);
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn a_wrong_checksum_among_small_entries_is_an_error_in_its_place() {
    let damaged = Publication::single("x").damage(Damage::Checksum);
    let publications = singles(0..LATE + 5)
        .chain([damaged])
        .chain(singles(LATE + 5..COUNT));
    let (mut pair, consumer) = at_speed(exclusive(), publications);
    let before = [(); 5].map(|()| pair.recv(consumer));
    assert_eq!(texts(&before), numbers(LATE..LATE + 5));
    let error = pair.recv_error(consumer);
    assert_eq!(error.code(), ErrorCode::ChecksumMismatch);
    assert_eq!(texts(&pair.take(consumer)), numbers(LATE + 5..COUNT));
}

#[test]
fn a_seek_withdraws_the_rest_of_a_run() {
    let (mut pair, consumer) = at_speed(exclusive(), singles(0..COUNT));
    pair.seek(consumer, Start::Earliest).unwrap();
    assert_eq!(pair.consume(consumer, seconds(1)), numbers(0..COUNT));
    assert_drained(&mut pair, consumer);
}
