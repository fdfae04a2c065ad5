//! Real brokers, each kept by a `scripts/pulsar serve` that removes it when this process lets go or dies.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Admin, Secrets, log_tail, loopback_listener, scratch_file, script};

/// The C++ client cuts chunks only at the broker's limit, so the shared brokers have a low one.
const SMALL_MESSAGES: (&str, &str) = ("maxMessageSize", "262144");

/// A standalone Pulsar on free loopback ports.
#[derive(Debug)]
pub struct Broker {
    keeper: Keeper,
    url: String,
    admin: Admin,
    max_message_size: usize,
    security: Option<(String, Secrets)>,
}

impl Broker {
    /// Shared. Has entry metadata, batch-index acks and transactions, and takes messages up to 256 KiB.
    pub fn full() -> &'static Self {
        static BROKER: LazyLock<Broker> =
            LazyLock::new(|| Broker::private(&[SMALL_MESSAGES, ("transactionCoordinatorEnabled", "true")]));
        &BROKER
    }

    /// Shared. Has no entry metadata and no batch-index acks, and takes messages up to 256 KiB.
    pub fn as_shipped() -> &'static Self {
        static BROKER: LazyLock<Broker> = LazyLock::new(|| {
            Broker::private(&[
                SMALL_MESSAGES,
                ("brokerEntryMetadataInterceptors", ""),
                ("exposingBrokerEntryMetadataToClientEnabled", "false"),
                ("acknowledgmentAtBatchIndexLevelEnabled", "false"),
            ])
        });
        &BROKER
    }

    /// Shared. Has a TLS port beside the plain one, wants a token or a client certificate on both, and checks
    /// for expired tokens every second. The role `admin` may do anything; others need [`Admin::grant`].
    pub fn secured() -> &'static Self {
        static BROKER: LazyLock<Broker> = LazyLock::new(|| {
            let secrets = Secrets::generate();
            let port = loopback_listener().local_addr().expect("a bound socket has an address").port();
            let mut settings = secrets.broker_settings();
            settings.push(("brokerServicePortTls", port.to_string()));
            let settings: Vec<_> = settings.iter().map(|(key, value)| (*key, value.as_str())).collect();
            let mut broker = Broker::private(&settings);
            broker.admin.token = Some(secrets.token("admin", None));
            broker.security = Some((format!("pulsar+ssl://127.0.0.1:{port}"), secrets));
            broker
        });
        &BROKER
    }

    /// A broker for one test, which may kill and restart it. Dropping it ends it and deletes its data.
    pub fn private(settings: &[(&str, &str)]) -> Self {
        let log = scratch_file("broker", "log");
        let mut command = script("pulsar", &log);
        command.arg("serve").arg("--log").arg(&log);
        for (key, value) in settings {
            command.arg("--set").arg(format!("{key}={value}"));
        }
        let mut child = command.spawn().expect("scripts/pulsar starts");
        let answers = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let mut keeper = Keeper { child, answers, log };
        let urls = keeper.answer();
        let url = |name: &str| urls[name].as_str().expect("the keeper names both URLs").to_owned();
        let limit = settings.iter().rfind(|(key, _)| *key == SMALL_MESSAGES.0);
        let max_message_size = limit.map_or(5 << 20, |(_, size)| size.parse().expect("a size is a number"));
        Self { keeper, url: url("url"), admin: Admin::new(url("web_url")), max_message_size, security: None }
    }

    /// The plain `pulsar://` URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The `pulsar+ssl://` URL of the secured broker.
    pub fn tls_url(&self) -> &str {
        &self.security.as_ref().expect("only the secured broker has TLS").0
    }

    /// The certificates and tokens of the secured broker.
    pub fn secrets(&self) -> &Secrets {
        &self.security.as_ref().expect("only the secured broker has secrets").1
    }

    /// The admin API, with the right to do anything.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// The size above which a message must be chunked.
    pub fn max_message_size(&self) -> usize {
        self.max_message_size
    }

    /// What the official clients need to connect, with the right to do anything.
    pub fn connection(&self) -> Value {
        match &self.admin.token {
            Some(token) => json!({"url": self.url, "token": token}),
            None => json!({"url": self.url}),
        }
    }

    /// Ends the broker as `kill -9` does.
    pub fn kill(&mut self) {
        self.keeper.order("kill");
    }

    /// Shuts the broker down if it runs, then starts it on the same ports and data.
    pub fn restart(&mut self) {
        self.keeper.order("restart");
    }
}

#[derive(Debug)]
struct Keeper {
    child: Child,
    answers: BufReader<ChildStdout>,
    log: PathBuf,
}

impl Keeper {
    fn order(&mut self, command: &str) {
        let orders = self.child.stdin.as_mut().expect("stdin is piped");
        writeln!(orders, "{command}").expect("the keeper is alive");
        self.answer();
    }

    fn answer(&mut self) -> Value {
        let mut line = String::new();
        self.answers.read_line(&mut line).expect("the keeper's answer can be read");
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("the broker failed; {}", log_tail(&self.log)))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Waiting closes stdin first, which is the order to remove the broker.
        let _ = self.child.wait();
    }
}
