//! The entries that benchmarks and allocation counts are taken on.

use pulsar_testkit::{Codec, Entry, Message, Publication};

/// Each codec as the official clients write it, and none.
pub const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Lz4,
    Codec::ZlibSyncFlushed,
    Codec::Zstd,
    Codec::Snappy,
];

/// A message of 1 KiB.
pub fn single(codec: Codec) -> Entry {
    Publication::single(message(0, text(1 << 10)))
        .codec(codec)
        .entry()
}

/// A batch of events of about 160 bytes.
pub fn batched(codec: Codec, members: u64) -> Entry {
    let messages = (0..members).map(|number| message(number, event(number).into_bytes()));
    Publication::batch(messages).codec(codec).entry()
}

/// A message of 8 MiB, in chunks of 1 MiB.
pub fn chunked(codec: Codec) -> Vec<Entry> {
    Publication::chunked(message(0, text(8 << 20)), 1 << 20)
        .codec(codec)
        .entries()
}

fn message(number: u64, payload: Vec<u8>) -> Message {
    let key = format!("user-{}", scramble(number) % 100_000);
    Message::new(payload)
        .key(key)
        .property("region", "eu-west")
        .property("source", "checkout")
}

fn text(size: usize) -> Vec<u8> {
    (0..)
        .flat_map(|number| event(number).into_bytes())
        .take(size)
        .collect()
}

fn event(number: u64) -> String {
    let (noise, time) = (scramble(number), 1_700_000_000_000 + number * 7);
    let action = ["view", "search", "add", "purchase"][noise as usize % 4];
    let (user, item, cents) = (
        noise % 100_000,
        (noise >> 20) % 100_000,
        (noise >> 40) % 100_000,
    );
    format!(
        concat!(
            r#"{{"id":{},"time":{},"user":"user-{}","action":"{}","session":"{:016x}","#,
            r#""item":"sku-{}","quantity":1,"cents":{},"ok":true}}"#
        ),
        number, time, user, action, noise, item, cents
    )
}

fn scramble(number: u64) -> u64 {
    let spread = (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (spread ^ spread >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
