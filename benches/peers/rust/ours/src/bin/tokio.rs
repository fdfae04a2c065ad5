//! The entrant for `pulsar-io-tokio`.

use anyhow::{Context, Result};
use pulsar_io_tokio::Client;
use pulsar_io_tokio::schema::{Decoder, Format};
use race_laps::{Held, Lap, Settings, Tally, Work};

fn main() -> Result<()> {
    let settings = Settings::from_arguments()?;
    let work = settings.work()?;
    let runtime = race_laps::runtime(&settings)?;
    let _inside = runtime.enter();
    let client = Client::connect(race_ours::options(&settings)?)?;
    race_laps::serve(|lap| runtime.block_on(drain(&client, &lap, work)))
}

async fn drain(client: &Client, lap: &Lap, work: Work) -> Result<Tally> {
    let mut consumer = client.subscribe(race_ours::subscription(lap, work)).await?;
    let (mut tally, mut held, mut decoder) = (
        Tally::new(work),
        Held::default(),
        Decoder::new(Format::Avro),
    );
    for _ in 0..lap.count {
        let message = consumer.recv().await.context("the stream ended")??;
        match work {
            Work::Avro => race_ours::add_event(&mut tally, &mut decoder, &message)?,
            _ => tally.add(message.key(), message.payload()),
        }
        if work != Work::Shuffled {
            consumer.ack(&message);
        } else if let Some(token) = held.swap(message.ack_token()) {
            consumer.ack(&token);
        }
    }
    held.rest().for_each(|token| consumer.ack(&token));
    consumer.close().await?;
    Ok(tally)
}
