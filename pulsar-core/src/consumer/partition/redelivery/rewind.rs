//! When to ask an Exclusive or Failover broker for everything unacknowledged again.
//!
//! Such a broker cannot send one entry again. Nothing queued is dropped for a rewind: copies are hidden when
//! their turn comes.

use std::time::Duration;

use pulsar_proto::Position;

use super::takeover::Takeover;
use crate::Time;
use crate::run::Run;
use crate::time::earliest;

/// A rewind waits until the last one has got through to new messages, or has been quiet this long
/// beyond a few round trips. Otherwise a message that fails at once, again and again, would starve everything behind it.
const REWIND_PAUSE: Duration = Duration::from_millis(50);
/// A broker can lose a rewind to a read that was under way, so it is repeated while messages stay
/// due. They may also have expired, so it is not repeated for ever.
const REWIND_CHECKS: [Duration; 4] = [
    Duration::from_millis(500),
    Duration::from_secs(2),
    Duration::from_secs(8),
    Duration::from_secs(30),
];
/// Time for a broker to use up its permits or its backlog, and so to have no read under way.
const READS_END: Duration = Duration::from_millis(250);
/// Ten times the delay with which a Failover broker, by default, announces its active consumer.
const ANNOUNCEMENT_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(in crate::consumer::partition) struct Rewind {
    /// The broker stamps entries with this, so that those from before a rewind that drops them can be told.
    pub epoch: u64,
    /// Whether the last entry had none, as with brokers before Pulsar 2.10.
    pub lacks_epochs: bool,
    /// Whether this attachment has been asked to rewind.
    pub has_rewound: bool,
    /// How many entries have come since the last rewind was sent.
    replayed: u64,
    /// The size of the backlog that a replay is to confirm.
    counted: Option<u64>,
    /// When the next one may be sent, and how often it has been without all due messages coming back.
    planned: Option<(Time, usize)>,
    /// Whether one is to be sent, and until when that waits. Meanwhile nothing is granted, and nothing taken.
    pub is_owed: bool,
    pub held_until: Option<Time>,
    pub takeover: Option<Takeover>,
    /// Whether a Failover broker has yet to say that this consumer is the active one.
    pub is_unchosen: bool,
    /// The first entry that was dropped for that, and when to give up the attachment if the broker says nothing.
    early: Option<(Position, Time)>,
    /// The highest position received, and whether a rewind has yet to get past it.
    high_water: Option<Position>,
    replaying: bool,
    /// Whether a rewind may have overtaken a read, and the entry that last followed a gap since.
    doubts_gaps: bool,
    after_gap: Option<Position>,
    /// The highest entry that has come on this attachment, even if it was dropped.
    furthest: Option<Position>,
    last_activity: Time,
}

impl Rewind {
    /// A new attachment begins at the subscription's cursor, which is as good as a rewind. After a handover, a read
    /// of the last dispatcher may yet move that cursor.
    pub fn handle_attached(&mut self, is_handed_over: bool, now: Time) {
        (self.planned, self.replaying) = (None, true);
        self.last_activity = now;
        (self.doubts_gaps, self.after_gap, self.furthest) = (is_handed_over, None, None);
        (self.has_rewound, self.counted) = (false, None);
    }

    pub fn handle_detached(&mut self) {
        (self.takeover, self.held_until, self.early) = (None, None, None);
    }

    /// The broker's rewind does not cancel a read that is under way. That read can then come first, or cause what was
    /// dropped to be skipped or not sent. So after a time on standby, any first entry counts as following a gap.
    pub fn handle_role(&mut self, is_active: bool, was_standby: bool, now: Time) {
        (self.is_unchosen, self.counted) = (!is_active, None);
        let early = self.early.take().map(|(first, _)| first);
        if is_active {
            self.takeover = Some(Takeover::new(now));
        }
        if is_active && (early.is_some() || was_standby) {
            self.high_water = Some(Position::EARLIEST);
            (self.after_gap, self.furthest) = (early, early);
            self.doubts_gaps = true;
            self.expect_replay(now);
        }
    }

    pub fn announcement_by(&self) -> Option<Time> {
        self.early.map(|(_, deadline)| deadline)
    }

    /// Whether to take entries that have come.
    #[inline]
    pub fn accept(&mut self, run: Run, epoch: Option<u64>, is_wanted: bool, now: Time) -> bool {
        let is_taken = !self.is_stale(epoch, now) && is_wanted && self.admit(run, now);
        self.furthest = self.furthest.max(Some(run.last));
        is_taken
    }

    /// Whether they are from before the last rewind, or the next.
    #[inline]
    fn is_stale(&mut self, epoch: Option<u64>, now: Time) -> bool {
        self.lacks_epochs = epoch.is_none();
        let is_stale = epoch.is_some_and(|epoch| epoch < self.epoch);
        let is_fresh = |takeover: Takeover| !now.has_reached(takeover.heeded_from());
        // The rewind crossed the takeover, so the broker may take its epoch and go on from here.
        if is_stale && self.held_until.is_none() && self.takeover.is_some_and(is_fresh) {
            self.void_what_is_on_its_way();
        }
        is_stale || self.held_until.is_some()
    }

    /// Whether they are next in turn. `PersistentDispatcherSingleActiveConsumer` can skip earlier ones in three ways:
    ///
    /// - It rewinds for a new Failover consumer, and announces it, only after a delay. A read that follows a write
    ///   or a rate limit's pause goes to that consumer at once. So what comes before the announcement is dropped.
    /// - A read that a rewind overtakes is lost, and yet moves the cursor whenever it ends (`OpReadEntry`). So a later
    ///   gap is believed only when a second rewind shows the same. That one waits for reads to end, but may still
    ///   overtake a slow one. So a gap that passes over all that was dropped is checked too.
    /// - It makes another Failover consumer the active one, sends it a read, and comes back within that delay. Nothing
    ///   is announced until later, so a gap within a ledger is checked in the same way.
    #[inline]
    fn admit(&mut self, run: Run, now: Time) -> bool {
        if self.is_unchosen {
            let deadline = now + ANNOUNCEMENT_WAIT;
            self.early.get_or_insert((run.first, deadline));
            return false;
        }
        let follows_gap = self.high_water.is_some_and(|it| run.first > it.next());
        let may_have_been_away = |it: Takeover| run.first.entry > 0 && !it.trusts_gaps(now);
        let passes_dropped = self.awaits_gap() && self.furthest < Some(run.first);
        let is_suspect = self.doubts_gaps || self.takeover.is_some_and(may_have_been_away);
        if follows_gap && (is_suspect || passes_dropped) {
            if self.after_gap.take() != Some(run.first) {
                (self.doubts_gaps, self.after_gap) = (true, Some(run.first));
                self.held_until = Some(now + READS_END);
                self.void_what_is_on_its_way();
                self.expect_replay(now);
                return false;
            }
            self.doubts_gaps = false;
            self.takeover.iter_mut().for_each(|it| it.trust_gaps(now));
        }
        self.last_activity = now;
        self.replayed += run.len();
        if self.high_water < Some(run.last) {
            self.high_water = Some(run.last);
            self.replaying = false;
        }
        true
    }

    /// Asks for everything at once, and from `first` on it counts as new. A Subscribe that is on its way has the
    /// old epoch, which the broker would stamp, and brings everything anyway.
    pub fn start_over(&mut self, first: Option<Position>, is_subscribing: bool) {
        self.high_water = first.map(Position::previous).or(self.high_water);
        (self.doubts_gaps, self.after_gap) = (true, None);
        if !is_subscribing {
            self.void_what_is_on_its_way();
        }
    }

    pub fn request(&mut self, at: Time) {
        let unsent = self.planned.filter(|(_, sent)| *sent == 0);
        self.planned = Some((unsent.map_or(at, |(other, _)| other.min(at)), 0));
    }

    /// Goes on as if a rewind had just been sent.
    pub fn expect_replay(&mut self, now: Time) {
        if !self.has_unsent() {
            self.planned = Some((now + REWIND_CHECKS[1], 1));
        }
    }

    /// Whether the whole of a backlog has come since it was counted, which takes a rewind. The count alone may hide an
    /// entry that is yet to come, if a former consumer has acknowledged one that the application holds.
    pub fn confirms(&mut self, backlog: u64, now: Time) -> bool {
        if backlog > 0 && self.counted.replace(backlog) != Some(backlog) {
            self.replayed = 0;
            self.request(now);
        }
        backlog == 0 || (!self.has_unsent() && !self.is_owed && self.replayed >= backlog)
    }

    /// Whether entries that are not due have to come again.
    pub fn awaits_replay(&self) -> bool {
        self.awaits_gap() || Some(self.replayed) < self.counted
    }

    fn has_unsent(&self) -> bool {
        matches!(self.planned, Some((_, 0)))
    }

    /// Whether an entry that was dropped has yet to come again.
    fn awaits_gap(&self) -> bool {
        self.furthest > self.high_water
    }

    /// `drained` is whether the broker has credit and nothing is queued. A rewind that waits for that needs no timer.
    pub fn next_deadline(&self, drained: bool) -> Option<Time> {
        let check = self.takeover.and_then(Takeover::next_check);
        let may_be_sent = |(_, sent): &(Time, usize)| drained || (*sent == 0 && !self.replaying);
        let planned = self.planned.filter(may_be_sent).map(|(at, _)| at);
        earliest([planned, check, self.held_until, self.announcement_by()])
    }

    /// Whether to send the command now. `wanted` is whether anything is still to come again.
    pub fn poll(&mut self, now: Time, wanted: bool, drained: bool, round_trip: Duration) -> bool {
        let due = self.planned.take_if(|(at, _)| now.has_reached(*at));
        if let Some((_, sent)) = due.filter(|_| wanted) {
            let quiet = drained && now.since(self.last_activity) >= REWIND_PAUSE + round_trip * 4;
            if quiet || (!self.replaying && (sent == 0 || drained)) {
                self.planned = REWIND_CHECKS.get(sent).map(|it| (now + *it, sent + 1));
                self.is_owed = true;
                self.doubts_gaps = true;
                self.has_rewound = true;
            } else if sent == 0 {
                self.planned = Some((now + REWIND_PAUSE, sent));
            } else {
                self.planned = Some((now + REWIND_CHECKS[0], sent));
            }
        }
        self.held_until.take_if(|at| now.has_reached(*at));
        if !self.is_owed || self.held_until.is_some() {
            return false;
        }
        (self.is_owed, self.replaying) = (false, true);
        (self.last_activity, self.replayed) = (now, 0);
        true
    }

    fn void_what_is_on_its_way(&mut self) {
        self.epoch += 1;
        self.is_owed = true;
        // If nothing has come yet, the first entry may follow a gap too.
        self.high_water.get_or_insert(Position::EARLIEST);
        let heeded_from = self.takeover.map(Takeover::heeded_from);
        self.held_until = self.held_until.max(heeded_from);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Time {
        Time::default() + Duration::from_millis(millis)
    }

    #[test]
    fn a_rewind_waits_for_the_last_one_to_reach_new_messages() {
        let mut rewind = Rewind::default();
        let at = |entry| Position { ledger: 1, entry }.into();
        assert!(rewind.admit(at(9), ms(0)));
        rewind.request(ms(0));
        assert!(rewind.poll(ms(0), true, false, Duration::ZERO));
        assert!(rewind.admit(at(1), ms(1)));
        rewind.request(ms(2));
        assert!(!rewind.poll(ms(2), true, true, Duration::ZERO));
        assert!(rewind.admit(at(10), ms(50)));
        assert!(rewind.poll(ms(52), true, false, Duration::ZERO));
    }
}
