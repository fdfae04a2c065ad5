//! Routes signals and the timer to their handlers, and then works out what the partition owes.

use pulsar_proto::Position;
use pulsar_proto::view::EntryLayout;
use pulsar_proto::wire::Command;

use super::closing::CloseStep;
use super::scout::{Errand, Survey};
use super::scouting::LONGEST_READ;
use super::{Attachment, Escalation, Flush, Partition};
use crate::consumer::commons::{Commons, Phase};
use crate::context::{Context, Timer};
use crate::entry::is_empty_batch;
use crate::ids::RequestId;
use crate::invariants::{Checked, ensure};
use crate::net::{Signal, Step};
use crate::time::earliest;
use crate::{Error, Notice, Time};

impl Partition {
    /// Does all that follows from the partition's state, in a fixed order. Calling it again does nothing more.
    /// Returns whether the partition has finished closing.
    #[inline]
    pub fn reconcile(&mut self, cx: &mut Context, commons: &mut Commons) -> bool {
        if !self.is_flowing() {
            self.advance_attachment(cx, commons);
        }
        self.forget_acknowledged_chunks(commons);
        let has_end = self.end.is_bounded() || self.end.counted;
        if has_end {
            self.review_end(cx, commons);
        }
        self.grant(cx, commons);
        self.schedule_acks(cx, commons);
        if has_end || self.gaps.is_some() {
            self.plan_probe(commons, cx.now());
        }
        if let Phase::Closing { unsubscribe, .. } = commons.phase {
            match self.advance_close(cx, commons, unsubscribe) {
                CloseStep::Waiting(deadline) => self.wake_by(cx, commons, deadline),
                CloseStep::Done => return true,
            }
        }
        let deadline = self.next_deadline(commons, cx.now());
        self.wake_by(cx, commons, deadline);
        false
    }

    #[inline(always)]
    fn next_deadline(&self, commons: &Commons, now: Time) -> Option<Time> {
        if !commons.is_open() {
            return self.next_attempt();
        }
        let mut deadline = None;
        let mut note = |time: Option<Time>| {
            if time.is_some() {
                deadline = earliest([deadline, time]);
            }
        };
        note(self.next_attempt());
        note(self.cursor.look_again_at);
        note(self.probe.due);
        note(self.held_back_until);
        note(self.next_redelivery());
        note(self.next_recount());
        note(
            self.takeover
                .as_ref()
                .and_then(|takeover| takeover.next_check()),
        );
        if !self.assembler.is_empty() {
            note(self.next_chunk_expiry(commons, now));
        }
        deadline
    }

    /// The timer is never put off, so it may fire needlessly.
    #[inline]
    fn wake_by(&mut self, cx: &mut Context, commons: &Commons, deadline: Option<Time>) {
        if let Some(deadline) = deadline
            && self.timer.is_none_or(|timer| deadline < timer)
        {
            self.timer = Some(deadline);
            cx.timers
                .set((commons.id, Timer::Partition(self.slot)), deadline);
        }
    }

    pub fn handle_timeout(&mut self, cx: &mut Context, commons: &mut Commons) {
        self.timer = None;
        if !commons.is_open() {
            return;
        }
        let now = cx.now();
        let is_due = |time: Option<Time>| time.is_some_and(|time| now.has_reached(time));
        if is_due(self.cursor.look_again_at) {
            self.cursor.look_again_at = None;
            self.look_for_seek_target(cx, commons);
        }
        if is_due(self.next_redelivery()) {
            self.run_redelivery(cx, commons);
        }
        if is_due(self.next_chunk_expiry(commons, now)) {
            self.expire_chunks(cx, commons);
        }
        if is_due(self.next_recount()) {
            self.ask_for_recount(cx);
        }
        self.check_takeover(cx, commons);
        if is_due(self.probe.due) {
            self.probe.due = None;
            self.handle_probe_time(cx, commons);
        }
        if is_due(self.held_back_until) {
            self.release_lane(commons);
        }
    }

    pub fn handle_signal(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        signal: Signal,
    ) -> Option<Escalation> {
        match self.link.handle(&mut cx.net, signal) {
            Step::Located(connection) => self.subscribe(cx, commons, connection),
            Step::Opened(..) => self.handle_subscribed(cx, commons),
            Step::Down(cause) => return self.handle_down(cx, commons, cause),
            Step::Migrated(cluster) => return Some(self.migrate(cx, commons, cluster)),
            Step::Reply(request, reply) => return self.handle_reply(cx, commons, request, reply),
            Step::Pushed(Command::ActiveConsumerChange(change)) => {
                self.handle_role(cx, commons, change.is_active())
            }
            Step::Pushed(Command::ReachedEndOfTopic(_)) if !self.end.terminated => {
                self.end.terminated = true;
                cx.events.notice(
                    commons.id,
                    Notice::Terminated {
                        topic: self.topic().clone(),
                    },
                );
            }
            Step::Pushed(_) | Step::Nothing => {}
        }
        None
    }

    fn handle_reply(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        request: RequestId,
        reply: Result<Command, Error>,
    ) -> Option<Escalation> {
        if self.attachment == Attachment::Closing(request) {
            return self.handle_last_reply(cx, commons, reply);
        }
        if self.cursor.awaits(request) {
            return self.handle_seek_reply(cx, commons, reply);
        }
        if self.probe.last_id_request == Some(request) {
            self.handle_probe_reply(cx, commons, reply);
        } else if self.probe.stats_request == Some(request) {
            self.handle_probe_stats(commons, reply);
        } else if self.probe.first_stats_request == Some(request) {
            self.handle_first_backlog(reply);
        } else if self
            .recount
            .is_some_and(|recount| recount.request == Some(request))
        {
            self.handle_recount(cx.now(), reply);
        } else {
            self.handle_ack_receipt(cx, commons, request, reply);
        }
        None
    }

    pub fn handle_scout_signal(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        signal: Signal,
    ) -> Option<Escalation> {
        let result = self.scout.as_mut()?.handle(&mut cx.net, signal)?;
        self.handle_survey(cx, commons, result)
    }

    pub fn handle_scouted_entry(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        position: Position,
        raw: &[u8],
    ) -> Option<Escalation> {
        let scout = self.scout.as_mut()?;
        let survey = scout.handle_entry(position, raw);
        if let Errand::EmptyBatches { from, entries } = scout.errand()
            && EntryLayout::scan(raw).is_ok_and(|layout| is_empty_batch(&layout, raw))
        {
            self.settle_empty_batch(commons, position);
            if survey.is_some_and(|survey| Some(position) < survey.last) && entries < LONGEST_READ {
                self.send_scout(
                    cx,
                    commons,
                    Errand::EmptyBatches {
                        from,
                        entries: LONGEST_READ,
                    },
                );
                return None;
            }
        }
        self.handle_survey(cx, commons, Ok(survey?))
    }

    fn handle_survey(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        result: Result<Survey, Error>,
    ) -> Option<Escalation> {
        let scout = self.scout.as_ref()?;
        let errand = scout.errand();
        let cluster = scout.cluster().cloned();
        self.recall_scout(cx, commons);
        match errand {
            Errand::Migration => return self.handle_whereabouts(cx, commons, cluster),
            Errand::SeekTarget { .. } => return self.handle_seek_target(cx, commons, result),
            Errand::SameTopic(landmark) => {
                let is_stored = |survey: Survey| {
                    survey.last >= Some(landmark)
                        && survey.before.is_some_and(|before| before < landmark)
                };
                self.cursor.is_same_topic = result.is_ok_and(is_stored);
                self.attach_now(cx.now());
            }
            // After a failure the next probe asks again.
            Errand::Originals => {
                self.probe.has_originals = result.ok().map(|survey| survey.last.is_some())
            }
            Errand::EmptyBatches { .. } => {}
        }
        None
    }

    /// What holds once it has been reconciled. `in_hand` is what it has yet to [put down](Self::put_down).
    pub fn check_invariants(&self, commons: &Commons, in_hand: u64, now: Time) -> Checked {
        let is_attached = self.link.channel().is_some();
        let fits_link = match self.attachment {
            Attachment::Down { .. } => self.link.is_down(),
            Attachment::Subscribing => !self.link.is_down() && !is_attached,
            Attachment::Positioning | Attachment::Flowing => is_attached,
            Attachment::Closing(_) => !commons.is_open(),
        };
        ensure(fits_link, "the attachment is in its link's state")?;
        ensure(
            !self.is_flowing() || self.cursor.seek.is_none(),
            "no messages flow during a seek",
        )?;
        let queued: u64 = self.lane.iter().map(|entry| entry.weight).sum();
        ensure(
            self.credit.queued == queued + in_hand,
            "the credit counts what is queued",
        )?;
        let has_room = self.wants_entries(commons) && self.credit.queued == 0 && !self.withheld;
        ensure(
            !has_room || self.credit.balance > 0,
            "a partition with room has credit",
        )?;
        ensure(
            !self.withheld || commons.withheld.contains(&self.slot),
            "withheld permits are remembered",
        )?;
        let is_listed =
            self.flush != Flush::Unplanned && commons.awaiting_flush.contains(&self.slot);
        ensure(
            is_listed || !is_attached || !self.acks.has_unsent(),
            "unsent acks are planned to go out",
        )?;
        let deadline = self.next_deadline(commons, now);
        let is_in_time =
            |deadline: Time| self.timer.is_some_and(|timer| deadline.has_reached(timer));
        ensure(
            deadline.is_none_or(is_in_time),
            "the timer is set for the next deadline",
        )?;
        self.acks
            .check_invariants(is_attached || self.is_closing())?;
        self.deliveries.check_invariants()
    }
}
