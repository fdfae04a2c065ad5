//! A few bytes must not buy much work.

use std::fmt::Write;

use pulsar_schema::{Decoder, Error, ErrorKind, Format, Limits, Parts, SchemaInfo, SchemaKind};
use serde::de::IgnoredAny;

use crate::support::*;

const LIST: &str = r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L"]}]}"#;

#[track_caller]
fn assert_limit<T>(result: Result<T, Error>, setting: &str) {
    let error = result.err().expect("it was accepted");
    assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    assert!(error.to_string().contains(setting), "{error}");
}

/// Checks both the path that builds a value and the one that skips it.
#[track_caller]
fn assert_refused(definition: &str, payload: &[u8], setting: &str) {
    let schema = avro(definition);
    assert_limit(auto(&schema, payload), setting);
    assert_limit(
        Decoder::default().decode::<IgnoredAny>(&Parts::new(payload).with_schema(&schema)),
        setting,
    );
}

/// A union of records, each of whose fields is the record before it. The last branch is the largest.
fn chain(length: usize, fields: &[&str]) -> String {
    let mut text = String::from(r#"[{"type":"record","name":"R0","fields":[]}"#);
    for n in 0..length {
        let field = |name| format!(r#"{{"name":"{name}","type":"R{n}","default":{{}}}}"#);
        let fields = fields.iter().map(field).collect::<Vec<_>>().join(",");
        write!(
            text,
            r#",{{"type":"record","name":"R{}","fields":[{fields}]}}"#,
            n + 1
        )
        .unwrap();
    }
    text + "]"
}

#[test]
fn a_huge_count_is_refused_before_any_item() {
    let nulls = r#"{"type":"array","items":"null"}"#;
    assert_refused(nulls, b"\x80\x80\x80\x08\x00", "max_spare_values");
    assert_refused(
        nulls,
        b"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01\x00",
        "max_spare_values",
    );
    assert_refused(nulls, &b"\x80\x80\x02".repeat(9), "max_spare_values");
    assert_refused(
        r#"{"type":"map","values":"long"}"#,
        b"\xFE\xFF\xFF\xFF\x0F",
        "max_spare_values",
    );
    let huge = avro(r#"{"type":"fixed","name":"F","size":1000000000000}"#);
    assert_eq!(auto(&huge, b"a").unwrap_err().kind(), ErrorKind::Malformed);
}

#[test]
fn a_schema_cannot_multiply_one_byte() {
    assert_refused(&chain(60, &["a", "b"]), b"\x78", "max_spare_values");
    let long_name = record(&format!(
        r#"{{"name":"{}","type":"null"}}"#,
        "n".repeat(100_000)
    ));
    assert_refused(
        &format!(r#"{{"type":"array","items":{long_name}}}"#),
        b"\x80\x10\x00",
        "max_spare_values",
    );
}

#[test]
fn defaults_that_multiply_or_loop_are_refused() {
    let doubling = format!(
        r#"{{"name":"u","type":{},"default":{{}}}},{{"name":"big","type":"R60","default":{{}}}}"#,
        chain(60, &["a", "b"])
    );
    for (fields, setting) in [
        (&*doubling, "max_spare_values"),
        (r#"{"name":"me","type":"R","default":{}}"#, "max_depth"),
    ] {
        let decoder = reading(Format::Avro, record(fields));
        assert_limit(
            decoder.decode_value(&Parts::new(b"").with_schema(&avro(&record("")))),
            setting,
        );
    }
}

#[test]
fn deep_nesting_is_refused_in_values_and_in_schemas() {
    assert_refused(LIST, &[2; 100_000], "max_depth");
    assert_refused(&record(r#"{"name":"me","type":"R"}"#), b"", "max_depth");
    assert_refused(
        &r#"{"type":"array","items":"#.repeat(50_000),
        b"",
        "max_depth",
    );
    // The JSON of this schema is flat, and only its names nest.
    assert_refused(&chain(8192, &["a"]), b"\x80\x80\x01", "max_depth");
    assert_limit(
        Decoder::new(Format::Json).decode_value(&Parts::new(&[b'['; 100_000])),
        "max_depth",
    );
    assert_limit(
        auto(
            &schema(SchemaKind::ProtobufNative, &"[".repeat(100_000)),
            b"",
        ),
        "max_depth",
    );
}

#[test]
fn the_deepest_setting_fits_a_small_stack() {
    let run = || {
        let deepest = || Limits::default().max_depth(usize::MAX);
        let decoder = Decoder::default().with_limits(deepest());
        let list = |depth: usize| {
            let (payload, schema) = ([vec![2; depth - 1], vec![0]].concat(), avro(LIST));
            let message = Parts::new(&payload).with_schema(&schema);
            decoder
                .decode::<serde_json::Value>(&message)
                .and_then(|_| json_of(&decoder, &message))
        };
        assert_eq!(list(256).unwrap().matches('{').count(), 256);
        assert_limit(list(257), "256");

        let arrays = r#"{"type":"array","items":"#.repeat(256) + "\"int\"" + &"}".repeat(256);
        assert_eq!(
            json_of(&decoder, &Parts::new(&[0]).with_schema(&avro(&arrays))).unwrap(),
            "[]"
        );

        let text = r#"{"next":"#.repeat(256) + "null" + &"}".repeat(256);
        let checking = reading(Format::Json, LIST).with_limits(deepest());
        assert_eq!(
            json_of(&checking, &Parts::new(text.as_bytes())).unwrap(),
            text
        );
    };
    std::thread::Builder::new()
        .stack_size(2 << 20)
        .spawn(run)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn a_decimal_cannot_be_huge() {
    let decimal = |scale: i64| {
        avro(&format!(
            r#"{{"type":"bytes","logicalType":"decimal","scale":{scale}}}"#
        ))
    };
    assert_limit(
        auto(&decimal(2_000_000_000), b"\x02\x01"),
        "max_decimal_digits",
    );
    assert_limit(auto(&decimal(i64::MIN), b"\x02\x01"), "max_decimal_digits");
    assert_limit(
        auto(&decimal(0), &[&b"\x80\x80\x02"[..], &[1; 16_384]].concat()),
        "max_decimal_digits",
    );
}

#[test]
fn an_avro_name_cannot_be_huge() {
    let named = |size| {
        avro(&format!(
            r#"{{"type":"fixed","name":"{}","size":1}}"#,
            "n".repeat(size)
        ))
    };
    assert!(auto(&named(1024), b"a").is_ok());
    assert!(
        auto(&named(1025), b"a")
            .unwrap_err()
            .to_string()
            .contains("longer than 1024 bytes")
    );
}

#[test]
fn key_value_schemas_nest_four_deep() {
    let framed = |key: &[u8]| [&(key.len() as u32).to_be_bytes(), key, &[0; 4]].concat();
    let decode = |depth: usize| {
        let (mut bytes, mut properties) = (framed(b""), serde_json::json!({}));
        for _ in 1..depth {
            bytes = framed(&bytes);
            properties = serde_json::json!({"key.schema.type": "KEY_VALUE", "key.schema.properties": properties.to_string()});
        }
        let schema = SchemaInfo::new(SchemaKind::KeyValue, bytes.clone());
        let properties = properties.as_object().unwrap().iter();
        let schema = properties.fold(schema, |it, (name, text)| {
            it.with_property(name, text.as_str().unwrap())
        });
        auto(&schema.into(), &bytes).map(drop)
    };
    decode(4).unwrap();
    assert!(
        decode(5)
            .unwrap_err()
            .to_string()
            .contains("nest more than 4 deep")
    );
}

#[test]
fn limits_belong_to_one_decoder() {
    let limited = |limits, name| {
        Decoder::default()
            .with_limits(limits)
            .decode_value(fixture(name))
    };
    for name in ["avro", "json", "native"] {
        assert_limit(limited(Limits::default().max_values(5), name), "max_values");
        assert_limit(
            limited(Limits::default().max_schema_bytes(5), name),
            "max_schema_bytes",
        );
        assert_limit(limited(Limits::default().max_depth(1), name), "max_depth");
        assert!(limited(Limits::default(), name).unwrap().is_object());
    }
    let nulls = avro(r#"{"type":"array","items":"null"}"#);
    let generous = Decoder::default().with_limits(Limits::default().max_spare_values(200_000));
    let many = generous
        .decode::<Vec<()>>(&Parts::new(b"\x80\x80\x10\x00").with_schema(&nulls))
        .unwrap();
    assert_eq!(many.len(), 131_072);
}
