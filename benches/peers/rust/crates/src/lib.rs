//! What the entrants of the other Rust clients share.

use tracing_subscriber::filter::LevelFilter;

/// The race quotes the last line on stderr when an entrant fails.
pub fn log_warnings() {
    tracing_subscriber::fmt()
        .with_max_level(LevelFilter::WARN)
        .with_writer(std::io::stderr)
        .without_time()
        .init();
}
