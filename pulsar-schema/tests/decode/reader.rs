//! Reader schemas from files.

use pulsar_schema::{Decoder, ErrorKind, Format, Parts, ReaderSchema, SchemaKind};

use crate::support::*;

const PLAIN: &str =
    r#"{"type":"record","name":"R","doc":"http://é","fields":[{"name":"a","type":"int"}]}"#;

#[test]
fn every_ordinary_spelling_gives_the_same_schema() {
    let commented = "// orders\n{\"type\": \"record\", /* a */ \"name\": \"R\", \"doc\": \"http://é\",\n\
                     \"fields\": [{\"name\": \"a\", \"type\": \"int\"}\n]} // end";
    let older = r#"{"version":0,"type":"STRING","schema":""}"#;
    let marked = format!("\u{FEFF}{PLAIN}");
    let quoted = serde_json::to_string(PLAIN).unwrap();
    let files: [Vec<u8>; 12] = [
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!(
            r#"{{"getSchemaResponses":[{{"version":1,"type":"AVRO","data":{quoted}}},{older}]}}"#
        )
        .into(),
        format!(
            "{{\"type\":\"STRING\",\"schema\":\"\"}}\n{{\"type\":\"AVRO\",\"schema\":{PLAIN}}}\n"
        )
        .into(),
        format!(r#"[{older},{{"version":1,"schemaInfo":{{"type":"AVRO","schema":{PLAIN}}}}}]"#)
            .into(),
        commented.into(),
        commented.replace('\n', "\r\n").into(),
        commented.replace('\n', "\r").into(),
        format!(r#"{{"type":"AVRO","schema":{quoted},"properties":{{}}}}"#).into(),
        format!(r#"{{"type":"avro","schema":{PLAIN}}}"#).into(),
        format!(r#"{{"version":3,"type":"AVRO","timestamp":0,"data":{quoted},"properties":{{}}}}"#)
            .into(),
    ];
    for file in files {
        let declared = ReaderSchema::parse(&file)
            .unwrap()
            .declaration(Format::Auto)
            .unwrap();
        assert_eq!(
            (declared.kind(), declared.definition()),
            (SchemaKind::Avro, PLAIN.as_bytes())
        );
    }
}

#[test]
fn a_faulty_schema_is_not_taken_for_a_sample() {
    for (file, cause) in [
        (r#"{"type":"record","name":"R"}"#, "`fields` is missing"),
        (
            &PLAIN.replace("record", "recrod"),
            "`recrod` is not defined",
        ),
        (
            &PLAIN.replace("\"int\"", "\"integer\""),
            "field `a`: in the schema: the type `integer` is not defined",
        ),
        (
            r#"{"type":"ARVO","schema":""}"#,
            "`ARVO` is not a Pulsar schema type",
        ),
        (r#"{"schema":"","properties":{}}"#, "needs a `type`"),
        (
            r#"{"type":"AVRO","schema":""}"#,
            "field `schema`: in the schema: it is empty",
        ),
        (
            r#"{"type":"AVRO","data":"x","properties":{},"more":1}"#,
            "field `data`: in the schema: not JSON",
        ),
        (
            r#"{"type":"AVRO","properties":{}}"#,
            "field `schema`: in the schema: it is missing",
        ),
        (r#"{"type":"KEY_VALUE","schema":{}}"#, "needs `key`"),
        ("{\n\"a\": 'b'}", "line 2 column 6"),
        (" \n", "it is empty"),
        (
            r#"{"type":"recrod","name":"R"}"#,
            "a schema or a sample document: in the schema: the type `recrod`",
        ),
        (
            r#"{"type":"enmu","name":"E","symbols":["A"]}"#,
            "`enmu` is not defined",
        ),
        (r#"{"type":"array","itmes":"int"}"#, "`items` is missing"),
        (r#"{"tpye":"array","items":"int"}"#, "`type` is missing"),
        (&PLAIN.replacen("type", "tpye", 1), "`type` is missing"),
        (r#""strnig""#, "`strnig` is not defined"),
        (r#"["nul","string"]"#, "`nul` is not defined"),
        (
            r#"{"type":"AVRO","shema":"\"int\""}"#,
            "its definition in `schema`",
        ),
        (
            &format!(r#"{{"subject":"s","id":1,"schema":{PLAIN}}}"#),
            "`schema` holds a schema",
        ),
        (
            r#"{"type":"object","properties":{"a":{"type":"integer"}}}"#,
            "JSON Schema",
        ),
        (
            r#"{"reason":"Schema not found"}"#,
            "a refusal from the admin API",
        ),
        (
            r#"{"type":"KEY_VALUE","data":"{\"key\":\"\",\"value\":\"\"}"}"#,
            "needs `key.schema.type`",
        ),
        (r#"{"a":1,}"#, "trailing comma"),
        ("{}\n{}", "trailing characters"),
    ] {
        let error = ReaderSchema::parse(file.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSchema, "{file}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn bytes_that_are_not_text_are_refused() {
    let files: [Vec<u8>; 3] = [
        PLAIN.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "\u{FEFF}{}"
            .chars()
            .flat_map(|c| u32::from(c).to_le_bytes())
            .collect(),
        b"{\"caf\xE9\":1}".into(),
    ];
    for file in files {
        for refusal in [ReaderSchema::parse(&file), ReaderSchema::sample(&file)] {
            assert_eq!(
                refusal.unwrap_err().to_string(),
                "it is not text in UTF-8, or in UTF-16 with a byte order mark"
            );
        }
    }
}

#[test]
fn a_sample_with_a_type_field_is_still_a_sample_and_declares_nothing() {
    for file in [
        r#"{"type":"order","data":{}}"#,
        r#"{"type":"error","name":"Oops","code":7}"#,
        r#"{"type":"string","id":1}"#,
        r#"{"type":"time","data":"12:00"}"#,
        r#"{"schema":{"type":"struct","fields":[]},"payload":{}}"#,
    ] {
        assert_eq!(
            ReaderSchema::parse(file.as_bytes())
                .unwrap()
                .declaration(Format::Json),
            None,
            "{file}"
        );
    }
    let forced = ReaderSchema::sample(PLAIN.as_bytes()).unwrap();
    assert_eq!(forced.declaration(Format::Json), None);
    let error = Decoder::new(Format::Avro)
        .with_reader_schema(forced)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the format Avro cannot use a sample document"
    );
}

#[test]
fn values_must_fit_the_sample() {
    let decoder = reading(
        Format::Auto,
        r#"{"id":1,"any":null,"lines":[{"sku":"a"},0],"tags":[]}"#,
    );
    let check = |text: &str| {
        let message = Parts::new(text.as_bytes());
        let typed = decoder
            .decode::<serde_json::Value>(&message)
            .err()
            .map(|error| error.to_string());
        assert_eq!(
            typed,
            decoder
                .decode_value(&message)
                .err()
                .map(|error| error.to_string())
        );
        typed.unwrap_or_default()
    };
    assert_eq!(
        check(r#"{"id":1.5,"more":1,"lines":[2,{"sku":""}],"tags":[1,"a"]}"#),
        ""
    );
    assert_eq!(
        check(r#"{"id":"1"}"#),
        "field `id`: expected a number, found a string"
    );
    assert_eq!(
        check(r#"{"id":1,"lines":[{}]}"#),
        "field `lines[0].sku`: it is missing"
    );
    assert_eq!(
        check(r#"{"id":1,"lines":[0,true]}"#),
        "field `lines[1]`: expected an object or a number, found a boolean"
    );
    assert_eq!(check("[]"), "expected an object, found an array");
}

#[test]
fn an_avro_schema_describes_json() {
    let declared = ReaderSchema::parse(PLAIN.as_bytes())
        .unwrap()
        .declaration(Format::Json)
        .unwrap();
    assert_eq!(declared.kind(), SchemaKind::Json);

    let json = fixture("json");
    let decoder = reading(Format::Json, json.schema.definition());
    for (from, to, expected) in [
        ("PAID", "LOST", "field `status`: it is not one of NEW, PAID"),
        (
            ":42",
            ":4.5",
            "field `customer.id`: expected a 64-bit integer, found a number",
        ),
        (
            "0.19",
            "[]",
            "field `rates.*`: expected a number, found an array",
        ),
        ("rush", "hush", "field `rush`: it is missing"),
    ] {
        let changed = str::from_utf8(&json.payload).unwrap().replace(from, to);
        assert_eq!(
            json_of(&decoder, &Parts::new(changed.as_bytes()))
                .unwrap_err()
                .to_string(),
            expected
        );
    }
}
