use pulsar_testkit::wire::*;
use pulsar_testkit::{Cluster, Config, EntryId, Publication, Violation, command_frame};

use crate::raw::{self, ID};
use crate::{ask, connect, on_model};

#[test]
fn member_acks_are_recorded_but_kept_only_when_enabled() {
    for (batch_index_acks, redelivered, acked) in [(true, "0#1/101", 1), (false, "0#1", 0)] {
        on_model(
            Config {
                batch_index_acks,
                ..Config::default()
            },
            |run, model| {
                run.batches(1, 3);
                let mut consumer = run.consumer(SubType::Shared);
                consumer
                    .flow(10)
                    .hears("0")
                    .ack_set(AckType::Individual, 0, &[0b101]);
                consumer.redeliver(&[0], None).hears(redelivered);
                let (cluster, entry) = (model.0.borrow(), EntryId::from(&run.id(0)));
                assert_eq!(cluster.acked("t", "s"), vec![entry.member(1); acked]);
                assert_eq!(
                    (cluster.unacked("t", "s").len(), cluster.backlog("t", "s")),
                    (3 - acked, 1)
                );
                assert_eq!(
                    [0, 1, 2].map(|index| cluster.acks()[0].covers(entry.member(index))),
                    [false, true, false]
                );
                assert_eq!(cluster.consumers("t", "s")[0].permits, 4 + acked as i64);
                assert_eq!(cluster.violations(), []);
            },
        );
    }
}

#[test]
fn the_unacked_limit_blocks_until_half_is_acked() {
    on_model(
        Config {
            max_unacked: 4,
            ..Config::default()
        },
        |run, _| {
            run.singles(10);
            run.consumer(SubType::Shared)
                .flow(100)
                .hears("0 1 2 3")
                .ack(&[0])
                .hears("")
                .ack(&[1])
                .hears("4 5");
        },
    );
}

#[test]
fn a_flow_ahead_of_success_is_discarded() {
    let mut cluster = Cluster::new(Config::default());
    let id = connect(&mut cluster, 0);
    cluster.feed(id, &command_frame(raw::subscribe("t", SubType::Shared)));
    ask(
        &mut cluster,
        id,
        Flow {
            consumer_id: ID,
            message_permits: 5,
        },
    );
    assert_eq!(cluster.violations(), [Violation::BeforeSuccess("Flow")]);
    assert_eq!(cluster.consumers("t", "s")[0].permits, 0);
}

#[test]
fn each_misuse_is_named() {
    let (first, missing) = (
        EntryId {
            ledger: 1,
            entry: 0,
        },
        EntryId {
            ledger: 1,
            entry: 9,
        },
    );
    let ack = |kind: AckType, message_id| {
        command_frame(Ack {
            consumer_id: ID,
            ack_type: kind.into(),
            message_id,
            ..Default::default()
        })
    };
    let too_wide = MessageIdData {
        ack_set: vec![0b100],
        ..first.into()
    };
    let cases = [
        (
            command_frame(Flow {
                consumer_id: ID,
                message_permits: 0,
            }),
            Violation::BadFlow(0),
        ),
        (
            command_frame(Redeliver {
                consumer_id: ID,
                ..Default::default()
            }),
            Violation::EmptyRedeliver,
        ),
        (
            command_frame(raw::connect()),
            Violation::Unexpected("Connect"),
        ),
        (ack(AckType::Individual, vec![]), Violation::AckIdCount(0)),
        (
            ack(AckType::Cumulative, vec![first.into()]),
            Violation::CumulativeAckOnShared,
        ),
        (
            ack(AckType::Individual, vec![missing.into()]),
            Violation::UnknownEntry(missing),
        ),
        (
            ack(AckType::Individual, vec![too_wide]),
            Violation::AckSetTooWide(first),
        ),
        (b"GET /".to_vec(), Violation::FrameTooLarge(0x4745_5420)),
    ];
    for (bytes, violation) in cases {
        let mut cluster = Cluster::new(Config::default());
        cluster.publish("t", Publication::batch(["a", "b"]));
        let id = connect(&mut cluster, 0);
        ask(&mut cluster, id, raw::subscribe("t", SubType::Shared));
        cluster.feed(id, &bytes);
        assert_eq!(cluster.violations(), [violation]);
    }
}
