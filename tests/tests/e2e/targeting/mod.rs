//! Choosing who gets a version, and what a request carries to it.

mod cookies;
mod headers;
mod lanes;
mod mirrors;
mod rules;
mod tags;

use serin_tests::{Consul, Proxy, Ran, Sidecar, Stack, World};

/// Starts a proxy that takes the client's address from `X-Forwarded-For`.
fn behind_a_balancer(world: &World, consul: &Consul, kind: Proxy) -> Stack {
    let sidecar = Sidecar::start(world, consul, &[]);
    let proxies = vec![kind.start_trusting(world, &sidecar.feed, "127.0.0.0/8")];
    let stack = Stack { proxies, sidecar };
    stack.wait_until_live(|_| true);
    stack
}

/// Writes keys of `web` with `serin set`, and returns once every proxy has them.
#[track_caller]
fn set(world: &World, consul: &Consul, keys: &[&str]) {
    let keys = keys.iter().flat_map(|key| ["--key", key]);
    Ran::of(consul.serin(world, &["set", "web", "--wait"]).args(keys)).says(0, &[]);
}

/// Kills Consul, and calls `check` on a new proxy twice: after the sidecar has restarted from its
/// data folder, and after it has restarted from a proxy's map alone.
fn after_restarts(
    world: &World,
    consul: &mut Consul,
    stack: &mut Stack,
    kind: Proxy,
    check: impl Fn(&Stack),
) {
    consul.process.kill();
    stack.sidecar.restart(world);
    for forgets in [false, true] {
        if forgets {
            stack.sidecar.kill_and_forget_routes();
            stack.sidecar.respawn(world);
        }
        stack.proxies.insert(0, kind.start(world, &stack.sidecar.feed));
        stack.sidecar.wait_for_filters(stack.proxies.iter().map(|proxy| proxy.filters).sum());
        check(stack);
    }
}
