//! What a signal does.

use std::process::exit;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use crate::ending::{incomplete, report_error};

type Stop = Box<dyn FnOnce() + Send>;

static SIGNALLED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static ON_SIGNAL: Mutex<Option<Stop>> = Mutex::new(None);
static BEFORE_FORCED_EXIT: OnceLock<fn()> = OnceLock::new();

/// From now on the first signal to stop does what [`on_signal`] has set, and the second ends the process
/// with status 130. Until something is set, the first ends it too: as incomplete if it `has_end`.
pub fn catch_signals(has_end: bool) {
    let mut is_first = true;
    let handle = move || {
        if std::mem::take(&mut is_first) {
            handle_first(has_end)
        } else {
            handle_second()
        }
    };
    // Where no handler can be set, a signal ends the process as usual and nothing is acknowledged wrongly.
    #[cfg(not(unix))]
    let _ = ctrlc::set_handler(handle);
    #[cfg(unix)]
    listen(handle);
}

#[cfg(unix)]
fn listen(mut handle: impl FnMut() + Send + 'static) {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
    // A handler would undo what `nohup`, or a shell for a background job, has asked for.
    let unless_ignored = [SIGHUP, SIGQUIT]
        .into_iter()
        .filter(|signal| !crate::inherited::is_ignored(*signal));
    let stopping: Vec<_> = [SIGINT, SIGTERM]
        .into_iter()
        .chain(unless_ignored)
        .collect();
    let Ok(mut signals) = signal_hook::iterator::Signals::new(&stopping) else {
        return;
    };
    std::thread::spawn(move || signals.forever().for_each(|_| handle()));
    // Ctrl-C also ends the reader of stdout. The flag is up before that shows as a broken pipe.
    for signal in stopping {
        _ = signal_hook::flag::register(signal, SIGNALLED.clone());
    }
    // A limit on the size of files would kill the process in the middle of a line. Now the write fails.
    _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
}

fn handle_first(has_end: bool) {
    SIGNALLED.store(true, Ordering::SeqCst);
    // The lock is held through the exit, so that no work can begin meanwhile.
    let mut on_signal = ON_SIGNAL.lock().unwrap_or_else(PoisonError::into_inner);
    match on_signal.take() {
        Some(stop) => drop(std::thread::spawn(stop)),
        None if has_end => {
            exit(report_error(&incomplete("after 0 messages: a signal stopped it")).into())
        }
        None => exit(0),
    }
}

fn handle_second() {
    if let Some(clean_up) = BEFORE_FORCED_EXIT.get() {
        clean_up();
    }
    exit(130);
}

/// `clean_up` runs when a second signal is about to end the process. Only the first call counts.
#[cfg(unix)]
pub fn before_forced_exit(clean_up: fn()) {
    BEFORE_FORCED_EXIT.get_or_init(|| clean_up);
}

/// `stop` runs on a thread of its own. It takes the place of an earlier one, and may not run if
/// [`is_signalled`] already.
pub fn on_signal(stop: impl FnOnce() + Send + 'static) {
    *ON_SIGNAL.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(stop));
}

#[inline]
pub fn is_signalled() -> bool {
    SIGNALLED.load(Ordering::Relaxed)
}
