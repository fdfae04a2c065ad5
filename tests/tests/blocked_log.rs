//! A log that stalls. This is a binary of its own, since a subscriber is global.

use std::io::{self, Write};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use pulsar_core::{Config, OnDamage, Start, Subscription};
use pulsar_testkit::wire::Command;
use pulsar_testkit::{Damage, Publication, Server};

/// Writing needs it, so whoever holds it stalls the log.
static GATE: Mutex<()> = Mutex::new(());

struct Gated(mpsc::Sender<String>);

impl Write for Gated {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _open = GATE.lock().unwrap();
        _ = self.0.send(String::from_utf8_lossy(bytes).into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each draws a warning of some 500 bytes, and the queue holds 4 MiB.
const DAMAGED: usize = 15_000;

fn await_pings(server: &Server) {
    server.wait_until(|cluster| {
        let latest = cluster.commands().iter().rev();
        latest
            .take(20)
            .filter(|it| matches!(it.command, Command::Ping(_)))
            .count()
            >= 2
    });
}

#[test]
fn a_blocked_log_stops_neither_pings_nor_messages_and_keeps_a_bounded_part() {
    let (sender, lines) = mpsc::channel();
    tracing_subscriber::fmt()
        .without_time()
        .with_writer(move || Gated(sender.clone()))
        .init();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap();
    let subscription = Subscription::exclusive("s")
        .topic("t")
        .start(Start::Earliest)
        .on_damage(OnDamage::Discard);
    for is_tokio in [false, true] {
        let server = Server::start(pulsar_testkit::Config::default()).unwrap();
        for _ in 0..DAMAGED {
            server
                .cluster()
                .publish("t", Publication::single("x").damage(Damage::Checksum));
        }
        server.cluster().publish("t", Publication::single("sound"));
        let config = Config::new(server.url())
            .unwrap()
            .keep_alive(Duration::from_millis(500));
        let stall = GATE.lock().unwrap();
        if is_tokio {
            let _inside = runtime.enter();
            let client = pulsar_io_tokio::Client::connect(config).unwrap();
            let mut consumer = runtime
                .block_on(client.subscribe(subscription.clone()))
                .unwrap();
            assert_eq!(
                runtime
                    .block_on(consumer.recv())
                    .unwrap()
                    .unwrap()
                    .payload(),
                b"sound"
            );
            await_pings(&server);
            runtime.block_on(consumer.close()).unwrap();
        } else {
            let client = pulsar_io_mio::Client::connect(config).unwrap();
            let mut consumer = client.subscribe(subscription.clone()).unwrap();
            assert_eq!(consumer.recv().unwrap().unwrap().payload(), b"sound");
            await_pings(&server);
            consumer.close().unwrap();
        }
        drop(stall);
        let mut kept = Vec::new();
        while !kept
            .last()
            .is_some_and(|line: &String| line.contains("the log fell behind"))
        {
            kept.push(
                lines
                    .recv_timeout(Duration::from_secs(60))
                    .expect("the loss is reported"),
            );
        }
        assert!(
            kept.iter()
                .any(|line| line.contains("INFO pulsar_core::connection: connected broker="))
        );
        let warnings = kept.iter().filter(|line| {
            line.contains(r#"subscription="s""#) && line.contains("code=\"checksum")
        });
        assert!((1000..DAMAGED).contains(&warnings.count()));
    }
}
