//! Reads and merges a Consul client agent's configuration as Consul does.

mod block;
mod checks;
mod files;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod interfaces;
mod merged;
mod options;
pub(crate) mod services;
mod syntax;
mod template;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::PathBuf;
use std::{fmt, io};

use crate::discover::{JoinTarget, JoinTargetError};
use crate::gossip::{GossipOptions, Key};
use crate::rpc::{RpcConfig, RpcOptions};
use interfaces::Interface;
use merged::{Merged, Setting};

/// The settings in an agent's files. A key that the files do not set is `None`.
#[derive(Default)]
pub struct AgentConfig {
    /// `datacenter`.
    pub datacenter: Option<String>,
    /// `node_name`.
    pub node_name: Option<String>,
    /// `node_id`.
    pub node_id: Option<String>,
    /// `data_dir`.
    pub data_dir: Option<PathBuf>,
    /// `serf_lan` or `bind_addr`. A failed template is kept as an error, because the caller may
    /// override the address.
    pub bind: Option<Result<IpAddr, AgentConfigError>>,
    /// `advertise_addr`. A failed template is kept as in `bind`.
    pub advertise: Option<Result<IpAddr, AgentConfigError>>,
    /// `ports.serf_lan`.
    pub port: Option<u16>,
    /// `encrypt`.
    pub key: Option<Key>,
    /// `retry_join` and `start_join`.
    pub join: Vec<JoinTarget>,
    /// Why a join target is left out of `join`: it names a provider that this build lacks. That is
    /// an error unless the caller has targets of its own.
    pub missing_provider: Option<AgentConfigError>,
    /// `gossip_lan`, `serf_lan_allowed_cidrs` and `advertise_reconnect_timeout`.
    pub gossip_options: GossipOptions,
    /// `translate_wan_addrs`, `tls_min_version` and `tls_cipher_suites`.
    pub rpc_options: RpcOptions,
    /// The domain, the default and agent tokens, and TLS.
    pub rpc: RpcConfig,
    /// `leave_on_terminate`.
    pub leave_on_terminate: Option<bool>,
    /// `skip_leave_on_interrupt`.
    pub skip_leave_on_interrupt: Option<bool>,
    /// `rejoin_after_leave`.
    pub rejoin_after_leave: Option<bool>,
    /// Where `server` is set to true.
    pub server: Option<Place>,
    /// Where the first service or check is defined.
    pub services: Option<Place>,
    /// The keys that this client does not use, sorted.
    pub unused: Vec<String>,
    /// The keys that ask for the agent's DNS or HTTP API, which this client does not serve.
    pub asks_for_apis: Vec<&'static str>,
    disable_keyring_file: bool,
}

/// A line of a file.
#[derive(Clone, Debug)]
pub struct Place {
    path: PathBuf,
    line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.path.display(), self.line)
    }
}

/// The reason why an agent's files cannot be used. Its message contains no secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentConfigError {
    /// A file or folder cannot be read.
    #[error("cannot read {}: {problem}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// The reason why it cannot be read.
        problem: String,
    },
    /// A line is malformed, or holds a bad value.
    #[error("{place}: {problem}")]
    Invalid {
        /// The line.
        place: Place,
        /// What is wrong with it.
        problem: String,
    },
}

/// This is called only for a template, because a sandbox may forbid listing interfaces.
type ListInterfaces<'a> = &'a dyn Fn() -> io::Result<Vec<Interface>>;

impl AgentConfig {
    /// Reads files and folders, each of which overrides those before it.
    pub fn load(paths: &[PathBuf]) -> Result<Self, AgentConfigError> {
        Self::from_texts(&files::read(paths)?, &interfaces::of_this_machine)
    }

    /// Returns the name that an agent uses when none is configured.
    pub fn host_name() -> String {
        rustix::system::uname().nodename().to_string_lossy().trim().to_owned()
    }

    /// Validates a datacenter's name, and converts it to lower case as Consul does.
    pub fn parse_datacenter(text: &str) -> Result<String, &'static str> {
        let name = text.trim().to_ascii_lowercase();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let is_valid = !name.is_empty() && name.chars().all(is_allowed);
        is_valid.then_some(name).ok_or("expected letters, digits, - and _")
    }

    /// Returns the ID that the agent stored in its data folder.
    pub fn stored_node_id(&self) -> Result<Option<String>, AgentConfigError> {
        self.data_dir.as_deref().map_or(Ok(None), files::node_id)
    }

    /// Returns the keys that the agent stored in its data folder, the primary one first.
    pub fn stored_keys(&self) -> Result<Option<Vec<Key>>, AgentConfigError> {
        let folder = self.data_dir.as_deref().filter(|_| !self.disable_keyring_file);
        folder.map_or(Ok(None), files::keyring)
    }

    fn from_texts(
        texts: &[(PathBuf, String)],
        interfaces: ListInterfaces<'_>,
    ) -> Result<Self, AgentConfigError> {
        let keys = &mut Merged::new(texts)?;
        refuse_other_pools(keys)?;
        let mut address = |key| Ok(keys.one(&[key])?.map(|it| single_ip(&it, interfaces)));
        let (general, serf) = (address("bind_addr")?, address("serf_lan")?);
        let advertise = address("advertise_addr")?;
        let (bind, advertise) = match serf {
            // Consul advertises bind_addr even where gossip listens elsewhere.
            Some(serf) => {
                let general = general.filter(|ip| !ip.as_ref().is_ok_and(IpAddr::is_unspecified));
                (Some(serf), advertise.or(general))
            }
            None => (general, advertise),
        };
        let port = keys.parsed("ports.serf_lan", |port| {
            port.parse().ok().filter(|&port| port > 0).ok_or("expected a port, 1 to 65535")
        })?;
        let (join, missing_provider) = join_targets(keys, port, interfaces)?;
        Ok(Self {
            datacenter: keys.parsed("datacenter", Self::parse_datacenter)?,
            node_name: keys.text(&["node_name"])?,
            node_id: keys.parsed("node_id", |id| parse_node_id(id).ok_or("expected a UUID"))?,
            data_dir: keys.text(&["data_dir"])?.map(PathBuf::from),
            bind,
            advertise,
            port,
            key: keys.parsed("encrypt", str::parse)?,
            join,
            missing_provider,
            gossip_options: options::gossip(keys)?,
            rpc_options: options::rpc(keys)?,
            rpc: rpc(keys)?,
            leave_on_terminate: keys.boolean(&["leave_on_terminate"])?,
            skip_leave_on_interrupt: keys.boolean(&["skip_leave_on_interrupt"])?,
            rejoin_after_leave: keys.boolean(&["rejoin_after_leave"])?,
            disable_keyring_file: keys.boolean(&["disable_keyring_file"])?.unwrap_or(false),
            server: match keys.one(&["server"])? {
                Some(server) if server.is_on()? => Some(server.place),
                _ => None,
            },
            services: keys.first_in(&["service", "services", "check", "checks"]),
            unused: keys.unused(),
            asks_for_apis: asks_for_apis(keys),
        })
    }
}

/// A port below 1 turns its listener off, and a bad value is the agent's business.
fn asks_for_apis(keys: &mut Merged<'_>) -> Vec<&'static str> {
    let ports = ["ports.dns", "ports.http", "ports.https"].into_iter();
    let is_port = |text: String| text.parse::<u16>().is_ok_and(|port| port > 0);
    let mut found =
        Vec::from_iter(ports.filter(|key| keys.text(&[key]).ok().flatten().is_some_and(is_port)));
    let switches = ["ui", "ui_config.enabled"].into_iter();
    found.extend(switches.filter(|key| keys.boolean(&[key]).is_ok_and(|it| it == Some(true))));
    let others = [
        "client_addr",
        "addresses.dns",
        "addresses.http",
        "addresses.https",
        "recursors",
        "dns_config",
        "http_config",
    ];
    found.extend(others.into_iter().filter(|key| keys.has(key)));
    found
}

/// Rejects unsupported settings. Ignoring them would join the wrong pool, or join without its
/// secrets.
fn refuse_other_pools(keys: &mut Merged<'_>) -> Result<(), AgentConfigError> {
    let partition = keys.one(&["partition"])?.filter(|partition| partition.text != "default");
    if let Some(setting) = partition.or(keys.one(&["segment"])?) {
        return Err(setting.error("serin joins only the default pool; use an agent's HTTP API"));
    }
    match keys.one(&["auto_config.enabled"])? {
        Some(setting) if setting.is_on()? => Err(setting.error(
            "serin cannot fetch its settings from the servers; set encrypt, tokens and TLS here",
        )),
        _ => Ok(()),
    }
}

fn rpc(keys: &mut Merged<'_>) -> Result<RpcConfig, AgentConfigError> {
    // `tls.internal_rpc` overrides `tls.defaults` from any file. The old top-level keys are aliases
    // of the defaults.
    macro_rules! tls {
        ($read:ident, $key:literal) => {{
            let default = keys.$read(&[concat!("tls.defaults.", $key), $key])?;
            keys.$read(&[concat!("tls.internal_rpc.", $key)])?.or(default)
        }};
    }
    let verify_server_hostname = keys
        .boolean(&["tls.internal_rpc.verify_server_hostname", "verify_server_hostname"])?
        .or(keys.boolean(&["tls.defaults.verify_server_hostname"])?)
        .unwrap_or(false);
    Ok(RpcConfig {
        domain: keys.text(&["domain"])?.map(|domain| domain.trim_matches('.').to_owned()),
        token: keys.text(&["acl.tokens.default", "acl_token"])?,
        agent_token: keys.text(&["acl.tokens.agent", "acl_agent_token"])?,
        ca_file: tls!(text, "ca_file").map(PathBuf::from),
        ca_path: tls!(text, "ca_path").map(PathBuf::from),
        cert_file: tls!(text, "cert_file").map(PathBuf::from),
        key_file: tls!(text, "key_file").map(PathBuf::from),
        verify_outgoing: tls!(boolean, "verify_outgoing").unwrap_or(false)
            || verify_server_hostname,
        verify_server_hostname,
        auto_encrypt: keys.boolean(&["auto_encrypt.tls"])?.unwrap_or(false),
        ..RpcConfig::default()
    })
}

/// Also returns the error of a target whose provider is missing. As in Consul, a target with no port
/// gets the agent's own `port`.
fn join_targets(
    keys: &mut Merged<'_>,
    port: Option<u16>,
    interfaces: ListInterfaces<'_>,
) -> Result<(Vec<JoinTarget>, Option<AgentConfigError>), AgentConfigError> {
    let (mut targets, mut missing_provider) = (Vec::new(), None);
    for setting in keys.list("retry_join")?.into_iter().chain(keys.list("start_join")?) {
        let texts = if setting.text.contains("provider=") || setting.text.starts_with("exec=") {
            vec![setting.text.clone()]
        } else {
            expand(&setting, interfaces)?.split_whitespace().map(str::to_owned).collect()
        };
        for text in texts {
            match text.parse::<JoinTarget>() {
                Ok(target) => targets.push(target.with_default_port(port)),
                Err(problem @ (JoinTargetError::Provider(_) | JoinTargetError::NotBuilt(_))) => {
                    missing_provider.get_or_insert(setting.error(problem));
                }
                Err(problem) => return Err(setting.error(problem)),
            }
        }
    }
    Ok((targets, missing_provider))
}

fn single_ip(
    setting: &Setting,
    interfaces: ListInterfaces<'_>,
) -> Result<IpAddr, AgentConfigError> {
    match expand(setting, interfaces)?.split_whitespace().collect::<Vec<_>>()[..] {
        [] => Err(setting.error("the template matches no address of this machine")),
        [ip] => (ip.trim_matches(['[', ']']).parse())
            .map_err(|_| setting.error(format!("expected an IP address, not {ip:?}"))),
        ref many => Err(setting.error(format!("expected one address, not {}", many.join(", ")))),
    }
}

fn expand(setting: &Setting, interfaces: ListInterfaces<'_>) -> Result<String, AgentConfigError> {
    if !setting.text.contains("{{") {
        return Ok(setting.text.clone());
    }
    let interfaces = interfaces()
        .map_err(|error| setting.error(format!("cannot list the network interfaces: {error}")))?;
    template::expand(&setting.text, &interfaces).map_err(|problem| setting.error(problem))
}

fn parse_node_id(text: &str) -> Option<String> {
    uuid::Uuid::try_parse(text).ok().map(|id| id.to_string())
}
