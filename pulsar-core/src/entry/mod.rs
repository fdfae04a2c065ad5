//! Entries between the engine and the application.
//!
//! The engine queues an entry as it came, and hands it out still sealed. Whichever thread received it
//! opens it, with no need of the engine, and then walks its messages.

mod opened;
mod opener;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use pulsar_proto::view::EntryLayout;
use pulsar_proto::{Position, SchemaInfo, TopicName};

pub(crate) use self::opened::Finding;
pub use self::opened::{Opened, Report};
pub use self::opener::Opener;
pub(crate) use self::opener::whole_record;
use crate::message::{Delivery, OpenEntry};
use crate::{Decryptor, Error, OnDamage, OnUndecryptable};

/// A message, a batch or all chunks of a message, not yet checked or decompressed. Give it to an
/// [`Opener`], on any thread.
#[must_use = "its messages count as delivered, and are not sent again until a reconnect"]
pub struct Entry(pub(crate) Content);

impl std::fmt::Debug for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Entry").finish_non_exhaustive()
    }
}

pub(crate) enum Content {
    Sealed(Sealed),
    /// It was put back, or is the consumer's fatal error.
    Open(Box<Opened>),
}

pub(crate) struct Sealed {
    /// Its `data` is still as stored. It is allocated this early so that only a pointer moves from here on.
    entry: Arc<OpenEntry>,
    chunks: Option<Box<Chunks>>,
    /// Set if the engine already knows that the entry is damaged.
    fault: Option<Error>,
    fates: Fates,
}

impl Sealed {
    /// Empties `stored`.
    #[inline(always)]
    pub fn new(
        origin: Arc<Origin>,
        delivery: Delivery,
        stored: &mut Stored,
        fates: Fates,
        schema: Option<Arc<SchemaInfo>>,
    ) -> Self {
        let Stored {
            raw,
            layout,
            chunks,
        } = stored;
        let fault = layout.as_ref().err().cloned();
        let entry = Arc::new(OpenEntry {
            origin,
            delivery,
            first_chunk: chunks.as_ref().map(|chunks| chunks.first),
            layout: layout.as_ref().cloned().unwrap_or_default(),
            head: None,
            data: std::mem::take(raw),
            batch_size: None,
            schema,
            encryption: None,
            repaired: Default::default(),
        });
        Self {
            entry,
            chunks: chunks.take(),
            fault,
            fates,
        }
    }
}

/// An entry as it came from the broker.
#[derive(Debug)]
pub(crate) struct Stored {
    /// The last chunk, if there are several.
    pub raw: Bytes,
    /// An error if the engine already knows that the entry is damaged.
    pub layout: Result<EntryLayout, Error>,
    pub chunks: Option<Box<Chunks>>,
}

#[derive(Debug)]
pub(crate) struct Chunks {
    pub first: Position,
    pub earlier: Vec<Bytes>,
    /// Whether chunk 0 is among them.
    pub has_first: bool,
    /// Every entry that an ack or a nack of the message must name.
    pub positions: Vec<Position>,
}

/// What is to become of each message of an entry.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Fates {
    /// All are delivered, with this redelivery count.
    All(u32),
    Each(Vec<Fate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It is acknowledged, or the application still has it, or it is not due yet.
    Hide,
    /// With this redelivery count.
    Deliver(u32),
    /// It has had all its deliveries.
    DeadLetter,
}

impl Fates {
    #[inline]
    fn of_member(&self, index: usize) -> Fate {
        match self {
            Self::All(count) => Fate::Deliver(*count),
            Self::Each(fates) => fates.get(index).copied().unwrap_or(Fate::Hide),
        }
    }

    /// For an entry that is not split, although it may hold a batch.
    #[inline]
    fn of_whole(&self) -> Fate {
        match self {
            Self::All(count) => Fate::Deliver(*count),
            Self::Each(fates) => fates
                .iter()
                .copied()
                .find(|fate| *fate != Fate::Hide)
                .unwrap_or(Fate::Hide),
        }
    }
}

/// The partition that entries come from, until it takes them back.
#[derive(Debug)]
pub(crate) struct Origin {
    pub topic: TopicName,
    pub partition: Option<u32>,
    pub rules: Arc<Rules>,
    withdrawn: AtomicBool,
}

impl Origin {
    pub fn new(topic: TopicName, rules: Arc<Rules>) -> Self {
        Self {
            partition: topic.partition_index(),
            topic,
            rules,
            withdrawn: AtomicBool::new(false),
        }
    }

    /// Stops every walk through an entry that was handed out before now.
    pub fn withdraw(self: &mut Arc<Self>) {
        self.withdrawn.store(true, Ordering::Release);
        *self = Arc::new(Self::new(self.topic.clone(), self.rules.clone()));
    }

    #[inline]
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.load(Ordering::Acquire)
    }
}

/// The settings that opening needs.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub max_size: usize,
    pub on_damage: OnDamage,
    pub decryptor: Option<Arc<dyn Decryptor>>,
    pub on_undecryptable: OnUndecryptable,
}

/// Whether it is a batch of no messages, as pulsar-rs writes when it is flushed with nothing to send.
#[inline]
pub(crate) fn is_empty_batch(layout: &EntryLayout, raw: &[u8]) -> bool {
    let metadata = &layout.metadata;
    if metadata.batch_size != Some(0) {
        return false;
    }
    let size = if metadata.compression == 0 {
        layout.payload(raw).range().len()
    } else {
        metadata.uncompressed_size as usize
    };
    size == 0 && layout.checksum_holds(raw)
}
