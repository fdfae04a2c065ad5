//! Keeps `tracing` subscribers out of the engine's lock.
//!
//! A subscriber runs where its event is made, and one that blocked there would stop the pings. So while the
//! lock is held, a stand-in copies the events, and a thread gives them to the subscriber that they were for.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use tracing::dispatcher::{self, DefaultGuard};
use tracing::field::{DisplayValue, Field, Value, Visit};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Dispatch, Event, Metadata, Subscriber, span};

use super::lock;

const MAX_WAITING_BYTES: usize = 4 << 20;
/// A cause may quote a broker, at any length.
const MAX_TEXT: usize = 8 << 10;
/// As many as `tracing` takes.
const MAX_FIELDS: usize = 32;
const LONGEST_FLUSH: Duration = Duration::from_millis(250);

static STAND_IN: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(StandIn));

thread_local!(static COPIED: RefCell<Vec<Record>> = const { RefCell::new(Vec::new()) });

/// One client's events on their way out.
#[derive(Debug, Default)]
pub(super) struct Logs(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Queue {
    records: VecDeque<(Dispatch, Record)>,
    /// Of the records, and of the one that is being written.
    bytes: usize,
    dropped: u64,
    has_thread: bool,
    /// Whether a flush has given up since the queue was last empty.
    is_stalled: bool,
    is_abandoned: bool,
}

/// Until it is dropped, this thread's events are copied.
pub(super) struct Diversion<'a> {
    logs: &'a Logs,
    scope: Option<DefaultGuard>,
}

impl Logs {
    #[inline]
    pub fn divert(&self) -> Option<Diversion<'_>> {
        let is_heard = LevelFilter::current() != LevelFilter::OFF;
        is_heard.then(|| Diversion {
            logs: self,
            scope: Some(dispatcher::set_default(&STAND_IN)),
        })
    }

    /// A program may exit as soon as a call has ended, so the call's events go out first. A subscriber that
    /// has stalled is waited for only once.
    pub fn flush(&self) {
        let is_behind = |queue: &mut Queue| queue.bytes > 0 && !queue.is_stalled;
        let waited =
            self.0
                .changed
                .wait_timeout_while(lock(&self.0.queue), LONGEST_FLUSH, is_behind);
        let (mut queue, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.is_stalled |= wait.timed_out();
    }

    fn push(&self, records: Vec<Record>) {
        let subscriber = dispatcher::get_default(Dispatch::clone);
        let mut queue = lock(&self.0.queue);
        for record in records {
            if queue.bytes < MAX_WAITING_BYTES {
                queue.bytes += record.bytes;
                queue.records.push_back((subscriber.clone(), record));
            } else {
                queue.dropped += 1;
            }
        }
        if !queue.has_thread {
            let (shared, thread) = (
                self.0.clone(),
                std::thread::Builder::new().name("pulsar-log".into()),
            );
            queue.has_thread = thread.spawn(move || shared.write_all()).is_ok();
        }
        self.0.changed.notify_all();
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        lock(&self.0.queue).is_abandoned = true;
        self.0.changed.notify_all();
    }
}

impl Drop for Diversion<'_> {
    fn drop(&mut self) {
        drop(self.scope.take());
        let records = COPIED.try_with(RefCell::take).unwrap_or_default();
        if !records.is_empty() {
            self.logs.push(records);
        }
    }
}

impl Shared {
    fn write_all(&self) {
        loop {
            let is_idle = |queue: &mut Queue| queue.records.is_empty() && !queue.is_abandoned;
            let waited = self.changed.wait_while(lock(&self.queue), is_idle);
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            let Some((subscriber, record)) = queue.records.pop_front() else {
                return;
            };
            let dropped = if queue.records.is_empty() {
                std::mem::take(&mut queue.dropped)
            } else {
                0
            };
            drop(queue);
            let write = || {
                record.replay(&subscriber);
                if dropped > 0 {
                    tracing::warn!(target: "pulsar_core::log", dropped, "the log fell behind, and lost events");
                }
            };
            _ = catch_unwind(AssertUnwindSafe(|| {
                dispatcher::with_default(&subscriber, write)
            }));
            let mut queue = lock(&self.queue);
            queue.bytes -= record.bytes;
            if queue.bytes == 0 {
                queue.is_stalled = false;
                self.changed.notify_all();
            }
        }
    }
}

#[derive(Debug)]
struct Record {
    metadata: &'static Metadata<'static>,
    values: Vec<(Field, Copied)>,
    bytes: usize,
}

#[derive(Debug)]
enum Copied {
    Text(String),
    Formatted(DisplayValue<String>),
    Signed(i64),
    Unsigned(u64),
    Flag(bool),
}

impl Record {
    fn replay(&self, subscriber: &Dispatch) {
        let Some((filler, _)) = self
            .values
            .first()
            .filter(|_| subscriber.enabled(self.metadata))
        else {
            return;
        };
        let values: [(&Field, Option<&dyn Value>); MAX_FIELDS] =
            std::array::from_fn(|index| match self.values.get(index) {
                Some((field, value)) => (field, Some(value.as_value())),
                None => (filler, None),
            });
        subscriber.event(&Event::new(
            self.metadata,
            &self.metadata.fields().value_set(&values),
        ));
    }

    fn add(&mut self, field: &Field, value: Copied) {
        self.bytes += size_of::<(Field, Copied)>();
        self.values.push((field.clone(), value));
    }

    fn copy_text(&mut self, value: fmt::Arguments<'_>) -> String {
        let mut text = String::new();
        _ = text.write_fmt(value);
        if text.len() > MAX_TEXT {
            text = text.chars().take(MAX_TEXT / 4).collect();
        }
        self.bytes += text.capacity();
        text
    }
}

impl Copied {
    fn as_value(&self) -> &dyn Value {
        match self {
            Self::Text(value) => value,
            Self::Formatted(value) => value,
            Self::Signed(value) => value,
            Self::Unsigned(value) => value,
            Self::Flag(value) => value,
        }
    }
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = self.copy_text(format_args!("{value:?}"));
        self.add(field, Copied::Formatted(tracing::field::display(text)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        let text = self.copy_text(format_args!("{value}"));
        self.add(field, Copied::Text(text));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, Copied::Signed(value));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, Copied::Unsigned(value));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, Copied::Flag(value));
    }
}

/// It asks for no event itself, so it gets only those that a real subscriber may want.
struct StandIn;

impl Subscriber for StandIn {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::never()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let mut record = Record {
            metadata: event.metadata(),
            values: Vec::new(),
            bytes: size_of::<Record>(),
        };
        event.record(&mut record);
        _ = COPIED.try_with(|copied| copied.borrow_mut().push(record));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
