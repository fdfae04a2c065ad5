//! What the drivers of `pulsar-core` share. It is outside the compatibility promise: use the items that
//! `pulsar-io-mio` or `pulsar-io-tokio` re-export.
//!
//! A [`Session`] holds the engine behind a lock. One [`Pump`] moves its bytes, and any number of
//! [`Receiver`]s take its entries. Everything that waits does so through a [`Waker`](std::task::Waker),
//! so a driver only adds how to sleep.

mod acker;
mod auth;
mod clock;
mod dial;
#[cfg(feature = "encryption")]
mod encryption;
mod inbox;
pub mod jobs;
pub mod json;
mod low_water;
#[doc(hidden)]
mod methods;
#[cfg(feature = "metrics")]
mod metrics;
mod options;
#[doc(hidden)]
mod pump;
#[doc(hidden)]
mod receiver;
#[doc(hidden)]
mod session;
#[cfg(feature = "settings")]
mod settings;
mod source;
mod template;
#[cfg(feature = "tls")]
mod tls;
mod transport;

/// What each driver re-exports.
pub mod prelude {
    pub use pulsar_core::prelude::*;
    /// Decodes payloads by their schema.
    #[cfg(feature = "schema")]
    pub use pulsar_schema as schema;

    pub use crate::acker::Acker;
    #[cfg(feature = "oauth2")]
    pub use crate::auth::OAuth2;
    pub use crate::auth::{Authenticator, BasicAuth, Token};
    #[cfg(feature = "encryption")]
    pub use crate::encryption::{Keyring, PrivateKey};
    pub use crate::jobs::{JobResult, Stopper, consumer_name};
    pub use crate::options::{ClientOptions, IntoClientOptions};
    #[cfg(feature = "settings")]
    pub use crate::settings::{SettingInfo, Settings};
    pub use crate::template::Template;
    #[cfg(feature = "tls")]
    pub use crate::tls::Tls;
}

pub use methods::inspected;
pub use pump::{Pump, Socket, Turn};
pub use receiver::Receiver;
pub use session::{Operation, Owner, Session};
pub use template::{Template, fields};
