//! OAuth2's client-credentials flow (RFC 6749, section 4.4), with the endpoint found by discovery.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pulsar_core::{BrokerAddress, Credentials, Error};
use serde_json::{Value, json};
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{Authenticator, unobtainable};
use crate::source::{Source, text};
use crate::sync::lock;
use crate::tls;

const OPENID_METADATA: &str = "/.well-known/openid-configuration";
/// Below the client's default connect timeout, so that an error names the issuer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'*');
const MAX_ANSWER_SIZE: u64 = 1 << 20;

/// Gets access tokens from an OAuth2 issuer with a client's id and secret, and uses each for nine tenths
/// of its life. An issuer that is down gives a [retryable](Error::is_retryable) error.
#[derive(Debug)]
pub struct OAuth2 {
    key: Source,
    issuer: Option<Issuer>,
    audience: Option<String>,
    scope: Option<String>,
    ca: Option<Source>,
    metadata_path: String,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    grant: Option<Grant>,
    /// Callers that waited for a failed request share its error, or they would pile up behind a silent issuer.
    failure: Option<(Instant, Error)>,
}

#[derive(Debug)]
struct Grant {
    token: Credentials,
    /// By the wall clock, which unlike the monotonic one runs while the machine sleeps.
    asked: SystemTime,
    lifetime: Duration,
}

impl OAuth2 {
    /// With a client's id and secret. It also needs an [`issuer`](Self::issuer).
    pub fn new(client_id: &str, client_secret: &str) -> Self {
        let key = json!({"client_id": client_id, "client_secret": client_secret});
        Self::key_json(key.to_string())
    }

    /// With Pulsar's JSON key file, which has `client_id`, `client_secret` and perhaps `issuer_url`,
    /// `audience` and `scope`. It is read for each token.
    pub fn key_file(path: impl Into<PathBuf>) -> Self {
        Self::with_key(Source::file("OAuth2 credentials", path))
    }

    /// Like [`key_file`](Self::key_file), from memory.
    pub fn key_json(json: impl Into<Vec<u8>>) -> Self {
        Self::with_key(Source::bytes("OAuth2 credentials", json))
    }

    fn with_key(key: Source) -> Self {
        let (metadata_path, state) = (OPENID_METADATA.to_owned(), Mutex::default());
        Self {
            key,
            issuer: None,
            audience: None,
            scope: None,
            ca: None,
            metadata_path,
            state,
        }
    }

    /// The issuer's URL, in place of the key file's.
    #[must_use]
    pub fn issuer(self, url: impl Into<String>) -> Self {
        Self {
            issuer: Some(Issuer(url.into())),
            ..self
        }
    }

    /// Whom the token is for, usually the cluster.
    #[must_use]
    pub fn audience(self, audience: impl Into<String>) -> Self {
        Self {
            audience: Some(audience.into()),
            ..self
        }
    }

    /// The scopes to ask for, separated by spaces.
    #[must_use]
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self {
            scope: Some(scope.into()),
            ..self
        }
    }

    /// Trusts these authorities for the issuer's certificate, in place of the system's.
    #[must_use]
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self {
            ca: Some(Source::file("issuer's CA", path)),
            ..self
        }
    }

    /// Where the issuer's metadata is. The default is `/.well-known/openid-configuration`, which follows
    /// the issuer's own path; any other goes in front of it, as RFC 8414 has it.
    #[must_use]
    pub fn metadata_path(self, path: impl Into<String>) -> Self {
        Self {
            metadata_path: path.into(),
            ..self
        }
    }

    fn fetch(&self) -> Result<Grant, Error> {
        let key = self.key.parse(read_key).map_err(unobtainable)?;
        let field = |name: &str| {
            key[name]
                .as_str()
                .map(str::trim)
                .filter(|text| !text.is_empty())
        };
        let issuer = self
            .issuer
            .clone()
            .or_else(|| field("issuer_url").map(|url| Issuer(url.into())));
        let issuer = issuer.ok_or_else(|| {
            unobtainable(format!(
                "no issuer is set, and no issuer_url is in {}",
                self.key
            ))
        })?;
        let form = [
            ("grant_type", Some("client_credentials")),
            ("audience", self.audience.as_deref().or(field("audience"))),
            ("scope", self.scope.as_deref().or(field("scope"))),
        ];
        let form: Vec<_> = form
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect();
        let granted = self.ask(
            &issuer,
            form,
            field("client_id").unwrap_or_default(),
            field("client_secret").unwrap_or_default(),
        );
        granted.map_err(|cause| {
            cause.context(format_args!("no token from the OAuth2 issuer {issuer:?}"))
        })
    }

    fn ask<'a>(
        &self,
        issuer: &Issuer,
        mut form: Vec<(&str, &'a str)>,
        id: &'a str,
        secret: &'a str,
    ) -> Result<Grant, Error> {
        let metadata_url = issuer.metadata_url(&self.metadata_path)?;
        let agent = self.agent(&metadata_url)?;
        // RFC 6749, section 2.3.1, has both parts escaped before they are joined.
        let escaped_secret = utf8_percent_encode(secret, ESCAPED).to_string();
        let basic = BASE64_STANDARD.encode(format!(
            "{}:{escaped_secret}",
            utf8_percent_encode(id, ESCAPED)
        ));
        let secrets = [basic.as_str(), &escaped_secret, secret];
        let metadata = read_answer(agent.get(&metadata_url).call(), &secrets)
            .map_err(|cause| cause.context(metadata_url.path()))?;
        let endpoint = metadata["token_endpoint"].as_str();
        let endpoint =
            endpoint.ok_or_else(|| unobtainable("its metadata names no token_endpoint"))?;
        let asked = SystemTime::now();
        // A redirect could lead the secret anywhere.
        let mut request = agent.post(endpoint).config().max_redirects(0).build();
        if wants_basic(&metadata) {
            request = request.header("authorization", format!("Basic {basic}"));
        } else {
            form.extend([("client_id", id), ("client_secret", secret)]);
        }
        let answer = read_answer(request.send_form(form), &secrets)?;
        let token = answer["access_token"]
            .as_str()
            .filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| unobtainable("its answer has no access_token"))?;
        let seconds = &answer["expires_in"];
        let seconds = seconds
            .as_f64()
            .or_else(|| seconds.as_str()?.parse().ok())
            .unwrap_or_default();
        // A token's own expiry is rounded down to a second.
        let lifetime = Duration::try_from_secs_f64(seconds - 1.0).unwrap_or_default();
        Ok(Grant {
            token: Credentials::token(token),
            asked,
            lifetime,
        })
    }

    fn agent(&self, url: &Uri) -> Result<Agent, Error> {
        let is_secure = url.scheme_str() == Some("https");
        let roots = match (&self.ca, is_secure) {
            (None, false) => tls::authorities(None).unwrap_or_default(),
            (ca, _) => tls::authorities(ca.as_ref()).map_err(unobtainable)?,
        };
        let roots: Vec<_> = roots
            .iter()
            .map(|root| Certificate::from_der(root).to_owned())
            .collect();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&roots))
            .unversioned_rustls_crypto_provider(tls::provider());
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(is_secure)
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .http_status_as_error(false)
            .accept("application/json")
            .timeout_global(Some(REQUEST_TIMEOUT));
        Ok(config.build().new_agent())
    }
}

impl Authenticator for OAuth2 {
    fn credentials(&self, _: &BrokerAddress, _: Option<&[u8]>) -> Result<Credentials, Error> {
        let called = Instant::now();
        let mut state = lock(&self.state);
        let younger_than = |state: &State, tenths: u32| {
            let grant = state.grant.as_ref()?;
            (grant.asked.elapsed().ok()? < grant.lifetime / 10 * tenths)
                .then(|| grant.token.clone())
        };
        if let Some(token) = younger_than(&state, 9) {
            return Ok(token);
        }
        let cause = match &state.failure {
            Some((failed, cause)) if *failed > called => cause.clone(),
            _ => match self.fetch() {
                Ok(grant) => return Ok(state.grant.insert(grant).token.clone()),
                Err(cause) => state.failure.insert((Instant::now(), cause)).1.clone(),
            },
        };
        younger_than(&state, 10).ok_or(cause)
    }
}

#[derive(Clone)]
struct Issuer(String);

impl Issuer {
    fn metadata_url(&self, metadata_path: &str) -> Result<Uri, Error> {
        let url = self.0.trim().trim_end_matches('/');
        let url = url
            .strip_suffix(metadata_path)
            .unwrap_or(url)
            .parse::<Uri>()
            .ok();
        let joined = url.and_then(|url| {
            let scheme = url
                .scheme_str()
                .filter(|scheme| ["http", "https"].contains(scheme))?;
            let (host, path) = (url.authority()?, url.path().trim_end_matches('/'));
            let joined = match metadata_path {
                OPENID_METADATA => format!("{scheme}://{host}{path}{metadata_path}"),
                _ => format!("{scheme}://{host}{metadata_path}{path}"),
            };
            joined.parse().ok()
        });
        joined.ok_or_else(|| unobtainable("that is not an https:// or http:// URL"))
    }
}

/// Leaves out a user and a password.
impl fmt::Debug for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}",
            self.0.rsplit('@').next().unwrap_or_default().escape_debug()
        )
    }
}

/// Java's client puts the secret in the body, so an issuer that serves Pulsar takes that unless it says otherwise.
fn wants_basic(metadata: &Value) -> bool {
    let methods = metadata["token_endpoint_auth_methods_supported"].as_array();
    let offers =
        |name: &str| methods.is_some_and(|methods| methods.iter().any(|method| method == name));
    offers("client_secret_basic") && !offers("client_secret_post")
}

fn read_key(bytes: &[u8]) -> Result<Value, String> {
    let text = text(bytes)?;
    // Parsing into a `Value` fails only on syntax, and those errors quote nothing.
    let key: Value =
        serde_json::from_str(&text).map_err(|cause| format!("is not JSON: {cause}"))?;
    let is_missing = |name: &&str| key[name].as_str().is_none_or(|text| text.trim().is_empty());
    match ["client_id", "client_secret"].into_iter().find(is_missing) {
        Some(name) => Err(format!("has no text for {name}")),
        None => Ok(key),
    }
}

fn read_answer(
    answer: Result<Response<Body>, ureq::Error>,
    secrets: &[&str],
) -> Result<Value, Error> {
    let mut answer = answer.map_err(explain)?;
    let body = answer
        .body_mut()
        .with_config()
        .limit(MAX_ANSWER_SIZE)
        .read_to_vec()
        .map_err(explain)?;
    let (status, body) = (answer.status(), serde_json::from_slice::<Value>(&body));
    if status.is_success() {
        return body.map_err(|_| unobtainable("its answer is not JSON"));
    }
    let body = body.unwrap_or_default();
    let said = ["error", "error_description"]
        .into_iter()
        .filter_map(|name| body[name].as_str());
    let said: String = said.map(|text| format!(": {text}")).collect();
    let said = secrets
        .iter()
        .fold(said, |said, secret| said.replace(secret, "…"));
    // An issuer may quote the request, in which the secret is escaped.
    let said = said.split("client_secret=").next().unwrap_or_default();
    let said: String = said
        .chars()
        .take(300)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    let is_passing = status.is_server_error() || [408, 429].contains(&status.as_u16());
    Err(unobtainable(format!("it answers {status}{said}")).with_retryable(is_passing))
}

fn explain(cause: ureq::Error) -> Error {
    use ureq::Error::{BadUri, BodyExceedsLimit, Http, Io, RequireHttpsOnly, Rustls};
    let of_tls = match &cause {
        Io(cause) => tls::fault_in(cause),
        Rustls(fault) => Some(fault),
        _ => None,
    };
    let error = match (of_tls, &cause) {
        (Some(rustls::Error::InvalidCertificate(fault)), _) => unobtainable(
            tls::certificate_fault(fault, "the authorities trusted for it"),
        ),
        (Some(fault), _) => unobtainable(format!("TLS failed: {fault}")),
        (_, RequireHttpsOnly(_)) => unobtainable("it leads from https:// to plain http://"),
        (_, BadUri(_) | Http(_)) => unobtainable("it names an endpoint that is not a URL"),
        (_, BodyExceedsLimit(_)) => unobtainable("its answer is larger than 1 MiB"),
        (_, Io(cause)) => unobtainable(cause.to_string()).with_retryable(true),
        _ => unobtainable(cause.to_string()).with_retryable(true),
    };
    if let Some(fault) = of_tls {
        return error.with_source(fault.clone());
    }
    match cause {
        Io(cause) => error.with_source(cause),
        // The other kinds may quote a URL, and with it a secret.
        _ => error,
    }
}
