//! TLS and authentication.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pulsar_tests::live::{
    Broker, Client, Outcome, PATIENCE, Pulsarcat, Running, Secrets, eventually, numbered,
    scratch_file, topic,
};
use serde_json::json;

use crate::support::{numbers, write_numbers};

/// A topic of the secured broker with the numbers 0 to 2, which the role `clerk` may consume.
pub fn filled_topic() -> String {
    let (broker, topic) = (Broker::secured(), topic("secured"));
    broker.admin().grant("clerk", &["consume"]);
    write_numbers(Client::Java, broker, &topic, 3, 2);
    topic
}

pub fn path(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn file_with(content: &str) -> PathBuf {
    let file = scratch_file("given", "txt");
    fs::write(&file, content).unwrap();
    file
}

/// Its timeout is longer than the rig's patience, so an error that is retried fails the test.
pub fn read(url: &str, topic: &str, arguments: &[&str]) -> Pulsarcat {
    Pulsarcat::new("read", url)
        .args([topic, "-o", "json", "--timeout", "10m"])
        .args(arguments)
}

pub fn read_with_tls(topic: &str, arguments: &[&str]) -> Pulsarcat {
    let broker = Broker::secured();
    read(broker.tls_url(), topic, arguments).args(["--tls-ca", path(broker.secrets().ca_file())])
}

/// Of a token or a PEM file, no long part may show.
#[track_caller]
pub fn assert_hidden(outcome: &Outcome, secret: &str) {
    let shown = format!(
        "{}{}",
        String::from_utf8_lossy(&outcome.stdout),
        outcome.stderr
    );
    for part in secret
        .split(['.', '\n'])
        .filter(|part| part.len() > 8 && !part.starts_with("--"))
    {
        assert!(!shown.contains(part), "{part} shows in {outcome:?}");
    }
}

#[track_caller]
pub fn assert_reads(command: Pulsarcat, secret: &str) {
    let outcome = command.args(["-vvv"]).run();
    assert_eq!(numbers(&outcome.json()), [0, 1, 2]);
    assert!(outcome.stderr.contains("connected"), "{outcome:?}");
    assert_hidden(&outcome, secret);
}

#[track_caller]
pub fn assert_refused(command: impl Fn() -> Pulsarcat, code: &str, cause: &str, secret: &str) {
    let outcome = command().run();
    assert_eq!(
        (outcome.status, outcome.stderr.lines().count()),
        (Some(1), 1),
        "{outcome:?}"
    );
    assert!(
        outcome.stderr.starts_with(&format!("error[{code}]")) && outcome.stderr.contains(cause),
        "{outcome:?}"
    );
    assert_hidden(&command().args(["-vvv"]).run(), secret);
}

/// Follows a topic from [`filled_topic`] on the subscription `lasting`.
pub fn follow(topic: &str, arguments: &[&str]) -> Running {
    let command = Pulsarcat::new("consume", Broker::secured().tls_url())
        .args([
            topic, "-s", "lasting", "--from", "earliest", "-o", "json", "-n", "4", "--stats",
            "-vvv",
        ])
        .args(["--tls-ca", path(Broker::secured().secrets().ca_file())]);
    let running = command.args(arguments).spawn();
    assert_eq!(numbers(&[(); 3].map(|()| running.next_json())), [0, 1, 2]);
    running
}

/// One more message reaches what [`follow`] started, and no connection has closed.
#[track_caller]
pub fn assert_still_attached(running: Running, topic: &str) -> Outcome {
    Client::Java.produce(
        Broker::secured(),
        topic,
        json!({"messages": numbered(3..4)}),
    );
    let outcome = running.wait();
    assert_eq!(numbers(&outcome.json()), [3]);
    assert!(outcome.stderr.contains("reconnects=0"), "{outcome:?}");
    assert!(!outcome.stderr.contains("connection closed"), "{outcome:?}");
    outcome
}

#[test]
fn a_token_opens_the_broker_from_wherever_it_is_given() {
    let (broker, topic) = (Broker::secured(), filled_topic());
    let token = broker.secrets().token("clerk", None);
    let file = file_with(&format!("{token}\n"));
    let plugin = "authPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken";
    let conf = file_with(&format!("{plugin}\nauthParams=file://{}\n", path(&file)));
    for command in [
        read(broker.url(), &topic, &["--token", &token]),
        read(
            broker.tls_url(),
            &topic,
            &["--token", &token, "--tls-insecure"],
        ),
        read(broker.tls_url(), &topic, &["--token", &token])
            .env("SSL_CERT_FILE", broker.secrets().ca_file()),
        read_with_tls(&topic, &[]).env("PULSAR_TOKEN", &token),
        read_with_tls(
            &topic,
            &[
                "--token-file",
                path(&file),
                "--tls-server-name",
                "localhost",
            ],
        ),
        read_with_tls(
            &topic,
            &["-X", plugin, "-X", &format!("authParams=token:{token}")],
        ),
        read_with_tls(&topic, &["--config", path(&conf)]),
    ] {
        assert_reads(command, &token);
    }
}

#[test]
fn a_client_certificate_or_a_password_does_too() {
    let topic = filled_topic();
    let (certificate, key) = Broker::secured().secrets().certificate("clerk", &[]);
    let (certificate, key, secret) = (
        path(&certificate),
        path(&key),
        fs::read_to_string(&key).unwrap(),
    );
    assert_reads(
        read_with_tls(&topic, &["--tls-cert", certificate, "--tls-key", key]),
        &secret,
    );
    let (user, password) = Secrets::BASIC_USER;
    for (plugin, parameters, secret) in [
        (
            "Tls",
            format!("tlsCertFile:{certificate},tlsKeyFile:{key}"),
            secret.as_str(),
        ),
        (
            "Tls",
            json!({"tlsCertFile": certificate, "tlsKeyFile": key}).to_string(),
            &secret,
        ),
        (
            "Basic",
            format!("userId:{user},password:{password}"),
            password,
        ),
        (
            "Basic",
            json!({"userId": user, "password": password}).to_string(),
            password,
        ),
    ] {
        let conf = file_with(&format!(
            "authPlugin=Authentication{plugin}\nauthParams={parameters}"
        ));
        assert_reads(read_with_tls(&topic, &["--config", path(&conf)]), secret);
    }
}

#[tokio::test]
async fn large_messages_cross_tls_whole_on_both_drivers() {
    use pulsar_io_tokio::{ClientOptions, Config, Subscription, Tls, Token};

    let (broker, topic) = (Broker::secured(), topic("large"));
    let values = [1, 16_384, 3_000_000, 5, 131_073].map(|size| "x".repeat(size));
    let messages = values.each_ref().map(|value| json!({"value": value}));
    Client::Java.produce(broker, &topic, json!({"messages": messages}));
    let lines = read_with_tls(&topic, &["--token", &broker.secrets().token("admin", None)])
        .run()
        .json();
    assert!(
        lines
            .iter()
            .map(|line| line["value"].as_str().unwrap())
            .eq(&values)
    );

    let options = ClientOptions::new(Config::new(broker.tls_url()).unwrap())
        .tls(Tls::new().ca_pem(fs::read(broker.secrets().ca_file()).unwrap()))
        .authenticator(Token::callback(|| {
            Ok(broker.secrets().token("admin", None))
        }));
    let client = pulsar_io_tokio::Client::connect(options).unwrap();
    let mut reader = client
        .subscribe(Subscription::reader().topic(&topic))
        .await
        .unwrap();
    for value in &values {
        assert!(
            reader
                .recv_timeout(PATIENCE)
                .await
                .unwrap()
                .unwrap()
                .payload()
                == value.as_bytes()
        );
    }
}

#[test]
fn an_expired_token_is_replaced_from_its_file_on_the_same_connection() {
    let (broker, topic) = (Broker::secured(), filled_topic());
    let [brief, lasting] =
        [Some(Duration::from_secs(8)), None].map(|life| broker.secrets().token("clerk", life));
    let file = file_with(&brief);
    let running = follow(&topic, &["--token-file", path(&file)]);
    fs::write(&file, &lasting).unwrap();
    let is_refused = || {
        read_with_tls(&topic, &["--token", &brief])
            .run()
            .stderr
            .contains("[authentication]")
    };
    eventually("whether the first token has expired", true, is_refused);
    // The broker challenges at one check, and would hang up at the next.
    std::thread::sleep(Duration::from_secs(3));
    let outcome = assert_still_attached(running, &topic);
    [brief, lasting]
        .iter()
        .for_each(|token| assert_hidden(&outcome, token));
}

#[test]
fn each_mistake_with_tls_names_its_cause() {
    let (broker, topic, strangers) = (Broker::secured(), filled_topic(), Secrets::generate());
    let token = broker.secrets().token("clerk", None);
    let as_tls = |url: &str| {
        url.replace("pulsar:", "pulsar+ssl:")
            .replace("http:", "pulsar+ssl:")
    };
    let (ours, theirs) = (path(broker.secrets().ca_file()), path(strangers.ca_file()));
    let [(certificate, _), (foreign_certificate, foreign_key)] =
        [broker.secrets(), &strangers].map(|secrets| secrets.certificate("clerk", &[]));
    let with_foreign_key = |chain| {
        [
            "--tls-ca",
            ours,
            "--tls-cert",
            chain,
            "--tls-key",
            path(&foreign_key),
        ]
    };
    let cases: [(&str, &[&str], _, _); 7] = [
        (broker.tls_url(), &["--tls-ca", theirs], "tls", "unknown CA"),
        (
            broker.tls_url(),
            &["--tls-ca", ours, "--tls-server-name", "other"],
            "tls",
            "names localhost, 127.0.0.1",
        ),
        (
            broker.tls_url(),
            &with_foreign_key(path(&certificate)),
            "tls",
            "does not belong to",
        ),
        (
            broker.tls_url(),
            &with_foreign_key(path(&foreign_certificate)),
            "tls",
            "does not accept the client cert",
        ),
        (
            &as_tls(broker.url()),
            &["--tls-ca", ours],
            "wrong_protocol",
            "plain port",
        ),
        (
            &as_tls(broker.admin().url()),
            &["--tls-ca", ours],
            "wrong_protocol",
            "does not speak TLS",
        ),
        (
            &broker.tls_url().replace("+ssl", ""),
            &[],
            "wrong_protocol",
            "pulsar+ssl://",
        ),
    ];
    for (url, arguments, code, cause) in cases {
        assert_refused(
            || read(url, &topic, arguments).args(["--token", &token]),
            code,
            cause,
            &token,
        );
    }
}

#[test]
fn each_mistake_with_credentials_names_its_cause() {
    let (secrets, topic) = (Broker::secured().secrets(), filled_topic());
    for (token, code, cause) in [
        (
            Secrets::generate().token("clerk", None),
            "authentication",
            "Authentication",
        ),
        (
            secrets.token("clerk", Some(Duration::ZERO)),
            "authentication",
            "Authentication",
        ),
        (
            "not-a-token-at-all".into(),
            "authentication",
            "Authentication",
        ),
        (
            secrets.token("stranger", None),
            "authorization",
            "not authorized",
        ),
    ] {
        assert_refused(
            || read_with_tls(&topic, &["--token", &token]),
            code,
            cause,
            &token,
        );
    }
    assert_refused(
        || read_with_tls(&topic, &[]),
        "authentication",
        "Authentication",
        "",
    );
    let basic = [
        "-X",
        "authPlugin=AuthenticationBasic",
        "-X",
        "authParams=userId:clerk,password:wrong-password",
    ];
    assert_refused(
        || read_with_tls(&topic, &basic),
        "authentication",
        "Authentication",
        "wrong-password",
    );
}
