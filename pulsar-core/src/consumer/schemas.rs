//! Fetches the schemas that messages were written with, once for each topic and version.

use std::collections::BTreeMap;
use std::sync::Arc;

use pulsar_proto::wire::Command;
use pulsar_proto::{SchemaInfo, TopicName};
use smallvec::SmallVec;

use crate::ids::RequestId;
use crate::net::{Link, Net, Reply};
use crate::{Error, ErrorCode, Time};

/// Past either, all are forgotten and fetched again as needed.
const MAX_SCHEMAS: usize = 10_000;
const MAX_BYTES: usize = 64 << 20;

#[derive(Debug)]
enum Fetch {
    Asking(RequestId),
    /// When to ask again.
    Resting(Time),
    /// `None` if the broker has no such version.
    Known(Option<Arc<SchemaInfo>>),
}

#[derive(Debug, Default)]
pub(crate) struct Schemas {
    /// By [`Partition::schema_owner`](super::partition::Partition::schema_owner) and version.
    fetches: BTreeMap<(TopicName, SmallVec<[u8; 8]>), Fetch>,
    /// Fetched since all were last forgotten.
    bytes: usize,
    failures: u32,
}

impl Schemas {
    /// Until the broker has answered, it gives when to call again, or `None` if that is at the answer.
    pub fn get(
        &mut self,
        net: &mut Net,
        link: &Link,
        topic: &TopicName,
        version: &[u8],
    ) -> Result<Option<Arc<SchemaInfo>>, Option<Time>> {
        match self.fetches.get(&(topic.clone(), version.into())) {
            Some(Fetch::Known(schema)) => return Ok(schema.clone()),
            Some(Fetch::Resting(until)) if !net.now.has_reached(*until) => {
                return Err(Some(*until));
            }
            Some(Fetch::Asking(_)) => {}
            Some(Fetch::Resting(_)) | None => {
                let request = link.ask_schema(net, topic, version);
                self.insert(topic, version, Fetch::Asking(request));
            }
        }
        Err(None)
    }

    /// What to report of a version that cannot be asked for, unless it has been reported.
    pub fn note_unusable(&mut self, topic: &TopicName, version: &[u8]) -> Option<Error> {
        if self.fetches.contains_key(&(topic.clone(), version.into())) {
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
        if self.fetches.len() >= MAX_SCHEMAS || self.bytes >= MAX_BYTES {
            self.bytes = 0;
            self.fetches.retain(|_, it| matches!(it, Fetch::Asking(_)));
        }
        self.fetches.insert((topic.clone(), version.into()), fetch);
    }

    /// Returns an error that is worth reporting. After one that a retry will not mend, messages go without their
    /// schema.
    pub fn handle_reply(&mut self, net: &mut Net, id: RequestId, reply: Reply) -> Option<Error> {
        let is_asking = |fetch: &Fetch| matches!(fetch, Fetch::Asking(own) if *own == id);
        let ((topic, _), fetch) = self.fetches.iter_mut().find(|(_, it)| is_asking(it))?;
        let cause = match reply {
            Ok(Command::GetSchemaResponse(reply)) => {
                self.bytes += prost::Message::encoded_len(&reply);
                *fetch = Fetch::Known(reply.schema.map(SchemaInfo::from_wire).map(Arc::new));
                self.failures = 0;
                return None;
            }
            Ok(other) => Error::unexpected(&other),
            Err(cause) => cause,
        };
        *fetch = Fetch::Known(None);
        if cause.is_retryable() {
            *fetch = Fetch::Resting(net.retry_time(&mut self.failures));
        }
        Some(cause.context(format_args!("cannot fetch a schema of {topic}")))
    }

    /// A topic that is made again, or on another cluster, numbers its versions afresh. An answer that is on its
    /// way is passed over too.
    pub fn forget(&mut self, topic: &TopicName) {
        self.fetches.retain(|(owner, _), _| owner != topic);
    }
}
