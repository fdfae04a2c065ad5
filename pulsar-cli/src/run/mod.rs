//! `pulsarcat run`.

mod ack_channel;
mod destination;
mod environment;
mod failures;
mod options;
mod printed;
mod process;
mod program;
mod runner;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use pulsar_io_mio::schema::Decoder;
use pulsar_io_mio::{Consumer, Error, ErrorCode, Handler, PartitionState};

use self::destination::DestinationArgs;
use self::options::{Ack, JobArgs};
use self::process::kill_jobs;
use self::runner::Runner;
use crate::common::CommonArgs;
use crate::conclusion::{Conclusion, Stop};
use crate::ending::{Ending, incomplete, usage};
use crate::output::{Medium, Output, PathCheck};
use crate::report::counted;
use crate::signal::{before_forced_exit, is_signalled, on_signal};
use crate::source::WithOption;
use crate::subscription::SubscriptionArgs;

const NOTICEABLE_WAIT: Duration = Duration::from_millis(500);
const AFTER_HELP: &str = "\
COMMAND runs directly, with no shell, and no text from a message goes into its arguments. Its stdin is the \
message as -o or --format gives it, with no newline after a value. Exit status 0 acknowledges; after any other \
end the message comes back. Writing an empty line or `ack` to the descriptor in PULSAR_ACK_FD acknowledges early.

Its environment has PULSAR_TOPIC, PULSAR_MESSAGE_ID, PULSAR_KEY, PULSAR_PROPERTIES (JSON), \
PULSAR_REDELIVERY_COUNT, PULSAR_JOB_ID and PULSAR_MESSAGE_COUNT. One with a NUL byte or over 120 KiB is left \
out, with a warning, and named in PULSAR_OMITTED.

Examples:
  pulsarcat run orders -s billing -t shared --max-deliveries 3 -- ./bill
  pulsarcat run orders -s billing -j 8 --sequence-key '{key}' -- ./bill
  pulsarcat run orders -s billing --to invoices --transaction -- ./bill
  pulsarcat run events -s archive --batch -- sh -c 'gzip >> events.jsonl.gz'";

#[derive(Debug, Args)]
#[command(after_help = AFTER_HELP)]
pub struct RunArgs {
    #[command(flatten)]
    subscription: SubscriptionArgs,
    #[command(flatten)]
    jobs: JobArgs,
    #[command(flatten)]
    destination: DestinationArgs,
    #[command(flatten)]
    common: CommonArgs,
    /// The job, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND", help_heading = None)]
    command: Vec<OsString>,
}

pub fn run(args: &RunArgs) -> Result<Ending, Error> {
    let CommonArgs { source, output, .. } = &args.common;
    let (program, arguments) = args
        .command
        .split_first()
        .ok_or_else(|| usage("give a command after --"))?;
    program::check(program)?;
    args.destination.check(args.jobs.ack == Ack::Receipt)?;
    // An ack costs little beside a process, and one that waits is a job run twice after a crash.
    let defaults = args.subscription.defaults().ack_group_time(Duration::ZERO);
    let goal = args.subscription.goal();
    let (reporter, cluster, subscription) = args.common.start(defaults, goal)?;
    let stdin = if args.jobs.batch {
        Medium {
            default: Output::Json,
            value: r"{value}\n",
            on_terminal: false,
        }
    } else {
        Medium {
            default: Output::Value,
            value: "{value}",
            on_terminal: false,
        }
    };
    let subscription = args.jobs.apply(source.apply(subscription)?)?;
    let (printer, subscription) = output.prepare_for(stdin, subscription)?;
    let decoder = output.decoder()?;
    let job_templates = [args.jobs.sequence_key(&decoder), args.jobs.job_id(&decoder)];
    let paths = PathCheck::new(job_templates.iter().flatten().chain(printer.templates()));
    let destination = args.destination.open(&cluster, source.create)?;
    let (mut consumer, caretaker) = args.subscription.join(&cluster, subscription, output)?;
    source.check_matches(&consumer, !goal.has_end, &reporter)?;
    args.subscription
        .warn_if_all_was_skipped(&consumer, &reporter);

    let mut conclusion =
        Conclusion::new(&consumer, goal, &reporter).with_caretaker(Some(caretaker));
    let runner = Arc::new(Runner {
        program: program.clone(),
        arguments: arguments.to_vec(),
        printer: printer.into(),
        paths: paths.into(),
        consumer: consumer.clone(),
        destination,
        acks_on_receipt: args.jobs.ack == Ack::Receipt,
        on_bad_message: output.on_bad_message,
        reporter,
        started: Default::default(),
        bad_messages: Default::default(),
        failures: Default::default(),
        fatal: Default::default(),
    });
    let stopped = serve(args, &mut consumer, &runner, &decoder);
    let tally = runner.tally();
    let is_at_end = matches!(stopped, Ok(Stop::End));
    // The close waits for the dead letters on their way, and its error tells of those that could not be stored.
    let ending = conclusion.reach(stopped, tally)?;
    let undecided = tally
        .failed
        .saturating_sub(consumer.status().counters.dead_letters);
    if undecided > 0 && is_at_end {
        runner.reporter.warn(format_args!(
            "{} failed and did not come back to this run, as when another consumer takes over",
            counted(undecided, "message")
        ));
    } else if let Some(limit) = args.jobs.max_deliveries().filter(|_| undecided > 0) {
        runner.reporter.warn(format_args!(
            "{} failed and did not reach --max-deliveries {limit}. The next start may count from 1 again, so short \
             runs never dead-letter: use -e in place of --idle or -n, with a short --nack-delay",
            counted(undecided, "message")
        ));
    }
    Ok(ending)
}

/// Runs jobs until something stops that, and says what.
fn serve(
    args: &RunArgs,
    consumer: &mut Consumer,
    runner: &Arc<Runner>,
    decoder: &Decoder,
) -> Result<Stop, Error> {
    let served = consumer.serve(handler(args, runner, decoder));
    if let Some(cause) = runner.fatal.get() {
        return Err(cause.clone());
    }
    let status = consumer.status();
    let is_closed = status
        .partitions
        .iter()
        .any(|partition| partition.state == PartitionState::Closed);
    let is_short = match &served {
        Ok(()) => status.short_of_end,
        Err(cause) if is_closed => return Err(cause.clone()),
        Err(cause) if cause.code() == ErrorCode::Incomplete => true,
        // The close tries again, and reports them.
        Err(cause) if cause.code() == ErrorCode::AcksUnconfirmed => status.short_of_end,
        Err(cause) => return Err(cause.clone()),
    };
    let source = &args.common.source;
    if args.subscription.goal().has_end && !is_short {
        Ok(Stop::End)
    } else if is_signalled() {
        Ok(Stop::Signal)
    } else if source
        .count
        .is_some_and(|count| runner.tally().handled >= count)
    {
        Ok(Stop::Enough)
    } else if source.idle.is_some()
        && !status
            .partitions
            .iter()
            .all(|it| it.state == PartitionState::AtEnd)
    {
        Ok(Stop::Idle)
    } else if is_short {
        served.and(Err(incomplete("it stopped before its end")))
    } else {
        served.map(|()| Stop::End)
    }
}

fn handler(args: &RunArgs, runner: &Arc<Runner>, decoder: &Decoder) -> Handler {
    let [for_jobs, for_filter, for_failures] = [(); 3].map(|()| runner.clone());
    let handler = args
        .jobs
        .configure(Handler::new(move |job| for_jobs.run(job)), decoder);
    let [at_signal, in_filter, at_failure] = [(); 3].map(|()| handler.stopper());
    before_forced_exit(kill_jobs);
    let reporter = runner.reporter.clone();
    on_signal(move || {
        at_signal.stop(Duration::MAX);
        // The process is gone by then unless a job keeps it.
        std::thread::sleep(NOTICEABLE_WAIT);
        reporter.tell("waiting for the running jobs; a second signal kills them");
    });
    if is_signalled() {
        handler.stopper().stop(Duration::MAX);
    }
    let handled = runner.tally().handled;
    let mut key = args.jobs.sequence_key(decoder);
    handler
        .with(
            args.common
                .source
                .count
                .map(|count| count.saturating_sub(handled)),
            Handler::stop_after,
        )
        .with(args.destination.transaction(), Handler::transactional)
        .with(args.common.source.idle, Handler::stop_when_idle)
        .filter(move |message| for_filter.screen(message, key.as_mut(), &in_filter))
        .on_failure(move |failure| for_failures.handle_failure(failure, &at_failure))
}
