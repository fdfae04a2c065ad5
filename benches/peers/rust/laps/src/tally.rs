use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::Work;

/// The answer to a lap: the checksum, and in the latency race each message's delay in microseconds.
pub struct Tally {
    checksum: u64,
    delays: Option<Vec<i64>>,
}

impl Tally {
    pub fn new(work: Work) -> Self {
        Self {
            checksum: 0,
            delays: (work == Work::Latency).then(Vec::new),
        }
    }

    /// For the bare socket, which answers with a number of frames.
    pub fn of_frames(frames: usize) -> Self {
        Self {
            checksum: frames as u64,
            delays: None,
        }
    }

    #[inline]
    pub fn add(&mut self, key: Option<&str>, payload: &[u8]) {
        if let (Some(delays), Some(sent)) = (&mut self.delays, payload.first_chunk()) {
            let now = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default();
            delays.push(now.as_micros() as i64 - i64::from_le_bytes(*sent));
        }
        self.add_sum(key, words(payload));
    }

    #[inline]
    pub fn add_sum(&mut self, key: Option<&str>, value: u64) {
        let both = words(key.unwrap_or_default().as_bytes())
            .wrapping_mul(31)
            .wrapping_add(value);
        self.checksum = self.checksum.wrapping_add(both ^ (both >> 29));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.checksum)?;
        self.delays
            .iter()
            .flatten()
            .try_for_each(|delay| write!(out, " {delay}"))
    }
}

/// The wrapping sum of the length and the little-endian words, of which the last may overlap the one before.
#[inline]
pub fn words(bytes: &[u8]) -> u64 {
    let length = bytes.len() as u64;
    let Some(last) = bytes.last_chunk() else {
        return bytes
            .iter()
            .fold(length, |sum, &byte| sum << 8 | u64::from(byte));
    };
    let (whole, _) = bytes[..bytes.len() - 1].as_chunks();
    whole.iter().chain([last]).fold(length, |sum, word| {
        sum.wrapping_add(u64::from_le_bytes(*word))
    })
}
