//! Finds a run of plain entries at the start of what a connection has received.
//!
//! Its checksums are verified here, while the bytes are in the cache from their read. So a run holds no damage,
//! and whatever is unusual comes as an entry of its own.

use std::collections::VecDeque;

use pulsar_proto::frame::Frame;
use pulsar_proto::view::{Deliver, Span};

use super::stored::{RunEntry, is_plain};
use crate::run::{LARGEST_IN_RUN, LONGEST_RUN};

/// The command of its first entry, and its entries. The last one ends where its frames do.
pub(crate) fn scan_run(received: &[u8]) -> Option<(Deliver, VecDeque<RunEntry>)> {
    let (first, mut span) = next_entry(received, 0)?;
    let room = received.len() / span.end as usize;
    let mut run = Vec::with_capacity(room.min(LONGEST_RUN as usize));
    let mut position = first.position;
    while run.len() < LONGEST_RUN as usize && push_if_plain(&mut run, received, span) {
        let Some((next, next_span)) = next_entry(received, span.end as usize) else {
            break;
        };
        let follows = next.position == position.next()
            && next.position > position
            && next.consumer_id == first.consumer_id
            && next.consumer_epoch == first.consumer_epoch;
        if !follows {
            break;
        }
        position = next.position;
        span = next_span;
    }
    // What follows may be for other partitions, and the room for it would count against the budget.
    if run.len() < run.capacity() / 2 {
        run.shrink_to_fit();
    }
    (!run.is_empty()).then(|| (first, run.into()))
}

/// The frame at `start`, if it is whole, small and a first delivery.
#[inline(always)]
fn next_entry(received: &[u8], start: usize) -> Option<(Deliver, Span)> {
    let rest = &received[start..];
    let size = u32::from_be_bytes(*rest.first_chunk()?) as usize;
    let frame = rest.get(..size.min(LARGEST_IN_RUN) + 4)?;
    let (deliver, entry_start) = Frame::scan_deliver(frame)?;
    let is_usual =
        size < LARGEST_IN_RUN && deliver.redelivery_count == 0 && deliver.ack_set.is_empty();
    is_usual.then_some((deliver, Span::new(start + entry_start, start + frame.len())))
}

#[inline(always)]
fn push_if_plain(run: &mut Vec<RunEntry>, received: &[u8], span: Span) -> bool {
    // A layout is large, so it is filled in where it stays.
    let layout = Default::default();
    run.push(RunEntry { span, layout });
    let (raw, last) = (span.of(received), run.len() - 1);
    let is_scanned = run[last].layout.fill(raw).is_ok();
    let version = |own: &RunEntry| {
        let version = own.layout.metadata.schema_version;
        version.map(|version| version.of(own.span.of(received)))
    };
    let fits = is_scanned
        && is_plain(&run[last].layout.metadata)
        && version(&run[last]) == version(&run[0])
        && run[last].layout.checksum_holds(raw);
    if !fits {
        run.pop();
    }
    fits
}
