//! Translates a broker's errors.

use pulsar_proto::wire::ServerError;

use super::{Error, ErrorCode};

impl Error {
    pub(crate) fn from_broker(number: i32, message: &str) -> Self {
        let known = ServerError::try_from(number).unwrap_or(ServerError::UnknownError);
        let code = match known {
            ServerError::AuthenticationError => ErrorCode::Authentication,
            ServerError::AuthorizationError => ErrorCode::Authorization,
            ServerError::ConsumerBusy => ErrorCode::ConsumerBusy,
            ServerError::ServiceNotReady | ServerError::TooManyRequests => ErrorCode::BrokerUnavailable,
            ServerError::UnsupportedVersionError => ErrorCode::Unsupported,
            ServerError::TopicNotFound => ErrorCode::TopicNotFound,
            ServerError::SubscriptionNotFound => ErrorCode::SubscriptionNotFound,
            ServerError::TopicTerminatedError => ErrorCode::TopicTerminated,
            ServerError::InvalidTopicName => ErrorCode::InvalidTopic,
            ServerError::IncompatibleSchema => ErrorCode::IncompatibleSchema,
            ServerError::ConsumerAssignError => ErrorCode::KeyRangeConflict,
            ServerError::NotAllowedError => ErrorCode::NotAllowed,
            _ => ErrorCode::Broker,
        };
        let detail = match one_line(message) {
            empty if empty.is_empty() && code == ErrorCode::TopicNotFound => "it does not exist".into(),
            empty if empty.is_empty() => "it gives no reason".into(),
            detail => detail,
        };
        Self::new(code, format!("the broker says {known:?}: {detail}"))
    }
}

/// A broker's text may be a stack trace, and ends up in logs and terminals.
fn one_line(text: &str) -> String {
    text.trim().chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
