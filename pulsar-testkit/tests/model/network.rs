use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use pulsar_testkit::wire::*;
use pulsar_testkit::{
    Cluster, Config, ConnectionId, Publication, Refused, Server, Violation, command_frame,
    split_frame,
};

use crate::{ask, connect, connect_with, heard, names, raw};

fn lookup(cluster: &mut Cluster, id: ConnectionId, request: Lookup) -> LookupResponse {
    match ask(
        cluster,
        id,
        Lookup {
            topic: "t".into(),
            ..request
        },
    )
    .remove(0)
    {
        Command::LookupResponse(response) => response,
        other => panic!("{other:?}"),
    }
}

fn with_token(token: &str) -> AuthResponse {
    let response = AuthData {
        auth_method_name: Some("token".into()),
        auth_data: Some(token.into()),
    };
    AuthResponse {
        response: Some(response),
        ..Default::default()
    }
}

#[test]
fn lookups_circle_until_authoritative_is_echoed() {
    let mut cluster = Cluster::new(Config::with_brokers(2));
    cluster.create_topic("t");
    cluster.move_topic("t", 1);
    let (other, owner) = (connect(&mut cluster, 0), connect(&mut cluster, 1));
    let mut step = |id, authoritative| {
        let response = lookup(
            &mut cluster,
            id,
            Lookup {
                authoritative: Some(authoritative),
                ..Default::default()
            },
        );
        format!(
            "{:?} {} {}",
            response.response(),
            response.broker_service_url(),
            response.authoritative()
        )
    };
    assert_eq!(step(other, false), "Redirect pulsar://broker-1:6650 true");
    assert_eq!(step(owner, false), "Redirect pulsar://broker-0:6650 false");
    assert_eq!(step(owner, true), "Connect pulsar://broker-1:6650 true");
    assert_eq!(step(other, false), "Connect pulsar://broker-1:6650 true");
    assert_eq!(
        names(&ask(
            &mut cluster,
            other,
            raw::subscribe("t", SubType::Shared)
        )),
        ["Failure"]
    );
    assert_eq!(
        names(&ask(
            &mut cluster,
            owner,
            raw::subscribe("t", SubType::Shared)
        )),
        ["Success"]
    );
}

#[test]
fn a_listener_has_its_own_address() {
    let mut cluster = Cluster::new(Config::default());
    cluster.advertise_listener(0, "outside", "gate:1");
    let id = connect_with(&mut cluster, "gate:1", raw::connect());
    let via = |name: &str| Lookup {
        advertised_listener_name: Some(name.into()),
        ..Default::default()
    };
    assert_eq!(
        lookup(&mut cluster, id, via("outside")).broker_service_url(),
        "pulsar://gate:1"
    );
    assert_eq!(
        lookup(&mut cluster, id, via("other")).response(),
        LookupOutcome::Failed
    );
}

#[test]
fn brokers_behind_a_proxy_are_reached_only_through_it() {
    let mut cluster = Cluster::new(Config {
        proxy: Some("proxy:1".into()),
        ..Config::default()
    });
    assert_eq!(cluster.open("broker-0:6650"), Err(Refused));
    let front = connect_with(&mut cluster, "proxy:1", raw::connect());
    assert!(lookup(&mut cluster, front, Lookup::default()).proxy_through_service_url());
    let request = Connect {
        proxy_to_broker_url: Some("broker-0:6650".into()),
        ..raw::connect()
    };
    let through = connect_with(&mut cluster, "proxy:1", request);
    assert_eq!(
        names(&ask(
            &mut cluster,
            through,
            raw::subscribe("t", SubType::Shared)
        )),
        ["Success"]
    );
    ask(&mut cluster, front, raw::subscribe("t", SubType::Shared));
    assert_eq!(cluster.violations(), [Violation::Unexpected("Subscribe")]);
}

#[test]
fn credentials_are_checked_challenged_and_refreshed() {
    let config = Config {
        tokens: Some(vec![b"good".into()]),
        challenge_on_connect: true,
        ..Config::default()
    };
    let mut cluster = Cluster::new(Config {
        keep_alive: None,
        ..config
    });
    let [wrong, prompt, slow] = [
        ("bad", "Failure"),
        ("good", "Connected"),
        ("good", "Connected"),
    ]
    .map(|(token, reply)| {
        let id = cluster.open("broker-0:6650").unwrap();
        assert_eq!(
            names(&ask(&mut cluster, id, raw::connect())),
            ["AuthChallenge"]
        );
        assert_eq!(names(&ask(&mut cluster, id, with_token(token))), [reply]);
        id
    });
    assert!(cluster.is_closed(wrong));
    cluster.expire_credentials();
    assert_eq!(
        names(&ask(&mut cluster, prompt, with_token("good"))),
        ["AuthChallenge"]
    );
    heard(&mut cluster, slow);
    cluster.advance_to(cluster.next_deadline().unwrap());
    assert_eq!(
        (cluster.is_closed(prompt), cluster.is_closed(slow)),
        (false, true)
    );
}

#[test]
fn keep_alive_closes_a_connection_that_does_not_answer() {
    let mut cluster = Cluster::new(Config::default());
    let (alive, mute) = (connect(&mut cluster, 0), connect(&mut cluster, 0));
    cluster.advance_to(Duration::from_secs(30));
    assert_eq!(names(&ask(&mut cluster, alive, Pong {})), ["Ping"]);
    assert_eq!(names(&heard(&mut cluster, mute)), ["Ping"]);
    cluster.advance_to(Duration::from_secs(60));
    assert_eq!(cluster.connections(), [alive]);
}

#[test]
fn an_old_broker_lacks_receipts_and_entry_metadata() {
    let mut cluster = Cluster::new(Config {
        protocol_version: 15,
        entry_metadata: true,
        ..Config::default()
    });
    let entry = cluster.publish("t", Publication::single("m"))[0];
    let id = connect(&mut cluster, 0);
    ask(&mut cluster, id, raw::subscribe("t", SubType::Shared));
    cluster.feed(
        id,
        &command_frame(Flow {
            consumer_id: raw::ID,
            message_permits: 1,
        }),
    );
    assert_eq!(
        split_frame(&mut cluster.take(id))
            .unwrap()
            .unwrap()
            .entry_metadata,
        None
    );
    let ack = Ack {
        consumer_id: raw::ID,
        message_id: vec![entry.into()],
        request_id: Some(1),
        ..Default::default()
    };
    assert_eq!(ask(&mut cluster, id, ack), []);
    assert_eq!(
        cluster.violations(),
        [Violation::Unsupported("an ack receipt")]
    );
}

#[test]
fn topic_lists_are_filtered_and_hashed() {
    let mut cluster = Cluster::new(Config::default());
    cluster.set_partitions("a1", 1);
    ["b", "non-persistent://public/default/a2", "public/other/a3"]
        .into_iter()
        .for_each(|t| cluster.create_topic(t));
    let id = connect(&mut cluster, 0);
    let mut list = |mode: TopicsMode, topics_hash| {
        let (namespace, topics_pattern) = (
            "public/default".into(),
            Some("persistent://public/default/a.".into()),
        );
        let request = GetTopics {
            namespace,
            topics_pattern,
            mode: Some(mode.into()),
            topics_hash,
            ..Default::default()
        };
        let Command::GetTopicsResponse(response) = ask(&mut cluster, id, request).remove(0) else {
            panic!()
        };
        response
    };
    let first = list(TopicsMode::Persistent, None);
    assert_eq!(first.topics, ["persistent://public/default/a1-partition-0"]);
    assert_eq!(
        list(TopicsMode::All, first.topics_hash.clone())
            .topics
            .len(),
        2
    );
    let again = list(TopicsMode::Persistent, first.topics_hash);
    assert!(!again.changed() && again.topics.is_empty());
}

#[test]
fn the_server_carries_a_large_entry_and_stops_on_drop() {
    let server = Server::start(Config::default()).unwrap();
    let mut stream = TcpStream::connect(server.url().strip_prefix("pulsar://").unwrap()).unwrap();
    let mut exchange = |command: Command| {
        stream.write_all(&command_frame(command)).unwrap();
        let mut size = [0; 4];
        stream.read_exact(&mut size).unwrap();
        let mut frame = [&size[..], &vec![0; u32::from_be_bytes(size) as usize]].concat();
        stream.read_exact(&mut frame[4..]).unwrap();
        split_frame(&mut &frame[..]).unwrap().unwrap()
    };
    exchange(raw::connect().into());
    exchange(raw::subscribe("t", SubType::Exclusive).into());
    let entry = Publication::single(vec![7; 5_000_000]).entry();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            server.wait_until(|cluster| cluster.consumers("t", "s")[0].permits == 1);
            server.cluster().append("t", entry.clone());
        });
        assert!(
            exchange(
                Flow {
                    consumer_id: raw::ID,
                    message_permits: 1
                }
                .into()
            )
            .entry
                == entry.bytes()
        );
    });
    drop(server);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}
