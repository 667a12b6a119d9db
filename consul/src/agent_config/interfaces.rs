//! Lists this machine's addresses, and classifies them as go-sockaddr does.

use std::net::IpAddr;
use std::{fs, io};

use if_addrs::{IfAddr, IfOperStatus};

/// One address of a network interface.
#[derive(Clone)]
pub(super) struct Interface {
    pub(super) name: String,
    pub(super) ip: IpAddr,
    pub(super) prefix: u8,
    pub(super) is_up: bool,
    /// Whether the default route goes through it.
    pub(super) is_default: bool,
}

pub(super) fn of_this_machine() -> io::Result<Vec<Interface>> {
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let default = default_route(&routes);
    let interfaces = if_addrs::get_if_addrs()?.into_iter().map(|interface| Interface {
        ip: interface.ip(),
        prefix: match &interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        },
        is_up: matches!(interface.oper_status, IfOperStatus::Up) || interface.is_loopback(),
        is_default: default == Some(&interface.name),
        name: interface.name,
    });
    Ok(interfaces.collect())
}

fn default_route(table: &str) -> Option<&str> {
    table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", _, _, _, _, _, "00000000", ..] => Some(name),
        _ => None,
    })
}

impl Interface {
    /// Returns `None` if `network` is not in CIDR form.
    pub(super) fn is_in(&self, network: &str) -> Option<bool> {
        let (base, prefix) = network.trim().split_once('/')?;
        let prefix: u32 = prefix.parse().ok()?;
        Some(match (self.ip, base.parse().ok()?) {
            (IpAddr::V4(ip), IpAddr::V4(base)) => {
                (ip.to_bits() ^ base.to_bits()).leading_zeros() >= prefix
            }
            (IpAddr::V6(ip), IpAddr::V6(base)) => {
                (ip.to_bits() ^ base.to_bits()).leading_zeros() >= prefix
            }
            _ => false,
        })
    }

    /// Returns `None` for an RFC that is not listed here.
    pub(super) fn is_in_rfc(&self, number: &str) -> Option<bool> {
        let networks = match number {
            "1918" => "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16",
            "3927" => "169.254.0.0/16",
            "4193" => "fc00::/7",
            "6598" => "100.64.0.0/10",
            "6890" => {
                "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 \
                 64:ff9b::/96 100::/64 2001::/23 2002::/16 fc00::/7"
            }
            _ => return None,
        };
        Some(self.is_in_any(networks) || (number == "6890" && !self.is_forwardable()))
    }

    pub(super) fn is_private(&self) -> bool {
        self.is_in_rfc("6890") == Some(true)
    }

    pub(super) fn is_link_local(&self) -> bool {
        self.is_in_any("169.254.0.0/16 fe80::/10")
    }

    /// Returns whether RFC 6890 allows routers to forward packets to the address.
    pub(super) fn is_forwardable(&self) -> bool {
        let local = "0.0.0.0/8 127.0.0.0/8 192.0.0.0/24 192.0.2.0/24 198.51.100.0/24 \
                     203.0.113.0/24 240.0.0.0/4 ::/127 ::ffff:0:0/96 2001:db8::/32 2001:10::/28";
        !self.is_link_local() && !self.is_in_any(local)
    }

    fn is_in_any(&self, networks: &str) -> bool {
        networks.split(' ').any(|network| self.is_in(network) == Some(true))
    }
}
