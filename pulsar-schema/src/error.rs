//! Why a value or a schema was refused.

use std::fmt::{self, Display};

/// Causes quote the message and the schema, which may be megabytes long.
const MAX_TEXT: usize = 400;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A value or a schema that could not be decoded.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    path: String,
    cause: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The bytes are not a value of their format.
    Malformed,
    /// The value is sound, but does not fit the format, reader schema or type that was asked for.
    Mismatch,
    /// The value or its schema is over one of the [`Limits`](crate::Limits).
    Limit,
    /// A schema cannot be understood.
    InvalidSchema,
    /// The format needs a schema, and there is none.
    MissingSchema,
    /// This build cannot decode that kind of schema, or that charset.
    Unsupported,
    /// The hook for external schemas failed.
    External,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// A name for the kind that never changes, for scripts and metrics.
    pub fn code(&self) -> &'static str {
        match self.0.kind {
            ErrorKind::Malformed => "value_malformed",
            ErrorKind::Mismatch => "value_mismatch",
            ErrorKind::Limit => "value_limit",
            ErrorKind::InvalidSchema => "schema_invalid",
            ErrorKind::MissingSchema => "schema_missing",
            ErrorKind::Unsupported => "schema_unsupported",
            ErrorKind::External => "schema_external",
        }
    }

    /// The field at fault, such as `lines[2].price`, unless it is the value as a whole.
    pub fn path(&self) -> Option<&str> {
        let path = &self.0.path;
        (!path.is_empty()).then(|| path.strip_prefix('.').unwrap_or(path))
    }

    /// Whether decoding the same message again may succeed.
    pub fn is_retryable(&self) -> bool {
        self.0.kind == ErrorKind::External
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Display) -> Self {
        Self(Box::new(Details { kind, path: String::new(), cause: shorten(&cause.to_string()) }))
    }

    pub(crate) fn malformed(cause: impl Display) -> Self {
        Self::new(ErrorKind::Malformed, cause)
    }

    pub(crate) fn mismatch(cause: impl Display) -> Self {
        Self::new(ErrorKind::Mismatch, cause)
    }

    pub(crate) fn missing(field: &str) -> Self {
        Self::mismatch("it is missing").in_field(field)
    }

    pub(crate) fn surplus() -> Self {
        Self::mismatch("it has more items than the type takes")
    }

    pub(crate) fn invalid_schema(cause: impl Display) -> Self {
        Self::new(ErrorKind::InvalidSchema, cause)
    }

    /// Blames the schema for a failure to read its definition. A limit stays a limit.
    pub(crate) fn in_schema(mut self) -> Self {
        if self.0.kind != ErrorKind::Limit {
            self.0.kind = ErrorKind::InvalidSchema;
        }
        self.0.cause.insert_str(0, "in the schema: ");
        self
    }

    /// Paths are built from the inside out as an error travels up, so that success pays nothing.
    #[cold]
    pub(crate) fn in_field(mut self, name: &str) -> Self {
        self.0.path.insert_str(0, &format!(".{}", shorten(name)));
        self
    }

    #[cold]
    pub(crate) fn in_item(mut self, index: usize) -> Self {
        self.0.path.insert_str(0, &format!("[{index}]"));
        self
    }
}

/// Keeps both ends, since a cause often ends with what was expected.
fn shorten(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        return text.to_owned();
    }
    let boundary = |from: usize| (from..).find(|&at| text.is_char_boundary(at)).unwrap_or(0);
    format!("{}…{}", &text[..boundary(MAX_TEXT / 2)], &text[boundary(text.len() - MAX_TEXT / 2)..])
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.path() {
            write!(f, "field `{}`: ", shorten(path))?;
        }
        f.write_str(&self.0.cause)
    }
}

impl std::error::Error for Error {}

impl serde::de::Error for Error {
    fn custom<T: Display>(cause: T) -> Self {
        Self::mismatch(cause)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::missing(name)
    }
}
