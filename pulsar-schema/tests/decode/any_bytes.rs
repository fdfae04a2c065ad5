//! No bytes make the decoder panic, and whatever it accepts prints as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use proptest::sample::Index;
use pulsar_schema::{Decoder, Encoded, Format, Parts, ReaderSchema};
use serde::de::IgnoredAny;

use crate::support::*;

/// `PROPTEST_CASES` sets the length of a run.
pub fn config() -> ProptestConfig {
    ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub fn check(decoder: &mut Decoder, message: &impl Encoded) {
    let skipped = decoder.decode::<IgnoredAny>(message).map(drop);
    match json_of(decoder, message) {
        Ok(text) => {
            serde_json::from_str::<IgnoredAny>(&text).unwrap();
            skipped.unwrap();
        }
        Err(error) => assert!((1..2000).contains(&error.to_string().len())),
    }
}

type Edits = Vec<(Index, u8, u8)>;

fn edits() -> impl Strategy<Value = Edits> {
    let byte = prop_oneof![
        any::<u8>(),
        0..20u8,
        prop::sample::select(&b"0123456789[]{},\"\\/ e-"[..])
    ];
    prop::collection::vec((any::<Index>(), 0..8u8, byte), 1..4)
}

fn edited(bytes: &[u8], edits: &Edits) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for &(at, action, byte) in edits {
        let at = at.index(bytes.len() + 1);
        match action {
            0 => bytes.truncate(at),
            1..=5 if at < bytes.len() => bytes[at] = byte,
            6 if at < bytes.len() => drop(bytes.remove(at)),
            _ => bytes.insert(at, byte),
        }
    }
    bytes
}

fn avro_type() -> impl Strategy<Value = String> {
    let leaves = &[
        r#""null""#,
        r#""boolean""#,
        r#""int""#,
        r#""long""#,
        r#""float""#,
        r#""string""#,
        r#""bytes""#,
        r#""R""#,
        r#"{"type":"enum","name":"E","symbols":["a","b"]}"#,
        r#"{"type":"fixed","name":"F","size":0,"logicalType":"decimal"}"#,
        r#"{"type":"bytes","logicalType":"big-decimal"}"#,
        r#"{"type":"long","logicalType":"timestamp-nanos"}"#,
        r#"{"type":"long","logicalType":"timestamp-millis"}"#,
    ][..];
    prop::sample::select(leaves)
        .prop_map(String::from)
        .prop_recursive(3, 12, 2, |inner| {
            prop_oneof![
                inner
                    .clone()
                    .prop_map(|item| format!(r#"{{"type":"array","items":{item}}}"#)),
                inner
                    .clone()
                    .prop_map(|item| format!(r#"{{"type":"map","values":{item}}}"#)),
                (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("[{a},{b}]")),
                avro_record(inner),
            ]
        })
}

fn avro_record(ty: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let default = prop::sample::select(&["null", "1", "\"a\"", "[]", "{}", "[{}]", "true"][..]);
    let field = ("[abc]", ty, default).prop_map(|(name, ty, default)| {
        format!(r#"{{"name":"{name}","type":{ty},"default":{default}}}"#)
    });
    prop::collection::vec(field, 0..3).prop_map(|fields| record(&fields.join(",")))
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn in_a_payload(edits in edits(), noise in prop::collection::vec(any::<u8>(), 0..20)) {
        let mut decoder = with_registry(Decoder::default());
        for fixture in FIXTURES.iter() {
            check(&mut decoder, &fixture.with_payload(edited(&fixture.payload, &edits)));
            let noise = Parts::new(&noise).with_key(&noise).with_schema(&fixture.schema);
            check(&mut decoder, &noise);
        }
        check(&mut decoder, &Parts::new(b"").with_schema_id(&edited(b"\xFE\0\0\0\x01a\0\0\0\x01b", &edits)));
    }

    #[test]
    fn in_a_writers_schema(edits in edits()) {
        for fixture in FIXTURES.iter() {
            check(&mut Decoder::default(), &fixture.with_definition(edited(fixture.schema.definition(), &edits)));
        }
    }

    #[test]
    fn in_a_descriptor(edits in edits()) {
        for (name, root) in [("native", "google.protobuf.Type"), ("native-map", "google.protobuf.Struct")] {
            let definition: serde_json::Value = serde_json::from_slice(fixture(name).schema.definition()).unwrap();
            let files = BASE64_STANDARD.decode(definition["fileDescriptorSet"].as_str().unwrap()).unwrap();
            let schema = crate::protobuf::native(&edited(&files, &edits), root);
            check(&mut Decoder::default(), &Parts::new(&fixture(name).payload).with_schema(&schema));
        }
    }

    #[test]
    fn in_a_readers_file(edits in edits()) {
        for fixture in FIXTURES.iter() {
            let file = edited(fixture.line["file"].as_str().unwrap().as_bytes(), &edits);
            if let Ok(reader) = ReaderSchema::parse(&file) {
                check(&mut Decoder::default().with_reader_schema(reader).unwrap(), fixture);
            }
        }
    }

    #[test]
    fn under_any_two_avro_schemas(
        writer in avro_record(avro_type()),
        reader in avro_record(avro_type()),
        payloads in prop::collection::vec(prop::collection::vec(prop_oneof![Just(0), Just(2), any::<u8>()], 0..6), 30),
    ) {
        let writer = avro(&writer);
        let reader = ReaderSchema::parse(reader.as_bytes()).map(|r| Decoder::new(Format::Avro).with_reader_schema(r));
        for mut decoder in reader.into_iter().flatten().chain([Decoder::default()]) {
            for payload in &payloads {
                check(&mut decoder, &Parts::new(payload).with_schema(&writer));
            }
        }
    }
}
