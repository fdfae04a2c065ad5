//! Ids and times in `--from`, `--until` and `--seek`.

use pulsar_io_mio::MessageId;

use crate::support::*;

fn ids(server: &Server, topic: &str) -> Vec<MessageId> {
    let printed = run(server, &format!("read {topic} --format {{id}}\\n")).stdout;
    printed
        .split_whitespace()
        .map(|id| id.parse().unwrap())
        .collect()
}

#[test]
fn gos_id_names_partition_zero_of_a_topic_that_has_none() {
    let server = broker(["a", "b", "c"].map(Publication::single));
    let id = ids(&server, "t")[1]
        .clone()
        .with_partition(0)
        .with_batch_index(0);
    assert_eq!(
        run(&server, &format!("read t --from {id}")).stdout,
        "b\nc\n"
    );
    assert_eq!(
        run(&server, &format!("read t --until {id}")).stdout,
        "a\nb\n"
    );
    assert_eq!(
        run(&server, &format!("consume t -s s -e --seek {id}")).stdout,
        "b\nc\n"
    );
    assert_eq!(run(&server, "read t --until -1s --from -5000w").status, 0);
}

#[test]
fn an_id_without_a_partition_is_for_the_partition_that_is_named() {
    let server = broker([]);
    for payload in ["a", "b"] {
        server
            .cluster()
            .publish("p-partition-1", Publication::single(payload));
    }
    let id = &ids(&server, "p-partition-1")[1];
    let id = format!("({},{})", id.ledger_id(), id.entry_id());
    assert_eq!(
        run(&server, &format!("read p-partition-1 --from {id}")).stdout,
        "b\n"
    );
    assert_eq!(
        run(
            &server,
            &format!("consume p-partition-1 -s s -e --seek {id}")
        )
        .stdout,
        "b\n"
    );
}

#[test]
fn a_backward_range_and_a_doubtful_id_are_refused() {
    let server = broker([Publication::single("a")]);
    for (arguments, cause) in [
        ("--from 1h --until 2h", "ends before it starts"),
        ("--from 80:3:-1 --until 80:2:0", "ends before it starts"),
        (
            "--from 80:2:-1:4 --until 80:2:-1:3",
            "ends before it starts",
        ),
        ("--from 80:2:3", "write 80:2:-1:3"),
        ("--from 12:30:10", "'today 12:30:10'"),
        ("--from 9:40", "09:40 for the time of day, or 9:40:-1"),
    ] {
        let outcome = run(&server, &format!("read t {arguments}"));
        assert!(
            outcome.status != 0 && outcome.stderr.contains(cause),
            "{arguments}: {outcome:?}"
        );
    }
}

#[test]
fn an_id_beyond_the_protocols_range_is_an_error() {
    use pulsar_io_mio::{Client, ErrorCode, Start, Subscription, Until};

    let server = broker([Publication::single("a")]);
    let client = Client::connect(server.url()).unwrap();
    let reader = || Subscription::reader().topic("t");
    let id = MessageId::new(1, 1);
    for id in [
        id.clone().with_batch_index(u32::MAX),
        id.with_partition(u32::MAX),
        MessageId::new(-2, 0),
    ] {
        for subscription in [
            reader().start(Start::After(id.clone())),
            reader().until(Until::Id(id.clone())),
        ] {
            assert_eq!(
                client.subscribe(subscription).unwrap_err().code(),
                ErrorCode::InvalidMessageId
            );
        }
        let refusal = client
            .subscribe(reader())
            .unwrap()
            .seek(Start::After(id))
            .unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::InvalidMessageId);
    }
}

#[test]
fn a_start_at_a_member_that_its_entry_lacks_is_reported() {
    let server = broker([Publication::batch(["a", "b"]), Publication::single("c")]);
    let first = run(&server, "read t -n 1 --format {id}").stdout;
    let outcome = run(
        &server,
        &format!("read t --from {}9", first.strip_suffix('0').unwrap()),
    );
    assert_eq!(
        (outcome.status, outcome.stdout.as_str()),
        (4, "c\n"),
        "{outcome:?}"
    );
    assert!(
        outcome.stderr.contains("is not among its messages"),
        "{outcome:?}"
    );
}

#[test]
fn a_capital_m_is_neither_minutes_nor_months() {
    for option in ["--from", "--timeout"] {
        let outcome = run(&broker([]), &format!("read t {option} 1M"));
        assert!(
            outcome.status == 2 && outcome.stderr.contains("minutes or months"),
            "{outcome:?}"
        );
    }
}
