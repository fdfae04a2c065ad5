//! The settings that have no meaning here, by the reason.

use super::{Effect, Setting};

/// After a `=` stands the one value that says what this client does anyway.
macro_rules! by_reason {
    ($effect:ident; $($reason:tt: $($($name:literal)|+ $(= $usual:literal)?),+;)*) => {
        &[$($(Setting { names: &[$($name),+], meaning: $reason, effect: Effect::$effect(concat!($($usual)?)) },)+)*]
    };
}

const KEY_STORE: &str = "key stores are not read; convert them to PEM files";
const SOCKS: &str = "there is no SOCKS proxy support";
const SNI_PROXY: &str =
    "there is no SNI routing; for Pulsar's own proxy, give its URL as serviceUrl";
const RUSTLS: &str = "TLS is always by rustls";

pub(super) static REFUSED: &[Setting] = by_reason! {
    Refused;
    "it is a Java object; set authPlugin and authParams": "authentication";
    "it is a Java object; list several hosts in serviceUrl": "serviceUrlProvider";
    "only a proxy speaks for another role": "originalPrincipal";
    KEY_STORE: "useKeyStoreTls" = "false";
    RUSTLS: "sslFactoryPlugin" = "org.apache.pulsar.common.util.DefaultPulsarSslFactory";
    SNI_PROXY: "proxyServiceUrl";
    SOCKS: "socks5ProxyAddress";
    "it is a Java object; give private keys to a Keyring, or by --decrypt-key":
        "cryptoKeyReader" | "messageCrypto";
    "it is a Java object; payloads are delivered as they are": "payloadProcessor";
};

pub(super) static IGNORED: &[Setting] = by_reason! {
    Ignored;
    KEY_STORE:
        "tlsKeyStoreType" = "JKS", "tlsTrustStoreType" = "JKS", "tlsKeyStorePath", "tlsKeyStorePassword",
        "tlsTrustStorePath", "tlsTrustStorePassword";
    RUSTLS: "sslProvider", "sslFactoryPluginParams";
    "only forward-secret AEAD suites are offered": "tlsCiphers";
    "TLS 1.3 and 1.2 are offered": "tlsProtocols";
    "certificates are read for each connection": "autoCertRefreshSeconds";
    SNI_PROXY: "proxyProtocol";
    SOCKS: "socks5ProxyUsername", "socks5ProxyPassword";
    "names are resolved by the system":
        "dnsLookupBindAddress", "dnsLookupBindPort" = "0", "dnsServerAddresses";
    "a host that fails is followed by the next":
        "serviceUrlQuarantineInitDurationMs", "serviceUrlQuarantineMaxDurationMs";
    "lookups have operationTimeoutMs": "lookupTimeoutMs" = "-1";
    "lookups carry no properties": "lookupProperties";
    "each partition has at most one lookup under way": "concurrentLookupRequest", "maxLookupRequest";
    "a rejected request is repeated after a back-off": "maxNumberOfRejectedRequestPerConnection";
    "no HTTP lookups are made": "requestTimeoutMs", "readTimeoutMs";
    "one thread or task serves all of a client's sockets": "numIoThreads" = "1";
    "the application receives on threads of its own": "numListenerThreads";
    "there is one connection to each broker": "connectionsPerBroker" = "1";
    "an unused connection closes within two keep-alive intervals": "connectionMaxIdleSeconds";
    "TCP_NODELAY is always set": "useTcpNoDelay" = "true";
    "no thread spins": "enableBusyWait" = "false";
    "committed messages are delivered, but acks are in no transaction": "enableTransaction" = "false";
    "the system's clock is used": "clock";
    "the client logs through `tracing`, and counts in its status":
        "statsIntervalSeconds" = "0", "openTelemetry", "tracingEnabled" = "false";
    "it is a Java object; receive messages and notices from the consumer":
        "messageListener", "messageListenerExecutor", "decryptFailListener", "consumerEventListener";
    "each call for a batch takes its own limits": "batchReceivePolicy";
    "all topics of a consumer have the same settings": "topicConfigurations";
    "new partitions are always followed": "autoUpdatePartitions" = "true";
    "each start or seek says whether it includes its message": "resetIncludeHead";
    "an ack never waits, and closing waits for the broker to confirm all": "ackReceiptEnabled" = "false";
    "delays are not rounded by a setting": "negativeAckPrecisionBitCnt";
    "ack timeouts have no tick to set": "tickDurationMillis";
    "buffers are always pooled, and need no release": "poolMessages" = "true";
};
