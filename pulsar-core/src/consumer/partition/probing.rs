//! Decides when to send a [probe](super::probe), and what it has to ask.

use pulsar_proto::Position;

use super::Partition;
use super::gaps::{CHECK_PAUSE, Gaps};
use super::probe::WORTH_EXPLAINING;
use crate::consumer::commons::Commons;
use crate::context::Context;
use crate::error::Hindrance;
use crate::time::earliest;
use crate::{Notice, Time};

impl Partition {
    /// A non-durable subscription at Latest has yet to learn where that is.
    pub(super) fn needs_pinning(&self) -> bool {
        !self.plan.durable && self.is_persistent && self.cursor.resume == Position::LATEST
    }

    /// Whether only the broker's cursor shows where a new attachment has to begin.
    pub(super) fn resumes_at_cursor(&self) -> bool {
        !self.plan.durable && self.is_persistent && !self.is_ordered()
    }

    /// A durable subscription that has to be made again needs something to recognise its topic by.
    pub(super) fn needs_landmark(&self) -> bool {
        let is_unknown = self.cursor.landmark.is_none() && self.probe.failures == 0;
        self.plan.durable && self.is_persistent && is_unknown
    }

    /// Whether a reader may have missed messages below `end`, without that being known yet.
    pub(super) fn is_in_doubt(&self, end: Option<Position>) -> bool {
        self.gaps.as_ref().is_some_and(|gaps| gaps.is_in_doubt(end))
    }

    /// Call before the first permits of an attachment.
    pub(super) fn ask_first_backlog(&mut self, cx: &mut Context) {
        // An entry that was kept from the last attachment would be counted, but may not be in the backlog.
        let is_fresh = self.lane.is_empty() && !self.end.has_taken_any();
        if is_fresh && self.end.is_open() && !self.plan.is_reader && !self.plan.compacted {
            self.probe.first_stats_request = self.link.ask_stats(&mut cx.net);
        }
    }

    pub(super) fn may_plan_probe(&self, commons: &Commons) -> bool {
        let is_backing_off = self.probe.failures > 0 && self.probe.due.is_some();
        let is_idle = self.probe.last_id_request.is_none() && !is_backing_off;
        self.is_flowing() && commons.is_open() && is_idle
    }

    /// When to ask the broker next where it stands, if there is anything to learn.
    fn next_probe(&self, commons: &Commons, now: Time) -> Option<Time> {
        let (end, is_in_doubt) = (&self.end, self.is_in_doubt(self.end.last));
        // Without credit a silence is our own doing, and says nothing.
        let is_telling = self.credit.balance > 0 || is_in_doubt;
        // A queued entry can show, with no need to ask, that the end is yet to come.
        let is_end_near = self
            .lane
            .front()
            .is_none_or(|it| Some(it.run.first) > end.last);
        // Beyond its end a reader wants nothing, and so can miss nothing.
        let keeps_acks_back =
            !end.is_reached && self.gaps.as_ref().and_then(Gaps::ceiling).is_some();
        let awaits_check =
            (keeps_acks_back && !end.is_open()) || (self.doubts_expiry(now) && !commons.has_ended);
        // A partition at its end needs no credit, and a blocked one would ask in vain for ever.
        let needs_recount = self.probe.doubts_balance && !self.is_idle_at_end(commons);
        let may_have_moved =
            self.resumes_at_cursor() && self.counters.acks != self.probe.counters.acks;
        let soon = now + self.probe.pause(self.counters.bytes);
        earliest([
            end.snapshot_at
                .map(|time| now.when_wall_clock_shows(time).max(soon)),
            (is_telling && end.is_open() && (is_end_near || is_in_doubt)).then_some(soon),
            (is_telling && self.probe.suspects_chunk).then_some(now),
            ((is_telling && awaits_check) || needs_recount || may_have_moved)
                .then(|| now + CHECK_PAUSE),
        ])
    }

    pub(super) fn plan_probe(&mut self, commons: &Commons, now: Time) {
        if self.may_plan_probe(commons) {
            self.probe.wake_by(self.next_probe(commons, now));
        }
    }

    pub(super) fn handle_probe_time(&mut self, cx: &mut Context, commons: &Commons) {
        self.probe.due = None;
        if self.channel().is_none() || self.cursor.seek.is_some() {
            return;
        }
        if self.probe.last_id_request.is_none() {
            let is_wanted = self.needs_landmark() || self.next_probe(commons, cx.now()).is_some();
            if is_wanted || !self.is_flowing() {
                self.send_probe(cx);
            }
        } else if self.probe.finds_storage_silent(cx.now()) {
            self.explain_wait(cx, Hindrance::Storage);
        } else if self.end.is_open() {
            self.probe.due = Some(cx.now() + WORTH_EXPLAINING);
        }
    }

    pub(super) fn send_probe(&mut self, cx: &mut Context) {
        // The answers are of most use once the broker has every ack.
        self.flush_acks(cx);
        let time = self.credit.time_with_credit(cx.now());
        self.probe.begin(self.counters, time, cx.now());
        self.probe.balance = self.credit.balance;
        if let Some(gaps) = &mut self.gaps {
            gaps.begin_check();
        }
        cx.net.cancel_all(self.probe.stats_request.take());
        let counts = self.end.is_open() || self.gaps.is_some() || self.doubts_expiry(cx.now());
        if self.is_flowing() && (counts || self.probe.doubts_balance) {
            self.probe.stats_request = self.link.ask_stats(&mut cx.net);
        }
        self.probe.last_id_request = match self.channel() {
            _ if !self.is_persistent => None,
            Some(channel) if self.needs_current_last_id(cx.now()) => {
                let (owner, topic, name) = (self.link.owner, self.topic(), &self.plan.name);
                Some(cx.net.ask_current_last_id(owner, channel, topic, name))
            }
            _ => self.link.ask_last_id(&mut cx.net),
        };
        self.probe.due = self.end.is_open().then(|| cx.now() + WORTH_EXPLAINING);
    }

    /// Otherwise the question is about the cursor, and an earlier last id will do.
    fn needs_current_last_id(&self, now: Time) -> bool {
        self.end.snapshot_at.is_some()
            || self.end.last > self.cursor.landmark
            || self.doubts_expiry(now)
            || self.plan.compacted
    }

    /// Once all has come, the wait is for the application's own nacks.
    pub(super) fn waits_for_broker(&self) -> bool {
        self.end.is_open() && !self.end.has_all_come(&self.plan)
    }

    pub(super) fn explain_wait(&mut self, cx: &mut Context, hindrance: Hindrance) {
        if self.waits_for_broker()
            && let Some(cause) = self.probe.explain(hindrance, cx.now())
        {
            self.notice(cx, |topic| Notice::Waiting { topic, cause });
        }
    }
}
