//! The handshake, which blocks.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use pulsar_core::{BrokerAddress, Error, ErrorCode};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, InconsistentKeys};

use super::explain::{NOT_TLS, explain, fault_in};
use super::probe;
use super::timed::Timed;
use super::trust::Verifier;
use super::{Channel, Tls};
use crate::io::dial::failed;
use crate::options::ClientOptions;
use crate::source::Source;
use crate::source::pem;

#[derive(Debug)]
pub(crate) struct Connector {
    tls: Tls,
    provider: Arc<CryptoProvider>,
    /// Kept unless there is a CA file to read again.
    verifier: Option<Arc<Verifier>>,
}

impl Connector {
    /// `None` for a plain URL. It reads every file, so that a fault in one shows before anything is dialled.
    pub fn new(options: &ClientOptions) -> Result<Option<Self>, Error> {
        let url = options.config.url();
        if !url.is_tls() {
            let message = format!("TLS is set up, but {url} is a plain URL; use pulsar+ssl://HOST:6651");
            return options
                .tls
                .as_ref()
                .map_or(Ok(None), |_| Err(Error::new(ErrorCode::InvalidConfig, message)));
        }
        let mut connector = Self::with(options.tls.clone().unwrap_or_default());
        if connector.tls.ca.is_none() {
            connector.verifier = Some(connector.verifier().map_err(refused)?);
        }
        connector.begin(&url.addresses()[0]).map_err(refused)?;
        Ok(Some(connector))
    }

    pub(super) fn with(tls: Tls) -> Self {
        Self { tls, provider: super::provider(), verifier: None }
    }

    pub fn shake_hands(
        &self,
        socket: &TcpStream,
        address: &BrokerAddress,
        limit: Duration,
    ) -> Result<Channel, Error> {
        let mut connection = self.begin(address).map_err(refused)?;
        let peer = socket.peer_addr();
        let mut timed = Timed::new(socket, limit);
        let Err(cause) = finish_handshake(&mut connection, &mut timed) else {
            return Ok(Channel::new(connection, self.tls.clone()));
        };
        if let Some(fault) = fault_in(&cause) {
            return Err(explain(fault, &self.tls, false));
        }
        if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            return Err(failed(format!("no answer to the TLS handshake in {limit:?}")));
        }
        let is_answered = connection.protocol_version().is_some();
        if !is_answered && peer.and_then(probe::answers_plain_ping).unwrap_or(false) {
            let advice = format!("use its TLS port, usually 6651, or pulsar://{address}");
            let message = format!("{NOT_TLS}: it is the broker's plain port; {advice}");
            return Err(Error::new(ErrorCode::WrongProtocol, message));
        }
        let is_certificate_missing = is_answered && !self.tls.has_certificate();
        let guess =
            if is_certificate_missing { "does it want a client certificate" } else { "is it a TLS port" };
        Err(failed(format!("it closed the connection during the TLS handshake; {guess}?")))
    }

    pub(super) fn begin(&self, address: &BrokerAddress) -> Result<ClientConnection, String> {
        let name = self.tls.server_name.as_deref().map_or(address.host(), str::trim);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| format!("the TLS server name {name:?} is neither a host name nor an IP address"))?;
        let config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|cause| cause.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(self.verifier()?);
        let config = match &self.tls.identity {
            Some((chain, key)) => config.with_client_cert_resolver(Arc::new(self.identity(chain, key)?)),
            None => config.with_no_client_auth(),
        };
        ClientConnection::new(Arc::new(config), name).map_err(|cause| cause.to_string())
    }

    fn verifier(&self) -> Result<Arc<Verifier>, String> {
        let load = || Verifier::new(&self.tls, self.provider.signature_verification_algorithms).map(Arc::new);
        self.verifier.clone().map_or_else(load, Ok)
    }

    fn identity(&self, chain: &Source, key: &Source) -> Result<SingleCertAndKey, String> {
        let certificates = chain.parse(pem::certificates)?;
        let signer = key.parse(|bytes| {
            let loaded = self.provider.key_provider.load_private_key(pem::private_key(bytes)?);
            loaded.map_err(|_| "is not an RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key".into())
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

fn refused(message: String) -> Error {
    Error::new(ErrorCode::Tls, message)
}

fn finish_handshake(connection: &mut ClientConnection, socket: &mut Timed<'_>) -> io::Result<()> {
    while connection.is_handshaking() {
        if let Err(cause) = connection.complete_io(socket) {
            // A server that refuses us may close before we have written all, and its alert says why.
            if matches!(cause.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) {
                _ = connection.read_tls(socket);
            }
            return Err(connection.process_new_packets().map_or_else(io::Error::other, |_| cause));
        }
    }
    Ok(())
}
