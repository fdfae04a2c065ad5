//! Judges a server's certificate.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::Tls;
use super::explain::path_fault;
use crate::source::Source;
use crate::source::pem;

/// Those of a CA file, or else the system's.
pub(crate) fn authorities(ca: Option<&Source>) -> Result<Vec<CertificateDer<'static>>, String> {
    let Some(ca) = ca else {
        let system = rustls_native_certs::load_native_certs();
        let cause = system
            .errors
            .first()
            .map(|cause| format!(" ({cause})"))
            .unwrap_or_default();
        return if system.certs.is_empty() {
            Err(format!(
                "the system has no root certificates{cause}; install some or give a CA file"
            ))
        } else {
            Ok(system.certs)
        };
    };
    ca.parse(|bytes| {
        let all = pem::certificates(bytes)?;
        if all
            .iter()
            .any(|certificate| webpki::anchor_from_trusted_cert(certificate).is_ok())
        {
            Ok(all)
        } else {
            Err("holds no valid certificate; convert a trust store to PEM".into())
        }
    })
}

#[derive(Debug)]
pub(super) struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    any_host_name: bool,
    insecure: bool,
}

impl Verifier {
    pub fn new(tls: &Tls, algorithms: WebPkiSupportedAlgorithms) -> Result<Self, String> {
        let trusted = if tls.insecure {
            Vec::new()
        } else {
            authorities(tls.ca.as_ref())?
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Ok(Self {
            algorithms,
            trusted,
            roots,
            any_host_name: tls.any_host_name,
            insecure: tls.insecure,
        })
    }

    /// `openssl req -x509` marks a self-signed certificate as an authority, which a server may not be.
    /// Its dates are checked before that is.
    fn is_trusted_itself(&self, certificate: &CertificateDer<'_>, fault: &Error) -> bool {
        matches!(fault, Error::InvalidCertificate(fault)
            if path_fault(fault) == Some(&webpki::Error::CaUsedAsEndEntity))
            && self.trusted.contains(certificate)
    }

    /// Checking a signature parses the certificate, which fails for the old ones that are a reason to be insecure.
    fn unless_insecure(
        &self,
        check: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.insecure {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            check()
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            chain,
            now,
            self.algorithms.all,
        ) {
            Err(fault) if !self.is_trusted_itself(certificate, &fault) => return Err(fault),
            _ if self.any_host_name => {}
            _ => verify_server_name(&parsed, name)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_insecure(|| {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.unless_insecure(|| {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
