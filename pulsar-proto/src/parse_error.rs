//! The error of this crate's parsers.

/// Text or bytes that are not a valid topic name, service URL or message id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{input:?} is not a {}: {reason}", expected.noun())]
pub struct ParseError {
    input: String,
    expected: Parsed,
    reason: String,
}

/// What was being parsed.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsed {
    ServiceUrl,
    TopicName,
    MessageId,
    MessageIdBytes,
}

impl ParseError {
    pub(crate) fn new(input: &str, expected: Parsed, reason: impl Into<String>) -> Self {
        Self {
            input: input.chars().take(200).collect(),
            expected,
            reason: reason.into(),
        }
    }

    #[doc(hidden)]
    pub fn expected(&self) -> Parsed {
        self.expected
    }
}

impl Parsed {
    fn noun(self) -> &'static str {
        match self {
            Self::ServiceUrl => "Pulsar service URL",
            Self::TopicName => "topic name",
            Self::MessageId => "message id",
            Self::MessageIdBytes => "message id in bytes",
        }
    }
}
