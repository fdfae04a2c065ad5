//! How close 200 concurrent jobs of 10 ms, over 1,000 keys of one partition, come to 20,000 a second.
//!
//! `cargo run --release -p pulsar-tests --features live --example job_rate` starts a real broker, fills it
//! with Java's producer, and fails if any key's jobs overlap, swap or go missing.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use pulsar_core::{Error, Message, Start, Subscription};
use pulsar_tests::live::{Broker, Client, topic, unique};
use serde_json::{Value, json};
use tokio::sync::oneshot;

const MESSAGES: u64 = 200_000;
const KEYS: usize = 1000;
const JOBS: usize = 200;
const WORK: Duration = Duration::from_millis(10);
const ROUNDS: usize = 3;

/// A message's value is its number within its key.
struct Referee {
    /// For each key, twice the jobs that have ended, plus one while a job runs.
    progress: Vec<AtomicU64>,
    faults: AtomicU64,
    time_in_jobs: Mutex<Duration>,
}

impl Referee {
    fn begin(&self, message: &Message) -> (usize, Instant) {
        let key: usize = message
            .key()
            .and_then(|key| key.parse().ok())
            .expect("a key is a number");
        let number: u64 = String::from_utf8_lossy(message.payload())
            .parse()
            .expect("so is a value");
        let is_in_turn = self.progress[key].fetch_add(1, SeqCst) == 2 * number;
        self.faults.fetch_add(u64::from(!is_in_turn), SeqCst);
        (key, Instant::now())
    }

    fn end(&self, (key, began): (usize, Instant)) {
        *self.time_in_jobs.lock().expect("no job panics") += began.elapsed();
        self.progress[key].fetch_add(1, SeqCst);
    }
}

type Driver = fn(&str, Subscription, Arc<Referee>) -> Result<(), Error>;

fn on_mio(url: &str, subscription: Subscription, referee: Arc<Referee>) -> Result<(), Error> {
    let handler = pulsar_io_mio::Handler::new(move |job| {
        let turn = referee.begin(job.message());
        std::thread::sleep(WORK);
        referee.end(turn);
    });
    let mut consumer = pulsar_io_mio::Client::connect(url)?.subscribe(subscription)?;
    consumer.serve(
        handler
            .concurrency(JOBS)
            .ordered_by_key()
            .stop_after(MESSAGES),
    )
}

/// Answers each call after [`WORK`], as a remote service would. tokio's own timer rounds up to its next
/// millisecond, which would make every job a tenth longer.
fn start_service() -> mpsc::Sender<(Instant, oneshot::Sender<()>)> {
    let (service, calls) = mpsc::channel::<(Instant, oneshot::Sender<()>)>();
    std::thread::spawn(move || {
        for (called, answer) in calls {
            std::thread::sleep(WORK.saturating_sub(called.elapsed()));
            _ = answer.send(());
        }
    });
    service
}

#[tokio::main]
async fn on_tokio(
    url: &str,
    subscription: Subscription,
    referee: Arc<Referee>,
) -> Result<(), Error> {
    let service = start_service();
    let handler = pulsar_io_tokio::Handler::new(move |job| {
        let (referee, turn, (answer, answered)) = (
            referee.clone(),
            referee.begin(job.message()),
            oneshot::channel(),
        );
        service
            .send((Instant::now(), answer))
            .expect("the service runs");
        async move {
            answered.await.expect("the service answers");
            referee.end(turn);
        }
    });
    let mut consumer = pulsar_io_tokio::Client::connect(url)?
        .subscribe(subscription)
        .await?;
    consumer
        .serve(
            handler
                .concurrency(JOBS)
                .ordered_by_key()
                .stop_after(MESSAGES),
        )
        .await?;
    consumer.close().await
}

/// Keys are drawn at random, so that a message often finds its key busy.
fn fill(broker: &Broker, topic: &str) {
    let mut counts = [0; KEYS];
    let message = |index: u64| {
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(index) as usize % KEYS;
        counts[key] += 1;
        json!({"key": key.to_string(), "value": (counts[key] - 1).to_string()})
    };
    let messages: Value = (0..MESSAGES).map(message).collect();
    Client::Java.produce(
        broker,
        topic,
        json!({"batch": 100, "codec": "lz4", "messages": messages}),
    );
}

fn main() -> Result<(), Error> {
    let (broker, topic) = (Broker::private(&[]), topic("job-rate"));
    fill(&broker, &topic);
    let ideal = JOBS as f64 / WORK.as_secs_f64();
    for (name, driver) in [("mio", on_mio as Driver), ("tokio", on_tokio)].repeat(ROUNDS) {
        let progress = (0..KEYS).map(|_| AtomicU64::new(0)).collect();
        let referee = Arc::new(Referee {
            progress,
            faults: 0.into(),
            time_in_jobs: Mutex::default(),
        });
        let (subscription, began) = (unique(name), Instant::now());
        let settings = Subscription::exclusive(&subscription)
            .topic(&topic)
            .start(Start::Earliest);
        driver(broker.url(), settings, referee.clone())?;
        let rate = MESSAGES as f64 / began.elapsed().as_secs_f64();

        assert_eq!(referee.faults.load(SeqCst), 0, "jobs out of key order");
        assert_eq!(
            referee
                .progress
                .iter()
                .map(|key| key.load(SeqCst))
                .sum::<u64>(),
            2 * MESSAGES
        );
        assert_eq!(broker.admin().backlog(&topic, &subscription), 0);
        let job_time = referee
            .time_in_jobs
            .lock()
            .expect("no job panics")
            .as_secs_f64()
            / MESSAGES as f64;
        println!(
            "{name:5} {rate:6.0} jobs/s in key order, {:.1}% of the ideal; a job took {:.2} ms, and slots were busy {:.1}% of the time",
            100.0 * rate / ideal,
            1000.0 * job_time,
            100.0 * rate * job_time / JOBS as f64,
        );
    }
    Ok(())
}
