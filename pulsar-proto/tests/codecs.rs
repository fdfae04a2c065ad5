//! Each codec, in each form that producers write.
#![cfg(all(
    feature = "lz4",
    feature = "zlib",
    feature = "zstd",
    feature = "snappy"
))]

use std::io::Write;

use pulsar_proto::Compression;
use pulsar_proto::codec::{CodecError, Decompressor};
use pulsar_proto::pool::BufferPool;

fn forms(plain: &[u8]) -> Vec<(Compression, Vec<u8>)> {
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(plain).unwrap();
    zlib.flush().unwrap();
    let flushed = zlib.get_ref().clone();
    let mut framed = snap::write::FrameEncoder::new(Vec::new());
    framed.write_all(plain).unwrap();
    vec![
        (Compression::Lz4, lz4_flex::block::compress(plain)),
        (Compression::Zlib, flushed),
        (Compression::Zlib, zlib.finish().unwrap()),
        (Compression::Zstd, zstd::bulk::compress(plain, 1).unwrap()),
        (
            Compression::Zstd,
            zstd::stream::encode_all(plain, 1).unwrap(),
        ),
        (
            Compression::Snappy,
            snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        ),
        (Compression::Snappy, framed.into_inner().unwrap()),
    ]
}

fn decompress(
    codec: Compression,
    input: &[u8],
    stated: usize,
    limit: usize,
) -> Result<Vec<u8>, CodecError> {
    Decompressor::default()
        .decompress(codec, input, stated, limit, &mut BufferPool::default())
        .map(Vec::from)
}

fn text(size: usize) -> Vec<u8> {
    (0..size).map(|at| b"pulsar consumer "[at % 16]).collect()
}

#[test]
fn every_form_is_read_with_or_without_its_size() {
    for plain in [text(0), text(1), text(200_000)] {
        for (codec, input) in forms(&plain) {
            assert_eq!(
                decompress(codec, &input, plain.len(), 200_000).unwrap(),
                plain,
                "{codec}"
            );
            assert_eq!(
                decompress(codec, &input, 0, 200_000).unwrap(),
                plain,
                "{codec}"
            );
        }
    }
}

#[test]
fn a_wrong_stated_size_is_an_error() {
    for (codec, input) in forms(&text(5000)) {
        for stated in [10, 4999, 5001] {
            assert_eq!(
                decompress(codec, &input, stated, 1 << 20),
                Err(CodecError::WrongSize { stated }),
                "{codec}"
            );
        }
    }
}

#[test]
fn nothing_inflates_past_the_limit() {
    for (codec, input) in forms(&text(100_000)) {
        for stated in [0, 100_000] {
            assert_eq!(
                decompress(codec, &input, stated, 99_999),
                Err(CodecError::TooLarge { limit: 99_999 })
            );
        }
    }
}

#[test]
fn a_cut_stream_is_an_error() {
    for (codec, input) in forms(&text(5000)) {
        assert!(
            decompress(codec, &input[..input.len() / 2], 5000, 1 << 20).is_err(),
            "{codec}"
        );
    }
}
