//! The address that a server listens on.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("expected IP:PORT, such as 127.0.0.1:8080 or [::1]:8080")]
    NotTcp,
    #[error("expected a path after unix:")]
    NoPath,
}

impl Address {
    /// Parses `IP:PORT`, `localhost:PORT`, or `:PORT`, which means every IPv4 address.
    pub(crate) fn parse_tcp(text: &str) -> Result<SocketAddr, AddressError> {
        let text = text.trim();
        let with_port = |ip: Ipv4Addr, port: &str| port.parse().map(|port| (ip, port).into()).ok();
        let address = match serin_util::host_port::split(text) {
            ("", Some(port)) => with_port(Ipv4Addr::UNSPECIFIED, port),
            (host, Some(port)) if host.eq_ignore_ascii_case("localhost") => {
                with_port(Ipv4Addr::LOCALHOST, port)
            }
            _ => text.parse().ok(),
        };
        address.ok_or(AddressError::NotTcp)
    }

    /// Returns whether only this machine can reach the address.
    pub(crate) fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }

    /// Returns where a client reaches a server on `address`. A wildcard address becomes loopback.
    pub(crate) fn reachable(address: SocketAddr) -> SocketAddr {
        match address {
            _ if !address.ip().is_unspecified() => address,
            SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
            SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        }
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        match text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
            Some("") => Err(AddressError::NoPath),
            Some(path) => Ok(Self::Unix(path.into())),
            None => {
                Self::parse_tcp(text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/'))
                    .map(Self::Tcp)
            }
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_read() {
        for (text, address) in [
            (" http://localhost:1/", "127.0.0.1:1"),
            ("[::1]:2", "[::1]:2"),
            (":3", "0.0.0.0:3"),
            ("unix:///run/s", "unix:/run/s"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), address);
        }
        let is_local = |text: &str| text.parse::<Address>().unwrap().is_local();
        assert_eq!([":3", "[::]:3", "[::1]:3", "unix:s"].map(is_local), [false, false, true, true]);
        assert_eq!("7460".parse::<Address>(), Err(AddressError::NotTcp));
    }
}
