//! What it says on stderr while it runs.

use crate::support::*;

#[test]
fn a_long_silence_is_explained() {
    let letters = || ["a", "b", "c"].map(Publication::single);
    let [empty, drained, read, holding] = [
        broker([]),
        broker(letters()),
        broker(letters()),
        broker(letters()),
    ];
    let blocking = broker_with(
        Config {
            max_unacked: 2,
            ..Config::default()
        },
        letters(),
    );
    let (failover, refusing) = (broker([]), broker([]));
    let _active = Running::start(&mut command(
        &failover,
        "consume t -s s -t failover --name a -q",
    ));
    failover.wait_until(|cluster| cluster.consumers("t", "s").len() == 1);
    let cases = [
        (
            &empty,
            "consume t -s s",
            "there is no backlog, and the topic is empty",
        ),
        (&drained, "consume t -s s", "there is no backlog"),
        (
            &drained,
            "consume t -s new",
            "there is no backlog. Older messages lie before the start",
        ),
        (&read, "read t -f", "there is no backlog"),
        (
            &holding,
            "consume t -s s --decode json",
            "there is no backlog but what is unacknowledged here (3)",
        ),
        (
            &blocking,
            "consume t -s s -t shared --decode json",
            "the broker has blocked this consumer",
        ),
        (
            &failover,
            "consume t -s s -t failover --name b",
            "this consumer is on standby",
        ),
        (
            &refusing,
            "consume t -s s",
            "1 of 1 partitions are not attached",
        ),
    ];
    let running = cases
        .map(|(server, arguments, why)| (Running::start(&mut command(server, arguments)), why));
    refusing.wait_until(|cluster| {
        cluster
            .consumers("t", "s")
            .iter()
            .any(|consumer| consumer.permits > 0)
    });
    refusing.cluster().stop_broker(0);
    for (mut child, why) in running {
        let said = std::iter::repeat_with(|| child.stderr_line())
            .find(|line| !line.starts_with("warning"))
            .unwrap();
        assert!(
            said.starts_with(&format!("no message in 10s: {why}")),
            "{said}"
        );
    }
}

#[test]
fn an_outage_is_told_and_outlasted() {
    let server = broker([Publication::single("a")]);
    let mut child = Running::start(&mut command(&server, "read t -f -n 2"));
    assert_eq!(child.stdout_line(), "a");
    server.cluster().cut_all();
    let [lost, back] = [child.stderr_line(), child.stderr_line()];
    assert!(
        lost.starts_with("warning: not attached") && back.ends_with("again"),
        "{lost}\n{back}"
    );
    server.cluster().publish("t", Publication::single("b"));
    assert_eq!((child.stdout_line(), child.status()), ("b".into(), Some(0)));
}

#[test]
fn logs_and_counters_stay_off_stdout() {
    let server = broker([Publication::batch(["a", "b"])]);
    let outcome = run(&server, "consume t -s s -e -v --stats");
    assert_eq!(outcome.stdout, "a\nb\n");
    assert!(
        outcome.stderr.contains("attached to") && outcome.stderr.contains(" acked=2 "),
        "{outcome:?}"
    );
}

#[test]
fn an_outage_on_a_thousand_topics_is_summed_up() {
    let server = broker([]);
    let partitions = server.cluster().set_partitions("p", 1000);
    server
        .cluster()
        .publish(&partitions[0], Publication::single("a"));
    let mut child = Running::start(&mut command(&server, "read p -f -n 1001 --timeout 60s"));
    assert_eq!(child.stdout_line(), "a");
    server.cluster().cut_all();
    partitions
        .iter()
        .for_each(|topic| _ = server.cluster().publish(topic, Publication::single("b")));
    let outcome = child.outcome();
    assert!(
        outcome.status == 0 && outcome.stderr.lines().count() <= 20,
        "{}",
        outcome.stderr
    );
    assert!(
        outcome
            .stderr
            .contains("warning: and 997 more like this: not attached"),
        "{}",
        outcome.stderr
    );
}
