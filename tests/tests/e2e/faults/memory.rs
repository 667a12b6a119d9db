//! Memory over many changes.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde_json::Value;
use serin_tests::{
    Backend, Client, Consul, Instance, Proxy, Request, Stack, World, wait_for, world,
};

const WARM_UP: u64 = 1_000;
const CHANGES: u64 = 10_000;

/// Half of what a leak of 200 bytes a change would take.
const MAX_GROWTH: u64 = CHANGES * 100;

#[test]
fn ten_thousand_changes_leave_memory_flat() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("stable", 1)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Envoy);
    stack.add_proxy(&world, Proxy::Nginx);
    stack.add_proxy(&world, Proxy::BuiltIn);
    let names = ["the sidecar", "Envoy", "nginx", "the built-in proxy"];
    let resident = || {
        let proxies = stack.proxies.iter().map(|proxy| proxy.process.resident());
        Vec::from_iter([stack.sidecar.process.resident()].into_iter().chain(proxies))
    };
    let filters = || {
        let status = stack.sidecar.status();
        BTreeSet::from_iter(listed(&status).map(|filter| filter["id"].to_string()))
    };

    let first_filters = filters();
    let mut churn = Churn::new(&world, &consul, &stack);
    let mut samples = Vec::new();
    for goal in (WARM_UP..=WARM_UP + CHANGES).step_by(1_000) {
        while churn.changes < goal {
            churn.cycle();
        }
        samples.push(resident());
        println!("after {goal} changes, {names:?} have {:?} bytes", samples[samples.len() - 1]);
    }

    assert_eq!(filters(), first_filters, "a filter started afresh, which would hide its leak");
    for (at, name) in names.into_iter().enumerate() {
        // A leak shows in every step. A single step may be the allocator's, on a busy machine.
        let steps = samples.windows(2).map(|pair| pair[1][at].saturating_sub(pair[0][at]));
        let total = samples[samples.len() - 1][at].saturating_sub(samples[0][at]);
        let growth = total.saturating_sub(steps.max().unwrap());
        assert!(growth < MAX_GROWTH, "{name} grew by {growth} bytes");
    }
}

fn listed(status: &Value) -> impl Iterator<Item = &Value> {
    status["proxies"].as_array().unwrap().iter()
}

/// Makes changes one by one, so that each is a map of its own.
struct Churn<'a> {
    world: &'a World,
    consul: &'a Consul,
    stack: &'a Stack,
    admin: Client,
    map: u64,
    changes: u64,
}

impl<'a> Churn<'a> {
    fn new(world: &'a World, consul: &'a Consul, stack: &'a Stack) -> Self {
        let map = stack.sidecar.status()["map"].as_u64().unwrap();
        Self { world, consul, stack, admin: Client::new(stack.sidecar.admin), map, changes: 0 }
    }

    /// An app and a version of `web` come, serve and go. No name or address is used twice.
    fn cycle(&mut self) {
        let number = self.changes;
        let (app, version) = (format!("app-{number}"), format!("v{number}"));
        let backend = Backend::start(&version, self.world.address());
        let [own, canary] =
            [&app, "web"].map(|app| Instance::new(app, &version, backend.address()));
        let groups = format!("versions/{version}/groups");
        let pattern = format!("~^user-{number}-[a-f]+$");

        self.change(|consul| consul.set_weights(&app, &[(&version, 1)]));
        self.change(|consul| consul.register(&own));
        self.change(|consul| consul.set(&app, &[(&groups, &format!("tester-{number}"))]));
        self.change(|consul| consul.set("web", &[(&groups, &pattern)]));
        self.change(|consul| consul.register(&canary));
        self.change(|consul| consul.set_weights("web", &[(&version, 5)]));

        self.wait_for_filters();
        for proxy in &self.stack.proxies {
            let mut client = proxy.client();
            for host in [&app, "web"] {
                let request = Request::to(host).user(format!("user-{number}-cafe"));
                assert_eq!(client.backend(request), version);
            }
        }

        self.change(|consul| consul.set_weights("web", &[("stable", 2 + number as u32)]));
        self.change(|consul| consul.deregister(&canary));
        self.change(|consul| consul.delete(&format!("web/versions/{version}")));
        self.change(|consul| consul.delete(&app));
        self.consul.deregister(&own);
        self.wait_for_filters();
    }

    fn change(&mut self, make: impl FnOnce(&Consul)) {
        make(self.consul);
        self.changes += 1;
        self.map = wait_for("a new map", || {
            self.status()?["map"].as_u64().filter(|map| *map > self.map).context("none came")
        });
    }

    /// A filter that is only a few maps behind is sent each of their changes.
    fn wait_for_filters(&mut self) {
        wait_for("every filter to be current", || {
            let status = self.status()?;
            ensure!(listed(&status).all(|filter| filter["current"] == true), "{status}");
            Ok(())
        });
    }

    /// Over one connection, as there are tens of thousands of these.
    fn status(&mut self) -> anyhow::Result<Value> {
        let request = Request::to(&self.stack.sidecar.admin.to_string()).path("/v1/status");
        self.admin.try_send(request)?.json()
    }
}
