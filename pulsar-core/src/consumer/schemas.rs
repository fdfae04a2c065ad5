//! Fetches the schemas that messages were written with, once for each topic and version.

use std::collections::BTreeMap;
use std::sync::Arc;

use pulsar_proto::wire::{self, Command};
use pulsar_proto::{SchemaInfo, TopicName};

use crate::ids::RequestId;
use crate::net::{Link, Net, Owner};
use crate::{Error, ErrorCode, Time};

/// Past either, all are forgotten and fetched again as needed.
const MAX_SCHEMAS: usize = 10_000;
const MAX_BYTES: usize = 64 << 20;

#[derive(Debug)]
enum Fetch {
    Asking(RequestId),
    Resting,
    /// `None` if the broker has no such version.
    Known(Option<Arc<SchemaInfo>>),
}

#[derive(Debug)]
pub(super) struct Schemas {
    pub next_retry: Option<Time>,
    owner: Owner,
    /// By [`Partition::schema_owner`](super::partition::Partition::schema_owner), then by version.
    topics: BTreeMap<TopicName, BTreeMap<Vec<u8>, Fetch>>,
    count: usize,
    /// Fetched since all were last forgotten.
    bytes: usize,
    failures: u32,
}

impl Schemas {
    pub fn new(owner: Owner) -> Self {
        Self {
            next_retry: None,
            owner,
            topics: BTreeMap::new(),
            count: 0,
            bytes: 0,
            failures: 0,
        }
    }

    /// `None` until the broker has answered.
    pub fn get(
        &mut self,
        net: &mut Net,
        link: &Link,
        topic: &TopicName,
        version: &[u8],
    ) -> Option<Option<Arc<SchemaInfo>>> {
        match self
            .topics
            .get(topic)
            .and_then(|versions| versions.get(version))
        {
            Some(Fetch::Known(schema)) => return Some(schema.clone()),
            Some(_) => return None,
            None => {}
        }
        let question = |request_id| wire::GetSchema {
            request_id,
            topic: topic.to_string(),
            schema_version: Some(version.to_vec()),
        };
        let request = match link.channel() {
            Some(channel) => net.request(self.owner, channel.connection, question),
            None => net.ask_cluster(self.owner, link.cluster(), question),
        };
        self.insert(topic, version, Fetch::Asking(request));
        None
    }

    /// What to report of a version that cannot be asked for, unless it has been reported.
    pub fn note_unusable(&mut self, topic: &TopicName, version: &[u8]) -> Option<Error> {
        if self
            .topics
            .get(topic)
            .is_some_and(|versions| versions.contains_key(version))
        {
            return None;
        }
        self.insert(topic, version, Fetch::Known(None));
        let message = format!(
            "messages of {topic} have a schema version of {} bytes, which names no schema, so they come without one",
            version.len()
        );
        Some(Error::new(ErrorCode::MalformedEntry, message))
    }

    fn insert(&mut self, topic: &TopicName, version: &[u8], fetch: Fetch) {
        if self.count >= MAX_SCHEMAS || self.bytes >= MAX_BYTES {
            self.bytes = 0;
            self.keep(|fetch| !matches!(fetch, Fetch::Known(_)));
        }
        self.topics
            .entry(topic.clone())
            .or_default()
            .insert(version.to_vec(), fetch);
        self.count += 1;
    }

    /// An error is worth reporting. After one that a retry will not mend, messages go without their schema.
    pub fn handle_reply(
        &mut self,
        net: &mut Net,
        request: RequestId,
        reply: Result<Command, Error>,
    ) -> Result<(), Error> {
        let mut fetches = self
            .topics
            .iter_mut()
            .flat_map(|(topic, versions)| versions.values_mut().map(move |f| (topic, f)));
        let Some((topic, fetch)) =
            fetches.rfind(|(_, fetch)| matches!(fetch, Fetch::Asking(id) if *id == request))
        else {
            return Ok(());
        };
        let cause = match reply {
            Ok(Command::GetSchemaResponse(reply)) => {
                self.bytes += prost::Message::encoded_len(&reply);
                *fetch = Fetch::Known(reply.schema.map(SchemaInfo::from_wire).map(Arc::new));
                self.failures = 0;
                return Ok(());
            }
            Ok(other) => Error::unexpected(&other),
            Err(cause) => cause,
        };
        *fetch = if cause.is_retryable() {
            Fetch::Resting
        } else {
            Fetch::Known(None)
        };
        if cause.is_retryable() && self.next_retry.is_none() {
            self.next_retry = Some(net.retry_time(&mut self.failures));
        }
        Err(cause.context(format_args!("cannot fetch a schema of {topic}")))
    }

    /// Lets the next [`get`](Self::get) ask again for what failed.
    pub fn handle_retry_time(&mut self) {
        self.next_retry = None;
        self.keep(|fetch| !matches!(fetch, Fetch::Resting));
    }

    /// A topic that is made again, or on another cluster, numbers its versions afresh. An answer that is on its
    /// way is passed over too.
    pub fn forget(&mut self, topic: &TopicName) {
        if let Some(versions) = self.topics.remove(topic) {
            self.count -= versions.len();
        }
    }

    fn keep(&mut self, keep: impl Fn(&Fetch) -> bool) {
        self.topics
            .values_mut()
            .for_each(|versions| versions.retain(|_, fetch| keep(fetch)));
        self.topics.retain(|_, versions| !versions.is_empty());
        self.count = self.topics.values().map(BTreeMap::len).sum();
    }
}
