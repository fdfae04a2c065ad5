//! The configuration of TLS, for rustls.

mod connector;
mod explain;
mod trust;

use std::path::PathBuf;
use std::sync::Arc;

pub use connector::TlsConnector;
use pulsar_core::Credentials;
#[cfg(feature = "oauth2")]
pub(crate) use {
    explain::{certificate_fault, fault_in},
    trust::authorities,
};

use crate::source::Source;

/// Whom a client trusts, and which certificate it shows. By default it trusts the system's roots, checks
/// that the server's certificate names the host that was dialled, and shows none.
///
/// Files are PEM or DER. They are read for each connection, so they can be renewed in place.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    ca: Option<Source>,
    /// The chain, and its key.
    identity: Option<(Source, Source)>,
    server_name: Option<String>,
    any_host_name: bool,
    insecure: bool,
}

impl Tls {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the authorities in this file, in place of the system's.
    #[must_use]
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self {
            ca: Some(Source::file("CA", path)),
            ..self
        }
    }

    /// Like [`ca_file`](Self::ca_file), from memory.
    #[must_use]
    pub fn ca_pem(self, pem: impl Into<Vec<u8>>) -> Self {
        Self {
            ca: Some(Source::bytes("CA", pem)),
            ..self
        }
    }

    /// Shows this certificate chain. It is also the client's credential, by the method `tls`, unless there
    /// is an [`Authenticator`](crate::Authenticator). Both may be in one file.
    #[must_use]
    pub fn certificate_files(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let identity = (
            Source::file("client certificate", chain),
            Source::file("client key", key),
        );
        Self {
            identity: Some(identity),
            ..self
        }
    }

    /// Like [`certificate_files`](Self::certificate_files), from memory.
    #[must_use]
    pub fn certificate_pem(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        let identity = (
            Source::bytes("client certificate", chain),
            Source::bytes("client key", key),
        );
        Self {
            identity: Some(identity),
            ..self
        }
    }

    /// Asks every server for this name, and expects it in the certificate, whichever host was dialled.
    #[must_use]
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self {
            server_name: Some(name.into()),
            ..self
        }
    }

    /// When off, anyone with a certificate from a trusted authority can pose as a broker.
    #[must_use]
    pub fn verify_host_name(self, on: bool) -> Self {
        Self {
            any_host_name: !on,
            ..self
        }
    }

    /// Checks nothing of the server, so anyone on the way can pose as a broker and take the credentials.
    #[must_use]
    pub fn insecure(self, on: bool) -> Self {
        Self {
            insecure: on,
            ..self
        }
    }

    /// With a client certificate, the credentials that tell a broker to take the role from it.
    pub fn credentials(&self) -> Option<Credentials> {
        self.has_certificate().then(|| Credentials::new("tls", ""))
    }

    fn has_certificate(&self) -> bool {
        self.identity.is_some()
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but needs only a C compiler everywhere"
)]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
