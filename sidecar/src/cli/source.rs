//! The settings that `run` and `plan` share, so that a dry run shows what would be served.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serin_consul::{Client, Gossip, HttpConfig, RpcConfig};
use serin_routing::compile::{Compiler, Options};
use serin_routing::rules::UpstreamHost;
use wildmatch::WildMatch;

use super::leaving::Leaving;
use super::{Misuse, member};
use crate::dns::Resolver;
use crate::fleet::Store;
use crate::net::Address;
use crate::saved::Saved;
use crate::watch::{Pipeline, Source};

const STATE_FOLDERS: [&str; 2] = ["fleet", "rollouts"];

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Consul's HTTP API [default: CONSUL_HTTP_ADDR, then 127.0.0.1:8500]
    #[arg(long, value_name = "URL", conflicts_with = "gossip", help_heading = "Source")]
    consul_addr: Option<String>,

    /// A watched JSON file of keys and instances, in place of Consul
    #[arg(long, value_name = "PATH", conflicts_with_all = ["consul_addr", "gossip"], help_heading = "Source")]
    file: Option<PathBuf>,

    #[command(flatten, next_help_heading = "Source")]
    prefixes: Prefixes,

    /// Resolve instances' host names here, and not as the system does (repeats)
    #[arg(long, value_name = "IP[:PORT]", value_delimiter = ',', value_parser = parse_dns_server, help_heading = "Source")]
    dns_server: Vec<SocketAddr>,

    /// The folder for this sidecar's own files; `run` creates it
    #[arg(long, value_name = "DIR", help_heading = "Source")]
    data_dir: Option<PathBuf>,

    /// Route only the apps with these names or globs
    #[arg(long, value_name = "GLOBS", value_delimiter = ',', help_heading = "Routing")]
    apps: Vec<String>,

    /// Also route the services with this tag, which then need no keys
    #[arg(long, value_name = "TAG", help_heading = "Routing")]
    expose_tag: Option<String>,

    /// Let instances serve while a check warns
    #[arg(long, help_heading = "Routing")]
    allow_warning: bool,

    /// The Host sent upstream, for apps with no upstreamHost key
    #[arg(
        long,
        value_name = "HOST",
        default_value = "preserve",
        ignore_case = true,
        help_heading = "Routing"
    )]
    upstream_host: HostFlag,

    /// The port to use in place of the registered one, for apps with no upstreamPort key
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), help_heading = "Routing")]
    upstream_port: Option<u16>,

    #[command(flatten)]
    member: member::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum HostFlag {
    /// The client's
    Preserve,
    /// The instance's own name
    Address,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Prefixes {
    /// The KV folder of the routing keys
    #[arg(long, default_value = "canary/apps/", value_parser = parse_prefix)]
    prefix: String,

    /// The KV folder of serin's own keys
    #[arg(long, value_name = "PREFIX", default_value = "serin/", value_parser = parse_prefix)]
    state_prefix: String,
}

impl Prefixes {
    /// Reports among the routing keys would be read as apps, and each would cause another.
    fn overlap(&self) -> bool {
        STATE_FOLDERS.iter().any(|name| {
            let folder = format!("{}{name}/", self.state_prefix);
            folder.starts_with(&self.prefix) || self.prefix.starts_with(&folder)
        })
    }

    pub(super) fn check(&self) -> Result<(), Misuse> {
        let Self { prefix, state_prefix } = self;
        let clash = || {
            Misuse(format!(
                "--state-prefix {state_prefix} puts serin's own keys among those of --prefix {prefix}; choose another"
            ))
        };
        if self.overlap() { Err(clash()) } else { Ok(()) }
    }

    pub(super) fn in_consul(&self, client: Client) -> Store {
        Store { client, prefix: self.prefix.clone(), state_prefix: self.state_prefix.clone() }
    }
}

/// A source whose settings have been read, and that has opened no socket yet.
pub(super) struct Checked {
    choice: Choice,
    data_dir: Option<PathBuf>,
    prefixes: Prefixes,
    options: Options,
    resolver: Resolver,
}

pub(super) struct Started {
    pub(super) pipeline: Pipeline,
    pub(super) saved: Option<Saved>,
    pub(super) store: Option<Store>,
    pub(super) membership: Option<(Gossip, Leaving)>,
}

enum Choice {
    Plain(Source),
    Member(Box<member::Settings>),
}

impl Args {
    pub(super) fn check(self) -> Result<Checked, Misuse> {
        let choice = if self.member.is_chosen() {
            let settings = self.member.settings(self.data_dir.clone());
            Choice::Member(Box::new(settings.map_err(|error| Misuse(format!("{error:#}")))?))
        } else if let Some(path) = self.file {
            Choice::Plain(Source::File(path))
        } else {
            Choice::Plain(Source::Consul(consul(self.consul_addr.as_deref())?))
        };
        let globs = self.apps.iter().map(|glob| glob.trim()).filter(|glob| !glob.is_empty());
        let options = Options {
            prefix: self.prefixes.prefix.clone(),
            apps: globs.map(WildMatch::new).collect(),
            expose_tag: self.expose_tag,
            allow_warning: self.allow_warning,
            upstream_host: match self.upstream_host {
                HostFlag::Preserve => UpstreamHost::Preserve,
                HostFlag::Address => UpstreamHost::Address,
            },
            upstream_port: self.upstream_port,
            hold_timeout: Duration::ZERO,
        };
        let resolver = Resolver::new(&self.dns_server);
        Ok(Checked { choice, data_dir: self.data_dir, prefixes: self.prefixes, options, resolver })
    }
}

impl Checked {
    /// Its name in the gossip pool, if it joins one.
    pub(super) fn node_name(&self) -> Option<String> {
        match &self.choice {
            Choice::Plain(_) => None,
            Choice::Member(settings) => Some(settings.gossip.node_name.clone()),
        }
    }

    /// For `run`. A member begins to join its cluster.
    pub(super) async fn start(self, hold_timeout: Duration) -> anyhow::Result<Started> {
        let data_dir = match &self.choice {
            Choice::Plain(_) => &self.data_dir,
            Choice::Member(settings) => &settings.gossip.data_dir,
        };
        let saved = data_dir.as_ref().map(|folder| Saved::new(folder, &self.options.prefix));
        let mut compiler = Compiler::new(Options { hold_timeout, ..self.options });
        if let Some(routes) = saved.as_ref().and_then(Saved::load) {
            compiler.restore(&routes);
        }
        let (source, membership) = match self.choice {
            Choice::Plain(source) => (source, None),
            Choice::Member(settings) => {
                let gossip = Gossip::start(settings.gossip).await?;
                let source = member_source(settings.rpc, gossip.clone())?;
                settings.leaving.announce();
                (source, Some((gossip, settings.leaving)))
            }
        };
        // Not an error, since a sidecar with `--prefix serin/` must go on working.
        let apart =
            self.prefixes.check().inspect_err(|clash| tracing::warn!("not reporting: {clash}"));
        let store = source
            .client()
            .filter(|_| apart.is_ok())
            .map(|client| self.prefixes.in_consul(client.clone()));
        Ok(Started { pipeline: watch(compiler, source, self.resolver), saved, store, membership })
    }

    /// For `plan`, which joins nothing and writes nothing.
    pub(super) async fn peek(self) -> anyhow::Result<Pipeline> {
        let source = match self.choice {
            Choice::Plain(source) => source,
            Choice::Member(settings) => {
                member_source(settings.rpc, Gossip::peek(settings.gossip).await?)?
            }
        };
        Ok(watch(Compiler::new(self.options), source, self.resolver))
    }
}

fn watch(compiler: Compiler, source: Source, resolver: Resolver) -> Pipeline {
    tracing::debug!(?source, prefix = compiler.options().prefix, "watching");
    Pipeline::start(compiler, source, resolver)
}

fn member_source(rpc: RpcConfig, gossip: Gossip) -> Result<Source, Misuse> {
    let client = Client::rpc(rpc, gossip.servers()).map_err(|error| Misuse(error.to_string()))?;
    Ok(Source::Member(client, gossip))
}

pub(super) fn consul(address: Option<&str>) -> Result<Client, Misuse> {
    HttpConfig::from_env(address).and_then(Client::http).map_err(|error| Misuse(error.to_string()))
}

fn parse_prefix(text: &str) -> Result<String, &'static str> {
    match text.trim().trim_matches('/') {
        "" => Err("expected a folder, such as canary/apps/"),
        folder => Ok(format!("{folder}/")),
    }
}

fn parse_dns_server(text: &str) -> anyhow::Result<SocketAddr> {
    Ok(text
        .trim()
        .parse::<IpAddr>()
        .map(|ip| (ip, 53).into())
        .or_else(|_| Address::parse_tcp(text))?)
}
