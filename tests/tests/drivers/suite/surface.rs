//! What the public types promise beyond their methods. Most of it is checked by compiling, for each driver.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use super::api::schema;
use super::*;

macro_rules! assert_all {
    ($bound:path: $($type:ty),* $(,)?) => {
        const _: () = {
            const fn holds<T: $bound>() {}
            $(holds::<$type>();)*
        };
    };
}

trait Shareable: Send + Sync + Unpin + Debug + 'static {}
impl<T: Send + Sync + Unpin + Debug + 'static> Shareable for T {}

trait Handle: Shareable + Clone {}
impl<T: Shareable + Clone> Handle for T {}

trait Key: Handle + Eq + Hash {}
impl<T: Handle + Eq + Hash> Key for T {}

assert_all!(Handle:
    api::AckToken, api::Acker, api::Backoff, api::BasicAuth, api::BatchPolicy, api::BrokerView, api::Client,
    api::ClientOptions, api::Config, api::Consumer, api::Counters, api::Credentials, api::Damage, api::DeadLetter,
    api::EncryptionContext, api::Error, api::Failure, api::Message, api::MessageBuilder, api::Notice,
    api::ParseError, api::PartitionStatus, api::ServiceUrl, api::Start, api::Status, api::Stopper,
    api::Subscription, api::Template, api::Token, api::Until, api::WrappedKey,
    schema::Decoded<schema::Value>, schema::Decoder, schema::Error, schema::Limits, schema::ReaderSchema,
    pulsar_core::Assignment, pulsar_core::JobPolicy,
);
assert_all!(Key:
    api::AckMode, api::BrokerAddress, api::Compression, api::ErrorClass, api::ErrorCode, api::MessageId,
    api::OnDamage, api::OnUndecryptable, api::PartitionState, api::PatternMode, api::SchemaInfo, api::SchemaKind,
    api::SubscriptionType, api::TopicName, schema::ErrorKind, schema::Format,
    pulsar_core::ConnectionId, pulsar_core::ConsumerId, pulsar_core::ConsumerState, pulsar_core::JobNumber,
    pulsar_core::OperationId, pulsar_core::Time, pulsar_core::Verdict,
);
assert_all!(Shareable:
    api::Job, pulsar_core::Action, pulsar_core::Batcher, pulsar_core::Dispatcher, pulsar_core::Engine,
    pulsar_core::Entry, pulsar_core::Event, pulsar_core::Opened, pulsar_core::Opener, pulsar_core::Outcome,
    pulsar_core::ReadBuffer, pulsar_core::Report, pulsar_core::Step,
);
assert_all!(Send: api::Handler);
assert_all!(std::error::Error: api::Error, api::ParseError, schema::Error);
assert_all!(api::Authenticator: Box<dyn api::Authenticator>, Arc<dyn api::Authenticator>);
assert_all!(api::Decryptor: Box<dyn api::Decryptor>, Arc<dyn api::Decryptor>);

#[test]
fn debug_shows_neither_credentials_nor_payloads() {
    const SECRET: &str = "hunter2";
    let rig = Rig::with(0..0);
    for publication in [
        Publication::single(SECRET).damage(model::Damage::Checksum),
        Publication::single(SECRET),
    ] {
        rig.server
            .cluster()
            .publish("t", publication.codec(model::Codec::Lz4));
    }
    let options = api::ClientOptions::new(rig.config()).authenticator(api::Token::new(SECRET));
    let client = connect(options.clone());
    let mut consumer = client.subscribe(subscription().topic("t")).done().unwrap();
    let error = consumer.recv_timeout(PATIENCE).done().unwrap_err();
    let (damage, message) = (error.damage().unwrap(), next(&mut consumer));
    let basic = api::BasicAuth::new("ada", SECRET).unwrap();
    let shown = format!(
        "{:?}",
        (
            &options,
            &client,
            &consumer,
            consumer.acker(),
            &error,
            damage,
            message,
            basic
        )
    );
    let as_numbers = format!("{:?}", SECRET.as_bytes());
    assert!(
        !shown.contains(SECRET) && !shown.contains(as_numbers.trim_matches(['[', ']'])),
        "{shown}"
    );
}

#[test]
fn a_parse_error_converts_with_its_code() {
    let code = |cause: api::ParseError| api::Error::from(cause).code().as_str();
    assert_eq!(
        code("http://a".parse::<api::ServiceUrl>().unwrap_err()),
        "invalid_url"
    );
    assert_eq!(
        code("a/b".parse::<api::TopicName>().unwrap_err()),
        "invalid_topic"
    );
    assert_eq!(
        code("x".parse::<api::MessageId>().unwrap_err()),
        "invalid_message_id"
    );
}

#[test]
fn a_closed_consumer_keeps_its_final_counters() {
    let rig = Rig::with(0..3);
    let mut consumer =
        rig.subscribe(subscription().dead_letter(api::DeadLetter::max_deliveries(9)));
    let [first, second, _] = [(); 3].map(|()| next(&mut consumer));
    consumer.ack(&first);
    consumer.dead_letter(&second).unwrap();
    consumer.close().done().unwrap();
    let status = consumer.status();
    assert_eq!(
        (
            status.counters.messages,
            status.counters.dead_letters,
            rig.unacked()
        ),
        (3, 1, 1)
    );
    let partition = &status.partitions[0];
    assert_eq!(
        (partition.state, partition.counters),
        (api::PartitionState::Closed, status.counters)
    );
    assert_eq!((status.subscription.as_str(), status.memory), ("s", 0));
}
