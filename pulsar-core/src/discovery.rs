//! Finds the partitions that a consumer should be attached to.
//!
//! It asks for the partitions of each listed topic, and for the topics of a pattern's namespace, at the
//! start and then on a timer. A watcher's pushes only make that sooner. Discovery never removes a
//! topic: one that was deleted says so itself, when its partition tries to attach again.

use std::collections::BTreeMap;

use pulsar_proto::wire::{self, Command};
use pulsar_proto::{ServiceUrl, TopicName};

use crate::config::Plan;
use crate::ids::RequestId;
use crate::net::{Link, LinkKind, Net, Owner, Signal, Step};
use crate::{Error, ErrorCode, PatternMode, Time};

/// A partition that exists.
#[derive(Debug)]
pub(crate) struct Found {
    pub topic: TopicName,
    /// Whether it appeared after the consumer began, and so is read from its beginning.
    pub is_late: bool,
    /// Whether the first subscribe fails without it.
    pub is_required: bool,
    pub may_create: bool,
    pub is_retry: bool,
    /// Where it was found, if that was a cluster that its topic or namespace has migrated to.
    pub cluster: Option<ServiceUrl>,
}

#[derive(Debug)]
struct Source {
    /// `None` for the pattern.
    topic: Option<TopicName>,
    is_retry: bool,
    resolved: bool,
    /// A topic with no partitions can never get any, so it is not asked about again.
    is_final: bool,
    asking: bool,
    /// Whether something may have changed since it was last asked about.
    stale: bool,
    /// Of the pattern's last list. Given this, the broker does not send the same list again.
    list_hash: Option<String>,
    /// The refusal last reported, so that it is not reported at every round.
    refusal: Option<ErrorCode>,
    cluster: Option<ServiceUrl>,
    /// The cluster to turn to, once the old one has been asked a last time for what it holds.
    next_cluster: Option<ServiceUrl>,
    awaits_new_cluster: bool,
}

#[derive(Debug)]
pub(crate) struct Discovery {
    pub last_error: Option<Error>,
    owner: Owner,
    sources: Vec<Source>,
    requests: BTreeMap<RequestId, usize>,
    watcher: Option<Link>,
    failures: u32,
    next_round: Option<Time>,
    next_retry: Option<Time>,
    follows_changes: bool,
}

impl Discovery {
    pub fn new(owner: Owner, plan: &Plan) -> Self {
        let source = |topic: Option<&TopicName>, is_retry| Source {
            topic: topic.cloned(),
            is_retry,
            resolved: false,
            is_final: false,
            asking: false,
            stale: true,
            list_hash: None,
            refusal: None,
            cluster: None,
            next_cluster: None,
            awaits_new_cluster: false,
        };
        let retry = plan
            .retry_target
            .iter()
            .map(|topic| source(Some(topic), true));
        let listed = plan.listed.iter().map(|topic| source(Some(topic), false));
        let follows_changes = plan.follows_changes();
        let watches = follows_changes
            && plan
                .followed
                .as_ref()
                .is_some_and(|pattern| pattern.mode != PatternMode::NonPersistent);
        Self {
            last_error: None,
            owner,
            sources: listed
                .chain(retry)
                .chain(plan.followed.iter().map(|_| source(None, false)))
                .collect(),
            requests: BTreeMap::new(),
            watcher: watches.then(|| Link::new(owner, LinkKind::Watcher)),
            failures: 0,
            next_round: None,
            next_retry: None,
            follows_changes,
        }
    }

    pub fn is_resolved(&self) -> bool {
        self.sources.iter().all(|source| source.resolved)
    }

    /// How many of the names have been answered for.
    pub fn resolved(&self) -> usize {
        self.sources.iter().filter(|source| source.resolved).count()
    }

    /// Whether a cluster that something has migrated to has yet to say what it holds.
    pub fn awaits_new_cluster(&self) -> bool {
        self.sources.iter().any(|source| source.awaits_new_cluster)
    }

    pub fn may_find_more(&self) -> bool {
        self.follows_changes && self.sources.iter().any(|source| source.topic.is_none())
    }

    pub fn next_deadline(&self) -> Option<Time> {
        crate::time::earliest([self.next_round, self.next_retry])
    }

    /// Asks whatever is due.
    pub fn advance(&mut self, net: &mut Net, plan: &Plan) {
        self.next_retry.take_if(|time| net.now.has_reached(*time));
        if self
            .next_round
            .take_if(|time| net.now.has_reached(*time))
            .is_some()
        {
            self.sources
                .iter_mut()
                .for_each(|source| source.stale |= !source.is_final);
        }
        let may_change = self.follows_changes && self.sources.iter().any(|source| !source.is_final);
        self.next_round = self
            .next_round
            .or(may_change.then(|| net.now + plan.discovery_interval));
        if self.next_retry.is_some() {
            return;
        }
        for (at, source) in self
            .sources
            .iter_mut()
            .enumerate()
            .filter(|(_, source)| source.stale && !source.asking)
        {
            source.stale = false;
            source.asking = true;
            let request = net.ask_cluster(self.owner, source.cluster.as_ref(), |request_id| {
                source.question(plan, request_id)
            });
            self.requests.insert(request, at);
        }
        // A watcher is first sent the whole list, unless it knows that list's hash.
        if let Some((watcher, pattern)) = self.watcher.as_mut().zip(plan.followed.as_ref())
            && let Some(source) = self.sources.last().filter(|source| source.resolved)
        {
            if let Some(cluster) = source
                .cluster
                .as_ref()
                .filter(|own| watcher.cluster() != Some(own))
            {
                watcher.close(net);
                watcher.move_to(cluster.clone());
            }
            watcher.start(net, &pattern.wildcard);
        }
    }

    /// A deleted topic may be made again, perhaps with other partitions.
    pub fn handle_removed(&mut self, net: &mut Net, plan: &Plan, topic: &TopicName) {
        let base = topic.base();
        for source in &mut self.sources {
            match &source.topic {
                Some(own) if own.base() == base => source.is_final = false,
                Some(_) => {}
                // With the topic back, the list would look unchanged.
                None => source.list_hash = None,
            }
        }
        self.advance(net, plan);
    }

    /// New partitions and topics will appear on the new cluster only. A first subscribe waits for those there now.
    pub fn handle_migrated(
        &mut self,
        net: &mut Net,
        plan: &Plan,
        topic: &TopicName,
        cluster: &ServiceUrl,
        is_first: bool,
    ) {
        let base = topic.base();
        for source in &mut self.sources {
            let is_concerned = match &source.topic {
                Some(own) => *own == base || own == topic,
                None => plan
                    .followed
                    .as_ref()
                    .is_some_and(|pattern| pattern.matches(topic)),
            };
            if !is_concerned
                || source.next_cluster.as_ref().or(source.cluster.as_ref()) == Some(cluster)
            {
                continue;
            }
            if source.is_final || !(is_first || self.follows_changes || plan.stop_at_end) {
                source.cluster = Some(cluster.clone());
            } else {
                source.next_cluster = Some(cluster.clone());
                source.awaits_new_cluster = true;
                source.stale = true;
                source.resolved &= !is_first;
            }
        }
        self.advance(net, plan);
    }

    pub fn stop(&mut self, net: &mut Net) {
        std::mem::take(&mut self.requests)
            .into_keys()
            .for_each(|request| net.cancel(request));
        self.watcher
            .take()
            .and_then(|mut watcher| watcher.close(net));
        self.next_round = None;
        self.next_retry = None;
        self.follows_changes = false;
        self.sources.clear();
    }

    /// An error is one that a retry will not mend.
    pub fn handle(
        &mut self,
        net: &mut Net,
        plan: &Plan,
        signal: Signal,
    ) -> Result<Vec<Found>, Error> {
        let step = match (&mut self.watcher, signal) {
            (Some(watcher), signal) => watcher.handle(net, signal),
            (None, Signal::Reply(request, result)) => Step::Reply(request, result),
            (None, _) => Step::Nothing,
        };
        let found = match step {
            Step::Reply(request, result) => self.handle_reply(net, plan, request, result),
            step => Ok(self.handle_watcher(net, plan, step)),
        };
        self.advance(net, plan);
        found
    }

    fn handle_reply(
        &mut self,
        net: &mut Net,
        plan: &Plan,
        request: RequestId,
        reply: Result<Command, Error>,
    ) -> Result<Vec<Found>, Error> {
        let Some(source) = self
            .requests
            .remove(&request)
            .and_then(|at| self.sources.get_mut(at))
        else {
            return Ok(Vec::new());
        };
        source.asking = false;
        let answer = reply.and_then(|reply| source.read_answer(plan, reply));
        if source.next_cluster.is_some() {
            // While it is stale, this answers a question from before the migration.
            if !source.stale {
                source.cluster = source.next_cluster.take();
                source.list_hash = None;
                source.stale = true;
            }
            return Ok(answer.unwrap_or_default());
        }
        source.awaits_new_cluster &= answer.as_ref().is_err_and(Error::is_retryable);
        match answer {
            Ok(found) => {
                source.resolved = true;
                source.refusal = None;
                self.failures = 0;
                return Ok(found);
            }
            Err(cause) if cause.is_retryable() => {
                source.stale = true;
                self.last_error = Some(cause);
                self.retry_later(net);
            }
            // The partitions of a deleted topic report that themselves.
            Err(cause) if source.resolved && cause.code() == ErrorCode::TopicNotFound => {}
            Err(cause) if source.resolved => {
                if source.refusal.replace(cause.code()) != Some(cause.code()) {
                    return Err(match &source.topic {
                        Some(topic) => {
                            cause.context(format_args!("cannot look for new partitions of {topic}"))
                        }
                        None => {
                            cause.context("cannot look for new topics in the pattern's namespace")
                        }
                    });
                }
            }
            Err(cause) => {
                return Err(match &source.topic {
                    Some(topic) => cause.context(format_args!("cannot subscribe to {topic}")),
                    None => cause.context("cannot list the pattern's namespace"),
                });
            }
        }
        Ok(Vec::new())
    }

    fn handle_watcher(&mut self, net: &mut Net, plan: &Plan, step: Step) -> Vec<Found> {
        let Some((watcher, pattern)) = self.watcher.as_mut().zip(plan.followed.as_ref()) else {
            return Vec::new();
        };
        let Some(source) = self.sources.last_mut() else {
            return Vec::new();
        };
        match step {
            Step::Located(connection) if net.abilities(connection).topic_watchers => {
                watcher.open(net, connection, |request_id, watcher_id| {
                    wire::WatchTopicList {
                        request_id,
                        watcher_id,
                        namespace: pattern.wildcard.namespace().into(),
                        topics_pattern: pattern.sieve.clone(),
                        topics_hash: source.list_hash.clone(),
                    }
                });
            }
            // Nothing was pushed for what appeared while there was no watcher.
            Step::Opened(..) => source.stale = true,
            Step::Pushed(Command::WatchTopicUpdate(update)) if source.resolved => {
                return source.matching(plan, &update.new_topics);
            }
            Step::Pushed(_) => source.stale = true,
            Step::Down(cause) if cause.is_retryable() => self.retry_later(net),
            Step::Located(_) | Step::Down(_) => {
                watcher.close(net);
                self.watcher = None;
            }
            _ => {}
        }
        Vec::new()
    }

    fn retry_later(&mut self, net: &mut Net) {
        if self.next_retry.is_none() {
            let mut failures = self
                .failures
                .max(self.watcher.as_ref().map_or(0, Link::failures));
            self.next_retry = Some(net.retry_time(&mut failures));
            self.failures = failures;
            self.watcher
                .iter_mut()
                .filter(|watcher| watcher.is_down())
                .for_each(|watcher| _ = watcher.retry_time(net));
        }
    }
}

impl Source {
    fn may_create(&self, plan: &Plan) -> bool {
        !self.resolved && (plan.create_topics || self.is_retry)
    }

    fn question(&self, plan: &Plan, request_id: u64) -> Command {
        let Some(topic) = &self.topic else {
            let pattern = plan.followed.as_ref();
            let mode = match pattern.map(|pattern| pattern.mode) {
                Some(PatternMode::NonPersistent) => wire::TopicsMode::NonPersistent,
                Some(PatternMode::All) => wire::TopicsMode::All,
                _ => wire::TopicsMode::Persistent,
            };
            let namespace = pattern
                .map(|pattern| pattern.wildcard.namespace().into())
                .unwrap_or_default();
            return Command::from(wire::GetTopics {
                request_id,
                namespace,
                mode: Some(mode.into()),
                topics_pattern: pattern.map(|pattern| pattern.sieve.clone()),
                topics_hash: self.list_hash.clone(),
                properties: Vec::new(),
            });
        };
        let metadata_auto_creation_enabled = Some(self.may_create(plan));
        wire::PartitionMetadata {
            topic: topic.to_string(),
            request_id,
            metadata_auto_creation_enabled,
        }
        .into()
    }

    fn read_answer(&mut self, plan: &Plan, reply: Command) -> Result<Vec<Found>, Error> {
        let (topic, count) = match (&self.topic, reply) {
            (None, Command::GetTopicsResponse(reply)) => {
                if reply.changed() {
                    self.list_hash = reply.topics_hash;
                }
                return Ok(self.matching(plan, &reply.topics));
            }
            (Some(topic), Command::PartitionMetadataResponse(reply)) => (topic, reply.partitions()),
            (_, reply) => return Err(Error::unexpected(&reply)),
        };
        if count as usize > plan.max_partitions {
            let message = format!(
                "it has {count} partitions, over the limit of {} (max_partitions)",
                plan.max_partitions
            );
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        self.is_final = count == 0 || topic.partition_index().is_some();
        let topics = if self.is_final {
            vec![topic.clone()]
        } else {
            (0..count).map(|at| topic.partition(at)).collect()
        };
        if !self.is_retry && !self.resolved {
            plan.check_ids(&topics)?;
        }
        // The partitions of a topic that exists may themselves be made only on first use.
        let may_create = self.may_create(plan) || !self.is_final;
        Ok(topics
            .into_iter()
            .map(|topic| Found {
                topic,
                is_late: self.resolved,
                is_required: !self.resolved,
                may_create,
                is_retry: self.is_retry,
                cluster: self.cluster.clone(),
            })
            .collect())
    }

    fn matching(&self, plan: &Plan, names: &[String]) -> Vec<Found> {
        let is_wanted = |topic: &TopicName| {
            plan.followed
                .as_ref()
                .is_some_and(|pattern| pattern.matches(topic))
                && !plan.is_own_dead_letter_topic(topic)
                && plan.retry_target != Some(topic.base())
        };
        let topics = names
            .iter()
            .filter_map(|name| name.parse().ok())
            .filter(is_wanted);
        topics
            .map(|topic| Found {
                topic,
                is_late: self.resolved,
                is_required: false,
                may_create: false,
                is_retry: false,
                cluster: self.cluster.clone(),
            })
            .collect()
    }
}
