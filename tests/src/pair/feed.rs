//! An attached engine that gets its bytes from the caller, with no broker to take time or memory.

use std::hint::black_box;
use std::io::Read;

use pulsar_core::{Config, ConnectionId, ConsumerId, Engine, Error, Message, Subscription, Time};
use pulsar_testkit::wire::{AckResponse, Command, Deliver};
use pulsar_testkit::{Entry, EntryId, command_frame, message_frame, split_frame};

use super::{Pair, seconds};

/// One consumer on one connection, just after its subscribe has succeeded.
#[derive(Debug)]
pub struct Feed {
    /// The client.
    pub engine: Engine,
    /// Its consumer.
    pub consumer: ConsumerId,
    /// Its connection.
    pub connection: ConnectionId,
    /// The number by which frames name the consumer.
    pub consumer_id: u64,
    /// The time.
    pub now: Time,
    /// How many entries the engine has acknowledged, as of the last [`frames`](Self::frames).
    pub acked_entries: usize,
    written: Vec<u8>,
    next_entry: i64,
}

impl Feed {
    /// Subscribes to a topic that is empty, and has no partitions.
    pub fn new(subscription: Subscription, topic: &str) -> Self {
        let mut pair = Pair::default();
        pair.cluster.create_topic(topic);
        let consumer = pair.subscribe(subscription.topic(topic));
        let name = pair.cluster.subscriptions(topic).remove(0);
        let spare = Engine::new(
            Config::new(&pair.cluster.service_url()).expect("the URL is valid"),
            0,
        );
        Self {
            engine: std::mem::replace(&mut pair.engine, spare),
            consumer,
            connection: *pair.wires.keys().next().expect("it is connected"),
            consumer_id: pair.cluster.consumers(topic, &name)[0].consumer_id,
            now: pair.now(),
            acked_entries: 0,
            written: Vec::with_capacity(1 << 16),
            next_entry: 0,
        }
    }

    /// What a broker would send next: a receipt for each ack written so far, and then these entries.
    pub fn frames<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> Vec<u8> {
        let (mut written, mut bytes) = (self.written.as_slice(), Vec::new());
        let consumer_id = self.consumer_id;
        while let Some(frame) = split_frame(&mut written).expect("the engine writes frames") {
            if let Some(Command::Ack(ack)) = frame.command {
                self.acked_entries += ack
                    .message_id
                    .iter()
                    .filter(|id| id.ack_set.is_empty())
                    .count();
                let request_id = ack.request_id;
                bytes.extend(command_frame(AckResponse {
                    consumer_id,
                    request_id,
                    ..Default::default()
                }));
            }
        }
        self.written.clear();
        for entry in entries {
            let message_id = EntryId {
                ledger: 1,
                entry: self.next_entry,
            }
            .into();
            bytes.extend(message_frame(
                Deliver {
                    consumer_id,
                    message_id,
                    ..Default::default()
                },
                None,
                entry,
            ));
            self.next_entry += 1;
        }
        bytes
    }

    /// Recorded MESSAGE frames in a row, each addressed to this consumer.
    pub fn readdress(&self, frames: &[Vec<u8>]) -> Vec<u8> {
        let readdress = |bytes: &Vec<u8>| {
            let frame = split_frame(&mut bytes.as_slice())
                .ok()
                .flatten()
                .expect("it is a whole frame");
            let Some(Command::Deliver(deliver)) = frame.command else {
                panic!("it is not a MESSAGE")
            };
            let deliver = Deliver {
                consumer_id: self.consumer_id,
                ..deliver
            };
            message_frame(
                deliver,
                frame.entry_metadata,
                &Entry::from_bytes(frame.entry),
            )
        };
        frames.iter().flat_map(readdress).collect()
    }

    /// Hands the engine bytes from its broker.
    pub fn push(&mut self, bytes: &[u8]) {
        self.engine.handle_bytes(self.connection, bytes, self.now);
    }

    /// The next item.
    #[inline]
    pub fn poll(&mut self) -> Option<Result<Message, Error>> {
        self.engine.poll_message(self.consumer, self.now)
    }

    /// Lets a second pass, and takes what the engine has to write and to say.
    pub fn tick(&mut self) {
        self.now = self.now + seconds(1);
        self.engine.handle_timeout(self.now);
        while let output @ [_, ..] = self.engine.output(self.connection) {
            let count = output.len();
            self.written.extend_from_slice(output);
            self.engine.handle_written(self.connection, count);
        }
        while self.engine.poll_event().is_some() {}
    }

    /// From bytes in to acks out: reads each message's key and payload, acknowledges it, and counts it.
    pub fn consume(&mut self, bytes: &[u8]) -> usize {
        self.push(bytes);
        self.drain()
    }

    /// Like [`consume`](Self::consume), a read at a time. `measure` runs all but the copy, which is a socket's work.
    pub fn consume_measured(
        &mut self,
        mut bytes: &[u8],
        mut measure: impl FnMut(&mut dyn FnMut()),
    ) -> usize {
        let mut messages = 0;
        while !bytes.is_empty() {
            let mut buffer = self.engine.read_buffer(self.connection);
            let count = bytes.read(&mut buffer).expect("a slice can be read");
            let mut buffer = Some(buffer);
            measure(&mut || {
                self.engine
                    .handle_read(buffer.take().expect("it runs once"), count, self.now);
                messages += self.drain();
            });
        }
        messages
    }

    fn drain(&mut self) -> usize {
        let mut count = 0;
        while let Some(item) = self.poll() {
            let message = item.expect("the entries are sound");
            black_box((message.key_bytes(), message.payload()));
            self.engine.ack(&message);
            count += 1;
        }
        self.tick();
        count
    }
}
