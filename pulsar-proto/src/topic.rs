//! Topic names.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{ParseError, Parsed};

const PERSISTENT: &str = "persistent://";
const NON_PERSISTENT: &str = "non-persistent://";
const PARTITION_INFIX: &str = "-partition-";

/// The full name of a topic, or of one of its partitions.
///
/// ```
/// # use pulsar_proto::TopicName;
/// let topic: TopicName = "orders".parse()?;
/// assert_eq!(topic.as_str(), "persistent://public/default/orders");
/// assert_eq!(topic.partition(2).partition_index(), Some(2));
/// # Ok::<(), pulsar_proto::ParseError>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicName {
    full: Arc<str>,
}

impl TopicName {
    /// Parses names separated by commas. Spaces around a name, and empty items, are ignored.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, ParseError> {
        let names = list.split(',').filter(|name| !name.trim().is_empty());
        let topics: Vec<Self> = names.map(str::parse).collect::<Result<_, _>>()?;
        if topics.is_empty() {
            return Err(ParseError::new(list, Parsed::TopicName, "it is empty"));
        }
        Ok(topics)
    }

    /// The full name, such as `persistent://public/default/orders`.
    pub fn as_str(&self) -> &str {
        &self.full
    }

    /// Whether the broker stores this topic's messages.
    pub fn is_persistent(&self) -> bool {
        self.full.starts_with(PERSISTENT)
    }

    /// The name without its scheme, such as `public/default/orders`.
    pub fn path(&self) -> &str {
        &self.full[if self.is_persistent() {
            PERSISTENT
        } else {
            NON_PERSISTENT
        }
        .len()..]
    }

    /// `tenant/namespace`, or `tenant/cluster/namespace` for a name in the legacy form.
    pub fn namespace(&self) -> &str {
        let path = self.path();
        &path[..path.len() - self.local_name().len() - 1]
    }

    /// What follows the namespace, with any partition suffix.
    pub fn local_name(&self) -> &str {
        self.path().splitn(4, '/').last().unwrap_or_default()
    }

    /// The partition's number, if this names a partition.
    pub fn partition_index(&self) -> Option<u32> {
        self.split_partition().map(|(_, index)| index)
    }

    /// The name of one of this topic's partitions.
    #[must_use]
    pub fn partition(&self, index: u32) -> Self {
        self.base()
            .with_suffix(&format!("{PARTITION_INFIX}{index}"))
    }

    /// The name without its partition suffix.
    #[must_use]
    pub fn base(&self) -> Self {
        self.split_partition()
            .map_or_else(|| self.clone(), |(base, _)| Self { full: base.into() })
    }

    #[doc(hidden)]
    pub fn with_suffix(&self, suffix: &str) -> Self {
        Self {
            full: format!("{}{suffix}", self.full).into(),
        }
    }

    #[doc(hidden)]
    pub fn to_persistent(&self) -> Self {
        Self {
            full: format!("{PERSISTENT}{}", self.path()).into(),
        }
    }

    fn split_partition(&self) -> Option<(&str, u32)> {
        let (base, digits) = self.full.rsplit_once(PARTITION_INFIX)?;
        let index = digits
            .parse::<i32>()
            .ok()
            .and_then(|index| u32::try_from(index).ok())?;
        // Brokers do not take `t-partition-01` or `t-partition-+1` for a partition.
        let canonical = digits == "0" || !digits.starts_with(['0', '+', '-']);
        let has_name = self.local_name().len() > PARTITION_INFIX.len() + digits.len();
        (canonical && has_name).then_some((base, index))
    }
}

impl FromStr for TopicName {
    type Err = ParseError;

    /// Takes `name`, `tenant/namespace/name` or a full name.
    fn from_str(input: &str) -> Result<Self, ParseError> {
        let refuse = |reason: String| Err(ParseError::new(input, Parsed::TopicName, reason));
        let text = input.trim();
        if text.is_empty() {
            return refuse("it is empty".into());
        }
        if text.chars().any(char::is_control) {
            return refuse("it holds a control character".into());
        }
        let (scheme, path) = match text.split_once("://") {
            Some((scheme, path)) => match scheme.to_ascii_lowercase().as_str() {
                "persistent" => (PERSISTENT, path.to_owned()),
                "non-persistent" | "nonpersistent" => (NON_PERSISTENT, path.to_owned()),
                _ => return refuse("the scheme must be persistent:// or non-persistent://".into()),
            },
            None => match text.matches('/').count() {
                0 => (PERSISTENT, format!("public/default/{text}")),
                2 => (PERSISTENT, text.to_owned()),
                _ => return refuse("write NAME, TENANT/NAMESPACE/NAME or a full name".into()),
            },
        };
        let segments: Vec<&str> = path.splitn(4, '/').collect();
        if segments.len() < 3 || segments.contains(&"") {
            return refuse(format!("a full name is {scheme}TENANT/NAMESPACE/NAME"));
        }
        let mut namespace = segments[..segments.len() - 1]
            .iter()
            .flat_map(|segment| segment.chars());
        if let Some(bad) = namespace.find(|c| !c.is_ascii_alphanumeric() && !"-_=:.".contains(*c)) {
            return refuse(format!("a tenant or namespace cannot hold {bad:?}"));
        }
        Ok(Self {
            full: format!("{scheme}{path}").into(),
        })
    }
}

impl AsRef<str> for TopicName {
    fn as_ref(&self) -> &str {
        &self.full
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.full)
    }
}

impl fmt::Debug for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.full.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> TopicName {
        text.parse().unwrap()
    }

    #[test]
    fn short_names_expand() {
        assert_eq!(name(" t ").as_str(), "persistent://public/default/t");
        assert_eq!(name("a/b/t").as_str(), "persistent://a/b/t");
        assert_eq!(
            name("nonpersistent://a/b/t").as_str(),
            "non-persistent://a/b/t"
        );
        assert!(!name("non-persistent://a/b/t").is_persistent());
    }

    #[test]
    fn a_legacy_name_has_a_cluster_and_may_hold_slashes() {
        let topic = name("persistent://a/c/b/x/y");
        assert_eq!((topic.namespace(), topic.local_name()), ("a/c/b", "x/y"));
        assert_eq!(
            name("persistent://a/c/b/x/").partition(7).partition_index(),
            Some(7)
        );
        assert_eq!(
            (name("t").namespace(), name("t").local_name()),
            ("public/default", "t")
        );
    }

    #[test]
    fn only_a_canonical_suffix_is_a_partition() {
        assert_eq!(name("t-partition-10").partition_index(), Some(10));
        assert_eq!(name("t-partition-0").base(), name("t"));
        assert_eq!(name("t-partition-1").partition(2), name("t-partition-2"));
        for text in [
            "t-partition-01",
            "t-partition--1",
            "t-partition-x",
            "t-partition-",
            "-partition-1",
        ] {
            assert_eq!(name(text).partition_index(), None, "{text}");
        }
    }

    #[test]
    fn lists_ignore_spaces_and_empty_items() {
        assert_eq!(
            TopicName::parse_list("a, b,").unwrap(),
            [name("a"), name("b")]
        );
        assert!(TopicName::parse_list(" , ").is_err());
    }

    #[test]
    fn a_bad_name_says_what_is_wrong() {
        for (text, reason) in [
            ("a/t", "TENANT/NAMESPACE/NAME"),
            ("http://a/b/t", "scheme"),
            ("persistent://a/t", "a full name is"),
            ("persistent://a//t", "a full name is"),
            ("a b/c/t", "cannot hold ' '"),
            ("a\nb", "control"),
        ] {
            let error = text.parse::<TopicName>().unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
