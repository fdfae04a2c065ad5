//! No error gives away the payload.

#![allow(dead_code, reason = "these types are only there to be refused")]

use std::collections::BTreeMap;
use std::sync::Arc;

use pulsar_schema::{Decoder, Error, Format, Parts, SchemaInfo, SchemaKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::support::{auto, avro, json_of, reading, record, schema};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Account {
    pin: Option<u8>,
    state: Option<State>,
    owner: Option<Checked>,
    cards: Option<BTreeMap<String, Vec<Account>>>,
}

#[derive(Debug, Deserialize)]
enum State {
    Open,
}

#[derive(Debug, Deserialize)]
enum Never {}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Checked;

impl TryFrom<String> for Checked {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Err(format!("{text} is nobody"))
    }
}

#[track_caller]
fn shown(error: &Error) -> String {
    let all = format!(
        "{error} {error:?} {:?}",
        pulsar_core::Error::from(error.clone())
    );
    assert!(!all.contains("hunter2") && !all.contains("4711"), "{all}");
    error.to_string()
}

#[track_caller]
fn refusal<T: DeserializeOwned>(
    format: Format,
    payload: &[u8],
    writer: Option<&Arc<SchemaInfo>>,
) -> Error {
    let parts = writer.map_or(Parts::new(payload), |schema| {
        Parts::new(payload).with_schema(schema)
    });
    Decoder::new(format)
        .decode::<T>(&parts)
        .err()
        .expect("it does not fit")
}

#[test]
fn json_gives_the_path_and_the_kinds() {
    for (json, wanted) in [
        (
            r#""hunter2""#,
            "invalid type: string, expected struct Account",
        ),
        (
            r#"{"pin": "a\", expected hunter2"}"#,
            "field `pin`: invalid type: string, expected u8",
        ),
        (
            r#"{"pin": 4711}"#,
            "field `pin`: invalid value: integer, expected u8",
        ),
        (
            r#"{"pin": 4711.5}"#,
            "field `pin`: invalid type: floating point, expected u8",
        ),
        (
            r#"{"state": "hunter2"}"#,
            "field `state`: unknown variant, expected `Open`",
        ),
        (r#"{"owner": "hunter2"}"#, "the type refuses this value"),
        (
            r#"{"hunter2": 1}"#,
            "field `*`: unknown field, expected one of `pin`",
        ),
        (
            r#"{"cards": {"hunter2": [{}, {"pin": true}]}}"#,
            "field `cards.*[1].pin`: invalid type: boolean",
        ),
        (r#"{"pin": hunter2}"#, "not JSON: expected value"),
    ] {
        let text = shown(&refusal::<Account>(Format::Json, json.as_bytes(), None));
        assert!(text.starts_with(wanted), "{text}");
        let text = shown(&refusal::<Account>(Format::Auto, json.as_bytes(), None));
        assert!(
            text.ends_with("such as JSON: invalid type: string, expected struct Account"),
            "{text}"
        );
    }
    assert_eq!(
        shown(&refusal::<Never>(
            Format::Json,
            br#""a, expected hunter2""#,
            None
        )),
        "unknown variant"
    );
}

#[test]
fn the_rest_is_there_for_a_program_that_asks() {
    let error = refusal::<Account>(
        Format::Json,
        br#"{"cards": {"4711": [{"owner": "hunter2"}]}}"#,
        None,
    );
    assert_eq!(error.path(), Some("cards.4711[0]"));
    assert!(
        error
            .sensitive_detail()
            .unwrap()
            .starts_with("hunter2 is nobody")
    );
}

#[test]
fn no_other_format_quotes_a_value() {
    let (text, long, map) = (
        avro(r#""string""#),
        avro(r#""long""#),
        avro(r#"{"type":"map","values":"string"}"#),
    );
    let (avro_text, avro_4711) = (b"\x0ehunter2", b"\xce\x49");
    let symbols = |list| format!(r#"{{"type":"enum","name":"E","symbols":[{list}]}}"#);
    let parse = |bytes: &[u8]| Err::<(), _>(String::from_utf8_lossy(bytes).into_owned());
    let fit = |field: &str, json: &str| {
        let reader = reading(
            Format::Json,
            record(&format!(r#"{{"name":"a","type":{field}}}"#)),
        );
        json_of(&reader, &Parts::new(json.as_bytes())).unwrap_err()
    };
    let secret_symbol = avro(&symbols(r#""hunter2""#));
    let errors = [
        refusal::<u8>(Format::String, b"hunter2", None),
        refusal::<State>(Format::String, b"hunter2", None),
        refusal::<Checked>(Format::String, b"hunter2", None),
        refusal::<u8>(Format::Bytes, b"hunter2", None),
        refusal::<u8>(
            Format::Auto,
            &4711_i32.to_be_bytes(),
            Some(&schema(SchemaKind::Int32, "")),
        ),
        refusal::<u8>(Format::Auto, avro_text, Some(&text)),
        refusal::<u8>(Format::Auto, avro_4711, Some(&long)),
        refusal::<BTreeMap<String, u8>>(Format::Auto, b"\x02\x0ehunter2\x0ehunter2\0", Some(&map)),
        refusal::<BTreeMap<u8, String>>(Format::Auto, b"\x02\x0ehunter2\x0ehunter2\0", Some(&map)),
        auto(&avro(r#"["null","int"]"#), avro_4711).unwrap_err(),
        json_of(
            &reading(Format::Avro, symbols(r#""A""#)),
            &Parts::new(b"\0").with_schema(&secret_symbol),
        )
        .unwrap_err(),
        fit(r#""string""#, r#"{"a": 4711}"#),
        fit(&symbols(r#""A""#), r#"{"a": "hunter2"}"#),
        fit(
            r#"{"type":"map","values":"int"}"#,
            r#"{"a": {"hunter2": 4711.5}}"#,
        ),
        Decoder::default()
            .decode_protobuf(&Parts::new(b"hunter2"), parse)
            .unwrap_err(),
    ];
    for error in &errors {
        assert!(!shown(error).is_empty());
    }
    assert!(!format!("{:?}", Parts::new(b"hunter2")).contains("104"));
}
