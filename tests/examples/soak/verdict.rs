//! Judges the samples, of which there is one for each second.

use std::alloc::System;
use std::process::ExitCode;

use cap::Cap;
use pulsar_tests::usage::Usage;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[derive(Clone, Copy)]
pub struct Sample {
    heap_kib: u64,
    usage: Usage,
}

impl Sample {
    pub fn now() -> Self {
        Self {
            heap_kib: HEAP.allocated() as u64 >> 10,
            usage: Usage::now(),
        }
    }
}

/// A name, how to read it, and by how much it may grow.
type Gauge = (&'static str, fn(&Sample) -> u64, u64);

/// A leak shows in the heap. Resident memory also holds the freed pages of the largest burst so far.
const GAUGES: [Gauge; 4] = [
    ("KiB of live heap", |sample| sample.heap_kib, 256),
    (
        "KiB of private memory",
        |sample| sample.usage.private_kib,
        4096,
    ),
    ("descriptors", |sample| sample.usage.descriptors, 0),
    ("threads", |sample| sample.usage.threads, 0),
];

/// The least, the median and the most.
fn spread(samples: &[Sample], read: fn(&Sample) -> u64) -> [u64; 3] {
    let mut values: Vec<u64> = samples.iter().map(read).collect();
    values.sort_unstable();
    [0, values.len() / 2, values.len() - 1].map(|at| values[at])
}

pub fn print_each_minute(samples: &[Sample]) {
    if samples.len().is_multiple_of(60) {
        let minute = &samples[samples.len() - 60..];
        let figures = GAUGES.map(|(name, read, _)| format!("{:?} {name}", spread(minute, read)));
        println!(
            "minute {:2}, [least, median, most]: {}",
            samples.len() / 60,
            figures.join(", ")
        );
    }
}

/// The first quarter warms the pools, so the second is held against the last.
pub fn judge(samples: &[Sample]) -> ExitCode {
    let quarter = samples.len() / 4;
    let (second, last) = (
        &samples[quarter..2 * quarter],
        &samples[samples.len() - quarter..],
    );
    let is_flat = GAUGES.map(|(name, read, allowance)| {
        let [early, late] = [second, last].map(|part| spread(part, read)[1]);
        println!("median {name}: {early} in the second quarter, {late} in the last");
        late <= early + allowance
    });
    if is_flat == [true; 4] {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
