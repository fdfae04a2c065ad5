//! The body of each fuzz target.

mod consumer;
mod input;
mod keys;
mod options;
mod settings;
mod values;
mod wire;

pub use self::consumer::{engine, entry};
pub use self::keys::keys;
pub use self::options::options;
pub use self::settings::settings;
pub use self::values::{schema, schema_file};
pub use self::wire::{frames, names, views};
