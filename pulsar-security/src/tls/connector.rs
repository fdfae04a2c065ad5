//! Turns a [`Tls`] into what rustls takes.

use std::io;
use std::sync::Arc;

use pulsar_core::{BrokerAddress, Error, ErrorCode};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, InconsistentKeys};

use super::Tls;
use super::explain::{explain, fault_in};
use super::trust::Verifier;
use crate::source::{Source, pem};

/// Makes the rustls side of each connection to a broker. It reads files, and touches no socket.
///
/// ```no_run
/// # use pulsar_security::{Tls, TlsConnector};
/// # let url: pulsar_core::ServiceUrl = "pulsar+ssl://broker:6651".parse()?;
/// # let address = &url.addresses()[0];
/// let connector = TlsConnector::new(Tls::new().ca_file("ca.pem"))?;
/// let connection = connector.begin(address)?;
/// // Or, for a library that makes the connection itself, such as tokio-rustls:
/// let (config, name) = (connector.client_config()?, connector.server_name(address)?);
/// # Ok::<(), pulsar_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TlsConnector {
    tls: Tls,
    provider: Arc<CryptoProvider>,
    /// Kept unless there is a CA file to read again.
    verifier: Option<Arc<Verifier>>,
}

impl TlsConnector {
    /// Reads every file, so that a fault in one shows before anything is dialled. The system's roots are
    /// read only here.
    pub fn new(tls: Tls) -> Result<Self, Error> {
        let mut connector = Self {
            tls,
            provider: super::provider(),
            verifier: None,
        };
        if connector.tls.ca.is_none() {
            connector.verifier = Some(connector.verifier().map_err(refused)?);
        }
        connector.client_config()?;
        Ok(connector)
    }

    /// A connection to `address` whose handshake is still to be done.
    pub fn begin(&self, address: &BrokerAddress) -> Result<ClientConnection, Error> {
        let name = self.server_name(address)?;
        ClientConnection::new(Arc::new(self.client_config()?), name).map_err(refused)
    }

    /// Reads the files again. Call it for each connection, and they can be renewed in place.
    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        let builder = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(refused)?
            .dangerous()
            .with_custom_certificate_verifier(self.verifier().map_err(refused)?);
        let Some((chain, key)) = &self.tls.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let identity = self.identity(chain, key).map_err(refused)?;
        Ok(builder.with_client_cert_resolver(Arc::new(identity)))
    }

    /// The name to ask for at `address`: its host, unless [`Tls::server_name`] is set.
    pub fn server_name(&self, address: &BrokerAddress) -> Result<ServerName<'static>, Error> {
        let name = self
            .tls
            .server_name
            .as_deref()
            .map_or(address.host(), str::trim);
        ServerName::try_from(name.to_owned()).map_err(|_| {
            refused(format!(
                "the TLS server name {name:?} is neither a host name nor an IP address"
            ))
        })
    }

    /// The settings that it was made from.
    pub fn settings(&self) -> &Tls {
        &self.tls
    }

    /// For a `cause` that wraps a [`rustls::Error`], the error to give `Engine::handle_closed`: it says what
    /// to mend, and whether a retry can help.
    ///
    /// `is_established` is whether the server has sent any plaintext. In TLS 1.3 its verdict on the client's
    /// certificate comes after the handshake, in place of the first data.
    pub fn explain(&self, cause: &io::Error, is_established: bool) -> Option<Error> {
        fault_in(cause).map(|fault| explain(fault, &self.tls, is_established))
    }

    fn verifier(&self) -> Result<Arc<Verifier>, String> {
        let load = || {
            Verifier::new(&self.tls, self.provider.signature_verification_algorithms).map(Arc::new)
        };
        self.verifier.clone().map_or_else(load, Ok)
    }

    fn identity(&self, chain: &Source, key: &Source) -> Result<SingleCertAndKey, String> {
        let certificates = chain.parse(pem::certificates)?;
        let signer = key.parse(|bytes| {
            let loaded = self
                .provider
                .key_provider
                .load_private_key(pem::private_key(bytes)?);
            loaded.map_err(|_| {
                "is not an RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key".into()
            })
        })?;
        let identity = CertifiedKey::new(certificates, signer);
        match identity.keys_match() {
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(format!("{key} does not belong to {chain}"))
            }
            // Brokers accept version 1 certificates, which cannot be parsed here.
            _ => Ok(identity.into()),
        }
    }
}

fn refused(cause: impl ToString) -> Error {
    Error::new(ErrorCode::Tls, cause.to_string())
}
