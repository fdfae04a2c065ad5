//! Service URLs and the broker addresses in them.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::{ParseError, Parsed};

/// Where a broker or proxy listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerAddress {
    host: String,
    port: u16,
    tls: bool,
}

impl BrokerAddress {
    /// A host name or an IP address, the latter without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the connection must use TLS.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    fn parse(text: &str, tls: bool) -> Result<Self, String> {
        let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, rest)) if host.parse::<Ipv6Addr>().is_ok() => (
                host,
                (!rest.is_empty()).then(|| rest.strip_prefix(':').unwrap_or("?")),
            ),
            _ => {
                let (host, port) = text
                    .split_once(':')
                    .map_or((text, None), |(h, p)| (h, Some(p)));
                if host.is_empty()
                    || !host
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
                {
                    return Err(format!(
                        "{host:?} is not a host name (an IPv6 address goes in brackets)"
                    ));
                }
                (host, port)
            }
        };
        let port = match port {
            None if tls => 6651,
            None => 6650,
            Some(port) => (port.parse().ok().filter(|port| *port != 0))
                .ok_or_else(|| format!("{port:?} is not a port from 1 to 65535"))?,
        };
        Ok(Self {
            host: host.to_ascii_lowercase(),
            port,
            tls,
        })
    }
}

/// Prints `host:port`.
impl fmt::Display for BrokerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

/// A `pulsar://` or `pulsar+ssl://` URL with one or more hosts, separated by commas.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServiceUrl {
    addresses: Vec<BrokerAddress>,
}

impl ServiceUrl {
    /// The hosts, in the order written. There is at least one.
    pub fn addresses(&self) -> &[BrokerAddress] {
        &self.addresses
    }

    /// Whether the scheme is `pulsar+ssl`.
    pub fn is_tls(&self) -> bool {
        self.addresses[0].tls
    }

    fn scheme(&self) -> &'static str {
        if self.is_tls() {
            "pulsar+ssl://"
        } else {
            "pulsar://"
        }
    }
}

impl FromStr for ServiceUrl {
    type Err = ParseError;

    fn from_str(input: &str) -> Result<Self, ParseError> {
        if let Some((_, hosts)) = input.rsplit_once('@') {
            let shown = format!("…@{hosts}");
            return Err(ParseError::new(
                &shown,
                Parsed::ServiceUrl,
                "credentials do not go in the URL",
            ));
        }
        if let Some((before, _)) = input.split_once('?') {
            // It may well hold a token.
            return Err(ParseError::new(
                &format!("{before}?…"),
                Parsed::ServiceUrl,
                "it takes no query",
            ));
        }
        let refuse = |reason: String| ParseError::new(input, Parsed::ServiceUrl, reason);
        let Some((scheme, hosts)) = input.trim().split_once("://") else {
            return Err(refuse(
                "write pulsar://HOST:6650, or pulsar+ssl://HOST:6651 for TLS".into(),
            ));
        };
        let admin = "that is the HTTP admin address; use the binary protocol's, usually";
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "pulsar" => false,
            "pulsar+ssl" => true,
            "http" => return Err(refuse(format!("{admin} pulsar://HOST:6650"))),
            "https" => return Err(refuse(format!("{admin} pulsar+ssl://HOST:6651"))),
            _ => {
                return Err(refuse(
                    "the scheme must be pulsar:// or pulsar+ssl://".into(),
                ));
            }
        };
        let repeated_scheme = format!("{scheme}://");
        let addresses = hosts.split([',', ';']).map(|host| {
            let host = host.trim();
            let host = host
                .strip_prefix(&repeated_scheme)
                .unwrap_or(host)
                .trim_end_matches('/');
            if host.contains('/') {
                return Err("it takes one scheme and no path".into());
            }
            BrokerAddress::parse(host, tls)
        });
        Ok(Self {
            addresses: addresses.collect::<Result<_, _>>().map_err(refuse)?,
        })
    }
}

impl fmt::Display for ServiceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> = self.addresses.iter().map(ToString::to_string).collect();
        write!(f, "{}{}", self.scheme(), hosts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_are_read() {
        for (text, expected) in [
            ("pulsar://a", "pulsar://a:6650"),
            (" PULSAR+SSL://A/ ", "pulsar+ssl://a:6651"),
            ("pulsar://a:1, b:2;pulsar://c", "pulsar://a:1,b:2,c:6650"),
            ("pulsar://[::1]:7,[::1]", "pulsar://[::1]:7,[::1]:6650"),
        ] {
            assert_eq!(text.parse::<ServiceUrl>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn a_bad_url_says_which_is_wanted() {
        for (text, reason) in [
            ("http://a:8080", "pulsar://HOST:6650"),
            ("a:6650", "write pulsar://"),
            ("pulsar://a:x", "not a port"),
            ("pulsar://a:0", "not a port"),
            ("pulsar://", "not a host name"),
            ("pulsar://::1", "brackets"),
            ("pulsar://a/topic", "no path"),
            ("pulsar://a,pulsar+ssl://b", "one scheme"),
        ] {
            let error = text.parse::<ServiceUrl>().unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn a_password_is_not_repeated() {
        let error = "pulsar://me:secret@a"
            .parse::<ServiceUrl>()
            .unwrap_err()
            .to_string();
        assert!(!error.contains("secret"), "{error}");
    }
}
