//! The entry point.

use std::fmt;
use std::sync::Arc;

use pulsar_io_common::{Owner, Receiver};

use crate::consumer::await_close;
use crate::wait::block_on;
use crate::{Consumer, Error, IntoClientOptions, Subscription, event_loop};

/// The connections to one cluster, which its consumers share. A clone shares them too.
///
/// Consumers keep working after their client is dropped.
#[derive(Clone)]
pub struct Client {
    owner: Arc<Owner>,
}

impl Client {
    /// Takes a service URL, a [`Config`](crate::Config) or [`ClientOptions`](crate::ClientOptions).
    /// Connections are opened as they are needed, so a cluster that is down shows at [`subscribe`](Self::subscribe).
    pub fn connect(options: impl IntoClientOptions) -> Result<Self, Error> {
        Ok(Self {
            owner: event_loop::start(options.into_client_options()?)?,
        })
    }

    /// Waits until every partition is attached. From then on the consumer attaches again by itself, for ever.
    pub fn subscribe(&self, subscription: Subscription) -> Result<Consumer, Error> {
        block_on(Receiver::subscribe(
            self.owner.clone(),
            subscription,
            await_close,
        ))
        .map(|receiver| Consumer { receiver })
    }

    /// [Closes](Consumer::close) every consumer, and gives the first error. The client can subscribe again.
    pub fn close(&self) -> Result<(), Error> {
        block_on(self.owner.0.close())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
