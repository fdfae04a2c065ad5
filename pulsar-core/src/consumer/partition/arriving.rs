//! Takes in an entry from the broker. Only its metadata is read: the rest waits for the receiving thread.

use bytes::Bytes;
use pulsar_proto::view::{Deliver, EntryLayout};

use super::Partition;
use crate::consumer::chunks::MAX_CHUNKS;
use crate::consumer::commons::Commons;
use crate::consumer::queue::{Pin, Queued};
use crate::context::Context;
use crate::entry::{Stored, is_empty_batch};
use crate::net::Traffic;
use crate::{Error, ErrorCode, SubscriptionType};

/// An entry up to this size is copied, so that it does not keep a read buffer alive.
const LARGEST_COPIED: usize = 512;
/// The most bytes in a chunk's uuid or a schema version, both of which outlive their entry as keys of maps.
const LONGEST_NAME: usize = 1024;
/// Four bytes for the size of its metadata, and two for the one field that this must have.
const SMALLEST_MEMBER: usize = 6;

impl Partition {
    /// Also returns a first chunk that has yet to find room: see [`assemble`](Self::assemble).
    #[inline]
    pub fn handle_entry(
        &mut self,
        cx: &mut Context,
        commons: &mut Commons,
        mut deliver: Deliver,
        raw: Bytes,
        pin: Pin,
    ) -> (Traffic, Option<Box<Queued>>) {
        self.forget_acknowledged_chunks(commons);
        // It is large, so it is filled in where it lies and moved once.
        let mut entry = Queued {
            position: deliver.position,
            stored: Stored {
                raw,
                layout: Ok(EntryLayout::default()),
                chunks: None,
            },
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
            unacked => unacked
                .iter()
                .map(|word| u64::from(word.count_ones()))
                .sum(),
        };
        commons
            .window
            .charge(&mut self.credit, charge, raw.len(), cx.now());
        self.counters.bytes += raw.len() as u64;
        if let Ok(sound) = &layout
            && let Err(cause) = check_counts(sound, raw, commons.plan.max_batch_messages)
        {
            *layout = Err(cause);
        }
        let layout = layout.as_ref().ok();
        let traffic = match layout {
            Some(layout) => Traffic::of(
                &deliver,
                layout,
                raw.len(),
                self.credit.entries_ahead(charge),
                cx.now(),
            ),
            None => {
                self.doubt_balance(cx.now());
                Traffic::Backlog
            }
        };
        let chunk = layout
            .filter(|layout| layout.metadata.is_chunk())
            .map(|layout| &layout.metadata.chunk);
        let is_chunk = chunk.is_some();
        if (is_chunk || self.boundary.has_seen_chunks())
            && commons.plan.kind == SubscriptionType::Shared
        {
            let chunk = chunk.map(|chunk| (chunk.uuid.of(raw), chunk));
            let extra = self
                .boundary
                .handle_arrival(chunk, self.credit.balance, cx.now());
            self.grant_extra(cx, extra);
        }
        if !self.admit(cx, commons, &deliver) {
            return (traffic, None);
        }
        entry.size = layout
            .and_then(|layout| layout.metadata.batch_size)
            .map_or(1, |size| size.max(1) as u32);
        self.cursor.handle_met(
            deliver.position,
            if layout.is_some() {
                entry.size
            } else {
                u32::MAX
            },
        );
        let is_marker =
            |layout: &EntryLayout| layout.metadata.is_marker && layout.checksum_holds(raw);
        if layout.is_some_and(|layout| is_marker(layout) || is_empty_batch(layout, raw)) {
            self.acks.whole(&[deliver.position]);
            return (traffic, None);
        }
        entry.weight = charge.clamp(1, entry.size.into());
        entry.behind_chunks = !self.assembler.is_empty();
        // Chunks are counted by their own size, so they must not keep much else alive.
        // Nor may any entry, if a few read buffers would use up the budget.
        let block_size = pin.block.size as usize;
        let is_costly = is_chunk || block_size > commons.plan.memory_budget / 4;
        let largest_copied = if is_costly {
            block_size / 2
        } else {
            LARGEST_COPIED
        };
        if raw.len() <= largest_copied {
            *raw = Bytes::copy_from_slice(raw);
            entry.pin = None;
            entry.own_bytes += raw.len();
        }
        if is_chunk {
            return (traffic, self.accept_chunk(cx, commons, entry));
        }
        self.enqueue(commons, entry);
        (traffic, None)
    }

    /// Whether the entry is wanted at all. If so, its arrival is noted.
    #[inline(always)]
    fn admit(&mut self, cx: &mut Context, commons: &Commons, deliver: &Deliver) -> bool {
        if self.is_stale(deliver.consumer_epoch)
            || !commons.is_open()
            || !self.is_flowing()
            || self.end.is_passed()
        {
            return false;
        }
        if !self.lacks_epochs && self.rewinds.doubts(deliver.position) {
            self.rewind_over_gap(cx, commons);
            return false;
        }
        self.note_arrival(deliver.position);
        self.rewinds.handle_arrival(deliver.position, cx.now());
        if !self.assembler.is_empty() {
            self.assembler
                .handle_replay(deliver.position, self.credit.time_with_credit(cx.now()));
        }
        true
    }
}

#[inline]
fn check_counts(layout: &EntryLayout, raw: &[u8], limit: u32) -> Result<(), Error> {
    let metadata = &layout.metadata;
    let (code, message) = match metadata.batch_size {
        Some(size) if size < 1 && !is_empty_batch(layout, raw) => (
            ErrorCode::MalformedEntry,
            format!("it claims a batch of {size} messages"),
        ),
        Some(size) if size as u32 > limit => (
            ErrorCode::LimitExceeded,
            format!(
                "its batch of {size} messages is over the limit of {limit} (max_batch_messages)"
            ),
        ),
        Some(size) if size as usize > room_for_members(layout, raw) => (
            ErrorCode::MalformedEntry,
            format!(
                "its batch is malformed: its payload is too small for the {size} messages it claims"
            ),
        ),
        _ if metadata.is_chunk() && metadata.chunk.count as usize > MAX_CHUNKS => (
            ErrorCode::LimitExceeded,
            format!(
                "its {} chunks are over the limit of {MAX_CHUNKS}",
                metadata.chunk.count
            ),
        ),
        _ if metadata.is_chunk() && !(0..metadata.chunk.count).contains(&metadata.chunk.index) => (
            ErrorCode::MalformedEntry,
            format!(
                "it claims to be chunk {} of {}",
                metadata.chunk.index, metadata.chunk.count
            ),
        ),
        _ if metadata.is_chunk() && metadata.chunk.uuid.range().len() > LONGEST_NAME => (
            ErrorCode::LimitExceeded,
            format!("its uuid is over the limit of {LONGEST_NAME} bytes"),
        ),
        _ if metadata
            .schema_version
            .is_some_and(|span| span.range().len() > LONGEST_NAME) =>
        {
            (
                ErrorCode::LimitExceeded,
                format!("its schema version is over the limit of {LONGEST_NAME} bytes"),
            )
        }
        _ => return Ok(()),
    };
    Err(Error::new(code, message))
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
    let size = if is_compressed {
        metadata.uncompressed_size as usize
    } else {
        layout.payload(raw).range().len()
    };
    size / SMALLEST_MEMBER
}
