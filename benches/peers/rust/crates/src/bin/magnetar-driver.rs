//! The entrant for the crate `magnetar-driver`.

use std::time::Duration;

use anyhow::Result;
use magnetar::PulsarClient;
use magnetar::proto::IncomingMessage;
use magnetar::proto::pb::command_subscribe::{InitialPosition, SubType};
use race_laps::{Held, Lap, Settings, Tally, Work};

fn main() -> Result<()> {
    race_crates::log_warnings();
    let settings = Settings::from_arguments()?;
    let runtime = race_laps::runtime(&settings)?;
    let mut builder = PulsarClient::builder().service_url(settings.text("url")?);
    if let Some(file) = settings.optional("ca") {
        builder = builder.tls_trust_certs_pem(std::fs::read(file)?);
    }
    let client = runtime.block_on(builder.build())?;
    race_laps::serve(|lap| runtime.block_on(drain(&client, &lap, &settings)))
}

async fn drain(client: &PulsarClient, lap: &Lap, settings: &Settings) -> Result<Tally> {
    let work = settings.work()?;
    let consumer = client
        .consumer(&lap.topic)
        .subscription(&lap.subscription)
        .subscription_type(if work == Work::Shuffled { SubType::Shared } else { SubType::Exclusive })
        .initial_position(InitialPosition::Earliest)
        .receiver_queue_size(settings.number("queue")?);
    let ack_delay = Duration::from_millis(settings.number("ack-ms")?);
    let consumer = if ack_delay.is_zero() { consumer } else { consumer.ack_group_time(ack_delay) };
    let consumer = consumer.subscribe().await?;
    let (mut tally, mut held) = (Tally::new(work), Held::default());
    let mut take = |message: IncomingMessage| {
        tally.add(key(&message), &message.payload);
        let due =
            if work == Work::Shuffled { held.swap(message.message_id) } else { Some(message.message_id) };
        due.into_iter().for_each(|id| consumer.ack_grouped(id));
    };
    let (batch, mut left) = (settings.number::<usize>("batch")?, lap.count);
    while left > 0 {
        if batch > 1 {
            let messages = consumer.receive_batch(batch.min(left), Duration::from_secs(1)).await?;
            left -= messages.len();
            messages.into_iter().for_each(&mut take);
        } else {
            take(consumer.receive().await?);
            left -= 1;
        }
    }
    held.rest().for_each(|id| consumer.ack_grouped(id));
    consumer.close().await?;
    Ok(tally)
}

fn key(message: &IncomingMessage) -> Option<&str> {
    message
        .single_metadata
        .as_ref()
        .map_or(&message.metadata.partition_key, |own| &own.partition_key)
        .as_deref()
}
