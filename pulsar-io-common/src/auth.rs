//! Where credentials come from.

use std::fmt;

use pulsar_core::{BrokerAddress, Credentials, Error};

/// Gives the credentials for a connection. It is asked at each connect and whenever a broker wants
/// fresh ones, on a thread of its own, so it may block.
pub trait Authenticator: fmt::Debug + Send + Sync {
    /// `challenge` is what the broker sent, for a method with several steps. An error that is not
    /// [retryable](Error::is_retryable) fails a first subscribe at once.
    fn credentials(&self, broker: &BrokerAddress, challenge: Option<&[u8]>) -> Result<Credentials, Error>;
}

impl Authenticator for Credentials {
    fn credentials(&self, _: &BrokerAddress, _: Option<&[u8]>) -> Result<Credentials, Error> {
        Ok(self.clone())
    }
}
