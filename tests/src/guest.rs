//! The filter of `tests/guest/`, chained in front of serin's.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::json;

use crate::{BuiltIn, Consul, EnvoyConfig, Sidecar, Stack, World};

static MODULE: LazyLock<Result<Vec<u8>, String>> = LazyLock::new(|| {
    let module = xtask::wasm::build(xtask::wasm::TEST_GUEST).and_then(|path| Ok(fs::read(path)?));
    module.map_err(|error| format!("{error:#}"))
});

pub struct Guest {
    module: PathBuf,
    configuration: String,
    upstreams: Vec<(&'static str, SocketAddr)>,
}

impl Guest {
    pub fn new(world: &World, configuration: &str) -> Self {
        let bytes =
            MODULE.as_ref().unwrap_or_else(|error| panic!("cannot build the guest: {error}"));
        let module = world.dir("guest").join("guest.wasm");
        fs::write(&module, bytes).unwrap();
        Self { module, configuration: configuration.to_owned(), upstreams: Vec::new() }
    }

    /// Lets it make HTTP calls to `address`.
    pub fn upstream(mut self, name: &'static str, address: SocketAddr) -> Self {
        self.upstreams.push((name, address));
        self
    }

    /// The flags that give it to the built-in proxy.
    pub fn flags(&self) -> Vec<String> {
        let configuration = self.module.with_extension("conf");
        fs::write(&configuration, &self.configuration).unwrap();
        let mut flags = vec![
            format!("--filter={}", self.module.display()),
            format!("--filter-config={}", configuration.display()),
        ];
        let upstreams = self.upstreams.iter();
        flags.extend(upstreams.map(|(name, at)| format!("--filter-upstream={name}={at}")));
        flags
    }

    pub fn in_built_in(&self, world: &World, consul: &Consul, workers: usize) -> BuiltIn {
        let flags = self.flags();
        let flags: Vec<_> = flags.iter().map(String::as_str).collect();
        BuiltIn::with_workers(world, consul, workers, &flags)
    }

    pub fn in_envoy(&self, world: &World, consul: &Consul) -> Stack {
        let filter = json!({"name": "guest", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm",
            "config": {
                "name": "guest",
                "configuration": {
                    "@type": "type.googleapis.com/google.protobuf.StringValue",
                    "value": self.configuration,
                },
                "vm_config": {
                    "runtime": "envoy.wasm.runtime.v8",
                    "code": {"local": {"filename": self.module}},
                },
            },
        }});
        let mut config = EnvoyConfig::init(world, Sidecar::start(world, consul, &[]))
            .prepend("http_filters", filter);
        for (name, address) in &self.upstreams {
            let socket = json!({"address": address.ip(), "port_value": address.port()});
            let endpoint = json!({"endpoint": {"address": {"socket_address": socket}}});
            let load = json!({"cluster_name": name, "endpoints": [{"lb_endpoints": [endpoint]}]});
            config = config.prepend("clusters", json!({"name": name, "load_assignment": load}));
        }
        config.start(world)
    }
}
