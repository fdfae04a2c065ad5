//! The client's background thread.

use std::io;
use std::sync::Arc;
use std::task::Wake;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use pulsar_io_common::{Owner, Pump, Turn};

use crate::{ClientOptions, Error, ErrorClass, ErrorCode};

const WAKER: Token = Token(usize::MAX);

struct WakePoll(mio::Waker);

impl Wake for WakePoll {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // It fails only once the loop is gone, and then there is nobody to wake.
        _ = self.0.wake();
    }
}

/// The thread ends once the owner is dropped and every consumer has finished closing.
pub(crate) fn start(options: ClientOptions) -> Result<Arc<Owner>, Error> {
    let refused = |cause: io::Error| {
        Error::new(ErrorCode::Io, format!("cannot start the client: {cause}"))
            .with_source(cause)
            .fatal(ErrorClass::Create)
    };
    let poll = Poll::new().map_err(refused)?;
    let waker = WakePoll(mio::Waker::new(poll.registry(), WAKER).map_err(refused)?);
    let (mut pump, owner) = Pump::new(options, Arc::new(waker).into())?;
    let body = move || run(poll, &mut pump).unwrap_or_else(|cause| pump.stop(cause));
    std::thread::Builder::new()
        .name("pulsar-io".into())
        .spawn(body)
        .map_err(refused)?;
    Ok(owner)
}

fn run(mut poll: Poll, pump: &mut Pump<TcpStream>) -> io::Result<()> {
    let mut events = Events::with_capacity(64);
    loop {
        let adopt = |index, socket| {
            let mut socket = TcpStream::from_std(socket);
            poll.registry().register(
                &mut socket,
                Token(index),
                Interest::READABLE | Interest::WRITABLE,
            )?;
            Ok(socket)
        };
        let Turn::Sleep(timeout) = pump.turn(adopt) else {
            return Ok(());
        };
        match poll.poll(&mut events, timeout) {
            Err(cause) if cause.kind() != io::ErrorKind::Interrupted => return Err(cause),
            _ => {}
        }
        for event in &events {
            if let Some(socket) = pump.socket(event.token().0) {
                socket.hung_up |= event.is_read_closed() || event.is_error();
                socket.readable |= event.is_readable() || socket.hung_up;
                socket.writable |= event.is_writable();
            }
        }
    }
}
