//! Avro's rules of resolution, and its faults.

use std::collections::BTreeMap;

use pulsar_schema::{Decoder, Error, ErrorKind, Format, Parts};
use serde::Deserialize;

use crate::support::*;

fn resolve(writer: &str, reader: &str, payload: &[u8]) -> Result<String, Error> {
    json_of(
        &reading(Format::Avro, reader),
        &Parts::new(payload).with_schema(&avro(writer)),
    )
}

#[test]
fn values_are_promoted_and_converted() {
    let millis = r#"{"type":"long","logicalType":"timestamp-millis"}"#;
    let micros = r#"{"type":"long","logicalType":"timestamp-micros"}"#;
    let decimal = |scale| format!(r#"{{"type":"bytes","logicalType":"decimal","scale":{scale}}}"#);
    let cases: [(&str, &str, &[u8], &str); 11] = [
        (r#""int""#, r#""long""#, b"\x03", "-2"),
        (r#""long""#, r#""float""#, b"\x04", "2.0"),
        (r#""float""#, r#""double""#, &0.5f32.to_le_bytes(), "0.5"),
        (r#""string""#, r#""bytes""#, b"\x02a", r#""YQ==""#),
        (r#""bytes""#, r#""string""#, b"\x02a", r#""a""#),
        (r#""int""#, r#"["null","double","int"]"#, b"\x02", "1"),
        (r#""int""#, r#"["null","string","double"]"#, b"\x02", "1.0"),
        (r#"["null","int"]"#, r#""long""#, b"\x02\x02", "1"),
        (millis, micros, b"\x02", r#""1970-01-01T00:00:00.001Z""#),
        (millis, r#""long""#, b"\x02", "1"),
        (&decimal(1), &decimal(2), b"\x02\x0F", r#""1.5""#),
    ];
    for (writer, reader, payload, expected) in cases {
        assert_eq!(
            resolve(writer, reader, payload).unwrap(),
            expected,
            "{writer} as {reader}"
        );
    }
}

#[test]
fn what_the_reader_lacks_fails_only_the_messages_that_use_it() {
    let writer = r#"{"type":"enum","name":"E","symbols":["A","B"]}"#;
    let reader = r#"{"type":"enum","name":"E","symbols":["Z","A"]}"#;
    assert_eq!(resolve(writer, reader, b"\x00").unwrap(), r#""A""#);
    assert!(
        resolve(writer, reader, b"\x02")
            .unwrap_err()
            .to_string()
            .contains("lacks this symbol")
    );
    assert_eq!(
        resolve(writer, &reader.replace('}', r#","default":"Z"}"#), b"\x02").unwrap(),
        r#""Z""#
    );
    assert_eq!(
        resolve(r#"["null","int"]"#, r#""int""#, b"\x00")
            .unwrap_err()
            .kind(),
        ErrorKind::Mismatch
    );
}

#[test]
fn defaults_of_every_type_are_filled_in() {
    let reader = record(
        r#"{"name":"a","type":["null","string"],"default":"x"},
           {"name":"b","type":"bytes","default":"\u00ff"},
           {"name":"c","type":{"type":"map","values":"double"},"default":{"k":"NaN"}},
           {"name":"d","type":{"type":"int","logicalType":"date"},"default":365},
           {"name":"e","default":{"p":true},"type":{"type":"record","name":"E","fields":[
               {"name":"p","type":"boolean"},{"name":"q","type":"long","default":-300}]}}"#,
    );
    let expected =
        r#"{"a":"x","b":"/w==","c":{"k":"NaN"},"d":"1971-01-01","e":{"p":true,"q":-300}}"#;
    assert_eq!(resolve(&record(""), &reader, b"").unwrap(), expected);
}

#[test]
fn a_default_matters_only_when_it_is_needed() {
    for (field, kind) in [
        (
            r#"{"name":"a","type":"int","default":null}"#,
            ErrorKind::InvalidSchema,
        ),
        (r#"{"name":"a","type":"int"}"#, ErrorKind::Mismatch),
    ] {
        let reader = record(field);
        assert_eq!(resolve(&reader, &reader, b"\x02").unwrap(), r#"{"a":1}"#);
        let error = resolve(&record(""), &reader, b"").unwrap_err();
        assert_eq!((error.kind(), error.path()), (kind, Some("a")));
    }
}

#[test]
fn an_alias_does_not_take_a_field_from_the_one_with_its_name() {
    let reader = record(
        r#"{"name":"b","aliases":["a"],"type":"int","default":0},{"name":"a","type":"int"}"#,
    );
    assert_eq!(
        resolve(&record(r#"{"name":"a","type":"int"}"#), &reader, b"\x02").unwrap(),
        r#"{"a":1,"b":0}"#
    );
}

#[test]
fn records_in_a_union_are_matched_by_name_and_alias() {
    let named = |name, more| format!(r#"{{"type":"record","name":"{name}",{more}}}"#);
    let marked = |mark| format!(r#""fields":[{{"name":"is","type":"int","default":{mark}}}]"#);
    let writer = format!(
        "[{},{}]",
        named("x.A", r#""fields":[]"#.into()),
        named("x.B", r#""fields":[]"#.into())
    );
    let reader = format!(
        "[{},{}]",
        named("y.B", marked(1)),
        named("x.C", marked(2) + r#","aliases":["A"]"#)
    );
    assert_eq!(resolve(&writer, &reader, b"\x00").unwrap(), r#"{"is":2}"#);
    assert_eq!(resolve(&writer, &reader, b"\x02").unwrap(), r#"{"is":1}"#);
}

#[test]
fn a_union_fills_a_rust_enum_by_the_names_of_its_branches() {
    #[derive(Debug, Deserialize, PartialEq)]
    enum Event {
        Null,
        Long(i64),
        String(String),
        R { a: i32 },
    }
    let items = format!(
        r#"["null","long","string",{}]"#,
        record(r#"{"name":"a","type":"int"}"#)
    );
    let schema = avro(&format!(r#"{{"type":"array","items":{items}}}"#));
    let message = Parts::new(b"\x04\x00\x02\x02\x04\x04\x02s\x06\x04\x00").with_schema(&schema);
    let events = Decoder::default()
        .decode::<Vec<Event>>(&message)
        .unwrap()
        .into_value();
    assert_eq!(
        events,
        [
            Event::Null,
            Event::Long(1),
            Event::String("s".into()),
            Event::R { a: 2 }
        ]
    );
}

#[test]
fn collections_fill_tuples_and_maps_with_numeric_keys() {
    let decoder = Decoder::default();
    let array = avro(r#"{"type":"array","items":"int"}"#);
    let pair = Parts::new(b"\x04\x02\x04\x00").with_schema(&array);
    assert_eq!(*decoder.decode::<(u8, u8)>(&pair).unwrap(), (1, 2));
    assert_eq!(
        decoder.decode::<(u8,)>(&pair).unwrap_err().kind(),
        ErrorKind::Mismatch
    );
    let map = avro(r#"{"type":"map","values":"int"}"#);
    let entries = Parts::new(b"\x02\x027\x02\x00").with_schema(&map);
    assert_eq!(
        *decoder.decode::<BTreeMap<u8, u8>>(&entries).unwrap(),
        BTreeMap::from([(7, 1)])
    );
}

#[test]
fn a_duration_and_a_time_beyond_the_calendar_print() {
    let duration = avro(r#"{"type":"fixed","name":"D","size":12,"logicalType":"duration"}"#);
    assert_eq!(
        auto(&duration, b"\x01\0\0\0\x02\0\0\0\xEB\x03\0\0").unwrap(),
        r#""P1M2DT1.003S""#
    );
    let timestamp = avro(r#"{"type":"long","logicalType":"timestamp-millis"}"#);
    assert_eq!(
        auto(&timestamp, b"\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01").unwrap(),
        i64::MAX.to_string()
    );
}

#[test]
fn damage_is_named_with_its_place() {
    let schema = avro(&record(
        r#"{"name":"a","type":{"type":"array","items":["boolean","string"]}}"#,
    ));
    let cases: [(&[u8], &str); 7] = [
        (
            b"\x04\x00\x01\x02\x08ab",
            "field `a[1]`: the payload ends before the Avro value does",
        ),
        (
            b"\x02\x04",
            "field `a[0]`: there is no such union branch; the schema has 2",
        ),
        (
            b"\x02\x00\x07",
            "field `a[0]`: a boolean is neither 0 nor 1",
        ),
        (b"\x02\x02\x01", "field `a[0]`: a length is negative"),
        (
            b"\x02\x02\x02\xFF",
            "field `a[0]`: the text is not valid UTF-8 at its byte 0",
        ),
        (&[0xFF; 11], "field `a`: an integer is longer than 64 bits"),
        (
            b"\x00..",
            "2 bytes follow the Avro value, so it was probably written with another schema",
        ),
    ];
    for (payload, expected) in cases {
        let error = auto(&schema, payload).unwrap_err();
        assert_eq!(
            (error.code(), error.to_string().as_str()),
            ("value_malformed", expected)
        );
    }
}
