//! Protobuf into the user's types, and descriptors that protoc would not make.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumValueDescriptorProto, FieldDescriptorProto,
    FieldOptions, FileDescriptorProto, FileDescriptorSet, MessageOptions, OneofDescriptorProto,
    Timestamp,
};
use pulsar_schema::{Decoder, ErrorKind, Parts, SchemaInfo, SchemaKind};
use serde::Deserialize;

use crate::support::*;

pub fn native(files: &[u8], root: &str) -> Arc<SchemaInfo> {
    let files = BASE64_STANDARD.encode(files);
    let definition = format!(r#"{{"fileDescriptorSet":"{files}","rootMessageTypeName":"{root}"}}"#);
    schema(SchemaKind::ProtobufNative, &definition)
}

#[test]
fn a_prost_type_reads_both_kinds_of_protobuf_and_no_other() {
    let decoder = Decoder::default();
    let when = Timestamp {
        seconds: 1_709_210_096,
        nanos: 789_000_000,
    };
    for name in ["protobuf", "native-timestamp"] {
        assert_eq!(
            *decoder
                .decode_protobuf(fixture(name), Timestamp::decode)
                .unwrap(),
            Some(when)
        );
    }
    assert_eq!(
        *decoder
            .decode_protobuf(&Parts::default(), Timestamp::decode)
            .unwrap(),
        None
    );
    assert_eq!(
        decoder
            .decode_protobuf(fixture("avro"), Timestamp::decode)
            .unwrap_err()
            .kind(),
        ErrorKind::Mismatch
    );
    assert_eq!(
        decoder
            .decode_protobuf(&Parts::new(b"\x08"), Timestamp::decode)
            .unwrap_err()
            .kind(),
        ErrorKind::Malformed
    );
}

#[test]
fn a_serde_type_reads_by_the_descriptor() {
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
    enum Kind {
        TypeString,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Field<N> {
        kind: Kind,
        number: N,
    }
    #[derive(Debug, Deserialize)]
    struct Type<N> {
        fields: Vec<Field<N>>,
    }
    let decoder = Decoder::default();
    let decoded = decoder.decode::<Type<i8>>(fixture("native")).unwrap();
    assert_eq!(
        decoded.fields,
        [Field {
            kind: Kind::TypeString,
            number: -4
        }]
    );
    assert_eq!(
        decoder
            .decode::<Type<u8>>(fixture("native"))
            .unwrap_err()
            .path(),
        Some("fields[0].number")
    );
}

#[test]
fn deep_nesting_is_refused() {
    let wrap = |tag: u8, inner: Vec<u8>| {
        let mut outer = vec![tag];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    };
    let deep = (0..500).fold(Vec::new(), |inner, _| {
        wrap(0x0A, wrap(0x12, wrap(0x2A, inner)))
    });
    let schema = &fixture("native-map").schema;
    assert_eq!(auto(schema, &deep).unwrap_err().kind(), ErrorKind::Limit);
    // The start of a group that the descriptor does not know.
    assert_eq!(
        auto(schema, &[0x7B; 100_000]).unwrap_err().kind(),
        ErrorKind::Limit
    );
    let messages = (0..500).fold(Vec::new(), |inner, _| wrap(0x1A, inner));
    assert!(auto(&native(&wrap(0x0A, wrap(0x22, messages)), "M"), b"").is_err());
}

#[test]
fn public_imports_may_chain_and_loop() {
    let chain = |length: usize| {
        let file = |n: usize| FileDescriptorProto {
            name: Some(n.to_string()),
            dependency: vec![((n + 1) % length).to_string()],
            public_dependency: vec![0],
            ..Default::default()
        };
        let mut files: Vec<_> = (0..length).map(file).collect();
        let far = FieldDescriptorProto {
            name: Some("far".into()),
            number: Some(1),
            type_name: Some(".Last".into()),
            ..Default::default()
        };
        for (index, name, field) in [(0, "First", vec![far]), (length - 1, "Last", vec![])] {
            files[index].message_type.push(DescriptorProto {
                name: Some(name.into()),
                field,
                ..Default::default()
            });
        }
        auto(
            &native(&FileDescriptorSet { file: files }.encode_to_vec(), "First"),
            b"\x0A\x00",
        )
    };
    for length in [1, 2, 6] {
        assert_eq!(chain(length).unwrap(), r#"{"far":{}}"#);
    }
    assert_eq!(chain(10_000).unwrap_err().kind(), ErrorKind::Limit);
}

fn one_of(names: &'static [&'static str]) -> impl Strategy<Value = Option<String>> {
    prop::option::weighted(0.8, prop::sample::select(names).prop_map(String::from))
}

fn field(number: i32) -> impl Strategy<Value = FieldDescriptorProto> {
    let reference = (
        prop::sample::select(&[10, 11, 11, 14][..]),
        one_of(&[".M", ".N", ".E"]),
    );
    let ty = prop_oneof![(1..19).prop_map(|ty| (ty, None)), reference];
    let rarely = |values| prop::option::weighted(0.05, values);
    (
        ty,
        1..4,
        rarely(-1..2),
        rarely(-1..3),
        prop::option::weighted(0.1, any::<bool>()),
    )
        .prop_map(
            move |((ty, type_name), label, oneof_index, default, packed)| FieldDescriptorProto {
                name: Some(format!("f{number}")),
                number: Some(number),
                r#type: Some(ty),
                label: Some(label),
                type_name,
                oneof_index,
                default_value: default.map(|value| value.to_string()),
                options: packed.map(|packed| FieldOptions {
                    packed: Some(packed),
                    ..Default::default()
                }),
                ..Default::default()
            },
        )
}

fn message(name: &'static str) -> impl Strategy<Value = DescriptorProto> {
    (field(1), field(2), prop::bool::weighted(0.2), any::<bool>()).prop_map(
        move |(a, b, is_entry, oneof)| DescriptorProto {
            name: Some(name.into()),
            field: vec![a, b],
            oneof_decl: oneof
                .then(|| OneofDescriptorProto {
                    name: Some("o".into()),
                    options: None,
                })
                .into_iter()
                .collect(),
            options: Some(MessageOptions {
                map_entry: Some(is_entry),
                ..Default::default()
            }),
            ..Default::default()
        },
    )
}

proptest! {
    #![proptest_config(crate::any_bytes::config())]

    #[test]
    fn no_descriptor_panics(
        m in message("M"),
        n in message("N"),
        syntax in one_of(&["proto2", "proto3", "proto2", "proto3", "editions"]),
        has_symbol in prop::bool::weighted(0.9),
        payloads in prop::collection::vec(prop::collection::vec(prop::sample::select(
            &[0u8, 0, 1, 2, 4, 0x08, 0x0A, 0x0B, 0x0C, 0x10, 0x12, 0x13, 0x14][..]), 0..7), 30),
    ) {
        let symbol = EnumValueDescriptorProto { name: Some("A".into()), number: Some(0), options: None };
        let symbols = has_symbol.then_some(symbol).into_iter().collect();
        let file = FileDescriptorProto {
            name: Some("f".into()),
            message_type: vec![m, n],
            enum_type: vec![EnumDescriptorProto { name: Some("E".into()), value: symbols, ..Default::default() }],
            syntax,
            ..Default::default()
        };
        let schema = native(&FileDescriptorSet { file: vec![file] }.encode_to_vec(), "M");
        let mut decoder = Decoder::default();
        for payload in payloads {
            crate::any_bytes::check(&mut decoder, &Parts::new(&payload).with_schema(&schema));
        }
    }
}
