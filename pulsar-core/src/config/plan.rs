//! A subscription whose settings have been checked.

use std::ops::Deref;

use pulsar_proto::{MessageId, TopicName};

use super::{Start, Subscription, SubscriptionType, Until};
use crate::pattern::Pattern;
use crate::{Error, ErrorCode};

#[derive(Debug)]
pub(crate) struct Plan {
    settings: Subscription,
    pub listed: Vec<TopicName>,
    pub followed: Option<Pattern>,
    pub retry_target: Option<TopicName>,
    dead_letter_target: Option<TopicName>,
}

impl Deref for Plan {
    type Target = Subscription;

    fn deref(&self) -> &Subscription {
        &self.settings
    }
}

impl Plan {
    pub fn new(mut settings: Subscription) -> Result<Self, Error> {
        settings.retry |= settings.retry_topic.is_some();
        // A forwarded copy is published under the schema of its original.
        settings.fetch_schemas |=
            settings.schema.is_some() || settings.dead_letter.is_some() || settings.retry;
        settings.durable &= !settings.is_reader;
        let mut listed = Vec::new();
        for list in &settings.topics {
            listed.extend(TopicName::parse_list(list)?);
        }
        let parse = |name: &String| name.parse::<TopicName>();
        let beside_first = |suffix| listed.first().map(|first| sibling(first, &settings.name, suffix));
        let retry_target = settings.retry_topic.as_ref().map(parse).transpose()?;
        let dead_letter_target = settings.dead_letter.as_ref().and_then(|policy| policy.topic.as_ref());
        let dead_letter_target = dead_letter_target.map(parse).transpose()?;
        let plan = Self {
            followed: settings
                .pattern
                .as_ref()
                .map(|text| Pattern::new(text, settings.pattern_mode))
                .transpose()?,
            retry_target: retry_target.or_else(|| beside_first("RETRY").filter(|_| settings.retry)),
            dead_letter_target: dead_letter_target.or_else(|| beside_first("DLQ").filter(|_| settings.retry)),
            listed,
            settings,
        };
        plan.fault().map_or(Ok(plan), |fault| Err(Error::new(ErrorCode::InvalidConfig, fault)))
    }

    /// The id that confines the consumer to one partition.
    pub fn confining_id(&self) -> Option<&MessageId> {
        self.start.id().or(self.until_id())
    }

    pub fn until_id(&self) -> Option<&MessageId> {
        match &self.until {
            Some(Until::Id(id)) => Some(id),
            _ => None,
        }
    }

    pub fn max_deliveries(&self) -> Option<u32> {
        self.dead_letter.as_ref().map(|policy| policy.max_deliveries)
    }

    pub fn dead_letter_topic(&self, source: &TopicName) -> TopicName {
        self.dead_letter_target.clone().unwrap_or_else(|| sibling(source, &self.name, "DLQ"))
    }

    /// A pattern that followed these would feed dead letters back to the consumer that gave up on them.
    pub fn is_own_dead_letter_topic(&self, topic: &TopicName) -> bool {
        let base = topic.base();
        self.dead_letter.is_some()
            && match &self.dead_letter_target {
                Some(target) => base == *target,
                None => base.as_str().ends_with(&format!("-{}-DLQ", self.name)),
            }
    }

    fn fault(&self) -> Option<&'static str> {
        let non_persistent = self.listed.iter().any(|topic| !topic.is_persistent());
        let starts_inside = !matches!(self.start, Start::Earliest | Start::Latest);
        let key_shared = self.kind == SubscriptionType::KeyShared;
        let mut ranges = self.hash_ranges.clone();
        ranges.sort_by_key(|range| *range.start());
        let partitions_differ =
            self.start.id().zip(self.until_id()).is_some_and(|(a, b)| a.partition() != b.partition());
        [
            (self.listed.is_empty() && self.followed.is_none(), "give a topic or a pattern"),
            (self.name.trim().is_empty(), "the subscription's name is empty"),
            (self.is_reader && self.kind != SubscriptionType::Exclusive, "a reader is always Exclusive"),
            (
                self.is_reader && (self.dead_letter.is_some() || self.retry || self.ack_timeout.is_some()),
                "a reader has no acks, so it takes no ack timeout, retry topic or dead-letter topic",
            ),
            (
                self.durable && starts_inside,
                "a durable subscription starts at earliest or latest; seek to an id or a time afterwards",
            ),
            (starts_inside && non_persistent, "a non-persistent topic has no history to start in"),
            (self.until.is_some() && !self.is_reader, "only a reader can stop at an id or a time"),
            (
                self.confining_id().is_some() && (self.listed.len() != 1 || self.followed.is_some()),
                "a message id belongs to one topic, so give exactly one",
            ),
            (partitions_differ, "the first and last message ids belong to different partitions"),
            (
                self.compacted && (!self.kind.is_ordered() || non_persistent),
                "compacted reads need a persistent topic and an Exclusive or Failover subscription",
            ),
            (!ranges.is_empty() && !key_shared && !self.is_reader, "hash ranges need Key_Shared or a reader"),
            (self.out_of_order && !key_shared, "out-of-order delivery is a setting of Key_Shared"),
            (ranges.iter().any(|range| range.is_empty()), "a hash range ends before it starts"),
            (ranges.windows(2).any(|pair| pair[0].end() >= pair[1].start()), "two hash ranges overlap"),
            (self.queue_size == Some(0), "the queue size must be at least 1"),
            (self.max_pending_chunked == 0, "the limit on pending chunked messages must be at least 1"),
            (self.max_deliveries() == Some(0), "the number of deliveries must be at least 1"),
            (self.ack_timeout.is_some_and(|timeout| timeout.is_zero()), "the ack timeout must be above zero"),
            (self.retry && self.retry_target.is_none(), "with a pattern, the retry topic must be named"),
            (
                self.dead_letter_target.as_ref().is_some_and(|target| self.listed.contains(target)),
                "the dead-letter topic is one of the topics consumed",
            ),
        ]
        .into_iter()
        .find_map(|(holds, fault)| holds.then_some(fault))
    }
}

fn sibling(topic: &TopicName, subscription: &str, suffix: &str) -> TopicName {
    topic.base().with_suffix(&format!("-{subscription}-{suffix}"))
}
