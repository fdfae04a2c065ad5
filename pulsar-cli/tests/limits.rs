//! The limits on files, on an issuer's answers and on encrypted messages.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pulsar_io_mio::{
    Client, ClientOptions, Config, ErrorCode, Keyring, OAuth2, Settings, Subscription,
};
use pulsar_testkit::{Publication, Server, wire};

fn broker() -> Server {
    Server::start(pulsar_testkit::Config::default()).unwrap()
}

#[test]
fn a_file_may_have_four_mebibytes() {
    let path = format!(
        "{}/limits-{}.conf",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    let load = |size: usize| {
        std::fs::write(&path, vec![b'#'; size]).unwrap();
        Settings::new().load(&path).map(drop)
    };
    load(4 << 20).unwrap();
    assert!(
        load((4 << 20) + 1)
            .unwrap_err()
            .to_string()
            .contains("larger than 4 MiB")
    );
    std::fs::remove_file(path).unwrap();
}

#[test]
fn an_issuers_answer_without_end_is_cut_off() {
    let (broker, issuer) = (broker(), TcpListener::bind("127.0.0.1:0").unwrap());
    let flow =
        OAuth2::new("id", "secret").issuer(format!("http://{}", issuer.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut socket in issuer.incoming().flatten() {
            BufReader::new(&socket)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            _ = socket.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
            while socket.write_all(&[b' '; 4096]).is_ok() {}
        }
    });
    let client =
        Client::connect(ClientOptions::new(Config::new(broker.url()).unwrap()).authenticator(flow));
    let error = client
        .unwrap()
        .subscribe(Subscription::shared("s").topic("t"))
        .unwrap_err();
    assert!(
        error.code() == ErrorCode::Credentials && error.to_string().contains("1 MiB"),
        "{error:?}"
    );
}

#[test]
fn only_so_many_wrapped_keys_of_a_message_are_tried() {
    for (size, tries) in [(2048, 32), (2049, 0)] {
        let key = |number| wire::EncryptionKeys {
            key: "k".into(),
            value: vec![number; size],
            metadata: vec![],
        };
        let (broker, asked) = (broker(), Arc::new(AtomicUsize::new(0)));
        let message = Publication::single("a")
            .metadata(|it| it.encryption_keys = (0..100).map(key).collect());
        broker.cluster().publish("t", message);
        let counter = asked.clone();
        let keyring = Keyring::new().lookup(move |_, _| {
            counter.fetch_add(1, SeqCst);
            Ok(None)
        });
        let client = Client::connect(broker.url()).unwrap();
        let mut reader = client
            .subscribe(Subscription::reader().topic("t").decryptor(keyring))
            .unwrap();
        let error = reader.recv().unwrap().unwrap_err();
        assert_eq!(
            (error.code(), asked.load(SeqCst)),
            (ErrorCode::Decryption, tries)
        );
    }
}
