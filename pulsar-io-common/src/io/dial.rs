//! Opens a connection. This blocks, so the pump has it done on another thread.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use pulsar_core::{BrokerAddress, Error, ErrorCode};

use crate::io::transport::Layer;
use crate::options::ClientOptions;

#[derive(Debug)]
pub(crate) struct Dialler {
    timeout: Duration,
    #[cfg(feature = "tls")]
    tls: Option<pulsar_security::TlsConnector>,
}

impl Dialler {
    pub fn new(options: &ClientOptions) -> Result<Self, Error> {
        if options.config.url().is_tls() && !cfg!(feature = "tls") {
            return Err(Error::new(
                ErrorCode::Unsupported,
                "this build lacks the Cargo feature `tls`",
            ));
        }
        Ok(Self {
            timeout: options.config.dial_timeout().max(Duration::from_millis(1)),
            #[cfg(feature = "tls")]
            tls: crate::tls::connector(options)?,
        })
    }

    /// The socket does not block.
    pub fn dial(&self, address: &BrokerAddress) -> Result<(TcpStream, Layer), Error> {
        let (socket, layer) = self.open(address)?;
        socket.set_nonblocking(true).map_err(failed_by)?;
        Ok((socket, layer))
    }

    fn open(&self, address: &BrokerAddress) -> Result<(TcpStream, Layer), Error> {
        let socket = self.connect(address)?;
        socket.set_nodelay(true).map_err(failed_by)?;
        #[cfg(feature = "tls")]
        if let Some(connector) = &self.tls {
            let channel = crate::tls::shake_hands(connector, &socket, address, self.timeout)?;
            return Ok((socket, Layer::Tls(Box::new(channel))));
        }
        Ok((socket, Layer::Plain))
    }

    fn connect(&self, address: &BrokerAddress) -> Result<TcpStream, Error> {
        let resolved = (address.host(), address.port()).to_socket_addrs();
        let candidates: Vec<SocketAddr> = resolved
            .map_err(|cause| {
                failed(format!("its name does not resolve ({cause})")).with_source(cause)
            })?
            .collect();
        let each = self.timeout / candidates.len().clamp(1, 4) as u32;
        let mut last_error = failed("its name has no address");
        for candidate in &candidates {
            match TcpStream::connect_timeout(candidate, each) {
                // Dialling a closed port on this host can meet its own source port.
                Ok(socket) if socket.local_addr().ok() == Some(*candidate) => {
                    last_error = failed("Connection refused")
                }
                Ok(socket) => return Ok(socket),
                Err(cause) => last_error = failed_by(cause),
            }
        }
        Err(last_error)
    }
}

fn failed_by(cause: std::io::Error) -> Error {
    failed(&cause).with_source(cause)
}

pub(crate) fn failed(cause: impl ToString) -> Error {
    Error::new(ErrorCode::ConnectFailed, cause.to_string())
}
