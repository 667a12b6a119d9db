//! Every section of the benchmark uses a Consul server, and the backends of two versions.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{array, env};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use serin_tests::{Cluster, Consul, Process, Security, Sidecar, World};

use crate::proxies;

pub(crate) const VERSIONS: [&str; 2] = ["v1", "v2"];

/// Each version has this many backends. With more than one, every request has a retry planned.
const BACKENDS_PER_VERSION: usize = 3;

/// One nginx listens on this many addresses, which stays under the usual limit on open files.
const ADDRESSES_PER_BACKEND: usize = 900;

/// Consul's limit on a transaction.
const MAX_TXN_OPERATIONS: usize = 64;

pub(crate) struct Rig<'w> {
    pub(crate) world: &'w World,
    /// The cluster has one server, which writes to disk as in production.
    pub(crate) cluster: Cluster<'w>,
    /// Each backend answers with the name of its version.
    pub(crate) backends: [[SocketAddr; BACKENDS_PER_VERSION]; 2],
    pub(crate) backend: Process,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Gossip,
    Http,
}

/// Returns the path of a file that was built along with this program.
pub(crate) fn built(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

/// Returns a world whose `serin` is that of the image, which has no built-in proxy.
pub(crate) fn world() -> World {
    World::new(xtask::image::binary().to_str().unwrap())
}

/// Returns a world whose `serin` is what `cargo install` builds.
pub(crate) fn world_with_proxy() -> World {
    World::new(built("serin").to_str().unwrap())
}

impl<'w> Rig<'w> {
    pub(crate) fn new(world: &'w World) -> Self {
        let backends: [[_; BACKENDS_PER_VERSION]; 2] =
            array::from_fn(|_| array::from_fn(|_| world.address()));
        let servers = VERSIONS.iter().zip(backends).map(|(version, addresses)| {
            let listen = addresses.map(|address| format!("listen {address};")).concat();
            format!("server {{ {listen} return 200 {version}; }}\n")
        });
        let backend = proxies::plain_nginx(world, "", &servers.collect::<String>());
        Self { world, cluster: Cluster::start(world, 1, Security::ENCRYPTED), backends, backend }
    }

    pub(crate) fn consul(&self) -> &Consul {
        self.cluster.server()
    }

    pub(crate) fn write(&self, operations: &[Value]) {
        operations
            .chunks(MAX_TXN_OPERATIONS)
            .for_each(|batch| drop(self.consul().put("/v1/txn", batch.into())));
    }

    /// Registers every backend as an instance of the service, with its version as a tag.
    pub(crate) fn register(&self, service: &str, tags: &[String]) {
        let node = json!({"Node": {"Verb": "set", "Node": {"Node": service, "Address": self.backends[0][0].ip()}}});
        let instances = self.instances().map(|(id, version, address)| {
            let tags = [tags, &[VERSIONS[version].to_owned()]].concat();
            let instance =
                json!({"Service": service, "ID": id, "Port": address.port(), "Tags": tags});
            json!({"Service": {"Verb": "set", "Node": service, "Service": instance}})
        });
        self.write(&Vec::from_iter([node].into_iter().chain(instances)));
    }

    /// Starts backends at the addresses, and registers them with a service that has been registered.
    pub(crate) fn add_instances(
        &self,
        service: &str,
        version: &str,
        addresses: &[SocketAddr],
    ) -> Vec<Process> {
        let backend = |addresses: &[SocketAddr]| {
            let listen: String = addresses.iter().map(|it| format!("listen {it};")).collect();
            proxies::plain_nginx(
                self.world,
                "",
                &format!("server {{ {listen} return 200 {version}; }}"),
            )
        };
        let backends = addresses.chunks(ADDRESSES_PER_BACKEND).map(backend).collect();
        self.register_at(service, version, addresses);
        backends
    }

    /// Registers instances on the node that has the service's name.
    pub(crate) fn register_at(&self, service: &str, version: &str, addresses: &[SocketAddr]) {
        let node = json!({"Node": {"Verb": "set", "Node": {"Node": service, "Address": self.backends[0][0].ip()}}});
        let instances = addresses.iter().map(|address| {
            let id = format!("{version}-{}", address.port());
            let instance =
                json!({"Service": service, "ID": id, "Port": address.port(), "Tags": [version]});
            json!({"Service": {"Verb": "set", "Node": service, "Service": instance}})
        });
        self.write(&Vec::from_iter([node].into_iter().chain(instances)));
    }

    /// Returns the writes that make one version's instances pass their checks, and the other's fail.
    pub(crate) fn only_healthy(&self, service: &str, healthy: usize) -> Vec<Value> {
        let checks = self.instances().map(|(id, version, _)| {
            let status = if version == healthy { "passing" } else { "critical" };
            let check = json!({"Node": service, "CheckID": id, "Name": id, "ServiceID": id, "Status": status});
            json!({"Check": {"Verb": "set", "Check": check}})
        });
        checks.collect()
    }

    fn instances(&self) -> impl Iterator<Item = (String, usize, SocketAddr)> {
        self.backends.into_iter().enumerate().flat_map(|(version, addresses)| {
            addresses.map(|address| {
                (format!("{}-{}", VERSIONS[version], address.port()), version, address)
            })
        })
    }

    /// Starts a sidecar that follows the keys under `name/`. It may not be ready yet.
    pub(crate) fn spawn_sidecar(&self, source: Source, name: &str, node: &str) -> Sidecar {
        Sidecar::spawn(self.world, &self.world.address().to_string(), |command| {
            match source {
                Source::Gossip => self.cluster.configure(command, node),
                Source::Http => command.args(["--consul-addr", &self.consul().url()]),
            }
            .args(["--prefix", name]);
        })
    }

    pub(crate) fn sidecar(&self, source: Source, name: &str) -> Sidecar {
        let mut sidecar =
            self.spawn_sidecar(source, name, &format!("sidecar-{}", self.world.address().port()));
        sidecar.wait_until_ready();
        sidecar
    }
}

pub(crate) fn set(key: &str, value: &str) -> Value {
    json!({"KV": {"Verb": "set", "Key": key, "Value": BASE64_STANDARD.encode(value)}})
}

/// Returns the writes that set the weights of an app's two versions.
pub(crate) fn weights(prefix: &str, app: &str, weights: [usize; 2]) -> Vec<Value> {
    let weight = |(version, weight): (&&str, usize)| {
        set(&format!("{prefix}/{app}/versions/{version}/weight"), &weight.to_string())
    };
    VERSIONS.iter().zip(weights).map(weight).collect()
}

/// Returns the weights that send all traffic to one version.
pub(crate) fn all_to(version: usize) -> [usize; 2] {
    [1 - version, version]
}
