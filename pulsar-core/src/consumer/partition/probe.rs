//! Asks a partition's broker where it stands, ever more slowly while nothing comes, and says why nothing does.
//!
//! A probe is two requests: the consumer's statistics, which the broker has in memory, and then its last id
//! and the cursor, for which it reads its storage.

use std::time::Duration;

use pulsar_proto::Position;

use crate::error::Hindrance;
use crate::ids::RequestId;
use crate::time::earliest;
use crate::{Counters, Error, Time};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A little more than the usual period of a dispatch rate limit.
pub(super) const WORTH_A_LOOK: Duration = Duration::from_millis(1200);
pub(super) const WORTH_EXPLAINING: Duration = Duration::from_secs(5);
const EXPLAIN_AGAIN: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Probe {
    /// When to ask next, or to see why there is no answer.
    pub due: Option<Time>,
    pub last_id_request: Option<RequestId>,
    pub stats_request: Option<RequestId>,
    /// The request for statistics that went out ahead of the attachment's first permits.
    pub first_stats_request: Option<RequestId>,
    /// Whether our count of permits may be wrong. An entry that was damaged on its way here may hide how many messages
    /// the broker charged for it. We would then believe in credit that the broker does not have, and wait for ever.
    pub doubts_balance: bool,
    pub failures: u32,
    /// The answer to this probe's first request.
    pub backlog: Option<Backlog>,
    /// As the last probe on this attachment found it.
    pub cursor: Option<Position>,
    /// Whether the topic's entries are stored outside its compacted view, if that has had to be asked.
    pub has_originals: Option<bool>,
    /// Whether the broker has batch-index acks, if that has had to be asked.
    pub heeds_ack_sets: Option<bool>,
    /// The entry that was last suspected of being an empty batch, and when to look again if no scout has seen it.
    pub suspect: Option<Position>,
    pub next_look: Option<Time>,
    /// Whether to look for a spare chunk after the cursor, once the broker has said where that is.
    pub suspects_chunk: bool,
    /// When it was last asked for its last id, also on the clock that stands while the broker has no credit.
    pub asked_at: Option<Time>,
    pub asked_with_credit: Duration,
    /// The partition's counters and its balance of permits, as they were then.
    pub counters: Counters,
    pub balance: i64,
    /// Since when a last id has been asked for in vain.
    unanswered_since: Option<Time>,
    fruitless: u32,
    /// On the clock that stands while the broker has no credit.
    silent_since: Duration,
    explained: Option<(Hindrance, Time)>,
}

#[derive(Debug)]
pub(super) struct Backlog {
    pub entries: u64,
    pub is_blocked: bool,
    /// If it consists of what the application holds, how many members had fallen due by then.
    pub all_held_at: Option<u64>,
}

impl Probe {
    /// Forgets what held for one attachment, and returns the requests that are no longer awaited.
    pub fn reset(&mut self) -> impl Iterator<Item = RequestId> + use<> {
        let old = std::mem::take(self);
        let requests = [
            old.stats_request,
            old.first_stats_request,
            old.last_id_request,
        ];
        requests.into_iter().flatten()
    }

    pub fn wake_by(&mut self, time: Option<Time>) {
        self.due = earliest([self.due, time]);
    }

    pub fn pause(&self, bytes_received: u64) -> Duration {
        if bytes_received != self.counters.bytes {
            return FIRST_PAUSE;
        }
        let pause = FIRST_PAUSE.saturating_mul(self.fruitless);
        pause.clamp(FIRST_PAUSE, LONGEST_PAUSE)
    }

    pub fn begin(&mut self, counters: Counters, time_with_credit: Duration, now: Time) {
        self.backlog = None;
        self.asked_at = Some(now);
        self.asked_with_credit = time_with_credit;
        self.unanswered_since.get_or_insert(now);
        if counters.bytes == self.counters.bytes && self.fruitless > 0 {
            self.fruitless = self.fruitless.saturating_add(1);
        } else {
            self.silent_since = time_with_credit;
            self.fruitless = 1;
        }
        self.counters = counters;
    }

    pub fn handle_answer(&mut self, cursor: Option<Position>) {
        self.cursor = cursor;
        self.failures = 0;
        self.unanswered_since = None;
    }

    /// Of the backlog, as this probe has found it.
    pub fn entries(&self) -> Option<u64> {
        Some(self.backlog.as_ref()?.entries)
    }

    /// Whether nothing came between the last two probes.
    pub fn is_quiet(&self) -> bool {
        self.fruitless > 1
    }

    /// For how long the broker has had credit and sent nothing.
    pub fn silence(&self, bytes_received: u64, time_with_credit: Duration) -> Duration {
        if bytes_received != self.counters.bytes {
            return Duration::ZERO;
        }
        time_with_credit.saturating_sub(self.silent_since)
    }

    /// Whether the broker answers from its memory, and has not for a good while from its storage.
    pub fn finds_storage_silent(&self, now: Time) -> bool {
        self.backlog.is_some() && self.is_overdue(now)
    }

    pub fn is_overdue(&self, now: Time) -> bool {
        now.since(self.unanswered_since.unwrap_or(now)) >= WORTH_EXPLAINING
    }

    /// `None` if the same was said a short while ago.
    pub fn explain(&mut self, hindrance: Hindrance, now: Time) -> Option<Error> {
        let was_said = |(said, at)| said == hindrance && now.since(at) < EXPLAIN_AGAIN;
        if self.explained.is_some_and(was_said) {
            return None;
        }
        self.explained = Some((hindrance, now));
        Some(hindrance.explain(self.entries().unwrap_or(0)))
    }
}
