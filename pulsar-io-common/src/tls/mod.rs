//! TLS on a driver's sockets. `pulsar-security` has its configuration.

mod channel;
mod handshake;
mod timed;

pub(crate) use channel::Channel;
pub(crate) use handshake::{connector, shake_hands};
