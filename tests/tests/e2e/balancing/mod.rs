//! The keys for balancing, each changed while a proxy runs.

mod clusters;
mod ejection;
mod failures;
mod methods;
mod transport;

use std::collections::BTreeMap;

use anyhow::ensure;
use serde_json::{Value, json};
use serin_tests::{
    Backend, Certificates, Consul, Instance, Load, Proxy, Ran, RawRequest, Request, Sidecar, Stack,
    World, on_every_proxy, wait_for, world,
};

on_every_proxy!(every_key_changes_under_load_and_no_request_fails);

/// The certificate of every backend has this name.
const TLS_NAME: &str = "web.service.consul";

/// The app `web`, with the one version `v1`. The sidecar is in the zone `here`.
struct Scene<'w> {
    world: &'w World,
    consul: Consul,
    stack: Stack,
    certificates: Certificates,
    backends: BTreeMap<String, (Backend, Instance)>,
}

impl<'w> Scene<'w> {
    fn start(world: &'w World, kind: Proxy, backends: &[&str]) -> Self {
        let (consul, certificates) =
            (Consul::start(world), Certificates::for_name(world, TLS_NAME));
        consul.set_weights("web", &[("v1", 1)]);
        let sidecar = Sidecar::start(world, &consul, &["--zone", "here"]);
        let proxies = vec![kind.start_with_ca(world, &sidecar.feed, &certificates.path("ca.pem"))];
        let stack = Stack { proxies, sidecar };
        let mut scene = Self { world, consul, stack, certificates, backends: BTreeMap::new() };
        backends.iter().for_each(|name| scene.add(name));
        if kind == Proxy::Envoy {
            scene.stack.sidecar.wait_for_clusters(scene.stack.proxy().filters);
        }
        scene
    }

    /// A backend's zone is the part of its name before a `-`.
    fn add(&mut self, name: &str) {
        let backend = Backend::secure_or_not(name, self.world.address(), &self.certificates);
        let meta = json!({"version": "v1", "zone": name.split('-').next()});
        let instance = Instance::new("web", name, backend.address()).with("Meta", meta);
        self.consul.register(&instance);
        self.backends.insert(name.to_owned(), (backend, instance));
        self.wait_for_instances();
    }

    /// The backend goes on running, as one that drains does.
    fn remove(&mut self, name: &str) -> Backend {
        let (backend, instance) = self.backends.remove(name).unwrap();
        self.consul.deregister(&instance);
        self.wait_for_instances();
        backend
    }

    fn wait_for_instances(&self) {
        self.stack.wait_until_live(|it| it.instances("web", "v1").len() == self.backends.len());
    }

    fn backend(&self, name: &str) -> &Backend {
        &self.backends[name].0
    }

    fn requests(&self) -> usize {
        self.backends.values().map(|(backend, _)| backend.requests()).sum()
    }

    /// Writes keys such as `timeout=2s`, and returns once `--wait` says that they are live.
    #[track_caller]
    fn set(&self, keys: &[&str]) {
        let mut command = self.consul.serin(self.world, &["set", "web", "--wait"]);
        Ran::of(command.args(keys.iter().flat_map(|key| ["--key", key]))).says(0, &[]);
    }

    fn load(&self) -> Load {
        self.stack.load("web")
    }

    fn status_of(&self, request: Request) -> u16 {
        self.stack.client().send(request).status
    }

    /// Starts a request that its backend answers only after ten minutes.
    fn hold_request(&self) -> RawRequest {
        let (before, head) =
            (self.requests(), b"GET / HTTP/1.1\r\nHost: web\r\nx-delay: 600000\r\n\r\n");
        let request = RawRequest::send(self.stack.proxy().address, head);
        serin_tests::wait_until("the request to arrive", || self.requests() > before);
        request
    }

    /// Waits until `status` names just these instances as ejected.
    #[track_caller]
    fn wait_for_ejected(&self, names: &[&str]) {
        wait_for(&format!("{names:?} to be ejected"), || {
            let ejected = self.stack.sidecar.status()["ejected"].clone();
            let ids = Value::from_iter(
                ejected.as_array().unwrap().iter().map(|it| it["instance"].clone()),
            );
            ensure!(ids == json!(names), "{ejected}");
            Ok(())
        });
    }
}

fn get() -> Request {
    Request::to("web")
}

fn post() -> Request {
    get().body("POST", "an order")
}

fn every_key_changes_under_load_and_no_request_fails(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["here-1", "here-2", "far-1"]);
    let (load, processes) =
        (Load::start(scene.stack.proxy().address, "web"), scene.stack.proxy().process.children());
    let keys = [
        "ejection=off",
        "balance=least_request",
        "slowStart=30s",
        "timeout=50s",
        "retries=4",
        "retryOn=502,503",
        "maxRequests=100",
        "upstreamProtocol=http2",
        "upstreamTls=true",
        "upstreamServerName=web.service.consul",
        "preferZone=true",
        "balance=sticky",
    ];
    let deletions = keys[1..].iter().chain(&keys[..1]).filter(|key| **key != "balance=sticky");
    let deletions = Vec::from_iter(deletions.map(|key| &key[..=key.find('=').unwrap()]));
    for key in keys.iter().chain(&deletions) {
        scene.set(&[key]);
        load.wait_for_more(100);
    }
    load.finish_among(&["here-1", "here-2", "far-1"]);
    assert_eq!(scene.stack.proxy().process.children(), processes, "the proxy has reloaded");
    assert_eq!(scene.stack.sidecar.status()["unsupported"], json!([]));
}
