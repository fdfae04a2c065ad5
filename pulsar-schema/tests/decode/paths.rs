//! Whether a schema has a place for a path.

use pulsar_schema::{Decoder, Format, Parts};

use crate::support::*;

#[test]
fn a_path_is_checked_against_each_kind_of_schema() {
    // Those that it has lead to nothing in the value itself, so the schema must have told.
    for (name, has, lacks) in [
        (
            "avro",
            "customer.referrer.referrer.referrer.id",
            "customer.referrer.idd",
        ),
        ("avro", "lines[7].sku", "lines.sku"),
        ("avro", "rates.any.key", "status.x"),
        ("json", "lines.7.count", "lines.7.cnt"),
        ("native", "fields[3].options[0].name", "fields[0].nam"),
        ("native-map", "fields.zzz.number_value", "field"),
        ("inline-null-value", "value.sku", "sku"),
        ("inline-null-value", "value.count", "value.counts"),
    ] {
        let check = |path| Decoder::default().check_path(fixture(name), path);
        assert!(check(has).unwrap(), "{name}: {has}");
        assert!(check(lacks).is_err(), "{name}: {lacks}");
    }
    assert!(
        Decoder::default()
            .check_path(fixture("int32"), "a")
            .is_err()
    );
    let error = Decoder::default()
        .check_path(fixture("avro"), "lines[0].skew")
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "its schema has no such field, only count, sku"
    );
}

#[test]
fn text_and_bytes_tell_nothing() {
    assert!(
        !Decoder::default()
            .check_path(&Parts::new(b"{}"), "a")
            .unwrap()
    );
    for name in ["string", "bytes"] {
        assert!(!Decoder::default().check_path(fixture(name), "a").unwrap());
    }
}

#[test]
fn json_may_have_more_than_its_schema() {
    let message = fixture("json").with_payload(br#"{"extra": 1}"#.to_vec());
    assert!(Decoder::default().check_path(&message, "extra").unwrap());
}

#[test]
fn avro_has_the_fields_of_its_reader_schema() {
    let decoder = reading(Format::Avro, fixture("avro-V3").schema.definition());
    assert!(decoder.check_path(fixture("avro-V1"), "title").unwrap());
    assert!(decoder.check_path(fixture("avro-V1"), "legacy").is_err());
}
