//! The settings of Java's `ConsumerConfigurationData` that do something here.

use pulsar_core::{
    Backoff, DeadLetter, Error, OnUndecryptable, PatternMode, Start, Subscription, SubscriptionType,
};

use super::{Effect, MICROS, MILLIS, SECONDS, Setting, plain, table};
use crate::settings::value::{NEVER, Value};

pub(super) static SETTINGS: &[Setting] = table! {
    "topicNames": "topics to add, with commas" => Consumer(|it, value| Ok(it.topics(value.list())));
    "topicsPattern": "a regular expression for topics to follow"
        => Consumer(|it, value| Ok(it.pattern(value.text())));
    "regexSubscriptionMode": "PersistentOnly, NonPersistentOnly or AllTopics"
        => Consumer(|it, value| Ok(it.pattern_mode(value.choice(&[
            ("PersistentOnly", PatternMode::Persistent),
            ("NonPersistentOnly", PatternMode::NonPersistent),
            ("AllTopics", PatternMode::All),
        ])?)));
    "patternAutoDiscoveryPeriod": "seconds between looks for new topics (60)" => Consumer(discovery_interval);
    "autoUpdatePartitionsIntervalSeconds": "the same for partitions; the shorter of the two holds for both"
        => Consumer(discovery_interval);
    "subscriptionName": "the subscription's name" => Consumer(|it, value| Ok(it.name(value.text())));
    "subscriptionType": "Exclusive, Shared, Failover or Key_Shared"
        => Consumer(|it, value| Ok(it.subscription_type(value.choice(&[
            ("Exclusive", SubscriptionType::Exclusive),
            ("Shared", SubscriptionType::Shared),
            ("Failover", SubscriptionType::Failover),
            ("Key_Shared", SubscriptionType::KeyShared),
        ])?)));
    "subscriptionMode": "Durable or NonDurable"
        => Consumer(|it, value| Ok(it.durable(value.choice(&[("Durable", true), ("NonDurable", false)])?)));
    "subscriptionInitialPosition": "Latest or Earliest"
        => Consumer(|it, value| Ok(it.start(value.choice(&[
            ("Latest", Start::Latest),
            ("Earliest", Start::Earliest),
        ])?)));
    "subscriptionProperties": "a map that the broker stores with a new subscription" => Consumer(|it, value| {
        Ok(value.fields()?.map.into_iter().fold(it, |it, (name, text)| it.subscription_property(name, text)))
    });
    "properties": "a map that the broker shows with the consumer" => Consumer(|it, value| {
        Ok(value.fields()?.map.into_iter().fold(it, |it, (name, text)| it.metadata(name, text)))
    });
    "consumerName": "the name that the broker shows"
        => Consumer(|it, value| Ok(it.consumer_name(value.text())));
    "priorityLevel": "the broker prefers a lower number (0)"
        => Consumer(|it, value| Ok(it.priority(value.number()?)));
    "readCompacted": "true reads the compacted view" => Consumer(|it, value| Ok(it.compacted(value.flag()?)));
    "replicateSubscriptionState": "whether geo-replication carries the position"
        => Consumer(|it, value| Ok(it.replicated(value.flag()?)));
    "keySharedPolicy": "allowOutOfOrderDelivery, and sticky ranges such as [[0, 32767]]"
        => Consumer(key_shared);
    "startPaused": "true asks for nothing until resumed"
        => Consumer(|it, value| Ok(it.paused(value.flag()?)));
    "receiverQueueSize": "messages fetched ahead, over all partitions (it sizes itself)"
        => Consumer(queue_size);
    "maxTotalReceiverQueueSizeAcrossPartitions": "caps receiverQueueSize" => Consumer(queue_size);
    "autoScaledReceiverQueueSizeEnabled":
        "true sets those two aside; false makes the queue 1000 unless they are set"
        => Consumer(queue_size);
    "acknowledgementsGroupTimeMicros": "how long acks may wait to be sent together (100 ms)"
        => Consumer(|it, value| Ok(it.ack_group_time(value.time(MICROS)?)));
    "maxAcknowledgmentGroupSize": "how many may wait (1000)"
        => Consumer(|it, value| Ok(it.ack_group_size(value.number()?)));
    "batchIndexAckEnabled": "whether the broker hears of partly acknowledged batches (true)"
        => Consumer(|it, value| Ok(it.batch_index_acks(value.flag()?)));
    "negativeAckRedeliveryDelayMicros": "how long a nacked message waits (60 s)"
        => Consumer(|it, value| Ok(it.nack_delay(value.time(MICROS)?)));
    "negativeAckRedeliveryBackoff": "in place of that: minDelayMs, maxDelayMs, multiplier"
        => Consumer(|it, value| Ok(it.nack_backoff(redelivery_backoff(value)?)));
    "ackTimeoutMillis": "fails a message that stays unsettled; 0, the default, is never"
        => Consumer(|it, value| {
            value.time(MILLIS).map(|timeout| if timeout.is_zero() { it } else { it.ack_timeout(timeout) })
        });
    "ackTimeoutRedeliveryBackoff": "the wait after that: minDelayMs, maxDelayMs, multiplier"
        => Consumer(|it, value| Ok(it.ack_timeout_backoff(redelivery_backoff(value)?)));
    "retryEnable": "true allows retry_later; with no deadLetterPolicy, 16 times" => Consumer(|it, value| {
        let (on, policy) = (value.flag()?, DeadLetter::max_deliveries(17));
        Ok(if on { it.retry(true).dead_letter(policy) } else { it.retry(false) })
    });
    "deadLetterPolicy": "maxRedeliverCount, deadLetterTopic, retryLetterTopic, initialSubscriptionName"
        => Consumer(dead_letter);
    "maxPendingChunkedMessage": "how many may be half received (100); 0 is no limit"
        => Consumer(|it, value| Ok(it.max_pending_chunked(value.limit()?)));
    "expireTimeOfIncompleteChunkedMessageMillis": "the wait for a message's next chunk (60000); 0 is for ever"
        => Consumer(|it, value| Ok(it.chunk_expiry(value.period(MILLIS)?)));
    "autoAckOldestChunkedMessageOnQueueFull": "true acknowledges, and so loses, evicted and expired chunks"
        => Consumer(|it, value| Ok(it.ack_evicted_chunks(value.flag()?)));
    "cryptoFailureAction": "FAIL, DISCARD or CONSUME"
        => Consumer(|it, value| Ok(it.on_undecryptable(value.choice(&[
            ("FAIL", OnUndecryptable::Fail),
            ("DISCARD", OnUndecryptable::Discard),
            ("CONSUME", OnUndecryptable::Deliver),
        ])?)));
};

fn discovery_interval(subscription: Subscription, value: Value<'_>) -> Result<Subscription, Error> {
    let topics = value.beside("patternAutoDiscoveryPeriod", |period| {
        period.period(SECONDS)
    })?;
    let partitions = value.beside("autoUpdatePartitionsIntervalSeconds", |period| {
        period.period(SECONDS)
    })?;
    Ok(subscription.discovery_interval(topics.unwrap_or(NEVER).min(partitions.unwrap_or(NEVER))))
}

fn queue_size(subscription: Subscription, value: Value<'_>) -> Result<Subscription, Error> {
    let size = value.beside("receiverQueueSize", Value::number::<u32>)?;
    let cap = value.beside(
        "maxTotalReceiverQueueSizeAcrossPartitions",
        Value::number::<u32>,
    )?;
    if value.beside("autoScaledReceiverQueueSizeEnabled", Value::flag)? == Some(true) {
        return Ok(subscription);
    }
    // Java's 0 fetches one message at a time.
    Ok(subscription.queue_size(size.unwrap_or(1000).min(cap.unwrap_or(u32::MAX)).max(1)))
}

fn redelivery_backoff(value: Value<'_>) -> Result<Backoff, Error> {
    let fields = value
        .fields()?
        .only(&["minDelayMs", "maxDelayMs", "multiplier"])?;
    let delay = |name, usual| {
        fields
            .parsed(name)
            .map(|given| MILLIS(given.unwrap_or(usual)).min(NEVER))
    };
    let backoff = Backoff::doubling(delay("minDelayMs", 10_000)?, delay("maxDelayMs", 600_000)?);
    Ok(backoff.factor(fields.parsed("multiplier")?.unwrap_or(2.0)))
}

fn key_shared(subscription: Subscription, value: Value<'_>) -> Result<Subscription, Error> {
    let fields = value
        .fields()?
        .only(&["keySharedMode", "allowOutOfOrderDelivery", "ranges"])?;
    let ranges = fields.ranges("ranges")?;
    if fields
        .text("keySharedMode")
        .is_some_and(|mode| (plain(mode) == "sticky") == ranges.is_empty())
    {
        return Err(
            value.fault("must have ranges if its keySharedMode is STICKY, and none otherwise")
        );
    }
    let subscription =
        subscription.allow_out_of_order(fields.parsed("allowOutOfOrderDelivery")?.unwrap_or(false));
    Ok(ranges
        .into_iter()
        .fold(subscription, Subscription::hash_range))
}

fn dead_letter(mut subscription: Subscription, value: Value<'_>) -> Result<Subscription, Error> {
    let known = [
        "maxRedeliverCount",
        "deadLetterTopic",
        "retryLetterTopic",
        "initialSubscriptionName",
    ];
    let fields = value.fields()?.only(&known)?;
    let mut policy = DeadLetter::max_deliveries(
        fields
            .required::<u32>("maxRedeliverCount")?
            .saturating_add(1),
    );
    if let Some(topic) = fields.text("deadLetterTopic") {
        policy = policy.topic(topic);
    }
    if let Some(name) = fields.text("initialSubscriptionName") {
        policy = policy.subscription(name);
    }
    if let (Some(topic), Some(true)) = (
        fields.text("retryLetterTopic"),
        value.beside("retryEnable", Value::flag)?,
    ) {
        subscription = subscription.retry_topic(topic);
    }
    Ok(subscription.dead_letter(policy))
}
