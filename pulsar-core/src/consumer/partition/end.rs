//! Decides when a partition has given everything that it was to give.
//!
//! The end is the broker's last id at some moment, or an id of the application's. Silence never shows that it
//! is reached, since a broker that is throttled or has lost its storage is silent too. One of these does:
//!
//! - Entries come in order, and the last one or a later one has come.
//! - The subscription's cursor has passed the last entry, which may never have been sent: it can be a marker,
//!   an aborted message, one acknowledged earlier, or another consumer's.
//! - The application holds messages, which stop the cursor, and the backlog consists of nothing else.
//! - Entries come in any order, and as many have been taken as the backlog had before the first was sent.

use pulsar_proto::{MessageId, Position};

use super::ranges::Ranges;
use crate::config::Plan;
use crate::{Time, Until};

#[derive(Debug, Default)]
pub(super) struct End {
    /// Whether the broker has said that the topic is terminated and has no backlog.
    pub terminated: bool,
    /// The last verdict, as the consumer has counted it.
    pub counted: bool,
    goal: Goal,
    /// Whether a reader has come to a message beyond its end.
    passed: bool,
    /// Whether the broker has shown that it has nothing more up to the end, not even to send again.
    settled: bool,
    /// Whether a count has shown that everything up to the end was handed out.
    all_taken: bool,
    arrived: Option<Position>,
    /// Whether the last entry itself has come, on any attachment.
    has_met_last: bool,
    /// What an earlier attachment left of its backlog.
    left_over: u64,
    tally: Tally,
}

#[derive(Debug, Default)]
struct Goal {
    /// The wall-clock time at which to take the broker's last id.
    snapshot_at: Option<u64>,
    last: Option<Position>,
    until: Option<Until>,
}

/// What the application has been given on this attachment.
#[derive(Debug, Default)]
struct Tally {
    taken: Ranges,
    /// How many of those do not lie beyond the end.
    taken_within: u64,
    first_backlog: Option<u64>,
}

/// What the rest of the partition knows.
#[derive(Debug)]
pub(super) struct Progress {
    pub first_queued: Option<Position>,
    /// Whether any message is waiting to come back or to be forwarded.
    pub outstanding: bool,
}

impl End {
    pub fn new(plan: &Plan, until: Option<&Until>, persistent: bool) -> Self {
        if !persistent {
            return Self {
                settled: plan.stop_at_end,
                ..Self::default()
            };
        }
        let snapshot_at = match until {
            _ if plan.stop_at_end => Some(0),
            Some(Until::Time(time)) => Some(*time),
            _ => None,
        };
        let last = until.and_then(Until::id).map(MessageId::position);
        Self {
            goal: Goal {
                snapshot_at,
                last,
                until: until.cloned(),
            },
            ..Self::default()
        }
    }

    /// After a seek: the end stays where it was, and has to be reached again.
    pub fn restart(&mut self) {
        *self = Self {
            counted: self.counted,
            goal: std::mem::take(&mut self.goal),
            ..Self::default()
        };
    }

    #[inline]
    pub fn is_bounded(&self) -> bool {
        self.goal.last.is_some()
            || self.goal.snapshot_at.is_some()
            || self.terminated
            || self.settled
    }

    pub fn last(&self) -> Option<Position> {
        self.goal.last
    }

    pub fn is_passed(&self) -> bool {
        self.passed
    }

    /// The wall-clock time at which the end will be known, if it is not yet.
    pub fn snapshot_at(&self) -> Option<u64> {
        self.goal.snapshot_at
    }

    /// Whether messages must wait until the end is known.
    pub fn needs_snapshot(&self, now: Time) -> bool {
        self.goal
            .snapshot_at
            .is_some_and(|time| time <= now.epoch_millis())
    }

    /// Whether the broker's answers could still bring the partition to its end.
    pub fn is_open(&self) -> bool {
        self.goal.last.is_some() && !self.settled && !self.passed && !self.counted
    }

    /// Whether a queued entry shows, with no need to ask, that the end is yet to come.
    pub fn is_before(&self, first_queued: Option<Position>) -> bool {
        first_queued.is_some() && first_queued <= self.goal.last
    }

    pub fn has_last_arrived(&self) -> bool {
        self.arrived >= self.goal.last
    }

    pub fn take_snapshot(&mut self, last_stored: Position) {
        self.goal.snapshot_at = None;
        self.goal.last = Some(
            self.goal
                .last
                .map_or(last_stored, |wanted| wanted.min(last_stored)),
        );
        self.settled |= last_stored.entry < 0;
    }

    /// Compaction can remove the last entry after it was named, and the broker then names an earlier one.
    pub fn handle_compaction(&mut self, last_stored: Position) {
        if self.goal.last
            != self
                .goal
                .until
                .as_ref()
                .and_then(Until::id)
                .map(MessageId::position)
        {
            self.take_snapshot(last_stored);
        }
    }

    #[inline]
    pub fn handle_arrival(&mut self, position: Position) {
        self.arrived = self.arrived.max(Some(position));
        self.handle_met(position);
    }

    /// The entry has been seen, perhaps ahead of earlier ones.
    #[inline]
    pub fn handle_met(&mut self, position: Position) {
        self.has_met_last |= self.goal.last == Some(position);
    }

    /// What had arrived was dropped, and will come again.
    pub fn handle_dropped(&mut self) {
        self.arrived = None;
    }

    /// What the application holds may now also go to other consumers, who may acknowledge it.
    pub fn forget_taken(&mut self) {
        self.left_over = self.untaken();
        self.tally = Tally::default();
    }

    /// The id to stop at, if its entry has never come.
    pub fn unmet_until(&self) -> Option<&MessageId> {
        let id = self.goal.until.as_ref()?.id()?;
        Some(id).filter(|id| !self.has_met_last || self.goal.last != Some(id.position()))
    }

    /// How many entries of the backlog were not handed out, if the last one is among them.
    pub fn missed_to_the_last(&self) -> u64 {
        if self.has_met_last { 0 } else { self.untaken() }
    }

    pub fn has_taken_any(&self) -> bool {
        !self.tally.taken.is_empty()
    }

    /// `backlog` was counted after the end was known and before this attachment had permits. It includes
    /// every entry up to the end that can still come.
    pub fn handle_first_backlog(&mut self, backlog: u64) {
        self.tally.first_backlog = Some(backlog);
        self.review_tally();
    }

    /// The entries of one message, batch or report of damage have left the queue.
    pub fn handle_taken(&mut self, positions: &[Position]) {
        for position in positions {
            // A set that has had to forget could count an entry twice.
            let is_new = !self.tally.taken.contains(*position) && !self.tally.taken.has_forgotten();
            self.tally.taken_within += u64::from(is_new && Some(*position) <= self.goal.last);
            self.tally.taken.insert(*position);
        }
        self.review_tally();
    }

    pub fn was_taken(&self, position: Position) -> bool {
        self.tally.taken.contains(position)
    }

    /// The broker's backlog holds nothing but what the application has.
    pub fn handle_backlog_held(&mut self) {
        self.all_taken = true;
    }

    pub fn is_behind(&self, cursor: Position) -> bool {
        self.goal.last.is_some_and(|last| last <= cursor)
    }

    pub fn settle(&mut self) {
        self.settled = true;
    }

    /// How many of an entry's members a reader is to deliver. An entry beyond the end also ends the partition,
    /// unless it `has_overtaken` an earlier message.
    pub fn members_wanted(
        &mut self,
        position: Position,
        publish_time: Option<u64>,
        has_overtaken: impl FnOnce() -> bool,
    ) -> u32 {
        if self.goal.last.is_some_and(|last| position > last) {
            self.passed |= !has_overtaken();
            return 0;
        }
        match &self.goal.until {
            // Each producer stamps its own time, so one that is too late says nothing of those behind it.
            Some(Until::Time(time)) if publish_time >= Some(*time) => 0,
            Some(Until::Id(id)) if id.position() == position => {
                id.batch_index().map_or(u32::MAX, |index| index + 1)
            }
            _ => u32::MAX,
        }
    }

    /// Whether the broker has been shown to have nothing more to send for the first time.
    pub fn has_all_come(&self, plan: &Plan) -> bool {
        self.goal.last.is_some()
            && (self.all_taken || (plan.kind.is_ordered() && self.has_last_arrived()))
    }

    pub fn is_reached(&self, plan: &Plan, progress: &Progress) -> bool {
        if self.passed {
            return true;
        }
        let is_beyond = |first: Position| self.goal.last.is_some_and(|last| first > last);
        let is_drained = progress.first_queued.is_none_or(is_beyond);
        is_drained
            && (self.settled
                || self.terminated
                || (self.has_all_come(plan) && !progress.outstanding))
    }

    fn untaken(&self) -> u64 {
        self.tally.first_backlog.map_or(self.left_over, |backlog| {
            backlog.saturating_sub(self.tally.taken_within)
        })
    }

    fn review_tally(&mut self) {
        self.all_taken |= self
            .tally
            .first_backlog
            .is_some_and(|backlog| self.tally.taken_within >= backlog);
    }
}
