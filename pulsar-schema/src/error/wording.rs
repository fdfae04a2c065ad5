//! What serde and `serde_json` say of a value, without the value.
//!
//! Both give only text. What a type expects is at its end, so that is the one part that is kept.

/// How `serde::de::Unexpected` and `serde_json` begin to describe a value.
const KINDS: [&str; 11] = [
    "boolean",
    "integer",
    "floating point",
    "number",
    "character",
    "string",
    "byte array",
    "null",
    "unit value",
    "sequence",
    "map",
];

/// These go on with a count or with the type's own names.
const HARMLESS: [&str; 4] = [
    "invalid length ",
    "duplicate field `",
    "data did not match any variant of untagged enum ",
    "no variant of enum ",
];

pub(super) fn without_data(said: &str) -> String {
    if HARMLESS.iter().any(|beginning| said.starts_with(beginning)) {
        return said.to_owned();
    }
    let expected = match said.rsplit_once(", expected ") {
        Some((_, expected)) if !expected.contains("`, there are no ") => {
            format!(", expected {expected}")
        }
        _ => String::new(),
    };
    for fault in ["invalid type: ", "invalid value: "] {
        if let Some(found) = said.strip_prefix(fault) {
            let kind = KINDS
                .into_iter()
                .find(|kind| found.starts_with(kind))
                .unwrap_or("something else");
            return format!("{fault}{kind}{expected}");
        }
    }
    match ["unknown variant", "unknown field"]
        .into_iter()
        .find(|fault| said.starts_with(fault))
    {
        Some(fault) => format!("{fault}{expected}"),
        None => "the type refuses this value".to_owned(),
    }
}
