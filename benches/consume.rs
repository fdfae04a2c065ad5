//! Bytes in to acks out with no socket (`engine`), beside the work that no client can avoid (`bare`).

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion, SamplingMode, Throughput};
use pulsar_core::{Compression, Subscription};
use pulsar_proto::codec::Decompressor;
use pulsar_proto::pool::BufferPool;
use pulsar_proto::view::{EntryLayout, Record, Span, split_batch};
use pulsar_testkit::Entry;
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
            ("single", Load { entries: vec![single(codec); 250], messages: 250 }),
            ("batched", Load { entries: vec![batched(codec, 500); 4], messages: 2000 }),
            ("chunked", Load { entries: chunked(codec), messages: 1 }),
        ];
        for (shape, load) in loads {
            let name = format!("{shape}/{codec:?}").to_lowercase().replace("syncflushed", "");
            let mut group = criterion.benchmark_group(name);
            group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(load.messages as u64));
            group.bench_function("engine", |bencher| engine(bencher, &load));
            group.bench_function("bare", |bencher| bare(bencher, &load));
            group.finish();
        }
    }
    criterion.final_summary();
}

/// The time includes one copy of the bytes into the engine's buffer, which a socket's read would make.
fn engine(bencher: &mut Bencher<'_>, load: &Load) {
    let mut feed = Feed::new(Subscription::shared("billing"), "orders");
    let mut round = || {
        let bytes = feed.frames(&load.entries);
        let start = Instant::now();
        assert_eq!(feed.consume(&bytes), load.messages);
        start.elapsed()
    };
    fill_pools(&mut round);
    bencher.iter_custom(|rounds| (0..rounds).map(|_| round()).sum::<Duration>());
}

fn bare(bencher: &mut Bencher<'_>, load: &Load) {
    let mut reader = BareReader::default();
    let mut round =
        || assert_eq!(load.entries.iter().map(|it| reader.read(it.bytes())).sum::<usize>(), load.messages);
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
        let decompressed =
            Compression::from_wire(metadata.compression).expect("the codec is known").map(|codec| {
                self.decompressor.decompress(codec, payload, size, size, &mut self.pool).expect("it is sound")
            });
        let plain = black_box(decompressed.as_deref().unwrap_or(payload));
        let Some(count) = metadata.batch_size else { return 1 };
        self.records.clear();
        split_batch(plain, Span::new(0, plain.len()), count as usize, false, &mut self.records)
            .expect("it is sound");
        black_box(&self.records).len()
    }
}
