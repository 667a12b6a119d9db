//! Envoy's configuration.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};

use crate::net::Address;

/// Values go in as JSON, which is also YAML and keeps any path plain text.
pub(super) fn configuration(
    listen: SocketAddr,
    feed: &Address,
    filter: &Path,
) -> anyhow::Result<String> {
    let text = |path: &Path| {
        path.to_str().map(Value::from).with_context(|| format!("{path:?} is not UTF-8"))
    };
    let feed = match feed {
        Address::Tcp(address) => socket(*address),
        Address::Unix(path) => json!({"pipe": {"path": text(path)?}}),
    };
    let values = [("listen", socket(listen)), ("feed", feed), ("filter", text(filter)?)];
    Ok(super::fill(
        include_str!("envoy.yaml"),
        &values.map(|(name, value)| (name, value.to_string())),
    ))
}

fn socket(address: SocketAddr) -> Value {
    let mut socket = json!({"address": address.ip(), "port_value": address.port()});
    if address.is_ipv6() && address.ip().is_unspecified() {
        socket["ipv4_compat"] = true.into();
    }
    json!({"socket_address": socket})
}
