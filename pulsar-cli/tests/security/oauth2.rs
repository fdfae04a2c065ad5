//! How the client's secret reaches an OAuth2 issuer.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use base64::prelude::{BASE64_STANDARD, Engine};
use pulsar_testkit::Config;

use crate::support::{file, pulsarcat, read, serve};

/// The token request that an issuer with these methods gets.
fn token_request(methods: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let metadata = format!(
        r#"{{"token_endpoint": "{url}/token", "token_endpoint_auth_methods_supported": {methods}}}"#
    );
    let issuer = std::thread::spawn(move || {
        answer(&listener, &metadata);
        answer(&listener, r#"{"access_token": "a.b", "expires_in": 600}"#)
    });
    let key = file(format!(
        r#"{{"client_id": "a:b", "client_secret": "c+d", "issuer_url": "{url}"}}"#
    ));
    read(
        serve(Config::default()).url(),
        &["--oauth2-credentials", &key],
    )
    .assert_hello();
    issuer.join().unwrap()
}

fn answer(listener: &TcpListener, json: &str) -> String {
    let mut stream = BufReader::new(listener.accept().unwrap().0);
    let mut request = String::new();
    while stream.read_line(&mut request).unwrap() > 2 {}
    let length = request
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    stream
        .by_ref()
        .take(length)
        .read_to_string(&mut request)
        .unwrap();
    let head = format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}",
        json.len()
    );
    write!(stream.get_mut(), "{head}\r\n\r\n{json}").unwrap();
    request
}

#[test]
fn the_secret_goes_where_the_issuers_metadata_wants_it() {
    let request = token_request(r#"["client_secret_basic", "private_key_jwt"]"#);
    assert!(
        request.contains(&format!("Basic {}", BASE64_STANDARD.encode("a%3Ab:c%2Bd"))),
        "{request}"
    );
    assert!(
        request.ends_with("\r\ngrant_type=client_credentials"),
        "{request}"
    );
    for methods in [r#"["client_secret_basic", "client_secret_post"]"#, "null"] {
        let request = token_request(methods);
        assert!(
            request.contains("client_secret=c%2Bd") && !request.contains("Basic"),
            "{request}"
        );
    }
}

#[test]
fn each_proxy_variable_applies_to_the_issuer() {
    let key =
        file(r#"{"client_id": "a", "client_secret": "b", "issuer_url": "https://issuer.invalid"}"#);
    let server = serve(Config::default());
    let names = [
        "ALL_PROXY",
        "all_proxy",
        "HTTPS_PROXY",
        "https_proxy",
        "HTTP_PROXY",
        "http_proxy",
    ];
    for name in names {
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (heard, request)) = (proxy.local_addr().unwrap(), std::sync::mpsc::channel());
        std::thread::spawn(move || {
            let mut line = String::new();
            BufReader::new(proxy.accept().unwrap().0)
                .read_line(&mut line)
                .unwrap();
            heard.send(line).unwrap();
        });
        let url = format!("http://{address}");
        let mut variables = Vec::from(names.map(|other| (other, "")));
        variables.extend([("NO_PROXY", ""), ("no_proxy", ""), (name, url.as_str())]);
        let arguments = [
            "read",
            "orders",
            "--url",
            server.url(),
            "--timeout",
            "2s",
            "--oauth2-credentials",
            &key,
        ];
        assert_eq!(pulsarcat(&arguments, &variables).status, Some(1));
        let line = request
            .recv_timeout(std::time::Duration::from_secs(30))
            .unwrap();
        assert!(
            line.starts_with("CONNECT issuer.invalid:443 "),
            "{name}: {line}"
        );
    }
}
