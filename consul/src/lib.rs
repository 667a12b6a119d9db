//! A Consul client that watches keys, services and the catalog, and writes in transactions.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use serin_consul::{Client, HttpConfig};
//!
//! let client = Client::http(HttpConfig::from_env(None)?)?;
//! let mut web = client.watch_service("web");
//! loop {
//!     match web.next().await {
//!         Ok(instances) => println!("{} instances", instances.len()),
//!         Err(error) => eprintln!("{client}: {error}"),
//!     }
//! }
//! # }
//! ```
//!
//! A transport answers one query at a time. The records, the index rules and
//! the back-off sit above it and do not know which transport it is.

mod acl;
mod agent_config;
mod backoff;
mod client;
mod discover;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gossip;
mod http;
mod json_mistake;
mod msgpack;
mod operation;
mod query;
mod records;
mod rotation;
mod rpc;
mod secret;
mod session;
mod tls;
mod transport;
mod watch;
mod wire;

pub use agent_config::{AgentConfig, AgentConfigError, Place};
pub use client::Client;
pub use discover::{DiscoverError, JoinTarget, JoinTargetError};
pub use error::{ConfigError, Error};
pub use gossip::{Gossip, GossipConfig, GossipError, Key, KeyError, Peer, PeerStatus, Pool};
pub use http::HttpConfig;
// serin also uses this for its own JSON file of routes. It is not part of the client's API.
#[doc(hidden)]
pub use json_mistake::JsonMistake;
pub use operation::Operation;
pub use records::{Health, Instance, KvEntry, Registration, ServiceKind, Weights};
pub use rpc::{RpcConfig, Server};
pub use session::Session;
pub use watch::Watch;

/// A lock is only ever held round steps that leave the data whole, so poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
