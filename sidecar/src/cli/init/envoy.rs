//! Envoy's configuration.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::Context;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::Feed;
use crate::net::Address;

/// Returns Envoy's configuration. Values are inserted as JSON, which is valid YAML and escapes any
/// path.
pub(super) fn configuration(
    listen: SocketAddr,
    feed: &Feed,
    filter: &Path,
    trusted: &[IpNet],
    upstream_ca: &Path,
    access_log: Option<&Path>,
) -> anyhow::Result<String> {
    let text = |path: &Path| {
        path.to_str().map(Value::from).with_context(|| format!("{path:?} is not UTF-8"))
    };
    let address = match &feed.address {
        Address::Tcp(address) => socket(*address),
        Address::Unix(path) => json!({"pipe": {"path": text(path)?}}),
    };
    let token = feed.token.as_ref().map(|source| format!(" token={}", source.tokens.first()));
    let tls = feed.tls.as_ref().map(|(ca, name)| {
        text(ca).map(|ca| format!("\n    transport_socket: {}", transport_socket(&ca, name)))
    });
    let xds_token = feed.token.as_ref().map(|source| {
        let value = format!("Bearer {}", source.tokens.first());
        format!("\n      - {}", json!({"key": "authorization", "value": value}))
    });
    let log = access_log.map(text).transpose()?;
    let for_log = |template: &str| match &log {
        Some(file) => super::fill(template.trim_end(), &[("file", file.to_string())]),
        None => String::new(),
    };
    let values = [
        ("access_log", for_log(include_str!("envoy-log.yaml"))),
        ("log_filter", for_log(include_str!("envoy-log-filter.yaml"))),
        ("annotate", for_log(" annotate=true")),
        ("name", listen.to_string()),
        ("xds_token", xds_token.unwrap_or_default()),
        ("upstream_ca", text(upstream_ca)?.to_string()),
        ("listen", socket(listen).to_string()),
        ("feed", address.to_string()),
        ("filter", text(filter)?.to_string()),
        ("token", token.unwrap_or_default()),
        ("feed_tls", tls.transpose()?.unwrap_or_default()),
        ("trusted_chain", trusted_chain(trusted, for_log("\n          access_log: *access_log"))),
    ];
    Ok(super::fill(include_str!("envoy.yaml"), &values))
}

/// Returns a second filter chain, for connections from trusted proxies.
fn trusted_chain(networks: &[IpNet], access_log: String) -> String {
    if networks.is_empty() {
        return String::new();
    }
    // Envoy refuses a chain that lists one range twice.
    let ranges = IpNet::aggregate(&networks.to_vec()).into_iter().map(
        |network| json!({"address_prefix": network.network(), "prefix_len": network.prefix_len()}),
    );
    let values = [("ranges", Value::from_iter(ranges).to_string()), ("access_log", access_log)];
    format!("\n\n{}", super::fill(include_str!("envoy-trusted.yaml"), &values).trim_end())
}

/// Envoy checks a certificate's name only if it is told to.
fn transport_socket(ca: &Value, name: &str) -> Value {
    let is_ip = name.parse::<IpAddr>().is_ok();
    let kind = if is_ip { "IP_ADDRESS" } else { "DNS" };
    json!({
        "name": "envoy.transport_sockets.tls",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
            "sni": if is_ip { "" } else { name },
            "common_tls_context": {
                // With its default maximum of TLS 1.2, Envoy refuses a P-384 certificate.
                "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
                "validation_context": {
                    "trusted_ca": {"filename": ca},
                    "match_typed_subject_alt_names": [{"san_type": kind, "matcher": {"exact": name}}],
                },
            },
        },
    })
}

fn socket(address: SocketAddr) -> Value {
    let mut socket = json!({"address": address.ip(), "port_value": address.port()});
    if address.is_ipv6() && address.ip().is_unspecified() {
        socket["ipv4_compat"] = true.into();
    }
    json!({"socket_address": socket})
}
