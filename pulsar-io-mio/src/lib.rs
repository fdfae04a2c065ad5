//! A fast, blocking Apache Pulsar consumer.
//!
//! ```no_run
//! use pulsar_io_mio::{Client, Subscription};
//!
//! let client = Client::connect("pulsar://localhost:6650")?;
//! let mut consumer = client.subscribe(Subscription::shared("billing").topic("orders"))?;
//! while let Some(message) = consumer.recv() {
//!     let message = message?;
//!     println!("{:?}: {} bytes", message.key(), message.payload().len());
//!     consumer.ack(&message);
//! }
//! # Ok::<(), pulsar_io_mio::Error>(())
//! ```
//!
//! Or let [`Consumer::serve`] run a job for each message, and settle it by the outcome.
//!
//! Each client has one background thread for its sockets and timers, so a slow application never misses a
//! ping. Checksums, decryption and decompression run on the threads that receive.

mod client;
mod consumer;
mod event_loop;
mod jobs;
mod wait;

pub use client::Client;
pub use consumer::{Consumer, Iter};
pub use jobs::{Handler, Job};
#[doc(inline)]
pub use pulsar_io_common::prelude::*;
