//! A schema as the broker's registry holds it.

use std::collections::BTreeMap;

use crate::wire;

macro_rules! schema_kinds {
    ($($(#[$doc:meta])* $name:ident = $number:literal, $text:literal;)*) => {
        /// How the payloads of a schema are encoded.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum SchemaKind {
            $($(#[$doc])* $name,)*
            /// A kind that this version does not know, by its number on the wire.
            #[non_exhaustive]
            Unknown(i32),
        }

        impl SchemaKind {
            /// The name in Pulsar's schema files and admin API, such as `AVRO` or `KEY_VALUE`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                    Self::Unknown(_) => "UNKNOWN",
                }
            }

            /// The reverse of [`name`](Self::name), ignoring case. `NONE` is another name for `BYTES`.
            pub fn from_name(name: &str) -> Option<Self> {
                [$(($text, Self::$name),)* ("NONE", Self::Bytes)]
                    .into_iter()
                    .find_map(|(text, kind)| text.eq_ignore_ascii_case(name).then_some(kind))
            }

            fn number(self) -> i32 {
                match self {
                    $(Self::$name => $number,)*
                    Self::Unknown(number) => number,
                }
            }

            fn from_number(number: i32) -> Self {
                match number {
                    $($number => Self::$name,)*
                    _ => Self::Unknown(number),
                }
            }
        }
    };
}

schema_kinds! {
    /// Bytes with no structure.
    Bytes = 0, "BYTES";
    /// Text, in UTF-8 unless the property `__charset` names another encoding.
    String = 1, "STRING";
    /// JSON text, described by an Avro schema.
    Json = 2, "JSON";
    /// A Protobuf message, described by an Avro schema.
    Protobuf = 3, "PROTOBUF";
    /// One Avro datum with no header.
    Avro = 4, "AVRO";
    /// One byte, 0 or 1.
    Bool = 5, "BOOLEAN";
    /// One signed byte.
    Int8 = 6, "INT8";
    /// A big-endian 16-bit integer.
    Int16 = 7, "INT16";
    /// A big-endian 32-bit integer.
    Int32 = 8, "INT32";
    /// A big-endian 64-bit integer.
    Int64 = 9, "INT64";
    /// A big-endian 32-bit float.
    Float = 10, "FLOAT";
    /// A big-endian 64-bit float.
    Double = 11, "DOUBLE";
    /// Epoch milliseconds, from a `java.util.Date`.
    Date = 12, "DATE";
    /// Epoch milliseconds, from a `java.sql.Time`.
    Time = 13, "TIME";
    /// Epoch milliseconds, from a `java.sql.Timestamp`.
    Timestamp = 14, "TIMESTAMP";
    /// A key and a value, each with a schema of its own.
    KeyValue = 15, "KEY_VALUE";
    /// Epoch seconds and nanoseconds.
    Instant = 16, "INSTANT";
    /// Days since the epoch.
    LocalDate = 17, "LOCAL_DATE";
    /// Nanoseconds since midnight.
    LocalTime = 18, "LOCAL_TIME";
    /// Days since the epoch, and nanoseconds since midnight.
    LocalDateTime = 19, "LOCAL_DATE_TIME";
    /// A Protobuf message, described by its own descriptor.
    ProtobufNative = 20, "PROTOBUF_NATIVE";
    /// Described by a registry outside Pulsar.
    External = 22, "EXTERNAL";
}

/// One version of a topic's schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaInfo {
    name: String,
    kind: SchemaKind,
    definition: Vec<u8>,
    properties: BTreeMap<String, String>,
}

impl SchemaInfo {
    /// A schema with no name and no properties.
    pub fn new(kind: SchemaKind, definition: impl Into<Vec<u8>>) -> Self {
        Self {
            name: String::new(),
            kind,
            definition: definition.into(),
            properties: BTreeMap::new(),
        }
    }

    /// Sets the name.
    #[must_use]
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets one property.
    #[must_use]
    pub fn with_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    /// The name, which brokers set to the topic's.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How payloads are encoded.
    pub fn kind(&self) -> SchemaKind {
        self.kind
    }

    /// The definition, such as an Avro schema in JSON. It is empty for primitive kinds.
    pub fn definition(&self) -> &[u8] {
        &self.definition
    }

    /// The properties, by name.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    #[doc(hidden)]
    pub fn from_wire(schema: wire::Schema) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            name: schema.name,
            kind: SchemaKind::from_number(schema.kind),
            definition: schema.schema_data,
            properties: schema
                .properties
                .iter()
                .map(|pair| (text(&pair.key), text(&pair.value)))
                .collect(),
        }
    }

    #[doc(hidden)]
    pub fn to_wire(&self) -> wire::Schema {
        wire::Schema {
            name: self.name.clone(),
            schema_data: self.definition.clone(),
            kind: self.kind.number(),
            properties: self
                .properties
                .iter()
                .map(|(k, v)| wire::KeyValue::new(&**k, &**v))
                .collect(),
        }
    }
}
