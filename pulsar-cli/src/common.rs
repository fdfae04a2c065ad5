//! The options that `read`, `consume` and `run` all have.

use clap::Args;
use pulsar_io_mio::{Client, Error, Subscription};

use crate::connection::ConnectionArgs;
use crate::ending::catch_signals;
use crate::output::OutputArgs;
use crate::report::{ReportArgs, Reporter};
use crate::source::SourceArgs;

#[derive(Debug, Args)]
pub struct CommonArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl CommonArgs {
    /// Sets up logs and signals, and applies `-X` and `--config` to `defaults`.
    pub fn start(&self, defaults: Subscription) -> Result<(Reporter, Client, Subscription), Error> {
        let reporter = Reporter::new(&self.report);
        catch_signals();
        let (client, subscription) = self.connection.connect(defaults, &reporter)?;
        Ok((reporter, client, subscription))
    }
}
