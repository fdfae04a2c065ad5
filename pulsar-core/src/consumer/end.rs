//! Decides when a partition has given everything that it was to give.
//!
//! The end is the broker's last id at some moment, or an id or a time of the application's. That last
//! id may never be delivered: it can be a marker, an aborted or compacted message, one acknowledged
//! earlier, or another consumer's. So while nothing arrives the broker is asked how far the
//! subscription's cursor has got, and a long enough silence with credit also ends the wait.

use std::time::Duration;

use pulsar_proto::{Position, wire};

use crate::config::Plan;
use crate::ids::RequestId;
use crate::{Time, Until};

const FIRST_PROBE_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PROBE_PAUSE: Duration = Duration::from_millis(500);
/// How long a silence must last when the cursor cannot tell.
const SHORT_SILENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct End {
    pub probe: Option<RequestId>,
    pub probe_failures: u32,
    /// Whether the broker has said that the topic is terminated and has no backlog.
    pub terminated: bool,
    /// The last verdict, as the consumer has counted it.
    pub counted: bool,
    /// The wall-clock time at which to take the broker's last id.
    snapshot_at: Option<u64>,
    last: Option<Position>,
    /// Whether a reader has come to a message beyond its end.
    passed: bool,
    /// Whether the subscription's cursor was seen at or beyond the end.
    settled: bool,
    /// Whether the broker is too old to tell where the cursor is.
    cursor_is_hidden: bool,
    arrived: Option<Position>,
    /// How long the broker had been silent at the last probe, and since when, on the clock that
    /// stands while it has no credit.
    silence: Duration,
    silent_since: Duration,
    fruitless_probes: u32,
}

/// What the rest of the partition knows.
#[derive(Debug)]
pub(super) struct Progress {
    pub first_queued: Option<Position>,
    /// Whether any message is waiting to come back or to be forwarded.
    pub outstanding: bool,
    /// Whether the application holds unacknowledged messages, which stop the cursor.
    pub holds_messages: bool,
    pub standby: bool,
}

impl End {
    pub fn new(plan: &Plan, persistent: bool) -> Self {
        let snapshot_at = match plan.until {
            _ if plan.stop_at_end => Some(0),
            Some(Until::Time(time)) => Some(time),
            _ => None,
        };
        let last = plan.until_id().map(|id| id.position());
        match persistent {
            true => Self { snapshot_at, last, ..Self::default() },
            false => Self { settled: plan.stop_at_end, ..Self::default() },
        }
    }

    /// After a seek: the end stays where it was, and has to be reached again.
    pub fn restart(&mut self) {
        *self =
            Self { counted: self.counted, snapshot_at: self.snapshot_at, last: self.last, ..Self::default() };
    }

    #[inline]
    pub fn is_bounded(&self) -> bool {
        self.last.is_some() || self.snapshot_at.is_some() || self.terminated || self.settled
    }

    pub fn last(&self) -> Option<Position> {
        self.last
    }

    pub fn is_passed(&self) -> bool {
        self.passed
    }

    pub fn awaits_snapshot(&self) -> bool {
        self.snapshot_at.is_some()
    }

    /// Whether messages must wait until the end is known.
    pub fn needs_snapshot(&self, now: Time) -> bool {
        self.snapshot_at.is_some_and(|time| time <= now.epoch_millis())
    }

    /// Whether a queued entry shows, with no need to ask, that the end is yet to come.
    pub fn is_before(&self, first_queued: Option<Position>, now: Time) -> bool {
        first_queued.is_some() && first_queued <= self.last && !self.needs_snapshot(now)
    }

    /// When to ask the broker next, if there is anything to learn.
    pub fn next_probe(&self, now: Time) -> Option<Time> {
        match self.snapshot_at {
            _ if self.settled || self.passed => None,
            Some(time) => Some(now.when_wall_clock_shows(time).max(now + FIRST_PROBE_PAUSE)),
            None => self.last.map(|_| {
                now + (FIRST_PROBE_PAUSE * self.fruitless_probes.clamp(1, 100)).min(LONGEST_PROBE_PAUSE)
            }),
        }
    }

    #[inline]
    pub fn handle_arrival(&mut self, position: Position, broker_time: Duration) {
        self.arrived = self.arrived.max(Some(position));
        self.restart_silence(broker_time);
    }

    /// A standby's silence says nothing of what it gets once active.
    pub fn restart_silence(&mut self, broker_time: Duration) {
        (self.silence, self.silent_since, self.fruitless_probes) = (Duration::ZERO, broker_time, 0);
    }

    /// What had arrived was dropped, and will come again.
    pub fn handle_dropped(&mut self, broker_time: Duration) {
        (self.arrived, self.silence, self.silent_since) = (None, Duration::ZERO, broker_time);
    }

    /// `trust_cursor` is false for a compacted read, which also gets what lies behind the cursor.
    pub fn handle_probe(
        &mut self,
        reply: &wire::GetLastMessageIdResponse,
        now: Time,
        broker_time: Duration,
        trust_cursor: bool,
    ) {
        let last_stored = Position::from_wire(&reply.last_message_id);
        if self.needs_snapshot(now) {
            self.snapshot_at = None;
            self.last = Some(self.last.map_or(last_stored, |wanted| wanted.min(last_stored)));
            self.settled |= last_stored.entry < 0;
        }
        self.fruitless_probes = self.fruitless_probes.saturating_add(1);
        let exists = self.last.is_some_and(|last| last <= last_stored);
        self.silence = if exists { broker_time.saturating_sub(self.silent_since) } else { Duration::ZERO };
        let cursor = reply.consumer_mark_delete_position.as_ref().map(Position::from_wire);
        self.cursor_is_hidden = cursor.is_none();
        self.settled |= exists && cursor >= self.last && (trust_cursor || self.silence >= SHORT_SILENCE);
    }

    /// How many of an entry's members a reader is to deliver. 0 also ends the partition, unless the entry
    /// `has_overtaken` an earlier message.
    pub fn members_wanted(
        &mut self,
        plan: &Plan,
        position: Position,
        publish_time: Option<u64>,
        has_overtaken: impl FnOnce() -> bool,
    ) -> u32 {
        let too_late = matches!(plan.until, Some(Until::Time(time)) if publish_time >= Some(time));
        if too_late || self.last.is_some_and(|last| position > last) {
            self.passed |= !has_overtaken();
            return 0;
        }
        let last_member =
            plan.until_id().filter(|id| id.position() == position).and_then(|id| id.batch_index());
        last_member.map_or(u32::MAX, |index| index + 1)
    }

    /// `patience` is how long a silence must last when nothing else can tell.
    pub fn is_reached(&self, plan: &Plan, progress: &Progress, patience: Duration) -> bool {
        let drained = progress.first_queued.is_none_or(|first| self.last.is_some_and(|last| first > last));
        if self.passed || (drained && (self.settled || self.terminated)) {
            return true;
        }
        let all_came = match plan.kind.is_ordered() {
            _ if progress.holds_messages && !progress.standby && self.silence >= SHORT_SILENCE => true,
            true => self.arrived >= self.last || (self.silence >= patience && !progress.standby),
            // Entries come in any order, so the last one alone shows nothing.
            false if self.cursor_is_hidden => {
                self.silence >= if self.arrived >= self.last { SHORT_SILENCE } else { patience }
            }
            false => false,
        };
        self.snapshot_at.is_none_or(|time| time > 0)
            && self.last.is_some()
            && all_came
            && drained
            && !progress.outstanding
    }
}
