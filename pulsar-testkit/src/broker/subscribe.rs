//! Consumers arriving and leaving, which a seek also makes them do.

use super::{Outcome, Refusal, success};
use crate::connection::Attachment;
use crate::store::{ConsumerKey, Cursor, Log, Outlet, Subscription};
use crate::wire::{
    CloseConsumer, InitialPosition, SchemaType, Seek, ServerError, SubType, Subscribe, Unsubscribe,
};
use crate::{Cluster, ConnectionId, EntryId, name};

fn first_position(request: &Subscribe, log: &Log, wall_millis: u64) -> usize {
    let initial = if request.initial_position() == InitialPosition::Earliest {
        0
    } else {
        log.end()
    };
    let start = request.start_message_id.as_ref().map(EntryId::from);
    let rollback_millis = request
        .start_message_rollback_duration_sec()
        .saturating_mul(1000);
    match start {
        _ if !log.persistent => log.end(),
        _ if rollback_millis > 0 => {
            log.position_at_time(wall_millis.saturating_sub(rollback_millis))
        }
        // The broker steps back by one entry, and ignores an id that is then still past the last.
        Some(id)
            if !request.durable()
                && (EntryId {
                    entry: id.entry.max(0) - 1,
                    ..id
                }) <= log.mark_before(log.end()) =>
        {
            log.position_from(id)
        }
        _ => initial,
    }
}

impl Cluster {
    pub(super) fn on_subscribe(&mut self, id: ConnectionId, request: &Subscribe) -> Outcome {
        if self
            .connection(id)
            .consumers
            .contains_key(&request.consumer_id)
        {
            return success(request.request_id);
        }
        let not_allowed = |cause| Err(Refusal::new(ServerError::NotAllowedError, cause));
        let name = self.served_topic(id, &request.topic, request.force_topic_creation())?;
        let single_active = matches!(request.sub_type(), SubType::Exclusive | SubType::Failover);
        if request.read_compacted() && !(single_active && name::is_persistent(&name)) {
            return not_allowed(
                "compacted reads need a persistent topic and an Exclusive or Failover subscription",
            );
        }
        if let Some(schema) = &request.schema {
            self.register_for_consumer(&name, schema)?;
        }
        self.drop_dead_holder(&name, &request.subscription);
        let (topics, mut outlet) = self.topics_and_outlet();
        let topic = topics.get_mut(&name).expect("it is served");
        let durable = request.durable() && topic.log.persistent;
        match topic.subscriptions.get(&request.subscription) {
            Some(existing) if existing.durable != durable => {
                return not_allowed("the subscription's durability differs");
            }
            None if durable && !outlet.config.auto_create_subscriptions => {
                return Err(Refusal::new(
                    ServerError::SubscriptionNotFound,
                    "the subscription does not exist",
                ));
            }
            _ => {}
        }
        let create = || {
            Subscription::new(
                durable,
                Cursor::at(first_position(request, &topic.log, outlet.wall_millis)),
            )
        };
        let subscription = topic
            .subscriptions
            .entry(request.subscription.clone())
            .or_insert_with(create);
        subscription.add((id, request.consumer_id), request, &topic.log, &mut outlet)?;
        subscription.dispatch(&topic.log, &mut outlet);
        let connection = self.connection(id);
        let confirmed_at = connection.written() + 1;
        let takes_any_schema = request
            .schema
            .as_ref()
            .is_some_and(|schema| schema.kind() == SchemaType::AutoConsume);
        let attachment = Attachment {
            topic: name,
            subscription: request.subscription.clone(),
            confirmed_at,
            takes_any_schema,
        };
        connection.consumers.insert(request.consumer_id, attachment);
        success(request.request_id)
    }

    /// Before it calls an Exclusive subscription busy, a broker makes sure that the holder still answers.
    fn drop_dead_holder(&mut self, topic: &str, subscription: &str) {
        let held = self.topics[topic]
            .subscriptions
            .get(subscription)
            .filter(|s| s.kind == SubType::Exclusive);
        if let Some((id, _)) = held
            .and_then(|s| s.active)
            .filter(|(id, _)| self.connections[id].silent)
        {
            self.hang_up(id);
        }
    }

    pub(super) fn on_unsubscribe(&mut self, id: ConnectionId, request: &Unsubscribe) -> Outcome {
        let key = (id, request.consumer_id);
        if self.with_subscription(key, |subscription, _, _| subscription.consumers.len())? > 1
            && !request.force()
        {
            return Err(Refusal::new(
                ServerError::MetadataError,
                "other consumers are connected",
            ));
        }
        let Attachment {
            topic,
            subscription,
            ..
        } = self.attachment(key)?.clone();
        self.connection(id).consumers.remove(&request.consumer_id);
        self.evict(&topic, &subscription, None);
        self.topic_mut(&topic).subscriptions.remove(&subscription);
        success(request.request_id)
    }

    pub(super) fn on_seek(&mut self, id: ConnectionId, request: &Seek) -> Outcome {
        let Attachment {
            topic,
            subscription,
            ..
        } = self.attachment((id, request.consumer_id))?.clone();
        let log = &self.topics[&topic].log;
        let cursor = match (&request.message_id, request.message_publish_time) {
            _ if !log.persistent => return success(request.request_id),
            (Some(target), _) => {
                let mut cursor = Cursor::at(log.position_from(target.into()));
                if self.config.batch_index_acks && log.position(target.into()).is_some() {
                    cursor.ack_leading_members(cursor.floor, &target.ack_set);
                }
                cursor
            }
            (None, Some(millis)) => Cursor::at(log.position_at_time(millis)),
            (None, None) => {
                return Err(Refusal::new(
                    ServerError::MetadataError,
                    "a seek needs an id or a time",
                ));
            }
        };
        // Even a non-durable cursor outlives this eviction, and overrides the start id of the next consumer.
        self.evict(&topic, &subscription, None);
        let subscription = self
            .topic_mut(&topic)
            .subscriptions
            .get_mut(&subscription)
            .expect("it had a consumer");
        subscription.cursor = cursor;
        subscription.restart();
        success(request.request_id)
    }

    pub(super) fn attachment(
        &self,
        (id, consumer_id): ConsumerKey,
    ) -> Result<&Attachment, Refusal> {
        let attachment = self
            .connections
            .get(&id)
            .and_then(|connection| connection.consumers.get(&consumer_id));
        attachment.ok_or_else(|| Refusal::new(ServerError::MetadataError, "Consumer not found"))
    }

    /// Acts on a consumer's subscription, then dispatches what that made possible.
    pub(super) fn with_subscription<T>(
        &mut self,
        key: ConsumerKey,
        act: impl FnOnce(&mut Subscription, &Log, &mut Outlet) -> T,
    ) -> Result<T, Refusal> {
        let Attachment {
            topic,
            subscription,
            ..
        } = self.attachment(key)?.clone();
        let (topics, mut outlet) = self.topics_and_outlet();
        let topic = topics
            .get_mut(&topic)
            .expect("a topic outlives its consumers");
        let subscription = topic
            .subscriptions
            .get_mut(&subscription)
            .expect("so does a subscription");
        let result = act(subscription, &topic.log, &mut outlet);
        subscription.dispatch(&topic.log, &mut outlet);
        Ok(result)
    }

    /// Removes a consumer without telling it.
    pub(crate) fn detach(&mut self, key: ConsumerKey) {
        let orphaned = self.with_subscription(key, |subscription, log, outlet| {
            subscription.remove(key, log, outlet);
            !subscription.durable && subscription.consumers.is_empty()
        });
        if let (Some(attachment), Ok(true)) =
            (self.connection(key.0).consumers.remove(&key.1), orphaned)
        {
            self.topic_mut(&attachment.topic)
                .subscriptions
                .remove(&attachment.subscription);
        }
    }

    /// Closes all consumers of a subscription, perhaps naming the broker that they should go to.
    pub(crate) fn evict(&mut self, topic: &str, subscription: &str, assigned: Option<usize>) {
        let (plain, tls) = assigned.map(|broker| self.urls(broker)).unwrap_or_default();
        let subscription = self
            .topic_mut(topic)
            .subscriptions
            .get_mut(subscription)
            .expect("the caller saw it");
        for (id, consumer_id) in subscription.remove_all() {
            let connection = self.connection(id);
            if connection.consumers.remove(&consumer_id).is_some() {
                connection.send(CloseConsumer {
                    consumer_id,
                    request_id: u64::MAX,
                    assigned_broker_service_url: plain.clone(),
                    assigned_broker_service_url_tls: tls.clone(),
                });
            }
        }
    }
}
