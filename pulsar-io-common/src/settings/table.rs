//! Every field of Java's `ClientConfigurationData` and `ConsumerConfigurationData`, and what it does here.
//!
//! Settings are applied in the order of the table.

use std::time::Duration;

use pulsar_core::{
    Backoff, Config, DeadLetter, Error, OnUndecryptable, PatternMode, Start, Subscription, SubscriptionType,
};

use super::auth::{self, path, with_tls};
use super::value::{NEVER, Value};
use crate::options::ClientOptions;

pub(super) const SERVICE_URL: &str = "serviceUrl";
pub(super) const AUTH_PLUGIN: &str = "authPlugin";
pub(super) const AUTH_PARAMS: &str = "authParams";
pub(super) const TLS_CERTIFICATE: &str = "tlsCertificateFilePath";
pub(super) const TLS_KEY: &str = "tlsKeyFilePath";

const SECONDS: fn(u64) -> Duration = Duration::from_secs;
const MILLIS: fn(u64) -> Duration = Duration::from_millis;
const MICROS: fn(u64) -> Duration = Duration::from_micros;
const NANOS: fn(u64) -> Duration = Duration::from_nanos;

pub(super) struct Setting {
    pub names: &'static [&'static str],
    pub meaning: &'static str,
    pub effect: Effect,
}

type Apply<T> = fn(T, Value<'_>) -> Result<T, Error>;

pub(super) enum Effect {
    Config(Apply<Config>),
    Client(Apply<ClientOptions>),
    Consumer(Apply<Subscription>),
    /// Any value but this one draws a warning.
    Ignored(&'static str),
    /// Any value but this one is an error, since to pass over it would change whom we trust or what we get.
    Refused(&'static str),
}

impl Setting {
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = plain(name);
        TABLE.iter().find(|setting| setting.names.iter().any(|known| plain(known) == name))
    }

    /// The most similar name, and how many edits away it is.
    pub fn nearest(name: &str) -> Option<(&'static str, usize)> {
        let name = Some(plain(name)).filter(|name| name.len() < 100)?;
        let names = TABLE.iter().flat_map(|setting| setting.names);
        names.map(|known| (*known, strsim::osa_distance(&plain(known), &name))).min_by_key(|near| near.1)
    }
}

/// What is left of a name or a choice when spelling does not count.
pub(super) fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', '_', '.'], "")
}

macro_rules! table {
    ($($($name:tt)|+ : $meaning:expr => $effect:ident($argument:expr);)*) => {
        &[$(Setting { names: &[$($name),+], meaning: $meaning, effect: Effect::$effect($argument) }),*]
    };
}

const KEY_STORE: &str = "key stores are not read; convert them to PEM files";
const SOCKS: &str = "there is no SOCKS proxy support";
const SNI_PROXY: &str = "there is no SNI routing; for Pulsar's own proxy, give its URL as serviceUrl";
const RESOLVER: &str = "names are resolved by the system";
const LOOKUPS: &str = "each partition has at most one lookup under way";
const QUARANTINE: &str = "a host that fails is followed by the next";
const HTTP: &str = "no HTTP lookups are made";
const CALLBACK: &str = "it is a Java object; receive messages and notices from the consumer";
const TRACING: &str = "the client logs through `tracing`, and counts in its status";
const RUSTLS: &str = "TLS is always by rustls";

pub(super) static TABLE: &[Setting] = table! {
    SERVICE_URL | "brokerServiceUrl": "pulsar:// or pulsar+ssl://, with one or more hosts"
        => Config(|config, _| Ok(config));
    "listenerName": "the advertised listener to ask for"
        => Config(|config, value| Ok(config.listener(value.text())));
    "description": "text added to the client version that brokers show"
        => Config(|config, value| Ok(config.description(value.text())));
    "connectionTimeoutMs": "for a connection and its handshake (10000); 0 is none"
        => Config(|config, value| Ok(config.connect_timeout(value.period(MILLIS)?)));
    "operationTimeoutMs": "for a request, a first subscribe, a seek or a close (30000); 0 is none"
        => Config(|config, value| Ok(config.operation_timeout(value.period(MILLIS)?)));
    "keepAliveIntervalSeconds": "between pings (30); 0 is never"
        => Config(|config, value| Ok(config.keep_alive(value.period(SECONDS)?)));
    "initialBackoffIntervalNanos": "the first wait before attaching again (100 ms)"
        => Config(reconnect_backoff);
    "maxBackoffIntervalNanos": "the longest such wait (10 s)" => Config(reconnect_backoff);
    "maxLookupRedirects": "how often one lookup may be redirected (20)"
        => Config(|config, value| Ok(config.max_redirects(value.number()?)));
    "memoryLimitBytes": "the most that all receive queues may hold (128 MiB); 0 is no limit"
        => Config(|config, value| Ok(config.memory_limit(value.limit()?)));

    "useTls": "true insists on a pulsar+ssl:// URL" => Client(|options, value| match value.flag()? {
        true => with_tls(options, value, |tls| tls),
        false => Ok(options),
    });
    "tlsTrustCertsFilePath": "the authorities to trust, in place of the system's"
        => Client(|options, value| with_tls(options, value, |tls| tls.ca_file(path(value.text()))));
    TLS_CERTIFICATE: "the client's certificate chain" => Client(auth::certificate);
    TLS_KEY: "its private key, if that is not in the same file" => Client(auth::key);
    "tlsServerName": "the name to expect in every server's certificate; Java has no such setting"
        => Client(|options, value| with_tls(options, value, |tls| tls.server_name(value.text())));
    "tlsHostnameVerificationEnable" | "tlsEnableHostnameVerification":
        "whether the certificate must name the host (true, unlike in Java)"
        => Client(|options, value| match value.flag()? || !options.config.url().is_tls() {
            true => Ok(options),
            false => with_tls(options, value, |tls| tls.verify_host_name(false)),
        });
    "tlsAllowInsecureConnection": "true checks nothing of the server"
        => Client(|options, value| match value.flag()? {
            true => with_tls(options, value, |tls| tls.insecure(true)),
            false => Ok(options),
        });
    AUTH_PLUGIN | "authPluginClassName": "AuthenticationToken, …Tls, …Basic, …OAuth2 or …Disabled"
        => Client(auth::plugin);
    AUTH_PARAMS | "authParamMap": "the plug-in's parameters, as JSON or name:value,name:value"
        => Client(auth::parameters);

    "topicNames": "topics to add, with commas" => Consumer(|it, value| Ok(it.topics(value.list())));
    "topicsPattern": "a regular expression for topics to follow"
        => Consumer(|it, value| Ok(it.pattern(value.text())));
    "regexSubscriptionMode": "PersistentOnly, NonPersistentOnly or AllTopics"
        => Consumer(|it, value| Ok(it.pattern_mode(value.choice(&[
            ("PersistentOnly", PatternMode::Persistent),
            ("NonPersistentOnly", PatternMode::NonPersistent),
            ("AllTopics", PatternMode::All),
        ])?)));
    "patternAutoDiscoveryPeriod": "seconds between looks for new topics (60)" => Consumer(discovery_interval);
    "autoUpdatePartitionsIntervalSeconds": "the same for partitions; the shorter of the two holds for both"
        => Consumer(discovery_interval);
    "subscriptionName": "the subscription's name" => Consumer(|it, value| Ok(it.name(value.text())));
    "subscriptionType": "Exclusive, Shared, Failover or Key_Shared"
        => Consumer(|it, value| Ok(it.subscription_type(value.choice(&[
            ("Exclusive", SubscriptionType::Exclusive),
            ("Shared", SubscriptionType::Shared),
            ("Failover", SubscriptionType::Failover),
            ("Key_Shared", SubscriptionType::KeyShared),
        ])?)));
    "subscriptionMode": "Durable or NonDurable"
        => Consumer(|it, value| Ok(it.durable(value.choice(&[("Durable", true), ("NonDurable", false)])?)));
    "subscriptionInitialPosition": "Latest or Earliest"
        => Consumer(|it, value| Ok(it.start(value.choice(&[
            ("Latest", Start::Latest),
            ("Earliest", Start::Earliest),
        ])?)));
    "subscriptionProperties": "a map that the broker stores with a new subscription" => Consumer(|it, value| {
        Ok(value.fields()?.map.into_iter().fold(it, |it, (name, text)| it.subscription_property(name, text)))
    });
    "properties": "a map that the broker shows with the consumer" => Consumer(|it, value| {
        Ok(value.fields()?.map.into_iter().fold(it, |it, (name, text)| it.metadata(name, text)))
    });
    "consumerName": "the name that the broker shows"
        => Consumer(|it, value| Ok(it.consumer_name(value.text())));
    "priorityLevel": "the broker prefers a lower number (0)"
        => Consumer(|it, value| Ok(it.priority(value.number()?)));
    "readCompacted": "true reads the compacted view" => Consumer(|it, value| Ok(it.compacted(value.flag()?)));
    "replicateSubscriptionState": "whether geo-replication carries the position"
        => Consumer(|it, value| Ok(it.replicated(value.flag()?)));
    "keySharedPolicy": "allowOutOfOrderDelivery, and sticky ranges such as [[0, 32767]]"
        => Consumer(key_shared);
    "startPaused": "true asks for nothing until resumed"
        => Consumer(|it, value| Ok(it.paused(value.flag()?)));
    "receiverQueueSize": "messages fetched ahead, over all partitions (it sizes itself)"
        => Consumer(queue_size);
    "maxTotalReceiverQueueSizeAcrossPartitions": "caps receiverQueueSize" => Consumer(queue_size);
    "autoScaledReceiverQueueSizeEnabled":
        "true sets those two aside; false makes the queue 1000 unless they are set"
        => Consumer(queue_size);
    "acknowledgementsGroupTimeMicros": "how long acks may wait to be sent together (100 ms)"
        => Consumer(|it, value| Ok(it.ack_group_time(value.time(MICROS)?)));
    "maxAcknowledgmentGroupSize": "how many may wait (1000)"
        => Consumer(|it, value| Ok(it.ack_group_size(value.number()?)));
    "batchIndexAckEnabled": "whether the broker hears of partly acknowledged batches (true)"
        => Consumer(|it, value| Ok(it.batch_index_acks(value.flag()?)));
    "negativeAckRedeliveryDelayMicros": "how long a nacked message waits (60 s)"
        => Consumer(|it, value| Ok(it.nack_delay(value.time(MICROS)?)));
    "negativeAckRedeliveryBackoff": "in place of that: minDelayMs, maxDelayMs, multiplier"
        => Consumer(|it, value| Ok(it.nack_backoff(redelivery_backoff(value)?)));
    "ackTimeoutMillis": "fails a message that stays unsettled; 0, the default, is never"
        => Consumer(|it, value| {
            value.time(MILLIS).map(|timeout| if timeout.is_zero() { it } else { it.ack_timeout(timeout) })
        });
    "ackTimeoutRedeliveryBackoff": "the wait after that: minDelayMs, maxDelayMs, multiplier"
        => Consumer(|it, value| Ok(it.ack_timeout_backoff(redelivery_backoff(value)?)));
    "retryEnable": "true allows retry_later; with no deadLetterPolicy, 16 times" => Consumer(|it, value| {
        let (on, policy) = (value.flag()?, DeadLetter::max_deliveries(17));
        Ok(if on { it.retry(true).dead_letter(policy) } else { it.retry(false) })
    });
    "deadLetterPolicy": "maxRedeliverCount, deadLetterTopic, retryLetterTopic, initialSubscriptionName"
        => Consumer(dead_letter);
    "maxPendingChunkedMessage": "how many may be half received (100); 0 is no limit"
        => Consumer(|it, value| Ok(it.max_pending_chunked(value.limit()?)));
    "expireTimeOfIncompleteChunkedMessageMillis": "the wait for a message's next chunk (60000); 0 is for ever"
        => Consumer(|it, value| Ok(it.chunk_expiry(value.period(MILLIS)?)));
    "autoAckOldestChunkedMessageOnQueueFull": "true acknowledges, and so loses, evicted and expired chunks"
        => Consumer(|it, value| Ok(it.ack_evicted_chunks(value.flag()?)));
    "cryptoFailureAction": "FAIL, DISCARD or CONSUME"
        => Consumer(|it, value| Ok(it.on_undecryptable(value.choice(&[
            ("FAIL", OnUndecryptable::Fail),
            ("DISCARD", OnUndecryptable::Discard),
            ("CONSUME", OnUndecryptable::Deliver),
        ])?)));

    "authentication": "it is a Java object; set authPlugin and authParams" => Refused("");
    "serviceUrlProvider": "it is a Java object; list several hosts in serviceUrl" => Refused("");
    "originalPrincipal": "only a proxy speaks for another role" => Refused("");
    "useKeyStoreTls": KEY_STORE => Refused("false");
    "sslFactoryPlugin": RUSTLS => Refused("org.apache.pulsar.common.util.DefaultPulsarSslFactory");
    "proxyServiceUrl": SNI_PROXY => Refused("");
    "socks5ProxyAddress": SOCKS => Refused("");
    "cryptoKeyReader" | "messageCrypto":
        "it is a Java object; give private keys to a Keyring, or by --decrypt-key"
        => Refused("");
    "payloadProcessor": "it is a Java object; payloads are delivered as they are" => Refused("");

    "tlsKeyStoreType": KEY_STORE => Ignored("JKS");
    "tlsTrustStoreType": KEY_STORE => Ignored("JKS");
    "tlsKeyStorePath": KEY_STORE => Ignored("");
    "tlsKeyStorePassword": KEY_STORE => Ignored("");
    "tlsTrustStorePath": KEY_STORE => Ignored("");
    "tlsTrustStorePassword": KEY_STORE => Ignored("");
    "sslProvider": RUSTLS => Ignored("");
    "sslFactoryPluginParams": RUSTLS => Ignored("");
    "tlsCiphers": "only forward-secret AEAD suites are offered" => Ignored("");
    "tlsProtocols": "TLS 1.3 and 1.2 are offered" => Ignored("");
    "autoCertRefreshSeconds": "certificates are read for each connection" => Ignored("");
    "proxyProtocol": SNI_PROXY => Ignored("");
    "socks5ProxyUsername": SOCKS => Ignored("");
    "socks5ProxyPassword": SOCKS => Ignored("");
    "dnsLookupBindAddress": RESOLVER => Ignored("");
    "dnsLookupBindPort": RESOLVER => Ignored("0");
    "dnsServerAddresses": RESOLVER => Ignored("");
    "serviceUrlQuarantineInitDurationMs": QUARANTINE => Ignored("");
    "serviceUrlQuarantineMaxDurationMs": QUARANTINE => Ignored("");
    "lookupTimeoutMs": "lookups have operationTimeoutMs" => Ignored("-1");
    "lookupProperties": "lookups carry no properties" => Ignored("");
    "concurrentLookupRequest": LOOKUPS => Ignored("");
    "maxLookupRequest": LOOKUPS => Ignored("");
    "maxNumberOfRejectedRequestPerConnection": "a rejected request is repeated after a back-off"
        => Ignored("");
    "requestTimeoutMs": HTTP => Ignored("");
    "readTimeoutMs": HTTP => Ignored("");
    "numIoThreads": "one thread or task serves all of a client's sockets" => Ignored("1");
    "numListenerThreads": "the application receives on threads of its own" => Ignored("");
    "connectionsPerBroker": "there is one connection to each broker" => Ignored("1");
    "connectionMaxIdleSeconds": "an unused connection closes within two keep-alive intervals" => Ignored("");
    "useTcpNoDelay": "TCP_NODELAY is always set" => Ignored("true");
    "enableBusyWait": "no thread spins" => Ignored("false");
    "enableTransaction": "committed messages are delivered, but acks are in no transaction"
        => Ignored("false");
    "clock": "the system's clock is used" => Ignored("");
    "statsIntervalSeconds": TRACING => Ignored("0");
    "openTelemetry": TRACING => Ignored("");
    "tracingEnabled": TRACING => Ignored("false");
    "messageListener": CALLBACK => Ignored("");
    "messageListenerExecutor": CALLBACK => Ignored("");
    "decryptFailListener": CALLBACK => Ignored("");
    "consumerEventListener": CALLBACK => Ignored("");
    "batchReceivePolicy": "each call for a batch takes its own limits" => Ignored("");
    "topicConfigurations": "all topics of a consumer have the same settings" => Ignored("");
    "autoUpdatePartitions": "new partitions are always followed" => Ignored("true");
    "resetIncludeHead": "each start or seek says whether it includes its message" => Ignored("");
    "ackReceiptEnabled": "an ack never waits, and closing waits for the broker to confirm all"
        => Ignored("false");
    "negativeAckPrecisionBitCnt": "delays are not rounded by a setting" => Ignored("");
    "tickDurationMillis": "ack timeouts have no tick to set" => Ignored("");
    "poolMessages": "buffers are always pooled, and need no release" => Ignored("true");
};

fn reconnect_backoff(config: Config, value: Value<'_>) -> Result<Config, Error> {
    let first = value.beside("initialBackoffIntervalNanos", |first| first.time(NANOS))?;
    let max = value.beside("maxBackoffIntervalNanos", |max| max.time(NANOS))?.unwrap_or(SECONDS(10));
    // With no wait at all, a cluster that is down would be dialled without pause.
    let first = first.unwrap_or(MILLIS(100).min(max)).max(MILLIS(1));
    Ok(config.reconnect_backoff(Backoff::doubling(first, max)))
}

fn discovery_interval(subscription: Subscription, value: Value<'_>) -> Result<Subscription, Error> {
    let topics = value.beside("patternAutoDiscoveryPeriod", |period| period.period(SECONDS))?;
    let partitions = value.beside("autoUpdatePartitionsIntervalSeconds", |period| period.period(SECONDS))?;
    Ok(subscription.discovery_interval(topics.unwrap_or(NEVER).min(partitions.unwrap_or(NEVER))))
}

fn queue_size(subscription: Subscription, value: Value<'_>) -> Result<Subscription, Error> {
    let size = value.beside("receiverQueueSize", Value::number::<u32>)?;
    let cap = value.beside("maxTotalReceiverQueueSizeAcrossPartitions", Value::number::<u32>)?;
    if value.beside("autoScaledReceiverQueueSizeEnabled", Value::flag)? == Some(true) {
        return Ok(subscription);
    }
    // Java's 0 fetches one message at a time.
    Ok(subscription.queue_size(size.unwrap_or(1000).min(cap.unwrap_or(u32::MAX)).max(1)))
}

fn redelivery_backoff(value: Value<'_>) -> Result<Backoff, Error> {
    let fields = value.fields()?.only(&["minDelayMs", "maxDelayMs", "multiplier"])?;
    let delay = |name, usual| fields.parsed(name).map(|given| MILLIS(given.unwrap_or(usual)).min(NEVER));
    let backoff = Backoff::doubling(delay("minDelayMs", 10_000)?, delay("maxDelayMs", 600_000)?);
    Ok(backoff.factor(fields.parsed("multiplier")?.unwrap_or(2.0)))
}

fn key_shared(subscription: Subscription, value: Value<'_>) -> Result<Subscription, Error> {
    let fields = value.fields()?.only(&["keySharedMode", "allowOutOfOrderDelivery", "ranges"])?;
    let ranges = fields.ranges("ranges")?;
    if fields.text("keySharedMode").is_some_and(|mode| (plain(mode) == "sticky") == ranges.is_empty()) {
        return Err(value.fault("must have ranges if its keySharedMode is STICKY, and none otherwise"));
    }
    let subscription =
        subscription.allow_out_of_order(fields.parsed("allowOutOfOrderDelivery")?.unwrap_or(false));
    Ok(ranges.into_iter().fold(subscription, Subscription::hash_range))
}

fn dead_letter(mut subscription: Subscription, value: Value<'_>) -> Result<Subscription, Error> {
    let known = ["maxRedeliverCount", "deadLetterTopic", "retryLetterTopic", "initialSubscriptionName"];
    let fields = value.fields()?.only(&known)?;
    let mut policy =
        DeadLetter::max_deliveries(fields.required::<u32>("maxRedeliverCount")?.saturating_add(1));
    if let Some(topic) = fields.text("deadLetterTopic") {
        policy = policy.topic(topic);
    }
    if let Some(name) = fields.text("initialSubscriptionName") {
        policy = policy.subscription(name);
    }
    if let (Some(topic), Some(true)) =
        (fields.text("retryLetterTopic"), value.beside("retryEnable", Value::flag)?)
    {
        subscription = subscription.retry_topic(topic);
    }
    Ok(subscription.dead_letter(policy))
}
