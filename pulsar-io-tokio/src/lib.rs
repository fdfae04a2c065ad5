//! A fast Apache Pulsar consumer for tokio.
//!
//! ```no_run
//! use pulsar_io_tokio::{Client, Subscription};
//!
//! # async fn example() -> Result<(), pulsar_io_tokio::Error> {
//! let client = Client::connect("pulsar://localhost:6650")?;
//! let mut consumer = client.subscribe(Subscription::shared("billing").topic("orders")).await?;
//! while let Some(message) = consumer.recv().await {
//!     let message = message?;
//!     println!("{:?}: {} bytes", message.key(), message.payload().len());
//!     consumer.ack(&message);
//! }
//! consumer.close().await
//! # }
//! ```
//!
//! A [`Consumer`] is also a `Stream`, and [`Consumer::serve`] runs an async job for each message.
//!
//! Each client has one task for its sockets and timers. It answers the broker's pings, so do not block
//! all of the runtime's threads for long. Checksums, decryption and decompression run in the tasks that receive.

mod alarm;
mod client;
mod consumer;
mod event_loop;
mod jobs;

pub use client::Client;
pub use consumer::Consumer;
pub use jobs::{Handler, Job};
#[doc(inline)]
pub use pulsar_io_common::prelude::*;
