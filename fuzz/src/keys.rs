//! The target for private keys, and for the data keys that they unwrap.

use pulsar_io_mio::{Keyring, PrivateKey, Subscription};
use pulsar_testkit::Entry;
use pulsar_tests::pair::Feed;

use super::input::Input;

/// Any file is a private key or is refused, and under a key any entry gives messages or one error.
pub fn keys(bytes: &[u8]) {
    let mut input = Input(bytes);
    let entry = Entry::from_bytes(input.field().to_vec());
    let Ok(key) = PrivateKey::from_bytes(input.0) else {
        return;
    };
    let keyring = Keyring::new().lookup(move |_, _| Ok(Some(key.clone())));
    let subscription = Subscription::shared("fuzz")
        .max_message_size(1 << 20)
        .max_batch_messages(1000);
    let mut feed = Feed::new(subscription.decryptor(keyring), "orders");
    let frames = feed.frames([&entry]);
    feed.push(&frames);
    let items: Vec<_> = std::iter::from_fn(|| feed.poll()).collect();
    assert!(items.len() == 1 || items.iter().all(Result::is_ok));
}
