//! A feed that sends what no filter can read.

use serin_tests::{Consul, Proxy, Relay, Sidecar, Stack, on_every_proxy, wait_until, world};

on_every_proxy!(the_last_map_stays_and_the_filter_says_so);

fn the_last_map_stays_and_the_filter_says_so(kind: Proxy) {
    const CAUSE: &str = "cannot read the sidecar's map";

    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let relay = Relay::start(&world, &sidecar.feed);
    let mut stack = Stack { proxies: vec![kind.start(&world, &relay.feed)], sidecar };
    stack.wait_until_live(|_| true);

    relay.corrupt(true);
    consul.set_weights("web", &[("v1", 0), ("v2", 1)]);
    let complaints = |stack: &Stack| stack.sidecar.status().to_string().matches(CAUSE).count();
    wait_until("every filter to complain", || complaints(&stack) >= stack.proxy().filters);
    stack.proxies[0].process.wait_for_log(&[CAUSE, "keeping the last map"]);
    stack.sidecar.process.wait_for_log(&[CAUSE]);
    assert_eq!(stack.serving("web"), ["v1"]);

    relay.corrupt(false);
    stack.wait_until_live(|routes| routes.weight("web", "v2") == Some(1.0));
    assert_eq!(stack.serving("web"), ["v2"]);
    assert_eq!(complaints(&stack), 0);
}
