//! The MESSAGE command.

use super::fields::{Fields, Span, delimited, varint};
use crate::{Position, wire};

/// The command in front of each entry that a broker sends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deliver {
    /// The number that the client gave in its SUBSCRIBE.
    pub consumer_id: u64,
    /// Where the entry is stored.
    pub position: Position,
    /// How often the broker has been asked to send it again.
    pub redelivery_count: u32,
    /// A bit for each member that is still unacknowledged. Empty unless the entry is a batch that is partly
    /// acknowledged.
    pub ack_set: Vec<i64>,
    /// The consumer's epoch when the broker read the entry. It tells what was sent before a rewind from what
    /// came after.
    pub consumer_epoch: Option<u64>,
}

const TYPE: u32 = varint(1);
const BODY: u32 = delimited(9);
const CONSUMER_ID: u32 = varint(1);
const MESSAGE_ID: u32 = delimited(2);
const REDELIVERY_COUNT: u32 = varint(3);
const ACK_SET: u32 = varint(4);
const CONSUMER_EPOCH: u32 = varint(5);
const LEDGER: u32 = varint(1);
const ENTRY: u32 = varint(2);
const PARTITION: u32 = varint(3);
const BATCH_INDEX: u32 = varint(4);

impl Deliver {
    /// Reads a MESSAGE command as brokers write it. Anything else is `None`, and is left to prost.
    #[inline]
    pub fn scan(command: &[u8]) -> Option<Self> {
        let mut envelope = Fields::new(command, Span::new(0, command.len()));
        if envelope.tag() != Ok(Some(TYPE))
            || envelope.varint() != Ok(9)
            || envelope.tag() != Ok(Some(BODY))
        {
            return None;
        }
        let mut fields = envelope.nested().ok().filter(|_| envelope.is_done())?;
        let mut view = Self::default();
        while let Some(tag) = fields.tag().ok()? {
            match tag {
                CONSUMER_ID => view.consumer_id = fields.varint().ok()?,
                MESSAGE_ID => scan_position(fields.nested().ok()?, &mut view.position)?,
                REDELIVERY_COUNT => view.redelivery_count = fields.varint().ok()? as u32,
                ACK_SET => view.ack_set.push(fields.varint().ok()? as i64),
                CONSUMER_EPOCH => view.consumer_epoch = Some(fields.varint().ok()?),
                _ => return None,
            }
        }
        Some(view)
    }
}

#[inline]
fn scan_position(mut fields: Fields<'_>, position: &mut Position) -> Option<()> {
    while let Some(tag) = fields.tag().ok()? {
        let number = fields.varint().ok()? as i64;
        match tag {
            LEDGER => position.ledger = number,
            ENTRY => position.entry = number,
            PARTITION | BATCH_INDEX => {}
            _ => return None,
        }
    }
    Some(())
}

impl From<wire::Deliver> for Deliver {
    fn from(command: wire::Deliver) -> Self {
        Self {
            consumer_id: command.consumer_id,
            position: Position::from_wire(&command.message_id),
            redelivery_count: command.redelivery_count.unwrap_or(0),
            ack_set: command.ack_set,
            consumer_epoch: command.consumer_epoch,
        }
    }
}
