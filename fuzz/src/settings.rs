//! The target for `client.conf`, settings by name and tokens. Nothing here opens a path or a URL that they give.

use std::sync::LazyLock;

use pulsar_core::{Config, Engine};
use pulsar_io_mio::{Authenticator, Settings, Subscription, Token};
use tempfile::NamedTempFile;

use super::input::Input;

const SECRET: &str = "hunter2";
static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    Settings::list()
        .filter(|it| it.has_effect)
        .map(|it| it.names[0])
        .collect()
});

/// Any values by name, and any file after them, give settings that an engine takes, or an error.
pub fn settings(bytes: &[u8]) {
    let mut input = Input(bytes);
    let mut settings = Settings::new();
    settings
        .set("serviceUrl", "pulsar+ssl://unused")
        .expect("the name is known");
    for _ in 0..input.byte() % 4 {
        let (name, value) = (input.pick(&NAMES), String::from_utf8_lossy(input.field()));
        settings.set(name, &value).expect("the name is listed");
        _ = Settings::new().set(&value, "");
        read_token(&value);
    }
    if !input.0.is_empty() {
        let file = NamedTempFile::new().expect("there is a folder for temporary files");
        std::fs::write(&file, input.0).expect("it has room");
        _ = settings.load(file.path());
    }
    _ = settings.client_options();
    // Patterns are slow to compile, and have a target of their own.
    settings
        .set("topicsPattern", "")
        .expect("the name is known");
    if let Ok(subscription) = settings.apply_to(Subscription::shared("fuzz").topic("orders")) {
        _ = Engine::new(config(), 0).subscribe(subscription, Default::default());
    }
}

fn read_token(text: &str) {
    let found =
        Token::new(format!("{text}{SECRET}")).credentials(&config().url().addresses()[0], None);
    assert!(
        !format!("{found:?}").contains(SECRET),
        "a token is never shown"
    );
}

fn config() -> Config {
    Config::new("pulsar://unused").expect("the URL is valid")
}
