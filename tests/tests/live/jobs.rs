//! `pulsarcat run`, whose jobs print their input as a line of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pulsar_io_mio::{DeadLetter, ErrorCode, Handler, SubscriptionType};
use pulsar_tests::live::{Broker, Client, JavaConsumer, PATIENCE, Pulsarcat, eventually, topic};
use serde_json::{Value, json};

use crate::support::{SUBSCRIPTION_TYPES, TYPES, from_earliest, next, number, numbers, subscribe};

const POISON: u32 = 13;
const FAILS_FOR_POISON: &str = r#"n=$(cat); echo "{\"value\": \"$n\"}"; test "$n" != 13"#;

fn produce(client: Client, broker: &Broker, topic: &str, count: u32, batch: Option<u32>) {
    let message =
        |number: u32| json!({"key": format!("key-{}", number % 10), "value": number.to_string()});
    let mut request = json!({"messages": (0..count).map(message).collect::<Value>()});
    batch
        .into_iter()
        .for_each(|size| request["batch"] = size.into());
    client.produce(broker, topic, request);
}

fn run(broker: &Broker, topic: &str, kind: &str, options: &str, script: &str) -> Pulsarcat {
    let command = Pulsarcat::new("run", broker.url())
        .args([topic, "-s", kind, "-t", kind, "--from", "earliest"]);
    command
        .args(options.split_whitespace())
        .args(["--", "sh", "-c", script])
}

fn keyed(broker: &Broker, topic: &str, kind: &str, options: &str, script: &str) -> Pulsarcat {
    let always = "-j 8 --sequence-key {key} --max-deliveries 3 --nack-delay 100ms -e";
    run(broker, topic, kind, &format!("{always} {options}"), script)
}

fn by_key(numbers: impl IntoIterator<Item = u32>) -> BTreeMap<u32, Vec<u32>> {
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    numbers
        .into_iter()
        .for_each(|number| lanes.entry(number % 10).or_default().push(number));
    lanes
}

/// The message runs three times and is then dead-lettered. Every other runs once, in its key's order.
fn one_message_always_fails(broker: &Broker, client: Client, batch: Option<u32>, options: &str) {
    let topic = topic("poison");
    produce(client, broker, &topic, 70, batch);
    for kind in SUBSCRIPTION_TYPES {
        let context = format!("{kind}, {client:?}, {batch:?} {options}");
        let runs = numbers(
            &keyed(broker, &topic, kind, options, FAILS_FOR_POISON)
                .run()
                .json_with_status(3),
        );
        assert_eq!(
            runs.iter().filter(|number| **number == POISON).count(),
            3,
            "{context}"
        );
        let counts = |number: &u32| *number != POISON || options.is_empty();
        let wanted = (0..POISON).chain([POISON; 2]).chain(POISON..70);
        assert_eq!(
            by_key(runs.into_iter().filter(counts)),
            by_key(wanted.filter(counts)),
            "{context}"
        );
        broker.admin().await_backlog(&topic, kind, 0);
        let dead_letters = format!("{topic}-{kind}-DLQ");
        assert_eq!(
            numbers(&JavaConsumer::read(broker, &[&dead_letters], 1)),
            [POISON],
            "{context}"
        );
        assert_eq!(broker.admin().backlog(&dead_letters, kind), 1, "{context}");
    }
}

#[test]
fn a_message_that_always_fails_is_dead_lettered() {
    one_message_always_fails(Broker::full(), Client::Java, Some(7), "--let-later-pass");
    one_message_always_fails(Broker::full(), Client::Cpp, None, "--let-later-pass");
}

#[test]
fn a_message_that_always_fails_in_place_is_dead_lettered() {
    one_message_always_fails(Broker::full(), Client::Java, Some(7), "");
}

#[test]
fn without_batch_index_acks_its_neighbours_still_run_once() {
    one_message_always_fails(
        Broker::as_shipped(),
        Client::Cpp,
        Some(7),
        "--let-later-pass",
    );
}

#[test]
fn after_a_kill_and_a_restart_no_message_is_missing() {
    let (broker, topic) = (Broker::full(), topic("killed"));
    produce(Client::Java, broker, &topic, 210, Some(7));
    // The job of message 100 kills the first run, while the jobs around it have not yet done their work.
    let slow = format!("sleep 0.02; {FAILS_FOR_POISON}");
    let killer = r#"n=$(cat); test "$n" = 100 && kill -9 $PPID && exit 1; sleep 0.02
        kill -0 $PPID && echo "{\"value\": \"$n\"}"; test "$n" != 13"#;
    for kind in SUBSCRIPTION_TYPES {
        let mut first = keyed(broker, &topic, kind, "", killer).run();
        assert_eq!(first.status.replace(0), None, "{}", first.stderr);
        let second = keyed(broker, &topic, kind, "", &slow).run();
        // Either run may be the one that dead-letters it.
        let second = second.json_with_status(if second.stderr.contains("job_failed") {
            3
        } else {
            0
        });
        assert!(second.len() < 200, "{kind}: the first run's acks counted");
        let done = BTreeSet::from_iter(numbers(&[first.json(), second].concat()));
        assert_eq!(done, BTreeSet::from_iter(0..210), "{kind}");
        broker.admin().await_backlog(&topic, kind, 0);
        assert_eq!(
            numbers(&JavaConsumer::read(
                broker,
                &[&format!("{topic}-{kind}-DLQ")],
                1
            )),
            [POISON]
        );
    }
}

#[test]
fn two_slow_consumers_split_a_backlog_about_evenly() {
    let (broker, topic) = (Broker::full(), topic("fair"));
    produce(Client::Java, broker, &topic, 60, None);
    let pair =
        [(); 2].map(|()| run(broker, &topic, "shared", "-o json -e", "sleep 1; cat").spawn());
    let shares = pair.map(|running| numbers(&running.wait().json()));
    println!("the shares are {} and {}", shares[0].len(), shares[1].len());
    assert!(
        shares.iter().all(|share| (24..=36).contains(&share.len())),
        "{shares:?}"
    );
    assert_eq!(
        BTreeSet::from_iter(shares.concat()),
        BTreeSet::from_iter(0..60)
    );
}

#[test]
fn a_conversation_takes_and_settles_the_later_messages_of_its_key() {
    let (broker, topic) = (Broker::full(), topic("conversations"));
    produce(Client::Java, broker, &topic, 30, Some(4));
    let (sender, heard) = std::sync::mpsc::channel();
    let converse = Handler::new(move |job| {
        let later =
            [(); 2].map(|()| number(&job.recv_follow_up(PATIENCE).expect("the key has more")));
        sender
            .send([number(job.message()), later[0], later[1]])
            .unwrap();
    });
    let mut consumer = subscribe(
        broker,
        from_earliest(SubscriptionType::KeyShared, &topic).stop_at_end(true),
    );
    consumer
        .serve(converse.concurrency(3).ordered_by_key())
        .unwrap();
    let expected = (0..10).map(|first| [first, first + 10, first + 20]);
    assert_eq!(
        BTreeSet::from_iter(heard.try_iter()),
        BTreeSet::from_iter(expected)
    );
    eventually("the backlog", 0, || broker.admin().backlog(&topic, "s"));
}

#[test]
fn serving_keeps_order_through_a_failure_and_succeeds_only_for_what_is_done() {
    let broker = Broker::full();
    for kind in TYPES {
        let topic = topic("outcomes");
        produce(Client::Java, broker, &topic, 6, Some(3));
        let subscription = from_earliest(kind, &topic)
            .stop_at_end(true)
            .nack_delay(Duration::from_millis(50));
        let mut consumer = subscribe(
            broker,
            subscription.dead_letter(DeadLetter::max_deliveries(5)),
        );
        let (sender, runs) = std::sync::mpsc::channel();
        let handler = || {
            let sender = sender.clone();
            let work = Handler::new(move |job| {
                sender.send(number(job.message())).unwrap();
                match (number(job.message()), job.message().redelivery_count()) {
                    (1, 0) => return Err("once"),
                    (3, _) => job.stop_serving(PATIENCE),
                    (5, _) => job.dead_letter().unwrap(),
                    _ => {}
                }
                Ok(())
            });
            work.concurrency(4).sequence_key(|_| Some("one"))
        };
        assert_eq!(
            consumer.serve(handler()).unwrap_err().code(),
            ErrorCode::Incomplete,
            "{kind:?}"
        );
        assert_eq!(Vec::from_iter(runs.try_iter()), [0, 1, 1, 2, 3], "{kind:?}");
        consumer.serve(handler()).unwrap();
        assert_eq!(Vec::from_iter(runs.try_iter()), [4, 5], "{kind:?}");
        assert_eq!(
            broker.admin().backlog(&format!("{topic}-s-DLQ"), "s"),
            1,
            "{kind:?}"
        );
        broker.admin().await_backlog(&topic, "s", 0);

        let mut other = subscribe(
            broker,
            from_earliest(kind, &topic).name("other").stop_at_end(true),
        );
        consumer.ack(&next(&mut other));
        assert_eq!(
            consumer.confirm_acks().unwrap_err().code(),
            ErrorCode::AcksUnconfirmed,
            "{kind:?}"
        );
        other.clone().close().unwrap();
        assert_eq!(
            other.recv().unwrap().unwrap_err().code(),
            ErrorCode::Incomplete,
            "{kind:?}"
        );
    }
}
