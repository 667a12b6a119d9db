//! The flags of the gossip source, which override a Consul agent's own configuration.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, anyhow, bail, ensure};
use clap::ArgGroup;
use clap::builder::BoolishValueParser;
use serin_consul::{
    AgentConfig, AgentConfigError, GossipConfig, JoinTarget, JoinTargetError, Key, LocalNode,
    RpcConfig,
};

use crate::daemon::{
    LeavePolicy, MemberConfig, ProxyService, RegistrationConfig, ServersConfig, ServiceSources,
};

const DEFAULT_PORT: u16 = 8301;
const DEFAULT_RPC_PORT: u16 = 8300;
const BESIDE: &str = "To run beside the agent, keep it running and give serin \
    --consul-addr 127.0.0.1:8500 in place of --consul-config";

#[derive(clap::Args)]
#[group(id = "gossip", multiple = true, requires = "way_in")]
#[command(group(ArgGroup::new("way_in").multiple(true)), next_help_heading = "Gossip")]
pub(super) struct Args {
    /// Join Consul's gossip, and need no agent: HOST[:PORT], "provider=aws|k8s ..." or "exec=PROGRAM ..." (repeats)
    #[arg(long, value_name = "ADDR", group = "way_in")]
    join: Vec<String>,

    /// Join as this client agent's JSON or HCL file or folder says; flags override it (repeats)
    #[arg(long, value_name = "PATH", group = "way_in")]
    consul_config: Vec<PathBuf>,

    /// Call these servers' RPC port, and join no gossip: HOST[:PORT] or "exec=PROGRAM ..." (repeats)
    #[arg(long, value_name = "ADDR", group = "way_in", conflicts_with_all = ["join", "bind", "advertise", "encrypt_file"])]
    server: Vec<String>,

    /// Register none of the services and checks in the agent's configuration
    #[arg(long)]
    ignore_services: bool,

    /// Register the proxy beside this sidecar as a service, which passes while it has a map (repeats)
    #[arg(long, value_name = "NAME:PORT", value_delimiter = ',', conflicts_with = "server")]
    register: Vec<ProxyService>,

    /// This member's name [default: <hostname>-serin, or the agent's name]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    node: Option<String>,

    /// The datacenter to join [default: dc1]
    #[arg(long, value_name = "NAME", value_parser = AgentConfig::parse_datacenter)]
    datacenter: Option<String>,

    /// Where gossip listens, on TCP and UDP [default: 0.0.0.0:8301]
    #[arg(long, value_name = "IP[:PORT]", value_parser = parse_address)]
    bind: Option<(IpAddr, Option<u16>)>,

    /// Where other members reach this one [default: the address that is bound, or that routes to them]
    #[arg(long, value_name = "IP[:PORT]", value_parser = parse_address)]
    advertise: Option<(IpAddr, Option<u16>)>,

    /// A file that holds the gossip key; or put the key itself in SERIN_ENCRYPT
    #[arg(long, value_name = "FILE")]
    encrypt_file: Option<PathBuf>,

    /// Get a client certificate from the servers
    #[arg(long)]
    auto_encrypt: bool,

    /// Whether SIGTERM leaves the cluster [default: true]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    leave_on_terminate: Option<bool>,

    /// Whether SIGINT stops without leaving [default: false]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    skip_leave_on_interrupt: Option<bool>,

    /// Whether to try remembered peers even after leaving [default: false]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    rejoin_after_leave: Option<bool>,
}

impl Args {
    pub(super) fn is_chosen(&self) -> bool {
        !self.join.is_empty() || !self.consul_config.is_empty() || !self.server.is_empty()
    }

    /// A command takes no agent's place, so the agent's services do not matter to it.
    pub(super) fn for_a_command(self) -> Self {
        Self { ignore_services: true, ..self }
    }

    pub(super) fn names_servers(&self) -> bool {
        !self.server.is_empty()
    }

    /// Of an agent's files, this uses the datacenter, the tokens and TLS. It takes no agent's place.
    pub(super) fn servers(self) -> anyhow::Result<ServersConfig> {
        ensure!(
            !self.server.iter().any(|it| it.trim().starts_with("provider=")),
            "--server takes no provider, which would give gossip addresses; use a DNS name or exec="
        );
        let targets = parse_targets(&self.server).context("invalid value for --server")?;
        let targets = targets.into_iter().map(|it| it.with_default_port(Some(DEFAULT_RPC_PORT)));
        let mut agent = AgentConfig::load(&self.consul_config)?;
        let name =
            self.node.clone().or(agent.node_name.take()).unwrap_or_else(AgentConfig::host_name);
        let rpc = self.rpc(name, &mut agent);
        Ok(ServersConfig { targets: targets.collect(), rpc, rpc_options: agent.rpc_options })
    }

    fn rpc(&self, node_name: String, agent: &mut AgentConfig) -> RpcConfig {
        for name in ["CONSUL_NAMESPACE", "CONSUL_PARTITION"] {
            if text_variable(name).is_some_and(|value| value != "default") {
                tracing::warn!("{name} has no effect: over RPC, serin reads only the default one");
            }
        }
        with_variables(RpcConfig {
            datacenter: self.datacenter(agent),
            node_name,
            auto_encrypt: self.auto_encrypt || agent.rpc.auto_encrypt,
            ..std::mem::take(&mut agent.rpc)
        })
    }

    fn datacenter(&self, agent: &AgentConfig) -> String {
        self.datacenter.clone().or(agent.datacenter.clone()).unwrap_or_else(|| "dc1".into())
    }

    pub(super) fn settings(self, data_dir: Option<PathBuf>) -> anyhow::Result<MemberConfig> {
        let mut agent = self.agent()?;
        let datacenter = self.datacenter(&agent);
        let agent_name = agent.node_name.take().unwrap_or_else(AgentConfig::host_name);
        let node_name = match &self.node {
            Some(name) => name.clone(),
            None if self.consul_config.is_empty() => format!("{agent_name}-serin"),
            None => agent_name.clone(),
        };
        let data_dir = data_dir
            .or_else(|| Some(agent.data_dir.as_ref()?.join("serin")))
            .or_else(|| state_folder(&datacenter, &node_name));

        // Inherited state counts only until serin has stored its own. If serin uses another name,
        // the agent may still be running, and two names with one ID break a cluster.
        let node_id = if node_name == agent_name {
            agent.node_id.take().or_else(|| inherit(agent.stored_node_id()))
        } else {
            None
        };
        // As in Consul, a stored keyring overrides `encrypt`, which is stale after a key rotation.
        let stored = inherit(agent.stored_keys()).unwrap_or_default();
        let key = self.key()?.or(stored.first().cloned()).or(agent.key.take());
        let more_keys = stored.into_iter().filter(|other| Some(other) != key.as_ref()).collect();

        let (bind, advertise) = self.addresses(&mut agent)?;
        let registration = self.registration(node_name == agent_name)?;
        let rpc = self.rpc(node_name.clone(), &mut agent);
        let join = match agent.missing_provider {
            _ if !self.join.is_empty() => {
                parse_targets(&self.join).context("invalid value for --join")?
            }
            Some(error) => return Err(error.into()),
            None => agent.join,
        };
        let flag_or_key = |flag: Option<bool>, key, default| flag.or(key).unwrap_or(default);
        Ok(MemberConfig {
            registration,
            rpc,
            rpc_options: agent.rpc_options,
            gossip_options: agent.gossip_options,
            gossip: GossipConfig {
                node_name,
                datacenter,
                node_id,
                bind,
                advertise,
                key,
                more_keys,
                data_dir,
                rejoin_after_leave: flag_or_key(
                    self.rejoin_after_leave,
                    agent.rejoin_after_leave,
                    false,
                ),
                join,
            },
            leaving: LeavePolicy {
                leave_on_terminate: flag_or_key(
                    self.leave_on_terminate,
                    agent.leave_on_terminate,
                    true,
                ),
                skip_leave_on_interrupt: flag_or_key(
                    self.skip_leave_on_interrupt,
                    agent.skip_leave_on_interrupt,
                    false,
                ),
            },
        })
    }

    fn registration(&self, has_agents_name: bool) -> anyhow::Result<RegistrationConfig> {
        let sources = ServiceSources {
            agent_files: self.consul_config.clone(),
            ignores_services: self.ignore_services,
            proxies: self.register.clone(),
        };
        let node = sources.load().map_err(|error| match error.is::<AgentConfigError>() {
            true => anyhow!("{error}. {BESIDE}. To go on with no services, add --ignore-services"),
            false => error,
        })?;
        let replaces_agent = has_agents_name && !self.consul_config.is_empty();
        Ok(RegistrationConfig { sources, node, replaces_agent })
    }

    fn agent(&self) -> anyhow::Result<AgentConfig> {
        let agent = AgentConfig::load(&self.consul_config)?;
        if let Some(place) = &agent.server {
            bail!(
                "{place}: server is true, and serin can stand in only for a client agent. {BESIDE}"
            );
        }
        let is_read =
            |key: &&String| LocalNode::KEYS.contains(&key.as_str()) && !self.ignore_services;
        let unused = Vec::from_iter(agent.unused.iter().filter(|key| !is_read(key)).cloned());
        if !unused.is_empty() {
            tracing::info!("serin has no use for these of the agent's keys: {}", unused.join(", "));
        }
        if !agent.asks_for_apis.is_empty() {
            tracing::warn!(
                "the agent's files set {}, but serin serves no Consul DNS or HTTP API. {BESIDE}",
                agent.asks_for_apis.join(", ")
            );
        }
        Ok(agent)
    }

    fn addresses(
        &self,
        agent: &mut AgentConfig,
    ) -> anyhow::Result<(SocketAddr, Option<SocketAddr>)> {
        let choose = |flag: Option<_>, key: Option<Result<IpAddr, _>>| {
            flag.map(Ok).or(key.map(|ip| ip.map(|ip| (ip, None)))).transpose()
        };
        let bind = choose(self.bind, agent.bind.take())?;
        let (ip, port) = bind.unwrap_or((Ipv4Addr::UNSPECIFIED.into(), None));
        let advertise = choose(self.advertise, agent.advertise.take())?;
        ensure!(
            !advertise.is_some_and(|(ip, _)| ip.is_unspecified()),
            "--advertise or advertise_addr must be an address that others can reach, not 0.0.0.0 or ::"
        );
        Ok((
            SocketAddr::new(ip, port.or(agent.port).unwrap_or(DEFAULT_PORT)),
            advertise.map(|(ip, port)| SocketAddr::new(ip, port.unwrap_or(0))),
        ))
    }

    fn key(&self) -> anyhow::Result<Option<Key>> {
        let Some(path) = &self.encrypt_file else {
            let key = text_variable("SERIN_ENCRYPT").map(|text| text.parse());
            return key.transpose().context("invalid value for SERIN_ENCRYPT");
        };
        let read = || anyhow::Ok(fs::read_to_string(path)?.parse()?);
        read().map(Some).with_context(|| format!("cannot use {} (--encrypt-file)", path.display()))
    }
}

/// clap's errors would quote the value, which may hold a provider's secret.
fn parse_targets(texts: &[String]) -> Result<Vec<JoinTarget>, JoinTargetError> {
    // A provider's selectors contain commas, so they are not split.
    let targets = texts.iter().flat_map(|text| {
        let is_list = !text.contains('=');
        text.split(move |c| is_list && c == ',')
    });
    targets.map(|target| target.trim().parse()).collect()
}

/// Returns the agent's stored value. An error is only logged, since the configuration alone may be
/// enough to join.
fn inherit<T>(stored: Result<Option<T>, impl std::fmt::Display>) -> Option<T> {
    stored.inspect_err(|error| tracing::warn!("{error}; going on without it")).ok().flatten()
}

/// Applies Consul's environment variables. A token variable overrides the agent's tokens, as in a
/// request to the agent. The TLS variables only fill gaps, since they may be meant for the agent's
/// HTTPS port.
fn with_variables(mut rpc: RpcConfig) -> RpcConfig {
    rpc.token = text_variable("CONSUL_HTTP_TOKEN").or(rpc.token).or(rpc.agent_token.clone());
    rpc.token_file = path_variable("CONSUL_HTTP_TOKEN_FILE");
    if rpc.ca_file.is_none() && rpc.ca_path.is_none() {
        (rpc.ca_file, rpc.ca_path) =
            (path_variable("CONSUL_CACERT"), path_variable("CONSUL_CAPATH"));
        if rpc.ca_file.is_some() || rpc.ca_path.is_some() {
            (rpc.verify_outgoing, rpc.verify_server_hostname) = (true, true);
        }
    }
    if rpc.cert_file.is_none() && rpc.key_file.is_none() {
        rpc.cert_file = path_variable("CONSUL_CLIENT_CERT");
        rpc.key_file = path_variable("CONSUL_CLIENT_KEY");
    }
    rpc
}

fn state_folder(datacenter: &str, node: &str) -> Option<PathBuf> {
    // systemd separates a unit's folders with colons.
    let base = path_variable("STATE_DIRECTORY")
        .and_then(|folders| env::split_paths(&folders).next())
        .or_else(|| path_variable("XDG_STATE_HOME").filter(|folder| folder.is_absolute()))
        .or_else(|| Some(path_variable("HOME")?.join(".local/state")))?;
    Some(base.join("serin").join(format!("{datacenter}-{}", node.replace('/', "_"))))
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn text_variable(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|text| !text.is_empty())
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("expected a name")
}

fn parse_address(text: &str) -> Result<(IpAddr, Option<u16>), &'static str> {
    let text = text.trim();
    let with_port = text.parse().map(|address: SocketAddr| (address.ip(), Some(address.port())));
    let without_port = || Some((serin_util::host_port::parse_ip(text)?, None));
    let expected = "expected an IP address, with or without a port, such as 10.0.0.5:8301";
    with_port.ok().or_else(without_port).ok_or(expected)
}
