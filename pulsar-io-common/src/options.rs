//! A client's settings: the engine's, and those of the sockets.

use std::sync::Arc;

use pulsar_core::{Config, Error};

use crate::auth::Authenticator;

/// How a client reaches its cluster, and proves who it is.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    pub(crate) config: Config,
    pub(crate) authenticator: Option<Arc<dyn Authenticator>>,
}

impl ClientOptions {
    /// With no authentication.
    pub fn new(config: Config) -> Self {
        Self { config, authenticator: None }
    }

    /// Where credentials come from.
    #[must_use]
    pub fn authenticator(mut self, authenticator: impl Authenticator + 'static) -> Self {
        self.authenticator = Some(Arc::new(authenticator));
        self
    }
}

/// What a client can be made from: a service URL, a [`Config`] or [`ClientOptions`].
pub trait IntoClientOptions {
    /// Fails for a URL that cannot be read.
    fn into_client_options(self) -> Result<ClientOptions, Error>;
}

impl IntoClientOptions for ClientOptions {
    fn into_client_options(self) -> Result<ClientOptions, Error> {
        Ok(self)
    }
}

impl IntoClientOptions for Config {
    fn into_client_options(self) -> Result<ClientOptions, Error> {
        Ok(ClientOptions::new(self))
    }
}

impl<T: AsRef<str> + ?Sized> IntoClientOptions for &T {
    fn into_client_options(self) -> Result<ClientOptions, Error> {
        Config::new(self.as_ref()).map(ClientOptions::new)
    }
}

impl IntoClientOptions for String {
    fn into_client_options(self) -> Result<ClientOptions, Error> {
        self.as_str().into_client_options()
    }
}
