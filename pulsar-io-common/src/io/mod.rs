//! Between an engine and its sockets: dialling, reading and writing.

pub(crate) mod dial;
mod errands;
mod low_water;
#[doc(hidden)]
pub(crate) mod pump;
pub(crate) mod transport;
