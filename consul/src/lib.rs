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
//! # Layers
//!
//! Each top-level module uses only those that come before it in this list. Code names an item by
//! its module, as in `crate::error::Error`, so that the order can be checked. Only tests use the
//! exports of this file.
//!
//! 1. Basics: `mutex`, `error`, `refusal`, `msgpack`, `json_mistake`, `secret`, `tls`, `credentials`
//! 2. Requests and replies: `records`, `session`, `operation`, `query`, `permission`, `login`, `wire`,
//!    `catalog`
//! 3. Retries and outages: `backoff`, `leader_probe`
//! 4. Transports, which answer one query at a time: `http`, `rpc`, `transport`
//! 5. The client, on either transport: `rotation`, `acl`, `watch`, `client`
//! 6. Joining a cluster: `discover`, `gossip`, `local`, `agent_config`, and last `fuzzing`

mod acl;
mod agent_config;
mod backoff;
mod catalog;
mod client;
mod credentials;
mod discover;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gossip;
mod http;
mod json_mistake;
mod leader_probe;
mod local;
mod login;
mod msgpack;
mod mutex;
mod operation;
mod permission;
mod query;
mod records;
mod refusal;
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
pub use gossip::{
    Gossip, GossipConfig, GossipError, GossipOptions, Key, KeyError, Peer, PeerStatus, Pool,
    UserEvent,
};
pub use http::HttpConfig;
// serin also uses this for its own JSON file of routes. It is not part of the client's API.
#[doc(hidden)]
pub use json_mistake::JsonMistake;
pub use local::{CheckReport, CheckStatus, LocalNode, NodeReport, Registrar, ServiceClash};
pub use login::Login;
pub use operation::Operation;
pub use records::{Health, Instance, KvEntry, Registration, ServiceKind, Weights};
pub use rpc::{RpcConfig, RpcOptions, Server};
pub use session::Session;
pub use watch::{TreeWatch, Watch};
