//! Takes in an entry or a run from the broker. Only metadata is read: the rest waits for the receiving thread.

use std::time::Duration;

use pulsar_proto::view::Deliver;

use super::Partition;
use crate::consumer::commons::Commons;
use crate::consumer::queue::Queued;
use crate::context::Context;
use crate::entry::{Arrival, Stored};
use crate::net::Traffic;
use crate::run::Run;
use crate::{GATHERED_BYTES, SubscriptionType};

/// The least time between two questions whether a fast stream is a backlog.
const BACKLOG_CHECK_PAUSE: Duration = Duration::from_secs(5);
/// An entry that has been sent again so often is no sign that a replay is on its way.
const CIRCLING: u32 = 16;

impl Partition {
    #[inline]
    pub fn handle_arrival(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        arrival: Arrival,
    ) -> Traffic {
        let (deliver, mut stored, now) = (arrival.deliver, arrival.stored, cx.now());
        let run = Run::new(deliver.position, stored.entries());
        let bytes = stored.entry_bytes();
        let charge = match &deliver.ack_set[..] {
            [] => stored.messages().into(),
            unacked => unacked.iter().map(|it| u64::from(it.count_ones())).sum(),
        };
        commons.window.charge(&mut self.credit, charge, bytes, now);
        self.counters.bytes += bytes as u64;
        stored.check_counts(self.plan.max_batch_messages);
        self.probe.doubts_balance |= stored.fault.is_some();
        let traffic = self.judge_traffic(cx, &deliver, &stored, charge);
        let is_inside_chunks = stored.is_chunk() || self.boundary.has_seen_chunks();
        if is_inside_chunks && self.plan.kind == SubscriptionType::Shared {
            let balance = self.credit.balance;
            let extra = self.boundary.handle_arrival(&stored, balance, now);
            self.grant_extra(cx, extra);
        }
        let is_wanted = self.is_wanted(commons) && self.takes_entries();
        let is_admitted = match &mut self.rewind {
            Some(rewind) => rewind.accept(run, deliver.consumer_epoch, is_wanted, now),
            None => is_wanted,
        };
        if !is_admitted {
            // Its message comes again from the start. Until then its room must not get another message evicted.
            if stored.is_chunk() && self.awaits_rewind() && self.plan.ack_evicted_chunks {
                self.chunks.give_up_room();
            }
            return traffic;
        }
        self.note_arrival(run);
        // A message that is deferred again and again must not keep the one that has its room from expiring.
        let is_progress = deliver.redelivery_count < CIRCLING;
        if is_progress && (stored.is_chunk() || self.chunks.next_deadline().is_some()) {
            self.chunks.traffic = (run.last, self.credit.time_with_credit(now));
        }
        let size = stored.messages().max(1);
        // Damage may hide a batch of any size.
        let members = stored.head().map_or(u32::MAX, |_| size / stored.entries());
        self.cursor.handle_met(run, members);
        if stored.holds_no_message() {
            self.acks.whole([run.first]);
            return traffic;
        }
        if !deliver.ack_set.is_empty() && !self.plan.is_reader {
            self.transactions.need(&mut cx.net, &self.link);
        }
        let pin = arrival.pin.keep(&mut stored, self.plan.memory_budget);
        let entry = Queued {
            run,
            stored,
            weight: charge.clamp(1, size.into()),
            broker_count: deliver.redelivery_count * u32::from(!self.ignores_counts),
            ack_set: deliver.ack_set,
            behind_chunks: false,
        };
        if entry.stored.is_chunk() {
            self.accept_chunk(cx, commons, entry);
        } else {
            self.enqueue(commons, entry, pin);
        }
        traffic
    }

    /// Only the broker's last id shows that more is stored behind an entry. It is asked for once a stream is so
    /// fast that letting it gather would pay.
    #[inline]
    fn judge_traffic(
        &mut self,
        cx: &mut Context,
        deliver: &Deliver,
        stored: &Stored,
        charge: u64,
    ) -> Traffic {
        let is_delayed = stored.layout.metadata.deliver_at_time.is_some();
        if is_delayed || deliver.redelivery_count > 0 {
            return Traffic::Live;
        }
        let entries = stored.entries();
        let last = Run::new(deliver.position, entries).last;
        let size = stored.raw.len() / entries as usize;
        let credit = self.credit.balance.max(0) as u64 * u64::from(entries) / charge.max(1);
        let behind = match self.cursor.landmark.filter(|landmark| *landmark > last) {
            Some(landmark) if landmark.ledger == last.ledger => landmark.entry.abs_diff(last.entry),
            Some(_) => u64::MAX,
            None => 0,
        };
        let is_recent = |at| cx.now().since(at) < BACKLOG_CHECK_PAUSE;
        let is_worth_asking = behind == 0
            && Traffic::of(size, u64::MAX, credit) == Traffic::Gatherable
            && self.counters.bytes - self.probe.counters.bytes >= GATHERED_BYTES as u64 / 8
            && !self.probe.asked_at.is_some_and(is_recent);
        let is_free = self.is_flowing() && self.probe.last_id_request.is_none();
        if is_worth_asking && is_free && self.is_persistent {
            self.send_probe(cx);
        }
        Traffic::of(size, behind, credit)
    }
}
