//! A consumer whose output is blocked holds the same memory in front of any backlog, and stays connected.

use std::time::Duration;

use pulsar_tests::live::{Broker, Client, Pulsarcat, eventually, topic};
use serde_json::{Value, json};

const ENTRY_BYTES: usize = 100_000;

/// The heap and the stacks. The program's code is left out: the kernel maps and drops its pages as it likes.
fn private_kibibytes(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status
        .lines()
        .find_map(|line| {
            line.strip_prefix("RssAnon:")?
                .trim()
                .strip_suffix(" kB")?
                .parse()
                .ok()
        })
        .unwrap()
}

#[test]
fn a_blocked_consumer_holds_as_much_before_a_gigabyte_as_before_100_megabytes() {
    // This broker closes a connection that leaves a ping unanswered for a second.
    let broker = Broker::private(&[("keepAliveIntervalSeconds", "1")]);
    let peaks = [100_000_000, 1_000_000_000].map(|backlog_bytes| {
        let topic = topic("blocked");
        let request = json!({"connection": broker.connection(), "topic": topic, "noise": ENTRY_BYTES / 100, "batch": 100, "count": backlog_bytes / ENTRY_BYTES * 100});
        Client::Java.call("fill", request);
        let blocked = Pulsarcat::new("consume", broker.url()).args([&topic, "-s", "s", "--from", "earliest"]).spawn();
        let consumer = || broker.admin().stats(&topic)["subscriptions"]["s"]["consumers"][0].clone();
        eventually("whether messages were sent", true, || consumer()["msgOutCounter"].as_u64() > Some(0));
        let attached_since: Value = consumer()["connectedSince"].take();
        let sample = |_| {
            std::thread::sleep(Duration::from_millis(50));
            private_kibibytes(blocked.id())
        };
        let peak = (0..100).map(sample).max().unwrap();
        assert_eq!(consumer()["connectedSince"], attached_since);
        assert_eq!(blocked.stderr(), "");
        assert!(broker.admin().backlog(&topic, "s") as usize > backlog_bytes / ENTRY_BYTES * 9 / 10);
        peak
    });
    println!("peak private memory in KiB before 100 MB and before 1 GB: {peaks:?}");
    assert!(
        peaks[0].abs_diff(peaks[1]) * 5 <= peaks[0].min(peaks[1]),
        "{peaks:?}"
    );
}
