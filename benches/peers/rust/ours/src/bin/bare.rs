//! The floor: a socket that grants every permit at once and counts the frames that hold entries.
//!
//! It uses nothing of the library. It verifies, opens and acknowledges nothing, so its count is of entries.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, bail, ensure};
use race_laps::{Lap, Settings, Tally};

// A command's type is also the number of the field that holds it.
const CONNECT: u8 = 2;
const CONNECTED: u8 = 3;
const SUBSCRIBE: u8 = 4;
const MESSAGE: u8 = 9;
const FLOW: u8 = 11;
const SUCCESS: u8 = 13;
const ERROR: u8 = 14;
const PING: u8 = 18;
const PONG: u8 = 19;

const PROTOCOL_VERSION: u64 = 21;
const EXCLUSIVE: u64 = 0;
const EARLIEST: u64 = 1;
const PERMITS: u64 = 1 << 30;

fn main() -> Result<()> {
    let settings = Settings::from_arguments()?;
    let address = settings.text("url")?.trim_start_matches("pulsar://");
    let partitions = settings.number("partitions")?;
    race_laps::serve(|lap| drain(address, partitions, &lap))
}

fn drain(address: &str, partitions: u64, lap: &Lap) -> Result<Tally> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    let mut broker = Broker(BufReader::with_capacity(1 << 18, socket));
    broker.send(
        CONNECT,
        Fields::default()
            .bytes(1, b"bare")
            .number(4, PROTOCOL_VERSION),
    )?;
    broker.skip(CONNECTED, 1)?;
    let consumers = partitions.max(1);
    for id in 0..consumers {
        let topic = if partitions > 0 {
            format!("{}-partition-{id}", lap.topic)
        } else {
            lap.topic.clone()
        };
        let names = Fields::default()
            .bytes(1, topic.as_bytes())
            .bytes(2, lap.subscription.as_bytes());
        broker.send(
            SUBSCRIBE,
            names
                .number(3, EXCLUSIVE)
                .number(4, id)
                .number(5, id)
                .number(13, EARLIEST),
        )?;
    }
    broker.skip(SUCCESS, consumers as usize)?;
    for id in 0..consumers {
        broker.send(FLOW, Fields::default().number(1, id).number(2, PERMITS))?;
    }
    broker.skip(MESSAGE, lap.count)?;
    Ok(Tally::of_frames(lap.count))
}

struct Broker(BufReader<TcpStream>);

impl Broker {
    fn send(&mut self, kind: u8, fields: Fields) -> Result<()> {
        let Fields(command) = Fields::default()
            .number(1, kind.into())
            .bytes(kind.into(), &fields.0);
        let size = command.len() as u32;
        let frame = [&(size + 4).to_be_bytes()[..], &size.to_be_bytes(), &command].concat();
        Ok(self.0.get_mut().write_all(&frame)?)
    }

    /// Reads until `count` frames of the type `wanted` have passed.
    fn skip(&mut self, wanted: u8, mut count: usize) -> Result<()> {
        while count > 0 {
            // Two sizes, and the command's first field, which is its type.
            let mut head = [0; 10];
            self.0.read_exact(&mut head)?;
            let [a, b, c, d, .., kind] = head;
            let mut rest = u32::from_be_bytes([a, b, c, d]) as usize + 4 - head.len();
            while rest > 0 {
                let passed = self.0.fill_buf()?.len().min(rest);
                ensure!(passed > 0, "the broker closed the connection");
                self.0.consume(passed);
                rest -= passed;
            }
            match kind {
                PING => self.send(PONG, Fields::default())?,
                ERROR => bail!("the broker refused a request"),
                _ => count -= usize::from(kind == wanted),
            }
        }
        Ok(())
    }
}

/// A Protobuf message being written.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn bytes(mut self, field: u64, value: &[u8]) -> Self {
        self = self.varint(field << 3 | 2).varint(value.len() as u64);
        self.0.extend(value);
        self
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }
}
