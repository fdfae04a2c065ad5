//! Everything that goes to stderr: warnings, notices, logs, progress and the closing counters.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use clap::{ArgAction, Args};
use indicatif::{HumanBytes, HumanCount, ProgressBar};
use pulsar_io_mio::{Consumer, Counters, Notice};
use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::silence::{self, Silence};

const PROGRESS_AFTER: Duration = Duration::from_secs(1);
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, Args)]
#[command(next_help_heading = "Output")]
pub struct ReportArgs {
    /// Print counters at the end
    #[arg(long)]
    stats: bool,
    /// Log what the client does; repeat for more
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Print no warnings and no progress
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
}

#[derive(Clone, Debug)]
pub struct Reporter {
    quiet: bool,
    /// The log has every notice already.
    logs: bool,
    stats: bool,
    progress: Option<ProgressBar>,
}

/// The threads that report on a running consumer.
#[derive(Clone, Debug)]
pub struct Watch {
    reporter: Reporter,
    started: Instant,
    /// Dropping the sender ends the thread that shows progress.
    progress: Arc<Mutex<Option<mpsc::Sender<()>>>>,
    threads: Arc<Mutex<Vec<JoinHandle<()>>>>,
}

/// One line on stderr. Nothing can be done about a stderr that fails.
pub fn say(line: impl Display) {
    let clean: String = line.to_string().chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    _ = std::io::stderr().write_all(format!("{clean}\n").as_bytes());
}

impl Reporter {
    pub fn new(args: &ReportArgs) -> Self {
        if let Some(level) = [None, Some(Level::INFO), Some(Level::DEBUG)]
            .get(usize::from(args.verbose))
            .unwrap_or(&Some(Level::TRACE))
        {
            // A failed job is reported with or without a log, and with more than the library says.
            let is_failed_job =
                |event: &Metadata<'_>| event.target() == "pulsar_core::job" && *event.level() == Level::WARN;
            tracing_subscriber::fmt()
                .with_max_level(*level)
                .with_target(false)
                .with_writer(std::io::stderr)
                .finish()
                .with(filter_fn(move |event| !is_failed_job(event)))
                .init();
        }
        let shows_progress = !args.quiet
            && args.verbose == 0
            && std::io::stderr().is_terminal()
            && !std::io::stdout().is_terminal();
        Self {
            quiet: args.quiet,
            logs: args.verbose > 0,
            stats: args.stats,
            progress: shows_progress.then(ProgressBar::new_spinner),
        }
    }

    pub fn warn(&self, text: impl Display) {
        self.tell(format_args!("warning: {text}"));
    }

    pub fn tell(&self, line: impl Display) {
        match &self.progress {
            _ if self.quiet => {}
            Some(bar) => bar.suspend(|| say(line)),
            None => say(line),
        }
    }

    /// Call [`Watch::finish`] before the consumer is closed, and [`Watch::report_end`] after.
    pub fn watch(&self, consumer: &Consumer) -> Watch {
        let (keep_going, stop) = mpsc::channel();
        let (notices, pace) = ((self.clone(), consumer.clone()), (self.clone(), consumer.clone()));
        let threads = match self.quiet {
            true => Vec::new(),
            false => vec![
                thread::spawn(move || notices.0.relay_notices(&notices.1)),
                thread::spawn(move || pace.0.follow_pace(&pace.1, &stop)),
            ],
        };
        Watch {
            reporter: self.clone(),
            started: Instant::now(),
            progress: Arc::new(Mutex::new(Some(keep_going))),
            threads: Arc::new(Mutex::new(threads)),
        }
    }

    fn relay_notices(&self, consumer: &Consumer) {
        while let Some(notice) = consumer.recv_notice().filter(|_| !self.logs) {
            match notice {
                Notice::Attached { again: false, .. } | Notice::Active { .. } | Notice::Standby { .. } => {}
                _ if notice.is_trouble() => self.warn(notice),
                _ => self.tell(notice),
            }
        }
    }

    /// Ends as soon as it has nothing more to say, so that an idle consumer does not wake for it.
    fn follow_pace(&self, consumer: &Consumer, stop: &mpsc::Receiver<()>) {
        let (started, mut silence) = (Instant::now(), Some(Silence::new()));
        let pause = if self.progress.is_some() { PROGRESS_EVERY } else { silence::WORTH_EXPLAINING / 4 };
        while (silence.is_some() || self.progress.is_some())
            && stop.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            let status = consumer.status();
            if silence.take_if(|silence| silence.is_worth_explaining(&status)).is_some() {
                let why = silence::explain(&status, consumer.inspect_brokers());
                // Closing fails the inspection, which is no news.
                if stop.try_recv() == Err(mpsc::TryRecvError::Empty) {
                    self.tell(format_args!("no message in {:?}: {why}", silence::WORTH_EXPLAINING));
                }
            }
            if let Some(bar) = self.progress.as_ref().filter(|_| started.elapsed() >= PROGRESS_AFTER) {
                bar.set_message(format!(
                    "{} messages, {}, {} a second",
                    HumanCount(status.counters.messages),
                    HumanBytes(status.counters.bytes),
                    HumanCount((status.counters.messages as f64 / started.elapsed().as_secs_f64()) as u64),
                ));
                bar.tick();
            }
        }
    }
}

impl Watch {
    /// The counters, which a closed consumer no longer has.
    pub fn finish(&self, consumer: &Consumer) -> Counters {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner).take();
        consumer.status().counters
    }

    pub fn report_end(&self, counters: &Counters, bad_messages: u64) {
        let threads = std::mem::take(&mut *self.threads.lock().unwrap_or_else(PoisonError::into_inner));
        threads.into_iter().for_each(|thread| drop(thread.join()));
        self.reporter.progress.iter().for_each(ProgressBar::finish_and_clear);
        if self.reporter.stats {
            let Counters { messages, bytes, acks, nacks, dead_letters, reconnects, .. } = counters;
            say(format_args!(
                "received={messages} bytes={bytes} acked={acks} nacked={nacks} dead_letters={dead_letters} bad={} \
                 reconnects={reconnects} seconds={:.3}",
                bad_messages.max(counters.damaged),
                self.started.elapsed().as_secs_f64(),
            ));
        }
    }
}
