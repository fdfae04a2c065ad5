//! A run that stops before its end says so, and keeps its subscription.

use pulsar_testkit::DispatchRate;
use rustix::process::Signal;

use crate::support::*;

const BOUNDED: [&str; 3] = [
    "read t --queue 1",
    "read t --queue 1 -f --until 2200-01-01",
    "consume t -s s --queue 1 -e",
];

/// To a queue of 1 it gives "a", and withholds the rest.
fn throttled() -> Server {
    let server = broker([
        Publication::single("a"),
        Publication::single("b"),
        Publication::single("c"),
    ]);
    server.cluster().throttle(Some(DispatchRate::Bytes(1)));
    server
}

#[track_caller]
fn assert_incomplete(outcome: &Outcome, text: &str) {
    let errors: Vec<_> = outcome
        .stderr
        .lines()
        .filter(|line| !line.starts_with("warning"))
        .collect();
    assert!(outcome.status == 4 && errors.len() == 1, "{outcome:?}");
    assert!(
        errors[0].starts_with("error[incomplete]: ") && errors[0].contains(text),
        "{outcome:?}"
    );
}

#[test]
fn a_signal_before_the_end_is_status_4() {
    for arguments in BOUNDED {
        let server = throttled();
        let mut child = Running::start(&mut command(&server, arguments));
        assert_eq!(child.stdout_line(), "a");
        child.signal(Signal::TERM);
        assert_incomplete(&child.outcome(), "after 1 message: a signal");
    }
}

#[test]
fn a_signal_during_the_subscribe_is_status_4_only_for_a_run_with_an_end() {
    let cases = BOUNDED.map(|arguments| (arguments, 4)).into_iter();
    for (arguments, status) in cases.chain([
        ("run t -s s -e -- /bin/sh", 4),
        ("read t -f", 0),
        ("consume t -s s", 0),
    ]) {
        let server = broker([]);
        server.cluster().inject(Request::Subscribe, Fault::Ignore);
        let mut child = Running::start(&mut command(&server, arguments));
        server.wait_until(|cluster| cluster.count(Request::Subscribe) == 1);
        child.signal(Signal::INT);
        let outcome = child.outcome();
        assert_eq!(
            (outcome.status, outcome.stderr.contains("after 0 messages")),
            (status, status == 4),
            "{arguments}"
        );
    }
}

#[test]
fn idleness_before_the_end_is_status_4_and_a_count_is_not() {
    for arguments in BOUNDED {
        assert_incomplete(
            &run(&throttled(), &format!("{arguments} --idle 500ms")),
            "--idle ran out before its end",
        );
        assert_eq!(run(&throttled(), &format!("{arguments} -n 1")).status, 0);
    }
}

#[test]
fn an_outage_is_no_idleness() {
    for (arguments, is_noticed) in [
        ("read t -f", true),
        ("consume t -s s", true),
        ("consume t -s s", false),
    ] {
        let server = broker([]);
        if !is_noticed {
            server
                .cluster()
                .inject(Request::ConsumerStats, Fault::Ignore);
        }
        let mut child = Running::start(&mut command(
            &server,
            &format!("{arguments} --idle 1s -X operationTimeoutMs=2000"),
        ));
        server.wait_until(|cluster| {
            cluster
                .commands()
                .iter()
                .any(|it| matches!(it.command, wire::Command::Flow(_)))
        });
        if is_noticed {
            server.cluster().stop_broker(0);
        }
        assert_incomplete(&child.outcome(), "during an outage");
    }
}

#[test]
fn messages_that_expire_under_a_reader_are_status_4_however_little_is_said() {
    for option in ["", " -q", " -v", " -f --idle 2s", " -f -n 2"] {
        let server = throttled();
        let mut child = Running::start(&mut command(&server, &format!("read t --queue 1{option}")));
        assert_eq!(child.stdout_line(), "a");
        let second = server.cluster().stored_entries("t")[1].0;
        server.cluster().trim("t", second);
        server.cluster().throttle(None);
        let outcome = child.outcome();
        assert_eq!(
            (outcome.status, outcome.stdout.as_str()),
            (4, "c\n"),
            "{outcome:?}"
        );
        assert!(
            outcome
                .stderr
                .contains("error[incomplete]: after 2 messages: others expired"),
            "{outcome:?}"
        );
    }
}

#[test]
fn it_says_why_it_waits_and_goes_on_to_the_end() {
    let server = throttled();
    let mut child = Running::start(&mut command(&server, "read t --queue 1"));
    assert_eq!(child.stdout_line(), "a");
    let said = child.stderr_line();
    assert!(
        said.starts_with("warning: waiting for the rest of"),
        "{said}"
    );
    server.cluster().throttle(None);
    let outcome = child.outcome();
    assert_eq!(
        (
            outcome.status,
            outcome.stdout.as_str(),
            outcome.stderr.as_str()
        ),
        (0, "b\nc\n", "")
    );
}

#[test]
fn only_a_finished_run_deletes_its_subscription() {
    let is_kept = |server: &Server, outcome: Outcome| {
        let is_kept = !server.cluster().subscriptions("t").is_empty();
        assert_eq!(
            outcome.stderr.contains("the subscription is kept"),
            is_kept,
            "{outcome:?}"
        );
        is_kept
    };
    for (options, keeps) in [
        ("-e", false),
        ("-n 0", false),
        ("--idle 500ms", false),
        ("-e --decode json", true),
        ("-e --decode json --on-bad-message discard", false),
    ] {
        let server = broker([Publication::single("a")]);
        assert_eq!(
            is_kept(
                &server,
                run(&server, &format!("consume t -s s --unsubscribe {options}"))
            ),
            keeps,
            "{options}"
        );
    }
    for (server, options, keeps) in [
        (throttled(), " -e", true),
        (throttled(), "", true),
        (broker([Publication::single("a")]), "", false),
    ] {
        let mut child = Running::start(&mut command(
            &server,
            &format!("consume t -s s --queue 1 --unsubscribe{options}"),
        ));
        assert_eq!(child.stdout_line(), "a");
        child.signal(Signal::INT);
        assert_eq!(is_kept(&server, child.outcome()), keeps, "{options}");
    }
    #[cfg(target_os = "linux")]
    {
        let (server, full) = (
            broker([Publication::single("a")]),
            std::fs::File::create("/dev/full").unwrap(),
        );
        assert!(is_kept(
            &server,
            finish(command(&server, "consume t -s s -e --unsubscribe").stdout(full))
        ));
    }
}

#[test]
fn deleting_a_subscription_tells_of_its_backlog_and_of_other_consumers() {
    let outcome = run(&throttled(), "consume t -s s --queue 1 -n 1 --unsubscribe");
    assert!(
        outcome.status == 0 && outcome.stderr.contains("with its backlog (entries: 2)"),
        "{outcome:?}"
    );

    let server = broker([]);
    let _other = Running::start(&mut command(&server, "consume t -s s -t shared"));
    server.wait_until(|cluster| cluster.consumers("t", "s").len() == 1);
    let outcome = run(&server, "consume t -s s -t shared -n 0 --unsubscribe");
    assert!(
        outcome.status == 1 && outcome.stderr.contains("while other consumers use it"),
        "{outcome:?}"
    );
    assert!(!outcome.stderr.contains("--type"), "{outcome:?}");
}
