//! Taking the place of a client agent.

use std::fs;

use serin_tests::{Cluster, Consul, GOSSIP_KEY, READ_ONLY, Security, Sidecar, Status, world};

use super::{NAME, assert_follows};

#[test]
fn an_agents_own_folder_works_as_it_is() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::FULL);
    let server = cluster.server();
    let token =
        server.token("agent", &format!(r#"{READ_ONLY} node "{NAME}" {{ policy = "write" }}"#));
    let (folder, data_dir, gossip) = (world.dir("consul.d"), world.dir("data"), world.address());
    let (ip, port, join) = (gossip.ip(), gossip.port(), server.gossip);
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|file| cluster.certificates.path(file));
    let base = format!(
        r#"
        # Written for Consul.
        datacenter = "dc1"
        node_name  = "overridden"
        data_dir   = {data_dir:?}
        bind_addr  = "{ip}"
        encrypt    = "{GOSSIP_KEY}"
        retry_join = ["{join}"]
        disable_update_check = true
        ports {{
          serf_lan = {port}
          http     = -1
          dns      = -1
        }}
        acl {{
          enabled = true
          tokens {{
            agent   = "{token}"
            default = "{token}"
          }}
        }}
        "#
    );
    let tls = format!(
        r#"
        ca_file   = "{ca}"
        cert_file = "{cert}"
        key_file  = "{key}"
        verify_outgoing        = true
        verify_server_hostname = true
        "#
    );
    fs::write(folder.join("base.hcl"), base).unwrap();
    fs::write(folder.join("node.json"), format!(r#"{{"node_name": "{NAME}"}}"#)).unwrap();
    fs::write(folder.join("tls.hcl"), tls).unwrap();
    fs::write(folder.join("README"), "Not configuration.").unwrap();

    let mut agent = Consul::from_folder(&world, NAME, gossip, &folder);
    agent.wait_until_synced(&world);
    agent.leave(server);

    let sidecar =
        Sidecar::spawn_without_data_dir(&world, &world.address().to_string(), |command| {
            command.arg("--consul-config").arg(&folder);
        });
    let sidecar = cluster.wait_until_joined(NAME, sidecar);
    assert_eq!(server.wait_for_member(NAME, Status::Alive)["Port"], port);
    assert_follows(&sidecar, server, 1);
    let log = sidecar.process.log();
    assert_eq!(log.matches("disable_update_check").count(), 1);
    assert!(!log.contains(&token) && !log.contains(GOSSIP_KEY));
}
