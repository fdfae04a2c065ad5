//! Routes signals and the timer to their handlers, and then works out what the partition owes.

use pulsar_proto::Position;
use pulsar_proto::wire::Command;

use super::cursor::SeekStage;
use super::scouting::{Errand, LONGEST_READ};
use super::{Attachment, Partition};
use crate::consumer::commons::{Commons, Escalation, Phase};
use crate::context::{Context, Timer};
use crate::discovery::Turn;
use crate::entry::{Arrival, Stored, is_empty_batch};
use crate::invariants::{Checked, ensure};
use crate::net::{Signal, Step, Survey};
use crate::run::Run;
use crate::time::{Vigil, earliest};
use crate::{Error, Time};

impl Partition {
    /// Does all that follows from the partition's state, in a fixed order. Calling it again does nothing more.
    #[inline]
    pub fn reconcile(&mut self, cx: &mut Context, commons: &mut Commons) {
        if !self.is_flowing() {
            self.advance_attachment(cx, commons);
        }
        if self.lane.is_ready() {
            commons.turns.add(self.slot);
        } else {
            commons.turns.remove(self.slot);
        }
        let has_end = self.end.is_bounded() || self.end.is_reached;
        if has_end {
            self.review_end(cx, commons);
        }
        if self.is_wanted(commons) {
            self.advance_redelivery(cx, commons);
        }
        self.grant(cx, commons);
        let is_awaited = self.turn == Turn::Awaited;
        if self.is_key_shared() || is_awaited || self.boundary.has_seen_chunks() {
            self.watch_for_lull(cx, commons);
        }
        self.schedule_acks(cx, commons);
        let has_doubts =
            self.probe.suspects_chunk || self.probe.doubts_balance || self.doubts_expiry(cx.now());
        if has_end || !self.plan.durable || has_doubts {
            self.plan_probe(commons, cx.now());
        }
        if (self.is_leaving || is_awaited) && commons.is_open() {
            self.watch_hold(cx);
        }
        let mut deadline = self.next_deadline(commons, cx.now());
        if let Phase::Closing(_) = commons.phase {
            deadline = earliest([deadline, self.advance_close(cx, commons)]);
        } else if self.is_leaving && !self.is_in_use() && commons.is_open() {
            self.advance_close(cx, commons);
        }
        // The timer is never put off, so it may fire needlessly.
        if let Some(deadline) = deadline.filter(|it| self.timer.is_none_or(|timer| *it < timer)) {
            self.timer = Some(deadline);
            let timer = (self.consumer, Timer::Partition(self.slot));
            cx.timers.set(timer, deadline);
        }
    }

    #[inline(always)]
    fn next_deadline(&self, commons: &Commons, now: Time) -> Option<Time> {
        if !commons.is_open() {
            return self.next_attempt();
        }
        let hold = self.hold.as_ref().and_then(Vigil::deadline);
        let even_when_leaving = earliest([self.next_attempt(), self.delays.next_deadline(), hold]);
        if self.is_leaving {
            return even_when_leaving;
        }
        earliest([
            even_when_leaving,
            self.cursor.look_again_at,
            self.probe.due,
            self.lane.release_at,
            self.next_redelivery(commons),
            self.next_start_over(commons),
            self.lull.deadline(),
            self.next_chunk_expiry(commons, now),
        ])
    }

    pub fn handle_timeout(&mut self, cx: &mut Context, commons: &mut Commons) {
        self.timer = None;
        if !commons.is_open() {
            return;
        }
        let now = cx.now();
        self.run_delays(now);
        if self.is_leaving {
            return;
        }
        if now.is_due(self.cursor.look_again_at) {
            self.look_for_seek_target(cx, commons);
        }
        if now.is_due(self.next_chunk_expiry(commons, now)) {
            self.expire_chunks(cx, commons);
        }
        self.check_takeover(cx);
        if now.is_due(self.probe.due) {
            self.handle_probe_time(cx, commons);
        }
        if now.is_due(self.lane.release_at) {
            self.lane.release();
        }
    }

    pub fn handle_signal(&mut self, cx: &mut Context, commons: &mut Commons, signal: Signal) {
        let probe = &self.probe;
        match self.link.handle(&mut cx.net, signal) {
            Step::Located(connection) => self.subscribe(cx, commons, connection),
            Step::Opened(..) => self.handle_subscribed(cx, commons),
            Step::Down(cause) if self.is_leaving && self.found.is_passing(&cause) => {
                self.leave_at_once(cx, commons, cause);
            }
            Step::Down(cause) => self.handle_down(cx, commons, cause),
            Step::Migrated(cluster) => self.migrate(cx, commons, cluster),
            Step::Reply(id, reply) if self.attachment == Attachment::Closing(id) => {
                self.handle_last_reply(cx, commons, reply);
            }
            Step::Reply(id, reply) if self.cursor.seek_stage() == Some(SeekStage::Sent(id)) => {
                self.handle_seek_reply(cx, commons, reply);
            }
            Step::Reply(id, reply) if self.lag.as_ref().is_some_and(|it| it.awaits(id)) => {
                self.lag.get_or_insert_default().handle_reply(reply);
            }
            Step::Reply(id, reply) if self.transactions.awaits(id) => self.handle_presence(reply),
            Step::Reply(id, reply) => match Some(id) {
                id if id == probe.last_id_request => self.handle_last_id(cx, commons, reply),
                id if id == probe.stats_request => self.handle_probe_stats(cx, commons, reply),
                id if id == probe.first_stats_request => self.handle_first_backlog(reply),
                _ => self.handle_ack_receipt(cx, commons, id, reply),
            },
            Step::Pushed(Command::ActiveConsumerChange(to)) => self.handle_role(cx, to.is_active()),
            Step::Pushed(Command::ReachedEndOfTopic(_)) if !self.end.is_terminated => {
                self.end.is_terminated = true;
                self.escalate(commons, Escalation::Drained(self.topic().clone()));
            }
            Step::Pushed(_) | Step::Nothing => {}
        }
    }

    pub fn handle_scout_signal(&mut self, cx: &mut Context, commons: &mut Commons, signal: Signal) {
        if let Some((errand, ref mut scout)) = self.scout
            && let Some(survey) = scout.handle(&mut cx.net, signal)
        {
            match (errand, scout.cluster().cloned()) {
                (Errand::Migration, Some(cluster)) => self.migrate(cx, commons, cluster),
                _ => self.handle_survey(cx, commons, errand, survey, None),
            }
        }
    }

    pub fn handle_scouted(&mut self, cx: &mut Context, commons: &mut Commons, arrival: Arrival) {
        let (position, stored) = (arrival.deliver.position, &arrival.stored);
        let Some((errand, ref mut scout)) = self.scout else {
            return;
        };
        if scout.ends_warm_up(&mut cx.net) {
            return;
        }
        let survey = scout.handle_entries(Run::new(position, stored.entries()));
        let is_spare = matches!(errand, Errand::SpareChunk(_)) && self.chunks.is_spare(stored);
        if is_spare && !self.acks.covers(position) {
            self.acks.whole([position]);
            // The ack alone starts no read, and more spare chunks may follow.
            self.request_redelivery(cx, &[Position::LATEST]);
            self.probe.suspects_chunk = true;
        }
        if matches!(errand, Errand::AckSets(batch, _) if batch == position) {
            self.probe.heeds_ack_sets = Some(!arrival.deliver.ack_set.is_empty());
        }
        if let Errand::EmptyBatches(from, entries) = errand
            && is_empty_batch(&stored.layout, &stored.raw)
        {
            self.settle_empty_batch(position);
            if survey.is_some_and(|survey| Some(position) < survey.last) && entries < LONGEST_READ {
                return self.send_scout(cx, commons, Errand::EmptyBatches(from, LONGEST_READ));
            }
        }
        if let Some(survey) = survey {
            self.handle_survey(cx, commons, errand, Ok(survey), Some((position, stored)));
        }
    }

    fn handle_survey(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        errand: Errand,
        survey: Result<Survey, Error>,
        entry: Option<(Position, &Stored)>,
    ) {
        self.recall_scout(cx, commons);
        match (errand, survey) {
            (Errand::SeekTarget(_), survey) => self.handle_seek_target(cx, commons, survey, entry),
            (Errand::Migration | Errand::Deletion(_), Err(cause)) if cause.is_retryable() => {
                self.look_again(cx, cause)
            }
            // A broker that refuses any further reader cannot be asked, so its last message has to count as the end.
            (Errand::Migration, _) => {
                commons.unmigrated.insert(self.name_to_ask_about(cx).into());
                commons.concerns_all = true;
            }
            (Errand::SameTopic(landmark), survey) => {
                self.cursor.is_same_topic = survey.is_ok_and(|it| it.has(landmark));
                self.attach_now(cx.now());
            }
            (Errand::Deletion(landmark), Ok(survey)) if survey.has_lost(landmark) => {
                let cause = Error::deleted_before_end(self.topic());
                self.escalate(commons, Escalation::Fatal(cause));
            }
            (Errand::Deletion(_), _) => self.cursor.in_doubt = None,
            (Errand::Originals, Ok(seen)) => self.probe.has_originals = Some(seen.last.is_some()),
            (Errand::EmptyBatches(..), Ok(_)) => self.probe.next_look = None,
            // The next probe or reminder asks again.
            _ => {}
        }
    }

    /// What holds once it has been reconciled.
    pub fn check_invariants(&self, commons: &Commons, now: Time) -> Checked {
        let (slot, is_attached) = (self.slot, self.channel().is_some());
        let fits_link = match self.attachment {
            Attachment::Down(_) => self.link.is_down(),
            Attachment::Subscribing => !self.link.is_down() && !is_attached,
            Attachment::Positioning => is_attached,
            Attachment::Flowing => is_attached && self.cursor.seek.is_none(),
            Attachment::Closing(_) => !self.is_wanted(commons),
        };
        ensure(fits_link, "the attachment fits its link and its cursor")?;
        let queued = commons.in_hand_from(slot) + self.lane.iter().map(|it| it.weight).sum::<u64>();
        ensure(self.credit.queued == queued, "what is queued is counted")?;
        let has_turn = commons.turns.contains(slot);
        ensure(has_turn == self.lane.is_ready(), "a ready lane has a turn")?;
        let has_room = self.wants_entries(commons) && queued == 0;
        let has_credit = self.credit.balance > 0 || commons.withheld.contains(slot);
        ensure(has_credit || !has_room, "a partition with room has credit")?;
        let is_planned = commons.awaiting_flush.contains(slot) || !self.acks.has_unsent();
        ensure(is_planned || !is_attached, "unsent acks will go out")?;
        let is_in_time = |due: Time| self.timer.is_some_and(|timer| due.has_reached(timer));
        let is_set = self.next_deadline(commons, now).is_none_or(is_in_time);
        ensure(is_set, "the timer is set for the next deadline")?;
        self.acks
            .check_invariants(is_attached || self.is_closing())?;
        let is_in_lane = |at| self.lane.iter().any(|it| it.run.first == at);
        self.chunks.check_invariants(is_in_lane)?;
        self.deliveries.check_invariants()
    }
}
