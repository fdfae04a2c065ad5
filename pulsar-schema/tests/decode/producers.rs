//! What each client and connector writes in a way of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto, FileDescriptorSet};
use pulsar_schema::{
    Decoder, Error, ErrorKind, Format, Parts, ReaderSchema, SchemaInfo, SchemaKind,
};
use serde::Deserialize;
use serde_json::json;

use crate::protobuf::native;
use crate::support::*;

const PART: &str = r#"{"type":"record","name":"Part","fields":[{"name":"name","type":"string"},{"name":"n","type":"int"}]}"#;
const BOLT: &str = r#"{"name":"bolt","n":3}"#;
const FRAMED_BOLT: &[u8] = b"\0\0\0\0\x02\x08bolt\x06";
const OFFSET: &str = "__AVRO_READ_OFFSET__";

fn with_property(kind: SchemaKind, definition: &str, name: &str, value: &str) -> Arc<SchemaInfo> {
    Arc::new(SchemaInfo::new(kind, definition).with_property(name, value))
}

/// As the admin API prints it.
fn pair_file(encoding: &str) -> String {
    let properties = json!({
        "kv.encoding.type": encoding,
        "key.schema.type": "STRING",
        "key.schema.properties": "{}",
        "value.schema.type": "AVRO",
        "value.schema.properties": json!({OFFSET: "5"}).to_string(),
    });
    let data = format!(r#"{{"key":"","value":{PART}}}"#);
    json!({"version": 0, "type": "KEY_VALUE", "timestamp": 1, "data": data, "properties": properties})
        .to_string()
}

fn pair(encoding: &str) -> Arc<SchemaInfo> {
    Arc::new(
        ReaderSchema::parse(pair_file(encoding))
            .unwrap()
            .declaration(Format::Auto)
            .unwrap(),
    )
}

#[test]
fn a_header_is_skipped_wherever_the_writers_schema_says_so() {
    let by_property = with_property(SchemaKind::Avro, PART, OFFSET, "5");
    let in_definition = PART.replacen('{', &format!(r#"{{"{OFFSET}":"5","#), 1);
    assert_eq!(auto(&by_property, FRAMED_BOLT).unwrap(), BOLT);
    assert_eq!(auto(&avro(&in_definition), FRAMED_BOLT).unwrap(), BOLT);

    let framed = Parts::new(FRAMED_BOLT);
    assert_eq!(
        json_of(
            &reading(Format::Avro, PART),
            &framed.clone().with_schema(&by_property)
        )
        .unwrap(),
        BOLT
    );
    let reader = reading(Format::Avro, &in_definition);
    assert_eq!(json_of(&reader, &framed).unwrap(), BOLT);
    assert_eq!(
        json_of(
            &reader,
            &Parts::new(&FRAMED_BOLT[5..]).with_schema(&avro(PART))
        )
        .unwrap(),
        BOLT
    );

    let short = auto(&by_property, b"\0\0").unwrap_err();
    assert_eq!(
        short.to_string(),
        "the payload is shorter than its header of 5 bytes"
    );
    let negative = auto(
        &with_property(SchemaKind::Avro, PART, OFFSET, "-1"),
        FRAMED_BOLT,
    )
    .unwrap_err();
    assert_eq!(
        negative.to_string(),
        r#"__AVRO_READ_OFFSET__ is "-1", not a number of bytes"#
    );
}

#[test]
fn the_admin_apis_key_value_reads_halves_with_headers() {
    let expected = format!(r#"{{"key":"k","value":{BOLT}}}"#);
    let inline = [b"\0\0\0\x01k\0\0\0\x0B", FRAMED_BOLT].concat();
    for (encoding, payload) in [("SEPARATED", FRAMED_BOLT), ("INLINE", &inline)] {
        let message = Parts::new(payload).with_key(b"k");
        assert_eq!(
            json_of(&reading(Format::Auto, pair_file(encoding)), &message).unwrap(),
            expected
        );
        assert_eq!(
            json_of(&Decoder::default(), &message.with_schema(&pair(encoding))).unwrap(),
            expected
        );
    }
}

#[test]
fn a_key_with_an_empty_payload_is_null_unless_empty_is_a_value() {
    let decoder = Decoder::default();
    for (schema, expected) in [
        (avro(PART), "null"),
        (schema(SchemaKind::Json, PART), "null"),
        (schema(SchemaKind::Int64, ""), "null"),
        (
            with_property(SchemaKind::Avro, &record(""), OFFSET, "5"),
            "null",
        ),
        (pair("INLINE"), "null"),
        (pair("SEPARATED"), r#"{"key":"k","value":null}"#),
        (
            avro(&record(r#"{"name":"a","type":"null"}"#)),
            r#"{"a":null}"#,
        ),
        (schema(SchemaKind::String, ""), r#""""#),
        (fixture("protobuf").schema.clone(), "{}"),
    ] {
        let message = Parts::new(b"").with_key(b"k").with_schema(&schema);
        assert_eq!(json_of(&decoder, &message).unwrap(), expected, "{schema:?}");
    }
    let part = avro(PART);
    assert_eq!(
        *decoder
            .decode::<Option<u8>>(&Parts::new(b"").with_key(b"k").with_schema(&part))
            .unwrap(),
        None
    );
    assert_eq!(auto(&part, b"").unwrap_err().kind(), ErrorKind::Malformed);
}

#[test]
fn protobuf_is_read_by_javas_list_of_fields() {
    let listed = |info: serde_json::Value| {
        with_property(
            SchemaKind::Protobuf,
            PART,
            "__PARSING_INFO__",
            &info.to_string(),
        )
    };
    let field = |number: u8, name: &str, ty: &str, label: &str| json!({"number": number, "name": name, "type": ty, "label": format!("LABEL_{label}")});
    let name = field(1, "name", "STRING", "OPTIONAL");
    assert_eq!(
        auto(&listed(json!([name])), b"\x0A\x04bolt").unwrap(),
        r#"{"name":"bolt"}"#
    );
    let rich = listed(json!([
        name,
        field(2, "inner", "MESSAGE", "OPTIONAL"),
        field(3, "state", "ENUM", "REQUIRED"),
        field(4, "steps", "SINT32", "REPEATED"),
    ]));
    let packed_and_not = b"\x12\x02\x08\x01\x18\x05\x22\x02\x01\x02\x20\x03";
    assert_eq!(
        auto(&rich, packed_and_not).unwrap(),
        r#"{"inner":"CAE=","state":5,"steps":[-1,1,-2]}"#
    );
    assert!(
        Decoder::default()
            .check_path(&Parts::new(b"").with_schema(&rich), "nmae")
            .is_err()
    );

    assert_eq!(
        auto(&schema(SchemaKind::Protobuf, PART), b"\x0A\x04bolt").unwrap(),
        r#""CgRib2x0""#
    );
    let group = auto(&listed(json!([field(1, "g", "GROUP", "OPTIONAL")])), b"").unwrap_err();
    assert_eq!(group.kind(), ErrorKind::Unsupported);
    for faulty in [
        json!([name, name]),
        json!([field(1, "a", "WORD", "OPTIONAL")]),
        json!({}),
    ] {
        assert!(
            auto(&listed(faulty), b"")
                .unwrap_err()
                .to_string()
                .contains("__PARSING_INFO__")
        );
    }
}

#[test]
fn a_descriptor_may_repeat_its_files_as_cpp_does_and_list_them_in_any_order_as_go_does() {
    let file = |name: &str, imports: &[&str]| FileDescriptorProto {
        name: Some(name.into()),
        dependency: imports.iter().map(ToString::to_string).collect(),
        message_type: vec![DescriptorProto {
            name: Some(name.into()),
            ..Default::default()
        }],
        ..Default::default()
    };
    let files = vec![
        file("A", &["B", "C"]),
        file("B", &["C"]),
        file("C", &[]),
        file("C", &[]),
    ];
    assert_eq!(
        auto(
            &native(&FileDescriptorSet { file: files }.encode_to_vec(), "A"),
            b""
        )
        .unwrap(),
        "{}"
    );
}

#[test]
fn json_may_hold_floats_that_it_lacks_and_half_a_surrogate_pair() {
    let decoder = Decoder::new(Format::Json);
    let print = |text: &str| json_of(&decoder, &Parts::new(text.as_bytes()));
    assert_eq!(print(r#"{"v": NaN}"#).unwrap(), r#"{"v":"NaN"}"#);
    assert_eq!(
        print(r#"[1,Infinity,"NaN é",-Infinity,1.10,NaN]"#).unwrap(),
        r#"[1,"Infinity","NaN é","-Infinity",1.10,"NaN"]"#
    );
    assert_eq!(
        print(r#""\ud83d\ude00\ud83d \\ud83d\uDE00""#).unwrap(),
        "\"😀\u{FFFD} \\\\ud83d\u{FFFD}\""
    );
    for text in [
        "[1NaN]", "[NaN1]", "[-NaN]", "{NaN:1}", "[NaN,]", "Inf", "[1/**/]",
    ] {
        assert_eq!(
            print(text).unwrap_err().kind(),
            ErrorKind::Malformed,
            "{text}"
        );
    }

    #[derive(Debug, Deserialize, PartialEq)]
    enum Unit {
        Scaled(f64),
    }
    #[derive(Debug, Deserialize)]
    struct Reading {
        v: f64,
        unit: Unit,
        limits: BTreeMap<u8, Option<f32>>,
    }
    let python = r#"{"v":NaN,"unit":{"Scaled":1.50},"limits":{"1":-Infinity}}"#;
    let java = python
        .replace("NaN", "\"NaN\"")
        .replace("-Infinity", "\"-Infinity\"");
    for text in [python, &java] {
        let reading = decoder
            .decode::<Reading>(&Parts::new(text.as_bytes()))
            .unwrap();
        assert!(reading.v.is_nan());
        assert_eq!(
            (&reading.unit, reading.limits[&1]),
            (&Unit::Scaled(1.5), Some(f32::NEG_INFINITY))
        );
    }
}

fn fit(writer: &str, reader: &str, document: &str) -> Result<String, Error> {
    let of_type = |ty| record(&format!(r#"{{"name":"v","type":{ty}}}"#));
    let writer = schema(SchemaKind::Json, &of_type(writer));
    json_of(
        &reading(Format::Auto, of_type(reader)),
        &Parts::new(document.as_bytes()).with_schema(&writer),
    )
}

const NO_FIELDS: &str = r#"{"type":"record","name":"Object","namespace":"java.lang","fields":[]}"#;
const STATE: &str = r#"{"type":"enum","name":"State","symbols":["NEW","PAID"]}"#;

#[test]
fn what_a_client_writes_under_a_json_schema_fits_it() {
    let objects = format!(r#"["null",{{"type":"map","values":{NO_FIELDS}}}]"#);
    let optional_state = format!(r#"["null",{STATE}]"#);
    for (writer, ty, document) in [
        ("Java: Date", NO_FIELDS, r#"{"v":1709210096789}"#),
        (
            "Java: Map<String, Object>",
            &objects,
            r#"{"v":{"a":1,"b":"x","c":[null],"d":null}}"#,
        ),
        ("Java: a renamed field", r#""long""#, r#"{"order_id":7}"#),
        (
            "Java: a null in a list",
            r#"{"type":"array","items":"string"}"#,
            r#"{"v":["a",null]}"#,
        ),
        ("Java, Go: a quoted number", r#""long""#, r#"{"v":"7"}"#),
        (
            "Python, .NET: an enum's number",
            &optional_state,
            r#"{"v":2}"#,
        ),
        ("Python: an enum's text", STATE, r#"{"v":"paid"}"#),
        (
            "Python: a large integer",
            r#"["null","int"]"#,
            r#"{"v":123456789012345678901234567890}"#,
        ),
        (
            "Go: a nil slice",
            r#"{"type":"array","items":"int"}"#,
            r#"{"v":null}"#,
        ),
        (".NET: a null string", r#""string""#, r#"{"v":null}"#),
        (".NET: uint", r#""string""#, r#"{"v":7}"#),
        (".NET: TimeSpan", PART, r#"{"v":"00:01:30"}"#),
    ] {
        assert_eq!(fit(ty, ty, document).unwrap(), document, "{writer}");
    }
}

#[test]
fn json_still_has_to_fit_what_only_the_reader_asks_for() {
    let only_new = STATE.replace(r#","PAID""#, "");
    for (writer, reader, document, cause) in [
        (
            r#""int""#,
            r#""int""#,
            r#"{"v":"three"}"#,
            "expected a 32-bit integer, found a string",
        ),
        (
            r#""long""#,
            r#""int""#,
            r#"{"v":4294967296}"#,
            "expected a 32-bit integer, found a large integer",
        ),
        (
            r#"["null","int"]"#,
            r#""int""#,
            r#"{"v":null}"#,
            "expected a 32-bit integer, found null",
        ),
        (r#"["null","int"]"#, r#""int""#, "{}", "it is missing"),
        (STATE, &only_new, r#"{"v":"PAID"}"#, "it is not one of NEW"),
    ] {
        assert_eq!(
            fit(writer, reader, document).unwrap_err().to_string(),
            format!("field `v`: {cause}")
        );
    }
}

#[test]
fn a_definition_may_be_anything_that_a_broker_stores() {
    let commented = [b"/* \xA9 Acme */ // parts\n", PART.as_bytes()].concat();
    assert_eq!(
        auto(
            &Arc::new(SchemaInfo::new(SchemaKind::Avro, commented)),
            &FRAMED_BOLT[5..]
        )
        .unwrap(),
        BOLT
    );

    let json_schema = r#"{"type":"object","properties":{"n":{"type":"integer"}}}"#;
    let own = reading(
        Format::Auto,
        json!({"type": "JSON", "data": json_schema}).to_string(),
    );
    let writer = schema(SchemaKind::Json, json_schema);
    assert_eq!(
        json_of(&own, &Parts::new(BOLT.as_bytes()).with_schema(&writer)).unwrap(),
        BOLT
    );
}

#[test]
fn utf16_is_read_as_dotnet_and_java_write_it_or_in_a_named_charset() {
    let utf16 = with_property(SchemaKind::String, "", "__charset", "UTF-16");
    assert_eq!(auto(&utf16, b"h\0\xE9\0").unwrap(), r#""hé""#);
    assert_eq!(auto(&utf16, b"\xFE\xFF\0h\0\xE9").unwrap(), r#""hé""#);
    for (name, payload) in [
        ("utf-16le", &b"h\0\xE9\0"[..]),
        ("UTF-16BE", b"\0h\0\xE9"),
        ("latin1", b"h\xE9"),
    ] {
        for format in [Format::Auto, Format::String] {
            let decoder = Decoder::new(format).with_charset(name).unwrap();
            for message in [Parts::new(payload), Parts::new(payload).with_schema(&utf16)] {
                assert_eq!(json_of(&decoder, &message).unwrap(), r#""hé""#, "{name}");
                assert!(!decoder.passes_through(&message));
            }
        }
    }
    assert_eq!(
        Decoder::default()
            .with_charset("klingon")
            .unwrap_err()
            .kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn gos_integers_are_little_endian_and_its_floats_are_not() {
    let decoder = Decoder::default().with_little_endian_integers();
    for (kind, payload, expected) in [
        (SchemaKind::Int16, &(-2i16).to_le_bytes()[..], "-2"),
        (SchemaKind::Int32, &7i32.to_le_bytes(), "7"),
        (SchemaKind::Int64, &7i64.to_le_bytes(), "7"),
        (SchemaKind::Double, &1.5f64.to_be_bytes(), "1.5"),
    ] {
        assert_eq!(
            json_of(
                &decoder,
                &Parts::new(payload).with_schema(&schema(kind, ""))
            )
            .unwrap(),
            expected
        );
    }
}
