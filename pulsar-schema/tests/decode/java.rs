//! Messages that Pulsar's Java client encoded.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use pulsar_schema::{Decoder, ErrorKind, Format, Parts, ReaderSchema, SchemaKind};
use serde::Deserialize;

use crate::support::*;

fn expected(name: &str) -> String {
    let line = r#"{"count":3,"sku":"A-1"}"#;
    match name {
        "bytes" => r#""AP8=""#,
        "string" => r#""Grüße 🌍""#,
        "string-Shift_JIS" => r#""日本""#,
        _ if name.starts_with("string-") => r#""Grüße""#,
        "bool" => "true",
        "int8" => "-8",
        "int16" => "-1600",
        "int32" => "-320000",
        "int64" => "-9223372036854775808",
        "float" => "0.1",
        "double" => r#""-Infinity""#,
        "date" | "timestamp" | "native-timestamp" => r#""2024-02-29T12:34:56.789Z""#,
        "time" => r#""1970-01-01T01:02:03.004Z""#,
        "instant" => r#""1969-12-31T23:59:59.000000001Z""#,
        "local-date" => r#""1969-07-20""#,
        "local-time" => r#""23:59:59.999999999""#,
        "local-date-time" => r#""1960-01-02T03:04:05.000000006""#,
        "avro" => concat!(
            r#"{"blob":"AP8C","customer":{"id":42,"name":"Zoë","referrer":{"id":-1,"name":"Zoë","#,
            r#""referrer":null}},"lines":[LINE,LINE],"note":null,"rates":{"vat":0.19},"rush":true,"#,
            r#""status":"PAID","total":"12345678901234567890.10","weight":0.1}"#
        ),
        "json" | "json-quirks" | "json-times" => str::from_utf8(&fixture(name).payload).unwrap(),
        "avro-quirks" => concat!(
            r#"{"byNumber":[{"key":7,"value":"seven"}],"label":"set","letter":65,"numbers":[1,-1],"#,
            r#""small":-2,"tiny":-3}"#
        ),
        "avro-times" => concat!(
            r#"{"at":"2024-02-29T12:34:56.789Z","day":"1969-07-20","#,
            r#""id":"123e4567-e89b-12d3-a456-426614174000","local":"2024-02-29T12:00:01","#,
            r#""time":"01:02:03.004"}"#
        ),
        "avro-rare" => concat!(
            r#"{"this$0":5,"größe":"AQI=","price":"-1234567890123456789012345678901234567890.1230","#,
            r#""fee":"-0.05","free":"1.250","id":"123e4567-e89b-12d3-a456-426614174000","#,
            r#""nanos":"1970-01-01T00:00:00.000000001Z","either":[null,7,"s","AQI="]}"#
        ),
        "avro-V1" => r#"{"id":1,"legacy":[LINE],"name":"one","score":0.5}"#,
        "avro-V2" => r#"{"id":2,"name":"two","score":1.5,"status":"PAID"}"#,
        "avro-V3" => r#"{"id":3,"note":"n","score":2.5,"status":"PAID","tags":[],"title":"three"}"#,
        "inline" => r#"{"key":"k","value":LINE}"#,
        "inline-null-key" => r#"{"key":null,"value":LINE}"#,
        "inline-null-value" => r#"{"key":"k","value":null}"#,
        "inline-bytes" => r#"{"key":"/w==","value":""}"#,
        "separated" => r#"{"key":LINE,"value":{"sku":"A-1","count":3}}"#,
        "external" => line,
        "external-inline" => r#"{"key":9,"value":LINE}"#,
        "native" => concat!(
            r#"{"name":"T","fields":[{"kind":"TYPE_STRING","cardinality":"CARDINALITY_UNKNOWN","#,
            r#""number":-4,"name":"","type_url":"","oneof_index":0,"packed":true,"options":[],"#,
            r#""json_name":"","default_value":""}],"oneofs":["o"],"options":[],"#,
            r#""source_context":{"file_name":"f"},"syntax":"SYNTAX_PROTO2","edition":""}"#
        ),
        "native-map" => {
            r#"{"fields":{"a":{"number_value":1.5},"b":{"list_value":{"values":[{"number_value":1.5}]}}}}"#
        }
        "protobuf" => r#"{"seconds":1709210096,"nanos":789000000}"#,
        _ => panic!("nothing is expected of {name}"),
    }
    .replace("LINE", line)
}

#[test]
fn every_schema_type_gives_the_value_that_java_wrote() {
    let decoder = with_registry(Decoder::default());
    for fixture in FIXTURES.iter() {
        assert_eq!(
            json_of(&decoder, fixture).unwrap(),
            expected(&fixture.name),
            "{}",
            fixture.name
        );
    }
}

#[test]
fn every_schema_as_the_admin_tool_shows_it_reads_its_own_messages() {
    for fixture in FIXTURES
        .iter()
        .filter(|fixture| !fixture.name.starts_with("external"))
    {
        let file = fixture.line["file"].as_str().unwrap();
        let decoder = reading(Format::Auto, file);
        assert_eq!(
            json_of(&decoder, fixture).unwrap(),
            expected(&fixture.name),
            "{}",
            fixture.name
        );

        let declared = ReaderSchema::parse(file.as_bytes())
            .unwrap()
            .declaration(Format::Auto)
            .unwrap();
        assert_eq!(declared.kind(), fixture.schema.kind());
        if matches!(
            declared.kind(),
            SchemaKind::Avro | SchemaKind::Json | SchemaKind::KeyValue
        ) {
            assert_eq!(
                declared.definition(),
                fixture.schema.definition(),
                "{}",
                fixture.name
            );
        }
    }
}

#[test]
fn three_versions_evolve_as_they_do_in_java() {
    let decoder = reading(Format::Avro, fixture("avro-V3").schema.definition());
    for name in ["avro-V1", "avro-V2", "avro-V3", "avro-V1"] {
        let decoded = decoder.decode::<serde_json::Value>(fixture(name)).unwrap();
        assert_eq!(decoded.value(), &fixture(name).line["as_v3"]);
        assert_eq!(decoded.schema(), Some(&fixture(name).schema));
    }
}

#[test]
fn an_old_reader_names_the_field_that_it_cannot_take() {
    let decoder = reading(Format::Avro, record(r#"{"name":"id","type":"int"}"#));
    assert_eq!(
        json_of(&decoder, fixture("avro-V1")).unwrap(),
        r#"{"id":1}"#
    );
    assert_eq!(
        json_of(&decoder, fixture("avro-V2"))
            .unwrap_err()
            .to_string(),
        "field `id`: it was written as long, which the reader's schema cannot read as int"
    );
}

#[derive(Debug, Deserialize, PartialEq)]
struct Line<'a> {
    sku: &'a str,
    count: u8,
}

const LINE: Line = Line {
    sku: "A-1",
    count: 3,
};

#[test]
fn one_type_takes_a_record_from_avro_and_from_json() {
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "UPPERCASE")]
    enum Status {
        New,
        Paid,
    }
    #[derive(Deserialize)]
    struct Customer {
        id: i64,
        referrer: Option<Box<Customer>>,
    }
    #[derive(Deserialize)]
    struct Order<'a> {
        customer: Customer,
        #[serde(borrow)]
        lines: Vec<Line<'a>>,
        rates: BTreeMap<String, f64>,
        status: Status,
        note: Option<String>,
    }
    let mut decoder = Decoder::default();
    for name in ["avro", "json"] {
        let order = decoder
            .decode_borrowed::<Order>(fixture(name))
            .unwrap()
            .into_value();
        assert_eq!(
            (order.customer.id, order.customer.referrer.unwrap().id),
            (42, -1)
        );
        assert_eq!(order.lines, [LINE, LINE]);
        assert_eq!(
            (order.rates["vat"], order.status, order.note),
            (0.19, Status::Paid, None)
        );
    }
}

#[test]
fn logical_types_take_the_form_that_the_type_asks_for() {
    #[derive(Deserialize)]
    struct Times {
        at: SystemTime,
        day: i32,
        local: String,
    }
    #[derive(Deserialize)]
    struct Rare {
        fee: f64,
        free: String,
        größe: [u8; 2],
    }
    let decoder = Decoder::default();
    let times = decoder.decode::<Times>(fixture("avro-times")).unwrap();
    assert_eq!(
        times.at,
        SystemTime::UNIX_EPOCH + Duration::from_millis(1_709_210_096_789)
    );
    assert_eq!(
        (times.day, times.local.as_str()),
        (-165, "2024-02-29T12:00:01")
    );
    let rare = decoder.decode::<Rare>(fixture("avro-rare")).unwrap();
    assert_eq!(
        (rare.fee, rare.free.as_str(), rare.größe),
        (-0.05, "1.250", [1, 2])
    );
    assert_eq!(
        *decoder.decode::<i64>(fixture("timestamp")).unwrap(),
        1_709_210_096_789
    );
}

#[test]
fn a_key_value_is_a_pair_or_a_struct() {
    #[derive(Deserialize)]
    struct Entry<'a> {
        key: Option<String>,
        #[serde(borrow)]
        value: Line<'a>,
    }
    let mut decoder = Decoder::default();
    assert_eq!(
        *decoder
            .decode_borrowed::<(Line, Line)>(fixture("separated"))
            .unwrap(),
        (LINE, LINE)
    );
    let entry = decoder
        .decode_borrowed::<Entry>(fixture("inline-null-key"))
        .unwrap()
        .into_value();
    assert_eq!((entry.key, entry.value), (None, LINE));
    let error = decoder
        .decode::<(String, BTreeMap<String, u8>)>(fixture("inline"))
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.path()),
        (ErrorKind::Mismatch, Some("value.sku"))
    );
}

#[test]
fn a_tombstone_keeps_its_separate_key() {
    let tombstone = |name| {
        Parts::default()
            .with_key(b"\x02\x00")
            .with_schema(&fixture(name).schema)
    };
    let decoder = Decoder::default();
    let separated = json_of(&decoder, &tombstone("separated")).unwrap();
    assert_eq!(separated, r#"{"key":{"count":1,"sku":null},"value":null}"#);
    assert_eq!(json_of(&decoder, &tombstone("inline")).unwrap(), "null");
}

#[test]
fn a_plain_reader_schema_applies_to_the_value_of_a_key_value() {
    let decoder = reading(Format::Avro, record(r#"{"name":"count","type":"double"}"#));
    assert_eq!(
        json_of(&decoder, fixture("inline")).unwrap(),
        r#"{"key":"k","value":{"count":3.0}}"#
    );
}
