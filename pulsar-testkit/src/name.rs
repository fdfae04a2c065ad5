//! Topic names.

/// The full form of a topic name, if it is valid.
pub(crate) fn parse(name: &str) -> Option<String> {
    let full = match name.matches('/').count() {
        0 => format!("persistent://public/default/{name}"),
        _ if name.contains("://") => name.to_owned(),
        2 => format!("persistent://{name}"),
        _ => return None,
    };
    let (scheme, path) = full.split_once("://")?;
    let valid = matches!(scheme, "persistent" | "non-persistent")
        && path.split('/').count() >= 3
        && path.split('/').all(|segment| !segment.is_empty());
    valid.then_some(full)
}

/// The full form of a name that a test gave.
pub(crate) fn full(name: &str) -> String {
    parse(name).unwrap_or_else(|| panic!("{name:?} is not a topic name"))
}

pub(crate) fn partition(topic: &str, index: u32) -> String {
    format!("{topic}-partition-{index}")
}

/// The name without its partition suffix, and the index in that suffix.
pub(crate) fn split_partition(topic: &str) -> (&str, Option<u32>) {
    let split = topic
        .rsplit_once("-partition-")
        .and_then(|(base, index)| Some((base, index.parse().ok()?)));
    split.map_or((topic, None), |(base, index)| (base, Some(index)))
}

pub(crate) fn without_scheme(name: &str) -> &str {
    name.split_once("://").map_or(name, |(_, path)| path)
}

pub(crate) fn is_persistent(topic: &str) -> bool {
    topic.starts_with("persistent://")
}

pub(crate) fn is_in_namespace(topic: &str, namespace: &str) -> bool {
    without_scheme(topic)
        .strip_prefix(namespace)
        .is_some_and(|rest| rest.starts_with('/'))
}
