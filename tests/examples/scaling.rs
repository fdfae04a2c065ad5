//! How the client's CPU time and memory grow when its work grows tenfold. It needs Linux.
//!
//! `cargo run --release -p pulsar-tests --example scaling [FILTER]` runs the model broker, and
//! for each figure a process of its own with the mio driver. A figure is the least of three runs.

use std::process::Command;
use std::time::Duration;

use pulsar_io_mio::{AckToken, Client, Error, Start, Subscription, SubscriptionType};
use pulsar_testkit::{Config, Publication, Server};
use pulsar_tests::usage::Usage;

const TOPIC: &str = "orders";
const RUNS: usize = 3;
const LONG_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Conduct {
    Ack,
    Leave,
    LeaveWithTimeout,
    Nack,
    AckShuffled,
}

struct Case {
    name: &'static str,
    /// At the smaller size. If there are several, they grow with the messages.
    partitions: u32,
    batch: usize,
    kind: SubscriptionType,
    conduct: Conduct,
    /// Chunked messages that never finish and come first, at the smaller size.
    unfinished: u64,
}

const CASES: [Case; 10] = {
    use Conduct::*;
    use SubscriptionType::{Exclusive, Shared};
    const fn case(
        name: &'static str,
        batch: usize,
        kind: SubscriptionType,
        conduct: Conduct,
    ) -> Case {
        Case {
            name,
            partitions: 1,
            batch,
            kind,
            conduct,
            unfinished: 0,
        }
    }
    [
        Case {
            partitions: 100,
            ..case("100 and 1,000 partitions", 1, Shared, Ack)
        },
        case("acknowledged in order", 1, Shared, Ack),
        Case {
            unfinished: 1000,
            ..case("behind 1,000 and 10,000 unfinished", 1, Exclusive, Ack)
        },
        case("unacknowledged", 1, Shared, Leave),
        case("unacknowledged, Exclusive", 1, Exclusive, Leave),
        case(
            "unacknowledged, with an ack timeout",
            1,
            Shared,
            LeaveWithTimeout,
        ),
        case("nacked and waiting", 1, Shared, Nack),
        case("out of order", 1, Shared, AckShuffled),
        case("out of order, Exclusive", 1, Exclusive, AckShuffled),
        case("out of order, batches of 100", 100, Shared, AckShuffled),
    ]
};

fn consume(case: &Case, url: &str, name: &str, messages: usize) -> Result<(), Error> {
    // The model may take long over a million acks.
    let config = pulsar_io_mio::Config::new(url)?
        .operation_timeout(LONG_WAIT)
        .keep_alive(LONG_WAIT);
    let client = Client::connect(config)?;
    let mut subscription = Subscription::new(name, case.kind)
        .topic(TOPIC)
        .start(Start::Earliest)
        .nack_delay(LONG_WAIT);
    if case.conduct == Conduct::LeaveWithTimeout {
        subscription = subscription.ack_timeout(LONG_WAIT);
    }
    let mut consumer = client.subscribe(subscription)?;
    let mut held: Vec<AckToken> = Vec::new();
    for _ in 0..messages {
        let message = consumer.recv().expect("the stream goes on")?;
        match case.conduct {
            Conduct::Ack => consumer.ack(&message),
            Conduct::Nack => consumer.nack(&message),
            Conduct::AckShuffled => held.push(message.ack_token()),
            Conduct::Leave | Conduct::LeaveWithTimeout => {}
        }
    }
    fastrand::Rng::with_seed(1).shuffle(&mut held);
    held.iter().for_each(|token| consumer.ack(token));
    consumer.close()?;
    let usage = Usage::now();
    println!("{} {}", usage.cpu.as_micros(), usage.peak_kib);
    Ok(())
}

/// Gives milliseconds of CPU time and MiB at the peak.
fn measure(number: usize, scale: u32) -> [f64; 2] {
    let (case, messages) = (&CASES[number], 100_000 * scale as usize);
    let config = Config {
        record: false,
        max_unacked: 0,
        keep_alive: None,
        ..Config::default()
    };
    let server = Server::start(config).expect("a loopback port is free");
    let topics = match case.partitions {
        1 => vec![TOPIC.to_owned()],
        count => server.cluster().set_partitions(TOPIC, count * scale),
    };
    let entry = match case.batch {
        1 => Publication::single([7; 100]).entry(),
        size => Publication::batch(vec![[7; 100]; size]).entry(),
    };
    let mut cluster = server.cluster();
    let unfinished = case.unfinished * u64::from(scale);
    for number in 0..unfinished {
        cluster.append(
            TOPIC,
            Publication::chunked("ab", 1)
                .sequence_id(number)
                .entries()
                .remove(0),
        );
    }
    for topic in topics.iter().cycle().take(messages / case.batch) {
        cluster.append(topic, entry.clone());
    }
    drop(cluster);
    let run = |run: usize| {
        let name = format!("run-{run}");
        let output = Command::new(std::env::current_exe().expect("this program has a path"))
            .args([
                &number.to_string(),
                server.url(),
                &name,
                &messages.to_string(),
            ])
            .output()
            .expect("this program starts");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let acks_all = matches!(case.conduct, Conduct::Ack | Conduct::AckShuffled);
        assert_eq!(
            server.cluster().backlog(TOPIC, &name),
            if acks_all {
                unfinished as usize
            } else {
                messages / case.batch
            }
        );
        let figures = String::from_utf8_lossy(&output.stdout);
        let (micros, kib) = figures
            .trim()
            .split_once(' ')
            .expect("there are two figures");
        [(micros, 1000.0), (kib, 1024.0)]
            .map(|(text, unit)| text.parse::<f64>().expect("a number") / unit)
    };
    (0..RUNS).map(run).fold([f64::MAX; 2], |least, next| {
        [least[0].min(next[0]), least[1].min(next[1])]
    })
}

fn main() -> Result<(), Error> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [case, url, name, messages] = &arguments[..] {
        let number = |text: &str| text.parse::<usize>().expect("a number");
        return consume(&CASES[number(case)], url, name, number(messages));
    }
    println!(
        "{:36}{:>24}{:>24}{:>11}",
        "", "100,000 messages", "1,000,000 messages", "CPU ratio"
    );
    for (number, case) in CASES.iter().enumerate() {
        if arguments.iter().all(|filter| case.name.contains(filter)) {
            let sizes = [1, 10].map(|scale| measure(number, scale));
            let [small, large] = sizes.map(|[millis, mib]| format!("{millis:.0} ms {mib:6.1} MiB"));
            println!(
                "{:36}{small:>24}{large:>24}{:11.1}",
                case.name,
                sizes[1][0] / sizes[0][0]
            );
        }
    }
    Ok(())
}
