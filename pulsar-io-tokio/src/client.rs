//! The entry point.

use std::fmt;
use std::sync::Arc;

use pulsar_io_common::{Owner, Receiver};

use crate::{Consumer, Error, IntoClientOptions, Subscription, event_loop};

/// The connections to one cluster, which its consumers and its clones share.
///
/// Consumers keep working after their client is dropped, for as long as its runtime does.
#[derive(Clone)]
pub struct Client {
    owner: Arc<Owner>,
}

impl Client {
    /// Starts a client on the current runtime, which needs IO and time enabled, from a service URL, a
    /// [`Config`](crate::Config) or [`ClientOptions`](crate::ClientOptions). It does not wait: a cluster
    /// that is down shows at [`subscribe`](Self::subscribe).
    pub fn connect(options: impl IntoClientOptions) -> Result<Self, Error> {
        event_loop::spawn(options.into_client_options()?).map(|owner| Self { owner })
    }

    /// Completes when every partition is attached, and from then on the consumer attaches again by
    /// itself. Dropping the future closes the consumer.
    pub async fn subscribe(&self, subscription: Subscription) -> Result<Consumer, Error> {
        Ok(Consumer {
            receiver: Receiver::subscribe(self.owner.clone(), subscription, drop).await?,
        })
    }

    /// [Closes](Consumer::close) every consumer, and gives the first error. The client can subscribe again.
    pub async fn close(&self) -> Result<(), Error> {
        self.owner.0.close().await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
