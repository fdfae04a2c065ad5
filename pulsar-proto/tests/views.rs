//! The borrowed views against prost.

use proptest::collection::vec;
use proptest::prelude::*;
use prost::encoding::encode_varint;
use pulsar_proto::frame::{self, Frame};
use pulsar_proto::view::{self, BatchError, Span};
use pulsar_proto::wire;

fn field(number: u64, wire_type: u64, value: u64, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    encode_varint(number << 3 | wire_type, &mut out);
    encode_varint(value, &mut out);
    out.extend_from_slice(body);
    out
}

/// Well-formed protobuf whose field numbers and types are often, but not always, the expected ones.
fn protobuf(numbers: u64) -> impl Strategy<Value = Vec<u8>> {
    let number = prop_oneof![0..3u64, 0..300u64, any::<u64>()];
    let scalar = (1..numbers, number).prop_map(|(at, value)| field(at, 0, value, &[]));
    let text = (1..numbers, vec(any::<u8>(), 0..4))
        .prop_map(|(at, text)| field(at, 2, text.len() as u64, &text));
    let any_field = prop_oneof![scalar, text].prop_recursive(2, 12, 3, move |inner| {
        (1..numbers, vec(inner, 0..3)).prop_map(|(at, parts)| {
            let body = parts.concat();
            field(at, 2, body.len() as u64, &body)
        })
    });
    vec(any_field, 0..4).prop_map(|fields| fields.concat())
}

fn pairs() -> impl Strategy<Value = Vec<wire::KeyValue>> {
    let text = || prop_oneof![vec(any::<u8>(), 0..6), vec(any::<u8>(), 125..131)];
    vec(
        (text(), text()).prop_map(|(key, value)| wire::KeyValue::new(key, value)),
        0..3,
    )
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn views_equal_prost_on_any_fields(bytes in prop_oneof![protobuf(6), protobuf(12), protobuf(36)]) {
        view::agreement::check(&bytes);
        view::agreement::check(&[field(1, 0, 9, &[]), field(9, 2, bytes.len() as u64, &bytes)].concat());
    }

    #[test]
    fn views_equal_prost_on_real_metadata_with_one_byte_changed(
        properties in pairs(),
        key: Option<Vec<u8>>,
        number: u64,
        damage: Option<(prop::sample::Index, u8)>,
    ) {
        let entry = wire::MessageMetadata {
            properties: properties.clone(),
            partition_key: key.clone(),
            publish_time: number,
            ..Default::default()
        };
        let record = wire::SingleMessageMetadata { properties, partition_key: key, sequence_id: Some(number), ..Default::default() };
        for mut bytes in [prost::Message::encode_to_vec(&entry), prost::Message::encode_to_vec(&record)] {
            if let Some((at, byte)) = damage {
                *at.get_mut(&mut bytes) = byte;
            }
            view::agreement::check(&bytes);
        }
    }
}

#[test]
fn a_message_command_takes_the_fast_path() {
    let id = wire::MessageIdData {
        ledger_id: 4,
        entry_id: 5,
        partition: Some(-1),
        ..Default::default()
    };
    let command = wire::Deliver {
        consumer_id: 3,
        message_id: id,
        ack_set: vec![-1, 6],
        ..Default::default()
    };
    let mut bytes = Vec::new();
    frame::write_command(&mut bytes, command.clone());
    assert_eq!(
        view::Deliver::scan(&bytes[8..]),
        Some(command.clone().into())
    );
    assert_eq!(
        Frame::parse(&bytes),
        Ok(Frame::Deliver(command.into(), bytes.len()))
    );
}

#[test]
fn a_batch_must_hold_exactly_its_records() {
    let mut batch = Vec::new();
    for payload in [&b"one"[..], b""] {
        let metadata = wire::SingleMessageMetadata {
            payload_size: payload.len() as i32,
            ..Default::default()
        };
        frame::write_message(&mut batch, &metadata);
        batch.extend_from_slice(payload);
    }
    let split = |length: usize, count: usize| {
        let mut records = Vec::new();
        view::split_batch(&batch, Span::new(0, length), count, false, &mut records)?;
        Ok(records
            .iter()
            .map(|record| record.payload.of(&batch))
            .collect::<Vec<_>>())
    };
    assert_eq!(split(batch.len(), 2), Ok(vec![&b"one"[..], b""]));
    assert_eq!(split(batch.len(), 1), Err(BatchError::Trailing(6)));
    assert_eq!(
        split(batch.len(), usize::MAX),
        Err(BatchError::Truncated(2))
    );
    assert!((0..batch.len()).all(|length| split(length, 2).is_err()));
}
