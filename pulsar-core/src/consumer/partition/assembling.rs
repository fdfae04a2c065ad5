//! Passes chunks to the assembler, and acts on what becomes of them.

use std::time::Duration;

use bytes::Bytes;
use pulsar_proto::{MessageId, Position};

use super::Partition;
use crate::consumer::chunks::{Arrival, Assembled};
use crate::consumer::commons::Commons;
use crate::consumer::queue::Queued;
use crate::context::Context;
use crate::entry::{Chunks, Stored};
use crate::{Error, ErrorCode, Notice, SubscriptionType, Time};

/// Lets the messages under way finish before one that was set aside comes again.
const REFETCH_PAUSE: Duration = Duration::from_millis(100);
const MOST_EXTRA_EXPIRIES: u32 = 7;
const ASKS_IN_VAIN: u8 = 4;

impl Partition {
    #[inline(always)]
    pub(super) fn enqueue(&mut self, commons: &mut Commons, entry: Queued) {
        self.credit.queued += entry.weight;
        self.lane.push(&mut commons.queue, entry);
    }

    /// Returns a first chunk that finds no room, for [`assemble`](Self::assemble) once other partitions have had
    /// the chance to make some.
    pub(super) fn accept_chunk(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        entry: Queued,
    ) -> Option<Box<Queued>> {
        let arrival = self.arrival_of(commons, &entry, cx.now())?;
        if !self.is_chunk_wanted(commons, &arrival) {
            return None;
        }
        if arrival.chunk.index == 0 && !commons.chunk_memory.has_room(&arrival, &commons.plan) {
            return Some(Box::new(entry));
        }
        self.assemble(cx, commons, entry);
        None
    }

    pub fn assemble(&mut self, cx: &mut Context, commons: &mut Commons, entry: Queued) {
        let Some(arrival) = self.arrival_of(commons, &entry, cx.now()) else {
            return;
        };
        let mut outcomes = Vec::new();
        self.assembler.accept(
            &arrival,
            &commons.plan,
            &mut commons.chunk_memory,
            &mut outcomes,
        );
        self.handle_assembled(cx, commons, outcomes, Some(entry));
    }

    /// A partition at its end gets no more credit, so its half-received messages would keep their room for good.
    /// They lose it only when another needs it: a nack can take the partition back from its end, and they
    /// would then come out of order.
    pub fn yield_chunk_room(&mut self, commons: &mut Commons) {
        if self.end.counted {
            self.assembler.make_room(&mut commons.chunk_memory);
        }
    }

    fn arrival_of<'a>(
        &self,
        commons: &Commons,
        entry: &'a Queued,
        now: Time,
    ) -> Option<Arrival<'a>> {
        let chunk = &entry.stored.layout.as_ref().ok()?.metadata.chunk;
        let raw = &entry.stored.raw;
        // Reports that are nacked as fast as they are made would use up the credit that the rest needs.
        let extra_rounds = self
            .deliveries
            .times_set_aside(entry.position)
            .saturating_sub(1)
            .min(MOST_EXTRA_EXPIRIES);
        let time = self
            .credit
            .time_with_credit(now)
            .saturating_add(commons.plan.chunk_expiry.saturating_mul(extra_rounds));
        Some(Arrival {
            position: entry.position,
            chunk,
            uuid: chunk.uuid.of(raw),
            raw,
            time,
        })
    }

    /// A chunk that nobody will ever need is acknowledged.
    fn is_chunk_wanted(&mut self, commons: &Commons, arrival: &Arrival<'_>) -> bool {
        let Arrival {
            position,
            chunk,
            uuid,
            ..
        } = *arrival;
        // Rewinds keep bringing the rest without the first chunk, so another consumer has discarded that.
        if chunk.index > 0 && self.rewinds.is_rewinding_in_vain() {
            let was_due = !self.assembler.has(uuid) && self.deliveries.forget_due_chunked(position);
            self.assembler.stop_awaiting(uuid, was_due);
        }
        let is_orphan = chunk.index > 0 && !self.assembler.has(uuid);
        // Only a rewind leaves the remains of copies. Here it is all that came back of what we gave back.
        if is_orphan
            && !commons.plan.kind.is_ordered()
            && self.deliveries.is_chunk_due(position) == Some(true)
        {
            self.assembler.stop_awaiting(uuid, true);
        }
        // An old ack says nothing of a message that has come again since.
        let is_leftover = is_orphan
            && self.acks.covered_chunk_once(position)
            && !self.assembler.has_completed(uuid)
            && self.deliveries.is_chunk_due(position).is_none();
        if self.acks.covers(position) || is_leftover {
            self.acks.whole(&[position]);
            return false;
        }
        // Every rewind repeats what the application still has. Assembling that would take the room that
        // a message which was set aside waits for. One that falls due meanwhile gets a rewind of its own.
        let is_unwanted = |is_due: bool| is_orphan || !is_due;
        if commons.plan.kind.is_ordered()
            && !self.assembler.has(uuid)
            && self
                .deliveries
                .is_chunk_due(position)
                .is_some_and(is_unwanted)
        {
            return false;
        }
        // A resent last chunk can overtake the original that we gave back. Every consumer has to take the
        // same one for the message's end, or each would acknowledge the one that the other needs.
        if let Some(original) = self.assembler.original_of(arrival)
            && self.deliveries.times_set_aside(original) > 0
            && !self.acks.covers(original)
        {
            self.acks.whole(&[position]);
            return false;
        }
        true
    }

    #[inline]
    pub(super) fn forget_acknowledged_chunks(&mut self, commons: &mut Commons) {
        if !self.assembler.is_empty()
            && let Some((first, last)) = self.acks.news.take()
        {
            self.assembler
                .forget(&mut commons.chunk_memory, first..=last, |position| {
                    self.acks.covers(position)
                });
        }
    }

    /// The clock of an expiry stands while the broker has no credit. Once the consumer is at its end nobody takes
    /// the reports, and they would only fill the queue.
    pub(super) fn next_chunk_expiry(&self, commons: &Commons, now: Time) -> Option<Time> {
        let expiry = self
            .assembler
            .next_expiry(&commons.plan)
            .filter(|_| !commons.has_ended)?;
        let left = expiry.saturating_sub(self.credit.time_with_credit(now));
        (self.credit.balance > 0 || left.is_zero()).then(|| now + left)
    }

    pub(super) fn expire_chunks(&mut self, cx: &mut Context, commons: &mut Commons) {
        let mut outcomes = Vec::new();
        let time = self.credit.time_with_credit(cx.now());
        self.assembler.expire(
            time,
            &commons.plan,
            &mut commons.chunk_memory,
            &mut outcomes,
        );
        self.handle_assembled(cx, commons, outcomes, None);
    }

    fn handle_assembled(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        outcomes: Vec<Assembled>,
        mut arrival: Option<Queued>,
    ) {
        for outcome in outcomes {
            match outcome {
                Assembled::Message(chunks) => {
                    let Some(mut entry) = arrival.take() else {
                        continue;
                    };
                    self.deliveries.forget_partial_damage(&chunks.positions);
                    entry.behind_chunks = !self.assembler.is_empty();
                    entry.own_bytes += held_bytes(&chunks);
                    entry.stored.chunks = Some(Box::new(chunks));
                    self.enqueue(commons, entry);
                }
                Assembled::Superfluous(position) => self.acks.whole(&[position]),
                Assembled::SetAside(cause) => {
                    cx.events.warn(commons.id, cause.context(self.topic()))
                }
                Assembled::Refetch(positions) => {
                    self.deliveries.forget_partial_damage(&positions);
                    self.fetch_again(commons, positions, cx.now());
                }
                Assembled::Incomplete {
                    chunks,
                    cause,
                    has_gap,
                } => {
                    self.handle_incomplete(cx, commons, chunks, cause, has_gap);
                }
            }
        }
    }

    fn fetch_again(&mut self, commons: &mut Commons, positions: Vec<Position>, now: Time) {
        // A dead producer's message may keep the room until it expires.
        let time = now + REFETCH_PAUSE * (commons.chunk_memory.turned_away / 8).clamp(1, 20);
        if commons.plan.kind.is_ordered() {
            self.rewinds.want_rewind(time);
        } else {
            self.assembler
                .forget_entries(&mut commons.chunk_memory, &positions);
            self.deliveries.set_aside(&positions);
            self.refetch.push(positions);
            self.refetch_by(time);
        }
    }

    fn handle_incomplete(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        chunks: Chunks,
        cause: Error,
        has_gap: bool,
    ) {
        let Some(&position) = chunks.positions.last() else {
            return;
        };
        // Asking again has not brought all of it, so another consumer has discarded some. The first chunk
        // would have come at once, while the others may only be slow.
        let is_in_vain = if chunks.has_first {
            self.deliveries.count_partial_return(position) >= ASKS_IN_VAIN
        } else {
            self.deliveries.times_set_aside(position) > 0
        };
        // A report without the last chunk stands beside the message, which keeps its count should it yet come.
        if is_in_vain && (has_gap || !chunks.has_first) {
            self.deliveries.forget_due_chunked(position);
        }
        // If it was whole once, a report would take its place, and its count of failures.
        let due = self.deliveries.is_chunk_due(position);
        let is_returning = due.is_some_and(|is_due| !(is_due && is_in_vain));
        // A key that has moved to another consumer goes on there only once we let go of its chunks.
        let may_have_moved = commons.plan.kind == SubscriptionType::KeyShared
            && (!commons.plan.ack_evicted_chunks || due == Some(true));
        // A newly stored last chunk can overtake those that wait for redelivery.
        let may_be_overtaken = has_gap && !commons.plan.kind.is_ordered();
        let deserves_retry = (may_have_moved || may_be_overtaken)
            && cause.code() == ErrorCode::IncompleteChunks
            && self.deliveries.times_set_aside(position) == 0;
        if is_returning || deserves_retry {
            let context = format!("a chunked message of {} is asked for again", self.topic());
            cx.events.warn(commons.id, cause.context(context));
            // Its first chunks were given back while these were on their way, and may go to another consumer.
            let was_split = self.deliveries.has_returned_in_part(position);
            if !commons.plan.kind.is_ordered() && (deserves_retry || chunks.has_first || was_split)
            {
                self.fetch_again(commons, chunks.positions, cx.now());
            } else if !commons.plan.kind.is_ordered() {
                // When it is given back, what comes of it must count as new.
                self.assembler
                    .forget_entries(&mut commons.chunk_memory, &chunks.positions);
            }
            return;
        }
        // After another consumer's seek, a message that was acknowledged begins again with its first chunk.
        // If that alone were acknowledged, the rest would be lost, and a Shared broker would stop at it.
        let may_be_replay = chunks.has_first && commons.plan.durable;
        let was_acked = !may_be_replay
            && chunks
                .positions
                .iter()
                .all(|at| self.acks.covered_chunk_once(*at));
        if was_acked
            || (commons.plan.ack_evicted_chunks && cause.code() == ErrorCode::IncompleteChunks)
        {
            self.acks.whole(&chunks.positions);
            if !was_acked {
                let id = MessageId::from_parts(
                    position,
                    self.origin.partition,
                    None,
                    Some(chunks.first),
                );
                let cause = cause
                    .context(format_args!("message {id} of {}", self.topic()))
                    .in_source();
                self.counters.damaged += 1;
                cx.events.notice(
                    commons.id,
                    Notice::Discarded {
                        topic: self.topic().clone(),
                        id,
                        cause,
                    },
                );
            }
            return;
        }
        let entry = Queued {
            position,
            size: 1,
            weight: 1,
            broker_count: 0,
            ack_set: Vec::new(),
            behind_chunks: true,
            pin: None,
            own_bytes: size_of::<Queued>() + held_bytes(&chunks),
            stored: Stored {
                raw: Bytes::new(),
                layout: Err(cause),
                chunks: Some(Box::new(chunks)),
            },
        };
        self.enqueue(commons, entry);
    }
}

fn held_bytes(chunks: &Chunks) -> usize {
    chunks.earlier.iter().map(Bytes::len).sum::<usize>()
        + chunks.positions.len() * size_of::<Position>()
}
