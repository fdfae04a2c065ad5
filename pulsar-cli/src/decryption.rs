//! The options that decrypt messages.

use clap::Args;
use pulsar_io_mio::{Error, Subscription};

#[derive(Debug, Args)]
pub struct DecryptionArgs {}

impl DecryptionArgs {
    pub fn apply(&self, subscription: Subscription) -> Result<Subscription, Error> {
        Ok(subscription)
    }
}
