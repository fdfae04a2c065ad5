//! Says why TLS failed, in terms of what can be done about it.

use std::io;

use pulsar_core::{Error, ErrorCode};
use rustls::pki_types::UnixTime;
use rustls::{AlertDescription as Alert, CertificateError};

use super::Tls;

pub(crate) fn fault_in(cause: &io::Error) -> Option<&rustls::Error> {
    cause.get_ref()?.downcast_ref()
}

/// What rustls passes on from webpki without a name of its own.
pub(super) fn path_fault(fault: &CertificateError) -> Option<&webpki::Error> {
    match fault {
        CertificateError::Other(other) => other.0.downcast_ref(),
        _ => None,
    }
}

pub(super) fn explain(fault: &rustls::Error, tls: &Tls, is_established: bool) -> Error {
    describe(fault, tls, is_established).with_source(fault.clone())
}

fn describe(fault: &rustls::Error, tls: &Tls, is_established: bool) -> Error {
    let message = match fault {
        _ if is_established => {
            return Error::new(ErrorCode::ConnectionLost, format!("TLS failed: {fault}"));
        }
        rustls::Error::InvalidCertificate(
            fault @ CertificateError::NotValidForNameContext { .. },
        ) => {
            format!(
                "{}. No config file turns this check off; -X tlsHostnameVerificationEnable=false or \
             Tls::verify_host_name does",
                certificate_fault(fault, "")
            )
        }
        rustls::Error::InvalidCertificate(fault) => certificate_fault(
            fault,
            &tls.ca
                .as_ref()
                .map_or("the system's roots".into(), ToString::to_string),
        ),
        rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            let message = "that port does not speak TLS; use the broker's TLS port, usually pulsar+ssl://HOST:6651";
            return Error::new(ErrorCode::WrongProtocol, message);
        }
        rustls::Error::AlertReceived(Alert::InternalError) if !tls.has_certificate() => {
            return Error::new(ErrorCode::Tls, "the server's TLS had an internal error")
                .with_retryable(true);
        }
        rustls::Error::AlertReceived(alert) => {
            format!("{} (TLS alert {alert:?})", refusal(*alert, tls))
        }
        _ => format!("the TLS handshake failed: {fault}"),
    };
    Error::new(ErrorCode::Tls, message)
}

fn refusal(alert: Alert, tls: &Tls) -> String {
    let is_about_us = matches!(
        alert,
        Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateExpired
            | Alert::CertificateUnknown
            | Alert::UnknownCA
            | Alert::DecryptError
            | Alert::AccessDenied
    );
    match (&tls.identity, alert) {
        (Some((chain, _)), Alert::CertificateExpired) => {
            format!("the server says that {chain} has expired")
        }
        // Pulsar says this of any certificate that it does not trust.
        (Some((chain, _)), Alert::InternalError) => {
            format!("the server does not accept {chain}; has it expired, or is it from another CA?")
        }
        (Some((chain, _)), _) if is_about_us => format!("the server does not accept {chain}"),
        (None, _) if is_about_us => "the server wants a client certificate, and none is set".into(),
        (None, Alert::HandshakeFailure) => {
            "the server wants a client certificate, or shares no cipher with this client".into()
        }
        (_, Alert::ProtocolVersion) => "the server speaks neither TLS 1.2 nor 1.3".into(),
        (_, Alert::UnrecognisedName) => "the server does not serve this host name".into(),
        _ => "the server refused the handshake".into(),
    }
}

pub(crate) fn certificate_fault(fault: &CertificateError, trusted: &str) -> String {
    let predicate = match (fault, path_fault(fault)) {
        // An authority of the same name with another key shows as a bad signature.
        (CertificateError::UnknownIssuer | CertificateError::BadSignature, _) => {
            format!("is from an unknown CA, which is not in {trusted}")
        }
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            format!("is itself a CA's, and is not in {trusted}")
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "is of X.509 version 1, which cannot be verified; issue it again with a subjectAltName"
                .into()
        }
        (
            CertificateError::NotValidForNameContext {
                expected,
                presented,
            },
            _,
        ) => {
            format!(
                "is not for the host name {}: {}",
                expected.to_str(),
                names(presented)
            )
        }
        (CertificateError::ExpiredContext { time, not_after }, _) => {
            format!("expired {} ago", span(*not_after, *time))
        }
        (CertificateError::NotValidYetContext { time, not_before }, _) => {
            format!(
                "is not valid for another {}; check the clocks",
                span(*time, *not_before)
            )
        }
        _ => format!("is not valid: {fault}"),
    };
    format!("the server's certificate {predicate}")
}

/// rustls gives each as `DnsName("…")` or `IpAddress(…)`.
fn names(presented: &[String]) -> String {
    let bare = |name: &String| {
        let inside = name
            .split_once('(')
            .map_or(name.as_str(), |(_, inside)| inside);
        inside.trim_matches(['"', ')']).escape_debug().to_string()
    };
    match presented
        .iter()
        .take(10)
        .map(bare)
        .collect::<Vec<_>>()
        .join(", ")
    {
        names if names.is_empty() => {
            "it has no subjectAltName, and a common name does not count".into()
        }
        names => format!("it names {names}; dial one of those, or set it as the TLS server name"),
    }
}

fn span(from: UnixTime, to: UnixTime) -> String {
    match to.as_secs().saturating_sub(from.as_secs()) {
        seconds @ ..7200 => format!("{seconds} s"),
        seconds @ ..172_800 => format!("{} hours", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
