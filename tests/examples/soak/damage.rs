//! Stores entries that no official producer would write.

use std::io::{Read, Write};
use std::net::TcpStream;

use pulsar_testkit::wire::{self, Command};
use pulsar_testkit::{Damage, Publication, command_frame, publish_frame, split_frame};
use pulsar_tests::live::{Broker, PATIENCE, unique};

/// A broker refuses a wrong checksum, so the damage lies behind a right one.
pub fn publish(broker: &Broker, topic: &str) {
    let address = broker.url().trim_start_matches("pulsar://");
    let mut socket = TcpStream::connect(address).expect("the broker listens");
    socket
        .set_read_timeout(Some(PATIENCE))
        .expect("the timeout is not zero");
    let mut ask = |frame: Vec<u8>| exchange(&mut socket, &frame);
    ask(command_frame(wire::Connect {
        protocol_version: Some(21),
        ..Default::default()
    }));
    ask(command_frame(wire::Lookup {
        topic: topic.into(),
        request_id: 1,
        ..Default::default()
    }));
    ask(command_frame(wire::Producer {
        topic: topic.into(),
        request_id: 2,
        ..Default::default()
    }));
    let batch = || Publication::batch(["a", "b", "c"]);
    let publications = [
        batch().damage(Damage::Compression),
        batch().damage(Damage::Batch),
        Publication::chunked([7; 3000], 1000).producer(&unique("never-finishes")),
    ];
    for (sequence_id, publication) in (0..).zip(publications) {
        let first = publication.sequence_id(sequence_id).entries().remove(0);
        let answer = ask(publish_frame(
            wire::Publish {
                sequence_id,
                ..Default::default()
            },
            &first,
        ));
        assert!(matches!(answer, Command::PublishReceipt(_)), "{answer:?}");
    }
}

fn exchange(socket: &mut TcpStream, frame: &[u8]) -> Command {
    socket.write_all(frame).expect("the broker reads");
    let mut answer = vec![0; 4];
    socket.read_exact(&mut answer).expect("the broker answers");
    let size = u32::from_be_bytes(answer[..].try_into().expect("four bytes"));
    socket
        .take(size.into())
        .read_to_end(&mut answer)
        .expect("the answer is whole");
    let frame = split_frame(&mut answer.as_slice()).ok().flatten();
    frame
        .and_then(|frame| frame.command)
        .expect("the answer is a command")
}
