//! Certificates that a real broker is not easily given, on a TLS front to the model broker.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pulsar_testkit::{Config, Publication, Server};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned, SupportedProtocolVersion,
};

use crate::support::{Outcome, file, read, serve};

struct Front {
    server: Server,
    url: String,
    authority: CertifiedIssuer<'static, KeyPair>,
}

struct Setup {
    host: &'static str,
    years: (i32, i32),
    version: &'static SupportedProtocolVersion,
    wants_certificate: bool,
    is_own_authority: bool,
    has_proxy: bool,
}

const USUAL: Setup = Setup {
    host: "127.0.0.1",
    years: (2020, 4000),
    version: &TLS13,
    wants_certificate: false,
    is_own_authority: false,
    has_proxy: false,
};

impl Front {
    fn start(setup: Setup) -> Self {
        let mut leaf = CertificateParams::new([setup.host.to_owned()]).unwrap();
        (leaf.not_before, leaf.not_after) = (
            date_time_ymd(setup.years.0, 1, 1),
            date_time_ymd(setup.years.1, 1, 1),
        );
        let mut root = if setup.is_own_authority {
            leaf.clone()
        } else {
            CertificateParams::default()
        };
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let (certificate, key) = match setup.is_own_authority {
            true => (authority.der().clone(), authority.key()),
            false => (
                leaf.signed_by(&key, &authority).unwrap().der().clone(),
                &key,
            ),
        };
        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone()).unwrap();
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = match setup.wants_certificate {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[setup.version])
            .unwrap()
            .with_client_cert_verifier(clients)
            .with_single_cert(vec![certificate], key.serialize_der().try_into().unwrap());
        let config = Arc::new(config.unwrap());

        let server = serve(Config {
            proxy: setup.has_proxy.then(String::new),
            ..Config::default()
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, behind) = (
            listener.local_addr().unwrap(),
            server.url().replace("pulsar://", ""),
        );
        // Behind a proxy, the broker has a name that the certificate lacks.
        let advertised = if setup.has_proxy {
            format!("localhost:{}", address.port())
        } else {
            address.to_string()
        };
        server.cluster().advertise_tls(0, &advertised);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let outside =
                    StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
                let inside = TcpStream::connect(&behind).unwrap();
                thread::spawn(move || relay(outside, inside));
            }
        });
        Self {
            server,
            url: format!("pulsar+ssl://{address}"),
            authority,
        }
    }

    fn read(&self, arguments: &[&str]) -> Outcome {
        read(
            &self.url,
            &[&["--tls-ca", &file(self.authority.pem())], arguments].concat(),
        )
    }
}

fn relay(
    mut outside: StreamOwned<ServerConnection, TcpStream>,
    mut inside: TcpStream,
) -> io::Result<()> {
    fn pass(from: &mut impl Read, to: &mut impl Write, buffer: &mut [u8]) -> io::Result<()> {
        match from.read(buffer) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => to.write_all(&buffer[..count]).and_then(|()| to.flush()),
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                Ok(())
            }
            Err(cause) => Err(cause),
        }
    }
    outside.sock.set_nodelay(true)?;
    outside.conn.complete_io(&mut outside.sock)?;
    for socket in [&outside.sock, &inside] {
        socket.set_read_timeout(Some(Duration::from_millis(1)))?;
    }
    let mut buffer = vec![0; 1 << 20];
    loop {
        pass(&mut outside, &mut inside, &mut buffer)?;
        pass(&mut inside, &mut outside, &mut buffer)?;
    }
}

#[test]
fn messages_of_every_size_cross_both_versions() {
    for version in [&TLS12, &TLS13] {
        let front = Front::start(Setup { version, ..USUAL });
        let values: Vec<String> = (0..22)
            .map(|power| "x".repeat((1 << power) + power))
            .collect();
        for value in &values {
            front
                .server
                .cluster()
                .publish("orders", Publication::single(value.as_str()));
        }
        assert!(front.read(&[]).stdout == format!("hello\n{}\n", values.join("\n")));
    }
}

#[test]
fn the_library_gives_the_error_of_rustls_as_the_source() {
    use pulsar_io_mio::{Client, ClientOptions, Subscription, Tls};
    use std::error::Error as _;

    let front = Front::start(Setup {
        host: "broker.test",
        ..USUAL
    });
    let options = ClientOptions::new(pulsar_io_mio::Config::new(&front.url).unwrap());
    let client = Client::connect(options.tls(Tls::new().ca_pem(front.authority.pem()))).unwrap();
    let error = client
        .subscribe(Subscription::reader().topic("orders"))
        .unwrap_err();
    let cause = error.source().unwrap().downcast_ref::<rustls::Error>();
    assert!(
        matches!(cause, Some(rustls::Error::InvalidCertificate(_))),
        "{cause:?}"
    );
}

#[test]
fn the_name_is_that_of_the_host_dialled_unless_another_is_given() {
    let front = Front::start(Setup {
        host: "broker.test",
        ..USUAL
    });
    front.read(&[]).assert_error(
        "tls",
        "not for the host name 127.0.0.1: it names broker.test;",
    );
    front
        .read(&["--tls-server-name", "broker.test"])
        .assert_hello();
    front
        .read(&["-X", "tlsEnableHostnameVerification=false"])
        .assert_hello();
    front
        .read(&["--tls-server-name", "a b"])
        .assert_error("tls", "neither a host name");
    let other_authority = file(Front::start(USUAL).authority.pem());
    let any_name = [
        "--tls-ca",
        &other_authority,
        "-X",
        "tlsHostnameVerificationEnable=false",
    ];
    read(&front.url, &any_name).assert_error("tls", "unknown CA");
    Front::start(Setup {
        has_proxy: true,
        ..USUAL
    })
    .read(&[])
    .assert_hello();
}

#[test]
fn a_config_file_turns_no_check_off() {
    let front = Front::start(Setup {
        host: "broker.test",
        ..USUAL
    });
    let token = "authPlugin=AuthenticationToken\nauthParams=token:hunter2\n";
    let shipped = file(format!(
        "{token}tlsAllowInsecureConnection=false\ntlsEnableHostnameVerification=false"
    ));
    front
        .read(&["--config", &shipped])
        .assert_error("tls", "No config file turns this check off; -X ");
    let insecure = front.read(&[
        "--config",
        &file(format!("{token}tlsAllowInsecureConnection = TRUE")),
    ]);
    let lines = Vec::from_iter(insecure.stderr.lines());
    assert!(
        lines[0].contains("is passed over") && lines[1].starts_with("error[tls]"),
        "{insecure:?}"
    );
    assert_eq!(front.server.cluster().commands().len(), 0);
    front
        .read(&[
            "--config",
            &shipped,
            "-X",
            "tlsEnableHostnameVerification=false",
        ])
        .assert_hello();
}

#[test]
fn dates_count_unless_nothing_does() {
    for (years, cause) in [
        ((2020, 2021), "expired"),
        ((3000, 4000), "not valid for another"),
    ] {
        for is_own_authority in [false, true] {
            let front = Front::start(Setup {
                years,
                is_own_authority,
                ..USUAL
            });
            front.read(&[]).assert_error("tls", cause);
            front.read(&["--tls-insecure"]).assert_hello();
        }
    }
}

#[test]
fn a_self_signed_certificate_is_trusted_only_if_it_is_given() {
    let [front, other] = [(); 2].map(|()| {
        Front::start(Setup {
            is_own_authority: true,
            ..USUAL
        })
    });
    front.read(&[]).assert_hello();
    front
        .read(&["--tls-server-name", "other"])
        .assert_error("tls", "not for the host name");
    read(&front.url, &["--tls-ca", &file(other.authority.pem())])
        .assert_error("tls", "is not in the CA file");
}

#[test]
fn a_server_that_wants_a_certificate_says_so() {
    for version in [&TLS12, &TLS13] {
        let front = Front::start(Setup {
            version,
            wants_certificate: true,
            ..USUAL
        });
        front
            .read(&[])
            .assert_error("tls", "wants a client certificate");
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::default()
            .signed_by(&key, &front.authority)
            .unwrap();
        front
            .read(&[
                "--tls-cert",
                &file(key.serialize_pem() + &certificate.pem()),
            ])
            .assert_hello();
    }
}

#[test]
fn a_port_that_hangs_up_on_everything_is_tried_again() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().for_each(drop));
    for (scheme, option) in [("pulsar", "-q"), ("pulsar+ssl", "--tls-insecure")] {
        read(&format!("{scheme}://{address}"), &[option, "--timeout=1s"])
            .assert_error("connect_failed", "gave up");
    }
}

#[test]
fn tls_options_are_refused_with_a_plain_url() {
    let server = serve(Config::default());
    for option in [
        "--tls-ca=a",
        "--tls-cert=a",
        "--tls-server-name=a",
        "--tls-insecure",
        "-XuseTls=true",
    ] {
        read(server.url(), &[option]).assert_error("invalid_config", "is a plain URL");
    }
    assert_eq!(server.cluster().commands(), []);
}

#[test]
fn a_file_that_is_no_certificate_is_named() {
    let (front, key) = (
        Front::start(USUAL),
        file(KeyPair::generate().unwrap().serialize_pem()),
    );
    read(&front.url, &["--tls-ca", &key])
        .assert_error("tls", &format!("the CA file {key} holds no certificate"));
    front
        .read(&["--tls-cert", &file(front.authority.pem())])
        .assert_error("tls", "holds no private key");
}
