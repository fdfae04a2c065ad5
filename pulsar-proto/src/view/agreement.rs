//! Checks that the views read bytes as prost does, for property tests and fuzz targets. Each panics
//! on a difference.

use prost::Message as _;

use super::batch::any_record;
use super::{Chunk, Deliver, Malformed, Metadata, Properties, RecordMetadata, Span, usual};
use crate::wire;

/// Runs every check on the same bytes.
pub fn check(bytes: &[u8]) {
    check_deliver(bytes);
    check_metadata(bytes);
    check_record(bytes);
    check_usual_record(bytes);
}

/// With the bytes as a record's metadata, whole and cut short, since what follows it must not count.
fn check_usual_record(bytes: &[u8]) {
    for size in [bytes.len(), bytes.len().saturating_sub(1), bytes.len() / 2] {
        let mut batch = [&(size as u32).to_be_bytes(), bytes].concat();
        batch.resize(
            batch.len().max(usual::WINDOW),
            bytes.last().copied().unwrap_or(0),
        );
        let Some(record) = batch
            .first_chunk()
            .and_then(|window| usual::scan(window, 0, false))
        else {
            continue;
        };
        batch.resize(record.payload.end as usize, 0);
        assert_eq!(Ok(record), any_record(&batch, 0, 0, false));
    }
}

fn check_deliver(bytes: &[u8]) {
    let Some(view) = Deliver::scan(bytes) else {
        return;
    };
    match wire::Envelope::decode(bytes) {
        Ok(wire::Envelope {
            type_number: 9,
            command: Some(wire::Command::Deliver(owned)),
        }) => {
            assert_eq!(view, owned.into());
        }
        other => panic!("the view read {view:?} and prost {other:?}"),
    }
}

fn both<V, O>(view: Result<V, Malformed>, owned: Result<O, prost::DecodeError>) -> Option<(V, O)> {
    match (view, owned) {
        (Ok(view), Ok(owned)) => Some((view, owned)),
        (Err(Malformed::Group), _) | (Err(_), Err(_)) => None,
        (view, owned) => panic!("the view gave {:?} and prost {:?}", view.err(), owned.err()),
    }
}

fn check_properties(view: Properties<'_>, owned: &[wire::KeyValue]) {
    assert!(view.eq(owned.iter().map(|pair| (&pair.key[..], &pair.value[..]))));
}

fn check_metadata(bytes: &[u8]) {
    let whole = Span::new(0, bytes.len());
    let Some((view, owned)) = both(
        Metadata::scan(bytes, whole),
        wire::MessageMetadata::decode(bytes),
    ) else {
        return;
    };
    let same = |span: Option<Span>, value: Option<&[u8]>| {
        assert_eq!(span.map(|span| span.of(bytes)), value);
        span
    };
    same(Some(view.producer_name), Some(&owned.producer_name));
    same(Some(view.chunk.uuid), Some(owned.uuid()));
    let expected = Metadata {
        producer_name: view.producer_name,
        sequence_id: owned.sequence_id,
        publish_time: owned.publish_time,
        event_time: owned.event_time(),
        deliver_at_time: owned.deliver_at_time,
        replicated_from: same(view.replicated_from, owned.replicated_from.as_deref()),
        key: same(view.key, owned.partition_key.as_deref()),
        ordering_key: same(view.ordering_key, owned.ordering_key.as_deref()),
        schema_version: same(view.schema_version, owned.schema_version.as_deref()),
        schema_id: same(view.schema_id, owned.schema_id.as_deref()),
        compression: owned.compression.unwrap_or(0),
        uncompressed_size: owned.uncompressed_size(),
        batch_size: owned.num_messages_in_batch,
        chunk: Chunk {
            uuid: view.chunk.uuid,
            count: owned.num_chunks_from_msg(),
            index: owned.chunk_id(),
            total_size: owned.total_chunk_msg_size(),
        },
        key_is_base64: owned.partition_key_b64_encoded(),
        null_key: owned.null_partition_key(),
        null_value: owned.null_value(),
        is_marker: owned.marker_type.is_some(),
        is_encrypted: !owned.encryption_keys.is_empty(),
        lists_compacted_indexes: !owned.compacted_batch_indexes.is_empty(),
    };
    assert_eq!(view, expected);
    check_properties(Properties::of_entry(bytes, whole), &owned.properties);
}

fn check_record(bytes: &[u8]) {
    let whole = Span::new(0, bytes.len());
    let owned = wire::SingleMessageMetadata::decode(bytes);
    let Some((view, owned)) = both(RecordMetadata::scan(bytes, whole), owned) else {
        return;
    };
    assert_eq!(
        view.key.map(|span| span.of(bytes)),
        owned.partition_key.as_deref()
    );
    assert_eq!(
        view.ordering_key.map(|span| span.of(bytes)),
        owned.ordering_key.as_deref()
    );
    assert_eq!(view.payload_size.unwrap_or(0), owned.payload_size);
    assert_eq!(
        (view.compacted_out, view.key_is_base64),
        (owned.compacted_out(), owned.partition_key_b64_encoded())
    );
    assert_eq!(
        (view.event_time, view.sequence_id),
        (owned.event_time, owned.sequence_id)
    );
    assert_eq!(
        (view.null_value, view.null_key),
        (owned.null_value, owned.null_partition_key)
    );
    check_properties(Properties::of_record(bytes, whole), &owned.properties);
}
