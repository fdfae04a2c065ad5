//! The walk through an opened entry.

use std::sync::Arc;

use pulsar_proto::view::{Marks, Record};

use super::{Fate, Fates, Origin};
use crate::message::{Delivery, OpenEntry};
use crate::{Error, Message};

/// The messages of one [`Entry`](crate::Entry), or the error that takes their place. It may yield nothing, and it
/// stops early after a seek or a close.
#[derive(Debug, Default)]
pub struct Opened {
    pub(super) rest: Rest,
    pub(super) report: Option<Report>,
}

#[derive(Debug, Default)]
pub(super) enum Rest {
    #[default]
    Nothing,
    /// A seek or a close took back what was left.
    Withdrawn,
    One(Message),
    Batch(Batch),
    /// Without an origin, nothing withdraws it.
    Failure(Error, Option<Arc<Origin>>),
}

pub(super) struct Batch {
    pub entry: Arc<OpenEntry>,
    pub records: Vec<Record>,
    pub fates: Fates,
    pub next: usize,
}

/// What opening found that the engine must know. Give it to
/// [`Engine::handle_report`](crate::Engine::handle_report) before using the entry's messages.
#[derive(Debug)]
#[must_use]
pub struct Report(pub(crate) Box<(Delivery, Finding)>);

#[derive(Debug)]
pub(crate) enum Finding {
    Damaged {
        error: Error,
        discard: bool,
    },
    /// The members that compaction removed, and those to be dead-lettered.
    Undelivered {
        compacted_out: Vec<u32>,
        exhausted: Vec<Message>,
    },
}

impl Opened {
    /// There is one only for a damaged or compacted entry, or one with dead letters.
    #[inline]
    pub fn take_report(&mut self) -> Option<Report> {
        self.report.take()
    }

    /// Whether the walk has stopped early, at a seek or a close.
    pub fn was_cut_short(&self) -> bool {
        matches!(self.rest, Rest::Withdrawn)
    }

    pub(crate) fn is_spent(&self) -> bool {
        match &self.rest {
            Rest::Nothing | Rest::Withdrawn => true,
            Rest::Batch(batch) => batch.next >= batch.records.len(),
            Rest::One(_) | Rest::Failure(..) => false,
        }
    }

    /// A short cut for [`next`](Self::next), small enough to inline in a receive loop: the next message of a
    /// batch or a run, if it needs no special care. `None` does not mean the end, so call `next` then.
    #[inline(always)]
    pub fn next_in_batch(&mut self) -> Option<Message> {
        let Rest::Batch(batch) = &mut self.rest else {
            return None;
        };
        let Fates::All(redelivery_count) = batch.fates else {
            return None;
        };
        let index = batch.next;
        if batch.records.get(index)?.marks.has(Marks::COMPACTED_OUT)
            || batch.entry.origin.is_withdrawn()
        {
            return None;
        }
        batch.next += 1;
        Some(batch.message(index, redelivery_count))
    }

    fn next_of_any_kind(&mut self) -> Option<Result<Message, Error>> {
        if let Rest::Batch(batch) = &mut self.rest
            && !batch.entry.origin.is_withdrawn()
        {
            while let Some(record) = batch.records.get(batch.next) {
                let index = batch.next;
                batch.next += 1;
                if let (Fate::Deliver(count), false) = (
                    batch.fates.of_member(index),
                    record.marks.has(Marks::COMPACTED_OUT),
                ) {
                    return Some(Ok(batch.message(index, count)));
                }
            }
        }
        let is_spent = self.is_spent();
        match std::mem::take(&mut self.rest) {
            Rest::One(message) if !message.entry.origin.is_withdrawn() => Some(Ok(message)),
            Rest::Failure(error, origin)
                if origin.as_ref().is_none_or(|origin| !origin.is_withdrawn()) =>
            {
                Some(Err(error))
            }
            _ if is_spent => None,
            _ => {
                self.rest = Rest::Withdrawn;
                None
            }
        }
    }
}

/// For [putting back](crate::Engine::put_back) an item that was taken and will not be used.
impl From<Result<Message, Error>> for Opened {
    fn from(item: Result<Message, Error>) -> Self {
        Self {
            rest: item.map_or_else(|error| Rest::Failure(error, None), Rest::One),
            report: None,
        }
    }
}

impl Iterator for Opened {
    type Item = Result<Message, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self.next_in_batch() {
            Some(message) => Some(Ok(message)),
            None if matches!(self.rest, Rest::Nothing | Rest::Withdrawn) => None,
            None => self.next_of_any_kind(),
        }
    }
}

impl Batch {
    #[inline]
    pub fn message(&self, index: usize, redelivery_count: u32) -> Message {
        Message {
            entry: self.entry.clone(),
            record: self.records[index],
            index: index as u32,
            redelivery_count,
        }
    }
}

impl std::fmt::Debug for Batch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Batch({} of {})", self.next, self.records.len())
    }
}
