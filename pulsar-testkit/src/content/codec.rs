//! Compression, in each form that a producer is known to write.

use std::io::{Read, Write};

use flate2::{Compression, Decompress, FlushDecompress, write::ZlibEncoder};

use crate::wire::CompressionType;

/// Keeps a false size from being allocated.
const MAX_UNCOMPRESSED: usize = 256 << 20;

/// How a payload is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    #[default]
    None,
    /// One raw LZ4 block.
    Lz4,
    /// A finished zlib stream, as Go and C++ write it.
    Zlib,
    /// A zlib stream with no final block or checksum, as Java writes it.
    ZlibSyncFlushed,
    /// A Zstandard frame.
    Zstd,
    /// Raw Snappy, as the official clients write it.
    Snappy,
    /// Framed Snappy, as the `pulsar` crate writes it.
    SnappyFramed,
}

impl Codec {
    /// Every variant.
    pub const ALL: [Self; 7] = [
        Self::None,
        Self::Lz4,
        Self::Zlib,
        Self::ZlibSyncFlushed,
        Self::Zstd,
        Self::Snappy,
        Self::SnappyFramed,
    ];

    pub(super) fn wire_type(self) -> Option<CompressionType> {
        match self {
            Self::None => None,
            Self::Lz4 => Some(CompressionType::Lz4),
            Self::Zlib | Self::ZlibSyncFlushed => Some(CompressionType::Zlib),
            Self::Zstd => Some(CompressionType::Zstd),
            Self::Snappy | Self::SnappyFramed => Some(CompressionType::Snappy),
        }
    }

    /// Compresses a payload.
    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        self.try_compress(plain)
            .expect("compressing into memory does not fail")
    }

    fn try_compress(self, plain: &[u8]) -> std::io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain.to_vec()),
            Self::Lz4 => Ok(lz4_flex::block::compress(plain)),
            Self::ZlibSyncFlushed if plain.is_empty() => Ok(Vec::new()),
            Self::Zlib | Self::ZlibSyncFlushed => {
                let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
                encoder.write_all(plain)?;
                if self == Self::Zlib {
                    return encoder.finish();
                }
                encoder.flush()?;
                Ok(encoder.get_ref().clone())
            }
            Self::Zstd => zstd::bulk::compress(plain, 3),
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(plain)?),
            Self::SnappyFramed => {
                let mut framed = Vec::new();
                snap::read::FrameEncoder::new(plain).read_to_end(&mut framed)?;
                Ok(framed)
            }
        }
    }
}

pub(super) fn decompress(kind: CompressionType, packed: &[u8], size: usize) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    match kind {
        CompressionType::None => return Some(packed.to_vec()),
        _ if size > MAX_UNCOMPRESSED => return None,
        _ if packed.is_empty() => {}
        CompressionType::Lz4 => plain = lz4_flex::block::decompress(packed, size).ok()?,
        CompressionType::Zlib => {
            plain.reserve(size);
            Decompress::new(true)
                .decompress_vec(packed, &mut plain, FlushDecompress::Sync)
                .ok()?;
        }
        CompressionType::Zstd => plain = zstd::bulk::decompress(packed, size).ok()?,
        CompressionType::Snappy if packed.starts_with(b"\xff\x06\0\0sNaPpY") => {
            snap::read::FrameDecoder::new(packed)
                .read_to_end(&mut plain)
                .ok()?;
        }
        CompressionType::Snappy => {
            plain.resize(size, 0);
            let written = snap::raw::Decoder::new()
                .decompress(packed, &mut plain)
                .ok()?;
            plain.truncate(written);
        }
    }
    (plain.len() == size).then_some(plain)
}
