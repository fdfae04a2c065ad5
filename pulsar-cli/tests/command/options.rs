//! The options that choose topics and shape the subscription reach the broker.

use crate::support::*;

#[test]
fn topics_are_separated_by_spaces_or_commas_and_a_pattern_has_a_mode() {
    let server = broker([Publication::single("t")]);
    for topic in ["u", "v"] {
        server.cluster().publish(topic, Publication::single(topic));
    }
    let read = |arguments| {
        let mut lines: Vec<_> = run(&server, arguments)
            .stdout
            .lines()
            .map(str::to_owned)
            .collect();
        lines.sort();
        lines.concat()
    };
    assert_eq!(read("read t,u persistent://public/default/v"), "tuv");
    assert_eq!(read("read --pattern [uv]"), "uv");
    server
        .cluster()
        .create_topic("non-persistent://public/default/w");
    run(
        &server,
        "read --pattern [uw] --pattern-mode NON_PERSISTENT -f --idle 1ms",
    );
    assert_eq!(
        last_subscribe(&server).topic,
        "non-persistent://public/default/w"
    );
}

#[test]
fn a_missing_topic_is_an_error_unless_it_may_be_created() {
    let server = broker([]);
    for arguments in ["read a", "consume b -s s -e"] {
        let topics = server.cluster().topics().len();
        let outcome = run(&server, arguments);
        assert!(
            outcome.status == 1 && outcome.stderr.contains("--create"),
            "{outcome:?}"
        );
        assert_eq!(server.cluster().topics().len(), topics);
        assert_eq!(run(&server, &format!("{arguments} --create")).status, 0);
        assert_eq!(server.cluster().topics().len(), topics + 1);
    }
}

#[test]
fn an_id_is_for_its_own_partition_and_leaves_no_other_out_in_silence() {
    let server = broker([]);
    let partitions = server.cluster().set_partitions("p", 2);
    server
        .cluster()
        .publish(&partitions[0], Publication::batch(["a", "b"]));
    server
        .cluster()
        .publish(&partitions[1], Publication::batch(["c", "d"]));
    let ids = run(
        &server,
        r"consume p -s s --from earliest -e --format {value}={id}\n",
    )
    .stdout;
    let id = ids
        .lines()
        .find_map(|line| line.strip_prefix("b="))
        .unwrap();
    let refused = run(&server, &format!("read p --from {id}"));
    assert!(
        refused.status == 2 && refused.stderr.contains(&partitions[0]),
        "{refused:?}"
    );
    assert_eq!(
        run(&server, &format!("read {} --from {id}", partitions[0])).stdout,
        "b\n"
    );
    let other = ids
        .lines()
        .find_map(|line| line.strip_prefix("c="))
        .unwrap();
    for (options, expected) in [
        (format!("--from {id} --from earliest"), "bcd"),
        (format!("--from {id} --from latest"), "b"),
        (format!("--until {other} --until {id}"), "abc"),
    ] {
        let mut letters: Vec<_> = run(&server, &format!("read p {options} --format {{value}}"))
            .stdout
            .chars()
            .collect();
        letters.sort();
        assert_eq!(String::from_iter(letters), expected);
    }
    assert_eq!(
        run(&server, "read p --from earliest --from latest").status,
        2
    );
    assert_eq!(
        run(&server, &format!("consume p -s s -e --seek {id}")).stdout,
        "b\n"
    );
    assert_eq!(run(&server, "consume p -s s -e --from earliest").stdout, "");
}

#[test]
fn a_prefix_begins_a_readers_subscription_name() {
    let server = broker([]);
    let names = [(); 2].map(|()| {
        run(&server, "read t --subscription-prefix ops");
        last_subscribe(&server).subscription
    });
    assert!(
        names.iter().all(|name| name.starts_with("ops-")) && names[0] != names[1],
        "{names:?}"
    );
}

#[test]
fn a_consumer_is_exclusive_at_latest_and_named_for_its_host_unless_told_otherwise() {
    let server = broker([]);
    run(&server, "consume t -s s -e");
    let sent = last_subscribe(&server);
    assert_eq!(
        (sent.sub_type(), sent.initial_position()),
        (wire::SubType::Exclusive, wire::InitialPosition::Latest)
    );
    let host =
        sent.consumer_name()
            .strip_prefix(concat!("pulsarcat-", env!("CARGO_PKG_VERSION"), "-s-"));
    assert!(host.is_some_and(|host| !host.is_empty()), "{sent:?}");

    run(
        &server,
        "consume t -s other -e -t FAILOVER --name me --replicated --compacted --unsubscribe",
    );
    let sent = last_subscribe(&server);
    assert_eq!(
        (sent.sub_type(), sent.consumer_name()),
        (wire::SubType::Failover, "me")
    );
    assert!(sent.replicate_subscription_state() && sent.read_compacted());
    assert_eq!(server.cluster().subscriptions("t"), ["s"]);
}

#[test]
fn a_fixed_queue_is_the_credit() {
    let server = broker([]);
    let _running = Running::start(&mut command(
        &server,
        "consume t -s s --queue 77 --memory 16MB",
    ));
    server.wait_until(|cluster| {
        cluster
            .consumers("t", "s")
            .iter()
            .any(|consumer| consumer.permits == 77)
    });
}

#[test]
fn without_batch_index_acks_a_part_of_a_batch_stays() {
    for (switch, left) in [("on", 1), ("off", 3)] {
        let server = broker([Publication::batch(["a", "b", "c"])]);
        run(
            &server,
            &format!("consume t -s s -n 2 --batch-index-ack {switch}"),
        );
        assert_eq!(unacked(&server), left);
    }
}

#[test]
fn an_unfinished_chunked_message_is_lost_only_on_request() {
    let cases = [
        ("--chunk-expiry 10ms", "[incomplete_chunks]", 1),
        (
            "--max-pending-chunked 1 --ack-evicted-chunks",
            "discarded",
            0,
        ),
    ];
    for (options, report, left) in cases {
        let server = broker([]);
        server.cluster().append(
            "t",
            Publication::chunked("ab", 1)
                .producer("dead")
                .entries()
                .remove(0),
        );
        server.cluster().publish("t", Publication::chunked("cd", 1));
        let mut child = Running::start(&mut command(&server, &format!("consume t -s s {options}")));
        let line = child.stderr_line();
        assert!(line.contains(report), "{line}");
        assert_eq!(child.stdout_line(), "cd");
        server.wait_until(|cluster| cluster.unacked("t", "s").len() == left);
    }
}
