//! What `consume` acknowledges when another program reads its output.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::*;

fn start_into(server: &Server, arguments: &str, stdout: impl Into<Stdio>) -> Running {
    Running(
        command(server, arguments)
            .stdout(stdout)
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    )
}

/// The end that is read, and the end that is written.
fn channel(is_socket: bool) -> (Box<dyn Read>, OwnedFd) {
    if is_socket {
        let (ours, its) = UnixStream::pair().unwrap();
        return (Box::new(ours), its.into());
    }
    let (ours, its) = std::io::pipe().unwrap();
    (Box::new(ours), its.into())
}

/// The numbers that are acknowledged, where each message holds its place in the topic.
fn acked_numbers(server: &Server) -> BTreeSet<usize> {
    let cluster = server.cluster();
    let acked = BTreeSet::from_iter(cluster.acked("t", "s"));
    let messages = cluster.messages("t").into_iter().enumerate();
    messages
        .filter(|(_, message)| acked.contains(&message.id))
        .map(|(number, _)| number)
        .collect()
}

#[test]
fn a_reader_that_dies_at_a_random_line_loses_none_but_the_newest() {
    const COUNT: usize = 300;
    let mut dice = fastrand::Rng::with_seed(11);
    let (mut handled_in_all, mut acked_in_all) = (0, 0);
    for round in 0..200 {
        let server = broker(numbers(COUNT));
        let kind = dice
            .choice(["exclusive", "shared", "failover", "key-shared"])
            .unwrap();
        let ending = dice.choice(["", " -e", " -n 300"]).unwrap();
        let buffer = dice.choice([1, 7, 512, 8192, 1 << 20]).unwrap();
        let fatal_line = dice.usize(..COUNT);
        let (ours, its) = channel(dice.u8(..4) == 0);
        let mut child = start_into(&server, &format!("consume t -s s -t {kind}{ending}"), its);

        let lines = BufReader::with_capacity(buffer, ours)
            .lines()
            .take(fatal_line + 1);
        let mut read: Vec<usize> = lines.map(|line| line.unwrap().parse().unwrap()).collect();
        let context = format!(
            "round {round}: {kind}{ending}, buffer {buffer}, dies at {:?}",
            read.pop()
        );
        if fatal_line == COUNT - 1 {
            child.signal(Signal::TERM);
            child.status();
        } else {
            assert_eq!(child.status(), Some(1), "{context}");
        }
        let acked = acked_numbers(&server);
        let lost: Vec<_> = acked
            .iter()
            .filter(|number| !read.contains(number))
            .collect();
        assert!(
            lost.is_empty() || (fatal_line == COUNT - 1 && lost.len() == 1),
            "{context}: lost {lost:?}"
        );
        handled_in_all += read.len();
        acked_in_all += acked.len();
    }
    assert!(
        acked_in_all > handled_in_all / 4,
        "only {acked_in_all} of {handled_in_all} were acknowledged"
    );
}

#[test]
fn common_readers_that_stop_early_lose_nothing() {
    let python = "import sys\nfor line in sys.stdin:\n  if line == '100\\n': sys.exit(1)";
    for (reader, handled) in [
        (["head", "-n", "1"], 1),
        (
            [
                "sh",
                "-c",
                "while read -r line; do test $line = 100 && exit 1; done",
            ],
            100,
        ),
        (["python3", "-c", python], 100),
    ] {
        let server = broker(numbers(200));
        let (ours, its) = std::io::pipe().unwrap();
        let mut child = start_into(&server, "consume t -s s -e", its);
        Command::new(reader[0])
            .args(&reader[1..])
            .stdin(ours)
            .output()
            .unwrap();
        assert_eq!(child.status(), Some(1), "{reader:?}");
        let acked = acked_numbers(&server);
        assert!(
            acked.iter().all(|number| *number < handled),
            "{reader:?}: {acked:?}"
        );
    }
}

#[test]
fn a_reader_may_exit_once_it_has_all_that_was_asked_for() {
    let server = broker(numbers(20));
    let (ours, its) = std::io::pipe().unwrap();
    let mut child = start_into(&server, "consume t -s s -n 5", its);
    let shown = Command::new("head")
        .args(["-n", "5"])
        .stdin(ours)
        .output()
        .unwrap()
        .stdout;
    assert_eq!(
        (shown.as_slice(), child.status(), unacked(&server)),
        (&b"0\n1\n2\n3\n4\n"[..], Some(0), 15)
    );
}

#[test]
fn what_nobody_reads_is_never_acknowledged() {
    for (is_socket, is_signalled, status) in [(false, false, 1), (true, false, 1), (false, true, 4)]
    {
        let server = broker([Publication::single("only")]);
        let (mut ours, its) = channel(is_socket);
        let mut child = start_into(&server, "consume t -s s -e", its);
        ours.read_exact(&mut [0; 4]).unwrap();
        if is_signalled {
            child.signal(Signal::TERM);
        } else {
            drop(ours);
        }
        assert_eq!((child.status(), unacked(&server)), (Some(status), 1));
    }
}

#[test]
fn an_idle_pipe_leaves_no_backlog() {
    for is_socket in [false, true] {
        let server = broker(numbers(5000));
        let (ours, its) = channel(is_socket);
        let _running = start_into(&server, "consume t -s s", its);
        let mut lines = BufReader::new(ours).lines();
        assert_eq!(lines.nth(4999).unwrap().unwrap(), "4999");
        server.wait_until(|cluster| cluster.backlog("t", "s") == 0);
    }
}

#[test]
fn a_broker_that_allows_few_unacknowledged_messages_is_not_stalled() {
    let singles = (0..12).map(|number| Publication::single(number.to_string()));
    let server = broker_with(
        Config {
            max_unacked: 2,
            ..Config::default()
        },
        singles,
    );
    let outcome = run(&server, "consume t -s s -t shared -e");
    assert_eq!(
        (
            outcome.status,
            outcome.stdout.lines().count(),
            unacked(&server)
        ),
        (0, 12, 0)
    );
}
