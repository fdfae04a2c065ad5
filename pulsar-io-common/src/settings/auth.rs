//! Java's authentication plug-ins and TLS settings, as this client's own.

use pulsar_core::Error;
use pulsar_security::{BasicAuth, Tls, Token};

use super::table::{AUTH_PARAMS, AUTH_PLUGIN, TLS_CERTIFICATE, TLS_KEY, plain};
use super::value::Value;
use crate::options::ClientOptions;

pub(super) fn plugin(options: ClientOptions, plugin: Value<'_>) -> Result<ClientOptions, Error> {
    let class = plain(plugin.text().rsplit('.').next().unwrap_or_default());
    let url = options.config.url().clone();
    let parameters = || {
        match plugin.all.get(AUTH_PARAMS) {
        None => Err(plugin.fault("needs authParams")),
        Some(parameters) if parameters.given.was_for_tls && !url.is_tls() => {
            Err(parameters.fault(format_args!(
                "was given for a TLS URL, and is not sent in clear to {url}; use pulsar+ssl://, or give a \
             credential for that URL"
            )))
        }
        Some(parameters) => Ok(parameters),
    }
    };
    match class.strip_prefix("authentication").unwrap_or(&class) {
        "disabled" | "none" => Ok(options),
        "token" => Ok(options.authenticator(token(parameters()?)?)),
        "basic" => Ok(options.authenticator(basic(parameters()?)?)),
        "tls" => certificate_plugin(options, plugin),
        "oauth2" => oauth2(options, parameters()?, None),
        "oauth2standardauthzserver" => {
            oauth2(options, parameters()?, Some("/.well-known/oauth-authorization-server"))
        }
        "keystoretls" => {
            Err(plugin.fault("reads a key store; convert that to PEM and use AuthenticationTls"))
        }
        _ => Err(plugin.fault(
            "must be AuthenticationToken, AuthenticationTls, AuthenticationBasic, AuthenticationOAuth2 or \
             AuthenticationDisabled; another method needs an Authenticator in code",
        )),
    }
}

pub(super) fn parameters(
    options: ClientOptions,
    parameters: Value<'_>,
) -> Result<ClientOptions, Error> {
    parameters
        .all
        .get(AUTH_PLUGIN)
        .map(|_| options)
        .ok_or_else(|| parameters.fault("needs authPlugin"))
}

fn token(parameters: Value<'_>) -> Result<Token, Error> {
    let text = match parameters.text() {
        json if json.starts_with('{') => {
            let fields = parameters.fields()?;
            fields.text("file").map_or_else(
                || fields.required("token"),
                |path| Ok(format!("file:{path}")),
            )?
        }
        text => text.to_owned(),
    };
    Ok(if text.starts_with("file:") {
        Token::file(path(&text))
    } else {
        Token::new(text)
    })
}

fn basic(parameters: Value<'_>) -> Result<BasicAuth, Error> {
    let fields = parameters.fields()?;
    let auth = BasicAuth::new(
        &fields.required::<String>("userId")?,
        &fields.required::<String>("password")?,
    );
    auth.map_err(|cause| parameters.fault(format_args!("is wrong: {cause}")))
}

/// The plug-in's files stand unless `tlsCertificateFilePath` was set after them.
fn certificate_plugin(options: ClientOptions, plugin: Value<'_>) -> Result<ClientOptions, Error> {
    let certificate = plugin.all.get(TLS_CERTIFICATE);
    match plugin.all.get(AUTH_PARAMS) {
        Some(parameters) if certificate.is_none_or(|it| it.given.rank < parameters.given.rank) => {
            let fields = parameters.fields()?;
            let [chain, key] =
                ["tlsCertFile", "tlsKeyFile"].map(|name| fields.required::<String>(name));
            let (chain, key) = (path(&chain?), path(&key?));
            with_tls(options, parameters, |tls| tls.certificate_files(chain, key))
        }
        _ => certificate
            .map(|_| options)
            .ok_or_else(|| plugin.fault("needs authParams")),
    }
}

pub(super) fn certificate(
    options: ClientOptions,
    chain: Value<'_>,
) -> Result<ClientOptions, Error> {
    let key = chain.all.get(TLS_KEY).unwrap_or(chain);
    with_tls(options, chain, |tls| {
        tls.certificate_files(path(chain.text()), path(key.text()))
    })
}

pub(super) fn key(options: ClientOptions, key: Value<'_>) -> Result<ClientOptions, Error> {
    key.all
        .get(TLS_CERTIFICATE)
        .map(|_| options)
        .ok_or_else(|| key.fault("needs tlsCertificateFilePath"))
}

/// For a setting that only makes sense with TLS.
pub(super) fn with_tls(
    mut options: ClientOptions,
    setting: Value<'_>,
    change: impl FnOnce(Tls) -> Tls,
) -> Result<ClientOptions, Error> {
    let url = options.config.url();
    if !url.is_tls() {
        return Err(setting.fault(format_args!(
            "asks for TLS, but {url} is a plain URL; use pulsar+ssl://"
        )));
    }
    options.tls = Some(change(options.tls.take().unwrap_or_default()));
    Ok(options)
}

#[cfg(feature = "oauth2")]
fn oauth2(
    options: ClientOptions,
    parameters: Value<'_>,
    metadata_path: Option<&str>,
) -> Result<ClientOptions, Error> {
    use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
    use pulsar_security::OAuth2;

    let fields = parameters.fields()?;
    if fields
        .text("type")
        .is_some_and(|flow| flow != "client_credentials")
    {
        return Err(parameters.fault("must have the type client_credentials"));
    } else if fields.text("tlsCertFile").is_some() {
        return Err(
            parameters.fault("has tlsCertFile, but no certificate can be shown to the issuer")
        );
    }
    let key: String = fields.required("privateKey")?;
    let mut flow = match key
        .strip_prefix("data:")
        .and_then(|url| url.split_once(','))
    {
        Some((kind, data)) => {
            let json = if kind.ends_with(";base64") {
                BASE64_STANDARD_NO_PAD
                    .decode(data.trim_end_matches('='))
                    .ok()
            } else {
                Some(percent_decoded(data).into())
            };
            let json =
                json.ok_or_else(|| parameters.fault("has a privateKey that is not valid base64"))?;
            OAuth2::key_json(json)
        }
        None => OAuth2::key_file(path(&key)),
    };
    type Setter = fn(OAuth2, String) -> OAuth2;
    let options_of_flow: [(Option<&str>, Setter); 5] = [
        (fields.text("issuerUrl"), OAuth2::issuer),
        (fields.text("audience"), OAuth2::audience),
        (fields.text("scope"), OAuth2::scope),
        (fields.text("trustCertsFilePath"), OAuth2::ca_file),
        (
            fields.text("wellKnownMetadataPath").or(metadata_path),
            OAuth2::metadata_path,
        ),
    ];
    for (text, set) in options_of_flow {
        if let Some(text) = text {
            flow = set(flow, text.to_owned());
        }
    }
    Ok(options.authenticator(flow))
}

#[cfg(not(feature = "oauth2"))]
fn oauth2(_: ClientOptions, _: Value<'_>, _: Option<&str>) -> Result<ClientOptions, Error> {
    Err(Error::new(
        pulsar_core::ErrorCode::Unsupported,
        "this build lacks the Cargo feature `oauth2`",
    ))
}

/// A path, or a `file:` URL with any number of slashes.
pub(super) fn path(text: &str) -> String {
    let Some(url) = text.strip_prefix("file:") else {
        return text.to_owned();
    };
    let url = url.trim();
    let on_this_host = url
        .strip_prefix("//localhost")
        .filter(|path| path.starts_with('/'));
    let path = on_this_host.or(url.strip_prefix("//")).unwrap_or(url);
    let has_drive = cfg!(windows) && path.starts_with('/') && path.get(2..3) == Some(":");
    percent_decoded(&path[usize::from(has_drive)..])
}

fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into_owned()
}
