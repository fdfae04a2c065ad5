//! `pulsarcat demo`: the real client against the model broker, over loopback.

use std::fmt::Write as _;
use std::io::Write as _;

use pulsar_io_mio::{Client, Error, ErrorCode, Message, Start, Subscription};
use pulsar_testkit::{Codec, Config, Publication, Server};

use crate::ending::Ending;

const TOPIC: &str = "orders";
const SUBSCRIPTION: &str = "demo";

pub fn run() -> Result<Ending, Error> {
    let server = Server::start(Config::default());
    let server = server.map_err(|cause| {
        Error::new(ErrorCode::Io, format!("cannot listen on loopback: {cause}"))
    })?;
    let show = |line: String| _ = writeln!(std::io::stdout(), "{line}");
    let order =
        |(key, item)| pulsar_testkit::Message::new(format!(r#"{{"item":"{item}"}}"#)).key(key);
    let batch = Publication::batch([("ada", "tea"), ("bob", "rye"), ("cyd", "jam")].map(order))
        .codec(Codec::Lz4);
    let large = pulsar_testkit::Message::new("a long invoice ".repeat(20_000)).key("dee");
    server.cluster().publish(TOPIC, batch);
    let chunks = server
        .cluster()
        .publish(TOPIC, Publication::chunked(large, 128 << 10))
        .len();
    show(format!(
        "A model broker at {} holds an LZ4 batch, and a message in {chunks} chunks.\n",
        server.url()
    ));

    let subscription = Subscription::exclusive(SUBSCRIPTION)
        .topic(TOPIC)
        .start(Start::Earliest)
        .stop_at_end(true);
    let mut consumer = Client::connect(server.url())?.subscribe(subscription)?;
    let backlog = || server.cluster().backlog(TOPIC, SUBSCRIPTION);
    let before = backlog();
    while let Some(message) = consumer.recv() {
        let message = message?;
        show(describe(&message));
        consumer.ack(&message);
    }
    consumer.close()?;

    let acked: Vec<String> = server
        .cluster()
        .acks()
        .iter()
        .filter(|ack| ack.ack_set.is_empty())
        .map(|ack| format!("{}:{}", ack.entry.ledger, ack.entry.entry))
        .collect();
    show(format!(
        "\nThe broker got acks for the entries {}. Its backlog went from {before} to {}.",
        acked.join(", "),
        backlog()
    ));
    show("With a real broker: pulsarcat read TOPIC --url pulsar://HOST:6650".into());
    Ok(Ending::Done)
}

fn describe(message: &Message) -> String {
    let id = message.id();
    let mut origin = match id.batch_index().zip(id.batch_size()) {
        Some((index, size)) => format!("{} of a batch of {size}", index + 1),
        None => format!("{} bytes, joined", message.size()),
    };
    message
        .compression()
        .inspect(|codec| _ = write!(origin, ", {codec}"));
    let text = String::from_utf8_lossy(message.payload());
    let ellipsis = if text.len() > 20 { "…" } else { "" };
    format!(
        "  {:<14} {:<4} {:<22} {origin}",
        id.to_string(),
        message.key().unwrap_or_default(),
        format!("{text:.20}{ellipsis}")
    )
}
