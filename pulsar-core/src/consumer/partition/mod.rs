//! One partition of a consumer, or a topic that has none.
//!
//! A handler only changes the partition's state. [`Partition::reconcile`] then works out what is owed, so no
//! handler can forget a follow-up. The files are listed from the bottom up: each calls only those before it.

// Machines, each with one concern.
mod boundary;
mod chunks;
mod cursor;
mod gaps;
mod probe;
mod redelivery;

mod acks;
mod deliveries;
mod end;

mod delays;

// What the partition does with them.
mod acking;

mod assembling;

mod detaching;

mod granting;

mod redelivering;

mod by_id;
mod lull;
mod pledging;
mod probing;
mod scouting;

mod migrating;

mod ending;

mod arriving;
mod handing_out;
mod seeking;

mod attaching;
mod closing;

mod leaving;

mod reconcile;
mod status;

use std::sync::Arc;
use std::time::Duration;

use pulsar_proto::TopicName;

pub(super) use self::acks::AckMark;
use self::acks::Acks;
use self::boundary::Boundary;
use self::chunks::ChunkTable;
use self::cursor::Cursor;
use self::delays::Delays;
use self::deliveries::Deliveries;
pub(super) use self::deliveries::State;
use self::end::End;
use self::gaps::Gaps;
use self::probe::Probe;
use self::redelivery::{ById, Rewind};
use self::scouting::Errand;
use super::commons::{Commons, Escalation};
use super::queue::Lane;
use super::window::Credit;
use crate::config::{Plan, Role};
use crate::context::Context;
use crate::discovery::{Found, Turn};
use crate::entry::Origin;
use crate::ids::{RequestId, Slot};
use crate::lag::Lag;
use crate::message::Delivery;
use crate::net::{Abilities, Channel, Link, LinkKind, Owner, Part, Scout};
use crate::time::Vigil;
use crate::transaction::Presence;
use crate::{ConsumerId, Counters, Error, ErrorCode, Notice, SubscriptionType, Ticket, Time};

/// It is wanted for as long as it is in its consumer's table, whether or not it is attached.
#[derive(Debug)]
pub(crate) struct Partition {
    consumer: ConsumerId,
    slot: Slot,
    plan: Arc<Plan>,
    /// How it came to be among the consumer's partitions.
    found: Found,
    origin: Arc<Origin>,
    /// The topic's name without its partition suffix.
    base: TopicName,
    /// Tokens with an earlier one are void: they are from before a seek or a migration, or another partition's.
    first_ticket: Ticket,
    is_persistent: bool,
    /// Of the broker that it last subscribed at.
    abilities: Abilities,
    transactions: Presence,
    subscription: String,
    link: Link,
    attachment: Attachment,
    /// Whether messages have ever been free to flow.
    was_ready: bool,
    standby: bool,
    turn: Turn,
    /// Set once its consumer, which goes on, is to give it up.
    is_leaving: bool,
    /// Watches messages that the application holds while others wait for their acks, until that has been explained.
    hold: Option<Vigil<Counters>>,
    /// The cause of the current outage, as last reported.
    reported: Option<ErrorCode>,
    reported_stopped_ack: bool,
    /// Set once a broker without receipts may have lost acks. Its redelivery counts then include deliveries that have
    /// succeeded here, so they must not bring a message closer to the dead letters.
    ignores_counts: bool,
    credit: Credit,
    lane: Lane,
    cursor: Cursor,
    end: End,
    probe: Probe,
    /// Only for a reader that is sent every entry, by a broker that tells where its cursor is.
    gaps: Option<Gaps>,
    scout: Option<(Errand, Box<Scout>)>,
    chunks: ChunkTable,
    boundary: Boundary,
    deliveries: Deliveries,
    acks: Acks,
    delays: Delays,
    /// The last one, and by when its message should be back, on the clock that stands while the broker has no credit.
    copy_failure: Option<(Error, Duration)>,
    /// Only on Exclusive and Failover. The other types ask by id.
    rewind: Option<Rewind>,
    by_id: ById,
    /// Watches the bytes received and the last grant.
    lull: Vigil<(u64, Option<Time>)>,
    counters: Counters,
    lag: Option<Lag>,
    /// When its one timer fires.
    timer: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Attachment {
    /// With when to try again. Without, it waits to be told.
    Down(Option<Time>),
    /// It is looking for its broker, or waits for the answer to its Subscribe.
    Subscribing,
    /// It has to seek, or to learn where the topic ends, before it asks for messages.
    Positioning,
    Flowing,
    /// This CloseConsumer or Unsubscribe ends it.
    Closing(RequestId),
}

impl Partition {
    pub fn new(
        cx: &Context,
        commons: &mut Commons,
        plan: Arc<Plan>,
        (consumer, slot): (ConsumerId, Slot),
        found: Found,
    ) -> Self {
        let (topic, is_persistent) = (&found.topic, found.topic.is_persistent());
        let plan = match &found.role {
            Some(role) => Arc::new(plan.in_role(role)),
            None => plan,
        };
        let owner = Owner::new(consumer, Part::Partition(slot));
        let mut link = Link::new(owner, LinkKind::Consumer);
        if let Some(cluster) = &found.cluster {
            link.move_to(cluster.clone());
        }
        Self {
            consumer,
            slot,
            origin: Arc::new(Origin::new(topic.clone(), commons.rules.clone())),
            base: topic.base(),
            first_ticket: cx.next_ticket,
            is_persistent,
            abilities: Abilities::default(),
            transactions: Presence::default(),
            subscription: plan.name.clone(),
            link,
            attachment: Attachment::Down(None),
            was_ready: false,
            standby: false,
            turn: Turn::Now,
            is_leaving: false,
            hold: Some(Vigil::default()),
            reported: None,
            reported_stopped_ack: false,
            ignores_counts: false,
            credit: commons.window.add(slot, !is_persistent),
            lane: Lane::default(),
            cursor: Cursor::new(&found.first_start(&plan, commons.began)),
            end: End::new(&plan, topic),
            probe: Probe::default(),
            gaps: (is_persistent && plan.watches_gaps()).then(Gaps::default),
            scout: None,
            chunks: ChunkTable::default(),
            boundary: Boundary::default(),
            deliveries: Deliveries::default(),
            acks: Acks::default(),
            delays: Delays::default(),
            copy_failure: None,
            rewind: plan.kind.is_ordered().then(Rewind::default),
            by_id: ById::default(),
            lull: Vigil::default(),
            counters: Counters::default(),
            lag: commons.measures_lag.then(Lag::default),
            timer: None,
            plan,
            found,
        }
    }

    pub fn slot(&self) -> Slot {
        self.slot
    }

    pub fn topic(&self) -> &TopicName {
        &self.origin.topic
    }

    /// Whether tokens of this delivery count.
    pub fn owns(&self, delivery: &Delivery) -> bool {
        delivery.slot == self.slot && delivery.ticket.0 >= self.first_ticket.0
    }

    pub fn is_part_of(&self, topic: &TopicName) -> bool {
        topic == self.topic()
            || (topic.partition_index().is_none() && topic.is_same_topic(&self.base))
    }

    pub fn has_role(&self, role: Option<&Role>) -> bool {
        let is_exclusive = self.plan.kind == SubscriptionType::Exclusive;
        self.plan.role.as_ref() == role || (is_exclusive && role == Some(&Role::Alone))
    }

    pub fn is_ordered(&self) -> bool {
        self.plan.kind.is_ordered()
    }

    fn is_key_shared(&self) -> bool {
        self.plan.kind == SubscriptionType::KeyShared
    }

    /// Until its turn it stays attached, and gets no permits.
    pub fn set_turn(&mut self, turn: Turn) {
        self.turn = turn;
    }

    /// Whether it has a part in its consumer's work, or is on its way out.
    #[inline]
    fn is_wanted(&self, commons: &Commons) -> bool {
        commons.is_open() && !self.is_leaving
    }

    pub fn is_retry(&self) -> bool {
        self.found.is_retry
    }

    pub fn is_flowing(&self) -> bool {
        matches!(self.attachment, Attachment::Flowing)
    }

    fn takes_entries(&self) -> bool {
        self.is_flowing() && !self.end.is_passed && self.chunks.halted_until.is_none()
    }

    /// Whether a rewind has to wait, and meanwhile nothing is granted or taken.
    fn awaits_rewind(&self) -> bool {
        matches!(&self.rewind, Some(rewind) if rewind.held_until.is_some())
    }

    /// Two consumers can each be at the end of a partition whose keys, or active role, the other one is waiting
    /// for. So once a consumer may be waiting for others, it serves all its partitions until it has ended. A Shared
    /// broker binds only the chunks of a message to it.
    #[inline]
    fn is_idle_at_end(&self, commons: &Commons) -> bool {
        let is_bound = self.chunks.has_open() || self.boundary.is_inside_message();
        let may_be_awaited = self.plan.kind != SubscriptionType::Shared || is_bound;
        let goes_on = commons.may_wait_for_others && may_be_awaited && !commons.has_ended;
        self.end.is_reached && !goes_on
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.attachment, Attachment::Closing(_))
    }

    pub fn channel(&self) -> Option<Channel> {
        self.link.channel()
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

    /// The name under which its schemas are kept. A topic's partitions migrate one by one, and each cluster
    /// numbers the versions in its own way, so only those that have stayed share theirs.
    fn schema_owner(&self) -> &TopicName {
        self.link.cluster().map_or(&self.base, |_| self.topic())
    }

    fn escalate(&self, commons: &mut Commons, escalation: Escalation) {
        commons.escalations.push_back((self.slot, escalation));
    }

    fn notice(&self, cx: &mut Context, about: impl FnOnce(TopicName) -> Notice) {
        cx.events.notice(self.consumer, about(self.topic().clone()));
    }

    fn warn(&self, cx: &mut Context, cause: Error) {
        cx.events.warn(self.consumer, cause);
    }
}
