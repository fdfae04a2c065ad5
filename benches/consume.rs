//! Bytes in to acks out with no socket (`engine`), beside the work that no client can avoid (`bare`).

use std::hint::black_box;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion, SamplingMode, Throughput};
use pulsar_core::{AckToken, Compression, Opener, Subscription};
use pulsar_proto::codec::Decompressor;
use pulsar_proto::pool::BufferPool;
use pulsar_proto::view::{EntryLayout, Record, Span, split_batch};
use pulsar_testkit::{Codec, Entry};
use pulsar_tests::pair::Feed;
use pulsar_tests::pair::workload::{CODECS, batched, chunked, single};

/// What one iteration takes in: about one read's worth, or one large message.
struct Load {
    entries: Vec<Entry>,
    messages: usize,
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for codec in CODECS {
        let loads = [
            (
                "single",
                Load {
                    entries: vec![single(codec); 250],
                    messages: 250,
                },
            ),
            (
                "batched",
                Load {
                    entries: vec![batched(codec, 500); 4],
                    messages: 2000,
                },
            ),
            (
                "chunked",
                Load {
                    entries: chunked(codec),
                    messages: 1,
                },
            ),
        ];
        for (shape, load) in loads {
            let name = format!("{shape}/{codec:?}")
                .to_lowercase()
                .replace("syncflushed", "");
            let mut group = criterion.benchmark_group(name);
            group
                .sampling_mode(SamplingMode::Flat)
                .throughput(Throughput::Elements(load.messages as u64));
            group.bench_function("engine", |bencher| engine(bencher, &load));
            group.bench_function("bare", |bencher| bare(bencher, &load));
            group.finish();
        }
    }
    let load = Load {
        entries: vec![batched(Codec::Zstd, 500); 200],
        messages: 100_000,
    };
    let mut group = criterion.benchmark_group("threads/zstd");
    group
        .sampling_mode(SamplingMode::Flat)
        .throughput(Throughput::Elements(load.messages as u64));
    for count in [1, 2] {
        group.bench_function(count.to_string(), |bencher| threads(bencher, &load, count));
    }
    group.finish();
    criterion.final_summary();
}

/// Several threads share an engine as a driver's receivers do: one lock for each entry.
fn threads(bencher: &mut Bencher<'_>, load: &Load, count: usize) {
    let mut feed = Feed::new(Subscription::shared("billing"), "orders");
    let mut openers: Vec<Opener> = (0..count).map(|_| Opener::default()).collect();
    let mut round = || {
        let bytes = feed.frames(&load.entries);
        feed.push(&bytes);
        let (shared, start) = (&Mutex::new(&mut feed), Instant::now());
        let messages: usize = thread::scope(|scope| {
            let running = Vec::from_iter(
                openers
                    .iter_mut()
                    .map(|opener| scope.spawn(move || receive(shared, opener))),
            );
            running
                .into_iter()
                .map(|thread| thread.join().expect("it does not panic"))
                .sum()
        });
        let time = start.elapsed();
        assert_eq!(messages, load.messages);
        feed.tick();
        time
    };
    fill_pools(&mut round);
    bencher.iter_custom(|rounds| (0..rounds).map(|_| round()).sum::<Duration>());
}

fn receive(feed: &Mutex<&mut Feed>, opener: &mut Opener) -> usize {
    let (mut tokens, mut count) = (Vec::<AckToken>::new(), 0);
    loop {
        let mut guard = feed.lock().expect("no thread panics");
        let Feed {
            engine,
            consumer,
            now,
            ..
        } = &mut **guard;
        tokens.drain(..).for_each(|token| engine.ack(&token));
        let Some(entry) = engine.poll_entry(*consumer, *now) else {
            return count;
        };
        drop(guard);
        for message in opener
            .open(entry)
            .map(|item| item.expect("the entries are sound"))
        {
            black_box((message.key_bytes(), message.payload()));
            tokens.push(message.ack_token());
        }
        count += tokens.len();
    }
}

fn engine(bencher: &mut Bencher<'_>, load: &Load) {
    let mut feed = Feed::new(Subscription::shared("billing"), "orders");
    let mut round = || {
        let bytes = feed.frames(&load.entries);
        let mut time = Duration::ZERO;
        let messages = feed.consume_measured(&bytes, |work| {
            let start = Instant::now();
            work();
            time += start.elapsed();
        });
        assert_eq!(messages, load.messages);
        time
    };
    fill_pools(&mut round);
    bencher.iter_custom(|rounds| (0..rounds).map(|_| round()).sum::<Duration>());
}

fn bare(bencher: &mut Bencher<'_>, load: &Load) {
    let mut reader = BareReader::default();
    let mut round = || {
        assert_eq!(
            load.entries
                .iter()
                .map(|it| reader.read(it.bytes()))
                .sum::<usize>(),
            load.messages
        )
    };
    fill_pools(&mut round);
    bencher.iter(round);
}

fn fill_pools<T>(round: &mut impl FnMut() -> T) {
    (0..4).for_each(|_| drop(round()));
}

/// The checksum, joining chunks, the codec and the scan of records, with nothing around them.
#[derive(Default)]
struct BareReader {
    decompressor: Decompressor,
    pool: BufferPool,
    joined: Vec<u8>,
    records: Vec<Record>,
}

impl BareReader {
    /// How many messages the entry completes.
    fn read(&mut self, entry: &[u8]) -> usize {
        let layout = EntryLayout::scan(entry).expect("the entry is sound");
        assert!(layout.checksum_holds(entry));
        let (metadata, mut payload) = (&layout.metadata, layout.payload(entry).of(entry));
        if metadata.is_chunk() {
            if metadata.chunk.index == 0 {
                self.joined.clear();
            }
            self.joined.extend_from_slice(payload);
            if metadata.chunk.index + 1 < metadata.chunk.count {
                return 0;
            }
            payload = &self.joined;
        }
        let size = metadata.uncompressed_size as usize;
        let decompressed = Compression::from_wire(metadata.compression)
            .expect("the codec is known")
            .map(|codec| {
                self.decompressor
                    .decompress(codec, payload, size, size, &mut self.pool)
                    .expect("it is sound")
            });
        let plain = black_box(decompressed.as_deref().unwrap_or(payload));
        let Some(count) = metadata.batch_size else {
            return 1;
        };
        self.records.clear();
        split_batch(
            plain,
            Span::new(0, plain.len()),
            count as usize,
            false,
            &mut self.records,
        )
        .expect("it is sound");
        black_box(&self.records).len()
    }
}
