//! A TCP relay in front of a broker's plain port, to break connections and to record frames.
//!
//! A lookup names the broker's own address, which would lead the client past the relay. So the relay reads the
//! broker's frames and puts its own address into those answers: the client needs no setting to stay on it.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use prost::Message;
use pulsar_proto::wire::{Command, Envelope};

use super::{Broker, loopback_listener};

/// One test's own way to a broker. Dropping it closes its port and its connections.
#[derive(Debug)]
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    url: String,
    links: Mutex<Vec<Arc<Link>>>,
    recorded: Mutex<Option<Vec<Vec<u8>>>>,
    closed: AtomicBool,
}

#[derive(Debug)]
struct Link {
    client: TcpStream,
    broker: TcpStream,
    silent: AtomicBool,
}

impl Relay {
    /// Listens on a free loopback port.
    pub fn to(broker: &Broker) -> Self {
        let target = broker.url().trim_start_matches("pulsar://").to_owned();
        let listener = loopback_listener();
        let address = listener
            .local_addr()
            .expect("a bound socket has an address");
        let shared = Arc::new(Shared {
            url: format!("pulsar://{address}"),
            links: Mutex::default(),
            recorded: Mutex::default(),
            closed: AtomicBool::new(false),
        });
        let relay = Self {
            address,
            shared: Arc::clone(&shared),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.closed.load(Ordering::SeqCst) {
                    return;
                }
                if let Ok(broker) = TcpStream::connect(&target) {
                    shared.join(client, broker);
                }
            }
        });
        relay
    }

    /// The URL to give a client.
    pub fn url(&self) -> &str {
        &self.shared.url
    }

    /// How many connections there have been.
    pub fn connections(&self) -> usize {
        self.shared.links.lock().unwrap().len()
    }

    /// Closes the present connections. New ones work.
    pub fn cut(&self) {
        self.shared
            .links
            .lock()
            .unwrap()
            .iter()
            .for_each(|link| link.close());
    }

    /// Makes the present connections lose everything, even a close, as a dead network does. New ones work.
    pub fn silence(&self) {
        self.shared
            .links
            .lock()
            .unwrap()
            .iter()
            .for_each(|link| link.silent.store(true, Ordering::SeqCst));
    }

    /// Starts keeping the MESSAGE frames that pass.
    pub fn record(&self) {
        *self.shared.recorded.lock().unwrap() = Some(Vec::new());
    }

    /// The frames kept so far, each with its size field.
    pub fn recorded(&self) -> Vec<Vec<u8>> {
        self.shared
            .recorded
            .lock()
            .unwrap()
            .clone()
            .expect("the relay was told to record")
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
        self.cut();
    }
}

impl Shared {
    fn join(self: &Arc<Self>, client: TcpStream, broker: TcpStream) {
        let _ = (client.set_nodelay(true), broker.set_nodelay(true));
        let link = Arc::new(Link {
            client,
            broker,
            silent: AtomicBool::new(false),
        });
        self.links.lock().unwrap().push(Arc::clone(&link));
        let (shared, back) = (Arc::clone(self), Arc::clone(&link));
        thread::spawn(move || link.pump(&link.client, &link.broker, |frame| frame));
        thread::spawn(move || back.pump(&back.broker, &back.client, |frame| shared.inspect(frame)));
    }

    fn inspect(&self, frame: Vec<u8>) -> Vec<u8> {
        let command_size = u32::from_be_bytes(frame[4..8].try_into().expect("four bytes")) as usize;
        let mut envelope =
            Envelope::decode(&frame[8..8 + command_size]).expect("the broker's frames parse");
        match &mut envelope.command {
            Some(Command::LookupResponse(answer)) if answer.broker_service_url.is_some() => {
                answer.broker_service_url = Some(self.url.clone());
                let command = envelope.encode_to_vec();
                let size = command.len() as u32;
                return [&(size + 4).to_be_bytes()[..], &size.to_be_bytes(), &command].concat();
            }
            Some(Command::Deliver(_)) => {
                if let Some(recorded) = self.recorded.lock().unwrap().as_mut() {
                    recorded.push(frame.clone());
                }
            }
            _ => {}
        }
        frame
    }
}

impl Link {
    fn pump(&self, from: &TcpStream, mut to: &TcpStream, edit: impl Fn(Vec<u8>) -> Vec<u8>) {
        let mut from = BufReader::new(from);
        while let Ok(frame) = read_frame(&mut from) {
            if !self.silent.load(Ordering::SeqCst) && to.write_all(&edit(frame)).is_err() {
                break;
            }
        }
        if !self.silent.load(Ordering::SeqCst) {
            self.close();
        }
    }

    fn close(&self) {
        let _ = (
            self.client.shutdown(Shutdown::Both),
            self.broker.shutdown(Shutdown::Both),
        );
    }
}

fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    from.read_exact(&mut size)?;
    let mut frame = size.to_vec();
    frame.resize(4 + u32::from_be_bytes(size) as usize, 0);
    from.read_exact(&mut frame[4..])?;
    Ok(frame)
}
