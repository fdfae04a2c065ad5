//! `pulsarcat` against the model broker.

mod ending;
mod options;
mod output;
mod reports;
mod support;
#[cfg(unix)]
mod terminal;
mod usage;
