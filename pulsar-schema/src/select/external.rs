//! Schemas that live in a registry outside Pulsar.

use std::fmt::{self, Display};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use pulsar_proto::SchemaInfo;

use crate::error::{Error, ErrorKind, Result};
use crate::format::key_value;

const VALUE_MARKER: u8 = 0xFF;
const KEY_VALUE_MARKER: u8 = 0xFE;

type Hook = dyn Fn(&[u8]) -> Result<SchemaInfo, String> + Send + Sync;

/// The application's hook, if it gave one.
#[derive(Clone, Default)]
pub(crate) struct Resolver(Option<Arc<Hook>>);

impl Resolver {
    pub(crate) fn new<E: Display>(
        hook: impl Fn(&[u8]) -> Result<SchemaInfo, E> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(move |id| {
            hook(id).map_err(|error| error.to_string())
        })))
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn resolve(&self, id: &[u8]) -> Result<SchemaInfo> {
        let fail = |kind, cause: &str| {
            let id = BASE64_STANDARD.encode(id);
            Error::new(
                kind,
                format_args!("cannot get the external schema with base64 id {id}: {cause}"),
            )
        };
        let hook = self
            .0
            .as_ref()
            .ok_or_else(|| fail(ErrorKind::MissingSchema, "no registry is set up"))?;
        hook(id).map_err(|cause| fail(ErrorKind::External, &cause))
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver")
            .field("is_set", &self.is_set())
            .finish()
    }
}

/// The external ids of one message.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ids<'a> {
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a> Ids<'a> {
    pub(crate) fn parse(schema_id: Option<&'a [u8]>) -> Result<Self> {
        let [key, value] = match schema_id {
            Some([KEY_VALUE_MARKER, pair @ ..]) => key_value::split(pair).map_err(|error| {
                Error::malformed(format_args!("in the external schema id: {error}"))
            })?,
            Some([VALUE_MARKER, id @ ..]) => [None, Some(id)],
            id => [None, id],
        }
        .map(|id| id.filter(|id| !id.is_empty()));
        Ok(Self { key, value })
    }
}
