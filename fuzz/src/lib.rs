//! The body of each fuzz target. The workspace's `engine` tests also include these, to replay the seeds.

mod consumer;
mod input;
mod values;
mod wire;

pub use self::consumer::{engine, entry};
pub use self::values::{schema, schema_file};
pub use self::wire::{frames, names, views};
