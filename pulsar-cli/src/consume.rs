//! `pulsarcat consume`.

use clap::Args;
use pulsar_io_mio::Error;

use crate::connection::ConnectionArgs;
use crate::drain::{Drain, Role};
use crate::ending::{Ending, catch_signals};
use crate::output::OutputArgs;
use crate::report::{ReportArgs, Reporter};
use crate::source::SourceArgs;
use crate::subscription::SubscriptionArgs;

const AFTER_HELP: &str = "\
A message is acknowledged once its bytes are written to stdout. Bytes in a pipe count as written, so
`consume | head` acknowledges more than it shows: use `read` to look, or -n to take a number.

Examples:
  pulsarcat consume orders -s billing -t shared -o json
  pulsarcat consume orders -s export --from earliest -e > orders.txt";

#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct ConsumeArgs {
    #[command(flatten)]
    subscription: SubscriptionArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub fn run(args: &ConsumeArgs) -> Result<Ending, Error> {
    let reporter = Reporter::new(&args.report);
    catch_signals();
    let (client, subscription) = args.connection.connect(args.subscription.defaults(), &reporter)?;
    let (printer, subscription) = args.output.prepare(args.source.apply(subscription)?, true)?;
    let consumer = args.subscription.join(&client, subscription)?;
    args.source.warn_if_nothing_matches(&consumer, &reporter);
    args.subscription.warn_if_all_was_skipped(&consumer, &reporter);
    Drain::new(consumer, Role::Consumer, printer, &args.source, args.output.on_bad_message, reporter)
        .run(args.subscription.leave())
}
