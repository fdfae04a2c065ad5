//! `pulsarcat read`.

use clap::Args;
use pulsar_io_mio::{Consumer, Error, Message, Start, Subscription, Until};

use crate::common::CommonArgs;
use crate::drain::{Drain, Role};
use crate::ending::Ending;
use crate::source::WithOption;
use crate::{parse, tail};

const AFTER_HELP: &str = "\
Examples:
  pulsarcat read orders -o json
  pulsarcat read orders --tail 10 -f
  pulsarcat read orders --from 2026-01-31 --until 2026-01-31T10:00 --key alice";

#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP, next_help_heading = "What to read")]
pub struct ReadArgs {
    /// Begin here, inclusive: earliest, latest, a message id, a time, or an age such as 15m [default: earliest]
    #[arg(long, value_name = "WHERE", value_parser = parse::start)]
    from: Option<Start>,
    /// Stop before this time, or after this message id
    #[arg(long, value_name = "WHERE", value_parser = parse::until)]
    until: Option<Until>,
    /// The last N messages of each partition
    #[arg(long, value_name = "N", conflicts_with_all = ["from", "until"])]
    tail: Option<usize>,
    /// Keep waiting. Without it, reading ends at the last message that each partition had at the start
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    filter: Filter,
    /// For clusters that demand a role's prefix on subscription names
    #[arg(long, value_name = "TEXT")]
    subscription_prefix: Option<String>,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Clone, Debug, Args)]
pub struct Filter {
    /// Show only messages with this key
    #[arg(long, value_name = "TEXT")]
    key: Option<String>,
    /// Show only messages with this property. May be repeated, and all must match
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse::pair)]
    property: Vec<(String, String)>,
}

impl Filter {
    /// A key of bytes matches as those bytes, and as its base64.
    #[inline]
    pub fn accepts(&self, message: &Message) -> bool {
        let has_key = |key: &String| {
            message.key() == Some(key) || message.key_bytes().as_deref() == Some(key.as_bytes())
        };
        self.key.as_ref().is_none_or(has_key)
            && self.property.iter().all(|(name, value)| message.property(name) == Some(value))
    }
}

pub fn run(args: &ReadArgs) -> Result<Ending, Error> {
    let CommonArgs { source, output, .. } = &args.common;
    let (reporter, client, reader) = args.common.start(Subscription::reader())?;
    let prefix = args.subscription_prefix.as_ref().map(|prefix| format!("{prefix}-reader"));
    let (printer, reader) = output.prepare(reader.with(prefix, Subscription::name), false)?;
    let start = args.from.clone().or(args.tail.map(|_| Start::Latest));
    let whole = source
        .apply(reader.clone())?
        .with(start, Subscription::start)
        .with(args.until.clone(), Subscription::until);
    let consumer = client.subscribe(whole.stop_at_end(!args.follow))?;
    source.warn_if_nothing_matches(&consumer, &reporter);
    let tails = match args.tail {
        Some(count) => tail::gather(&client, &consumer, &source.tune(reader), &args.filter, count)?,
        None => tail::Tails::default(),
    };
    let role = Role::Reader { filter: args.filter.clone(), tails };
    Drain::new(consumer, role, printer, source, output.on_bad_message, reporter).run(Consumer::close)
}
