//! The schemas that one decoder has compiled.

use std::sync::Arc;

use pulsar_proto::SchemaInfo;

use crate::error::Result;
use crate::select::{Compiled, Settings};

#[derive(Clone, Debug, Default)]
pub(crate) struct Cache {
    /// The most recently used comes first.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    /// Held, so that its address cannot come to mean another schema.
    writer: Option<Arc<SchemaInfo>>,
    schema_id: Option<Box<[u8]>>,
    /// A failure is kept too, or a bad schema would be parsed again for every message.
    compiled: Result<Arc<Compiled>>,
}

impl Cache {
    pub(crate) fn get(
        &mut self,
        settings: &Settings,
        writer: Option<&Arc<SchemaInfo>>,
        schema_id: Option<&[u8]>,
    ) -> Result<Arc<Compiled>> {
        match self.find(writer, schema_id) {
            Some(0) => {}
            Some(index) => self.entries[..=index].rotate_right(1),
            None => {
                let compiled = match settings.compile(writer, schema_id) {
                    Err(error) if error.is_retryable() => return Err(error),
                    compiled => compiled.map(Arc::new),
                };
                let entry = Entry {
                    writer: writer.cloned(),
                    schema_id: schema_id.map(Box::from),
                    compiled,
                };
                self.entries.truncate(settings.limits.cached_schemas - 1);
                self.entries.insert(0, entry);
            }
        }
        self.entries[0].compiled.clone()
    }

    /// Looks by address, then by content: any number of topics with one schema share an entry.
    fn find(&self, writer: Option<&Arc<SchemaInfo>>, schema_id: Option<&[u8]>) -> Option<usize> {
        let search = |same: &dyn Fn(Option<&Arc<SchemaInfo>>) -> bool| {
            self.entries
                .iter()
                .position(|e| e.schema_id.as_deref() == schema_id && same(e.writer.as_ref()))
        };
        search(&|known| known.map(Arc::as_ptr) == writer.map(Arc::as_ptr)).or_else(|| {
            let writer = writer?;
            search(&|known| known.is_some_and(|known| same_but_for_name(known, writer)))
        })
    }
}

fn same_but_for_name(a: &SchemaInfo, b: &SchemaInfo) -> bool {
    a.kind() == b.kind() && a.definition() == b.definition() && a.properties() == b.properties()
}
