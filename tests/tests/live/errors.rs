//! Each ordinary mistake ends in one line that names its cause.

use std::net::{TcpListener, TcpStream};

use pulsar_tests::live::{Broker, JavaConsumer, Outcome, Pulsarcat, topic};
use serde_json::json;

/// What is wrong in the arguments themselves may count as wrong usage.
const FAILED_OR_USAGE: &[i32] = &[1, 2];
const FAILED: &[i32] = &[1];

fn consume(url: &str, topic: &str) -> Outcome {
    Pulsarcat::new("consume", url)
        .args([topic, "-s", "taken", "--timeout", "3s"])
        .run()
}

/// Each item of `causes` must be in the line, in one of its spellings between bars.
#[track_caller]
fn assert_one_line(outcome: Outcome, statuses: &[i32], causes: &[&str]) {
    assert!(
        outcome
            .status
            .is_some_and(|status| statuses.contains(&status)),
        "{outcome:?}"
    );
    assert!(outcome.stdout.is_empty(), "{outcome:?}");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
    assert!(outcome.stderr.starts_with("error["), "{outcome:?}");
    let line = outcome.stderr.to_lowercase();
    for cause in causes {
        assert!(
            cause.split('|').any(|words| line.contains(words)),
            "no {cause:?} in {outcome:?}"
        );
    }
}

#[test]
fn a_url_of_another_scheme() {
    let broker = Broker::full();
    for url in [
        broker.url().replace("pulsar", "kafka"),
        broker.admin().url().to_owned(),
    ] {
        assert_one_line(
            consume(&url, &topic("unused")),
            FAILED_OR_USAGE,
            &["pulsar://"],
        );
    }
}

#[test]
fn a_url_with_a_bad_port() {
    let url = format!("{}x", Broker::full().url());
    assert_one_line(consume(&url, &topic("unused")), FAILED_OR_USAGE, &["port"]);
}

#[test]
fn a_closed_port() {
    // The near end of a connection is a port that is ours and on which nothing listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let held = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let address = held.local_addr().unwrap().to_string();
    assert_one_line(
        consume(&format!("pulsar://{address}"), "unused"),
        FAILED,
        &["refused", &address],
    );
}

#[test]
fn an_http_port() {
    let url = Broker::full().admin().url().replace("http", "pulsar");
    assert_one_line(
        consume(&url, &topic("unused")),
        FAILED,
        &["http", "pulsar://"],
    );
}

#[test]
fn a_bad_topic_name() {
    for name in ["tenant/orders", "durable://public/default/orders"] {
        assert_one_line(
            consume(Broker::full().url(), name),
            FAILED_OR_USAGE,
            &["topic", name],
        );
    }
}

#[test]
fn a_missing_topic_which_stays_missing() {
    let (broker, topic) = (Broker::full(), topic("missing"));
    let causes = [topic.as_str(), "not exist|not found|no such"];
    assert_one_line(consume(broker.url(), &topic), FAILED, &causes);
    assert_one_line(
        Pulsarcat::new("read", broker.url()).args([&topic]).run(),
        FAILED,
        &causes,
    );
    assert_eq!(broker.admin().topics(&topic), [""; 0]);
}

#[test]
fn a_busy_exclusive_subscription() {
    let (broker, topic) = (Broker::full(), topic("contested"));
    let _holder = JavaConsumer::subscribe(broker, &[&topic], json!({"subscription": "taken"}));
    assert_one_line(
        consume(broker.url(), &topic),
        FAILED,
        &["taken", "busy|already|another consumer"],
    );
}
