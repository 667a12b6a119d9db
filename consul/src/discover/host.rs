//! A join target that is an IP address or a DNS name.

use std::net::SocketAddr;
use std::str::FromStr;

use serin_util::host_port;

use super::{DiscoverError, JoinTargetError};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Host {
    /// A DNS name, or an IP address without brackets.
    name: String,
    port: Option<u16>,
}

impl Host {
    /// Returns the address of every A and AAAA record.
    pub(super) async fn find(&self, default_port: u16) -> Result<Vec<SocketAddr>, DiscoverError> {
        let found =
            tokio::net::lookup_host((self.name.as_str(), self.port.unwrap_or(default_port))).await;
        Ok(found.map_err(DiscoverError::Dns)?.collect())
    }
}

impl FromStr for Host {
    type Err = JoinTargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bad = JoinTargetError::Address;
        if text.contains("://") {
            return Err(bad("is a URL, but gossip has a port of its own, usually 8301"));
        }
        let (name, port) = match host_port::split(text) {
            (name, Some(port)) => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (name, Some(port.ok_or(bad("has a port outside 1 to 65535"))?))
            }
            (name, None) => (name, None),
        };
        let name = match host_port::parse_ip(name) {
            Some(ip) => ip.to_string(),
            None if is_dns_name(name) => name.to_owned(),
            None => return Err(bad("is neither an IP address nor a host name")),
        };
        Ok(Self { name, port })
    }
}

/// The resolver would read a mistyped `10.0.1` as 10.0.0.1, so a name must contain a letter.
fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    text.strip_suffix('.').unwrap_or(text).split('.').all(is_label)
        && text.chars().any(|c| c.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_optional_in_every_spelling() {
        for (text, name, port) in [
            ("10.0.0.1", "10.0.0.1", None),
            ("10.0.0.1:9", "10.0.0.1", Some(9)),
            ("::1", "::1", None),
            ("[::1]", "::1", None),
            ("[::1]:9", "::1", Some(9)),
            ("consul.internal.", "consul.internal.", None),
            ("consul_1:9", "consul_1", Some(9)),
        ] {
            assert_eq!(text.parse::<Host>().unwrap(), Host { name: name.into(), port });
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", ":9", "h:", "h:0", "h:99999", "a b", "a,b", "a..b", "10.0.1", "http://h"] {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }
}
