//! The options that say how to reach a cluster.

use std::time::Duration;

use clap::Args;
use pulsar_io_mio::{Client, Config, Error, Subscription};

use crate::parse;

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    /// pulsar:// or pulsar+ssl://, with one or more hosts separated by commas [default: pulsar://localhost:6650]
    #[arg(short, long, env = "PULSAR_URL", hide_env_values = true)]
    url: Option<String>,
    /// Give up when the first subscribe has not succeeded by then. Once attached, it reconnects for ever
    #[arg(long, value_name = "DUR", value_parser = parse::duration, default_value = "10s")]
    timeout: Duration,
    /// Use the brokers' addresses under this advertised listener
    #[arg(long, value_name = "NAME")]
    listener: Option<String>,
}

impl ConnectionArgs {
    /// `defaults` has the command's own defaults. Other options are applied to the result, and so take precedence.
    pub fn connect(&self, defaults: Subscription) -> Result<(Client, Subscription), Error> {
        let mut config = Config::new(self.url.as_deref().unwrap_or("pulsar://localhost:6650"))?;
        // A host that never answers must leave time for the next.
        config =
            config.connect_timeout((self.timeout / 2).min(Duration::from_secs(10))).description("pulsarcat");
        if let Some(listener) = &self.listener {
            config = config.listener(listener);
        }
        Ok((Client::connect(config)?, defaults.subscribe_timeout(self.timeout)))
    }
}
