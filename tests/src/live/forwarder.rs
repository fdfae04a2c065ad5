//! A port forwarder, as stands between a broker and the clients of another network. It changes no byte.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

/// Dropping it closes its port.
#[derive(Debug)]
pub(super) struct Forwarder {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    /// The addresses from which the broker has seen its connections come.
    sources: Mutex<Vec<SocketAddr>>,
    closed: AtomicBool,
}

impl Forwarder {
    pub fn start(listener: TcpListener, target: String) -> Self {
        let address = listener
            .local_addr()
            .expect("a bound socket has an address");
        let shared = Arc::<Shared>::default();
        let forwarder = Self {
            address,
            shared: Arc::clone(&shared),
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if shared.closed.load(Ordering::SeqCst) {
                    return;
                }
                // While the broker is down, the client's connection just closes.
                let _ = shared.join(client, &target);
            }
        });
        forwarder
    }

    pub fn has_connected_from(&self, source: SocketAddr) -> bool {
        self.shared.sources.lock().unwrap().contains(&source)
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn join(&self, client: TcpStream, target: &str) -> io::Result<()> {
        let broker = TcpStream::connect(target)?;
        self.sources.lock().unwrap().push(broker.local_addr()?);
        for (mut from, mut to) in [(client.try_clone()?, broker.try_clone()?), (broker, client)] {
            to.set_nodelay(true)?;
            thread::spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Both);
            });
        }
        Ok(())
    }
}
