//! The proxy and advertised listeners.

use pulsar_testkit::wire::Command;
use pulsar_testkit::{Config, Publication, Server};

use crate::support::{read, serve};

#[test]
fn each_broker_is_reached_through_the_proxy_with_the_credentials() {
    let config = Config {
        proxy: Some(String::new()),
        tokens: Some(vec![b"t".into()]),
        ..Config::with_brokers(2)
    };
    let server = Server::start(config).unwrap();
    let partitions = server.cluster().set_partitions("orders", 2);
    for (broker, partition) in partitions.iter().enumerate() {
        server.cluster().move_topic(partition, broker);
        server
            .cluster()
            .publish(partition, Publication::single("hello"));
    }
    assert_eq!(
        read(server.url(), &["--token", "t"]).stdout,
        "hello\nhello\n"
    );
    let mut cluster = server.cluster();
    let targets = cluster
        .commands()
        .iter()
        .filter_map(|received| match &received.command {
            Command::Connect(connect) => connect.proxy_to_broker_url.clone(),
            _ => None,
        });
    let (mut targets, mut brokers) = (
        targets.collect::<Vec<_>>(),
        cluster.config_mut().brokers.clone(),
    );
    targets.sort();
    brokers.sort();
    assert_eq!(targets, brokers);
}

#[test]
fn a_listener_leads_to_the_address_advertised_for_it() {
    let server = serve(Config::default());
    let outside = server.url().replace("pulsar://127.0.0.1", "localhost");
    server.cluster().advertise_listener(0, "outside", &outside);
    for choice in [["--listener", "outside"], ["-X", "listenerName=outside"]] {
        let outcome = read(server.url(), &[choice[0], choice[1], "-vv"]);
        assert!(
            outcome.stdout == "hello\n" && outcome.stderr.contains(&outside),
            "{outcome:?}"
        );
    }
    let outcome = read(server.url(), &["--listener", "inside", "--timeout", "2s"]);
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("no listener inside"),
        "{outcome:?}"
    );
}
