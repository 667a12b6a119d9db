//! A harness that runs serin with real Consul and real proxies, and sees only what a user sees.
//!
//! A test makes a [`World`], fills a [`Consul`] and starts a [`Stack`]. Every call blocks, every
//! failure panics, and all that was started stops when it is dropped.

// The harness reports a failure by panicking.
#![allow(clippy::unwrap_used, clippy::panic, missing_docs)]

mod backend;
mod browser;
mod built_in;
mod client;
mod cluster;
mod consul;
mod crowd;
pub mod datacenters;
mod dns;
mod envoy_config;
mod file_limit;
mod fixed_feed;
mod flaws;
mod flood;
pub mod gate;
mod guest;
mod http2;
mod kubernetes;
mod load;
mod members;
mod meter;
mod moto;
mod network;
mod nginx_map;
mod nomad;
mod podman;
mod ports;
mod process;
mod prometheus;
mod proxy;
mod ran;
mod relay;
pub mod released;
mod request_blocker;
mod security;
mod sidecar;
mod site;
mod stack;
mod streams;
mod tls;
mod wait;
mod wire;
mod world;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

pub use backend::{Backend, Http2Limits};
pub use browser::Browser;
pub use built_in::BuiltIn;
pub use client::{Client, RawRequest, Reply, Request};
pub use cluster::Cluster;
pub use consul::{Consul, Instance};
pub use crowd::{Crowd, Visit};
pub use envoy_config::EnvoyConfig;
pub use file_limit::FileLimit;
pub use fixed_feed::FixedFeed;
pub use flaws::Flaw;
pub use flood::Flood;
pub use guest::Guest;
pub use kubernetes::Kubernetes;
pub use load::Load;
pub use members::Status;
pub use meter::Meter;
pub use moto::Moto;
pub use network::{Host, Network};
pub use nginx_map::NginxMap;
pub use nomad::{Job, Nomad};
pub use podman::Podman;
pub use process::Process;
pub use prometheus::Prometheus;
pub use proxy::{Proxy, RunningProxy, filter, nginx_module};
pub use ran::Ran;
pub use relay::Relay;
pub use request_blocker::RequestBlocker;
pub use rustix::process::Signal;
pub use security::{GOSSIP_KEY, READ_ONLY, Security, Tls};
pub use sidecar::{Plan, Routes, Sidecar};
pub use site::Site;
pub use stack::Stack;
pub use streams::{GrpcClient, GrpcStream, StalledCall, WebSocket};
pub use tls::Certificates;
pub use wait::{wait_for, wait_until, wait_within};
pub use wire::{Scripted, Wire};
pub use world::World;

/// Runs the backends and the clients' connections.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// Makes a [`World`]. This is a macro because cargo tells only a test's own code where the binary is.
#[macro_export]
macro_rules! world {
    () => {
        $crate::World::new(env!("CARGO_BIN_EXE_serin-under-test"))
    };
}

/// Turns each `fn(Proxy)` into one test for each kind of proxy. `scenario + gossip` adds one for
/// [`Proxy::EnvoyByGossip`]; such a scenario gets its server from [`Consul::start_for`].
#[macro_export]
macro_rules! on_every_proxy {
    ($($scenario:ident $(+ $gossip:ident)?),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn envoy() {
                super::$scenario($crate::Proxy::Envoy);
            }

            #[test]
            fn built_in() {
                super::$scenario($crate::Proxy::BuiltIn);
            }

            #[test]
            fn nginx() {
                super::$scenario($crate::Proxy::Nginx);
            }

            $(
                #[test]
                fn $gossip() {
                    super::$scenario($crate::Proxy::EnvoyByGossip);
                }
            )?
        }
    )+};
}

/// Like [`on_every_proxy!`], for a scenario that does not depend on how a proxy hosts the filter.
/// It runs on the built-in proxy, which needs no other program.
#[macro_export]
macro_rules! on_one_proxy {
    ($($scenario:ident $(+ $gossip:ident)?),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn built_in() {
                super::$scenario($crate::Proxy::BuiltIn);
            }

            $(
                #[test]
                fn $gossip() {
                    super::$scenario($crate::Proxy::EnvoyByGossip);
                }
            )?
        }
    )+};
}
