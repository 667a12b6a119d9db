//! Releasing and undoing.

mod keys;
mod nomad;
mod repeating;
mod undoing;

use std::net::SocketAddr;

use serde_json::{Value, json};
use serin_tests::{Consul, Instance, Process, Proxy, Ran, Stack, World};

/// Short steps, on a machine whose latency varies with the other tests.
const QUICK: [(&str, &str); 4] = [
    ("rollout/steps", "50,100"),
    ("rollout/stepTime", "1s"),
    ("rollout/minRequests", "20"),
    ("rollout/latencyTolerance", "10000"),
];

/// The app `web`, served through a proxy.
struct Scene<'w> {
    world: &'w World,
    consul: Consul,
    stack: Stack,
}

impl<'w> Scene<'w> {
    /// The app has settings for rollouts, and no version yet.
    fn empty(world: &'w World, args: &[&str]) -> Self {
        let consul = Consul::start(world);
        consul.set("web", &QUICK);
        let stack = Stack::start_with(world, &consul, Proxy::BuiltIn, args);
        Self { world, consul, stack }
    }

    /// `v1` has been released, and `v2` is registered.
    fn start(world: &'w World) -> (Self, [Instance; 2]) {
        let scene = Self::empty(world, &[]);
        let instances = ["v1", "v2"].map(|version| scene.register(version, world.backend(version)));
        scene.run(&["release", "web", "v1"]).says(0, &["promoted", "not judged", "Live on"]);
        (scene, instances)
    }

    fn register(&self, version: &str, address: SocketAddr) -> Instance {
        let instance = Instance::new("web", &format!("web-{version}"), address);
        let instance = instance.with("Meta", json!({"version": version}));
        self.consul.register(&instance);
        instance
    }

    fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.consul.serin(self.world, args))
    }

    fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.world, "command", &mut self.consul.serin(self.world, args))
    }

    fn last_rollout(&self) -> Value {
        self.run(&["rollout", "status", "web", "--json"]).json()["rollouts"][0].clone()
    }

    fn web(&self) -> Value {
        self.stack.sidecar.routes().0["apps"]["web"].take()
    }
}
