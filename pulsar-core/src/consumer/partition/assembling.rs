//! Takes each chunked message through its [record](super::chunks): to the lane, back to the broker, or to a report.

use std::collections::BTreeSet;
use std::time::Duration;

use pulsar_proto::{MessageId, Position};

use super::Partition;
use super::chunks::{Outcome, Record, Stage};
use crate::consumer::commons::Commons;
use crate::consumer::queue::Queued;
use crate::context::Context;
use crate::entry::Stored;
use crate::memory::Pin;
use crate::time::earliest;
use crate::{Error, ErrorCode, Notice, SubscriptionType, Time};

/// Lets the messages under way finish before one that was deferred comes again.
const REFETCH_PAUSE: Duration = Duration::from_millis(100);
/// Lets the application settle what it holds, which a new Key_Shared attachment would pass to other consumers.
const SETTLING_PAUSE: Duration = Duration::from_secs(1);
/// Reports that are nacked as fast as they are made would use up the credit that the rest needs, so each return
/// adds to the wait.
const LONGEST_EXPIRY: u32 = 8;
/// After so many attempts that lack stored chunks, another consumer has discarded those.
const MOST_MISSES: u32 = 4;

impl Partition {
    #[inline(always)]
    pub(super) fn enqueue(&mut self, commons: &mut Commons, mut entry: Queued, pin: Option<Pin>) {
        entry.behind_chunks = self.chunks.has_open();
        if entry.behind_chunks && self.plan.is_reader {
            entry.stored.open_since = self.chunks.open_since();
        }
        let memory = &mut commons.queue_memory;
        let footprint = memory.count(entry.bytes(), &entry.stored, pin);
        self.lane.push(entry, footprint);
    }

    #[inline(never)]
    pub(super) fn accept_chunk(&mut self, cx: &mut Context, commons: &mut Commons, entry: Queued) {
        let (position, stored) = (entry.run.first, &entry.stored);
        let (chunk, in_order) = (&stored.layout.metadata.chunk, self.is_ordered());
        if self.acks.covers(position) {
            return self.acks.whole([position]);
        }
        let mut record = self.chunks.take_for(position, stored);
        if record.stage == Stage::Acked || record.is_superfluous(position, chunk) {
            self.chunks.put(record);
            return self.acks.whole([position]);
        }
        let is_new = !record.knows(position);
        if is_new {
            self.withdraw_report(&mut record);
        }
        record.note(position, chunk, in_order);
        if record.first == Some(position) && record.parts.is_none() && !self.is_out(&record) {
            self.find_room(cx, commons, &mut record, stored);
        }
        // A rewind repeats what an unfinished message has, which must not keep it from expiring.
        let is_kept = record.keep(position, chunk.index as usize, &stored.raw);
        if is_kept || is_new || !in_order || !matches!(record.stage, Stage::Collecting(_)) {
            let patience = record.asks.clamp(1, LONGEST_EXPIRY);
            let wait = self.plan.chunk_expiry.saturating_mul(patience);
            let time = self.credit.time_with_credit(cx.now());
            record.stage = Stage::Collecting(time.saturating_add(wait));
        }
        if record.is_complete() {
            self.complete(commons, record, entry);
        } else if record.has_last_here() {
            let why = match record.first {
                Some(_) => "the others did not come before the last",
                None => {
                    "the first is not among them: it may lie before the point where reading began"
                }
            };
            self.conclude(cx, commons, record, why);
        } else {
            self.chunks.put(record);
        }
        self.chunks.trim();
    }

    /// The limit that keeps a message of this size from being admitted, if any does.
    fn limit_reached(&self, commons: &Commons, size: usize) -> Option<&'static str> {
        let messages = commons.chunk_memory.reservations();
        let bytes = commons.chunk_memory.bytes() + size;
        if messages >= self.plan.max_pending_chunked {
            return Some("max_pending_chunked");
        }
        (messages > 0 && bytes > self.plan.chunk_memory).then_some("chunk_memory")
    }

    /// By default the newcomer is the one to wait, so that those under way finish however many producers interleave.
    fn find_room(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        record: &mut Record,
        first: &Stored,
    ) {
        let (size, most) = (first.stated_size(), self.plan.max_message_size);
        if first.layout.metadata.chunk.total_size.max(0) as usize > most {
            let message =
                format!("its {size} bytes are over the limit of {most} (max_message_size)");
            record.refusal = Some(Error::new(ErrorCode::LimitExceeded, message));
            return;
        }
        record.has_turn = record.first.is_some_and(|it| self.chunks.turns.remove(&it));
        while let Some(limit) = self.limit_reached(commons, size) {
            // One that is known to be whole will finish by itself, and so may one that a replay has yet to reach.
            let may_yield = self.chunks.with_room().filter(|it| !it.has_turn);
            let may_evict = |it: &&Record| self.plan.ack_evicted_chunks && !it.is_stored_whole();
            let oldest = may_yield.clone().find(may_evict);
            let oldest = oldest.filter(|it| it.begin < record.begin).map(|it| it.id);
            let latest = may_yield.last().map(|it| (it.begin, it.id));
            // A Shared or Key_Shared broker sends what was given back before anything new. If that alone reaches its
            // limit of unacknowledged messages, the rest of the later message never comes.
            if let Some((begin, id)) = latest
                && begin > record.begin
                && !self.is_ordered()
            {
                self.chunks.edit(id, |later| later.parts = None);
            } else if let Some(id) = oldest {
                let why = format!("it was the oldest when {limit} was reached");
                let oldest = self.chunks.take(id);
                self.conclude(cx, commons, oldest, &why);
            } else {
                let topic = self.topic();
                let message = format!(
                    "{topic}: a chunked message will be fetched again later, as {limit} is reached"
                );
                let cause = Error::new(ErrorCode::LimitExceeded, message).with_retryable(true);
                return self.warn(cx, cause);
            }
        }
        record.take_room(commons.chunk_memory.reserve(size));
    }

    /// Whether this is a first chunk that is wanted, and no copy of one whose message is out or acknowledged.
    pub fn needs_room_for(&self, position: Position, chunk: &Stored) -> bool {
        let is_copy = || {
            let mut named = self.chunks.spanning(position);
            named.any(|it| it.first == Some(position) && self.is_out(it))
        };
        let is_first = chunk.layout.metadata.chunk.index == 0;
        is_first && self.takes_entries() && !self.acks.covers(position) && !is_copy()
    }

    pub fn has_turn_at(&self, position: Position) -> bool {
        self.chunks.turns.contains(&position)
    }

    /// Makes room for a first chunk whose message has its turn. A partition at its end does so for any: it gets no
    /// more credit, so its half-received messages would keep their room for good.
    pub fn yield_chunk_room(&mut self, commons: &Commons, chunk: &Stored, has_turn: bool) {
        let is_idle = self.is_idle_at_end(commons);
        let yields = |it: &&Record| is_idle || (has_turn && !it.has_turn);
        while self.limit_reached(commons, chunk.stated_size()).is_some()
            && let Some(latest) = self.chunks.with_room().filter(yields).last()
        {
            self.chunks.edit(latest.id, |record| record.parts = None);
        }
    }

    /// Whether its outcome is queued or with the application, so that a copy is of no use.
    fn is_out(&self, record: &Record) -> bool {
        let is_out = |it: Outcome| it.is_queued || self.deliveries.hides(it.position, &[]);
        record.outcome.is_some_and(is_out)
    }

    /// A report is out of date once there is more of its message, and an ack of it must no longer count.
    fn withdraw_report(&mut self, record: &mut Record) {
        let Some(mut report) = record.outcome.take_if(|outcome| outcome.is_report) else {
            return;
        };
        if report.is_queued {
            self.lane.extract(|it| it.run.first == report.position);
        }
        if report.was_complete {
            self.deliveries.recall(report.position.into());
            report.is_report = false;
            report.is_queued = false;
            record.outcome = Some(report);
        } else {
            self.deliveries.forget(report.position);
        }
    }

    fn complete(&mut self, commons: &mut Commons, mut record: Box<Record>, mut last: Queued) {
        let mut chunks = record.rest();
        chunks.earlier.pop();
        let position = record.outcome.map_or(last.run.first, |it| it.position);
        record.misses = 0;
        record.outcome = Some(Outcome {
            position,
            is_queued: true,
            is_report: false,
            was_complete: true,
        });
        last.run = position.into();
        last.broker_count = last.broker_count.saturating_sub(record.asks);
        last.stored.chunks = Some(Box::new(chunks));
        self.chunks.put(record);
        self.enqueue(commons, last, None);
    }

    /// Ends an attempt that has not made a message.
    fn conclude(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        mut record: Box<Record>,
        why: &str,
    ) {
        if self.is_out(&record) {
            if record.outcome.is_some_and(|outcome| !outcome.is_queued) {
                self.end.handle_taken(record.positions_here());
            }
            record.rest();
        } else if self.deserves_another_attempt(&mut record) {
            self.defer(cx.now(), &mut record);
        } else {
            return self.give_up(cx, commons, record, why);
        }
        self.chunks.put(record);
    }

    /// A Shared subscription has no order to keep, and a message that was nacked has left it.
    fn defer(&mut self, now: Time, record: &mut Record) {
        let is_in_order = |it: Outcome| self.deliveries.is_recalled(it.position);
        let keeps_order = self.plan.kind != SubscriptionType::Shared
            && record.is_stored_whole()
            && record.outcome.is_none_or(is_in_order);
        if keeps_order {
            let may_pass_on = !self.is_ordered() && self.deliveries.unacknowledged() > 0;
            let pause = if may_pass_on {
                SETTLING_PAUSE
            } else {
                REFETCH_PAUSE * record.has_turn.into()
            };
            self.chunks.halted_until = Some(now + pause);
            self.chunks.turns.retain(|_| !self.plan.kind.is_ordered());
            self.chunks.turns.extend(record.first);
            self.chunks.give_up_room();
        } else {
            // A dead producer's message may keep the room until it expires.
            let pause = REFETCH_PAUSE * (record.asks / 8).clamp(1, 20);
            if let Some(rewind) = &mut self.rewind {
                rewind.request(now + pause);
                record.asks += 1;
                record.let_go();
            } else {
                self.by_id.chunks_at = earliest([self.by_id.chunks_at, Some(now + pause)]);
            }
        }
        record.rest();
        record.stage = Stage::Deferred;
        record.is_awaited = true;
    }

    fn deserves_another_attempt(&self, record: &mut Record) -> bool {
        if record.refusal.is_some() || !self.is_persistent {
            return false;
        } else if record.is_stored_whole() {
            record.misses += u32::from(!record.is_all_here());
            if record.misses < MOST_MISSES {
                return true;
            }
            record.stop_expecting();
            return false;
        }
        // A key that has moved to another consumer goes on there only once we let go of its chunks.
        let may_have_moved = self.is_key_shared() && !self.plan.ack_evicted_chunks;
        // A newly stored last chunk can overtake those that wait for redelivery.
        let may_be_overtaken = !self.is_ordered() && record.first.and(record.last).is_some();
        record.asks == 0 && (may_have_moved || may_be_overtaken)
    }

    fn give_up(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        mut record: Box<Record>,
        why: &str,
    ) {
        let (cause, chunks) = (record.damage(why), record.rest());
        let position = record.positions().next_back().unwrap_or(record.begin);
        let earlier = record.outcome.unwrap_or(Outcome {
            position,
            ..Outcome::default()
        });
        let position = earlier.position;
        record.outcome = Some(Outcome {
            is_queued: true,
            is_report: true,
            ..earlier
        });
        self.chunks.put(record);
        if self.plan.ack_evicted_chunks && cause.code() == ErrorCode::IncompleteChunks {
            self.deliveries.forget(position);
            self.acknowledge(position);
            self.counters.damaged += 1;
            let partition = self.origin.partition;
            let id = MessageId::from_parts(position, partition, None, Some(chunks.first));
            let cause = cause.context(format_args!("message {id} of {}", self.topic()));
            let cause = cause.in_source();
            return self.notice(cx, |topic| Notice::Discarded { topic, id, cause });
        }
        let report = Stored {
            fault: Some(cause),
            chunks: Some(Box::new(chunks)),
            ..Stored::default()
        };
        self.enqueue(commons, Queued::new(position, report), None);
    }

    /// The clock of an expiry stands while the broker has no credit. Once the consumer is at its end nobody takes
    /// the reports, and they would only fill the queue.
    #[inline]
    pub(super) fn next_chunk_expiry(&self, commons: &Commons, now: Time) -> Option<Time> {
        let deadline = self.chunks.next_deadline()?;
        let left = deadline.saturating_sub(self.credit.time_with_credit(now));
        let is_running = self.credit.balance > 0 || left.is_zero();
        let is_stopped = commons.has_ended || self.chunks.halted_until.is_some();
        (is_running && !is_stopped && !self.doubts_expiry(now)).then(|| now + left)
    }

    /// The latest deadline that counts as missed. A broker that is throttled or has lost its storage is silent too,
    /// so what it had stored by then must have come. On Shared and Key_Shared that may be other consumers'.
    fn expired_through(&self, now: Time) -> Option<Duration> {
        if !self.is_ordered() || !self.is_persistent {
            return Some(self.credit.time_with_credit(now));
        }
        let (time, last) = self.chunks.horizon?;
        (Some(last) <= self.end.arrived).then_some(time)
    }

    /// Whether a deadline has passed, and the broker has yet to show that it keeps nothing back.
    pub(super) fn doubts_expiry(&self, now: Time) -> bool {
        self.chunks.next_deadline().is_some_and(|deadline| {
            deadline <= self.credit.time_with_credit(now)
                && Some(deadline) > self.expired_through(now)
        })
    }

    /// The last entry may be one that is never sent. The backlog then consists of what has come.
    pub(super) fn set_horizon(&mut self, last_stored: Position) {
        let is_plain = |at: &Position| self.chunks.of_outcome(*at).is_none();
        let held = self.deliveries.held_entries().filter(is_plain).count();
        let here = (held + self.chunks.count_entries() + self.acks.count_kept_back()) as u64;
        // An answer that the storage has held up may be as old as its question.
        let time = self.probe.asked_with_credit;
        let backlog = self.probe.entries();
        self.chunks.may_all_return = backlog >= Some(here);
        if backlog.is_some_and(|backlog| backlog <= here) {
            self.chunks.horizon = Some((time, Position::EARLIEST));
        } else if self.chunks.horizon.map(|(time, _)| time) < self.chunks.next_deadline() {
            self.chunks.horizon = Some((time, last_stored));
        }
    }

    pub(super) fn expire_chunks(&mut self, cx: &mut Context, commons: &mut Commons) {
        let time = self.expired_through(cx.now()).unwrap_or_default();
        let expiry = self.plan.chunk_expiry;
        let (reached, when) = self.chunks.traffic;
        let may_go_on = self.chunks.may_all_return;
        let replay_deadline = expiry.saturating_add(if may_go_on { time } else { when });
        while let Some(mut record) = self.chunks.take_expired(time) {
            // A replay that has yet to reach the end of a message is not the producer's delay.
            if Some(reached) < record.last && replay_deadline > time {
                record.stage = Stage::Collecting(replay_deadline);
                self.chunks.put(record);
            } else {
                let why = format!("no more came in {expiry:?} (chunk_expiry)");
                self.conclude(cx, commons, record, &why);
            }
        }
    }

    /// A chunked message or a report has left the lane. Returns false if it has been acknowledged meanwhile.
    pub(super) fn dequeue_chunks(&mut self, entry: &Queued) -> bool {
        let is_current = self.chunks.edit_at(entry.run.first, |record| {
            record.outcome.as_mut()?.is_queued = false;
            self.end.handle_taken(record.positions_here());
            Some(())
        });
        is_current.flatten().is_some()
    }

    /// The entries to name to a Shared or Key_Shared broker. Those that have yet to come are on their way anyway.
    pub(super) fn give_back_chunks(&mut self, id: u64) -> Vec<Position> {
        self.chunks.edit(id, |record| {
            if matches!(record.stage, Stage::Collecting(_)) {
                return Vec::new();
            }
            let positions: Vec<Position> = record.positions_here().collect();
            record.asks += u32::from(!positions.is_empty());
            record.rest();
            record.let_go();
            positions
        })
    }

    /// Ends every attempt, since the rest of each message is to come from its start, or to go to another consumer.
    pub(super) fn release_chunks(&mut self) {
        let queued: BTreeSet<Position> = self.lane.iter().map(|it| it.run.first).collect();
        for id in self.chunks.ids(|record| record.stage != Stage::Acked) {
            let mut record = self.chunks.take(id);
            record.rest();
            record.let_go();
            record.outcome.take_if(|outcome| {
                outcome.is_queued &= queued.contains(&outcome.position);
                !outcome.is_queued && !self.deliveries.contains(outcome.position)
            });
            if record.outcome.is_some() || record.asks > 0 {
                self.chunks.put(record);
            }
        }
        self.chunks.forgotten = None;
    }
}
