//! The schema that the application reads by, from the files that people have.

use std::sync::Arc;

use pulsar_proto::{SchemaInfo, SchemaKind};

use crate::error::{Error, Result};
use crate::format::json::{self, Shape};
use crate::format::key_value::{self, NAMES};
use crate::select::Settings;
use crate::{Format, Limits, Value};

/// The keys of a Pulsar schema file, and of what `pulsar-admin` and the admin API print.
const PULSAR_KEYS: [&str; 7] = ["type", "schema", "data", "properties", "name", "version", "timestamp"];

/// The schema that the application reads by: Avro values are converted to it, and JSON values must fit it.
#[derive(Clone, Debug)]
pub struct ReaderSchema(Source);

#[derive(Clone, Debug)]
enum Source {
    Declared(Arc<SchemaInfo>),
    Sample(Arc<Shape>),
}

impl ReaderSchema {
    /// Reads a file that holds an Avro schema, a Pulsar schema (`{"type": "AVRO", "schema": …}`), or else
    /// a sample JSON document. It may be in UTF-8, UTF-16 or UTF-32, with comments and trailing commas.
    pub fn parse(file: impl AsRef<[u8]>) -> Result<Self> {
        Self::parse_with_limits(file, &Limits::default())
    }

    /// Like [`parse`](Self::parse), for a file that is over the default limits.
    pub fn parse_with_limits(file: impl AsRef<[u8]>, limits: &Limits) -> Result<Self> {
        let document = json::document(file.as_ref(), limits)?;
        let pulsar = document.get("schemaInfo").unwrap_or(&document);
        if is_pulsar_schema(pulsar) {
            Self::checked(pulsar_schema(pulsar, limits)?, limits)
        } else if is_avro_schema(&document) {
            Self::checked(SchemaInfo::new(SchemaKind::Avro, document.to_string()), limits)
        } else {
            Ok(Self::of_sample(&document))
        }
    }

    /// Reads a sample JSON document, even one that looks like a schema.
    ///
    /// A value fits when it has each field of the sample, with the same JSON type. It may have more. A null
    /// in the sample allows anything, or nothing. Each item of an array must fit one of the sample's items.
    pub fn sample(file: impl AsRef<[u8]>) -> Result<Self> {
        json::document(file.as_ref(), &Limits::default()).map(|document| Self::of_sample(&document))
    }

    /// Takes a schema as Pulsar holds it.
    pub fn from_info(schema: SchemaInfo) -> Result<Self> {
        Self::checked(schema, &Limits::default())
    }

    /// The schema to declare when subscribing, so that the broker checks it against the topic's.
    ///
    /// An Avro schema is declared as JSON when that is the format. A sample gives `None`: a broker may
    /// register what is declared, and a guess from one document should not become a topic's schema.
    pub fn declaration(&self, format: Format) -> Option<SchemaInfo> {
        let schema = self.info()?;
        let kind = match (schema.kind(), format) {
            (SchemaKind::Avro, Format::Json) => SchemaKind::Json,
            (SchemaKind::Json, Format::Avro) => SchemaKind::Avro,
            (kind, _) => kind,
        };
        let declared = SchemaInfo::new(kind, schema.definition()).with_name(schema.name());
        Some(schema.properties().iter().fold(declared, |all, (name, value)| all.with_property(name, value)))
    }

    pub(crate) fn info(&self) -> Option<&SchemaInfo> {
        if let Source::Declared(schema) = &self.0 { Some(schema) } else { None }
    }

    pub(crate) fn shape(&self) -> Option<&Arc<Shape>> {
        if let Source::Sample(shape) = &self.0 { Some(shape) } else { None }
    }

    pub(crate) fn check_format(&self, format: Format) -> Result<()> {
        use SchemaKind::{Avro, Bytes, Json, KeyValue, String};
        match (format, self.info().map(SchemaInfo::kind)) {
            (Format::Auto, _)
            | (Format::Json, None)
            | (Format::Json | Format::Avro, Some(Avro | Json | KeyValue))
            | (Format::String, Some(String))
            | (Format::Bytes, Some(Bytes)) => Ok(()),
            (_, kind) => Err(Error::invalid_schema(format_args!(
                "the format {format:?} cannot use {}",
                kind.map_or("a sample document".into(), |kind| format!("a schema of type {}", kind.name()))
            ))),
        }
    }

    fn of_sample(document: &Value) -> Self {
        Self(Source::Sample(Arc::new(Shape::of_sample(document))))
    }

    /// Compiles the schema once, so that its faults show before the first message does.
    fn checked(schema: SchemaInfo, limits: &Limits) -> Result<Self> {
        // Without the feature, an Avro schema can still describe JSON.
        let describes_json = !cfg!(feature = "avro") && schema.kind() == SchemaKind::Avro;
        let format = if describes_json { Format::Json } else { Format::Auto };
        let reader = Self(Source::Declared(Arc::new(schema)));
        Settings { format, reader: Some(reader.clone()), limits: limits.clone(), ..Settings::default() }
            .compile(None, None)?;
        Ok(reader)
    }
}

/// A misspelt or missing type beside `schema` counts, so that it is reported and not taken for a sample.
fn is_pulsar_schema(document: &Value) -> bool {
    let name = document.get("type").and_then(Value::as_str).unwrap_or_default();
    let is_kind = key_value::kind_named(name).is_ok();
    let has_only_pulsar_keys = document.fields().all(|(key, _)| PULSAR_KEYS.contains(&key));
    if document.get("schema").is_some() {
        return is_kind || has_only_pulsar_keys;
    }
    // Many events are a `type` and their `data`. The admin API writes its types in capitals.
    let is_event = document.get("data").is_some() && name.contains(char::is_lowercase);
    is_kind && has_only_pulsar_keys && !is_event && !is_avro_primitive(name)
}

/// A record with a fault counts, for the same reason.
fn is_avro_schema(document: &Value) -> bool {
    if let Some(branches) = document.as_array() {
        return branches.first().is_some_and(is_avro_schema);
    }
    if let Some(name) = document.as_str() {
        return is_avro_primitive(name);
    }
    let has = |key| document.get(key).is_some();
    let first_field = document.lookup("fields.0");
    match document.get("type").and_then(Value::as_str) {
        Some(_) if first_field.is_some_and(|field| field.get("type").is_some()) && has("name") => true,
        Some("record" | "error") if has("fields") => true,
        Some("record") => has("name"),
        Some("enum") => has("symbols"),
        Some("array") => has("items"),
        Some("map") => has("values"),
        Some("fixed") => has("size"),
        Some(name) => is_avro_primitive(name) && (has("logicalType") || document.fields().len() == 1),
        None => false,
    }
}

fn is_avro_primitive(name: &str) -> bool {
    crate::format::avro::schema::Type::primitive(name).is_some()
}

fn pulsar_schema(file: &Value, limits: &Limits) -> Result<SchemaInfo> {
    let text = |key| file.get(key).and_then(Value::as_str).unwrap_or_default();
    let kind = match text("type") {
        "" => return Err(Error::invalid_schema("a Pulsar schema needs a `type`, such as AVRO or JSON")),
        name => key_value::kind_named(name)?,
    };
    let parsed;
    let definition = match file.get("schema").or(file.get("data")) {
        Some(inline) if inline.as_str().is_none() => inline,
        quoted => {
            let quoted = quoted.and_then(Value::as_str).unwrap_or_default().trim();
            parsed =
                if quoted.is_empty() { Value::default() } else { json::document(quoted.as_bytes(), limits)? };
            &parsed
        }
    };
    let schema = if kind == SchemaKind::KeyValue {
        let half = |name| match definition.get(name) {
            Some(half) => pulsar_schema(half, limits).map_err(|error| error.in_field(name)),
            None => Err(Error::invalid_schema(format_args!("a KEY_VALUE schema needs `{name}`"))),
        };
        key_value::join(&[half(NAMES[0])?, half(NAMES[1])?])?
    } else {
        SchemaInfo::new(kind, if definition.is_null() { String::new() } else { definition.to_string() })
    };
    let schema = schema.with_name(text("name"));
    Ok(key_value::with_properties(schema, file.get("properties").unwrap_or(&Value::default())))
}
