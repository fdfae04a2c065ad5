//! Reports consumers' snapshots to the `metrics` crate.
//!
//! Only changes are reported, for gauges too, so consumers that have the same labels add up. A recorder
//! is the application's code, so it runs on a thread of its own and outside the engine's lock.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use metrics::{Label, Unit};
use pulsar_core::{
    ConsumerId, ConsumerState, Error, ErrorClass, ErrorCode, PartitionStatus, Status, TopicName,
};

use crate::Session;

struct Series {
    name: &'static str,
    unit: Unit,
    meaning: &'static str,
    read: fn(&PartitionStatus) -> u64,
}

macro_rules! series {
    ($($name:literal, $unit:ident, $meaning:literal, $read:expr;)*) => {
        [$(Series { name: concat!("pulsar_consumer_", $name), unit: Unit::$unit, meaning: $meaning, read: $read }),*]
    };
}

const COUNTERS: [Series; 7] = series! {
    "messages_total", Count, "Messages handed out, redeliveries included", |it| it.counters.messages;
    "received_bytes_total", Bytes, "Bytes of entries received, as stored", |it| it.counters.bytes;
    "acks_total", Count, "Messages acknowledged", |it| it.counters.acks;
    "nacks_total", Count, "Deliveries that failed, by a nack or an ack timeout", |it| it.counters.nacks;
    "dead_letters_total", Count, "Messages moved to a dead-letter topic", |it| it.counters.dead_letters;
    "damaged_total", Count, "Entries that could not be read", |it| it.counters.damaged;
    "reconnects_total", Count, "Attachments after the first", |it| it.counters.reconnects;
};

const GAUGES: [Series; 5] = series! {
    "attached", Count, "Consumers that are attached", |it| it.broker.is_some().into();
    "window", Count, "Messages to have queued or on their way", |it| it.window;
    "queued", Count, "Messages received and not yet handed out", |it| it.queued;
    "queued_bytes", Bytes, "Memory that the queued messages need", |it| it.queued_bytes as u64;
    "unacknowledged", Count, "Messages handed out and not yet acknowledged", |it| it.unacknowledged;
};

const MEMORY: &str = "pulsar_consumer_memory_bytes";

/// The thread ends with the session, which holds the sender.
pub(crate) fn start(session: &Arc<Session>, interval: Duration) -> Result<(), Error> {
    let (on_closed, closed) = mpsc::channel();
    session.with(|state| state.on_closed = Some(on_closed));
    let session = Arc::downgrade(session);
    let thread = std::thread::Builder::new().name("pulsar-metrics".into());
    thread
        .spawn(move || run(&session, interval, &closed))
        .map(drop)
        .map_err(|cause| {
            Error::new(
                ErrorCode::Io,
                format!("cannot start a thread for metrics: {cause}"),
            )
            .with_source(cause)
            .fatal(ErrorClass::Create)
        })
}

fn run(
    session: &Weak<Session>,
    interval: Duration,
    closed: &mpsc::Receiver<(ConsumerId, Box<Status>)>,
) {
    describe();
    let mut reported = BTreeMap::<ConsumerId, Status>::new();
    let mut sampled_at = Instant::now();
    loop {
        match closed.recv_timeout(interval.saturating_sub(sampled_at.elapsed())) {
            Ok((id, last)) => report(&reported.remove(&id).unwrap_or_default(), &last),
            Err(RecvTimeoutError::Timeout) => {
                sampled_at = Instant::now();
                for (id, status) in session
                    .upgrade()
                    .map(|session| sample(&session))
                    .unwrap_or_default()
                {
                    let before = reported.entry(id).or_default();
                    report(before, &status);
                    *before = status;
                }
            }
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    // The client's loop was stopped before these could close.
    for before in reported.into_values() {
        let mut nothing = Status::default();
        nothing.subscription.clone_from(&before.subscription);
        report(&before, &nothing);
    }
}

fn sample(session: &Session) -> Vec<(ConsumerId, Status)> {
    session.with(|state| {
        let open = state
            .mailboxes
            .keys()
            .filter(|id| state.engine.state(**id) != ConsumerState::Closed);
        open.map(|id| (*id, state.engine.status(*id))).collect()
    })
}

fn describe() {
    COUNTERS
        .iter()
        .for_each(|series| metrics::describe_counter!(series.name, series.unit, series.meaning));
    GAUGES
        .iter()
        .for_each(|series| metrics::describe_gauge!(series.name, series.unit, series.meaning));
    metrics::describe_gauge!(
        MEMORY,
        Unit::Bytes,
        "Bytes that queues, chunks and dead letters keep alive"
    );
}

fn report(before: &Status, now: &Status) {
    let subscription = Label::new("subscription", now.subscription.clone());
    metrics::gauge!(MEMORY, vec![subscription.clone()])
        .increment(now.memory as f64 - before.memory as f64);
    let mut partitions = BTreeMap::<&TopicName, [Option<&PartitionStatus>; 2]>::new();
    for (side, status) in [before, now].into_iter().enumerate() {
        status
            .partitions
            .iter()
            .for_each(|it| partitions.entry(&it.topic).or_default()[side] = Some(it));
    }
    for (topic, sides) in partitions {
        let labels = [
            subscription.clone(),
            Label::new("topic", Arc::<str>::from(topic.as_str())),
        ];
        let read = |series: &Series| sides.map(|side| side.map_or(0, series.read));
        for series in &COUNTERS {
            // A count that fell belongs to a topic that is gone, or was made anew.
            let [before, now] = read(series);
            metrics::counter!(series.name, labels.iter())
                .increment(now.checked_sub(before).unwrap_or(now));
        }
        for series in &GAUGES {
            let [before, now] = read(series);
            metrics::gauge!(series.name, labels.iter()).increment(now as f64 - before as f64);
        }
    }
}
