//! Gives the application the lane's first entry.
//!
//! Whether a queued entry is wanted is decided only now, when the application's acks and nacks of any
//! earlier copy are known.

use std::sync::Arc;

use pulsar_proto::SchemaInfo;

use super::deliveries::Offer;
use super::{Partition, key_hash};
use crate::config::Plan;
use crate::consumer::commons::Commons;
use crate::consumer::queue::Queued;
use crate::context::Context;
use crate::entry::{Fate, Fates, Sealed};
use crate::message::{Delivery, SHORTEST_SCHEMA_VERSION};
use crate::{ErrorCode, Time};

impl Partition {
    /// Takes the partition's turn. Gives the entry and its weight, unless it has to wait or has nothing for the
    /// application. All of that weight but one message still counts as queued: see [`put_down`](Self::put_down).
    #[inline(always)]
    pub fn hand_out(&mut self, cx: &mut Context, commons: &mut Commons) -> Option<(Sealed, u64)> {
        let Some(schema) = self.clear_for_delivery(cx, commons) else {
            self.lane.hold_back(&mut commons.queue);
            return None;
        };
        self.report_unmet_start(cx, commons);
        let chosen = self.choose_members(&commons.plan);
        let taken = self.lane.pop(&mut commons.queue, |queued| {
            let Some((serial, fates)) = chosen else {
                self.credit.queued -= queued.weight;
                return None;
            };
            self.credit.queued -= 1;
            self.counters.messages += match &fates {
                Fates::All(_) => queued.size.into(),
                Fates::Each(fates) => fates
                    .iter()
                    .filter(|fate| matches!(fate, Fate::Deliver(_)))
                    .count() as u64,
            };
            let delivery = Delivery {
                consumer: commons.id,
                slot: self.slot,
                generation: self.generation,
                position: queued.position,
                serial,
                behind_chunks: queued.behind_chunks,
                ticket: cx.next_ticket.issue(queued.size),
            };
            Some((
                Sealed::new(
                    self.origin.clone(),
                    delivery,
                    &mut queued.stored,
                    fates,
                    schema,
                ),
                queued.weight,
            ))
        });
        taken.flatten()
    }

    /// The application has finished with so many messages of the last batch.
    pub fn put_down(&mut self, messages: u64) {
        self.credit.queued -= messages;
    }

    pub fn release_lane(&mut self, commons: &mut Commons) {
        self.held_back_until = None;
        self.lane.release(&mut commons.queue);
    }

    /// Opening the entry has shown it to be damaged.
    pub fn handle_damage(&mut self, delivery: &Delivery, code: ErrorCode, now: Time) {
        self.counters.damaged += 1;
        self.deliveries
            .mark_damaged(delivery.position, delivery.serial);
        match code {
            ErrorCode::IncompleteChunks => self
                .deliveries
                .mark_incomplete(delivery.position, delivery.serial),
            ErrorCode::ChecksumMismatch => self.doubt_balance(now),
            _ => {}
        }
    }

    /// The schema of the lane's first entry, or `None` if that entry has to wait.
    #[inline]
    fn clear_for_delivery(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
    ) -> Option<Option<Arc<SchemaInfo>>> {
        if !commons.plan.fetch_schemas {
            return Some(None);
        }
        let stored = &self.lane.front()?.stored;
        let Ok(layout) = &stored.layout else {
            return Some(None);
        };
        // Only Shared and Key_Shared brokers hold a delayed message back themselves.
        if self.is_retry
            && commons.plan.kind.is_ordered()
            && let Some(due) = layout.metadata.deliver_at_time.map(|due| due.max(0) as u64)
            && due > cx.now().epoch_millis()
        {
            self.held_back_until = Some(cx.now().when_wall_clock_shows(due));
            return None;
        }
        match layout
            .metadata
            .schema_version
            .map(|span| span.of(&stored.raw))
        {
            None | Some([]) => Some(None),
            Some(version) if version.len() < SHORTEST_SCHEMA_VERSION => {
                if let Some(cause) = commons.schemas.note_unusable(self.schema_owner(), version) {
                    cx.events.warn(commons.id, cause);
                }
                Some(None)
            }
            Some(version) => {
                commons
                    .schemas
                    .get(&mut cx.net, &self.link, self.schema_owner(), version)
            }
        }
    }

    /// For the lane's first entry, the delivery's serial number and its members' fates, or `None` if it has
    /// nothing for the application.
    #[inline]
    fn choose_members(&mut self, plan: &Plan) -> Option<(u32, Fates)> {
        if !self.is_persistent {
            return Some((0, Fates::All(0)));
        }
        let queued = self.lane.front()?;
        let position = queued.position;
        if self.acks.covers(position) {
            // The broker may have missed the ack, and would then keep the entry for ever.
            self.acks.whole(queued.positions_to_repeat());
            return None;
        }
        if queued.reports_chunks() && !self.assembler.is_given_up(position) {
            return None;
        }
        // The rest of a half-received message may lie beyond the target.
        let is_open_ended = queued.reports_chunks()
            && queued
                .stored
                .chunks
                .as_ref()
                .is_some_and(|chunks| chunks.has_first);
        // A non-durable cursor that is lost just after a seek begins again at the earliest message.
        let in_order = plan.kind.is_ordered() || !plan.durable;
        let first_wanted = if is_open_ended {
            0
        } else {
            self.cursor
                .first_wanted(position, queued.publish_time(), in_order)
        };
        if plan.is_reader {
            return self
                .choose_for_reader(plan, first_wanted)
                .map(|fates| (0, fates));
        }
        if self.end.last().is_some() {
            self.end.handle_taken(queued.positions());
        }
        let chunks = queued
            .stored
            .chunks
            .as_ref()
            .map_or(&[][..], |chunks| &chunks.positions);
        let Queued {
            size,
            ref ack_set,
            broker_count,
            ..
        } = *queued;
        let offer = Offer {
            position,
            size,
            chunks,
            ack_set,
            broker_count,
            first_wanted,
        };
        self.deliveries.hand_out(&offer, &mut self.acks)
    }

    /// A reader acknowledges an entry as it begins on it.
    #[inline]
    fn choose_for_reader(&mut self, plan: &Plan, first_wanted: u32) -> Option<Fates> {
        let queued = self.lane.front()?;
        let position = queued.position;
        let before = Some(position.previous());
        let has_overtaken = || {
            // An entry that was kept at the memory limit has outlived the record of the chunks before it.
            (queued.behind_chunks && self.cursor.last_arrival < Some(position))
                || self.assembler.awaits_refetch(before)
                || self
                    .lane
                    .first_within(before)
                    .is_some_and(|other| other < position)
        };
        let mut wanted = first_wanted
            ..self
                .end
                .members_wanted(position, queued.publish_time(), has_overtaken)
                .min(queued.size);
        if self.end.is_passed() {
            return None;
        }
        if plan.filters_keys_itself()
            && let Ok(layout) = &queued.stored.layout
        {
            let hash = key_hash::of(&layout.metadata, &queued.stored.raw);
            if !plan.hash_ranges.iter().any(|range| range.contains(&hash)) {
                wanted = 0..0;
            }
        }
        if queued.behind_chunks {
            self.acks.whole(queued.positions());
        } else {
            self.acks.cumulative(position);
        }
        let fate = |index| {
            if wanted.contains(&index) {
                Fate::Deliver(0)
            } else {
                Fate::Hide
            }
        };
        match wanted.len() {
            0 => None,
            count if count == queued.size as usize => Some(Fates::All(0)),
            _ => Some(Fates::Each((0..queued.size).map(fate).collect())),
        }
    }
}
