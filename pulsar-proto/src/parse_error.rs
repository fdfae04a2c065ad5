/// Text or bytes that are not a valid topic name, service URL or message id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{input:?} is not a {expected}: {reason}")]
pub struct ParseError {
    input: String,
    expected: &'static str,
    reason: String,
}

impl ParseError {
    pub(crate) fn new(input: &str, expected: &'static str, reason: impl Into<String>) -> Self {
        Self { input: input.chars().take(200).collect(), expected, reason: reason.into() }
    }
}
