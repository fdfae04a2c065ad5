//! Reads a batch record that is laid out as producers write one, in a straight line.
//!
//! This is the one parser that runs for every message. It accepts a subset of what
//! [`RecordMetadata::scan`](super::RecordMetadata::scan) does, with the same result, and leaves the rest to that.

use super::batch::{
    COMPACTED_OUT, EVENT_TIME, KEY, KEY_IS_BASE64, Marks, NULL_KEY, NULL_VALUE, ORDERING_KEY,
    PAYLOAD_SIZE, PROPERTY, Record, SEQUENCE_ID,
};
use super::fields::Span;

/// Offsets are taken modulo this, which spares every bounds check. They only grow, and must arrive
/// exactly at an end below it, so a read that wrapped around never counts.
const REACH: usize = 256;
/// How many bytes must follow the start of a record.
pub(super) const WINDOW: usize = REACH + 8;

const PAIR_NAME: u8 = 0x0a;
const PAIR_VALUE: u8 = 0x12;

/// `window` begins at the record's size field, which lies at `start` of the batch. The payload's end is not checked.
#[inline(always)]
pub(super) fn scan(window: &[u8; WINDOW], start: u32, null_value: bool) -> Option<Record> {
    let ahead = |at: usize| -> [u8; 8] {
        *window[at % REACH..]
            .first_chunk()
            .expect("the window has room")
    };
    let byte = |at: usize, offset: usize| window[at % REACH + offset];
    let span = |from: usize, to: usize| Span {
        start: start + from as u32,
        end: start + to as u32,
    };
    let size = u32::from_be_bytes([window[0], window[1], window[2], window[3]]) as usize;
    if size >= REACH - 4 {
        return None;
    }
    let (mut at, end) = (4, 4 + size);
    let (mut key, mut marks) = (
        Span::default(),
        Marks::default().with(Marks::NULL_VALUE, null_value),
    );

    while u32::from(byte(at, 0)) == PROPERTY {
        let (length, name) = (usize::from(byte(at, 1)), usize::from(byte(at, 3)));
        let value_at = at + 4 + name;
        let is_usual = byte(at, 2) == PAIR_NAME
            && byte(value_at, 0) == PAIR_VALUE
            && length == name + usize::from(byte(value_at, 1)) + 4
            && length < 0x80;
        at += 2 + length;
        if !is_usual || at >= end {
            return None;
        }
    }
    if u32::from(byte(at, 0)) == KEY && byte(at, 1) < 0x80 {
        let key_end = at + 2 + usize::from(byte(at, 1));
        key = span(at + 2, key_end);
        marks = marks.with(Marks::KEY, true);
        at = key_end;
    }

    if u32::from(byte(at, 0)) != PAYLOAD_SIZE {
        return None;
    }
    // Sizes often straddle 128, where a branch on the length of this number would be unpredictable.
    let (low, high) = (usize::from(byte(at, 1)), usize::from(byte(at, 2)));
    let has_high = low >> 7;
    let payload_size = low & 0x7f | (high * has_high) << 7;
    at += 2 + has_high;
    if payload_size >= 1 << 14 {
        return None;
    }

    while at < end {
        let (tag, first) = (u32::from(byte(at, 0)), byte(at, 1));
        match tag {
            SEQUENCE_ID | EVENT_TIME => {
                let last_bytes = !u64::from_le_bytes(ahead(at + 1)) & 0x8080_8080_8080_8080;
                if last_bytes == 0 {
                    return None;
                }
                if tag == EVENT_TIME {
                    marks = marks.with(Marks::EXTRAS, true);
                }
                at += last_bytes.trailing_zeros() as usize / 8;
            }
            KEY_IS_BASE64 if first < 2 => marks = marks.with(Marks::BASE64_KEY, first == 1),
            _ => at += rare_field(tag, first, &mut marks)?,
        }
        at += 2;
    }
    (at == end).then(|| Record {
        metadata_start: start + 4,
        payload: span(end, end + payload_size),
        key,
        marks,
    })
}

/// How many bytes follow the field's first two.
#[inline(always)]
fn rare_field(tag: u32, first: u8, marks: &mut Marks) -> Option<usize> {
    match (tag, first) {
        (ORDERING_KEY, ..0x80) => {
            *marks = marks.with(Marks::EXTRAS, true);
            return Some(first.into());
        }
        (NULL_VALUE, 0 | 1) => *marks = marks.with(Marks::NULL_VALUE, first == 1),
        (COMPACTED_OUT | NULL_KEY, 0) => {}
        _ => return None,
    }
    Some(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::agreement;
    use crate::{frame, wire};

    fn metadata(payload_size: i32) -> wire::SingleMessageMetadata {
        wire::SingleMessageMetadata {
            properties: vec![wire::KeyValue::new(b"region".to_vec(), b"eu".to_vec()); 2],
            partition_key: Some("key".into()),
            partition_key_b64_encoded: Some(true),
            ordering_key: Some("order".into()),
            event_time: Some(1 << 41),
            sequence_id: Some(300),
            null_value: Some(false),
            payload_size,
            ..Default::default()
        }
    }

    #[test]
    fn what_producers_write_is_usual() {
        for size in [0, 127, 128, 16_383] {
            let mut bytes = Vec::new();
            frame::write_message(&mut bytes, &metadata(size));
            bytes.resize(WINDOW, 0);
            let record = scan(bytes.first_chunk().unwrap(), 0, true).unwrap();
            assert_eq!(
                (record.key.of(&bytes), record.payload.range().len()),
                (&b"key"[..], size as usize)
            );
            assert!(record.marks.has(Marks::BASE64_KEY) && !record.marks.has(Marks::NULL_VALUE));
        }
    }

    #[test]
    fn it_agrees_with_the_general_parser_whichever_byte_is_changed() {
        let sound = prost::Message::encode_to_vec(&metadata(200));
        for (at, byte) in (0..sound.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte)))
        {
            let mut bytes = sound.clone();
            bytes[at] = byte;
            agreement::check(&bytes);
        }
    }
}
