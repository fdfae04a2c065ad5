//! The target for what is typed on a command line: templates and the values of options.

use pulsar_io_mio::{Message, Template};
use pulsarcat::parse;

use super::input::Input;

/// Any text is a value or is refused, a template renders any payload, and escaped text stands for itself.
pub fn options(bytes: &[u8]) {
    let mut input = Input(bytes);
    let text = String::from_utf8_lossy(input.field());
    _ = (
        parse::duration(&text),
        parse::size(&text),
        parse::pair(&text),
        parse::hash_range(&text),
    );
    assert!(
        parse::until(&text).is_err() || parse::start(&text).is_ok(),
        "an end is also a start"
    );

    let message = Message::builder()
        .key("key")
        .property("region", "eu")
        .payload(input.0.to_vec())
        .build();
    let render = |template: &str| template.parse::<Template>().ok()?.render(&message).ok();
    render(&text);
    let escaped = text
        .replace('\\', r"\\")
        .replace('{', "{{")
        .replace('}', "}}");
    assert_eq!(render(&escaped).as_deref(), Some(text.as_bytes()));
}
