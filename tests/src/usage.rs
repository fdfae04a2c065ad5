//! What this process takes of the machine, as Linux counts it.

use std::fs;
use std::time::Duration;

/// One look at this process.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The CPU time of the threads that are alive.
    pub cpu: Duration,
    /// Resident KiB that no file backs: the heap and the stacks.
    pub private_kib: u64,
    /// The most KiB that were ever resident, the program's code included.
    pub peak_kib: u64,
    /// Open files, sockets and the like.
    pub descriptors: u64,
    /// Threads.
    pub threads: u64,
}

impl Usage {
    /// Reads `/proc/self`.
    pub fn now() -> Self {
        let status = fs::read_to_string("/proc/self/status").expect("this is Linux");
        let field = |name: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(name));
            value
                .and_then(first_number)
                .expect("the status has that field")
        };
        let list = |folder: &str| fs::read_dir(folder).expect("this is Linux").flatten();
        let nanos = list("/proc/self/task").filter_map(|thread| {
            first_number(&fs::read_to_string(thread.path().join("schedstat")).ok()?)
        });
        Self {
            cpu: Duration::from_nanos(nanos.sum()),
            private_kib: field("RssAnon:"),
            peak_kib: field("VmHWM:"),
            // The listing holds one itself.
            descriptors: list("/proc/self/fd").count() as u64 - 1,
            threads: field("Threads:"),
        }
    }
}

fn first_number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}
