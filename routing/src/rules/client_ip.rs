//! Finds groups that can never match a client's address, and suggests replacements.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

/// Explains why an exact group can never match under `client_ip`. Returns `None` if it can match.
pub(super) fn mismatch(group: &str) -> Option<String> {
    let advice = match (group.parse::<IpAddr>(), group.parse::<IpNet>()) {
        // The empty group is for a request with no address, as over a unix socket.
        _ if group.is_empty() => return None,
        (Ok(ip), _) => {
            let written = ip.to_canonical().to_string();
            if written.eq_ignore_ascii_case(group) {
                return None;
            }
            format!("write the address as {written}")
        }
        (_, Ok(IpNet::V4(network))) => format!("for this network, write {}", regex_for(network)),
        (_, Ok(IpNet::V6(_))) => "for a network, write a regex such as ~^2001:db8:".to_owned(),
        _ => r"write one address, or a regex such as ~^10\.".to_owned(),
    };
    Some(format!(
        "the group {group:?} never matches, as client_ip compares whole addresses; {advice}"
    ))
}

/// Returns a regex group that matches exactly the addresses in the network.
fn regex_for(network: Ipv4Net) -> String {
    let (first, last) = (network.network().octets(), network.broadcast().octets());
    let fixed = usize::from(network.prefix_len().div_ceil(8));
    let octets = first.into_iter().zip(last).take(fixed).map(|(low, high)| {
        let values = Vec::from_iter((low..=high).map(|value| value.to_string())).join("|");
        if low == high { values } else { format!("({values})") }
    });
    let end = match fixed {
        0 => r"\d+\.",
        4 => "$",
        _ => r"\.",
    };
    format!("~^{}{end}", Vec::from_iter(octets).join(r"\."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_cannot_match_gets_one_that_does() {
        for (group, advice) in [
            ("10.0.0.0/8", r"write ~^10\."),
            ("192.168.4.9/22", r"write ~^192\.168\.(4|5|6|7)\."),
            ("192.0.2.2/31", r"write ~^192\.0\.2\.(2|3)$"),
            ("0.0.0.0/0", r"write ~^\d+\."),
            ("2001:db8::/32", "~^2001:db8:"),
            ("2001:db8:0:0::1", "as 2001:db8::1"),
            ("::ffff:192.0.2.1", "as 192.0.2.1"),
            ("10.0.*", r"such as ~^10\."),
        ] {
            assert!(mismatch(group).unwrap().ends_with(advice), "{:?}", mismatch(group));
        }
        for group in ["192.0.2.1", "2001:DB8::1", ""] {
            assert_eq!(mismatch(group), None);
        }
    }
}
