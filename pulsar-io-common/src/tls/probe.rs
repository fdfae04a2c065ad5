//! Finds out whether a port speaks TLS, once it has hung up without a word.
//!
//! A broker's plain port does that on TLS, and its TLS port on plain bytes. So does a balancer whose
//! brokers are down, and only that is worth retrying. One more connection, which greets the port the
//! other way and carries no credentials, tells them apart.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

use pulsar_core::{BrokerAddress, Error, ErrorCode};
use pulsar_proto::{frame, wire};
use pulsar_security::{Tls, TlsConnector};

use super::timed::Timed;
use crate::session::lock;

const TIMEOUT: Duration = Duration::from_secs(2);

/// What is known of a port in a `pulsar://` service URL.
#[derive(Debug, Default)]
pub(crate) struct PlainPort(Mutex<Evidence>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Evidence {
    #[default]
    None,
    HungUp,
    /// It has answered, or a probe has found no TLS.
    Cleared,
}

impl PlainPort {
    /// Takes the result of a connection's read, and says whether that was its first answer or its end.
    pub fn observe(&self, read: &io::Result<usize>) -> bool {
        let mut evidence = lock(&self.0);
        match read {
            Err(cause)
                if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                return false;
            }
            Ok(0) | Err(_) if *evidence != Evidence::Cleared => *evidence = Evidence::HungUp,
            _ => *evidence = Evidence::Cleared,
        }
        true
    }

    /// Fails if the port has hung up and turns out to speak TLS.
    pub fn check(&self, address: &BrokerAddress, peer: SocketAddr) -> Result<(), Error> {
        if *lock(&self.0) != Evidence::HungUp {
            return Ok(());
        } else if answers_tls_hello(address, peer).unwrap_or(false) {
            let message = format!("that port speaks TLS; use pulsar+ssl://{address}");
            return Err(Error::new(ErrorCode::WrongProtocol, message));
        }
        *lock(&self.0) = Evidence::Cleared;
        Ok(())
    }
}

pub(super) fn answers_plain_ping(peer: SocketAddr) -> io::Result<bool> {
    let (mut ping, mut pong) = (Vec::new(), Vec::new());
    frame::write_command(&mut ping, wire::Ping {});
    frame::write_command(&mut pong, wire::Pong {});
    Ok(exchange(peer, &ping, pong.len())? == pong)
}

fn answers_tls_hello(address: &BrokerAddress, peer: SocketAddr) -> io::Result<bool> {
    const ALERT: u8 = 21;
    const HANDSHAKE: u8 = 22;
    let mut hello = Vec::new();
    TlsConnector::new(Tls::new().insecure(true))
        .and_then(|connector| connector.begin(address))
        .map_err(io::Error::other)?
        .write_tls(&mut hello)?;
    Ok(matches!(
        exchange(peer, &hello, 2)?[..],
        [ALERT | HANDSHAKE, 3]
    ))
}

fn exchange(peer: SocketAddr, greeting: &[u8], answer_size: usize) -> io::Result<Vec<u8>> {
    let socket = TcpStream::connect_timeout(&peer, TIMEOUT)?;
    let (mut socket, mut answer) = (Timed::new(&socket, TIMEOUT), vec![0; answer_size]);
    socket.write_all(greeting)?;
    socket.read_exact(&mut answer)?;
    Ok(answer)
}
