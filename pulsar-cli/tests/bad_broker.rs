//! `pulsarcat`, capped at 512 MiB of address space, against a broker that sends what none should.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use pulsar_testkit::wire::{self, CompressionType, MessageMetadata};
use pulsar_testkit::{
    Codec, Config, Damage, Entry, Fault, Publication, Request, Server, command_frame,
};

const MIB: usize = 1 << 20;
/// After this long the command counts as hung.
const PATIENCE: Duration = Duration::from_secs(240);
const GOOD: &str = "the good message";
const CONSUME: &str = "consume t -s s";
const ROLES: [&str; 3] = [CONSUME, "consume t -s s -t shared", "read t -f"];

/// The running command, with the lines of both its outputs.
struct Capped {
    child: Child,
    lines: Receiver<String>,
    seen: Vec<String>,
    deadline: Instant,
}

impl Capped {
    fn start(server: &Server, arguments: &str) -> Self {
        let mut child = Command::new("/bin/sh")
            .args([
                "-c",
                "ulimit -v 524288 && exec \"$0\" \"$@\"",
                env!("CARGO_BIN_EXE_pulsarcat"),
            ])
            .args(arguments.split(' '))
            .args(["--url", server.url(), "--on-bad-message", "skip"])
            .env_clear()
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, lines) = mpsc::channel();
        let outputs: [Box<dyn Read + Send>; 2] = [
            Box::new(child.stdout.take().unwrap()),
            Box::new(child.stderr.take().unwrap()),
        ];
        for output in outputs {
            let (sender, mut lines) = (
                sender.clone(),
                BufReader::new(output).lines().map_while(Result::ok),
            );
            std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        }
        println!("case {arguments}");
        Self {
            child,
            lines,
            seen: Vec::new(),
            deadline: Instant::now() + PATIENCE,
        }
    }

    /// Whether there was another line.
    fn read(&mut self) -> bool {
        let line = self
            .lines
            .recv_timeout(self.deadline.saturating_duration_since(Instant::now()));
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "it hangs");
        line.inspect(|line| println!("{line:.400}"))
            .map(|line| self.seen.push(line))
            .is_ok()
    }

    /// Waits until `count` lines have held these words.
    #[track_caller]
    fn await_lines(&mut self, count: usize, words: &str) {
        while self.seen.iter().filter(|line| line.contains(words)).count() < count {
            assert!(
                self.read(),
                "it ended with {:?} before it said {words:?}",
                self.child.wait()
            );
        }
    }

    /// A panic gives 101, and running out of memory gives no status.
    fn status(mut self) -> Option<i32> {
        while self.read() {}
        assert!(!self.seen.iter().any(|line| line.contains("panicked")));
        self.child.wait().unwrap().code()
    }

    fn stop(self) -> Option<i32> {
        Command::new("/bin/sh")
            .args(["-c", &format!("kill {}", self.child.id())])
            .status()
            .unwrap();
        self.status()
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn broker(config: Config) -> Server {
    let server = Server::start(config).unwrap();
    server.cluster().create_subscription("t", "s");
    server
}

/// The good message follows the bad entries, the causes are named, and only the good one is acknowledged.
/// Each cause stands for as many lines as it is listed.
#[track_caller]
fn assert_survives(arguments: &str, bad: impl IntoIterator<Item = Entry>, causes: &[&str]) {
    let server = broker(Config {
        withheld_chunks_stall: false,
        max_unacked: 0,
        ..Config::default()
    });
    bad.into_iter()
        .for_each(|entry| _ = server.cluster().append("t", entry));
    let good = server.cluster().publish("t", Publication::single(GOOD));
    let mut command = Capped::start(&server, arguments);
    command.await_lines(1, GOOD);
    for cause in causes {
        command.await_lines(causes.iter().filter(|other| *other == cause).count(), cause);
    }
    assert!(matches!(command.stop(), Some(0 | 3)));
    let cluster = server.cluster();
    let acks = cluster.acks().iter().filter(|ack| ack.subscription == "s");
    let acks: Vec<_> = acks.map(|ack| (ack.entry, ack.cumulative)).collect();
    assert_eq!(
        acks,
        Vec::from_iter(arguments.starts_with(CONSUME).then_some((good[0], false)))
    );
    assert_eq!(cluster.violations(), []);
}

fn edited(entry: &Entry, edit: impl FnOnce(&mut MessageMetadata)) -> Entry {
    let mut metadata = entry.metadata().unwrap().clone();
    edit(&mut metadata);
    Entry::new(&metadata, entry.payload().unwrap())
}

fn batch() -> Publication {
    Publication::batch(["a", "b", "c"])
}

fn chunked(sequence_id: u64) -> Publication {
    Publication::chunked("abc", 1).sequence_id(sequence_id)
}

#[test]
fn wrong_checksums() {
    let bad = [
        Publication::single("a"),
        batch(),
        batch().codec(Codec::Zstd),
        chunked(1),
    ];
    let bad = bad
        .map(|publication| publication.damage(Damage::Checksum).entries())
        .concat();
    ROLES
        .iter()
        .for_each(|role| assert_survives(role, bad.clone(), &["[checksum_mismatch]"; 4]));
}

#[test]
fn metadata_cut_short_at_every_byte() {
    let whole = batch().entry();
    let metadata_end = whole.bytes().len() - whole.payload().unwrap().len();
    let mut bad: Vec<_> = (0..metadata_end)
        .map(|size| Entry::from_bytes(whole.bytes().slice(..size)))
        .collect();
    bad.extend(
        [Damage::Metadata, Damage::MetadataSize].map(|damage| batch().damage(damage).entry()),
    );
    ROLES
        .iter()
        .for_each(|role| assert_survives(role, bad.clone(), &vec!["[malformed_entry]"; bad.len()]));
}

#[test]
fn absurd_sizes_and_counts_in_an_entry() {
    let compressed = || batch().codec(Codec::Lz4);
    let cases = [
        (
            compressed().damage(Damage::UncompressedSize(u32::MAX)),
            "(max_message_size)",
        ),
        (
            compressed().damage(Damage::UncompressedSize(128 << 20)),
            "does not decompress to the 134217728",
        ),
        (
            batch().damage(Damage::BatchCount(i32::MAX)),
            "(max_batch_messages)",
        ),
        (
            batch().damage(Damage::BatchCount(1_000_000)),
            "its batch is malformed",
        ),
        (
            batch().damage(Damage::BatchCount(i32::MIN)),
            "a batch of -2147483648",
        ),
        (batch().damage(Damage::Batch), "its batch is malformed"),
        (
            chunked(1).damage(Damage::ChunkedSize(i32::MAX)),
            "(max_message_size)",
        ),
        (
            chunked(2).damage(Damage::ChunkedSize(128 << 20)),
            "not the 134217728 that they state",
        ),
        (
            chunked(3).damage(Damage::ChunkCount(i32::MAX)),
            "chunks are over the limit of 100000",
        ),
    ];
    let bad = cases
        .iter()
        .flat_map(|(publication, _)| publication.entries());
    let causes: Vec<_> = cases.iter().map(|(_, cause)| *cause).collect();
    ROLES
        .iter()
        .for_each(|role| assert_survives(role, bad.clone(), &causes));
}

/// Each inflates to 600 MiB, more than the cap.
fn bombs() -> [(CompressionType, Vec<u8>); 5] {
    const SIZE: usize = 600 * MIB;
    let mebibyte = |codec: Codec| codec.compress(&vec![0; MIB]);
    let zlib = mebibyte(Codec::ZlibSyncFlushed);
    // One literal, and a match of it whose length goes on and on.
    let lz4 = [
        &b"\x1f\0\x01\0"[..],
        &vec![0xff; SIZE / 255],
        b"\0\x50\0\0\0\0\0",
    ]
    .concat();
    // The size as a varint, a literal of 64 bytes, and copies of those.
    let snappy = [
        &b"\x80\x80\x80\xac\x02\xf0\x3f"[..],
        &[0; 64],
        &b"\xfe\x40\0".repeat(SIZE / 64 - 1),
    ]
    .concat();
    [
        (CompressionType::Lz4, lz4),
        (
            CompressionType::Zlib,
            [&zlib[..2], &zlib[2..].repeat(SIZE / MIB)].concat(),
        ),
        (
            CompressionType::Zstd,
            mebibyte(Codec::Zstd).repeat(SIZE / MIB),
        ),
        (CompressionType::Snappy, snappy),
        (
            CompressionType::Snappy,
            mebibyte(Codec::SnappyFramed).repeat(SIZE / MIB),
        ),
    ]
}

#[test]
fn payloads_that_inflate_past_the_cap() {
    for (codec, bomb) in bombs() {
        println!("case {codec:?}");
        // A producer may state no size, or a false one.
        let bad = [0, 1000].into_iter().flat_map(|stated| {
            let parts = Publication::chunked(bomb.clone(), 4 * MIB)
                .sequence_id(stated.into())
                .entries();
            parts.into_iter().map(move |part| {
                edited(&part, |it| {
                    (it.compression, it.uncompressed_size) = (Some(codec.into()), Some(stated))
                })
            })
        });
        assert_survives(
            CONSUME,
            bad,
            &[
                "(max_message_size)",
                "does not decompress to the 1000 bytes",
            ],
        );
    }
}

/// Chunk `index` of message `number`, which states that its 1,000 chunks have `size` bytes together.
fn chunk(number: usize, index: usize, size: usize, payload: &[u8]) -> Entry {
    let metadata = MessageMetadata {
        uuid: Some(number.to_string().into()),
        chunk_id: Some(index as i32),
        num_chunks_from_msg: Some(1000),
        total_chunk_msg_size: Some(size as i32),
        ..MessageMetadata::default()
    };
    Entry::new(&metadata, payload)
}

#[test]
fn many_chunked_messages_that_never_finish() {
    for role in ROLES {
        let bad = (0..1500).map(|number| chunk(number, 0, 1000, b"a"));
        assert_survives(
            &format!("{role} --chunk-expiry 5s"),
            bad,
            &["max_pending_chunked", "(chunk_expiry)"],
        );
    }
}

#[test]
fn unfinished_chunks_that_outweigh_the_cap() {
    let payload = vec![0; 4 * MIB];
    let many = (0..150).map(|number| chunk(number, 0, 8 * MIB, &payload));
    assert_survives(
        &format!("{CONSUME} --chunk-expiry 5s"),
        many,
        &["chunk_memory", "(chunk_expiry)"],
    );
    let endless = (0..150).map(|index| chunk(0, index, 128 * MIB, &payload));
    assert_survives(
        &format!("{CONSUME} --chunk-expiry 5s"),
        endless,
        &["hold more than they state"],
    );
}

#[test]
fn names_that_outweigh_the_cap() {
    let name = |number: usize| Some([number.to_string().as_bytes(), &vec![b'x'; 4 * MIB]].concat());
    let uuids =
        (0..150).map(|number| edited(&chunk(0, 0, 1000, b"a"), |it| it.uuid = name(number)));
    assert_survives(ROLES[1], uuids, &["uuid"]);
    let entry = Publication::single("a").damage(Damage::Compression).entry();
    let versions = (0..150).map(|number| edited(&entry, |it| it.schema_version = name(number)));
    assert_survives(&format!("{CONSUME} -o json"), versions, &["schema version"]);
}

#[test]
fn a_stream_that_loses_its_framing_is_replaced() {
    let largest = (257 * MIB as u32).to_be_bytes();
    let cases: [(&[u8], &str); 4] = [
        (b"\xff\xff\xff\xff", "4294967295 bytes is over the limit"),
        (
            b"\0\0\0\x04\x7f\xff\xff\xff",
            "runs past the end of its frame",
        ),
        (b"\0\0\0\x06\0\0\0\x02\xff\xff", "a command is malformed"),
        // The largest frame that any broker may announce, whose bytes never come.
        (&largest, "ping"),
    ];
    for (bytes, cause) in cases {
        let server = broker(Config {
            max_message_size: Some(i32::MAX),
            keep_alive: None,
            ..Config::default()
        });
        let mut command =
            Capped::start(&server, &format!("{CONSUME} -X keepAliveIntervalSeconds=1"));
        server
            .cluster()
            .publish("t", Publication::single("the first message"));
        server.wait_until(|cluster| cluster.backlog("t", "s") == 0);
        let mut cluster = server.cluster();
        cluster
            .connections()
            .into_iter()
            .for_each(|connection| cluster.send_raw(connection, bytes));
        cluster.publish("t", Publication::single(GOOD));
        drop(cluster);
        command.await_lines(1, GOOD);
        command.await_lines(1, cause);
        assert_eq!(
            (command.stop(), server.cluster().backlog("t", "s")),
            (Some(0), 0)
        );
    }
}

#[test]
fn an_absurd_number_of_partitions() {
    let server = broker(Config::default());
    server
        .cluster()
        .inject_times(Request::PartitionMetadata, Fault::Ignore, usize::MAX);
    let mut command = Capped::start(&server, &format!("{CONSUME} --timeout 200s"));
    server.wait_until(|cluster| cluster.count(Request::PartitionMetadata) > 0);
    let asked = server
        .cluster()
        .commands()
        .iter()
        .find_map(|received| match &received.command {
            wire::Command::PartitionMetadata(request) => {
                Some((received.connection, request.request_id))
            }
            _ => None,
        });
    let (connection, request_id) = asked.unwrap();
    let response = Some(wire::MetadataOutcome::Success.into());
    let answer = wire::PartitionMetadataResponse {
        partitions: Some(u32::MAX),
        request_id,
        response,
        ..Default::default()
    };
    server
        .cluster()
        .send_raw(connection, &command_frame(answer));
    command.await_lines(1, "over the limit of 10000 (max_partitions)");
    assert_eq!(command.status(), Some(1));
}

#[test]
fn endless_redirects() {
    let server = broker(Config::default());
    server
        .cluster()
        .inject_times(Request::Lookup, Fault::Redirect, usize::MAX);
    let mut command = Capped::start(&server, &format!("{CONSUME} --timeout 5s"));
    command.await_lines(1, "redirected 20 times");
    assert_eq!(command.status(), Some(1));

    server.cluster().heal();
    let mut command = Capped::start(&server, CONSUME);
    server
        .cluster()
        .publish("t", Publication::single("the first message"));
    server.wait_until(|cluster| cluster.backlog("t", "s") == 0);
    server
        .cluster()
        .inject_times(Request::Lookup, Fault::Redirect, usize::MAX);
    server.cluster().unload("t");
    server.cluster().publish("t", Publication::single(GOOD));
    command.await_lines(1, "(max_redirects)");
    server.cluster().heal();
    command.await_lines(1, GOOD);
    assert_eq!(
        (command.stop(), server.cluster().backlog("t", "s")),
        (Some(0), 0)
    );
}
