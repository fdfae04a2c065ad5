//! MESSAGE frames that a real broker sent to Java's consumer, and what that consumer made of them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// One recording. `docs/testing.md` explains the names.
#[derive(Debug)]
pub struct Fixture {
    /// The stem of its files, which is also the name of its topic.
    pub name: String,
    /// Each with its size field, and addressed to consumer 0.
    pub frames: Vec<Vec<u8>>,
    /// The messages, as `pulsarcat -o json` must print them.
    pub lines: Vec<Value>,
}

impl Fixture {
    /// The folder of the recordings.
    pub fn folder() -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
    }

    /// Every recording, in the order of their names.
    pub fn all() -> Vec<Self> {
        let files = fs::read_dir(Self::folder())
            .expect("the fixtures are in the checkout")
            .flatten();
        let names = files.filter_map(|file| {
            Some(
                file.file_name()
                    .to_str()?
                    .strip_suffix(".frames")?
                    .to_owned(),
            )
        });
        let mut all: Vec<_> = names.map(|name| Self::load(&name)).collect();
        all.sort_by(|left, right| left.name.cmp(&right.name));
        all
    }

    /// One recording.
    pub fn load(name: &str) -> Self {
        let bytes =
            fs::read(Self::folder().join(format!("{name}.frames"))).expect("the fixture exists");
        let mut rest = bytes.as_slice();
        let mut frames = Vec::new();
        while let Some(size) = rest.first_chunk() {
            let (frame, after) = rest.split_at(4 + u32::from_be_bytes(*size) as usize);
            frames.push(frame.to_vec());
            rest = after;
        }
        Self {
            name: name.to_owned(),
            frames,
            lines: json_lines(name),
        }
    }

    /// Message ids in Java's forms: `text` is `toString()` and `hex` is `toByteArray()`.
    pub fn ids() -> Vec<Value> {
        json_lines("ids")
    }
}

fn json_lines(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(Fixture::folder().join(format!("{name}.jsonl")))
        .expect("the fixture exists");
    text.lines()
        .map(|line| serde_json::from_str(line).expect("each line is JSON"))
        .collect()
}
