//! The recordings are what their names say, so a test that loops over them covers what it claims to.

use prost::Message;
use pulsar_proto::wire::{CompressionType, MessageMetadata};
use pulsar_tests::fixtures::Fixture;

fn sized<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let (size, after) = rest.split_first_chunk().unwrap();
    let (part, after) = after.split_at(u32::from_be_bytes(*size) as usize);
    *rest = after;
    part
}

/// Whether the frame has the broker's metadata, and the producer's.
fn open(frame: &[u8]) -> (bool, MessageMetadata) {
    let mut rest = &frame[4..];
    sized(&mut rest);
    let stamped = rest.starts_with(&[0x0e, 0x02]);
    if stamped {
        rest = &rest[2..];
        sized(&mut rest);
    }
    let mut rest = &rest.strip_prefix(&[0x0e, 0x01]).expect("a checksum")[4..];
    (stamped, MessageMetadata::decode(sized(&mut rest)).unwrap())
}

fn entries(fixture: &Fixture) -> Vec<MessageMetadata> {
    fixture.frames.iter().map(|frame| open(frame).1).collect()
}

#[test]
fn every_client_and_codec_is_there_in_every_shape() {
    use CompressionType::{Lz4, Snappy, Zlib, Zstd};
    let codecs = [
        ("none", CompressionType::None),
        ("lz4", Lz4),
        ("zlib", Zlib),
        ("zstd", Zstd),
        ("snappy", Snappy),
    ];
    for client in ["java", "cpp"] {
        for (codec, compression) in codecs {
            for shape in ["single", "batched", "batch-of-one", "chunked"] {
                let fixture = Fixture::load(&format!("{client}-{codec}-{shape}"));
                let (name, entries, messages) =
                    (&fixture.name, entries(&fixture), fixture.lines.len());
                // Java does not compress an empty payload.
                for entry in entries
                    .iter()
                    .filter(|entry| entry.uncompressed_size != Some(0))
                {
                    assert_eq!(entry.compression.unwrap_or(0), compression as i32, "{name}");
                }
                let batches: Vec<_> = entries
                    .iter()
                    .map(|entry| entry.num_messages_in_batch)
                    .collect();
                let chunks: Vec<_> = entries.iter().filter_map(|entry| entry.chunk_id).collect();
                match shape {
                    "single" => assert_eq!(batches, vec![None; messages], "{name}"),
                    "batch-of-one" => assert_eq!(batches, vec![Some(1); messages], "{name}"),
                    "batched" => {
                        assert_eq!(batches.last_chunk(), Some(&[Some(4), Some(2)]), "{name}")
                    }
                    _ => assert!(
                        chunks.starts_with(&[0, 1, 2]) && messages == 3,
                        "{name}: {chunks:?}"
                    ),
                }
            }
        }
    }
}

#[test]
fn only_those_named_so_are_encrypted_or_lack_entry_metadata() {
    for fixture in Fixture::all() {
        for (stamped, entry) in fixture.frames.iter().map(|frame| open(frame)) {
            assert_eq!(
                !stamped,
                fixture.name.ends_with("no-entry-metadata"),
                "{}",
                fixture.name
            );
            assert_eq!(
                !entry.encryption_keys.is_empty(),
                fixture.name.contains("encrypted"),
                "{}",
                fixture.name
            );
        }
    }
}

#[test]
fn the_interleaved_chunks_change_producer_more_than_once() {
    let entries = entries(&Fixture::load("java-none-chunked-interleaved"));
    assert!(
        entries
            .windows(2)
            .filter(|pair| pair[0].uuid != pair[1].uuid)
            .count()
            > 1
    );
}
