//! Choosing how to decode, and the generic value.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pulsar_schema::{Decoder, ErrorKind, Format, Limits, Parts, SchemaInfo, SchemaKind};
use serde::Deserialize;

use crate::support::*;

#[test]
fn with_no_schema_a_payload_is_text_or_bytes() {
    let mut decoder = Decoder::default();
    let text = decoder.decode_value(&Parts::new(b"{}")).unwrap();
    assert_eq!((text.as_str(), text.schema()), (Some("{}"), None));
    assert_eq!(
        decoder
            .decode_value(&Parts::new(b"\xFF"))
            .unwrap()
            .as_bytes(),
        Some(&b"\xFF"[..])
    );
    assert_eq!(*decoder.decode::<Vec<u8>>(&Parts::new(b"a")).unwrap(), b"a");
    assert_eq!(
        *decoder.decode_borrowed::<&[u8]>(&Parts::new(b"a")).unwrap(),
        b"a"
    );
    assert_eq!(
        decoder.decode::<(u8, u8)>(&Parts::new(b"ab")).unwrap().1,
        b'b'
    );
    assert_eq!(
        decoder.decode::<u8>(&Parts::new(b"1")).unwrap_err().code(),
        "schema_missing"
    );
}

#[test]
fn null_and_empty_stay_apart() {
    for format in [Format::Auto, Format::Bytes, Format::String] {
        let mut decoder = Decoder::new(format);
        assert_eq!(json_of(&decoder, &Parts::default()).unwrap(), "null");
        assert_eq!(json_of(&decoder, &Parts::new(b"")).unwrap(), r#""""#);
        assert_eq!(
            *decoder
                .decode_borrowed::<Option<&str>>(&Parts::default())
                .unwrap(),
            None
        );
        assert!(
            decoder
                .decode_borrowed::<&str>(&Parts::default())
                .unwrap_err()
                .to_string()
                .contains("`Option`")
        );
    }
    assert_eq!(
        json_of(&Decoder::new(Format::Avro), &Parts::default()).unwrap(),
        "null"
    );
}

#[test]
fn a_format_overrides_or_refuses_the_writers_schema() {
    let decode = |format, name| Decoder::new(format).decode_value(fixture(name));
    assert_eq!(
        decode(Format::Bytes, "inline").unwrap().as_bytes().unwrap(),
        fixture("inline").payload
    );
    assert!(
        decode(Format::String, "json")
            .unwrap()
            .as_str()
            .unwrap()
            .starts_with("{\"customer\"")
    );
    assert_eq!(
        decode(Format::String, "string-UTF-16").unwrap().as_str(),
        Some("Grüße")
    );
    assert_eq!(
        decode(Format::String, "bytes").unwrap_err().kind(),
        ErrorKind::Malformed
    );
    assert_eq!(
        decode(Format::Avro, "bytes").unwrap_err().kind(),
        ErrorKind::MissingSchema
    );
    assert_eq!(
        decode(Format::Json, "avro").unwrap_err().to_string(),
        "the message was written as AVRO, and cannot be read as JSON"
    );
}

#[test]
fn a_message_with_no_schema_is_read_by_the_readers() {
    let decoded = reading(Format::Auto, r#""int""#)
        .decode_value(&Parts::new(b"\x04"))
        .unwrap();
    assert_eq!(
        (decoded.as_i64(), decoded.schema().unwrap().definition()),
        (Some(2), &b"\"int\""[..])
    );
}

#[test]
fn a_primitive_of_the_wrong_width_and_an_unknown_charset_are_refused() {
    let error = auto(&schema(SchemaKind::Int32, ""), &[0; 8]).unwrap_err();
    assert_eq!(error.to_string(), "these 8 bytes are not one INT32");
    let ebcdic =
        Arc::new(SchemaInfo::new(SchemaKind::String, "").with_property("__charset", "IBM037"));
    assert_eq!(
        auto(&ebcdic, b"a").unwrap_err().code(),
        "schema_unsupported"
    );
}

#[test]
fn json_numbers_keep_their_digits() {
    let text = r#"[1,"2.5\"3",-0,0.1,1.10,1e2,0.000001,{"4":-5},123456789012345678901234567890,18446744073709551615]"#;
    let printed = json_of(&Decoder::new(Format::Json), &Parts::new(text.as_bytes())).unwrap();
    assert_eq!(printed, text);
}

#[test]
fn a_json_mismatch_names_the_field() {
    #[derive(Debug, Deserialize)]
    struct Line {
        count: u8,
    }
    #[derive(Debug, Deserialize)]
    struct Order {
        lines: Vec<Line>,
    }
    let decode =
        |text: &str| Decoder::new(Format::Json).decode::<Order>(&Parts::new(text.as_bytes()));
    assert_eq!(
        decode("\u{FEFF}{\"lines\":[{\"count\":1}]}").unwrap().lines[0].count,
        1
    );
    for (text, path) in [
        (
            r#"{"x":"[,","lines":[{"count":1},{"count":"two"}]}"#,
            "lines[1].count",
        ),
        ("{\"lines\": [\r\n {\"count\": 300}\n]}", "lines[0].count"),
        (r#"{"lines":[{"count":[1]}]}"#, "lines[0].count"),
        (r#"{"lines":[{"count":1},{"other":1}]}"#, "lines[1].count"),
        (r#"{"lines":{"a":1}}"#, "lines"),
    ] {
        let error = decode(text).unwrap_err();
        assert_eq!(
            (error.kind(), error.path()),
            (ErrorKind::Mismatch, Some(path)),
            "{text}"
        );
    }
    assert_eq!(
        decode(r#"{"lines":[]} x"#).unwrap_err().kind(),
        ErrorKind::Malformed
    );
}

#[test]
fn paths_reach_into_objects_and_arrays() {
    let text = br#"{"a":{"b":[{"c":"x"},[true]]},"a.z":1.5,"ab":null,"0":2,"0":3}"#;
    let value = Decoder::new(Format::Json)
        .decode_value(&Parts::new(text))
        .unwrap();
    let at = |path| value.lookup(path).map(|found| found.to_text().into_owned());
    for (path, expected) in [
        ("a.b[0].c", "x"),
        ("a.b.0.c", "x"),
        ("a.b[1][0]", "true"),
        ("a.z", "1.5"),
        ("ab", "null"),
        ("0", "3"),
    ] {
        assert_eq!(at(path).as_deref(), Some(expected), "{path}");
    }
    assert_eq!(at(""), Some(value.to_string()));
    for path in ["b", "a.b[2]", "a.b[", "a.b.c", "a.b.0.c.d", "a..b"] {
        assert_eq!(at(path), None, "{path}");
    }
}

#[test]
fn an_external_schema_is_fetched_once_and_a_failure_is_tried_again() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let hook = move |_: &[u8]| match counter.fetch_add(1, Ordering::Relaxed) {
        0 => Err("the registry is down"),
        _ => Ok(SchemaInfo::new(SchemaKind::Int8, "")),
    };
    let limits = Limits::default().max_cached_schemas(2);
    let decoder = Decoder::default()
        .with_limits(limits)
        .with_external_schemas(hook);
    let message = |id| Parts::new(&[7]).with_schema_id(id);

    let error = decoder.decode::<i8>(&message(b"a")).unwrap_err();
    assert!(error.is_retryable() && error.to_string().ends_with("the registry is down"));
    // `b` is the one unused for longest when `c` comes.
    for (id, total) in [
        (b"a", 2),
        (b"a", 2),
        (b"b", 3),
        (b"a", 3),
        (b"c", 4),
        (b"a", 4),
        (b"b", 5),
    ] {
        let decoded = decoder.decode::<i8>(&message(id)).unwrap();
        assert_eq!(
            (*decoded, decoded.schema().unwrap().kind()),
            (7, SchemaKind::Int8)
        );
        assert_eq!(calls.load(Ordering::Relaxed), total);
    }
    let clone = decoder.clone();
    std::thread::spawn(move || clone.decode::<i8>(&message(b"b")).unwrap())
        .join()
        .unwrap();
    assert_eq!(calls.load(Ordering::Relaxed), 5);
    assert_eq!(
        Decoder::default()
            .decode_value(fixture("external"))
            .unwrap_err()
            .code(),
        "schema_missing"
    );
}

#[test]
fn topics_that_share_a_definition_each_report_their_own_schema() {
    let decoder = Decoder::default();
    for name in ["a", "b"] {
        let schema = Arc::new(SchemaInfo::new(SchemaKind::Avro, r#""int""#).with_name(name));
        let decoded = decoder
            .decode::<i32>(&Parts::new(b"\x02").with_schema(&schema))
            .unwrap();
        assert_eq!(decoded.schema().unwrap().name(), name);
    }
}
