//! `--server`, and the agent's keys that concern the servers.

use std::fs;

use serde_json::json;
use serin_tests::{
    Cluster, Instance, Proxy, READ_ONLY, Ran, Security, Sidecar, Stack, Status, datacenters, world,
};

#[test]
fn a_sidecar_and_the_commands_need_only_a_servers_address() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 1, Security::FULL);
    let policy =
        |name| fs::read_to_string(xtask::root().join(format!("configs/acl/{name}.hcl"))).unwrap();
    let rules = READ_ONLY.to_owned() + &["fleet", "operator", "controller"].map(policy).concat();
    cluster.token = Some(cluster.server().token("all", &rules));
    let (consul, address) = (cluster.server(), cluster.rpc_address());
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        cluster.configure_server(command, address).args(["--server", "exec=false"]);
    });
    let mut stack = Stack::around(&world, sidecar, Proxy::BuiltIn);
    stack.sidecar.process.wait_for_log(&["reporting to the fleet"]);
    let run = |args: &[&str]| Ran::of(cluster.configure_server(world.serin().args(args), address));

    run(&["plan"]).says(0, &["web", "v2"]);
    run(&["set", "web", "v1=0", "v2=1", "--wait"]).says(0, &["Live on"]);
    assert_eq!(stack.serving("web"), ["v2"]);
    stack.sidecar.ask(&world, &["status"]).says(0, &["RPC with"]);
    assert_eq!(consul.get("/v1/agent/members").as_array().unwrap().len(), 1);

    run(&["plan", "--join", "127.0.0.1"]).says(2, &["cannot be used with"]);
    Ran::of(world.serin().args(["plan", "--server", "exec=false"]))
        .says(1, &["cannot find the server"]);
}

#[test]
fn translate_wan_addrs_applies_to_other_datacenters_alone() {
    let world = world!();
    let [local, remote] = datacenters::start(&world, Proxy::BuiltIn);
    for (consul, id) in [(&local, "v1"), (&remote, "v2")] {
        let wan = json!({"wan": {"Address": "127.9.9.9", "Port": 99}});
        consul.register(
            &Instance::new("web", id, "127.1.1.1:11".parse().unwrap()).with("TaggedAddresses", wan),
        );
    }
    local.set_weights("web", &[("v1", 1), ("v2", 1)]);
    local.set("web", &[("failoverDatacenters", "dc2")]);
    for (is_on, remote_port) in [(true, 99), (false, 11)] {
        let file = world.dir("agent").join("a.json");
        fs::write(
            &file,
            json!({"translate_wan_addrs": is_on, "retry_join": [local.gossip]}).to_string(),
        )
        .unwrap();
        let plan =
            Ran::of(world.serin().args(["plan", "--json", "--consul-config"]).arg(file)).json();
        let port = |id: &str| &plan["apps"]["web"]["versions"][id]["instances"][0]["port"];
        assert_eq!([port("v1"), port("v2")], [11, remote_port], "{plan}");
    }
}

#[test]
fn an_agents_networks_and_reconnect_timeout_are_honoured_and_its_provider_can_be_replaced() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let (consul, folder) = (cluster.server(), world.dir("agent"));
    let start = |name: &str, network: &str| {
        let file = folder.join(format!("{name}.json"));
        let keys = json!({
            "serf_lan_allowed_cidrs": [network],
            "advertise_reconnect_timeout": "15m",
            "retry_join": ["provider=gce project_name=p"],
        });
        fs::write(&file, keys.to_string()).unwrap();
        Sidecar::spawn(&world, &world.address().to_string(), |command| {
            command
                .args(["--node", name, "--bind", &world.address().to_string(), "--consul-config"])
                .arg(file);
            command.args(["--join", &format!("exec=echo {}", consul.gossip)]);
        })
    };
    start("outside", "10.0.0.0/8").process.wait_for_log(&["outside serf_lan_allowed_cidrs"]);
    assert_eq!(consul.member("outside"), None);
    let _inside = cluster.wait_until_joined("inside", start("inside", "127.0.0.0/8"));
    assert_eq!(consul.wait_for_member("inside", Status::Alive)["Tags"]["rc_tm"], "15m");
}
