//! `pulsarcat consume`.

use clap::Args;
use pulsar_io_mio::Error;

use crate::common::CommonArgs;
use crate::drain::{Drain, Role};
use crate::ending::Ending;
use crate::subscription::SubscriptionArgs;

const AFTER_HELP: &str = "\
A message is acknowledged once its bytes are written to stdout. Bytes in a pipe count as written, so \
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
    common: CommonArgs,
}

pub fn run(args: &ConsumeArgs) -> Result<Ending, Error> {
    let CommonArgs { source, output, .. } = &args.common;
    let (reporter, client, subscription) = args.common.start(args.subscription.defaults())?;
    let (printer, subscription) = output.prepare(source.apply(subscription)?, true)?;
    let consumer = args.subscription.join(&client, subscription)?;
    source.warn_if_nothing_matches(&consumer, &reporter);
    args.subscription.warn_if_all_was_skipped(&consumer, &reporter);
    Drain::new(consumer, Role::Consumer, printer, source, output.on_bad_message, reporter)
        .run(args.subscription.leave())
}
