//! Gives the application its next entry.
//!
//! Whether a queued entry is wanted is decided only now, when the application's acks and nacks of any
//! earlier copy are known.

use std::sync::Arc;

use pulsar_proto::SchemaInfo;
use pulsar_proto::wire::Command;

use super::Phase;
use crate::consumer::Consumer;
use crate::consumer::deliveries::{Offer, State};
use crate::consumer::key_hash;
use crate::consumer::queue::Queued;
use crate::context::{Context, Timer};
use crate::entry::{Content, Fate, Fates, Finding, Sealed};
use crate::ids::{RequestId, Slot};
use crate::message::{Delivery, Members, SHORTEST_SCHEMA_VERSION};
use crate::{AckToken, Entry, Error, ErrorCode, Notice, Opened};

impl Consumer {
    pub fn poll_entry(&mut self, cx: &mut Context) -> Option<Entry> {
        match &self.phase {
            Phase::Running => {}
            Phase::Failed(error) => {
                let error = error.clone();
                self.finish(cx, &error);
                return Some(Entry(Content::Open(Box::new(Err(error).into()))));
            }
            Phase::Subscribing(_) | Phase::Closing { .. } | Phase::Closed => return None,
        }
        if let Some(opened) = self.put_back.pop_front() {
            return Some(Entry(Content::Open(opened.into())));
        }
        self.shed = false;
        self.window.handle_poll(cx.now(), cx.net.round_trip);
        if let Some((slot, messages)) = self.in_hand.take() {
            self.window.dequeue(slot, messages);
            self.grant(cx, slot);
        }
        while let Some(slot) = self.queue.next_lane().filter(|_| !self.is_at_end()) {
            let Some(schema) = self.clear_for_delivery(cx, slot) else {
                self.queue.hold_back();
                continue;
            };
            let weight = self.queue.front(slot)?.weight;
            let sealed = self.hand_out(cx, slot, schema);
            let in_hand = if sealed.is_some() { weight - 1 } else { 0 };
            self.window.dequeue(slot, weight - in_hand);
            self.grant(cx, slot);
            self.grant_withheld(cx, 1);
            self.review_end(cx, slot);
            if let Some(sealed) = sealed {
                self.in_hand = (in_hand > 0).then_some((slot, in_hand));
                self.window.handle_taken(weight, cx.now());
                return Some(Entry(Content::Sealed(sealed)));
            }
        }
        while let Some(slot) = self.window.handle_wait() {
            self.grant(cx, slot);
        }
        self.grant_withheld(cx, usize::MAX);
        self.waiting = true;
        None
    }

    pub fn put_back(&mut self, cx: &mut Context, opened: Opened) {
        if !opened.is_spent() && self.is_open() {
            let walk = Some(std::mem::take(&mut self.walk)).filter(|walk| !walk.is_spent());
            walk.into_iter().chain([opened]).for_each(|rest| self.put_back.push_front(rest));
            self.wake_receiver(cx);
        }
    }

    #[inline]
    pub(in crate::consumer) fn wake_receiver(&mut self, cx: &mut Context) {
        if self.waiting
            && matches!(self.phase, Phase::Running)
            && (self.queue.next_lane().is_some() || !self.put_back.is_empty() || self.is_at_end())
        {
            self.waiting = false;
            cx.events.readable(self.id);
        }
    }

    /// The schema of the lane's first entry, or `None` if that entry has to wait.
    #[inline]
    fn clear_for_delivery(&mut self, cx: &mut Context, slot: Slot) -> Option<Option<Arc<SchemaInfo>>> {
        if !self.plan.fetch_schemas {
            return Some(None);
        }
        let (partition, stored) = (self.partitions.get(slot)?, &self.queue.front(slot)?.stored);
        let Ok(layout) = &stored.layout else { return Some(None) };
        // Only Shared and Key_Shared brokers hold a delayed message back themselves.
        let due =
            layout.metadata.deliver_at_time.filter(|_| partition.is_retry && self.plan.kind.is_ordered());
        if let Some(due) = due.map(|due| due.max(0) as u64).filter(|due| *due > cx.now().epoch_millis()) {
            cx.wake_by(self.id, Timer::HeldBack(slot), cx.now().when_wall_clock_shows(due));
            return None;
        }
        match layout.metadata.schema_version.map(|span| span.of(&stored.raw)) {
            None | Some([]) => Some(None),
            Some(version) if version.len() < SHORTEST_SCHEMA_VERSION => {
                if let Some(cause) = self.schemas.note_unusable(partition.schema_owner(), version) {
                    cx.events.warn(self.id, cause);
                }
                Some(None)
            }
            Some(version) => {
                self.schemas.get(&mut cx.net, &partition.link, partition.schema_owner(), version)
            }
        }
    }

    pub(in crate::consumer) fn handle_schema_reply(
        &mut self,
        cx: &mut Context,
        request: RequestId,
        reply: Result<Command, Error>,
    ) {
        if let Err(cause) = self.schemas.handle_reply(&mut cx.net, request, reply) {
            cx.events.warn(self.id, cause);
        }
        cx.wake_by(self.id, Timer::Schemas, self.schemas.next_retry);
        self.release_lanes(cx);
    }

    pub(in crate::consumer) fn release_lanes(&mut self, cx: &mut Context) {
        self.partitions.slots().into_iter().for_each(|slot| self.release_lane(cx, slot));
    }

    pub(in crate::consumer) fn release_lane(&mut self, cx: &mut Context, slot: Slot) {
        if self.queue.is_held_back(slot) {
            self.queue.release(slot);
            self.grant(cx, slot);
            self.wake_receiver(cx);
        }
    }

    #[inline(always)]
    fn hand_out(&mut self, cx: &mut Context, slot: Slot, schema: Option<Arc<SchemaInfo>>) -> Option<Sealed> {
        self.report_unmet_start(cx, slot);
        let chosen = self.choose_members(slot);
        let sealed = self.queue.pop(|queued| {
            let ((serial, fates), partition) = (chosen?, self.partitions.get_mut(slot)?);
            let is_delivered = |fate: &&Fate| matches!(fate, Fate::Deliver(_));
            partition.counters.messages += match &fates {
                Fates::All(_) => queued.size.into(),
                Fates::Each(fates) => fates.iter().filter(is_delivered).count() as u64,
            };
            let delivery = Delivery {
                consumer: self.id,
                slot,
                generation: partition.generation,
                position: queued.position,
                serial,
                behind_chunks: queued.behind_chunks,
                ticket: cx.next_ticket.issue(queued.size),
            };
            Some(Sealed::new(partition.origin.clone(), delivery, &mut queued.stored, fates, schema))
        });
        self.schedule_acks(cx, slot);
        sealed.flatten()
    }

    /// For the lane's first entry, the delivery's serial number and its members' fates, or `None` if it has
    /// nothing for the application.
    #[inline]
    fn choose_members(&mut self, slot: Slot) -> Option<(u32, Fates)> {
        let (partition, queued) = (self.partitions.get_mut(slot)?, self.queue.front(slot)?);
        let (position, layout) = (queued.position, queued.stored.layout.as_ref().ok());
        if !partition.is_persistent {
            return Some((0, Fates::All(0)));
        }
        if partition.acks.covers(position) {
            // The broker may have missed the ack, and would then keep the entry for ever.
            partition.acks.whole(queued.positions_to_repeat());
            return None;
        }
        if queued.reports_chunks() && !partition.assembler.is_given_up(position) {
            return None;
        }
        let publish_time = layout.map(|layout| layout.metadata.publish_time);
        // The rest of a half-received message may lie beyond the target.
        let is_open_ended =
            layout.is_none() && queued.stored.chunks.as_ref().is_some_and(|chunks| chunks.has_first);
        // A non-durable cursor that is lost just after a seek begins again at the earliest message.
        let in_order = self.plan.kind.is_ordered() || !self.plan.durable;
        let first_wanted =
            if is_open_ended { 0 } else { partition.cursor.first_wanted(position, publish_time, in_order) };
        if self.plan.is_reader {
            let before = Some(position.previous());
            let has_overtaken = || {
                // An entry that was kept at the memory limit has outlived the record of the chunks before it.
                (queued.behind_chunks && partition.cursor.last_arrival < Some(position))
                    || partition.assembler.awaits_refetch(before)
                    || self.queue.first_within(slot, before).is_some_and(|other| other < position)
            };
            let mut wanted = first_wanted
                ..partition.end.members_wanted(position, publish_time, has_overtaken).min(queued.size);
            if let Some(layout) = layout.filter(|_| self.plan.filters_keys_itself()) {
                let hash = key_hash::of(&layout.metadata, &queued.stored.raw);
                if !self.plan.hash_ranges.iter().any(|range| range.contains(&hash)) {
                    wanted = 0..0;
                }
            }
            match queued.behind_chunks {
                _ if partition.end.is_passed() => return None,
                true => partition.acks.whole(queued.positions()),
                false => partition.acks.cumulative(position),
            }
            let fate = |index| if wanted.contains(&index) { Fate::Deliver(0) } else { Fate::Hide };
            return match wanted.len() {
                0 => None,
                count if count == queued.size as usize => Some((0, Fates::All(0))),
                _ => Some((0, Fates::Each((0..queued.size).map(fate).collect()))),
            };
        }
        if partition.end.last().is_some() {
            partition.end.handle_taken(queued.positions());
        }
        let chunks = queued.stored.chunks.as_ref().map_or(&[][..], |chunks| &chunks.positions);
        let Queued { size, ref ack_set, broker_count, .. } = *queued;
        let offer = Offer { position, size, chunks, ack_set, broker_count, first_wanted };
        partition.deliveries.hand_out(&offer, &mut partition.acks)
    }

    pub fn handle_finding(&mut self, cx: &mut Context, delivery: Delivery, finding: Finding) {
        let Some(partition) = self.partitions.of(&delivery) else { return };
        match finding {
            Finding::Damaged { error, discard } => {
                partition.counters.damaged += 1;
                partition.deliveries.mark_damaged(delivery.position, delivery.serial);
                if error.code() == ErrorCode::IncompleteChunks {
                    partition.deliveries.mark_incomplete(delivery.position, delivery.serial);
                }
                if error.code() == ErrorCode::ChecksumMismatch {
                    self.doubt_balance(cx, delivery.slot);
                }
                if discard && let Some(damage) = error.damage() {
                    let topic = damage.topic().clone();
                    let id = damage.id().clone();
                    self.ack(cx, &AckToken { delivery, members: Members::ALL });
                    cx.events.notice(self.id, Notice::Discarded { topic, id, cause: error.without_raw() });
                }
            }
            Finding::Undelivered { compacted_out, exhausted } => {
                for index in compacted_out {
                    self.ack(cx, &AckToken { delivery, members: Members::one(index) });
                }
                exhausted.iter().for_each(|message| self.forward(cx, message, State::Held, None));
            }
        }
    }
}
