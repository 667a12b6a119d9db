//! Finds the address on which a pod gossips.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Deserialize;

use crate::discover::DEFAULT_PORT;

/// This annotation holds a port's number or name.
const PORT_ANNOTATION: &str = "consul.hashicorp.com/auto-join-port";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    name: Option<String>,
    container_port: Option<u16>,
    host_port: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[serde(rename = "hostIP")]
    host_ip: String,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Pod {
    /// Returns `None` unless the pod is running and ready. A pod that reports no readiness counts
    /// as ready.
    pub(super) fn address(&self, host_network: bool) -> Option<SocketAddr> {
        let Status { phase, conditions, pod_ip, host_ip } = &self.status;
        let is_unready = |it: &Condition| it.r#type == "Ready" && it.status != "True";
        if phase != "Running" || conditions.iter().any(is_unready) {
            return None;
        }
        let ip = if host_network { host_ip } else { pod_ip }.parse().ok()?;
        Some(SocketAddr::new(ip, self.port(host_network)?))
    }

    fn port(&self, host_network: bool) -> Option<u16> {
        let wanted = self.metadata.annotations.get(PORT_ANNOTATION).map_or("", |text| text.trim());
        if wanted.is_empty() {
            return Some(DEFAULT_PORT);
        }
        let ports = self.spec.containers.iter().flat_map(|container| &container.ports);
        let port = ports
            .filter(|port| port.name.as_deref() == Some(wanted))
            .filter_map(|port| if host_network { port.host_port } else { port.container_port })
            .chain(wanted.parse().ok())
            .find(|port| *port != 0);
        if port.is_none() {
            let pod = &self.metadata.name;
            tracing::warn!("pod {pod:?} is not joined: its {PORT_ANNOTATION} names no port");
        }
        port
    }
}
