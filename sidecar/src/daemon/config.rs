//! The daemon's configuration, which the command line fills in.

use std::path::PathBuf;

use serin_consul::{GossipConfig, GossipOptions, RpcConfig, RpcOptions};
use serin_routing::compile::Options;

use super::{LeavePolicy, RegistrationConfig, ServersConfig};
use crate::control::Prefixes;
use crate::control::rollout::Webhook;
use crate::net::{Listener, Reloading, Tokens};
use crate::pipeline::Source;
use crate::pipeline::dns::Resolver;

pub(crate) struct Config {
    pub(crate) source: SourceConfig,
    pub(crate) feed: Listener,
    pub(crate) admin: Listener,
    /// If there are any, a host matches an app by its first label only within these.
    pub(crate) domains: Vec<String>,
    /// Whether the sidecar keeps a report in Consul.
    pub(crate) reports: bool,
    /// Whether the sidecar runs releases and detached rollouts.
    pub(crate) is_controller: bool,
    pub(crate) webhook: Option<Webhook>,
    /// The secrets that sign and verify overrides for the whole fleet.
    pub(crate) fleet_secrets: Option<Reloading<Tokens>>,
    #[cfg(feature = "proxy")]
    pub(crate) proxy: Option<crate::proxy::Settings>,
}

/// Where routes come from, and how they are compiled. No socket is open yet.
pub(crate) struct SourceConfig {
    pub(crate) kind: SourceKind,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) prefixes: Prefixes,
    pub(crate) options: Options,
    pub(crate) resolver: Resolver,
}

pub(crate) enum SourceKind {
    /// Consul's HTTP API, or a file.
    Plain(Source),
    Member(Box<MemberConfig>),
    Servers(Box<ServersConfig>),
}

/// The settings of a member of Consul's gossip pool.
pub(crate) struct MemberConfig {
    pub(crate) gossip: GossipConfig,
    pub(crate) gossip_options: GossipOptions,
    pub(crate) rpc: RpcConfig,
    pub(crate) rpc_options: RpcOptions,
    pub(crate) leaving: LeavePolicy,
    pub(crate) registration: RegistrationConfig,
}

/// An error of usage or configuration, which has an exit code of its own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);

impl From<anyhow::Error> for UsageError {
    fn from(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}
