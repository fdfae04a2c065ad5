//! OAuth2, with an issuer on loopback that signs the secured broker's tokens.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use pulsar_tests::live::{Broker, eventually};
use serde_json::{Value, json};

use crate::security::{
    assert_hidden, assert_reads, assert_refused, assert_still_attached, file_with, filled_topic,
    follow, path, read_with_tls,
};

const SECRET: &str = "client-secret-of-the-clerk";
const HOUR: Duration = Duration::from_secs(3600);

struct Issuer {
    url: String,
    lifetime: Duration,
    /// How many more requests it answers with 503.
    outage: AtomicUsize,
    /// Each form that it granted a token for, and that token.
    grants: Mutex<Vec<(String, String)>>,
}

impl Issuer {
    fn start(lifetime: Duration) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/realms/shop", listener.local_addr().unwrap());
        let issuer = Arc::new(Self {
            url,
            lifetime,
            outage: 0.into(),
            grants: Mutex::default(),
        });
        let served = issuer.clone();
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|socket| served.serve(&socket))
        });
        issuer
    }

    fn serve(&self, mut socket: &TcpStream) {
        let mut reader = BufReader::new(socket);
        let head: Vec<_> = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let size = head.iter().find_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        });
        let form = std::io::read_to_string(reader.take(size.unwrap_or(0))).unwrap();
        let (status, body) = self.answer(head[0].trim_end_matches(" HTTP/1.1"), form);
        let body = body.to_string();
        write!(
            socket,
            "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
    }

    fn answer(&self, request: &str, form: String) -> (u16, Value) {
        if self
            .outage
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| {
                left.checked_sub(1)
            })
            .is_ok()
        {
            return (503, Value::Null);
        }
        match request {
            "GET /realms/shop/.well-known/openid-configuration" => (
                200,
                json!({"token_endpoint": format!("{}/token", self.url)}),
            ),
            "POST /realms/shop/token" if form.contains(&format!("client_secret={SECRET}")) => {
                let token = Broker::secured()
                    .secrets()
                    .token("clerk", Some(self.lifetime));
                self.grants.lock().unwrap().push((form, token.clone()));
                (
                    200,
                    json!({"access_token": token, "expires_in": self.lifetime.as_secs()}),
                )
            }
            "POST /realms/shop/token" => (
                401,
                json!({"error": "invalid_client", "error_description": form}),
            ),
            _ => (404, Value::Null),
        }
    }

    fn key(&self, secret: &str) -> String {
        json!({"type": "client_credentials", "client_id": "clerk", "client_secret": secret, "issuer_url": self.url})
            .to_string()
    }

    fn key_file(&self, secret: &str) -> PathBuf {
        file_with(&self.key(secret))
    }

    fn grants(&self) -> Vec<(String, String)> {
        self.grants.lock().unwrap().clone()
    }
}

#[test]
fn options_and_both_forms_of_parameters_get_a_token() {
    let (topic, issuer) = (filled_topic(), Issuer::start(HOUR));
    let (file, url) = (issuer.key_file(SECRET), &issuer.url);
    let options = [
        "--oauth2-credentials",
        path(&file),
        "--oauth2-audience",
        "urn:c",
        "--oauth2-scope",
        "a b",
    ];
    assert_reads(
        read_with_tls(&topic, &options).args(["--oauth2-issuer", &format!("{url}/")]),
        SECRET,
    );
    let data = format!(
        "data:application/json;base64,{}",
        BASE64_STANDARD.encode(issuer.key(SECRET))
    );
    let file_url = format!("file://{}", path(&file));
    for parameters in [
        json!({"issuerUrl": url, "privateKey": file_url, "audience": "urn:c", "scope": "a b"})
            .to_string(),
        format!("issuerUrl:{url},privateKey:{data},audience:urn:c,scope:a b"),
    ] {
        let plugin = "authPlugin=org.apache.pulsar.client.impl.auth.oauth2.AuthenticationOAuth2";
        assert_reads(
            read_with_tls(
                &topic,
                &["-X", plugin, "-X", &format!("authParams={parameters}")],
            ),
            SECRET,
        );
    }
    let form = format!(
        "grant_type=client_credentials&audience=urn%3Ac&scope=a+b&client_id=clerk&client_secret={SECRET}"
    );
    assert_eq!(
        issuer
            .grants()
            .into_iter()
            .map(|grant| grant.0)
            .collect::<Vec<_>>(),
        [form.as_str(); 3]
    );
}

#[test]
fn a_token_that_expires_is_renewed_on_the_same_connection() {
    let (topic, issuer) = (filled_topic(), Issuer::start(Duration::from_secs(4)));
    let running = follow(
        &topic,
        &["--oauth2-credentials", path(&issuer.key_file(SECRET))],
    );
    eventually("whether it was renewed twice", true, || {
        issuer.grants().len() >= 3
    });
    let outcome = assert_still_attached(running, &topic);
    issuer
        .grants()
        .iter()
        .for_each(|(_, token)| assert_hidden(&outcome, token));
}

#[test]
fn an_outage_is_waited_out_and_one_token_serves_all_connections() {
    let (topic, issuer) = (filled_topic(), Issuer::start(HOUR));
    issuer.outage.store(2, Ordering::SeqCst);
    let key = issuer.key_file(SECRET);
    // A standalone broker has clients connect a second time, as through a proxy.
    let outcome = read_with_tls(&topic, &["--oauth2-credentials", path(&key), "-vv"]).run();
    assert_eq!(
        (
            outcome.json().len(),
            outcome.stderr.matches(" connected").count()
        ),
        (3, 2),
        "{outcome:?}"
    );
    assert_eq!(issuer.grants().len(), 1);
}

#[test]
fn each_mistake_names_its_cause() {
    let (topic, issuer) = (filled_topic(), Issuer::start(HOUR));
    let wrong = "a-secret-that.is/wrong";
    for (key, url, cause) in [
        (
            issuer.key(wrong),
            issuer.url.clone(),
            "401 Unauthorized: invalid_client",
        ),
        (issuer.key(wrong), format!("{}s", issuer.url), "404"),
        (issuer.key(wrong), "issuer".into(), "not an https://"),
        (
            issuer.key(wrong).replace("client_id", "id"),
            issuer.url.clone(),
            "client_id",
        ),
        (
            format!("client_secret={wrong}"),
            issuer.url.clone(),
            "not JSON",
        ),
    ] {
        let key = file_with(&key);
        let command = || {
            read_with_tls(
                &topic,
                &["--oauth2-credentials", path(&key), "--oauth2-issuer", &url],
            )
        };
        assert_refused(command, "credentials", cause, wrong);
    }
}
