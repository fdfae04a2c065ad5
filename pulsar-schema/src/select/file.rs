//! Tells the kinds of schema file apart, and reads those that Pulsar's tools print.

use pulsar_proto::{SchemaInfo, SchemaKind};
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::format::avro::schema::{Schema, Type};
use crate::format::key_value::{self, NAMES};
use crate::format::{json, text};
use crate::{Limits, Value};

/// The keys of a Pulsar schema file, and of what `pulsar-admin` and the admin API print.
const PULSAR_KEYS: [&str; 7] = [
    "type",
    "schema",
    "data",
    "properties",
    "name",
    "version",
    "timestamp",
];
/// The keys that any Avro type may have.
const AVRO_KEYS: [&str; 6] = ["type", "name", "namespace", "doc", "aliases", "logicalType"];
/// Avro's types that have parts, each with the key that describes those.
const AVRO_PARTS: [(&str, &str); 5] = [
    ("record", "fields"),
    ("enum", "symbols"),
    ("array", "items"),
    ("map", "values"),
    ("fixed", "size"),
];

pub(super) enum Content {
    Schema(SchemaInfo),
    Sample(Value),
}

pub(super) fn read(file: &[u8], limits: &Limits) -> Result<Content> {
    limits.check_schema_size(file)?;
    let text = text::of_file(file)?;
    let document = match json::document(text.as_bytes(), limits) {
        Ok(document) => document,
        Err(error) => listed_versions(&text, limits).ok_or(error)?,
    };
    if let Some(newest) = newest_pulsar_schema(&document) {
        return pulsar_schema(newest, limits).map(Content::Schema);
    }
    if is_avro_schema(&document) {
        return Ok(Content::Schema(SchemaInfo::new(
            SchemaKind::Avro,
            document.to_string(),
        )));
    }
    match doubt(&document, limits) {
        Some(doubt) => Err(Error::invalid_schema(format_args!(
            "it may be a schema or a sample document: {doubt}"
        ))),
        None => Ok(Content::Sample(document)),
    }
}

/// `pulsar-admin schemas get --all-version` prints one document after another.
fn listed_versions(text: &str, limits: &Limits) -> Option<Value> {
    let documents = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let documents: Vec<&str> = documents
        .map(|it| it.ok().map(RawValue::get))
        .collect::<Option<_>>()?;
    let list = json::document(format!("[{}]", documents.join(",")).as_bytes(), limits).ok()?;
    newest_pulsar_schema(&list).is_some().then_some(list)
}

/// Of one schema, or of a list of versions. Versions with no numbers are listed oldest first.
fn newest_pulsar_schema(document: &Value) -> Option<&Value> {
    fn schema_of(version: &Value) -> &Value {
        version.get("schemaInfo").unwrap_or(version)
    }
    let list = document.get("getSchemaResponses").unwrap_or(document);
    let versions = list.as_array().unwrap_or(std::slice::from_ref(document));
    if !versions.iter().map(schema_of).all(is_pulsar_schema) {
        return None;
    }
    versions
        .iter()
        .max_by_key(|version| version.get("version").and_then(Value::as_i64))
        .map(schema_of)
}

fn type_of(document: &Value) -> &str {
    document
        .get("type")
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// A misspelt or missing type beside `schema` counts, so that it is reported and not taken for a sample.
fn is_pulsar_schema(document: &Value) -> bool {
    let is_kind = key_value::kind_named(type_of(document)).is_ok();
    let has_only_pulsar_keys = document.fields().all(|(key, _)| PULSAR_KEYS.contains(&key));
    if document.get("schema").is_some() {
        return is_kind || has_only_pulsar_keys;
    }
    if is_structured_kind(type_of(document)) && document.get("data").is_some() {
        return has_only_pulsar_keys || document.get("properties").is_some();
    }
    is_kind && has_only_pulsar_keys && !is_event(document) && !is_avro_primitive(type_of(document))
}

/// Many events are a `type` and their `data`. The admin API writes its types in capitals.
fn is_event(document: &Value) -> bool {
    document.get("data").is_some() && type_of(document).contains(char::is_lowercase)
}

/// A record with a fault counts, so that the fault is reported.
fn is_avro_schema(document: &Value) -> bool {
    if let Some(branches) = document.as_array() {
        return branches.first().is_some_and(is_avro_schema);
    }
    if let Some(name) = document.as_str() {
        return is_avro_primitive(name);
    }
    let has = |key| document.get(key).is_some();
    match type_of(document) {
        "" => false,
        _ if has("name") && document.lookup("fields.0.type").is_some() => true,
        "record" if has("name") => true,
        "error" => has("fields"),
        name if is_avro_primitive(name) => {
            has("logicalType")
                || document
                    .fields()
                    .all(|(key, _)| matches!(key, "type" | "doc"))
        }
        name => AVRO_PARTS
            .iter()
            .any(|(ty, parts)| name == *ty && has(parts)),
    }
}

fn is_avro_primitive(name: &str) -> bool {
    Type::primitive(name).is_some()
}

/// Why a document that is no sound schema cannot be taken for a sample either.
fn doubt(document: &Value, limits: &Limits) -> Option<String> {
    if document.get("$schema").is_some() || json::is_json_schema(document) {
        return Some("it looks like JSON Schema, and a schema must be Avro's or Pulsar's".into());
    }
    if document.fields().len() == 1 && document.get("reason").is_some() {
        return Some("it looks like a refusal from the admin API".into());
    }
    if let Some((key, _)) = document
        .fields()
        .find(|(_, value)| holds_schema(value, limits))
    {
        let advice =
            "a schema must be the whole file, or the `schema` beside a `type` such as AVRO";
        return Some(format!("`{key}` holds a schema, but {advice}"));
    }
    if resembles_pulsar(document) {
        return Some(
            "a Pulsar schema has a `type` such as AVRO or JSON, and its definition in `schema`"
                .into(),
        );
    }
    if !resembles_avro(document) {
        return None;
    }
    Some(
        match Schema::default().parse(document.to_string().as_bytes(), limits) {
            Ok(_) => "as an Avro schema, it has keys that its type does not use".into(),
            Err(fault) => fault.to_string(),
        },
    )
}

fn holds_schema(value: &Value, limits: &Limits) -> bool {
    let unquoted = value
        .as_str()
        .and_then(|text| json::document(text.as_bytes(), limits).ok());
    let inner = unquoted.as_ref().unwrap_or(value);
    let is_record = type_of(inner) == "record" && inner.get("fields").is_some();
    is_record || (inner.get("schema").is_some() && key_value::kind_named(type_of(inner)).is_ok())
}

/// Whether a Pulsar schema of this type has a definition.
fn is_structured_kind(name: &str) -> bool {
    matches!(
        name,
        "AVRO" | "JSON" | "KEY_VALUE" | "PROTOBUF" | "PROTOBUF_NATIVE"
    )
}

fn resembles_pulsar(document: &Value) -> bool {
    let names_kind = document
        .fields()
        .filter_map(|(_, value)| value.as_str())
        .any(is_structured_kind);
    let has_definition = document
        .get("schema")
        .or(document.get("data"))
        .and_then(Value::as_str)
        .is_some();
    is_structured_kind(type_of(document)) || (names_kind && has_definition)
}

fn resembles_avro(document: &Value) -> bool {
    if let Some(branches) = document.as_array() {
        return branches.iter().any(|branch| {
            is_avro_schema(branch) || (branch.is_object() && resembles_avro(branch))
        });
    }
    let has = |key| document.get(key).is_some();
    let names = |ty| {
        document
            .fields()
            .any(|(_, value)| value.as_str() == Some(ty))
    };
    let is_avro_key =
        |key| AVRO_KEYS.contains(&key) || AVRO_PARTS.iter().any(|(_, parts)| key == *parts);
    let has_only_avro_keys = has("type") && document.fields().all(|(key, _)| is_avro_key(key));
    let has_named_parts =
        has("name") && (has("symbols") || document.lookup("fields.0.type").is_some());
    let names_type_with_parts = AVRO_PARTS
        .iter()
        .any(|(ty, parts)| type_of(document).eq_ignore_ascii_case(ty) || (names(ty) && has(parts)));
    document.as_str().is_some() || has_only_avro_keys || has_named_parts || names_type_with_parts
}

fn pulsar_schema(file: &Value, limits: &Limits) -> Result<SchemaInfo> {
    let kind = match type_of(file) {
        "" => {
            return Err(Error::invalid_schema(
                "a Pulsar schema needs a `type`, such as AVRO or JSON",
            ));
        }
        name => key_value::kind_named(name)?,
    };
    let absent = Value::default();
    let key = if file.get("schema").is_none() && file.get("data").is_some() {
        "data"
    } else {
        "schema"
    };
    let definition = file.get(key).unwrap_or(&absent);
    let needs_definition = is_structured_kind(kind.name()) && kind != SchemaKind::Protobuf;
    if needs_definition && definition.is_null() {
        return Err(Error::missing(key).in_schema());
    }
    let quoted = definition.as_str().filter(|_| needs_definition);
    let unquoted = quoted
        .map(|text| json::document(text.as_bytes(), limits))
        .transpose();
    let unquoted = unquoted.map_err(|error| error.in_field(key))?;
    let properties = file.get("properties").unwrap_or(&absent);
    let schema = if kind == SchemaKind::KeyValue {
        let halves = unquoted.as_ref().unwrap_or(definition);
        let [key, value] = NAMES.map(|name| half(name, halves, properties, limits));
        key_value::join(&[key?, value?])?
    } else if definition.is_null() {
        SchemaInfo::new(kind, "")
    } else {
        SchemaInfo::new(kind, definition.to_text().as_bytes())
    };
    let name = file.get("name").and_then(Value::as_str).unwrap_or_default();
    Ok(key_value::with_properties(
        schema.with_name(name),
        properties,
    ))
}

/// `pulsar-admin` prints a half as a whole schema. The admin API has only its definition there, which is
/// `""` for a primitive, and its type among the pair's properties.
fn half(name: &str, halves: &Value, properties: &Value, limits: &Limits) -> Result<SchemaInfo> {
    let missing = || Error::invalid_schema(format_args!("a KEY_VALUE schema needs `{name}`"));
    let half = halves.get(name).ok_or_else(missing)?;
    let type_property = format!("{name}.schema.type");
    let kind = match properties.get(&type_property).and_then(Value::as_str) {
        Some(kind) if half.get("schema").is_none() => key_value::kind_named(kind)?,
        None if half.as_str().is_some()
            || (is_avro_schema(half) && half.get("fields").is_some()) =>
        {
            let cause =
                format_args!("a KEY_VALUE schema needs `{type_property}` among its `properties`");
            return Err(Error::invalid_schema(cause));
        }
        _ => return pulsar_schema(half, limits).map_err(|error| error.in_field(name)),
    };
    let is_primitive = half.as_str() == Some("");
    Ok(SchemaInfo::new(
        kind,
        if is_primitive {
            String::new()
        } else {
            half.to_string()
        },
    ))
}
