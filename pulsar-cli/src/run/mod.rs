//! `pulsarcat run`.

mod environment;
mod options;
mod process;
mod runner;

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clap::Args;
use pulsar_io_mio::schema::Decoder;
use pulsar_io_mio::{Error, Handler};

use self::options::{Ack, JobArgs};
pub use self::process::kill_jobs;
use self::runner::Runner;
use crate::common::CommonArgs;
use crate::ending::{Ending, on_signal, usage};
use crate::output::{Medium, Output};
use crate::source::WithOption;
use crate::subscription::SubscriptionArgs;

const AFTER_HELP: &str = "\
COMMAND runs directly, with no shell, and no text from a message goes into its arguments. Its stdin is the \
message as -o or --format gives it, with no newline after a value. Exit status 0 acknowledges; after any other \
end the message comes back. Writing a line to the descriptor in PULSAR_ACK_FD acknowledges early.

Its environment has PULSAR_TOPIC, PULSAR_MESSAGE_ID, PULSAR_KEY, PULSAR_PROPERTIES (JSON), \
PULSAR_REDELIVERY_COUNT, PULSAR_JOB_ID and PULSAR_MESSAGE_COUNT. One with a NUL byte or over 120 KiB is left \
out, with a warning, and named in PULSAR_OMITTED.

Examples:
  pulsarcat run orders -s billing -t shared --max-deliveries 3 -- ./bill
  pulsarcat run orders -s billing -j 8 --sequence-key '{key}' -- ./bill
  pulsarcat run events -s archive --batch -- sh -c 'gzip >> events.jsonl.gz'";

#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct RunArgs {
    #[command(flatten)]
    subscription: SubscriptionArgs,
    #[command(flatten)]
    jobs: JobArgs,
    #[command(flatten)]
    common: CommonArgs,
    /// The job, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND", help_heading = None)]
    command: Vec<OsString>,
}

pub fn run(args: &RunArgs) -> Result<Ending, Error> {
    let CommonArgs { source, output, .. } = &args.common;
    let (program, arguments) = args.command.split_first().ok_or_else(|| usage("give a command after --"))?;
    check_program(program)?;
    // An ack costs little beside a process, and one that waits is a job run twice after a crash.
    let defaults = args.subscription.defaults().ack_group_time(Duration::ZERO);
    let (reporter, client, subscription) = args.common.start(defaults)?;
    let stdin = match args.jobs.batch {
        true => Medium { default: Output::Json, value: r"{value}\n", on_terminal: false },
        false => Medium { default: Output::Value, value: "{value}", on_terminal: false },
    };
    let subscription = args.jobs.apply(source.apply(subscription)?)?;
    let (printer, subscription) = output.prepare_for(stdin, subscription, true)?;
    let (decoder, _) = output.decoder()?;
    let mut consumer = args.subscription.join(&client, subscription)?;
    source.warn_if_nothing_matches(&consumer, &reporter);
    args.subscription.warn_if_all_was_skipped(&consumer, &reporter);

    let watch = reporter.watch(&consumer);
    let runner = Arc::new(Runner {
        program: program.clone(),
        arguments: arguments.to_vec(),
        printer: printer.into(),
        consumer: consumer.clone(),
        acks_on_receipt: args.jobs.ack == Ack::Receipt,
        on_bad_message: output.on_bad_message,
        reporter,
        bad_messages: Default::default(),
        fatal: Default::default(),
    });
    let served = consumer.serve(handler(args, &runner, &decoder));
    let counters = watch.finish(&consumer);
    let left = args.subscription.leave()(&consumer);
    let bad_messages = runner.bad_messages.load(Ordering::Relaxed);
    watch.report_end(&counters, bad_messages);
    runner.fatal.get().cloned().map_or(served, Err).and(left)?;
    Ok(if bad_messages + counters.damaged > 0 { Ending::WithBadMessages } else { Ending::Done })
}

fn handler(args: &RunArgs, runner: &Arc<Runner>, decoder: &Decoder) -> Handler {
    let [for_jobs, for_filter, for_failures] = [(); 3].map(|()| runner.clone());
    let handler = args.jobs.configure(Handler::new(move |job| for_jobs.run(job)), decoder);
    let [at_signal, in_filter, at_failure] = [(); 3].map(|()| handler.stopper());
    on_signal(move || at_signal.stop(Duration::MAX));
    let mut key = args.jobs.sequence_key(decoder);
    handler
        .with(args.common.source.count, Handler::stop_after)
        .with(args.common.source.idle, Handler::stop_when_idle)
        .filter(move |message| for_filter.screen(message, key.as_mut(), &in_filter))
        .on_failure(move |failure| for_failures.handle_failure(failure, &at_failure))
}

fn check_program(program: &OsString) -> Result<(), Error> {
    let advice = match program.as_encoded_bytes() {
        text if text.contains(&b' ') => "; there is no shell, so for a command line write -- sh -c '…'",
        text if text.contains(&b'/') => "",
        _ => " in PATH",
    };
    let refusal = |_| usage(format!("cannot run {program:?}: there is no such executable file{advice}"));
    which::which(program).map(drop).map_err(refusal)
}
