//! A whole consumer from the engine and `std::net`: `cargo run -p pulsar-core --example embed URL TOPIC`.
//!
//! The standard library cannot wait on several sockets, so each has a thread that only reads. The engine
//! stays on the main thread.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant, UNIX_EPOCH};

use pulsar_core::{
    Action, BrokerAddress, Config, ConnectionId, ConsumerState, Engine, Error, ErrorCode, Event, Message,
    Start, Subscription, Time,
};

enum News {
    Connected(TcpStream),
    Bytes(Vec<u8>),
    Closed(Option<Error>),
}

fn main() -> Result<(), Error> {
    let [_, url, topic] = &Vec::from_iter(std::env::args())[..] else {
        return Err(Error::new(ErrorCode::InvalidConfig, "usage: embed URL TOPIC"));
    };
    let subscription = Subscription::shared("embed").topic(topic).start(Start::Earliest);
    consume(url, subscription, |message| {
        writeln!(io::stdout(), "{}", message.payload().escape_ascii()).is_ok()
    })
}

/// Acknowledges each message that `handle` accepts, and closes at the first that it does not, or at the end.
pub fn consume(
    url: &str,
    subscription: Subscription,
    mut handle: impl FnMut(&Message) -> bool,
) -> Result<(), Error> {
    let start = Instant::now();
    let now = || Time::new(start.elapsed(), UNIX_EPOCH.elapsed().unwrap_or_default());
    let mut engine = Engine::new(Config::new(url)?, RandomState::new().hash_one(()));
    let (consumer, _) = engine.subscribe(subscription, now())?;
    let (tell, news) = mpsc::sync_channel(16);
    let (mut dialling, mut sockets) = (HashSet::new(), HashMap::<ConnectionId, TcpStream>::new());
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
                Event::Completed { result: Err(error), .. } => return Err(error),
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
                Action::Connect { address, .. } if address.is_tls() => {
                    return Err(Error::new(ErrorCode::Unsupported, "this example has no TLS"));
                }
                Action::Connect { connection, address, .. } => {
                    dialling.insert(connection);
                    open(connection, address, tell.clone());
                }
                Action::Close { connection, .. } => {
                    dialling.remove(&connection);
                    sockets.remove(&connection).iter().for_each(hang_up);
                }
                _ => {}
            }
        }
        for (&connection, mut socket) in &sockets {
            while let output @ [_, ..] = engine.output(connection) {
                let count = output.len();
                socket.write_all(output).unwrap_or_else(|_| hang_up(socket));
                engine.handle_written(connection, count);
            }
        }

        // What happens next.
        match news.recv_timeout(engine.poll_timeout().map_or(Duration::MAX, |due| due.since(now()))) {
            Ok((connection, News::Connected(socket))) if !dialling.remove(&connection) => hang_up(&socket),
            Ok((connection, News::Connected(socket))) => {
                sockets.insert(connection, socket);
                engine.handle_connected(connection, now());
            }
            Ok((connection, News::Bytes(bytes))) => engine.handle_bytes(connection, &bytes, now()),
            Ok((connection, News::Closed(cause))) => {
                _ = (dialling.remove(&connection), sockets.remove(&connection));
                engine.handle_closed(connection, cause, now());
            }
            Err(_) => {}
        }
        engine.handle_timeout(now());
    }
}

/// Its thread notices, and reports the close.
fn hang_up(socket: &TcpStream) {
    _ = socket.shutdown(Shutdown::Both);
}

fn open(connection: ConnectionId, address: BrokerAddress, tell: SyncSender<(ConnectionId, News)>) {
    std::thread::spawn(move || {
        let send = |news| tell.send((connection, news)).map_err(|_| io::Error::other("the consumer is gone"));
        let ended = TcpStream::connect((address.host(), address.port())).and_then(|mut socket| {
            socket.set_nodelay(true)?;
            socket.set_write_timeout(Some(Duration::from_secs(10)))?;
            send(News::Connected(socket.try_clone()?))?;
            let mut buffer = vec![0; 64 << 10];
            while let count @ 1.. = socket.read(&mut buffer)? {
                send(News::Bytes(buffer[..count].to_vec()))?;
            }
            Ok(())
        });
        _ = send(News::Closed(
            ended.err().map(|cause| Error::new(ErrorCode::ConnectionLost, cause.to_string())),
        ));
    });
}
