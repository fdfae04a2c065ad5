//! Consumes from real Pulsar through faults, and fails if the client's memory, descriptors or threads grow.
//!
//! `cargo run -p pulsar-tests --features live --example soak [MINUTES]` takes 20 minutes by default, and needs
//! Linux. This process holds the broker, the producers and the faults. The client is a process of its own.

mod client;
mod damage;
mod verdict;

use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use pulsar_tests::live::{Broker, Client, Relay};
use serde_json::json;

const EVENTS: &str = "persistent://public/default/soak-events";
const FILES: &str = "persistent://public/default/soak-files";
const DAMAGED: &str = "persistent://public/default/soak-damaged";
const TOPICS: [&str; 3] = [EVENTS, FILES, DAMAGED];
const SUBSCRIPTION: &str = "soak";
const FAULT_INTERVAL: Duration = Duration::from_secs(10);

/// Gives how many faults there were.
fn cause_faults(broker: &Broker, relay: &Relay, time: Duration) -> usize {
    let (began, mut count) = (Instant::now(), 0);
    while began.elapsed() < time {
        damage::publish(broker, DAMAGED);
        sleep(FAULT_INTERVAL);
        match count % 5 {
            0 => relay.silence(),
            // This also ends the broker's half of the silent connections.
            2 => relay.cut(),
            3 => broker.admin().unload(EVENTS),
            4 => broker.admin().unload(FILES),
            _ => broker.admin().unload(DAMAGED),
        }
        count += 1;
    }
    relay.cut();
    count
}

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_else(|| "20".into());
    if argument.starts_with("pulsar://") {
        return client::run(&argument);
    }
    let time = Duration::from_secs(
        60 * argument
            .parse::<u64>()
            .expect("the argument is a number of minutes"),
    );
    let broker = Broker::private(&[]);
    let (relay, admin) = (Relay::to(&broker), broker.admin());
    admin.create_partitioned(EVENTS, 4);
    [FILES, DAMAGED]
        .into_iter()
        .for_each(|topic| admin.create(topic));
    TOPICS
        .into_iter()
        .for_each(|topic| admin.subscribe(topic, SUBSCRIPTION));
    let streams = [
        (
            EVENTS,
            json!({"rate": 400, "size": 200, "batch": 10, "codec": "lz4"}),
        ),
        (
            FILES,
            json!({"rate": 2, "size": 40_000, "chunked": true, "chunk_size": 10_000}),
        ),
    ];
    let streams = streams.map(|(topic, request)| Client::Java.stream(&broker, topic, request));
    let program = std::env::current_exe().expect("this program has a path");
    let mut client = Command::new(program)
        .arg(relay.url())
        .stdin(Stdio::piped())
        .spawn()
        .expect("it starts");

    let faults = cause_faults(&broker, &relay, time);
    let [events, files] = streams.map(|stream| stream.end());
    TOPICS
        .into_iter()
        .for_each(|topic| admin.await_backlog(topic, SUBSCRIPTION, 0));
    // Waiting closes the client's stdin, which tells it to stop.
    let status = client.wait().expect("the client was started");
    let connections = relay.connections();
    println!(
        "{events} events and {files} files sent, no backlog; {faults} faults, {connections} connections"
    );
    if status.success() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
