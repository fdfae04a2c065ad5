//! Topic patterns.

use pulsar_proto::TopicName;

use crate::{Error, ErrorCode, PatternMode};

/// A literal namespace, and a regular expression for the whole of a name within it. Matching is
/// always done here, since the broker's dialect is Java's.
#[derive(Debug)]
pub(crate) struct Pattern {
    /// Every persistent topic of the namespace, as a watcher asks for them.
    pub wildcard: TopicName,
    pub mode: PatternMode,
    #[cfg(feature = "patterns")]
    regex: regex_lite::Regex,
}

impl Pattern {
    #[cfg(feature = "patterns")]
    pub fn new(text: &str, mode: Option<PatternMode>) -> Result<Self, Error> {
        let refuse = |why: &str| {
            Error::new(ErrorCode::InvalidTopic, format!("{text:?} is not a topic pattern: {why}"))
        };
        let (scheme, path) = text.split_once("://").unwrap_or(("persistent", text));
        let (namespace, local) = match path.match_indices('/').nth(1) {
            Some((at, _)) => (&path[..at], &path[at + 1..]),
            None if path.len() == text.len() => ("public/default", path),
            None => return Err(refuse("write REGEX or TENANT/NAMESPACE/REGEX")),
        };
        let in_namespace = |scheme: &str| {
            let name = format!("{scheme}://{namespace}/.*").parse::<TopicName>();
            name.map_err(|_| refuse("its scheme, tenant and namespace must be literal"))
        };
        let implied = match in_namespace(scheme)?.is_persistent() {
            true => PatternMode::Persistent,
            false => PatternMode::NonPersistent,
        };
        // Compiled alone first, so that `a)|(b` cannot escape the anchors.
        let regex =
            regex_lite::Regex::new(local).and_then(|_| regex_lite::Regex::new(&format!("^(?:{local})$")));
        let regex = regex.map_err(|cause| refuse(&cause.to_string()))?;
        Ok(Self { wildcard: in_namespace("persistent")?, mode: mode.unwrap_or(implied), regex })
    }

    #[cfg(not(feature = "patterns"))]
    pub fn new(_: &str, _: Option<PatternMode>) -> Result<Self, Error> {
        Err(Error::new(ErrorCode::Unsupported, "this build lacks the Cargo feature `patterns`"))
    }

    pub fn matches(&self, topic: &TopicName) -> bool {
        let in_mode = match self.mode {
            PatternMode::Persistent => topic.is_persistent(),
            PatternMode::NonPersistent => !topic.is_persistent(),
            PatternMode::All => true,
        };
        let base = topic.base();
        let is_system =
            base.local_name().starts_with("__") || base.as_str().ends_with("__transaction_pending_ack");
        #[cfg(feature = "patterns")]
        let in_mode = in_mode && self.regex.is_match(base.local_name());
        in_mode && !is_system && base.namespace() == self.wildcard.namespace()
    }
}

#[cfg(all(test, feature = "patterns"))]
mod tests {
    use super::*;

    fn matches(pattern: &str, topic: &str) -> bool {
        Pattern::new(pattern, None).unwrap().matches(&topic.parse().unwrap())
    }

    #[test]
    fn the_whole_name_must_match_without_its_partition_suffix() {
        assert!(matches("orders-(eu|us)", "orders-eu-partition-3"));
        assert!(matches("a|b", "b"));
        assert!(matches("t/n/.*", "t/n/x"));
        assert!(matches("non-persistent://t/n/.*", "non-persistent://t/n/x"));
        assert!(!matches("orders", "orders-eu"));
        assert!(!matches(".*", "t/n/x"));
        assert!(!matches(".*", "non-persistent://public/default/x"));
        assert!(!matches(".*", "__change_events"));
    }

    #[test]
    fn a_bad_pattern_says_why_in_one_line() {
        for (pattern, why) in
            [("t/.*/x", "must be literal"), ("a(", "without closing"), ("a)|(b", "without matching")]
        {
            let message = Pattern::new(pattern, None).unwrap_err().to_string();
            assert!(message.contains(why) && !message.contains('\n'), "{message}");
        }
    }
}
