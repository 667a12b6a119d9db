//! A restart of the sidecar or a proxy never makes routes worse or older.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;
use serin_tests::{
    Consul, FileLimit, Instance, Proxy, RawRequest, RunningProxy, Sidecar, Signal, Stack, World,
    on_every_proxy, wait_until, world,
};

use super::holds::{deploy, remove, wait_for_refusal};

/// What the manual says may wait in one worker.
const WAITING: usize = 1024;

on_every_proxy!(
    a_filters_later_map_outlasts_a_full_disk,
    a_hold_outlasts_a_restart_with_no_data_folder,
    all_requests_that_may_wait_for_the_first_map_are_served,
);

fn without_data_folder(world: &World, consul: &Consul, kind: Proxy) -> Stack {
    let sidecar = Sidecar::spawn_without_data_dir(world, &world.address().to_string(), |command| {
        command.args(["--consul-addr", &consul.url()]);
    });
    Stack::around(world, sidecar, kind)
}

#[test]
fn a_host_name_keeps_its_address_while_dns_is_silent() {
    let world = world!();
    let consul = Consul::start(&world);
    let named = world.backend("v1");
    world.resolve("v1.example", named);
    consul.register(&Instance::new("web", "v1", named).with("Address", "v1.example"));
    consul.register(&Instance::new("web", "v2", world.backend("v2")));
    consul.set_weights("web", &[("v1", 99), ("v2", 1)]);
    let mut saving = Stack::start(&world, &consul, Proxy::Envoy);
    let mut forgetful = without_data_folder(&world, &consul, Proxy::Envoy);
    let before = saving.tally("web", 300);
    wait_until("the routes to be saved", || saving.sidecar.saved_routes().exists());

    world.silence_dns(true);
    // With a new proxy, the address can come only from the data folder.
    saving.proxies.clear();
    [&mut saving, &mut forgetful].into_iter().for_each(|stack| stack.sidecar.respawn(&world));
    saving.sidecar.wait_until_ready();
    saving.add_proxy(&world, Proxy::Envoy);
    for stack in [&mut saving, &mut forgetful] {
        stack.sidecar.process.wait_for_log(&["v1.example", "does not resolve"]);
        stack.sidecar.wait_until_ready();
        stack.wait_until_live(|_| true);
        assert_eq!(stack.tally("web", 300), before);
    }
}

fn a_filters_later_map_outlasts_a_full_disk(kind: Proxy) {
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    let mut stack = Stack::start(&world, &consul, kind);
    let file = stack.sidecar.saved_routes();
    wait_until("the routes to be saved", || file.exists());
    assert_eq!(stack.sidecar.status()["save_failure"], Value::Null);

    stack.sidecar.process.kill();
    symlink("/dev/full", file.with_extension("json.tmp")).unwrap();
    stack.sidecar.restart(&world);
    consul.set("web", &[("versions/v2/disabled", "true")]);
    stack.wait_until_live(|routes| !routes.is_up("web", "v2"));
    stack.sidecar.wait_for_metrics(&["serin_save_failing 1"]);
    stack
        .sidecar
        .ask(&world, &["status"])
        .says(0, &["needs attention", "not saved", "No space left"]);
    assert!(!fs::read_to_string(file).unwrap().contains(r#"disabled":"true"#));
    let load = stack.load("web");

    consul.process.kill();
    stack.sidecar.restart(&world);
    stack.wait_until_live(|routes| !routes.is_up("web", "v2"));
    load.finish_among(&["v1"]);
    stack.proxies.clear();
    stack.add_proxy(&world, kind);
    assert_eq!(stack.serving("web"), ["v1"]);
}

fn a_hold_outlasts_a_restart_with_no_data_folder(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let [a, _] = deploy(&world, &consul, "web", ["a", "b"]);
    let moved = world.backend("moved");
    consul.register(&Instance::new("shop", "v1", moved).with("Port", 1));
    consul.set(
        "shop",
        &[("upstreamPort", &moved.port().to_string()), ("versions/v1/groups", "default, ~^a")],
    );
    let mut stack = without_data_folder(&world, &consul, kind);
    let loads = [stack.load("web"), stack.load("shop")];
    remove(&consul, &["shop", "web"]);
    stack.wait_for_holds(&["shop", "web"]);

    // The second restart takes over a map that the first had taken over.
    for _ in 0..2 {
        stack.sidecar.restart(&world);
        stack.wait_for_holds(&["shop", "web"]);
        stack.sidecar.wait_until_fresh();
    }
    consul.set_health(&a, "critical");
    stack.wait_until_serving("web", &["b"]);
    let [web, shop] = loads;
    web.finish_among(&["a", "b"]);
    shop.finish_among(&["moved"]);

    stack.sidecar.accept();
    wait_for_refusal(&stack, "web", 404);
}

#[test]
fn a_new_proxy_gets_the_map_of_an_old_one_while_consul_is_away() {
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut stack = without_data_folder(&world, &consul, Proxy::Envoy);
    consul.process.kill();
    stack.sidecar.respawn(&world);
    stack.sidecar.process.wait_for_log(&["serving the saved routes"]);

    stack.proxies = vec![Proxy::Nginx.start(&world, &stack.sidecar.feed)];
    assert_eq!(stack.serving("web"), ["v1"]);
    assert_eq!(stack.sidecar.get("/readyz").status, 503);
}

#[test]
fn a_map_of_another_prefix_is_replaced() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut stack = without_data_folder(&world, &consul, Proxy::Envoy);
    stack.sidecar.process.kill();
    stack.sidecar = Sidecar::spawn(&world, &stack.sidecar.feed, |command| {
        command.args(["--consul-addr", &consul.url(), "--prefix", "other/"]);
    });
    stack.sidecar.wait_until_ready();
    wait_for_refusal(&stack, "web", 404);
}

fn all_requests_that_may_wait_for_the_first_map_are_served(kind: Proxy) {
    serve_waiting_requests(|world, feed| kind.start(world, feed));
}

#[test]
fn waiting_requests_are_served_under_the_first_releases_envoy_yaml() {
    serve_waiting_requests(RunningProxy::released_envoy);
}

fn serve_waiting_requests(start: impl Fn(&World, &str) -> RunningProxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    sidecar.process.signal(Signal::STOP);
    let proxy = start(&world, &sidecar.feed);

    FileLimit::raise_own();
    let send = |bytes: &[u8]| RawRequest::send(proxy.address, bytes);
    let waiting =
        Vec::from_iter((0..WAITING).map(|_| send(b"GET / HTTP/1.1\r\nhost: web\r\n\r\n")));
    // The proxy refuses these by itself, once it has got through the connections before them.
    (0..8).for_each(|_| assert_eq!(send(b"GET / HTTP/1.1\r\nno header\0\r\n\r\n").status(), 400));
    sidecar.process.signal(Signal::CONT);
    assert_eq!(
        waiting.into_iter().map(RawRequest::status).filter(|it| *it == 200).count(),
        WAITING
    );
}
