//! Cuts a byte stream into frames, in the blocks of memory that it was read into.
//!
//! A frame is a slice of its block, so a block stays allocated while any of its frames is alive. A
//! full block is retired, and used again once nothing refers to it. Only the incomplete frame at the
//! end of a block is copied, into the next one.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

use crate::frame::FrameError;

const SMALLEST_BLOCK: usize = 64 << 10;
const LARGEST_SHARED_BLOCK: usize = 1 << 20;
/// Less room than this is not worth a read. It is also the room left after a frame that has a block
/// to itself, so that little of the next frame has to be copied.
const SMALLEST_READ: usize = 4 << 10;
/// The block of a frame that claims more than this grows as its bytes come.
const TAKEN_ON_TRUST: usize = 16 << 20;
const RETIRED_BYTES: usize = 24 << 20;

/// Identifies the allocation that a frame keeps alive, for those who count memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    /// Unique within one [`Framer`].
    pub serial: u32,
    /// Of the whole allocation, in bytes.
    pub size: u32,
}

/// Room that a [`Framer`] lent for one read.
#[derive(Debug, Default)]
pub struct Room(BytesMut);

impl Room {
    /// What was read, followed by arbitrary bytes.
    pub fn as_slice(&self) -> &[u8] {
        &self.0
    }

    /// Where to read to.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// The receiving side of one connection. [`lend`](Self::lend) room, read into it, [`commit`](Self::commit)
/// it, and call [`next_frame`](Self::next_frame) until it gives `None`.
#[derive(Debug)]
pub struct Framer {
    /// Received and not yet cut. It lies just before `room`, in the same block.
    filled: BytesMut,
    room: BytesMut,
    block: Block,
    retired: VecDeque<(BytesMut, usize)>,
    limit: usize,
    last_frame_size: usize,
}

impl Framer {
    /// A frame whose size field is over `limit` is an error.
    pub fn new(limit: usize) -> Self {
        Self {
            filled: BytesMut::new(),
            room: BytesMut::new(),
            block: Block::default(),
            retired: VecDeque::new(),
            limit,
            last_frame_size: 0,
        }
    }

    /// Changes the limit, as when a broker has stated its largest message.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Lends room to read into; it is never empty. Losing it loses no received byte.
    pub fn lend(&mut self) -> Room {
        let missing = self
            .next_size()
            .ok()
            .flatten()
            .unwrap_or(0)
            .saturating_sub(self.filled.len());
        let wanted = if (1..=TAKEN_ON_TRUST).contains(&missing) {
            missing
        } else {
            SMALLEST_READ
        };
        if self.room.len() < wanted {
            self.start_block(
                self.filled.len() + missing.min(TAKEN_ON_TRUST.max(self.filled.len())),
            );
        }
        Room(std::mem::take(&mut self.room))
    }

    /// Takes the room back, with the first `count` bytes of it read.
    pub fn commit(&mut self, Room(mut room): Room, count: usize) {
        let read = room.split_to(count.min(room.len()));
        if self.filled.is_empty() {
            self.filled = read;
        } else {
            self.filled.unsplit(read);
        }
        self.room = room;
    }

    /// Cuts the next whole frame, with its size field. After an error the stream cannot be read further.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<(Bytes, Block)>, FrameError> {
        match self.next_size()? {
            Some(size) if size <= self.filled.len() => {
                self.last_frame_size = size;
                Ok(Some((self.filled.split_to(size).freeze(), self.block)))
            }
            _ => Ok(None),
        }
    }

    /// What has come and is not yet cut. It begins with a frame's size field.
    #[inline]
    pub fn received(&self) -> &[u8] {
        &self.filled
    }

    /// Cuts several frames as one slice. `size` must be where a frame of [`received`](Self::received) ends.
    ///
    /// # Panics
    ///
    /// If it lies beyond what was received.
    pub fn next_frames(&mut self, size: usize) -> (Bytes, Block) {
        (self.filled.split_to(size).freeze(), self.block)
    }

    /// How many bytes have come of a frame that is not yet whole.
    pub fn pending(&self) -> usize {
        self.filled.len()
    }

    /// Frees the blocks that were kept for reuse.
    pub fn trim(&mut self) {
        self.retired.clear();
    }

    #[inline]
    fn next_size(&self) -> Result<Option<usize>, FrameError> {
        let Some(header) = self.filled.first_chunk::<4>() else {
            return Ok(None);
        };
        let size = header.as_slice().get_u32() as usize;
        if size <= self.limit {
            return Ok(Some(size + 4));
        }
        Err(match (self.last_frame_size, header) {
            (0, b"HTTP") => FrameError::Http,
            (0, [0x15 | 0x16, 0x03, ..]) => FrameError::Tls,
            _ => FrameError::TooLarge {
                size,
                limit: self.limit,
            },
        })
    }

    fn start_block(&mut self, needed: usize) {
        let size = if needed + SMALLEST_READ > LARGEST_SHARED_BLOCK / 2 {
            needed + SMALLEST_READ
        } else if needed == self.filled.len() && self.last_frame_size > LARGEST_SHARED_BLOCK / 2 {
            SMALLEST_BLOCK.max(needed + SMALLEST_READ)
        } else {
            let typical = needed.max(self.last_frame_size).min(LARGEST_SHARED_BLOCK);
            (typical * 128)
                .next_power_of_two()
                .clamp(SMALLEST_BLOCK, LARGEST_SHARED_BLOCK)
        };
        let (mut next, size) = self
            .reclaim(size)
            .unwrap_or_else(|| (BytesMut::zeroed(size), size));
        next[..self.filled.len()].copy_from_slice(&self.filled);
        let mut old = std::mem::replace(&mut self.room, next.split_off(self.filled.len()));
        self.filled = next;
        old.clear();
        self.retired.push_back((old, self.block.size as usize));
        while self.retired.iter().map(|(_, size)| size).sum::<usize>() > RETIRED_BYTES
            || self.retired.len() > 64
        {
            self.retired.pop_front();
        }
        self.block = Block {
            serial: self.block.serial.wrapping_add(1),
            size: size as u32,
        };
    }

    /// The most recently used block is the likeliest to be in the cache still.
    fn reclaim(&mut self, wanted: usize) -> Option<(BytesMut, usize)> {
        let fits = |size: usize| (wanted..=wanted * 2).contains(&size);
        let found = self
            .retired
            .iter_mut()
            .rposition(|(block, size)| fits(*size) && block.try_reclaim(*size))?;
        let (mut block, size) = self.retired.remove(found)?;
        // Zeroing it again would be a second pass over every byte received: see the `chunked` benchmarks.
        // SAFETY: `try_reclaim` has made room for `size` bytes without allocating. A retired block is
        // what was left of a room, and every room is part of a `BytesMut::zeroed` that never grew, so
        // all of its allocation is initialised.
        #[allow(unsafe_code)]
        unsafe {
            block.set_len(size);
        }
        Some((block, size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed(framer: &mut Framer, mut bytes: &[u8]) -> Result<Vec<Bytes>, FrameError> {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            let mut room = framer.lend();
            let count = room.as_slice().len().min(bytes.len());
            room.as_mut_slice()[..count].copy_from_slice(&bytes[..count]);
            bytes = &bytes[count..];
            framer.commit(room, count);
            while let Some((frame, _)) = framer.next_frame()? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    fn frame(size: usize, fill: u8) -> Vec<u8> {
        [&(size as u32).to_be_bytes()[..], &vec![fill; size]].concat()
    }

    #[test]
    fn frames_of_every_size_class_come_out_whole() {
        let sizes = [
            0,
            1,
            70_000,
            3,
            600_000,
            3_000_000,
            9,
            65_532,
            4_092,
            1 << 20,
        ];
        let sent: Vec<Vec<u8>> = sizes
            .iter()
            .zip(1..)
            .map(|(size, fill)| frame(*size, fill))
            .collect();
        for step in [1_000, 4_097, 1 << 22] {
            let mut framer = Framer::new(1 << 22);
            let pieces = sent.concat();
            let got: Vec<Bytes> = pieces
                .chunks(step)
                .flat_map(|piece| feed(&mut framer, piece).unwrap())
                .collect();
            assert!(got == sent, "in steps of {step}");
        }
    }

    #[test]
    fn blocks_are_reused_once_their_frames_are_dropped() {
        let mut framer = Framer::new(1 << 22);
        let mut addresses = std::collections::BTreeSet::new();
        for _ in 0..50 {
            addresses.insert(feed(&mut framer, &frame(2_000_000, 7)).unwrap()[0].as_ptr());
        }
        assert!(
            addresses.len() <= 3 && framer.retired.len() <= 4,
            "{addresses:?}"
        );
    }

    #[test]
    fn a_huge_frame_takes_memory_only_as_it_comes() {
        let (mut framer, sent) = (Framer::new(1 << 30), frame(70 << 20, 5));
        feed(&mut framer, &sent[..100_000]).unwrap();
        assert!(framer.block.size < 17 << 20);
        assert!(feed(&mut framer, &sent[100_000..]).unwrap() == [sent]);
    }

    #[test]
    fn losing_the_room_loses_no_byte() {
        let (mut framer, sent) = (Framer::new(1000), frame(100, 5));
        feed(&mut framer, &sent[..50]).unwrap();
        drop(framer.lend());
        assert_eq!(feed(&mut framer, &sent[50..]).unwrap(), [sent]);
    }

    #[test]
    fn other_protocols_and_absurd_sizes_are_named() {
        let first = |bytes: &[u8]| feed(&mut Framer::new(1000), bytes).unwrap_err();
        assert_eq!(first(b"HTTP/1.1 400"), FrameError::Http);
        assert_eq!(first(&[0x15, 3, 3, 0, 2]), FrameError::Tls);
        assert_eq!(
            first(&frame(1001, 0)),
            FrameError::TooLarge {
                size: 1001,
                limit: 1000
            }
        );
    }
}
