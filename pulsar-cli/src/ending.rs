//! How the command ends: its exit status, and what a signal does.

use std::process::{ExitCode, exit};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use pulsar_io_mio::{Error, ErrorCode};

use crate::report::say;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// Bad messages were skipped or discarded.
    WithBadMessages,
}

pub fn exit_code(result: Result<Ending, Error>) -> ExitCode {
    ExitCode::from(match result {
        Ok(Ending::Done) => 0,
        Ok(Ending::WithBadMessages) => 3,
        Err(error) => {
            say(format_args!("error[{}]: {error}{}", error.code(), advice(&error)));
            if matches!(
                error.code(),
                ErrorCode::InvalidUrl | ErrorCode::InvalidTopic | ErrorCode::InvalidConfig
            ) {
                2
            } else {
                1
            }
        }
    })
}

pub fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidConfig, message)
}

fn advice(error: &Error) -> &'static str {
    match error.code() {
        ErrorCode::TopicNotFound if error.class() == pulsar_io_mio::ErrorClass::Create => {
            "; check the name, or pass --create"
        }
        ErrorCode::ConsumerBusy => {
            "; stop the other consumer, give both the same shared --type, or use `pulsarcat read`"
        }
        ErrorCode::ConnectFailed => "; check --url, and that the broker is running",
        _ => "",
    }
}

type Stop = Box<dyn FnOnce() + Send>;

static SIGNALLED: AtomicBool = AtomicBool::new(false);
static ON_SIGNAL: Mutex<Option<Stop>> = Mutex::new(None);

/// From now on the first SIGINT or SIGTERM ends the process with status 0, or does what [`on_signal`]
/// has set, and the second ends it with status 130.
pub fn catch_signals() {
    // Where no handler can be set, a signal ends the process as usual and nothing is acknowledged wrongly.
    #[cfg(not(unix))]
    let _ = ctrlc::set_handler(handle_signal);
    #[cfg(unix)]
    {
        use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
        // `nohup` takes stderr off the terminal, and a handler would undo its ignoring of SIGHUP.
        let hangup = std::io::IsTerminal::is_terminal(&std::io::stderr()).then_some(SIGHUP);
        if let Ok(mut signals) =
            signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))
        {
            std::thread::spawn(move || signals.forever().for_each(|_| handle_signal()));
        }
    }
}

fn handle_signal() {
    if SIGNALLED.swap(true, Ordering::SeqCst) {
        #[cfg(unix)]
        crate::run::kill_jobs();
        exit(130);
    }
    match ON_SIGNAL.lock().unwrap_or_else(PoisonError::into_inner).take() {
        Some(stop) => drop(std::thread::spawn(stop)),
        None => exit(0),
    }
}

/// `stop` runs on a thread of its own.
pub fn on_signal(stop: impl FnOnce() + Send + 'static) {
    *ON_SIGNAL.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(stop));
}

#[inline]
pub fn is_signalled() -> bool {
    SIGNALLED.load(Ordering::Relaxed)
}
