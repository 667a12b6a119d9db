//! Splits `HOST[:PORT]`. Each caller has its own rules for which hosts and ports are valid.

use std::net::IpAddr;

/// Returns the host, and the text after the last colon if there is one.
///
/// An IPv6 address such as `::1` or `[::1]` counts as a host with no port. Brackets are kept.
pub fn split(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if parse_ip(text).is_none() => (host, Some(port)),
        _ => (text, None),
    }
}

/// Parses an IP address, which may be in brackets.
pub fn parse_ip(host: &str) -> Option<IpAddr> {
    host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_colons_of_an_ipv6_address_do_not_start_a_port() {
        for (text, host, port) in [
            ("web", "web", None),
            ("web:80", "web", Some("80")),
            ("web:", "web", Some("")),
            (":80", "", Some("80")),
            ("::1", "::1", None),
            ("[::1]", "[::1]", None),
            ("[::1]:80", "[::1]", Some("80")),
        ] {
            assert_eq!(split(text), (host, port));
        }
    }
}
