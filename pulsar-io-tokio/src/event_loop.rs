//! The client's background task.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use pulsar_io_common::{Owner, Pump, Turn};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use crate::alarm::Alarm;
use crate::{ClientOptions, Error, ErrorClass, ErrorCode};

/// The pump needs a waker before its task exists.
struct TaskWaker(Mutex<Waker>);

impl TaskWaker {
    fn current(&self) -> MutexGuard<'_, Waker> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let waker = self.current().clone();
        waker.wake();
    }
}

/// The task ends once the owner is dropped and every consumer has finished closing.
pub(crate) fn spawn(options: ClientOptions) -> Result<Arc<Owner>, Error> {
    let runtime = Handle::try_current().map_err(|cause| {
        Error::new(
            ErrorCode::Unsupported,
            format!("cannot start the client: {cause}"),
        )
        .with_source(cause)
        .fatal(ErrorClass::Create)
    })?;
    let task = Arc::new(TaskWaker(Mutex::new(Waker::noop().clone())));
    let (mut pump, owner) = Pump::new(options, task.clone().into())?;
    let mut alarm = Alarm::default();
    runtime.spawn(std::future::poll_fn(move |cx| {
        task.current().clone_from(cx.waker());
        poll_pump(&mut pump, &mut alarm, cx)
    }));
    Ok(owner)
}

/// One turn for each poll, so that the receivers on this thread have theirs in between.
fn poll_pump(pump: &mut Pump<Socket>, alarm: &mut Alarm, cx: &mut Context<'_>) -> Poll<()> {
    mark_ready(pump, cx);
    let Turn::Sleep(timeout) = pump.turn(|_, socket| TcpStream::from_std(socket).map(Socket))
    else {
        return Poll::Ready(());
    };
    if mark_ready(pump, cx) || timeout == Some(Duration::ZERO) {
        cx.waker().wake_by_ref();
    } else {
        alarm.wake_by(
            timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            cx,
        );
    }
    Poll::Pending
}

/// Returns whether a socket has become ready. The others will wake the task when they do.
fn mark_ready(pump: &mut Pump<Socket>, cx: &mut Context<'_>) -> bool {
    let mut any = false;
    for socket in pump.sockets() {
        let readable = !socket.readable && socket.stream.0.poll_read_ready(cx).is_ready();
        let writable = !socket.writable && socket.stream.0.poll_write_ready(cx).is_ready();
        socket.readable |= readable;
        socket.writable |= writable;
        any |= readable || writable;
    }
    any
}

/// Goes through `poll_read`, which unlike `try_read` learns from a short read that the socket is drained.
struct Socket(TcpStream);

impl Socket {
    fn attempt<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut TcpStream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        match poll(
            Pin::new(&mut self.0),
            &mut Context::from_waker(Waker::noop()),
        ) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut room = ReadBuf::new(buffer);
        match self.attempt(|stream, cx| stream.poll_read(cx, &mut room)) {
            // The runtime has not heard of bytes that gathered below the socket's low-water mark.
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                (&*SockRef::from(&self.0)).read(buffer)
            }
            result => result.map(|()| room.filled().len()),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|stream, cx| stream.poll_write(cx, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
