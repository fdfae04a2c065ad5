use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use pulsar_schema::{Decoder, Encoded, Error, Format, Parts, ReaderSchema, SchemaInfo, SchemaKind};

/// A message that the Java client encoded.
#[derive(Clone, Debug)]
pub struct Fixture {
    pub name: String,
    pub schema: Arc<SchemaInfo>,
    pub payload: Vec<u8>,
    key: Option<Vec<u8>>,
    schema_id: Option<Vec<u8>>,
    pub line: serde_json::Value,
}

impl Encoded for Fixture {
    fn payload(&self) -> Option<&[u8]> {
        Some(&self.payload)
    }

    fn writer_schema(&self) -> Option<&Arc<SchemaInfo>> {
        Some(&self.schema)
    }

    fn key_bytes(&self) -> Option<Cow<'_, [u8]>> {
        self.key.clone().map(Cow::Owned)
    }

    fn schema_id(&self) -> Option<&[u8]> {
        self.schema_id.as_deref()
    }
}

impl Fixture {
    fn parse(line: &str) -> Self {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let bytes = |key: &str| {
            line[key]
                .as_str()
                .map(|text| BASE64_STANDARD.decode(text).unwrap())
        };
        let kind = SchemaKind::from_name(line["type"].as_str().unwrap()).unwrap();
        let mut schema = SchemaInfo::new(kind, bytes("definition").unwrap_or_default());
        for (name, value) in line["properties"].as_object().unwrap() {
            schema = schema.with_property(name, value.as_str().unwrap());
        }
        Self {
            name: line["name"].as_str().unwrap().into(),
            schema: Arc::new(schema),
            payload: bytes("payload").unwrap(),
            key: bytes("key"),
            schema_id: bytes("schema_id"),
            line,
        }
    }

    pub fn with_definition(&self, definition: Vec<u8>) -> Self {
        let schema = SchemaInfo::new(self.schema.kind(), definition);
        let schema = self
            .schema
            .properties()
            .iter()
            .fold(schema, |all, (k, v)| all.with_property(k, v));
        Self {
            schema: Arc::new(schema),
            ..self.clone()
        }
    }

    pub fn with_payload(&self, payload: Vec<u8>) -> Self {
        Self {
            payload,
            ..self.clone()
        }
    }
}

pub static FIXTURES: LazyLock<Vec<Fixture>> = LazyLock::new(|| {
    include_str!("../java/fixtures.jsonl")
        .lines()
        .map(Fixture::parse)
        .collect()
});

pub fn fixture(name: &str) -> &'static Fixture {
    FIXTURES
        .iter()
        .find(|fixture| fixture.name == name)
        .unwrap()
}

pub fn schema(kind: SchemaKind, definition: &str) -> Arc<SchemaInfo> {
    Arc::new(SchemaInfo::new(kind, definition))
}

pub fn avro(definition: &str) -> Arc<SchemaInfo> {
    schema(SchemaKind::Avro, definition)
}

pub fn record(fields: &str) -> String {
    format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#)
}

pub fn reading(format: Format, file: impl AsRef<[u8]>) -> Decoder {
    Decoder::new(format)
        .with_reader_schema(ReaderSchema::parse(file).unwrap())
        .unwrap()
}

pub fn json_of(decoder: &Decoder, message: &impl Encoded) -> Result<String, Error> {
    decoder.decode_value(message).map(|value| value.to_string())
}

pub fn auto(schema: &Arc<SchemaInfo>, payload: &[u8]) -> Result<String, Error> {
    json_of(
        &Decoder::default(),
        &Parts::new(payload).with_schema(schema),
    )
}

/// Knows the two ids that the fixtures use.
pub fn with_registry(decoder: Decoder) -> Decoder {
    decoder.with_external_schemas(|id| match id {
        [1] => Ok(SchemaInfo::new(SchemaKind::Int32, "")),
        [2, 3] => Ok(SchemaInfo::new(
            SchemaKind::Avro,
            record(r#"{"name":"count","type":"int"},{"name":"sku","type":["null","string"]}"#),
        )),
        _ => Err("no such id"),
    })
}
