//! Where credentials come from.

#[cfg(feature = "oauth2")]
mod oauth2;
mod token;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "oauth2")]
pub use oauth2::OAuth2;
use pulsar_core::{BrokerAddress, Credentials, Error, ErrorCode};
pub use token::Token;

/// Gives the credentials for a connection. It is asked at each connect and whenever a broker wants
/// fresh ones. It may block, so a driver calls it on a thread of its own, one call at a time.
pub trait Authenticator: fmt::Debug + Send + Sync {
    /// `challenge` is what the broker sent, for a method with several steps. An error that is not
    /// [retryable](Error::is_retryable) fails a first subscribe at once.
    fn credentials(
        &self,
        broker: &BrokerAddress,
        challenge: Option<&[u8]>,
    ) -> Result<Credentials, Error>;
}

impl<T: Authenticator + ?Sized> Authenticator for Box<T> {
    fn credentials(
        &self,
        broker: &BrokerAddress,
        challenge: Option<&[u8]>,
    ) -> Result<Credentials, Error> {
        T::credentials(self, broker, challenge)
    }
}

impl<T: Authenticator + ?Sized> Authenticator for Arc<T> {
    fn credentials(
        &self,
        broker: &BrokerAddress,
        challenge: Option<&[u8]>,
    ) -> Result<Credentials, Error> {
        T::credentials(self, broker, challenge)
    }
}

impl Authenticator for Credentials {
    fn credentials(&self, _: &BrokerAddress, _: Option<&[u8]>) -> Result<Credentials, Error> {
        Ok(self.clone())
    }
}

/// A user name and a password, for Pulsar's basic authentication provider.
#[derive(Clone, Debug)]
pub struct BasicAuth(Credentials);

impl BasicAuth {
    /// Fails for a name with a colon, at which the broker would split it.
    pub fn new(user: &str, password: &str) -> Result<Self, Error> {
        if user.is_empty() || user.contains(':') {
            return Err(unobtainable(
                "the user name must not be empty or hold a colon",
            ));
        }
        Ok(Self(Credentials::new(
            "basic",
            format!("{user}:{password}"),
        )))
    }
}

impl Authenticator for BasicAuth {
    fn credentials(&self, _: &BrokerAddress, _: Option<&[u8]>) -> Result<Credentials, Error> {
        Ok(self.0.clone())
    }
}

fn unobtainable(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Credentials, message)
}
