//! `pulsarcat` against the model broker: its output, its exit statuses, and what it acknowledges.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use pulsar_testkit::{Config, Damage, Message, Publication, Server};
use serde_json::{Value, json};

#[derive(Debug)]
struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

fn command(server: &Server, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pulsarcat"));
    command.args(arguments.split(' ')).env_clear().env("PULSAR_URL", server.url());
    command
}

fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        status: output.status.code().unwrap(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

fn run(server: &Server, arguments: &str) -> Outcome {
    finish(&mut command(server, arguments))
}

/// A broker whose topic `t` holds these, with a subscription `s` at its beginning.
fn broker(publications: impl IntoIterator<Item = Publication>) -> Server {
    let server = Server::start(Config::default()).unwrap();
    server.cluster().create_subscription("t", "s");
    publications.into_iter().for_each(|publication| _ = server.cluster().publish("t", publication));
    server
}

fn unacked(server: &Server) -> usize {
    server.cluster().unacked("t", "s").len()
}

#[test]
fn the_demo_consumes_a_batch_and_a_chunked_message() {
    let outcome = run(&broker([]), "demo");
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    for expected in ["3 of a batch of 3, lz4", "300000 bytes, joined", "from 4 to 0"] {
        assert!(outcome.stdout.contains(expected), "{outcome:?}");
    }
}

#[test]
fn a_count_acknowledges_no_other_message() {
    let server = broker([
        Publication::batch(["0", "1", "2", "3", "4"]),
        Publication::batch(["5", "6", "7", "8", "9"]),
    ]);
    assert_eq!(run(&server, "consume t -s s -n 0").stdout, "");
    assert_eq!(run(&server, "consume t -s s -n 7").stdout, "0\n1\n2\n3\n4\n5\n6\n");
    assert_eq!(run(&server, "consume t -s s -e").stdout, "7\n8\n9\n");
}

#[test]
fn values_are_text_base64_or_null() {
    let server = broker([Publication::batch([
        Message::new("é\n").key("k").property("p", "q"),
        Message::new(b"\xff"),
        Message::null(),
    ])]);
    let lines = |options: &str| -> Vec<Value> {
        run(&server, &format!("read t -o JSON{options}"))
            .stdout
            .lines()
            .map(|line| line.parse().unwrap())
            .collect()
    };
    let values = |lines: &[Value]| {
        lines
            .iter()
            .map(|line| json!([line.get("value").is_some(), line["value"], line["value_base64"]]))
            .collect::<Value>()
    };
    assert_eq!(values(&lines("")), json!([[true, "é\n", null], [false, null, "/w=="], [true, null, null]]));
    assert_eq!(
        values(&lines(" --decode bytes")),
        json!([[false, null, "w6kK"], [false, null, "/w=="], [true, null, null]])
    );
    assert_eq!(run(&server, r"read t --key k --format {key}\t{property.p}\t{size}|").stdout, "k\tq\t3|");
    assert_eq!(run(&server, "read t -o none --stats").stderr.split(' ').next(), Some("received=3"));
}

#[test]
fn a_bad_message_is_skipped_discarded_or_fatal() {
    let damaged = Publication::single("x").damage(Damage::Checksum);
    for (action, status, stdout, left) in
        [("skip", 3, "1\n3\n", 2), ("discard", 3, "1\n3\n", 0), ("fail", 1, "1\n", 3)]
    {
        let server = broker([
            Publication::single("1"),
            damaged.clone(),
            Publication::single("{"),
            Publication::single("3"),
        ]);
        let outcome = run(&server, &format!("consume t -s s -e --decode json --on-bad-message {action}"));
        assert_eq!(
            (outcome.status, outcome.stdout.as_str(), unacked(&server)),
            (status, stdout, left),
            "{outcome:?}"
        );
        assert!(outcome.stderr.contains("[checksum_mismatch]"), "{outcome:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn what_could_not_be_written_is_not_acknowledged() {
    let server = broker([Publication::batch(["a", "b"])]);
    let outcome =
        finish(command(&server, "consume t -s s -e").stdout(std::fs::File::create("/dev/full").unwrap()));
    assert!(
        outcome.status == 1 && outcome.stderr.starts_with("error[io]: cannot write to stdout"),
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
    let (read, consume) = (into_closed_pipe("read t -f"), into_closed_pipe("consume t -s s"));
    assert_eq!((read.status, read.stderr.as_str()), (0, ""));
    assert!(
        consume.status == 1 && consume.stderr.contains("pulsarcat read") && consume.stderr.contains("-n"),
        "{consume:?}"
    );
    assert_eq!(unacked(&server), 1);
}

#[cfg(unix)]
#[test]
fn a_signal_flushes_the_acks() {
    for signal in ["-INT", "-TERM"] {
        let server = broker([Publication::batch(["a", "b"])]);
        let mut child = command(&server, "consume t -s s").stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(child.stdout.as_mut().unwrap()).lines().take(2).count(), 2);
        Command::new("sh").args(["-c", &format!("kill {signal} {}", child.id())]).status().unwrap();
        assert_eq!((child.wait().unwrap().code(), unacked(&server)), (Some(0), 0));
    }
}

#[test]
fn wrong_usage_says_what_to_type() {
    let server = broker([]);
    for (arguments, advice) in [
        ("read t -o beginning", "--from earliest"),
        ("read -t orders", "plain argument"),
        ("consume -s s -t orders", "plain argument"),
        ("read t -f %s", "--format"),
        ("consume t -s s --from 15m", "--seek"),
        ("read t --idle 5", "250ms"),
        ("read t --format {nope}", "publish_time"),
        ("read", "a topic or a pattern"),
    ] {
        let outcome = run(&server, arguments);
        assert!(outcome.status == 2 && outcome.stderr.contains(advice), "{arguments}: {outcome:?}");
    }
}

#[test]
fn likely_mistakes_get_a_warning() {
    let server = broker([Publication::single("a")]);
    for (arguments, advice) in [
        ("consume t -s new -t Key_Shared -e", "--from earliest"),
        ("read --pattern orders* -f --idle 1ms", "orders.*"),
    ] {
        let outcome = run(&server, arguments);
        assert!(
            outcome.status == 0 && outcome.stderr.starts_with("warning") && outcome.stderr.contains(advice),
            "{outcome:?}"
        );
        assert_eq!(run(&server, &format!("{arguments} -q")).stderr, "");
    }
}

#[test]
fn a_long_silence_is_explained() {
    let server = broker([]);
    let mut child = command(&server, "consume t -s s").stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stderr.as_mut().unwrap()).lines().next();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(line.unwrap().unwrap(), "no message in 10s: there is no backlog, and the topic is empty");
}
