//! The manual's links lead somewhere, and its Rust snippets are compiled.

use std::fs;
use std::path::{Path, PathBuf};

/// Each page at the top of the checkout or one folder down, with its path from there.
fn pages() -> Vec<(PathBuf, String)> {
    let list = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
    };
    let paths = list(root()).flat_map(|path| list(&path).chain([path]));
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let read = |path: PathBuf| {
        (
            path.strip_prefix(root()).unwrap().into(),
            fs::read_to_string(path).unwrap(),
        )
    };
    let pages: Vec<_> = pages.map(read).collect();
    assert!(pages.len() > 10);
    pages
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn anchor(heading: &str) -> String {
    let words = heading
        .trim_start_matches('#')
        .trim()
        .to_lowercase()
        .replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

#[test]
fn every_link_within_the_project_has_its_file_and_heading() {
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let target = root().join(target);
            let has_heading = |text: String| {
                text.lines()
                    .any(|it| it.starts_with('#') && anchor(it) == heading)
            };
            if !target.exists()
                || !(heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_rust_snippet_is_a_doctest() {
    for (page, text) in pages() {
        let name = page.to_str().unwrap().replace('\\', "/");
        for fence in text.lines().filter(|line| line.starts_with("```rust")) {
            assert!(
                ["```rust", "```rust,no_run"].contains(&fence),
                "{name} has {fence}"
            );
            assert!(
                include_str!("../src/lib.rs").contains(&format!("\"{name}\"")),
                "tests/src/lib.rs lacks {name}"
            );
        }
    }
}
