//! What release 0.1.0 shipped and wrote. `tests/fixtures/0.1.0/README.md` says how each file was made.

mod feed;
pub mod messages;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::json;

use crate::proxy::WORKERS;
use crate::{Proxy, RunningProxy, World, filter, nginx_module};
pub use feed::{RecordedFeed, Recording};

/// The output of `serin init nginx --grpc-listen`, with placeholders for addresses and paths.
pub const NGINX_CONF: &str = include_str!("../../fixtures/0.1.0/nginx.conf");
const ENVOY_YAML: &str = include_str!("../../fixtures/0.1.0/envoy.yaml");

/// Returns the path of one of the release's files.
pub fn path(name: &str) -> PathBuf {
    xtask::root().join("tests/fixtures/0.1.0").join(name)
}

/// Reads one of the release's files.
pub fn read(name: &str) -> Vec<u8> {
    fs::read(path(name)).unwrap_or_else(|error| panic!("cannot read the fixture {name}: {error}"))
}

impl Proxy {
    /// Starts today's proxy with the released filter. Envoy and nginx also get the released
    /// configuration, since `serin init` writes the two together. `feed` is `IP:PORT`.
    pub fn start_with_released_filter(self, world: &World, feed: &str) -> RunningProxy {
        let filter = read("filter.wasm");
        match self {
            Self::Envoy | Self::EnvoyByGossip => start_envoy(world, feed, &filter),
            Self::Nginx => start_nginx(world, feed, &filter),
            Self::BuiltIn => self.start_with_filter(world, feed, &filter),
        }
    }
}

impl RunningProxy {
    /// Runs today's filter in the released `envoy.yaml`, which users still have.
    /// `feed` is `IP:PORT`. Envoy may not have a map yet.
    pub fn released_envoy(world: &World, feed: &str) -> Self {
        start_envoy(world, feed, filter())
    }
}

fn start_envoy(world: &World, feed: &str, filter: &[u8]) -> RunningProxy {
    let (dir, address) = (world.dir("envoy-config"), world.address());
    let (module, config) = (dir.join("filter.wasm"), dir.join("envoy.yaml"));
    let socket = |at: SocketAddr| {
        json!({"socket_address": {"address": at.ip(), "port_value": at.port()}}).to_string()
    };
    let text = ENVOY_YAML
        .replace("{{listen}}", &socket(address))
        .replace("{{feed}}", &socket(feed.parse().unwrap()))
        .replace("{{filter}}", &json!(module).to_string());
    fs::write(module, filter).unwrap();
    fs::write(&config, text).unwrap();
    RunningProxy::envoy(world, &config, address)
}

fn start_nginx(world: &World, feed: &str, filter: &[u8]) -> RunningProxy {
    let (dir, address, grpc) = (world.dir("nginx-config"), world.address(), world.address());
    let text = NGINX_CONF
        .replace("{{module}}", nginx_module().to_str().unwrap())
        .replace("{{feed}}", feed)
        .replace("{{listen}}", &address.to_string())
        .replace("{{grpc_listen}}", &grpc.to_string())
        .replace("worker_processes auto", &format!("worker_processes {WORKERS}"));
    fs::write(dir.join("filter.wasm"), filter).unwrap();
    fs::write(dir.join("nginx.conf"), text).unwrap();
    RunningProxy { grpc, ..RunningProxy::nginx(world, &dir, address) }
}
