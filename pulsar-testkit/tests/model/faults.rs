use std::time::Duration;

use pulsar_testkit::wire::*;
use pulsar_testkit::{
    Cluster, Config, ConnectionId, Fault, Publication, Refused, Request, command_frame,
};

use crate::{ask, connect, heard, names, on_model, raw};

fn subscribed(config: Config, kind: SubType) -> (Cluster, ConnectionId) {
    let mut cluster = Cluster::new(config);
    cluster.create_topic("t");
    cluster.move_topic("t", 0);
    let id = connect(&mut cluster, 0);
    ask(&mut cluster, id, raw::subscribe("t", kind));
    (cluster, id)
}

#[test]
fn faults_strike_in_turn_and_differ_in_effect() {
    let mut cluster = Cluster::new(Config::default());
    let id = connect(&mut cluster, 0);
    let late = Fault::DelayReply(Duration::from_secs(1));
    for fault in [
        Fault::Fail(ServerError::TooManyRequests),
        Fault::Ignore,
        Fault::DropReply,
        late,
        Fault::Cut,
    ] {
        cluster.inject(Request::Subscribe, fault);
    }
    let attempt = |cluster: &mut Cluster, consumer_id| {
        let replies = ask(
            cluster,
            id,
            Subscribe {
                consumer_id,
                ..raw::subscribe("t", SubType::Shared)
            },
        );
        (replies.len(), cluster.consumers("t", "s").len())
    };
    assert_eq!(
        [1, 2, 3, 4].map(|consumer| attempt(&mut cluster, consumer)),
        [(1, 0), (0, 0), (0, 1), (0, 2)]
    );
    cluster.advance_to(cluster.next_deadline().unwrap());
    assert_eq!(names(&heard(&mut cluster, id)), ["Success"]);
    assert_eq!(attempt(&mut cluster, 5), (0, 0));
    assert!(cluster.is_closed(id));
    assert_eq!(cluster.count(Request::Subscribe), 5);
}

#[test]
fn a_silent_connection_keeps_its_consumer_until_keep_alive_ends_it() {
    let (mut cluster, id) = subscribed(Config::default(), SubType::Shared);
    cluster.silence(id);
    assert_eq!(ask(&mut cluster, id, Ping {}), []);
    cluster.close(id);
    assert_eq!(cluster.consumers("t", "s").len(), 1);
    while let Some(deadline) = cluster.next_deadline() {
        cluster.advance_to(deadline);
    }
    assert_eq!(
        (cluster.now().as_secs(), cluster.consumers("t", "s").len()),
        (60, 0)
    );
}

#[test]
fn a_silent_holder_yields_an_exclusive_subscription() {
    let (mut cluster, holder) = subscribed(Config::default(), SubType::Exclusive);
    cluster.silence(holder);
    let id = connect(&mut cluster, 0);
    assert_eq!(
        names(&ask(
            &mut cluster,
            id,
            raw::subscribe("t", SubType::Exclusive)
        )),
        ["Success"]
    );
    assert!(!cluster.is_closed(holder));
}

#[test]
fn a_stopped_broker_refuses_and_its_topics_move() {
    let (mut cluster, id) = subscribed(Config::with_brokers(2), SubType::Shared);
    cluster.stop_broker(0);
    assert_eq!(
        (
            cluster.is_closed(id),
            cluster.open("broker-0:6650"),
            cluster.owner("t")
        ),
        (true, Err(Refused), 1)
    );
    cluster.stop_broker(1);
    cluster.start_broker(0);
    assert_eq!(
        (cluster.owner("t"), cluster.subscriptions("t")),
        (0, vec!["s".to_owned()])
    );
}

#[test]
fn a_transfer_and_a_migration_name_the_new_broker() {
    let (mut cluster, id) = subscribed(Config::with_brokers(2), SubType::Shared);
    cluster.transfer("t", 1);
    let [Command::CloseConsumer(close)] = &heard(&mut cluster, id)[..] else {
        panic!()
    };
    assert_eq!(
        close.assigned_broker_service_url(),
        "pulsar://broker-1:6650"
    );
    let (mut cluster, id) = subscribed(Config::with_brokers(2), SubType::Shared);
    cluster.migrate("t", 1);
    assert_eq!(
        names(&heard(&mut cluster, id)),
        ["TopicMigrated", "CloseConsumer"]
    );
}

#[test]
fn producers_are_refused_until_the_cluster_heals() {
    on_model(Config::default(), |run, model| {
        let request = Producer {
            topic: "t".into(),
            ..Default::default()
        };
        model
            .0
            .borrow_mut()
            .refuse_producers(Some(ServerError::AuthorizationError));
        run.client()
            .send(request.clone())
            .hears("AuthorizationError");
        model.0.borrow_mut().heal();
        run.client().send(request).hears("ProducerSuccess");
    });
}

/// Mutates the bytes of a sound session, between faults, and expects neither a panic nor a difference
/// between two runs of a seed.
#[test]
fn damaged_sessions_replay_exactly() {
    let session = |seed: u64| {
        let mut state = seed;
        let mut below = move |bound: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) as usize % bound
        };
        let config = Config {
            max_unacked: 6,
            stale_chunk_owners: seed.is_multiple_of(2),
            ..Config::default()
        };
        let mut cluster = Cluster::new(config);
        let kind = SubType::try_from(below(4) as i32).unwrap();
        let mut entries = cluster.publish("t", Publication::chunked("abc", 1));
        let (mut id, mut output) = (connect(&mut cluster, 0), Vec::new());
        for _ in 0..80 {
            let (consumer_id, ack_set) = (below(3) as u64, vec![below(8) as i64; below(2)]);
            let ids = vec![MessageIdData {
                ack_set,
                ..entries[below(entries.len())].into()
            }];
            let command: Command = match below(16) {
                0..3 => Subscribe {
                    consumer_id,
                    durable: Some(seed > 50),
                    ..raw::subscribe("t", kind)
                }
                .into(),
                3..7 => Flow {
                    consumer_id,
                    message_permits: 1 + below(5) as u32,
                }
                .into(),
                7..10 => Ack {
                    consumer_id,
                    message_id: ids,
                    ack_type: below(2) as i32,
                    ..Default::default()
                }
                .into(),
                10 | 11 => Redeliver {
                    consumer_id,
                    message_ids: ids,
                    consumer_epoch: None,
                }
                .into(),
                12 => Seek {
                    consumer_id,
                    message_id: ids.first().cloned(),
                    ..Default::default()
                }
                .into(),
                13 => Unsubscribe {
                    consumer_id,
                    force: Some(true),
                    request_id: 0,
                }
                .into(),
                14 => GetLastMessageId {
                    consumer_id,
                    request_id: 0,
                }
                .into(),
                _ => CloseConsumer {
                    consumer_id,
                    ..Default::default()
                }
                .into(),
            };
            let mut frame = command_frame(command);
            let byte = below(frame.len());
            match below(30) {
                0 | 1 => frame[byte] ^= 1 << below(8),
                2 => cluster.unload("t"),
                3 => cluster.restart_broker(0),
                4 => cluster.silence(id),
                5..8 => entries.extend(cluster.publish("t", Publication::batch(["a", "b", "c"]))),
                8 => entries.extend(cluster.publish("t", Publication::chunked("ab", 1))),
                _ => {}
            }
            cluster.feed(id, &frame);
            cluster.advance_to(cluster.now() + Duration::from_secs(5));
            output.extend(cluster.take(id));
            if !cluster.connections().contains(&id) {
                id = connect(&mut cluster, 0);
            }
        }
        output
    };
    (0..500).for_each(|seed| assert_eq!(session(seed), session(seed), "seed {seed}"));
}
