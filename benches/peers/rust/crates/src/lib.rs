//! What the entrants of the other Rust clients share.

use magnetar::proto::IncomingMessage;
use tracing_subscriber::filter::LevelFilter;

/// The race quotes the last line on stderr when an entrant fails.
pub fn log_warnings() {
    tracing_subscriber::fmt()
        .with_max_level(LevelFilter::WARN)
        .with_writer(std::io::stderr)
        .without_time()
        .init();
}

pub fn magnetar_key(message: &IncomingMessage) -> Option<&str> {
    message
        .single_metadata
        .as_ref()
        .map_or(&message.metadata.partition_key, |own| &own.partition_key)
        .as_deref()
}
