//! Takes in an entry from the broker. Only its metadata is read: the rest waits for the receiving thread.

use bytes::Bytes;
use pulsar_proto::view::{Deliver, EntryLayout};
use pulsar_proto::{MessageId, Position};

use crate::consumer::chunks::{Arrival, Assembled, MAX_CHUNKS};
use crate::consumer::queue::Queued;
use crate::consumer::takeover::Takeover;
use crate::consumer::{Consumer, Pin};
use crate::context::{Context, Timer};
use crate::entry::{Chunks, Stored, is_empty_batch};
use crate::ids::Slot;
use crate::net::Traffic;
use crate::{Error, ErrorCode, Notice, SubscriptionType};

/// An entry up to this size is copied, so that it does not keep a read buffer alive.
const LARGEST_COPIED: usize = 512;
/// The most bytes in a chunk's uuid or a schema version, both of which outlive their entry as keys of maps.
const LONGEST_NAME: usize = 1024;
/// Lets the messages under way finish before one that was set aside comes again.
const REFETCH_PAUSE: std::time::Duration = std::time::Duration::from_millis(100);
const MOST_EXTRA_EXPIRIES: u32 = 7;
const ASKS_IN_VAIN: u8 = 4;
/// Four bytes for the size of its metadata, and two for the one field that this must have.
const SMALLEST_MEMBER: usize = 6;

enum Sort {
    Whole,
    Chunk,
    Settled,
}

impl Consumer {
    pub fn handle_entry(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        mut deliver: Deliver,
        raw: Bytes,
        pin: Pin,
    ) -> Traffic {
        let is_open = self.is_open();
        let Some(partition) = self.partitions.get_mut(slot) else { return Traffic::Backlog };
        // It is large, so it is filled in where it lies and moved once.
        let mut entry = Queued {
            position: deliver.position,
            stored: Stored { raw, layout: Ok(EntryLayout::default()), chunks: None },
            size: 1,
            weight: 1,
            broker_count: deliver.redelivery_count,
            ack_set: std::mem::take(&mut deliver.ack_set),
            behind_chunks: false,
            pin: Some(pin),
            own_bytes: size_of::<Queued>(),
        };
        let Stored { raw, layout, .. } = &mut entry.stored;
        if let Ok(Err(cause)) = layout.as_mut().map(|layout| layout.fill(raw)) {
            *layout = Err(Error::new(ErrorCode::MalformedEntry, cause.to_string()));
        }
        let charge = match &entry.ack_set[..] {
            [] => layout
                .as_ref()
                .ok()
                .and_then(|layout| layout.metadata.batch_size)
                .map_or(1, |size| size.max(0) as u64),
            unacked => unacked.iter().map(|word| u64::from(word.count_ones())).sum(),
        };
        self.window.charge(slot, charge, raw.len(), cx.now());
        partition.counters.bytes += raw.len() as u64;
        let follows_chunks = partition.boundary.has_seen_chunks();
        if let Some(cause) = layout.as_ref().ok().and_then(|layout| self.check_counts(layout, raw).err()) {
            *layout = Err(cause);
        }
        let traffic = match &layout {
            Ok(layout) => {
                Traffic::of(&deliver, layout, raw.len(), self.window.entries_ahead(slot, charge), cx.now())
            }
            Err(_) => {
                self.doubt_balance(cx, slot);
                Traffic::Backlog
            }
        };
        let chunk =
            layout.as_ref().ok().map(|layout| &layout.metadata).filter(|metadata| metadata.is_chunk());
        if (chunk.is_some() || follows_chunks) && self.plan.kind == SubscriptionType::Shared {
            self.keep_to_boundary(
                cx,
                slot,
                chunk.map(|metadata| (metadata.chunk.uuid.of(raw), &metadata.chunk)),
            );
        }
        let Some(partition) = self.partitions.get_mut(slot) else { return traffic };
        partition.lacks_epochs = deliver.consumer_epoch.is_none();
        let is_stale = deliver.consumer_epoch.is_some_and(|epoch| epoch < partition.epoch);
        // The rewind crossed the takeover, so the broker may take its epoch and go on from here.
        if is_stale && partition.takeover.as_mut().is_some_and(Takeover::hold_rewind) {
            partition.epoch += 1;
        }
        let is_wanted = is_open && partition.ready && !is_stale && !partition.end.is_passed();
        if is_wanted && !partition.lacks_epochs && partition.redelivery.doubts(deliver.position) {
            // The new epoch voids what follows this entry.
            partition.epoch += 1;
            partition.takeover.as_mut().map(Takeover::hold_rewind);
            partition.redelivery.check_rewind(cx.now());
            cx.wake_by(self.id, Timer::Redelivery(slot), partition.redelivery.next_deadline());
            self.request_redelivery(cx, slot, &[]);
        } else if is_wanted {
            if partition.note_arrival(deliver.position) {
                cx.wake_by(self.id, Timer::End(slot), partition.next_probe(cx.now()));
            }
            let messages =
                layout.as_ref().map_or(u32::MAX, |it| it.metadata.batch_size.unwrap_or(1).max(1) as u32);
            partition.cursor.handle_met(deliver.position, messages);
            partition.redelivery.handle_arrival(deliver.position, cx.now());
            if !partition.assembler.is_empty() {
                partition
                    .assembler
                    .handle_replay(deliver.position, self.window.credit(slot).broker_time(cx.now()));
            }
            match self.sort(cx, slot, &mut entry, charge) {
                Sort::Whole => self.enqueue(cx, slot, entry),
                Sort::Chunk => self.accept_chunk(cx, slot, entry),
                Sort::Settled => {}
            }
        }
        self.review_end(cx, slot);
        self.grant(cx, slot);
        traffic
    }

    #[inline]
    fn check_counts(&self, layout: &EntryLayout, raw: &[u8]) -> Result<(), Error> {
        let (metadata, limit) = (&layout.metadata, self.plan.max_batch_messages);
        let (code, message) = match metadata.batch_size {
            Some(size) if size < 1 && !is_empty_batch(layout, raw) => {
                (ErrorCode::MalformedEntry, format!("it claims a batch of {size} messages"))
            }
            Some(size) if size as u32 > limit => (
                ErrorCode::LimitExceeded,
                format!("its batch of {size} messages is over the limit of {limit} (max_batch_messages)"),
            ),
            Some(size) if size as usize > room_for_members(layout, raw) => (
                ErrorCode::MalformedEntry,
                format!("its batch is malformed: its payload is too small for the {size} messages it claims"),
            ),
            _ if metadata.is_chunk() && metadata.chunk.count as usize > MAX_CHUNKS => (
                ErrorCode::LimitExceeded,
                format!("its {} chunks are over the limit of {MAX_CHUNKS}", metadata.chunk.count),
            ),
            _ if metadata.is_chunk() && !(0..metadata.chunk.count).contains(&metadata.chunk.index) => (
                ErrorCode::MalformedEntry,
                format!("it claims to be chunk {} of {}", metadata.chunk.index, metadata.chunk.count),
            ),
            _ if metadata.is_chunk() && metadata.chunk.uuid.range().len() > LONGEST_NAME => {
                (ErrorCode::LimitExceeded, format!("its uuid is over the limit of {LONGEST_NAME} bytes"))
            }
            _ if metadata.schema_version.is_some_and(|span| span.range().len() > LONGEST_NAME) => (
                ErrorCode::LimitExceeded,
                format!("its schema version is over the limit of {LONGEST_NAME} bytes"),
            ),
            _ => return Ok(()),
        };
        Err(Error::new(code, message))
    }

    #[inline(always)]
    fn sort(&mut self, cx: &mut Context, slot: Slot, entry: &mut Queued, charge: u64) -> Sort {
        let Some(partition) = self.partitions.get_mut(slot) else { return Sort::Settled };
        let Stored { raw, layout, .. } = &mut entry.stored;
        let layout = layout.as_ref().ok();
        let is_chunk = layout.is_some_and(|layout| layout.metadata.is_chunk());
        let is_marker = |layout: &EntryLayout| layout.metadata.is_marker && layout.checksum_holds(raw);
        if layout.is_some_and(|layout| is_marker(layout) || is_empty_batch(layout, raw)) {
            partition.acks.whole(&[entry.position]);
            self.schedule_acks(cx, slot);
            return Sort::Settled;
        }
        entry.size = layout.and_then(|layout| layout.metadata.batch_size).map_or(1, |size| size as u32);
        entry.weight = charge.clamp(1, entry.size.into());
        entry.behind_chunks = !partition.assembler.is_empty();
        // Chunks are counted by their own size, so they must not keep much else alive.
        // Nor may any entry, if a few read buffers would use up the budget.
        let block_size = entry.pin.map_or(0, |pin| pin.block.size as usize);
        let is_costly = is_chunk || block_size > self.plan.memory_budget / 4;
        if raw.len() <= if is_costly { block_size / 2 } else { LARGEST_COPIED } {
            *raw = Bytes::copy_from_slice(raw);
            (entry.pin, entry.own_bytes) = (None, entry.own_bytes + raw.len());
        }
        if is_chunk { Sort::Chunk } else { Sort::Whole }
    }

    #[inline(always)]
    fn enqueue(&mut self, cx: &mut Context, slot: Slot, entry: Queued) {
        self.window.enqueue(slot, entry.weight);
        self.queue.push(slot, entry);
        self.wake_receiver(cx);
    }

    fn accept_chunk(&mut self, cx: &mut Context, slot: Slot, entry: Queued) {
        let (Some(partition), Ok(layout)) = (self.partitions.get_mut(slot), &entry.stored.layout) else {
            return;
        };
        let (chunk, raw, position) = (&layout.metadata.chunk, &entry.stored.raw, entry.position);
        let uuid = chunk.uuid.of(raw);
        // Rewinds keep bringing the rest without the first chunk, so another consumer has discarded that.
        if chunk.index > 0 && partition.redelivery.is_rewinding_in_vain() {
            let was_due = !partition.assembler.has(uuid) && partition.deliveries.forget_due_chunked(position);
            partition.assembler.stop_awaiting(uuid, was_due);
        }
        let is_orphan = chunk.index > 0 && !partition.assembler.has(uuid);
        // Only a rewind leaves the remains of copies. Here it is all that came back of what we gave back.
        if is_orphan
            && !self.plan.kind.is_ordered()
            && partition.deliveries.is_chunk_due(position) == Some(true)
        {
            partition.assembler.stop_awaiting(uuid, true);
        }
        // An old ack says nothing of a message that has come again since.
        let is_leftover = is_orphan
            && partition.acks.covered_chunk_once(position)
            && !partition.assembler.has_completed(uuid)
            && partition.deliveries.is_chunk_due(position).is_none();
        if partition.acks.covers(position) || is_leftover {
            partition.acks.whole(&[position]);
            return self.schedule_acks(cx, slot);
        }
        // Every rewind repeats what the application still has. Assembling that would take the room that
        // a message which was set aside waits for. One that falls due meanwhile gets a rewind of its own.
        let is_unwanted = |is_due: bool| is_orphan || !is_due;
        if self.plan.kind.is_ordered()
            && !partition.assembler.has(uuid)
            && partition.deliveries.is_chunk_due(position).is_some_and(is_unwanted)
        {
            return;
        }
        // Reports that are nacked as fast as they are made would use up the credit that the rest needs.
        let extra_rounds =
            partition.deliveries.times_set_aside(position).saturating_sub(1).min(MOST_EXTRA_EXPIRIES);
        let time = self.window.credit(slot).broker_time(cx.now());
        let time = time.saturating_add(self.plan.chunk_expiry.saturating_mul(extra_rounds));
        let arrival = Arrival { position, chunk, uuid, raw, time };
        // A resent last chunk can overtake the original that we gave back. Every consumer has to take the
        // same one for the message's end, or each would acknowledge the one that the other needs.
        if let Some(original) = partition.assembler.original_of(&arrival)
            && partition.deliveries.times_set_aside(original) > 0
            && !partition.acks.covers(original)
        {
            partition.acks.whole(&[position]);
            return self.schedule_acks(cx, slot);
        }
        if chunk.index == 0 && !self.chunk_memory.has_room(&arrival, &self.plan) {
            self.free_room_behind_ends();
        }
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        let mut outcomes = Vec::new();
        partition.assembler.accept(&arrival, &self.plan, &mut self.chunk_memory, &mut outcomes);
        self.handle_assembled(cx, slot, outcomes, Some(entry));
    }

    /// A partition at its end gets no more credit, so its half-received messages would keep their room for good.
    /// They lose it only when another needs it: a nack can take the partition back from its end, and they
    /// would then come out of order.
    fn free_room_behind_ends(&mut self) {
        if self.partitions.at_end == 0 {
            return;
        }
        for slot in self.partitions.slots() {
            if let Some(partition) = self.partitions.get_mut(slot).filter(|partition| partition.end.counted) {
                partition.assembler.make_room(&mut self.chunk_memory);
            }
        }
    }

    /// At the end nobody takes the reports, and they would only fill the queue.
    pub(in crate::consumer) fn expire_chunks(&mut self, cx: &mut Context, slot: Slot) {
        let has_ended = self.is_at_end();
        let Some(partition) = self.partitions.get_mut(slot).filter(|_| !has_ended) else { return };
        let mut outcomes = Vec::new();
        let time = self.window.credit(slot).broker_time(cx.now());
        partition.assembler.expire(time, &self.plan, &mut self.chunk_memory, &mut outcomes);
        self.handle_assembled(cx, slot, outcomes, None);
    }

    fn handle_assembled(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        outcomes: Vec<Assembled>,
        mut arrival: Option<Queued>,
    ) {
        for outcome in outcomes {
            let Some(partition) = self.partitions.get_mut(slot) else { return };
            match outcome {
                Assembled::Message(chunks) => {
                    let Some(mut entry) = arrival.take() else { continue };
                    partition.deliveries.forget_partial_damage(&chunks.positions);
                    entry.behind_chunks = !partition.assembler.is_empty();
                    entry.own_bytes += held_bytes(&chunks);
                    entry.stored.chunks = Some(Box::new(chunks));
                    self.enqueue(cx, slot, entry);
                }
                Assembled::Superfluous(position) => partition.acks.whole(&[position]),
                Assembled::SetAside(cause) => cx.events.warn(self.id, cause.context(partition.topic())),
                Assembled::Refetch(positions) => {
                    partition.deliveries.forget_partial_damage(&positions);
                    self.refetch(cx, slot, positions);
                }
                Assembled::Incomplete { chunks, cause, has_gap } => {
                    self.handle_incomplete(cx, slot, chunks, cause, has_gap)
                }
            }
        }
        self.schedule_acks(cx, slot);
        self.watch_chunks(cx, slot);
    }

    fn refetch(&mut self, cx: &mut Context, slot: Slot, positions: Vec<Position>) {
        let Some(partition) = self.partitions.get_mut(slot) else { return };
        // A dead producer's message may keep the room until it expires.
        let at = cx.now() + REFETCH_PAUSE * (self.chunk_memory.turned_away / 8).clamp(1, 20);
        if self.plan.kind.is_ordered() {
            partition.redelivery.want_rewind(at);
        } else {
            partition.assembler.forget_entries(&mut self.chunk_memory, &positions);
            partition.deliveries.set_aside(&positions);
            partition.refetch.push(positions);
        }
        cx.wake_by(self.id, Timer::Redelivery(slot), at);
    }

    /// Sets the timer of the next expiry. Its clock stands without credit, so a grant calls this too.
    pub(super) fn watch_chunks(&mut self, cx: &mut Context, slot: Slot) {
        let Some(expiry) =
            self.partitions.get(slot).and_then(|partition| partition.assembler.next_expiry(&self.plan))
        else {
            return;
        };
        // The broker's clock runs no faster than ours, so this is never late.
        let credit = self.window.credit(slot);
        let left = expiry.saturating_sub(credit.broker_time(cx.now()));
        cx.wake_by(
            self.id,
            Timer::Chunks(slot),
            (credit.balance > 0 || left.is_zero()).then(|| cx.now() + left),
        );
    }

    fn handle_incomplete(
        &mut self,
        cx: &mut Context,
        slot: Slot,
        chunks: Chunks,
        cause: Error,
        has_gap: bool,
    ) {
        let (Some(partition), Some(&position)) = (self.partitions.get_mut(slot), chunks.positions.last())
        else {
            return;
        };
        // Asking again has not brought all of it, so another consumer has discarded some. The first chunk
        // would have come at once, while the others may only be slow.
        let is_in_vain = match chunks.has_first {
            true => partition.deliveries.count_partial_return(position) >= ASKS_IN_VAIN,
            false => partition.deliveries.times_set_aside(position) > 0,
        };
        // A report without the last chunk stands beside the message, which keeps its count should it yet come.
        if is_in_vain && (has_gap || !chunks.has_first) {
            partition.deliveries.forget_due_chunked(position);
        }
        // If it was whole once, a report would take its place, and its count of failures.
        let due = partition.deliveries.is_chunk_due(position);
        let is_returning = due.is_some_and(|is_due| !(is_due && is_in_vain));
        // A key that has moved to another consumer goes on there only once we let go of its chunks.
        let may_have_moved = self.plan.kind == SubscriptionType::KeyShared
            && (!self.plan.ack_evicted_chunks || due == Some(true));
        // A newly stored last chunk can overtake those that wait for redelivery.
        let may_be_overtaken = has_gap && !self.plan.kind.is_ordered();
        let deserves_retry = (may_have_moved || may_be_overtaken)
            && cause.code() == ErrorCode::IncompleteChunks
            && partition.deliveries.times_set_aside(position) == 0;
        if is_returning || deserves_retry {
            let context = format!("a chunked message of {} is asked for again", partition.topic());
            cx.events.warn(self.id, cause.context(context));
            // Its first chunks were given back while these were on their way, and may go to another consumer.
            let was_split = partition.deliveries.has_returned_in_part(position);
            if !self.plan.kind.is_ordered() && (deserves_retry || chunks.has_first || was_split) {
                self.refetch(cx, slot, chunks.positions);
            } else if !self.plan.kind.is_ordered() {
                // When it is given back, what comes of it must count as new.
                partition.assembler.forget_entries(&mut self.chunk_memory, &chunks.positions);
            }
            return;
        }
        // After another consumer's seek, a message that was acknowledged begins again with its first chunk.
        // If that alone were acknowledged, the rest would be lost, and a Shared broker would stop at it.
        let may_be_replay = chunks.has_first && self.plan.durable;
        let was_acked =
            !may_be_replay && chunks.positions.iter().all(|at| partition.acks.covered_chunk_once(*at));
        if was_acked || (self.plan.ack_evicted_chunks && cause.code() == ErrorCode::IncompleteChunks) {
            partition.acks.whole(&chunks.positions);
            if !was_acked {
                let id =
                    MessageId::from_parts(position, partition.origin.partition, None, Some(chunks.first));
                let cause = cause.context(format_args!("message {id} of {}", partition.topic())).in_source();
                partition.counters.damaged += 1;
                cx.events.notice(self.id, Notice::Discarded { topic: partition.topic().clone(), id, cause });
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
            stored: Stored { raw: Bytes::new(), layout: Err(cause), chunks: Some(Box::new(chunks)) },
        };
        self.enqueue(cx, slot, entry);
    }
}

/// The most members that a batch of this size can have. Opening it checks a size that is only stated.
#[inline]
fn room_for_members(layout: &EntryLayout, raw: &[u8]) -> usize {
    let metadata = &layout.metadata;
    let is_compressed = metadata.compression != 0;
    // Some producers state no size, and a compactor may have removed members outright.
    let is_size_unknown = is_compressed && metadata.uncompressed_size == 0;
    if is_size_unknown || metadata.is_chunk() || metadata.lists_compacted_indexes {
        return usize::MAX;
    }
    let size =
        if is_compressed { metadata.uncompressed_size as usize } else { layout.payload(raw).range().len() };
    size / SMALLEST_MEMBER
}

fn held_bytes(chunks: &Chunks) -> usize {
    chunks.earlier.iter().map(Bytes::len).sum::<usize>() + chunks.positions.len() * size_of::<Position>()
}
