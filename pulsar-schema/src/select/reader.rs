//! The schema that the application reads by, from the files that people have.

use std::sync::Arc;

use pulsar_proto::{SchemaInfo, SchemaKind};

use crate::error::{Error, Result};
use crate::format::json::{self, Shape};
use crate::format::text;
use crate::select::Settings;
use crate::select::file::{self, Content};
use crate::{Format, Limits, Value};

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
    /// a sample JSON document. It may be in UTF-8, or in UTF-16 with a byte order mark.
    ///
    /// # Errors
    /// Among others: it could be a faulty schema as well as a sample. [`sample`](Self::sample) takes that.
    pub fn parse(file: impl AsRef<[u8]>) -> Result<Self> {
        Self::parse_with_limits(file, &Limits::default())
    }

    /// Like [`parse`](Self::parse), for a file that is over the default limits.
    pub fn parse_with_limits(file: impl AsRef<[u8]>, limits: &Limits) -> Result<Self> {
        match file::read(file.as_ref(), limits)? {
            Content::Schema(schema) => Self::checked(schema, limits),
            Content::Sample(document) => Ok(Self::of_sample(&document)),
        }
    }

    /// Reads a sample JSON document, even one that looks like a schema.
    ///
    /// A value fits when it has each field of the sample, with the same JSON type. It may have more. A null
    /// in the sample allows anything, or nothing. Each item of an array must fit one of the sample's items.
    pub fn sample(file: impl AsRef<[u8]>) -> Result<Self> {
        let text = text::of_file(file.as_ref())?;
        json::document(text.as_bytes(), &Limits::default())
            .map(|document| Self::of_sample(&document))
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
        Some(
            schema
                .properties()
                .iter()
                .fold(declared, |all, (name, value)| {
                    all.with_property(name, value)
                }),
        )
    }

    pub(crate) fn info(&self) -> Option<&SchemaInfo> {
        if let Source::Declared(schema) = &self.0 {
            Some(schema)
        } else {
            None
        }
    }

    pub(crate) fn shape(&self) -> Option<&Arc<Shape>> {
        if let Source::Sample(shape) = &self.0 {
            Some(shape)
        } else {
            None
        }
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
                kind.map_or("a sample document".into(), |kind| format!(
                    "a schema of type {}",
                    kind.name()
                ))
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
        let format = if describes_json {
            Format::Json
        } else {
            Format::Auto
        };
        let reader = Self(Source::Declared(Arc::new(schema)));
        Settings {
            format,
            reader: Some(reader.clone()),
            limits: limits.clone(),
            ..Settings::default()
        }
        .compile(None, None)?;
        Ok(reader)
    }
}
