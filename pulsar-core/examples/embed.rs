//! A whole consumer from the engine, `std::net` and `pulsar-security`.
//!
//! ```sh
//! cargo run -p pulsar-core --example embed -- URL TOPIC [--tls-ca FILE] [--token-file FILE] [--decrypt-key NAME=FILE]
//! ```
//!
//! The standard library cannot wait on several sockets, so each has a thread that only reads. The engine
//! stays on the main thread, and so does rustls, which like the engine takes bytes and gives bytes.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant, UNIX_EPOCH};

use pulsar_core::{
    Action, BrokerAddress, Config, ConnectionId, ConsumerState, Credentials, Engine, Error,
    ErrorCode, Event, Message, Start, Subscription, Time,
};
use pulsar_security::rustls::ClientConnection;
use pulsar_security::{Authenticator, Keyring, PrivateKey, Tls, TlsConnector, Token};

const USAGE: &str =
    "usage: embed URL TOPIC [--tls-ca FILE] [--token-file FILE] [--decrypt-key NAME=FILE]";

enum News {
    Connected(TcpStream, BrokerAddress),
    Credentials(Result<Credentials, Error>),
    Bytes(Vec<u8>),
    Closed(Option<Error>),
}

fn main() -> Result<(), Error> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    run(&arguments, |message| {
        writeln!(io::stdout(), "{}", message.payload().escape_ascii()).is_ok()
    })
}

/// Consumes as the command line says.
pub fn run(arguments: &[String], handle: impl FnMut(&Message) -> bool) -> Result<(), Error> {
    let usage = || Error::new(ErrorCode::InvalidConfig, USAGE);
    let [url, topic, options @ ..] = arguments else {
        return Err(usage());
    };
    let mut keys = Keyring::new();
    let mut tls = None;
    let mut token = None;
    for option in options.chunks(2) {
        let [name, value] = option else {
            return Err(usage());
        };
        match name.as_str() {
            "--tls-ca" => tls = Some(Tls::new().ca_file(value)),
            "--token-file" => token = Some(Token::file(value)),
            "--decrypt-key" => {
                let (key_name, file) = value.split_once('=').ok_or_else(usage)?;
                keys = keys.key(key_name, PrivateKey::from_file(file)?);
            }
            _ => return Err(usage()),
        }
    }
    let subscription = Subscription::shared("embed")
        .topic(topic)
        .start(Start::Earliest)
        .decryptor(keys);
    let config = Config::new(url)?;
    let mut connector = None;
    if config.url().is_tls() {
        connector = Some(TlsConnector::new(tls.unwrap_or_default())?);
    } else if tls.is_some() {
        return Err(Error::new(
            ErrorCode::InvalidConfig,
            "--tls-ca needs a pulsar+ssl:// URL",
        ));
    }
    consume(config, connector, token, subscription, handle)
}

/// Acknowledges each message that `handle` accepts, and closes at the first that it does not, or at the end.
fn consume(
    config: Config,
    connector: Option<TlsConnector>,
    token: Option<Token>,
    subscription: Subscription,
    mut handle: impl FnMut(&Message) -> bool,
) -> Result<(), Error> {
    let start = Instant::now();
    let now = || Time::new(start.elapsed(), UNIX_EPOCH.elapsed().unwrap_or_default());
    let mut engine = Engine::new(
        config.authenticate(token.is_some()),
        RandomState::new().hash_one(()),
    );
    let (consumer, _) = engine.subscribe(subscription, now())?;
    let (tell, news) = mpsc::sync_channel(16);
    let mut dialling = HashSet::new();
    let mut sockets = HashMap::<ConnectionId, Socket>::new();
    loop {
        // The application's turn.
        while let Some(item) = engine.poll_message(consumer, now()) {
            match item {
                Ok(message) if handle(&message) => engine.ack(&message),
                Ok(_) => _ = engine.close(consumer, now()),
                Err(error) if error.is_fatal() => return Err(error),
                Err(damage) => eprintln!("{damage}"),
            }
        }
        if engine.state(consumer) == ConsumerState::AtEnd {
            engine.close(consumer, now());
        }
        let mut is_closed = false;
        while let Some(event) = engine.poll_event() {
            match event {
                Event::Completed {
                    result: Err(error), ..
                } => return Err(error),
                Event::Closed { .. } => is_closed = true,
                Event::Notice { notice, .. } => eprintln!("{notice}"),
                _ => {}
            }
        }
        if is_closed {
            return Ok(());
        }

        // What the engine wants done.
        while let Some(action) = engine.poll_action() {
            match action {
                Action::Connect {
                    connection,
                    address,
                    ..
                } => {
                    dialling.insert(connection);
                    open(connection, address, tell.clone());
                }
                Action::Close { connection, .. } => {
                    dialling.remove(&connection);
                    sockets.remove(&connection);
                }
                Action::NeedCredentials {
                    connection,
                    address,
                    challenge,
                    ..
                } => {
                    let Some(token) = token.clone() else { continue };
                    let tell = tell.clone();
                    // An authenticator may block, and pings must be answered meanwhile.
                    std::thread::spawn(move || {
                        let credentials = token.credentials(&address, challenge.as_deref());
                        _ = tell.send((connection, News::Credentials(credentials)));
                    });
                }
                _ => {}
            }
        }
        for (&connection, socket) in &mut sockets {
            while let output @ [_, ..] = engine.output(connection) {
                let count = output.len();
                socket.send(output);
                engine.handle_written(connection, count);
            }
        }

        // What happens next.
        match news.recv_timeout(
            engine
                .poll_timeout()
                .map_or(Duration::MAX, |due| due.since(now())),
        ) {
            Ok((connection, News::Connected(stream, _))) if !dialling.remove(&connection) => {
                hang_up(&stream)
            }
            Ok((connection, News::Connected(stream, address))) => {
                match Socket::new(stream, &address, connector.as_ref()) {
                    Ok(socket) => {
                        sockets.insert(connection, socket);
                        engine.handle_connected(connection, now());
                    }
                    Err(cause) => engine.handle_closed(connection, Some(cause), now()),
                }
            }
            Ok((connection, News::Credentials(credentials))) => {
                engine.handle_credentials(connection, credentials, now());
            }
            Ok((connection, News::Bytes(bytes))) => {
                match sockets
                    .get_mut(&connection)
                    .map(|socket| socket.receive(bytes))
                {
                    Some(Ok(plain)) => engine.handle_bytes(connection, &plain, now()),
                    Some(Err(cause)) => {
                        sockets.remove(&connection);
                        engine.handle_closed(connection, Some(cause), now());
                    }
                    None => {}
                }
            }
            Ok((connection, News::Closed(cause))) => {
                dialling.remove(&connection);
                sockets.remove(&connection);
                engine.handle_closed(connection, cause, now());
            }
            Err(_) => {}
        }
        engine.handle_timeout(now());
    }
}

/// The main thread's side of a connection. Dropping it hangs up.
struct Socket<'a> {
    stream: TcpStream,
    tls: Option<(ClientConnection, &'a TlsConnector)>,
    has_answered: bool,
}

impl<'a> Socket<'a> {
    fn new(
        stream: TcpStream,
        address: &BrokerAddress,
        connector: Option<&'a TlsConnector>,
    ) -> Result<Self, Error> {
        let mut socket = Self {
            stream,
            tls: None,
            has_answered: false,
        };
        if let Some(connector) = connector {
            let mut tls = connector.begin(address)?;
            // What the engine writes during the handshake waits in rustls.
            tls.set_buffer_limit(None);
            socket.tls = Some((tls, connector));
        }
        Ok(socket)
    }

    fn send(&mut self, plain: &[u8]) {
        let sent = match &mut self.tls {
            Some((tls, _)) => tls
                .writer()
                .write_all(plain)
                .and_then(|()| flush(tls, &mut self.stream)),
            None => self.stream.write_all(plain),
        };
        if sent.is_err() {
            hang_up(&self.stream);
        }
    }

    /// Turns what was read into what the engine takes.
    fn receive(&mut self, bytes: Vec<u8>) -> Result<Vec<u8>, Error> {
        let Some((tls, connector)) = &mut self.tls else {
            return Ok(bytes);
        };
        let plain = decrypt(tls, &bytes).map_err(|cause| {
            connector
                .explain(&cause, self.has_answered)
                .unwrap_or_else(|| lost(cause))
        })?;
        self.has_answered |= !plain.is_empty();
        // The handshake's next step.
        flush(tls, &mut self.stream).map_err(lost)?;
        Ok(plain)
    }
}

impl Drop for Socket<'_> {
    fn drop(&mut self) {
        hang_up(&self.stream);
    }
}

fn decrypt(tls: &mut ClientConnection, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    // rustls takes nothing more once the server has said that it closes.
    while !bytes.is_empty() && tls.read_tls(&mut bytes)? > 0 {
        let ready = tls
            .process_new_packets()
            .map_err(io::Error::other)?
            .plaintext_bytes_to_read();
        tls.reader().take(ready as u64).read_to_end(&mut plain)?;
    }
    Ok(plain)
}

fn flush(tls: &mut ClientConnection, stream: &mut TcpStream) -> io::Result<()> {
    while tls.wants_write() {
        tls.write_tls(stream)?;
    }
    Ok(())
}

/// Its thread notices, and reports the close.
fn hang_up(stream: &TcpStream) {
    _ = stream.shutdown(Shutdown::Both);
}

fn lost(cause: io::Error) -> Error {
    Error::new(ErrorCode::ConnectionLost, cause.to_string())
}

fn open(connection: ConnectionId, address: BrokerAddress, tell: SyncSender<(ConnectionId, News)>) {
    std::thread::spawn(move || {
        let send = |news| {
            tell.send((connection, news))
                .map_err(|_| io::Error::other("the consumer is gone"))
        };
        let ended = TcpStream::connect((address.host(), address.port())).and_then(|mut socket| {
            socket.set_nodelay(true)?;
            socket.set_write_timeout(Some(Duration::from_secs(10)))?;
            send(News::Connected(socket.try_clone()?, address.clone()))?;
            let mut buffer = vec![0; 64 << 10];
            while let count @ 1.. = socket.read(&mut buffer)? {
                send(News::Bytes(buffer[..count].to_vec()))?;
            }
            Ok(())
        });
        _ = send(News::Closed(ended.err().map(lost)));
    });
}
