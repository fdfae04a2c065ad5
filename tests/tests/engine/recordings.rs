//! What a real broker sent for the official producers, against what Java's consumer made of it.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use proptest::prelude::*;
use proptest::sample::Index;
use pulsar_core::{Compression, MessageId, OnUndecryptable};
use pulsar_tests::fixtures::Fixture;
use pulsar_tests::pair::Feed;
use serde_json::{Value, json};

use crate::support::*;

fn fixtures(encrypted: bool) -> Vec<Fixture> {
    Fixture::all()
        .into_iter()
        .filter(|fixture| fixture.name.contains("encrypted") == encrypted)
        .collect()
}

/// The items of a recording that arrives in pieces.
fn replay(
    fixture: &Fixture,
    subscription: Subscription,
    cuts: &[Index],
) -> Vec<Result<Message, Error>> {
    let mut feed = Feed::new(subscription, &fixture.name);
    let bytes = feed.readdress(&fixture.frames);
    let mut ends: Vec<usize> = cuts
        .iter()
        .map(|cut| cut.index(bytes.len()))
        .chain([bytes.len()])
        .collect();
    ends.sort_unstable();
    let (mut items, mut start) = (Vec::new(), 0);
    for end in ends {
        feed.push(&bytes[std::mem::replace(&mut start, end)..end]);
        items.extend(std::iter::from_fn(|| feed.poll()));
    }
    items
}

fn messages(fixture: &Fixture, cuts: &[Index]) -> Vec<Message> {
    let subscription = Subscription::shared(NAME).on_undecryptable(OnUndecryptable::Deliver);
    replay(fixture, subscription, cuts)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn line(message: &Message) -> Value {
    let base64 = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    let properties: std::collections::BTreeMap<_, _> = message.properties().collect();
    assert!(
        properties
            .iter()
            .all(|(name, value)| message.property(name) == Some(value))
    );
    let mut line = json!({
        "topic": message.topic().as_str(),
        "partition": message.id().partition(),
        "id": message.id().to_string(),
        "key": message.key().filter(|_| !message.key_is_base64()),
        "key_base64": message.key_bytes().filter(|_| message.key_is_base64()).as_deref().map(base64),
        "ordering_key_base64": message.ordering_key().map(base64),
        "properties": properties,
        "publish_time": message.publish_time(),
        "event_time": message.event_time(),
        "broker_publish_time": message.broker_publish_time(),
        "deliver_at_time": message.deliver_at_time(),
        "index": message.index(),
        "sequence_id": message.sequence_id(),
        "redelivery_count": message.redelivery_count(),
        "size": message.size(),
        "schema_version": message.schema_version().map(|bytes| u64::from_be_bytes(bytes.try_into().unwrap())),
        "producer_name": message.producer_name(),
        "replicated_from": message.replicated_from(),
        "schema_id_base64": message.schema_id().map(base64),
    });
    line.as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    match message.value().map(str::from_utf8).transpose() {
        Ok(text) => line["value"] = json!(text),
        Err(_) => line["value_base64"] = json!(base64(message.payload())),
    }
    line
}

fn lines(messages: &[Message]) -> Vec<Value> {
    messages.iter().map(line).collect()
}

#[test]
fn every_field_is_what_javas_consumer_saw() {
    let fixtures = fixtures(false);
    assert!(fixtures.len() >= 40);
    for fixture in fixtures {
        let ours = lines(&messages(&fixture, &[]));
        ours.iter()
            .zip(&fixture.lines)
            .for_each(|(ours, javas)| assert_eq!(ours, javas));
        assert_eq!(ours.len(), fixture.lines.len(), "{}", fixture.name);
    }
}

#[test]
fn a_detached_message_has_the_same_fields_in_memory_of_its_own() {
    for fixture in Fixture::all() {
        for message in messages(&fixture, &[]) {
            let copy = message.detach();
            assert_eq!(line(&copy), line(&message));
            assert_eq!(line(&copy.detach()), line(&message));
            assert_eq!(
                (copy.ack_token(), copy.encryption()),
                (message.ack_token(), message.encryption())
            );
            assert!(message.size() == 0 || copy.payload().as_ptr() != message.payload().as_ptr());
        }
    }
}

#[test]
fn an_encrypted_entry_is_an_error_that_names_its_key() {
    for fixture in fixtures(true) {
        let key = fixture.name.rsplit('-').next().unwrap();
        let items = replay(&fixture, Subscription::shared(NAME), &[]);
        let errors: Vec<Error> = items.into_iter().map(Result::unwrap_err).collect();
        errors
            .iter()
            .for_each(|error| assert_error(error, ErrorCode::Decryption, &format!("[{key:?}]")));
        let entries: usize = errors
            .iter()
            .map(|error| error.damage().unwrap().raw().len())
            .sum();
        assert_eq!(entries, fixture.frames.len(), "{}", fixture.name);
    }
}

#[test]
fn ciphertext_is_delivered_on_request_with_all_that_decrypting_it_takes() {
    for fixture in fixtures(true) {
        let mut javas = fixture.lines.iter();
        for message in messages(&fixture, &[]) {
            let context = message.encryption().unwrap();
            let java = javas
                .nth(context.batch_size.unwrap_or(1) as usize - 1)
                .unwrap();
            let names: Vec<&str> = context.keys.iter().map(|key| key.name.as_str()).collect();
            assert_eq!(json!(names), java["encryption"]["keys"]);
            assert_eq!(json!(message.publish_time()), java["publish_time"]);
            assert!(!context.decrypted && !context.keys[0].wrapped.is_empty());
            assert_eq!(
                (context.iv.len(), context.encrypted_size),
                (12, message.size())
            );
            assert_eq!(context.compression, Some(Compression::Lz4));
            assert_eq!(
                context.chunks.is_empty(),
                message.id().first_chunk().is_none()
            );
            if context.batch_size.is_none() {
                assert_eq!(json!([message.id().to_string()]), json!([java["id"]]));
                assert_eq!(json!(context.uncompressed_size), java["size"]);
            }
        }
        assert_eq!(javas.next(), None, "{}", fixture.name);
    }
}

#[test]
fn javas_ids_are_read_and_written_in_both_forms() {
    for java in each(Fixture::ids()) {
        let (text, hex) = (
            java["text"].as_str().unwrap(),
            java["hex"].as_str().unwrap(),
        );
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        let id = MessageId::from_bytes(&bytes).unwrap();
        assert_eq!(id.to_string(), text);
        assert_eq!(text.parse::<MessageId>().unwrap(), id);
        // Outside a batch Java writes a batch size of 0, which is also what an absent one reads as.
        let fields = |bytes: &[u8]| {
            let id = <wire::MessageIdData as prost::Message>::decode(bytes).unwrap();
            let plain = |id| wire::MessageIdData {
                batch_size: None,
                first_chunk_message_id: None,
                ..id
            };
            (
                id.batch_size(),
                id.first_chunk_message_id.clone().map(|first| plain(*first)),
                plain(id),
            )
        };
        assert_eq!(fields(&id.to_bytes()), fields(&bytes));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_of_a_stream_gives_the_same_messages(
        which in any::<Index>(),
        cuts in prop::collection::vec(any::<Index>(), 1..200),
    ) {
        static PLAIN: std::sync::LazyLock<Vec<Fixture>> = std::sync::LazyLock::new(|| fixtures(false));
        let fixture = which.get(&PLAIN);
        prop_assert_eq!(&lines(&messages(fixture, &cuts)), &fixture.lines);
    }
}
