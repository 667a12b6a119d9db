//! serin's own hosts take the filter's plan in either form.
//!
//! Each test misspells a property's name inside the filter, which leaves it only one of the forms.

use std::fs;

use serin_routemap::host::property;
use serin_tests::{
    Consul, Instance, Process, Request, RunningProxy, Sidecar, Stack, World, filter, nginx_module,
    world,
};

#[test]
fn the_encoded_plan_is_enough() {
    assert_both_hosts_route(&filter_without(property::ADDRESSES));
}

#[test]
fn the_separate_properties_are_enough() {
    assert_both_hosts_route(&filter_without(property::PLAN_VERSION));
}

fn filter_without(name: &[u8]) -> Vec<u8> {
    let mut wasm = filter().to_vec();
    let starts = Vec::from_iter((0..wasm.len()).filter(|&at| wasm[at..].starts_with(name)));
    assert!(!starts.is_empty(), "the filter does not hold the name");
    starts.into_iter().for_each(|at| wasm[at] = b'_');
    wasm
}

fn assert_both_hosts_route(wasm: &[u8]) {
    let world = world!();
    let consul = Consul::start(&world);
    let address = world.backend("live");
    world.resolve("live.serin.test", address);
    consul.register(&Instance::new("web", "v1", address).with("Address", "live.serin.test"));
    consul.set("web", &[("versions/v1/weight", "1"), ("upstreamHost", "address")]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let proxies = vec![nginx(&world, &sidecar.feed, wasm), built_in(&world, &sidecar.feed, wasm)];
    let stack = Stack { proxies, sidecar };
    stack.wait_until_live(|routes| routes.is_up("web", "v1"));

    for proxy in &stack.proxies {
        let reply = proxy.client().send(Request::to("web"));
        assert_eq!(reply.backend(), "live");
        assert_eq!(reply.header("seen-host").split(':').next(), Some("live.serin.test"));
    }
}

fn nginx(world: &World, feed: &str, wasm: &[u8]) -> RunningProxy {
    let (dir, address) = (world.dir("nginx-config"), world.address());
    let mut init = world.serin();
    init.args(["init", "nginx", "--listen", &address.to_string(), "--feed", feed]);
    init.arg("--module").arg(nginx_module()).arg("--out").arg(&dir);
    assert!(init.output().unwrap().status.success());
    fs::write(dir.join("filter.wasm"), wasm).unwrap();
    let file = dir.join("nginx.conf");
    let text = fs::read_to_string(&file).unwrap();
    fs::write(file, text.replace("worker_processes auto", "worker_processes 1")).unwrap();
    RunningProxy::nginx(world, &dir, address)
}

fn built_in(world: &World, feed: &str, wasm: &[u8]) -> RunningProxy {
    let (file, address) = (world.dir("proxy").join("filter.wasm"), world.address());
    fs::write(&file, wasm).unwrap();
    let mut run = world.serin();
    run.args(["run", "--proxy", &address.to_string(), "--proxy-feed", feed]);
    run.args(["--proxy-workers", "1", "--routing-filter"]).arg(file);
    let mut process = Process::spawn(world, "proxy", &mut run);
    process.wait_for_log(&["the proxy is listening"]);
    RunningProxy { address, grpc: address, filters: 1, process }
}
