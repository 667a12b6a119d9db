//! The address at which a command reaches the admin API.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serin_routing::text::is_host_name;

use crate::net::Address;

#[derive(Clone)]
pub(super) struct Target {
    pub(super) place: Place,
    pub(super) https: bool,
}

#[derive(Clone)]
pub(super) enum Place {
    /// A name or an IP address, and a port.
    Host(String, u16),
    Unix(PathBuf),
}

impl Target {
    pub(super) fn host(&self) -> &str {
        match &self.place {
            Place::Host(host, _) => host,
            Place::Unix(_) => "localhost",
        }
    }

    /// Returns the value of the `Host` header.
    pub(super) fn authority(&self) -> String {
        match &self.place {
            Place::Host(host, port) if host.contains(':') => format!("[{host}]:{port}"),
            Place::Host(host, port) => format!("{host}:{port}"),
            Place::Unix(_) => self.host().to_owned(),
        }
    }
}

/// Accepts host names, and whatever `serin run --admin` does, since one settings file serves both.
impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (rest, default_port) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (rest, Some(443)),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (rest, Some(80)),
            _ => (text, None),
        };
        let named = || {
            let rest = rest.trim_end_matches('/');
            let (host, port) = match serin_util::host_port::split(rest) {
                (host, Some(port)) => (host, port.parse().ok()?),
                (host, None) => (host, default_port?),
            };
            is_host_name(host).then(|| Place::Host(host.to_owned(), port))
        };
        let place = match rest.parse() {
            Ok(Address::Unix(path)) => Some(Place::Unix(path)),
            Ok(Address::Tcp(address)) => {
                named().filter(|_| rest.starts_with(char::is_alphabetic)).or_else(|| {
                    Some(Place::Host(Address::reachable(address).ip().to_string(), address.port()))
                })
            }
            Err(_) => named(),
        };
        let place = place.ok_or("expected HOST:PORT, https://HOST:PORT or unix:PATH")?;
        Ok(Self { place, https: default_port == Some(443) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Unix(path) => write!(f, "unix:{}", path.display()),
            Place::Host(..) => f.write_str(&self.authority()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_names_and_urls_are_read() {
        for (text, shown, https) in [
            (":1", "127.0.0.1:1", false),
            ("0.0.0.0:1", "127.0.0.1:1", false),
            ("https://[::]:2/", "[::1]:2", true),
            ("https://localhost:3", "localhost:3", true),
            (" HTTPS://serin.example/", "serin.example:443", true),
            ("unix:///run/s", "unix:/run/s", false),
        ] {
            let target: Target = text.parse().unwrap();
            assert_eq!((target.to_string().as_str(), target.https), (shown, https));
        }
        for text in ["", "7461", "serin.example", "http://a:1/path", "ftp://a:1", "unix:"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }
}
