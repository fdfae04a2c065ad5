//! Targets for `pulsar-schema`.

use std::sync::Arc;

use pulsar_schema::{Decoder, Format, Parts, ReaderSchema, SchemaInfo};
use serde::de::IgnoredAny;

use super::input::Input;

const FORMATS: [Format; 5] = [
    Format::Auto,
    Format::Bytes,
    Format::String,
    Format::Json,
    Format::Avro,
];

/// Any payload under any writer's schema.
pub fn schema(bytes: &[u8]) {
    let mut input = Input(bytes);
    decode(Decoder::new(input.pick(&FORMATS)), input);
}

/// The same, with any file as the reader's schema or as a sample.
pub fn schema_file(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (file, format) = (input.field(), input.pick(&FORMATS));
    for reader in [ReaderSchema::parse(file), ReaderSchema::sample(file)]
        .into_iter()
        .flatten()
    {
        reader.declaration(format);
        if let Ok(decoder) = Decoder::new(format).with_reader_schema(reader) {
            decode(decoder, Input(input.0));
        }
    }
}

/// Whatever is accepted prints as JSON, and can also be skipped.
fn decode(decoder: Decoder, mut input: Input<'_>) {
    let kind = (input.byte() % 24).into();
    let mut schema = pulsar_proto::wire::Schema {
        kind,
        schema_data: input.field().into(),
        ..Default::default()
    };
    for _ in 0..input.byte() % 16 {
        schema.properties.push(pulsar_proto::wire::KeyValue::new(
            input.field(),
            input.field(),
        ));
    }
    let schema = Arc::new(SchemaInfo::from_wire(schema));
    let key = input.field();
    let message = Parts::new(input.0).with_key(key).with_schema(&schema);
    let skipped = decoder.decode::<IgnoredAny>(&message).map(drop);
    if let Ok(value) = decoder.decode_value(&message) {
        serde_json::from_str::<IgnoredAny>(&value.to_string()).expect("a value prints as JSON");
        skipped.expect("what decodes can be skipped");
    }
}
