//! One partition of a consumer, or a topic that has none.
//!
//! A handler only changes the partition's state. [`Partition::reconcile`] then works out what is owed, so no
//! handler can forget a follow-up. The files are listed from the bottom up: each calls only those before it.

// Machines, each with one concern.
mod acks;
mod boundary;
mod cursor;
mod delays;
mod deliveries;
mod end;
mod gaps;
mod key_hash;
mod probe;
mod ranges;
mod rewinds;
mod scout;
mod takeover;

// What the partition does with them.
mod detaching;

mod acking;

mod granting;

mod redelivering;

mod assembling;

mod scouting;

mod migrating;

mod ending;

mod arriving;

mod handing_out;

mod seeking;

mod attaching;

mod closing;

mod reconcile;

mod status;

use std::sync::Arc;

use pulsar_proto::{Position, ServiceUrl, TopicName};

use self::acks::Acks;
use self::boundary::Boundary;
use self::cursor::Cursor;
use self::delays::Delays;
use self::deliveries::Deliveries;
pub(super) use self::deliveries::State;
use self::end::End;
use self::gaps::Gaps;
use self::probe::Probe;
use self::rewinds::Rewinds;
use self::scout::Scout;
use self::takeover::Takeover;
use super::chunks::Assembler;
use super::commons::Commons;
use super::queue::Lane;
use super::window::Credit;
use crate::discovery::Found;
use crate::entry::Origin;
use crate::ids::{Generation, RequestId, Slot};
use crate::net::{Channel, Link, LinkKind, Part};
use crate::{Counters, Error, ErrorCode, Start, Time};

/// It is wanted for as long as it is in its consumer's table, whether or not it is attached.
#[derive(Debug)]
pub(super) struct Partition {
    slot: Slot,
    origin: Arc<Origin>,
    /// The topic's name without its partition suffix.
    base: TopicName,
    generation: Generation,
    is_persistent: bool,
    is_retry: bool,
    is_required: bool,
    may_create: bool,
    /// Whether its broker creates a partitioned topic when it is only asked about one.
    may_be_made_by_asking: bool,
    subscription: String,
    link: Link,
    attachment: Attachment,
    /// Whether messages have ever been free to flow.
    was_ready: bool,
    standby: bool,
    /// The last time that this attachment was made the active one.
    takeover: Option<Takeover>,
    /// The broker stamps messages with this, so that those from before a redelivery of everything can be told.
    epoch: u64,
    /// Whether the last entry had none, as with brokers before Pulsar 2.10.
    lacks_epochs: bool,
    /// The cause of the current outage, as last reported.
    reported: Option<ErrorCode>,
    reported_stopped_ack: bool,
    credit: Credit,
    /// Whether it is in the consumer's list of partitions that want permits.
    withheld: bool,
    /// Set while its balance of permits is in doubt.
    recount: Option<Recount>,
    lane: Lane,
    /// When the retry at the front of its lane is due.
    held_back_until: Option<Time>,
    cursor: Cursor,
    end: End,
    probe: Probe,
    /// Only for a reader that is sent every entry, by a broker that tells where its cursor is.
    gaps: Option<Gaps>,
    scout: Option<Scout>,
    assembler: Assembler,
    boundary: Boundary,
    deliveries: Deliveries,
    acks: Acks,
    flush: Flush,
    delays: Delays,
    rewinds: Rewinds,
    /// The chunks of each message that was set aside, to ask a Shared subscription for again.
    refetch: Vec<Vec<Position>>,
    refetch_at: Option<Time>,
    counters: Counters,
    /// As its broker last stated it.
    max_message_size: usize,
    /// When its one timer fires.
    timer: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Attachment {
    /// With no time, it waits to be told.
    Down {
        retry_at: Option<Time>,
    },
    /// It is looking for its broker, or waits for the answer to its Subscribe.
    Subscribing,
    /// It has to seek, or to learn where the topic ends, before it asks for messages.
    Positioning,
    Flowing,
    /// This CloseConsumer or Unsubscribe ends it.
    Closing(RequestId),
}

/// Whether it is in the consumer's list of partitions with acks to send, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Flush {
    Unplanned,
    Planned,
    AfterRefusal,
}

/// Our count of permits and the broker's can be compared only if nothing was granted or received in between.
#[derive(Clone, Copy, Debug, Default)]
struct Recount {
    ask_at: Option<Time>,
    request: Option<RequestId>,
    balance: i64,
    bytes_received: u64,
}

/// What has happened to a partition that concerns its whole consumer.
#[derive(Debug)]
pub(super) enum Escalation {
    Fatal(Error),
    Deleted(Error),
    Migrated {
        cluster: ServiceUrl,
        lost_seek: Option<Error>,
    },
    SeekFailed(Error),
    /// With the cause, if it could not unsubscribe.
    Closed(Option<Error>),
}

impl Partition {
    pub fn new(commons: &mut Commons, slot: Slot, found: &Found) -> Self {
        let generation = commons.next_generation();
        let plan = &commons.plan;
        let is_persistent = found.topic.is_persistent();
        let start = plan.start_for(&found.topic);
        let from_beginning =
            (found.is_late && !matches!(start, Start::Time(_))) || found.is_retry || !is_persistent;
        Self {
            slot,
            origin: Arc::new(Origin::new(found.topic.clone(), commons.rules.clone())),
            base: found.topic.base(),
            generation,
            is_persistent,
            is_retry: found.is_retry,
            is_required: found.is_required,
            may_create: found.may_create,
            may_be_made_by_asking: false,
            subscription: plan.name.clone(),
            link: Link::new(commons.owner(Part::Partition(slot)), LinkKind::Consumer),
            attachment: Attachment::Down { retry_at: None },
            was_ready: false,
            standby: false,
            takeover: None,
            epoch: 0,
            lacks_epochs: false,
            reported: None,
            reported_stopped_ack: false,
            credit: commons.window.add(slot, !is_persistent),
            withheld: false,
            recount: None,
            lane: Lane::new(slot),
            held_back_until: None,
            cursor: Cursor::new(if from_beginning {
                &Start::Earliest
            } else {
                start
            }),
            end: End::new(plan, plan.until_for(&found.topic), is_persistent),
            probe: Probe::default(),
            gaps: (is_persistent && plan.watches_gaps()).then(Gaps::default),
            scout: None,
            assembler: Assembler::default(),
            boundary: Boundary::default(),
            deliveries: Deliveries::new(plan.max_deliveries(), plan.batch_index_acks),
            acks: Acks::in_round(commons.round),
            flush: Flush::Unplanned,
            delays: Delays::default(),
            rewinds: Rewinds::default(),
            refetch: Vec::new(),
            refetch_at: None,
            counters: Counters::default(),
            max_message_size: 0,
            timer: None,
        }
    }

    pub fn slot(&self) -> Slot {
        self.slot
    }

    #[inline]
    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn topic(&self) -> &TopicName {
        &self.origin.topic
    }

    pub fn is_part_of(&self, topic: &TopicName) -> bool {
        *topic == self.base || topic == self.topic()
    }

    pub fn is_persistent(&self) -> bool {
        self.is_persistent
    }

    pub fn is_retry(&self) -> bool {
        self.is_retry
    }

    #[inline]
    pub fn is_flowing(&self) -> bool {
        matches!(self.attachment, Attachment::Flowing)
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.attachment, Attachment::Closing(_))
    }

    pub fn channel(&self) -> Option<Channel> {
        self.link.channel()
    }

    pub fn last_error(&self) -> Option<&Error> {
        self.link.last_error.as_ref()
    }

    pub fn max_message_size(&self) -> usize {
        self.max_message_size
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn lane(&self) -> &Lane {
        &self.lane
    }

    pub fn credit(&self) -> &Credit {
        &self.credit
    }

    pub fn credit_mut(&mut self) -> &mut Credit {
        &mut self.credit
    }

    pub fn assembler(&self) -> &Assembler {
        &self.assembler
    }

    /// The name under which its schemas are kept. A topic's partitions migrate one by one, and each cluster
    /// numbers the versions in its own way, so only those that have stayed share theirs.
    #[inline]
    fn schema_owner(&self) -> &TopicName {
        if self.link.cluster().is_some() {
            self.topic()
        } else {
            &self.base
        }
    }

    /// Notes an entry that has come and is wanted.
    #[inline]
    fn note_arrival(&mut self, position: Position) {
        self.cursor.last_arrival = Some(position);
        self.cursor.landmark = self.cursor.landmark.max(Some(position));
        self.end.handle_arrival(position);
        if let Some(gaps) = &mut self.gaps {
            gaps.handle_arrival(position);
            self.acks.set_ceiling(gaps.ceiling());
        }
    }
}
