//! How much work `read --tail` does.

use crate::support::*;

fn received(outcome: &Outcome) -> usize {
    outcome
        .stderr
        .split(' ')
        .next()
        .unwrap()
        .strip_prefix("received=")
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_short_partition_is_read_once_and_counted() {
    let server = broker([]);
    let partitions = server.cluster().set_partitions("p", 32);
    let mut expected = Vec::new();
    for (partition, number) in partitions
        .iter()
        .flat_map(|topic| (0..3).map(move |number| (topic, number)))
    {
        server
            .cluster()
            .publish(partition, Publication::single(number.to_string()));
        expected.push(format!("{partition} {number}"));
    }
    let outcome =
        finish(command(&server, "read p --tail 10 --stats --format").arg(r"{topic} {value}\n"));
    expected.sort();
    let mut lines: Vec<_> = outcome.stdout.lines().collect();
    lines.sort_by_key(|line| line.split(' ').next());
    assert_eq!(lines, expected);
    // One subscribe asks whether the namespace has migrated.
    assert_eq!(
        (
            server.cluster().count(Request::Subscribe),
            received(&outcome)
        ),
        (2 * 32 + 1, 96)
    );
}

#[test]
fn a_tail_that_reaches_into_a_long_ledger_does_not_read_it_all() {
    const COUNT: u64 = 400;
    let server = broker([]);
    let padded = |number: u64| Message::new(vec![b'x'; 256 << 10]).key(number.to_string());
    let long_ago = server.cluster().wall_millis() - 3_600_000;
    for number in 0..COUNT {
        if number == COUNT - 2 {
            server.cluster().unload("t");
        }
        let time = long_ago + number * 10;
        server
            .cluster()
            .publish("t", Publication::single(padded(number)).publish_time(time));
    }
    let outcome = run(&server, "read t --tail 4 --stats --format {key},");
    assert_eq!(outcome.stdout, "396,397,398,399,");
    assert!(received(&outcome) < 300, "{outcome:?}");
}
