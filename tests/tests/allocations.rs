//! Counts heap allocations from bytes in to acks out, once the pools are warm. `--nocapture` prints them.

use pulsar_core::Subscription;
use pulsar_testkit::{Codec, Entry};
use pulsar_tests::pair::Feed;
use pulsar_tests::pair::workload::{CODECS, batched, chunked, single};

const WARM_UP_ROUNDS: usize = 4;
const ROUNDS: usize = 2;

/// Allocations and bytes for each of `entries`, which arrive in one read and leave in one flush of acks.
fn per_entry(entries: &[Entry], messages: usize) -> (f64, f64) {
    let mut feed = Feed::new(Subscription::shared("billing"), "orders");
    let mut round = || {
        let bytes = feed.frames(entries);
        allocation_counter::measure(|| assert_eq!(feed.consume(&bytes), messages))
    };
    let rounds: Vec<_> = (0..WARM_UP_ROUNDS + ROUNDS)
        .map(|_| round())
        .skip(WARM_UP_ROUNDS)
        .collect();
    feed.frames([]);
    assert_eq!(
        feed.acked_entries,
        (WARM_UP_ROUNDS + ROUNDS) * entries.len()
    );
    let mean = |total: u64| total as f64 / (ROUNDS * entries.len()) as f64;
    (
        mean(rounds.iter().map(|it| it.count_total).sum()),
        mean(rounds.iter().map(|it| it.bytes_total).sum()),
    )
}

#[test]
fn a_batch_member_costs_no_allocation() {
    for codec in CODECS {
        let [(small, _), (large, _)] = [50, 500]
            .map(|members| per_entry(&vec![batched(codec, members); 20], 20 * members as usize));
        println!("{codec:?}: {small:.2} for a batch of 50, {large:.2} for a batch of 500");
        assert!(
            large < 4.0 && large - small < 1.0,
            "{codec:?}: {small} and {large}"
        );
    }
}

#[test]
fn a_single_message_costs_a_few() {
    for codec in CODECS {
        let (count, _) = per_entry(&vec![single(codec); 200], 200);
        println!("{codec:?}: {count:.2} for a single message");
        // The entry's handle; a small payload's buffer and reference count; a copy of a very small entry.
        assert!(
            count < if codec == Codec::None { 2.0 } else { 5.0 },
            "{codec:?}: {count}"
        );
    }
}

#[test]
fn a_chunked_message_reuses_its_buffers() {
    for codec in CODECS {
        let chunks = chunked(codec);
        let (count, bytes) = per_entry(&chunks, 1);
        let bytes = bytes * chunks.len() as f64;
        println!(
            "{codec:?}: {count:.2} for each of {} chunks, {bytes:.0} bytes in all",
            chunks.len()
        );
        assert!(
            count < 12.0 && bytes < f64::from(64 << 10),
            "{codec:?}: {count}, {bytes} bytes"
        );
    }
}

#[test]
fn the_heap_stays_level_with_one_busy_topic_among_idle_ones() {
    let mut feed = Feed::new(
        Subscription::shared("billing").topic("idle-a,idle-b,idle-c"),
        "orders",
    );
    let entries = vec![batched(Codec::Lz4, 5); 100];
    let mut growth = |rounds: usize| {
        let round = |_| {
            let bytes = feed.frames(&entries);
            allocation_counter::measure(|| assert_eq!(feed.consume(&bytes), 500)).bytes_current
        };
        (0..rounds).map(round).sum::<i64>()
    };
    growth(50);
    let bytes = growth(200);
    assert!(bytes < 4096, "20,000 entries left {bytes} bytes behind");
}
