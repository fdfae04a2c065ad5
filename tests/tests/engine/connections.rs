//! Handshake, keep-alive, lookup, proxies and credentials.

use pulsar_core::{Config, Credentials};
use pulsar_testkit::command_frame;

use crate::support::*;

fn dialled(pair: &Pair) -> Vec<String> {
    pair.dialled.iter().map(ToString::to_string).collect()
}

fn assert_flows(pair: &mut Pair, consumer: ConsumerId) {
    pair.publish(TOPIC, ["a"]);
    assert_eq!(pair.consume(consumer, seconds(200)), ["a"]);
    assert_drained(pair, consumer);
}

fn secured(model: Model, token: &str) -> Pair {
    let model = Model {
        tokens: Some(vec!["first".into()]),
        ..model
    };
    let mut pair = Pair::with_client(model, |config| config.authenticate(true));
    pair.credentials = Ok(Credentials::token(token));
    pair
}

fn rotate_token(pair: &mut Pair) {
    pair.cluster.config_mut().tokens = Some(vec!["second".into()]);
    pair.credentials = Ok(Credentials::token("second"));
}

fn proxied() -> Model {
    Model {
        proxy: Some("proxy:6650".into()),
        ..Model::with_brokers(2)
    }
}

#[test]
fn the_handshake_states_only_what_is_implemented() {
    let mut pair = Pair::with_client(Model::default(), |config| config.description("billing"));
    pair.subscribe(shared());
    let [connect] = received!(pair, Connect).try_into().unwrap();
    assert!(connect.client_version.ends_with("-billing"));
    let flags = wire::FeatureFlags {
        supports_auth_refresh: Some(true),
        supports_broker_entry_metadata: Some(true),
        ..Default::default()
    };
    assert_eq!(
        (
            connect.protocol_version,
            connect.feature_flags,
            connect.auth_data
        ),
        (Some(21), Some(flags), None)
    );
}

#[test]
fn consumers_share_one_connection_to_each_broker() {
    let mut pair = Pair::new(Model::with_brokers(3));
    let partitions = pair.cluster.set_partitions(TOPIC, 9);
    partitions
        .iter()
        .enumerate()
        .for_each(|(at, partition)| pair.cluster.move_topic(partition, at % 3));
    pair.subscribe(shared());
    pair.subscribe(exclusive().name("audit"));
    assert_eq!(
        sorted(dialled(&pair)),
        ["broker-0:6650", "broker-1:6650", "broker-2:6650"]
    );
}

#[test]
fn a_broker_that_cannot_be_reached_is_named_at_the_deadline() {
    for (fault, words) in [
        (None, "connection refused"),
        (Some(Fault::Ignore), "handshake"),
        (Some(Fault::Cut), "binary port"),
    ] {
        let mut pair = Pair::default();
        match fault {
            Some(fault) => pair.cluster.inject_times(Request::Connect, fault, 1000),
            None => pair.cluster.stop_broker(0),
        }
        let error = pair.try_subscribe(shared()).unwrap_err();
        assert_error(&error, ErrorCode::ConnectFailed, words);
        assert!(
            error.to_string().contains("broker-0:6650") && error.is_retryable() && error.is_fatal()
        );
        assert_eq!(
            (error.class(), pair.cluster.now()),
            (ErrorClass::Create, seconds(30))
        );
    }
}

#[test]
fn a_port_that_speaks_something_else_fails_at_once() {
    for (answer, advice) in [
        (&b"HTTP/1.1 400 Bad Request\r\n"[..], "6650"),
        (b"\x15\x03\x03\x00\x02\x02\x46", "pulsar+ssl"),
        (b"SSH-2.0-OpenSSH\r\n", "Pulsar"),
    ] {
        let mut pair = Pair::default();
        pair.cluster.inject(Request::Connect, Fault::Ignore);
        let (_, subscribe) = pair.engine.subscribe(shared(), pair.now()).unwrap();
        pair.flush();
        pair.send_raw(answer);
        assert_error(
            &pair.finish(subscribe).unwrap_err(),
            ErrorCode::WrongProtocol,
            advice,
        );
        assert_eq!(pair.cluster.now(), seconds(0));
    }
}

#[test]
fn an_idle_connection_stays_alive_by_pings_and_pongs() {
    let (mut pair, consumer) = consuming(shared(), []);
    pair.wait(seconds(3600));
    assert!(received!(pair, Ping).len() >= 100 && received!(pair, Pong).len() >= 100);
    assert_flows(&mut pair, consumer);
    assert_eq!(pair.dialled.len(), 1);
}

#[test]
fn a_silent_connection_is_reported_and_replaced() {
    for kind in each(TYPES) {
        let (mut pair, consumer) = consuming(subscription(kind), []);
        pair.cluster.silence(pair.cluster.connections()[0]);
        assert_flows(&mut pair, consumer);
        assert_notice(&mut pair, consumer, "nothing was heard");
    }
}

#[test]
fn pongs_permits_and_acks_wait_out_a_full_socket() {
    let (mut pair, consumer) = consuming(shared().queue_size(4000), singles(0..5000));
    pair.hold_writes = true;
    assert_eq!(pair.consume(consumer, seconds(1)).len(), 4000);
    (0..100).for_each(|_| pair.send_raw(&command_frame(wire::Ping {})));
    pair.hold_writes = false;
    pair.flush();
    assert_eq!(
        (received!(pair, Pong).len(), received!(pair, Flow).len()),
        (1, 2)
    );
    assert_eq!(pair.consume(consumer, seconds(1)).len(), 1000);
    assert_drained(&mut pair, consumer);
}

#[test]
fn a_malformed_frame_closes_only_its_own_connection() {
    for bytes in each([
        &b"\xff\xff\xff\xff"[..],
        b"\0\0\0\0",
        b"\0\0\0\x05\0\0\0\x09x",
        b"\0\0\0\x06\0\0\0\x02\xff\xff",
    ]) {
        let mut pair = Pair::new(Model::with_brokers(2));
        let partitions = pair.cluster.set_partitions(TOPIC, 2);
        (0..2).for_each(|at| pair.cluster.move_topic(&partitions[at], at));
        let consumer = pair.subscribe(shared());
        pair.cluster.send_raw(
            pair.cluster.consumers(&partitions[1], NAME)[0].connection,
            bytes,
        );
        pair.flush();
        assert_eq!(
            states(&pair, consumer),
            [PartitionState::Receiving, PartitionState::Attaching]
        );
        let cause = pair.engine.status(consumer).partitions[1]
            .last_error
            .clone()
            .unwrap();
        assert_error(&cause, ErrorCode::Protocol, "broker-1:6650");
        assert_drained(&mut pair, consumer);
    }
}

#[test]
fn unknown_commands_and_strays_are_ignored() {
    let (mut pair, consumer) = consuming(shared(), []);
    pair.send_raw(b"\0\0\0\x06\0\0\0\x02\x08\x7f");
    pair.send_raw(&command_frame(wire::Success {
        request_id: 999,
        schema: None,
    }));
    pair.send_raw(&command_frame(wire::CloseConsumer {
        consumer_id: 999,
        ..Default::default()
    }));
    assert_flows(&mut pair, consumer);
    assert_eq!(pair.cluster.count(Request::Subscribe), 1);
}

#[test]
fn a_redirect_is_followed_with_its_authoritative_flag() {
    let mut pair = Pair::new(Model::with_brokers(3));
    pair.cluster.create_topic(TOPIC);
    pair.cluster.move_topic(TOPIC, 2);
    let consumer = pair.subscribe(shared());
    assert_eq!(
        Vec::from_iter(
            received!(pair, Lookup)
                .iter()
                .map(wire::Lookup::authoritative)
        ),
        [false, true]
    );
    assert_eq!(
        pair.engine.status(consumer).partitions[0]
            .broker
            .as_ref()
            .unwrap()
            .host(),
        "broker-2"
    );
}

#[test]
fn endless_redirects_are_capped_and_backed_off() {
    let mut pair = Pair::with_client(Model::default(), |config| config.max_redirects(3));
    pair.cluster
        .inject_times(Request::Lookup, Fault::Redirect, usize::MAX);
    assert_error(
        &pair.try_subscribe(shared()).unwrap_err(),
        ErrorCode::TooManyRedirects,
        "3 times",
    );
    assert!((8..=48).contains(&pair.cluster.count(Request::Lookup)));
}

#[test]
fn any_one_of_the_service_hosts_will_do() {
    for survivor in each(0..3) {
        let url = "pulsar://broker-0,broker-1:6650,broker-2";
        let mut pair = Pair::with_client(Model::with_brokers(3), |_| Config::new(url).unwrap());
        (1..3).for_each(|step| pair.cluster.stop_broker((survivor + step) % 3));
        let consumer = pair.subscribe(shared());
        pair.cluster.start_broker((survivor + 2) % 3);
        pair.cluster.stop_broker(survivor);
        assert_flows(&mut pair, consumer);
    }
}

#[test]
fn behind_a_proxy_only_the_proxy_is_dialled() {
    let mut pair = Pair::new(proxied());
    pair.cluster.create_topic(TOPIC);
    pair.cluster.move_topic(TOPIC, 1);
    let consumer = pair.subscribe(shared());
    pair.cluster.transfer(TOPIC, 0);
    assert_flows(&mut pair, consumer);
    assert_eq!(dialled(&pair), ["proxy:6650"; 3]);
    let targets = received!(pair, Connect)
        .into_iter()
        .filter_map(|connect| connect.proxy_to_broker_url);
    assert_eq!(Vec::from_iter(targets), ["broker-1:6650", "broker-0:6650"]);
}

#[test]
fn a_listener_picks_the_address() {
    let mut pair = Pair::with_client(Model::default(), |config| config.listener("external"));
    assert_error(
        &pair.try_subscribe(shared()).unwrap_err(),
        ErrorCode::BrokerUnavailable,
        "no listener external",
    );
    pair.cluster
        .advertise_listener(0, "external", "outside:30000");
    let consumer = pair.subscribe(shared());
    assert_flows(&mut pair, consumer);
    assert_eq!(dialled(&pair).last().unwrap(), "outside:30000");
}

#[test]
fn the_service_urls_scheme_is_kept() {
    for (url, port) in [("pulsar://broker-0", 6650), ("pulsar+ssl://broker-0", 6651)] {
        let mut pair = Pair::with_client(Model::default(), |_| Config::new(url).unwrap());
        pair.cluster.advertise_tls(0, "broker-0:6651");
        pair.subscribe(shared());
        assert_eq!(
            Vec::from_iter(pair.dialled.iter().map(|it| (it.port(), it.is_tls()))),
            [(port, port == 6651)]
        );
    }
    let mut pair = Pair::with_client(Model::default(), |_| {
        Config::new("pulsar+ssl://broker-0:6650").unwrap()
    });
    assert_error(
        &pair.try_subscribe(shared()).unwrap_err(),
        ErrorCode::WrongProtocol,
        "no pulsar+ssl:// address",
    );
}

#[test]
fn refused_or_missing_credentials_fail_at_once_and_stay_secret() {
    let mut pair = secured(Model::default(), "hunter2");
    let error = pair.try_subscribe(shared()).unwrap_err();
    assert_error(&error, ErrorCode::Authentication, "broker-0");
    assert!(!format!("{error:?} {:?} {:?}", pair.engine, pair.credentials).contains("hunter2"));
    pair.credentials = Err(Error::new(ErrorCode::Credentials, "the file is missing"));
    assert_error(
        &pair.try_subscribe(shared()).unwrap_err(),
        ErrorCode::Credentials,
        "the file is missing",
    );
    assert_eq!(pair.cluster.now(), seconds(0));
}

#[test]
fn a_challenge_in_the_handshake_reaches_the_provider() {
    let mut pair = secured(
        Model {
            challenge_on_connect: true,
            ..Model::default()
        },
        "first",
    );
    pair.subscribe(shared());
    assert_eq!(pair.challenges, [None, Some(b"prove it".to_vec())]);
}

#[test]
fn expired_credentials_are_refreshed_on_the_same_connection() {
    let mut pair = secured(Model::default(), "first");
    let consumer = pair.subscribe(shared());
    rotate_token(&mut pair);
    pair.cluster.expire_credentials();
    assert_flows(&mut pair, consumer);
    assert_eq!(
        (pair.dialled.len(), &pair.challenges[..]),
        (1, &[None, None][..])
    );
}

#[test]
fn a_refresh_of_credentials_without_data_has_empty_data() {
    let mut pair = Pair::with_client(Model::default(), |config| config.authenticate(true));
    pair.credentials = Ok(Credentials::new("tls", []));
    pair.subscribe(shared());
    pair.cluster.expire_credentials();
    pair.flush();
    assert_eq!(
        received!(pair, AuthResponse)[0]
            .response
            .as_ref()
            .unwrap()
            .auth_data,
        Some(vec![])
    );
}

#[test]
fn a_running_consumer_outlasts_credentials_that_are_refused_for_a_while() {
    let mut pair = secured(Model::default(), "first");
    let consumer = pair.subscribe(shared());
    pair.cluster.config_mut().tokens = Some(Vec::new());
    pair.cluster.expire_credentials();
    pair.wait(seconds(300));
    assert_notice(&mut pair, consumer, "AuthenticationError");
    rotate_token(&mut pair);
    assert_flows(&mut pair, consumer);
}

#[test]
fn a_lookup_refused_on_an_old_connection_is_tried_once_on_a_new_one() {
    let refusal = Fault::Fail(ServerError::AuthorizationError);
    for request in each([Request::Lookup, Request::PartitionMetadata]) {
        let mut pair = secured(proxied(), "first");
        pair.subscribe(shared());
        rotate_token(&mut pair);
        pair.cluster.inject(request, refusal);
        pair.subscribe(shared().name("second"));
        assert_eq!(
            received!(pair, Connect).last().unwrap().auth_data(),
            b"second"
        );
        let before = (pair.dialled.len(), pair.cluster.now());
        pair.cluster.inject_times(request, refusal, 1000);
        assert_eq!(
            pair.try_subscribe(shared().name("third"))
                .unwrap_err()
                .code(),
            ErrorCode::Authorization
        );
        assert!(pair.dialled.len() == before.0 + 1 && pair.cluster.now() < before.1 + seconds(1));
    }
}

#[test]
fn a_role_that_may_not_look_up_fails_at_once() {
    let mut pair = secured(Model::default(), "first");
    pair.cluster.inject_times(
        Request::Lookup,
        Fault::Fail(ServerError::AuthorizationError),
        1000,
    );
    assert_eq!(
        pair.try_subscribe(shared()).unwrap_err().code(),
        ErrorCode::Authorization
    );
    assert!(pair.cluster.now() < seconds(1));
}
