//! The body of each fuzz target.

mod consumer;
mod input;
mod keys;
mod options;
// A link to `tests/src/pair`, since `cargo package --workspace` refuses a dependency on an unpublished crate.
#[allow(dead_code, unused_imports, reason = "the targets use a part of it")]
mod pair;
mod settings;
mod values;
mod wire;

pub use self::consumer::{engine, entry};
pub use self::keys::keys;
pub use self::options::options;
pub use self::settings::settings;
pub use self::values::{schema, schema_file};
pub use self::wire::{frames, names, views};
