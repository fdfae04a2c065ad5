//! The entrant for the crate `pulsar`.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use pulsar::consumer::InitialPosition;
use pulsar::{Consumer, ConsumerOptions, Pulsar, SubType, TokioExecutor};
use race_laps::{Held, Lap, Settings, Tally, Work};

fn main() -> Result<()> {
    race_crates::log_warnings();
    let settings = Settings::from_arguments()?;
    let runtime = race_laps::runtime(&settings)?;
    let mut builder = Pulsar::builder(settings.text("url")?, TokioExecutor)
        .with_outbound_channel_size(settings.number("outbound")?);
    if let Some(file) = settings.optional("ca") {
        // The dependencies turn on two providers, and rustls will not choose.
        #[allow(deprecated, reason = "our own entrants use ring too")]
        let provider = rustls::crypto::ring::default_provider();
        let _ = provider.install_default();
        builder = builder.with_certificate_chain_file(file)?;
    }
    let client = runtime.block_on(builder.build())?;
    race_laps::serve(|lap| runtime.block_on(drain(&client, &lap, &settings)))
}

async fn drain(client: &Pulsar<TokioExecutor>, lap: &Lap, settings: &Settings) -> Result<Tally> {
    let (work, queue) = (settings.work()?, settings.number("queue")?);
    let options = ConsumerOptions::default().with_initial_position(InitialPosition::Earliest);
    let mut consumer: Consumer<Vec<u8>, _> = client
        .consumer()
        .with_topic(&lap.topic)
        .with_subscription(&lap.subscription)
        .with_subscription_type(if work == Work::Shuffled {
            SubType::Shared
        } else {
            SubType::Exclusive
        })
        .with_batch_size(queue)
        .with_options(options.with_receiver_queue_size(queue))
        .build()
        .await?;
    let (mut tally, mut held) = (Tally::new(work), Held::default());
    for _ in 0..lap.count {
        let message = consumer.try_next().await?.context("the stream ended")?;
        tally.add(
            message.metadata().partition_key.as_deref(),
            &message.payload.data,
        );
        if work != Work::Shuffled {
            consumer.ack(&message).await?;
        } else if let Some(id) = held.swap(message.message_id.id) {
            consumer.ack_with_id(&lap.topic, id).await?;
        }
    }
    for id in held.rest() {
        consumer.ack_with_id(&lap.topic, id).await?;
    }
    consumer.close().await?;
    Ok(tally)
}
