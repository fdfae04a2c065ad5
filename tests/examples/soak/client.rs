//! The process that is measured: lasting consumers on both drivers, and others that come and go.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::Duration;

use pulsar_io_mio::{Client, Config, Consumer, Counters, DeadLetter, Error, Start, Subscription};

use crate::verdict::{self, Sample};
use crate::{DAMAGED, EVENTS, FILES, SUBSCRIPTION};

const SECOND: Duration = Duration::from_secs(1);
static STOPPING: AtomicBool = AtomicBool::new(false);

/// Samples itself each second until stdin closes.
pub fn run(url: &str) -> ExitCode {
    let config = Config::new(url)
        .expect("the URL is valid")
        .keep_alive(3 * SECOND);
    let client = Client::connect(config.clone()).expect("the client starts");
    let events = Subscription::shared(SUBSCRIPTION)
        .topic(EVENTS)
        .dead_letter(DeadLetter::max_deliveries(3));
    let damaged = Subscription::failover(SUBSCRIPTION)
        .topic(DAMAGED)
        .chunk_expiry(2 * SECOND)
        .nack_delay(SECOND);
    // Written in full at the start, so that the samples do not count as growth.
    let mut samples = vec![Sample::now(); 3600];
    samples.clear();
    thread::scope(|scope| {
        let lasting = [
            (
                "events",
                scope.spawn(|| on_mio(client.subscribe(events.nack_delay(SECOND))?)),
            ),
            (
                "damaged",
                scope.spawn(|| on_mio(client.subscribe(damaged)?)),
            ),
            ("files", scope.spawn(|| on_tokio(config.clone()))),
        ];
        let visits = scope.spawn(|| come_and_go(&client, &config));
        scope.spawn(|| {
            _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            STOPPING.store(true, SeqCst);
        });
        while !STOPPING.load(SeqCst) {
            samples.push(Sample::now());
            verdict::print_each_minute(&samples);
            sleep(SECOND);
        }
        for (name, thread) in lasting {
            println!(
                "{name}: {:?}",
                thread
                    .join()
                    .expect("it does not panic")
                    .expect("it does not fail")
            );
        }
        println!(
            "{} consumers came and went",
            visits.join().expect("it does not panic")
        );
    });
    verdict::judge(&samples)
}

/// Of 200 numbers, one always fails and nine fail once. Damage is nacked and acknowledged in turn.
fn on_mio(mut consumer: Consumer) -> Result<Counters, Error> {
    let mut keeps_damage = false;
    while !STOPPING.load(SeqCst) {
        match consumer.recv_timeout(SECOND) {
            Ok(Some(message)) => {
                let text = String::from_utf8_lossy(message.payload());
                let number = text
                    .split(' ')
                    .next()
                    .and_then(|number| number.parse::<u64>().ok());
                match number.expect("a value begins with its number") % 200 {
                    0 => consumer.nack(&message),
                    1..10 if message.redelivery_count() == 0 => consumer.nack(&message),
                    _ => consumer.ack(&message),
                }
            }
            Ok(None) => {}
            Err(error) => {
                let Some(damage) = error.damage() else {
                    return Err(error);
                };
                keeps_damage = !keeps_damage;
                if keeps_damage {
                    consumer.nack(damage)
                } else {
                    consumer.ack(damage)
                }
            }
        }
    }
    let counters = consumer.status().counters;
    consumer.close().map(|()| counters)
}

/// One message in 20 is left to the ack timeout. An unload can leave a message's chunks incomplete.
#[tokio::main(flavor = "current_thread")]
async fn on_tokio(config: Config) -> Result<Counters, Error> {
    let files = Subscription::key_shared(SUBSCRIPTION)
        .topic(FILES)
        .ack_timeout(2 * SECOND);
    let mut consumer = pulsar_io_tokio::Client::connect(config)?
        .subscribe(files)
        .await?;
    while !STOPPING.load(SeqCst) {
        match consumer.recv_timeout(SECOND).await {
            Ok(Some(message)) if fastrand::u8(..20) > 0 => consumer.ack(&message),
            Ok(_) => {}
            Err(error) => consumer.ack(error.damage().ok_or_else(|| error.clone())?),
        }
    }
    let counters = consumer.status().counters;
    consumer.close().await.map(|()| counters)
}

/// Readers of a pattern, some with a client of their own. Half are closed, and half dropped with messages held.
fn come_and_go(shared: &Client, config: &Config) -> usize {
    let visit = |number: usize| -> Result<(), Error> {
        let client = if number.is_multiple_of(5) {
            Client::connect(config.clone())?
        } else {
            shared.clone()
        };
        let mut reader = client.subscribe(
            Subscription::reader()
                .pattern("soak-(events|files)")
                .start(Start::Latest),
        )?;
        let held: Vec<_> = (0..20)
            .map_while(|_| reader.recv_timeout(SECOND).ok()?)
            .collect();
        if number.is_multiple_of(2) {
            drop(held);
            reader.close()?;
        }
        Ok(())
    };
    let numbers = (0..).take_while(|_| !STOPPING.load(SeqCst));
    numbers
        .inspect(|_| sleep(3 * SECOND))
        .filter(|number| visit(*number).is_ok())
        .count()
}
