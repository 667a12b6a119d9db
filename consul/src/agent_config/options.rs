//! Reads the keys that restrict or adjust how a member gossips and calls the servers.

use std::time::Duration;

use regex_lite::Regex;

use super::AgentConfigError;
use super::merged::Merged;
use crate::gossip::{GossipOptions, Timing};
use crate::rpc::RpcOptions;

pub(super) fn gossip(keys: &mut Merged<'_>) -> Result<GossipOptions, AgentConfigError> {
    let network = |text: &str| text.parse().map_err(|_| "expected a network, such as 10.0.0.0/8");
    let networks = keys.list("serf_lan_allowed_cidrs")?.into_iter().map(|it| it.parse(network));
    Ok(GossipOptions {
        allowed_networks: networks.collect::<Result<_, _>>()?,
        reconnect_timeout: keys.parsed("advertise_reconnect_timeout", go_duration)?,
        timing: timing(keys)?,
    })
}

fn timing(keys: &mut Merged<'_>) -> Result<Timing, AgentConfigError> {
    let time = |text: &str| {
        let allowed = Duration::from_millis(1)..=Duration::from_secs(3600);
        let time = humantime::parse_duration(text).ok().filter(|it| allowed.contains(it));
        time.ok_or("expected a time from 1ms to 1h")
    };
    let count = |text: &str| {
        let count = text.parse::<u8>().ok().filter(|it| *it > 0);
        count.ok_or("expected a number from 1 to 255")
    };
    let usual = Timing::default();
    Ok(Timing {
        gossip_interval: keys
            .parsed("gossip_lan.gossip_interval", time)?
            .unwrap_or(usual.gossip_interval),
        gossip_nodes: keys
            .parsed("gossip_lan.gossip_nodes", count)?
            .map_or(usual.gossip_nodes, usize::from),
        probe_interval: keys
            .parsed("gossip_lan.probe_interval", time)?
            .unwrap_or(usual.probe_interval),
        probe_timeout: keys
            .parsed("gossip_lan.probe_timeout", time)?
            .unwrap_or(usual.probe_timeout),
        retransmit_mult: keys
            .parsed("gossip_lan.retransmit_mult", count)?
            .map_or(usual.retransmit_mult, u32::from),
        suspicion_mult: keys
            .parsed("gossip_lan.suspicion_mult", count)?
            .map_or(usual.suspicion_mult, u32::from),
    })
}

/// The servers parse this text themselves, so it is only checked.
fn go_duration(text: &str) -> Result<String, &'static str> {
    let pattern = Regex::new(r"^([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h)){1,3}$");
    let is_valid = pattern.is_ok_and(|pattern| pattern.is_match(text));
    is_valid.then(|| text.to_owned()).ok_or("expected a time, such as 15m")
}

pub(super) fn rpc(keys: &mut Merged<'_>) -> Result<RpcOptions, AgentConfigError> {
    let default = keys.one(&["tls.defaults.tls_min_version", "tls_min_version"])?;
    let least = keys.one(&["tls.internal_rpc.tls_min_version"])?.or(default);
    let default = keys.text(&["tls.defaults.tls_cipher_suites", "tls_cipher_suites"])?;
    let suites = keys.text(&["tls.internal_rpc.tls_cipher_suites"])?.or(default);
    let suites = suites.iter().flat_map(|list| list.split(','));
    Ok(RpcOptions {
        translate_wan_addresses: keys.boolean(&["translate_wan_addrs"])?.unwrap_or(false),
        requires_tls13: least.map_or(Ok(false), |setting| setting.parse(is_tls13))?,
        cipher_suites: suites.map(|name| name.trim().to_owned()).collect(),
        login: None,
    })
}

/// serin never uses a version before TLS 1.2, so each of those means the same.
fn is_tls13(version: &str) -> Result<bool, &'static str> {
    match version.to_ascii_lowercase().as_str() {
        "tlsv1_3" | "tls13" => Ok(true),
        "tls_auto" | "tlsv1_0" | "tlsv1_1" | "tlsv1_2" | "tls10" | "tls11" | "tls12" => Ok(false),
        _ => Err("expected TLSv1_2 or TLSv1_3"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gossip_lan_replaces_only_the_values_that_it_has() {
        let text = "gossip_lan { probe_timeout = \"1.5s\"\n suspicion_mult = 6 }";
        let files = [("a.hcl".into(), text.to_owned())];
        let probe_timeout = Duration::from_millis(1500);
        let expected = Timing { probe_timeout, suspicion_mult: 6, ..Timing::default() };
        assert_eq!(timing(&mut Merged::new(&files).unwrap()).unwrap(), expected);
    }
}
