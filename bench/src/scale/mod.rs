//! What sidecars cost Consul's servers. `docs/scale.md` has the method.

pub(crate) mod apps;
pub(crate) mod fleet;
pub(crate) mod instances;

use std::net::SocketAddr;

use serin_tests::Sidecar;

use crate::rig::Rig;

/// Returns a heading that names the Consul in use, since these costs depend on its version.
fn heading(rig: &Rig, title: &str) -> String {
    let agent = rig.consul().get("/v1/agent/self");
    format!("{title}, Consul {}", agent["Config"]["Version"].as_str().unwrap())
}

/// Starts a sidecar that reaches Consul at `address`, by `--server` or `--consul-addr`.
fn sidecar(rig: &Rig, flag: &str, address: SocketAddr, args: &[&str]) -> Sidecar {
    let mut sidecar = Sidecar::spawn(rig.world, &rig.world.address().to_string(), |command| {
        command.args([flag, &address.to_string()]).args(args);
    });
    sidecar.wait_until_ready();
    sidecar
}
