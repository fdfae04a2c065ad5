//! The handshake, which blocks.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::time::Duration;

use pulsar_core::{BrokerAddress, Error, ErrorCode};
use pulsar_security::TlsConnector;
use pulsar_security::rustls::ClientConnection;

use super::channel::Channel;
use super::timed::Timed;
use crate::options::ClientOptions;

/// `None` for a plain URL. A fault in a file or in the server name shows here, before anything is dialled.
pub(crate) fn connector(options: &ClientOptions) -> Result<Option<TlsConnector>, Error> {
    let url = options.config.url();
    if url.is_tls() {
        let connector = TlsConnector::new(options.tls.clone().unwrap_or_default())?;
        connector.server_name(&url.addresses()[0])?;
        return Ok(Some(connector));
    }
    if options.tls.is_some() {
        let message =
            format!("TLS is set up, but {url} is a plain URL; use pulsar+ssl://HOST:6651");
        return Err(Error::new(ErrorCode::InvalidConfig, message));
    }
    Ok(None)
}

pub(crate) fn shake_hands(
    connector: &TlsConnector,
    socket: &TcpStream,
    address: &BrokerAddress,
    limit: Duration,
) -> Result<Channel, Error> {
    let mut connection = connector.begin(address)?;
    let mut timed = Timed::new(socket, limit);
    let Err(cause) = finish_handshake(&mut connection, &mut timed) else {
        return Ok(Channel::new(connection, connector.clone()));
    };
    if let Some(explained) = connector.explain(&cause, false) {
        return Err(explained);
    }
    if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
        let message = format!("no answer to the TLS handshake in {limit:?}");
        return Err(Error::new(ErrorCode::ConnectFailed, message));
    }
    let is_answered = connection.protocol_version().is_some();
    let is_certificate_missing = is_answered && connector.settings().credentials().is_none();
    let guess = if is_certificate_missing {
        "does it want a client certificate"
    } else {
        "is it a TLS port"
    };
    let message = format!("it closed the connection during the TLS handshake; {guess}?");
    Err(Error::new(ErrorCode::ConnectFailed, message))
}

fn finish_handshake(connection: &mut ClientConnection, socket: &mut Timed<'_>) -> io::Result<()> {
    while connection.is_handshaking() {
        if let Err(cause) = connection.complete_io(socket) {
            // A server that refuses us may close before we have written all, and its alert says why.
            if matches!(
                cause.kind(),
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
            ) {
                _ = connection.read_tls(socket);
            }
            return Err(connection
                .process_new_packets()
                .map_or_else(io::Error::other, |_| cause));
        }
    }
    Ok(())
}
