//! When it ends, with what status, and what it has acknowledged by then.

#[cfg(unix)]
use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_count_acknowledges_no_other_message() {
    let server = broker([
        Publication::batch(["0", "1", "2", "3", "4"]),
        Publication::batch(["5", "6", "7", "8", "9"]),
    ]);
    assert_eq!(run(&server, "consume t -s s -n 0").stdout, "");
    assert_eq!(
        run(&server, "consume t -s s -n 7").stdout,
        "0\n1\n2\n3\n4\n5\n6\n"
    );
    assert_eq!(run(&server, "consume t -s s -e").stdout, "7\n8\n9\n");
}

#[cfg(target_os = "linux")]
#[test]
fn what_could_not_be_written_is_not_acknowledged() {
    let server = broker([Publication::batch(["a", "b"])]);
    let outcome = finish(
        command(&server, "consume t -s s -e").stdout(std::fs::File::create("/dev/full").unwrap()),
    );
    assert!(
        outcome.status == 1
            && outcome
                .stderr
                .starts_with("error[io]: cannot write to stdout"),
        "{outcome:?}"
    );
    assert_eq!(unacked(&server), 2);
}

#[test]
fn a_closed_pipe_ends_read_quietly_and_fails_consume() {
    let server = broker([Publication::single("a")]);
    let into_closed_pipe = |arguments| {
        let (_, writer) = std::io::pipe().unwrap();
        finish(command(&server, arguments).stdout(writer))
    };
    let (read, consume) = (
        into_closed_pipe("read t -f"),
        into_closed_pipe("consume t -s s"),
    );
    assert_eq!((read.status, read.stderr.as_str()), (0, ""));
    assert!(
        consume.status == 1
            && consume.stderr.contains("pulsarcat read")
            && consume.stderr.contains("-n"),
        "{consume:?}"
    );
    assert_eq!(unacked(&server), 1);
}

#[cfg(unix)]
#[test]
fn a_signal_flushes_the_acks() {
    for signal in [Signal::INT, Signal::TERM] {
        let server = broker([Publication::batch(["a", "b"])]);
        let mut child = Running::start(&mut command(&server, "consume t -s s"));
        assert_eq!([child.stdout_line(), child.stdout_line()], ["a", "b"]);
        child.signal(signal);
        assert_eq!((child.status(), unacked(&server)), (Some(0), 0));
    }
}

#[cfg(unix)]
#[test]
fn under_nohup_a_hangup_is_no_signal() {
    let server = broker([Publication::single("a")]);
    let arguments = [
        env!("CARGO_BIN_EXE_pulsarcat"),
        "consume",
        "t",
        "-s",
        "s",
        "-u",
        server.url(),
    ];
    let mut child = Running::start(std::process::Command::new("nohup").args(arguments));
    assert_eq!(child.stdout_line(), "a");
    child.signal(Signal::HUP);
    server.cluster().publish("t", Publication::single("b"));
    assert_eq!(child.stdout_line(), "b");
    child.signal(Signal::TERM);
    assert_eq!(child.status(), Some(0));
}

#[test]
fn an_idle_time_ends_it() {
    let server = broker([]);
    for arguments in ["read t -f --idle 50ms", "consume t -s s --idle 50ms"] {
        assert_eq!(run(&server, arguments).status, 0);
    }
}

#[test]
fn the_first_subscribe_gives_up_with_its_last_cause() {
    let server = broker([]);
    server.cluster().inject_times(
        Request::Subscribe,
        Fault::Fail(wire::ServerError::ServiceNotReady),
        usize::MAX,
    );
    let outcome = run(&server, "consume t -s s --timeout 2s");
    assert!(
        outcome.status == 1 && outcome.stderr.starts_with("error["),
        "{outcome:?}"
    );
    assert!(
        outcome.stderr.contains("ServiceNotReady") && outcome.stderr.lines().count() == 1,
        "{outcome:?}"
    );
}
