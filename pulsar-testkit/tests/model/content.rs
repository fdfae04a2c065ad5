use std::io::Read;

use pulsar_testkit::{Cluster, Codec, Config, Damage, Message, Publication};

fn payloads(cluster: &Cluster) -> Vec<Vec<u8>> {
    cluster
        .messages("t")
        .into_iter()
        .map(|stored| stored.message.payload)
        .collect()
}

#[test]
fn every_shape_reads_back_under_every_codec() {
    let message = Message::new((0..=255).collect::<Vec<u8>>())
        .key("k")
        .property("p", "v")
        .event_time(7);
    for codec in Codec::ALL {
        let mut cluster = Cluster::new(Config::default());
        cluster.publish("t", Publication::single(message.clone()).codec(codec));
        cluster.publish(
            "t",
            Publication::batch([message.clone(), message.clone()]).codec(codec),
        );
        assert!(
            cluster
                .publish("t", Publication::chunked(message.clone(), 100).codec(codec))
                .len()
                > 1
        );
        cluster.publish("t", Publication::single(Message::null()).codec(codec));
        let mut stored = cluster.messages("t");
        assert_eq!(stored.pop().unwrap().message, Message::null(), "{codec:?}");
        assert_eq!(
            stored
                .iter()
                .map(|stored| stored.id.index)
                .collect::<Vec<_>>(),
            [0, 0, 1, 0]
        );
        for mut stored in stored {
            stored.message.fields.sequence_id = None;
            assert_eq!(stored.message, message, "{codec:?}");
            assert_eq!(stored.message.property_value("p"), Some("v"));
        }
    }
}

#[test]
fn the_variants_differ_as_their_producers_do() {
    let flushed = Codec::ZlibSyncFlushed.compress(b"abc");
    assert!(flushed.ends_with(&[0, 0, 0xff, 0xff]));
    let finished = Codec::Zlib.compress(b"abc");
    assert_eq!(
        flate2::read::ZlibDecoder::new(&finished[..])
            .read_to_end(&mut Vec::new())
            .unwrap(),
        3
    );
    assert_eq!(&Codec::SnappyFramed.compress(b"abc")[4..10], b"sNaPpY");
    assert_eq!(Codec::Snappy.compress(b"abc")[0], 3);
}

#[test]
fn interleaved_and_resent_chunks_are_joined() {
    let mut cluster = Cluster::new(Config::default());
    let (a, b) = (
        cluster.entries(Publication::chunked("abc", 1)),
        cluster.entries(Publication::chunked("xy", 1)),
    );
    for chunk in [&a[0], &b[0], &a[0], &a[1], &a[1], &b[1], &a[2]] {
        cluster.append("t", chunk.clone());
    }
    assert_eq!(payloads(&cluster), [&b"xy"[..], b"abc"]);
}

#[test]
fn each_damage_makes_its_entry_unreadable_and_no_other() {
    let kinds = [
        Damage::Checksum,
        Damage::Metadata,
        Damage::MetadataSize,
        Damage::Compression,
        Damage::Batch,
        Damage::UncompressedSize(u32::MAX),
        Damage::BatchCount(i32::MAX),
        Damage::ChunkCount(i32::MAX),
    ];
    for (damage, codec) in kinds
        .into_iter()
        .flat_map(|damage| Codec::ALL[1..].iter().map(move |c| (damage, *c)))
    {
        let mut cluster = Cluster::new(Config::default());
        let damaged = Publication::batch(["a", "b"])
            .codec(codec)
            .damage(damage)
            .entry();
        assert_eq!(damaged.checksum_holds(), damage != Damage::Checksum);
        cluster.append("t", damaged);
        cluster.publish("t", Publication::single("good"));
        assert_eq!(payloads(&cluster), [b"good"], "{damage:?} {codec:?}");
    }
}
