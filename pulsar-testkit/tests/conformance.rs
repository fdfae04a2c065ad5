//! The conformance scripts against the model. The `live` test holds real Pulsar to the same expectations.

mod raw;
mod scripts;

use std::time::Duration;

use pulsar_testkit::Config;
use raw::{Run, model::Model};

fn run(_name: &str, script: fn(&mut Run)) {
    let config = Config {
        entry_metadata: true,
        failover_delay: Duration::from_secs(1),
        keep_alive: None,
        stale_chunk_owners: true,
        ..Config::default()
    };
    Run::script(Model::new(config), script);
}
