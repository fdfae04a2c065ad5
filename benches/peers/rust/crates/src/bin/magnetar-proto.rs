//! What `magnetar-proto` costs with no socket, from bytes in to acks out.
//!
//! Only uncompressed entries: it leaves decompression to its drivers, and splits a batch before that.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use bytes::BytesMut;
use magnetar::proto::pb::base_command::Type;
use magnetar::proto::{self, Connection, ConsumerHandle, SubscribeRequest, pb};
use prost::Message;

const RUNS: usize = 9;
const MESSAGES: usize = 100_000;
/// Between two reads of the socket, and between two flushes of the acks.
const MESSAGES_A_TURN: usize = 500;
const ACK_DELAY: Duration = Duration::from_millis(1);

fn main() -> Result<()> {
    println!("| `magnetar-proto`, with no socket | ns for each message |\n| --- | --: |");
    for (name, batch, size) in [
        ("batches of 500, uncompressed", 500, 160),
        ("unbatched, 1 KiB", 1, 1024),
    ] {
        let mut costs = (0..RUNS)
            .map(|_| run(batch, size))
            .collect::<Result<Vec<_>>>()?;
        costs.sort();
        println!(
            "| {name} | {} ({} to {}) |",
            costs[RUNS / 2],
            costs[0],
            costs[RUNS - 1]
        );
    }
    Ok(())
}

fn run(batch: usize, size: usize) -> Result<u128> {
    let mut now = Instant::now();
    let (mut connection, consumer) = subscribed(now)?;
    let entries = MESSAGES_A_TURN / batch;
    let (mut spent, mut received) = (Duration::ZERO, 0);
    for turn in 0..MESSAGES / MESSAGES_A_TURN {
        let mut frames = BytesMut::new();
        for entry in turn * entries..(turn + 1) * entries {
            write_entry(&mut frames, consumer, entry as u64, batch, size)?;
        }
        let start = Instant::now();
        connection.handle_bytes_owned(now, frames)?;
        while connection.poll_event().is_some() {}
        while let Some(message) = connection.pop_message(consumer, now) {
            black_box((race_crates::magnetar_key(&message), &message.payload));
            connection.ack_grouped_individual(consumer, message.message_id, now);
            received += 1;
        }
        now += ACK_DELAY;
        connection.handle_timeout(now);
        let sent = connection.poll_transmit();
        spent += start.elapsed();
        ensure!(sent.len() > MESSAGES_A_TURN, "the acks were not sent");
    }
    ensure!(
        received == MESSAGES,
        "{received} of {MESSAGES} messages came out"
    );
    Ok(spent.as_nanos() / MESSAGES as u128)
}

fn subscribed(now: Instant) -> Result<(Connection, ConsumerHandle)> {
    let mut connection = Connection::new(Default::default(), Arc::new(SystemTime::now));
    connection.begin_handshake()?;
    let connected = Some(pb::CommandConnected {
        protocol_version: Some(21),
        ..Default::default()
    });
    feed(
        &mut connection,
        now,
        pb::BaseCommand {
            connected,
            ..command(Type::Connected)
        },
    )?;
    let request_id = connection.peek_next_request_id_for_test();
    let consumer = connection.subscribe(SubscribeRequest {
        topic: "persistent://public/default/events".into(),
        subscription: "race".into(),
        ack_group_time: Some(ACK_DELAY),
        ..Default::default()
    });
    let success = Some(pb::CommandSuccess {
        request_id,
        schema: None,
    });
    feed(
        &mut connection,
        now,
        pb::BaseCommand {
            success,
            ..command(Type::Success)
        },
    )?;
    connection.initial_flow(consumer, now);
    Ok((connection, consumer))
}

fn command(kind: Type) -> pb::BaseCommand {
    pb::BaseCommand {
        r#type: kind as i32,
        ..Default::default()
    }
}

fn feed(connection: &mut Connection, now: Instant, command: pb::BaseCommand) -> Result<()> {
    let mut frame = BytesMut::new();
    proto::encode_command(&mut frame, &command)?;
    Ok(connection.handle_bytes(now, &frame)?)
}

fn write_entry(
    out: &mut BytesMut,
    consumer: ConsumerHandle,
    id: u64,
    batch: usize,
    size: usize,
) -> Result<()> {
    let partition_key = Some(format!("user-{id}"));
    let properties = [("region", "eu-west"), ("version", "3")]
        .map(|(key, value)| pb::KeyValue {
            key: key.into(),
            value: value.into(),
        })
        .to_vec();
    let mut metadata = pb::MessageMetadata {
        producer_name: "race".into(),
        sequence_id: id,
        ..Default::default()
    };
    let mut payload = vec![b'x'; size];
    if batch == 1 {
        metadata = pb::MessageMetadata {
            partition_key,
            properties,
            ..metadata
        };
    } else {
        let (payload_size, sequence_id) = (size as i32, Some(id));
        let own = pb::SingleMessageMetadata {
            partition_key,
            properties,
            payload_size,
            sequence_id,
            ..Default::default()
        }
        .encode_to_vec();
        payload = [&(own.len() as u32).to_be_bytes()[..], &own, &payload]
            .concat()
            .repeat(batch);
        metadata.num_messages_in_batch = Some(batch as i32);
    }
    let message_id = pb::MessageIdData {
        ledger_id: 1,
        entry_id: id,
        ..Default::default()
    };
    let message = Some(pb::CommandMessage {
        consumer_id: consumer.0,
        message_id,
        ..Default::default()
    });
    Ok(proto::encode_payload(
        out,
        &pb::BaseCommand {
            message,
            ..command(Type::Message)
        },
        &metadata,
        &payload,
    )?)
}
