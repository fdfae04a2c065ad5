//! Holds the tables of `docs/limits.md` to the code.

use pulsar_core::{Config, JobPolicy};

use crate::support::*;

const PAGE: &str = include_str!("../../../docs/limits.md");
const ERRORS: &str = include_str!("../../../pulsar-core/src/error/code.rs");

/// The cells of each row of the table under a heading.
fn table(heading: &str) -> Vec<Vec<&'static str>> {
    let lines = PAGE
        .lines()
        .skip_while(|line| *line != heading)
        .skip_while(|line| !line.starts_with('|'));
    let rows = lines.take_while(|line| line.starts_with('|')).skip(2);
    let rows: Vec<_> = rows
        .map(|row| row.trim_matches('|').split('|').map(str::trim).collect())
        .collect();
    assert!(!rows.is_empty(), "{heading}");
    rows
}

#[test]
fn every_error_code_is_listed_with_whether_a_retry_can_help() {
    let declaration = |line: &'static str| {
        let (code, retryable) = line
            .split_once(" = \"")?
            .1
            .strip_suffix(';')?
            .split_once("\", ")?;
        Some((code, retryable.parse::<bool>().ok()?))
    };
    let rows = table("## Error codes");
    let listed = rows
        .iter()
        .map(|row| (row[0].trim_matches('`'), row[2].starts_with("yes")));
    assert_eq!(
        Vec::from_iter(listed),
        Vec::from_iter(ERRORS.lines().filter_map(declaration))
    );
}

#[test]
fn every_setting_has_the_default_that_is_stated() {
    let config = Config::new("pulsar://unused").unwrap();
    let defaults = format!(
        "{:?}",
        (
            config,
            shared(),
            pulsar_schema::Limits::default(),
            JobPolicy::new()
        )
    );
    for row in each(table("## Limits")).filter(|row| row[2].starts_with('`')) {
        let setter = row[2]
            .split('`')
            .nth(1)
            .unwrap()
            .rsplit("::")
            .next()
            .unwrap();
        let value = match row[1].replace(',', "").split(' ').collect::<Vec<_>>()[..] {
            [number, "MiB"] => (number.parse::<usize>().unwrap() << 20).to_string(),
            [number, "s"] => format!("{number}s"),
            _ => row[1].replace(',', ""),
        };
        let field = format!("{}: {value}", setter.trim_start_matches("max_"));
        assert!(
            [",", " "]
                .iter()
                .any(|end| defaults.contains(&format!("{field}{end}"))),
            "{defaults}"
        );
    }
}
