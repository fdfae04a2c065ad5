//! Gives the application the lane's first entry, or a run of them.
//!
//! Whether a queued entry is wanted is decided only now, when the application's acks and nacks of any
//! earlier copy are known.

use std::sync::Arc;

use pulsar_proto::SchemaInfo;

use super::Partition;
use super::chunks::Record;
use super::deliveries::Offer;
use crate::consumer::commons::Commons;
use crate::consumer::queue::Queued;
use crate::context::Context;
use crate::entry::{Fates, Sealed, lies_outside};
use crate::message::{Delivery, Form, SHORTEST_SCHEMA_VERSION};
use crate::run::Run;
use crate::transaction::Presence;
use crate::{Error, ErrorCode, Notice, Time};

impl Partition {
    /// Takes the partition's turn. `None` if its entry has to wait, or has nothing for the application.
    #[inline(always)]
    pub fn hand_out(&mut self, cx: &mut Context, commons: &mut Commons) -> Option<Sealed> {
        let schema = match self.clear_for_delivery(cx, commons) {
            Ok(schema) => schema,
            Err(until) => {
                self.lane.is_held_back = true;
                self.lane.release_at = until;
                return None;
            }
        };
        self.report_unmet_start(cx);
        let run = self.lane.front()?.run;
        let is_whole = run.first == run.last || self.is_all_wanted(run);
        let most = if is_whole {
            commons.window.longest_run()
        } else {
            1
        };
        let entry = self.lane.take(most)?;
        let (serial, fates) = self.choose_members(&entry)?;
        if let Some(lag) = &mut self.lag {
            lag.last_taken = entry.stored.publish_time();
        }
        let size = entry.stored.messages().max(1);
        self.counters.messages += fates.delivered(size);
        commons.in_hand = (entry.weight > 1).then(|| (self.slot, entry.weight - 1));
        commons.window.handle_taken(entry.weight, cx.now());
        let delivery = Delivery {
            consumer: self.consumer,
            slot: self.slot,
            position: entry.run.first,
            serial,
            form: entry.stored.form(),
            behind_chunks: entry.behind_chunks,
            ticket: cx.next_ticket.issue(size),
        };
        let origin = self.origin.clone();
        Some(Sealed::new(origin, delivery, entry.stored, fates, schema))
    }

    pub fn release_lane(&mut self) {
        self.lane.release();
    }

    /// Opening an entry has shown it to be damaged.
    pub fn handle_damage(&mut self, cx: &mut Context, error: Error, discard: bool) {
        let Some(damage) = error.damage() else { return };
        let delivery = damage.token.delivery;
        self.counters.damaged += 1;
        self.deliveries
            .mark_damaged(delivery.position, delivery.serial);
        self.probe.doubts_balance |= error.code() == ErrorCode::ChecksumMismatch;
        if discard {
            self.ack(&damage.token);
            let (id, cause) = (damage.id.clone(), error.without_raw());
            self.notice(cx, |topic| Notice::Discarded { topic, id, cause });
        }
    }

    /// The schema of the lane's first entry, or until when that entry has to wait, unless that is for an answer.
    #[inline]
    fn clear_for_delivery(
        &self,
        cx: &mut Context,
        commons: &mut Commons,
    ) -> Result<Option<Arc<SchemaInfo>>, Option<Time>> {
        let head = self.lane.front().and_then(|entry| entry.stored.head());
        let Some((metadata, raw)) = head.filter(|_| self.plan.fetch_schemas) else {
            return Ok(None);
        };
        // Only Shared and Key_Shared brokers hold a delayed message back themselves.
        let due = metadata.deliver_at_time.unwrap_or(0).max(0).cast_unsigned();
        if self.is_retry() && self.is_ordered() && due > cx.now().epoch_millis() {
            return Err(Some(cx.now().when_wall_clock_shows(due)));
        }
        let (schemas, owner) = (&mut commons.schemas, self.schema_owner());
        match metadata.schema_version.map(|span| span.of(raw)) {
            None | Some([]) => Ok(None),
            Some(version) if version.len() < SHORTEST_SCHEMA_VERSION => {
                if let Some(cause) = schemas.note_unusable(owner, version) {
                    self.warn(cx, cause);
                }
                Ok(None)
            }
            Some(version) => schemas.get(&mut cx.net, &self.link, owner, version),
        }
    }

    /// Whether none of the entries needs a look of its own.
    #[inline]
    fn is_all_wanted(&self, run: Run) -> bool {
        self.cursor.is_behind(run.first)
            && self.end.is_after(run.last)
            && !self.acks.covers(run)
            && !self.deliveries.contains(run)
            && !self.plan.filters_keys_itself()
    }

    /// The delivery's serial number and its members' fates, or `None` if it has nothing for the application.
    #[inline(always)]
    fn choose_members(&mut self, entry: &Queued) -> Option<(u32, Fates)> {
        let (position, stored) = (entry.run.first, &entry.stored);
        if stored.chunks.is_some() && !self.dequeue_chunks(entry) {
            return None;
        } else if !self.is_persistent {
            self.chunks.edit_at(position, Record::acknowledge);
            return Some((0, Fates::All(0)));
        } else if self.acks.covers(position) {
            // The broker may have missed the ack, and would then keep the entry for ever.
            self.acknowledge(position);
            return None;
        }
        // A non-durable cursor that is lost just after a seek begins again at the earliest message.
        let in_order = self.is_ordered() || !self.plan.durable;
        let first_wanted = match &stored.chunks {
            // The rest of a half-received message may lie beyond the target.
            Some(chunks) if !chunks.has_last => 0,
            _ => self
                .cursor
                .first_wanted(position, stored.publish_time(), in_order),
        };
        if self.plan.is_reader {
            return Some((0, self.choose_for_reader(entry, first_wanted)?));
        }
        if stored.chunks.is_none() {
            self.end.handle_taken(entry.run.positions());
        }
        let is_first = entry.broker_count == 0 && first_wanted == 0;
        if is_first
            && stored.is_plain()
            && entry.ack_set.is_empty()
            && !self.deliveries.contains(entry.run)
        {
            return Some((self.deliveries.hand_out_run(entry.run), Fates::All(0)));
        }
        let (serial, fates, tell) = self.deliveries.hand_out(Offer {
            position,
            size: stored.messages().max(1),
            ack_set: &entry.ack_set,
            broker_count: Some(entry.broker_count).filter(|_| stored.form() != Form::Report),
            first_wanted,
            lacks_transactions: self.transactions == Presence::Absent,
        });
        self.tell_broker(position, tell);
        fates.has_any().then_some((serial, fates))
    }

    /// A reader acknowledges an entry as it begins on it.
    #[inline]
    fn choose_for_reader(&mut self, entry: &Queued, first_wanted: u32) -> Option<Fates> {
        let (position, size) = (entry.run.first, entry.stored.messages().max(1));
        let publish_time = entry.stored.publish_time();
        let within_end = self.end.members_wanted(position, publish_time);
        // An entry beyond the end also ends the partition, unless it has overtaken a report.
        self.end.is_passed |=
            within_end.is_none() && !self.lane.has_within(Some(position.previous()));
        if self.end.is_passed {
            return None;
        }
        let mut wanted = first_wanted..within_end.unwrap_or(0).min(size);
        let (ranges, predates_4) = (&self.plan.hash_ranges, self.abilities.predates_4);
        if self.plan.filters_keys_itself() && lies_outside(&entry.stored, ranges, predates_4) {
            wanted = 0..0;
        }
        if entry.behind_chunks {
            entry.run.positions().for_each(|at| self.acknowledge(at));
        } else {
            self.chunks.edit_at(position, Record::acknowledge);
            self.acks.cumulative(entry.run.last);
        }
        (!wanted.is_empty()).then(|| Fates::of_range(wanted, size))
    }
}
