//! Parses the address of the HTTP API, in every form that the Consul CLI accepts.

use std::fmt;
use std::path::PathBuf;

use hyper::Uri;

use crate::error::ConfigError;

#[derive(Clone, Debug)]
pub(crate) enum Address {
    Tcp {
        tls: bool,
        /// The host, without the brackets of an IPv6 address.
        host: String,
        port: u16,
        /// The host and port as written, for the `Host` header.
        authority: String,
        /// This is empty, or has a leading slash and no trailing slash.
        path_prefix: String,
    },
    Unix {
        tls: bool,
        path: PathBuf,
    },
}

impl Address {
    /// `force_tls` wins over `http://`: a request for TLS is never downgraded.
    pub(super) fn parse(text: &str, force_tls: bool) -> Result<Self, ConfigError> {
        let bad = ConfigError::Address;
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "http" => force_tls,
            "https" => true,
            "unix" if rest.is_empty() => return Err(bad("has no socket path")),
            "unix" => {
                return Ok(Self::Unix { tls: force_tls, path: rest.into() });
            }
            _ => return Err(bad("has an unknown scheme")),
        };
        if rest.contains(['@', '?', '#']) {
            return Err(bad(
                "cannot hold credentials or a query (use CONSUL_HTTP_AUTH or CONSUL_HTTP_TOKEN)",
            ));
        }
        let uri: Uri = format!("http://{rest}").parse().map_err(|_| bad("is malformed"))?;
        let authority = uri.authority().ok_or(bad("has no host"))?;
        let port = match authority.port_u16() {
            Some(port @ 1..) => port,
            _ if authority.as_str() != authority.host() => {
                return Err(bad("has a port outside 1 to 65535"));
            }
            _ if tls => 443,
            _ => 80,
        };
        let host = match authority.host().trim_matches(['[', ']']) {
            // `:8500` means this machine, as it does to Go.
            "" => "127.0.0.1",
            host => host,
        };
        Ok(Self::Tcp {
            tls,
            host: host.to_owned(),
            port,
            authority: authority.to_string(),
            path_prefix: uri.path().trim_end_matches('/').to_owned(),
        })
    }

    /// Returns the name that the server's certificate must have by default, or `None` without TLS.
    pub(super) fn tls_host(&self) -> Option<&str> {
        match self {
            Self::Tcp { tls, host, .. } => tls.then_some(host),
            Self::Unix { tls, .. } => tls.then_some("localhost"),
        }
    }

    pub(super) fn authority(&self) -> &str {
        match self {
            Self::Tcp { authority, .. } => authority,
            Self::Unix { .. } => "localhost",
        }
    }

    pub(super) fn path_prefix(&self) -> &str {
        match self {
            Self::Tcp { path_prefix, .. } => path_prefix,
            Self::Unix { .. } => "",
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { tls, authority, path_prefix, .. } => {
                let scheme = if *tls { "https" } else { "http" };
                write!(f, "{scheme}://{authority}{path_prefix}")
            }
            Self::Unix { path, .. } => write!(f, "unix://{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_the_consul_cli_is_read() {
        for (text, force_tls, shown) in [
            ("consul:8500", false, "http://consul:8500"),
            ("http://consul:8501/", true, "https://consul:8501"),
            ("HTTPS://[::1]:8501/api/", false, "https://[::1]:8501/api"),
            ("unix:///run/consul.sock", false, "unix:///run/consul.sock"),
        ] {
            assert_eq!(Address::parse(text, force_tls).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_bad_address_is_refused_without_being_repeated() {
        for text in
            ["", "ftp://h", "h:99999", "h:0", "h:x", "a b", "::1", "unix://", "http://u:hunter2@h"]
        {
            let error = Address::parse(text, false).unwrap_err();
            assert!(!error.to_string().contains("hunter2"));
        }
    }
}
