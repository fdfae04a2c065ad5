//! Whether values of a schema can have something at a path, as [`Value::lookup`](crate::Value::lookup) reads it.

use std::collections::{BTreeSet, HashSet};

use pulsar_proto::{SchemaInfo, SchemaKind};

use crate::format::avro::schema::{NodeId, Schema, Type};
use crate::format::key_value::{self, NAMES};
use crate::format::primitive::Primitive;
use crate::{Error, Limits};

pub(crate) enum Finding {
    Present,
    /// The schema does not describe the value's parts, or cannot be read.
    Unknown,
    Absent(Error),
}

/// Where the walk along a path ended, and which fields there are instead.
#[derive(Default)]
pub(crate) struct DeadEnd {
    shortest_rest: Option<usize>,
    fields: BTreeSet<String>,
}

impl DeadEnd {
    /// What follows `field` in `path`, if that begins with it.
    pub(crate) fn enter<'p>(&mut self, path: &'p str, field: &str) -> Option<&'p str> {
        if self.shortest_rest.is_none_or(|rest| path.len() < rest) {
            self.shortest_rest = Some(path.len());
            self.fields.clear();
        }
        if self.shortest_rest == Some(path.len()) {
            self.fields.insert(field.into());
        }
        let rest = path
            .strip_prefix(field)
            .filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))?;
        Some(rest.strip_prefix('.').unwrap_or(rest))
    }

    pub(crate) fn into_finding(self) -> Finding {
        let fields = Vec::from_iter(self.fields).join(", ");
        let instead = if fields.is_empty() {
            fields
        } else {
            format!(", only {fields}")
        };
        Finding::Absent(Error::mismatch(format_args!(
            "its schema has no such field{instead}"
        )))
    }
}

/// What follows the index that `path` begins with.
pub(crate) fn after_index(path: &str) -> Option<&str> {
    let (index, rest) = match path.strip_prefix('[') {
        Some(inside) => inside.split_once(']')?,
        None => path.split_at(path.find(['.', '[']).unwrap_or(path.len())),
    };
    index.parse::<usize>().ok()?;
    Some(rest.strip_prefix('.').unwrap_or(rest))
}

/// An Avro value takes the reader's form. Any other keeps the writer's, and only has to fit the reader's.
pub(crate) fn find(
    writer: Option<&SchemaInfo>,
    reader: Option<&SchemaInfo>,
    path: &str,
    limits: &Limits,
) -> Finding {
    let Some(schema) = writer.or(reader) else {
        return Finding::Unknown;
    };
    if schema.kind() == SchemaKind::KeyValue {
        return find_in_pair(schema, reader, path, limits);
    }
    match reader.map(|reader| find_in(reader, path, limits)) {
        Some(Finding::Present) => Finding::Present,
        Some(finding) if schema.kind() == SchemaKind::Avro => finding,
        _ => find_in(schema, path, limits),
    }
}

fn find_in_pair(
    pair: &SchemaInfo,
    reader: Option<&SchemaInfo>,
    path: &str,
    limits: &Limits,
) -> Finding {
    let Ok(writers) = key_value::halves(pair, limits) else {
        return Finding::Unknown;
    };
    let readers = match reader {
        Some(pair) if pair.kind() == SchemaKind::KeyValue => key_value::halves(pair, limits)
            .map(|halves| halves.map(Some))
            .unwrap_or_default(),
        of_value => [None, of_value.cloned()],
    };
    let mut dead_end = DeadEnd::default();
    for (half, name) in NAMES.into_iter().enumerate() {
        match dead_end.enter(path, name) {
            Some("") => return Finding::Present,
            Some(rest) => return find(Some(&writers[half]), readers[half].as_ref(), rest, limits),
            None => {}
        }
    }
    dead_end.into_finding()
}

fn find_in(schema: &SchemaInfo, path: &str, limits: &Limits) -> Finding {
    match schema.kind() {
        SchemaKind::Avro | SchemaKind::Json => {
            let mut graph = Schema::default();
            graph
                .parse(schema.definition(), limits)
                .map_or(Finding::Unknown, |root| walk(&graph, root, path))
        }
        #[cfg(feature = "protobuf")]
        SchemaKind::ProtobufNative => {
            crate::format::protobuf::Descriptor::parse(schema.definition(), limits)
                .map_or(Finding::Unknown, |descriptor| descriptor.find(path))
        }
        #[cfg(feature = "protobuf")]
        SchemaKind::Protobuf => {
            match crate::format::protobuf::Descriptor::of_parsing_info(schema, limits) {
                Some(Ok(descriptor)) => descriptor.find(path),
                _ => Finding::Unknown,
            }
        }
        kind if Primitive::of(kind).is_some() => DeadEnd::default().into_finding(),
        _ => Finding::Unknown,
    }
}

fn walk(schema: &Schema, root: NodeId, path: &str) -> Finding {
    if matches!(schema[root].ty, Type::String | Type::Bytes) {
        // It may hold JSON.
        return Finding::Unknown;
    }
    let mut dead_end = DeadEnd::default();
    let mut to_visit = vec![(root, path)];
    let mut visited = HashSet::new();
    while let Some((id, rest)) = to_visit.pop() {
        let node = &schema[id];
        if rest.is_empty() || node.has_java_class || node.logical.is_some() {
            return Finding::Present;
        }
        if !visited.insert((id, rest.len())) {
            continue;
        }
        match &node.ty {
            // A key may hold dots, so any rest can be one.
            Type::Map(_) | Type::Any => return Finding::Present,
            // Java describes an `Object` so.
            Type::Record(fields) if fields.is_empty() => return Finding::Present,
            Type::Record(fields) => {
                to_visit.extend(
                    fields
                        .iter()
                        .filter_map(|it| Some((it.node, dead_end.enter(rest, &it.name)?))),
                );
            }
            Type::Array(item) => to_visit.extend(after_index(rest).map(|rest| (*item, rest))),
            Type::Union(branches) => to_visit.extend(branches.iter().map(|branch| (*branch, rest))),
            _ => {}
        }
    }
    dead_end.into_finding()
}
