//! Datacenters joined over the WAN.

use serde_json::{Value, json};

use crate::consul::call;
use crate::security::Joining;
use crate::{Consul, Proxy, World, wait_for};

/// Starts one server for each of `dc1`, `dc2` and so on. The first, which a sidecar of `kind` is to
/// follow, can read them all.
pub fn start<const N: usize>(world: &World, kind: Proxy) -> [Consul; N] {
    let wan = [(); N].map(|()| world.address());
    let name = |index: usize| format!("dc{}", index + 1);
    let mut servers: [Consul; N] = std::array::from_fn(|index| {
        let config = json!({"datacenter": name(index), "ports": {"serf_wan": wan[index].port()}});
        Consul::spawn(world, "server", [(); 3].map(|()| world.address()), &["-dev"], &[config])
    });
    servers.iter_mut().for_each(Consul::wait_for_leader);

    let local = &mut servers[0];
    for (index, address) in wan.iter().enumerate().skip(1) {
        local.put(&format!("/v1/agent/join/{address}?wan=1"), Value::Null);
        let path = format!("/v1/catalog/nodes?dc={}", name(index));
        wait_for("a path to the datacenter", || call(local.http, "GET", &path, &Value::Null));
    }
    if kind == Proxy::EnvoyByGossip {
        local.joining = Some(Joining { target: local.gossip, variables: Vec::new() });
    }
    servers
}
