//! The settings that `run` and `plan` share, so that a dry run shows what would be served.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serin_consul::{Client, HttpConfig};
use serin_routing::compile::{Options, RouteTags};
use serin_routing::rules::UpstreamHost;
use wildmatch::WildMatch;

use super::{UsageError, access, member};
use crate::control::Prefixes;
use crate::daemon::{SourceConfig, SourceKind};
use crate::net::Address;
use crate::pipeline::Source;
use crate::pipeline::dns::Resolver;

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
    prefixes: PrefixArgs,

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

    /// Also read routes from the instances' tags of these kinds
    #[arg(
        long,
        value_name = "KINDS",
        value_delimiter = ',',
        ignore_case = true,
        help_heading = "Routing"
    )]
    route_tags: Vec<TagKind>,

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

    /// The zone that this sidecar's proxies are in, for apps with the key preferZone
    #[arg(long, value_name = "NAME", help_heading = "Routing")]
    zone: Option<String>,

    #[command(flatten)]
    access: access::Args,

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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum TagKind {
    /// serin.KEY=VALUE, for any of an app's keys
    Serin,
    /// urlprefix-HOST/PATH, with Fabio's options
    Fabio,
}

#[derive(Clone, clap::Args)]
#[group(skip)]
pub(super) struct PrefixArgs {
    /// The KV folder of the routing keys
    #[arg(long, default_value = "canary/apps/", value_parser = parse_prefix)]
    prefix: String,

    /// The KV folder of serin's own keys
    #[arg(long, value_name = "PREFIX", default_value = "serin/", value_parser = parse_prefix)]
    state_prefix: String,
}

impl From<PrefixArgs> for Prefixes {
    fn from(PrefixArgs { prefix, state_prefix }: PrefixArgs) -> Self {
        Self { routing: prefix, state: state_prefix }
    }
}

impl Args {
    pub(super) fn check(self) -> Result<SourceConfig, UsageError> {
        let kind = if self.member.names_servers() {
            let mut servers = self.member.servers()?;
            self.access.apply_to_rpc(&mut servers.rpc, &mut servers.rpc_options);
            SourceKind::Servers(Box::new(servers))
        } else if self.member.is_chosen() {
            let mut member = self.member.settings(self.data_dir.clone())?;
            self.access.apply_to_rpc(&mut member.rpc, &mut member.rpc_options);
            SourceKind::Member(Box::new(member))
        } else if let Some(path) = self.file {
            SourceKind::Plain(Source::File(path))
        } else {
            let client = consul(self.consul_addr.as_deref(), |it| self.access.apply_to_http(it))?;
            SourceKind::Plain(Source::Consul(client))
        };
        let globs = self.apps.iter().map(|glob| glob.trim()).filter(|glob| !glob.is_empty());
        let options = Options {
            prefix: self.prefixes.prefix.clone(),
            apps: globs.map(WildMatch::new).collect(),
            expose_tag: self.expose_tag,
            route_tags: RouteTags {
                serin: self.route_tags.contains(&TagKind::Serin),
                fabio: self.route_tags.contains(&TagKind::Fabio),
            },
            allow_warning: self.allow_warning,
            upstream_host: match self.upstream_host {
                HostFlag::Preserve => UpstreamHost::Preserve,
                HostFlag::Address => UpstreamHost::Address,
            },
            upstream_port: self.upstream_port,
            zone: self.zone.as_deref().map(str::trim).filter(|it| !it.is_empty()).map(Into::into),
            hold_timeout: Duration::ZERO,
        };
        let resolver = Resolver::new(&self.dns_server);
        Ok(SourceConfig {
            kind,
            data_dir: self.data_dir,
            prefixes: self.prefixes.into(),
            options,
            resolver,
        })
    }
}

pub(super) fn consul(
    address: Option<&str>,
    adjust: impl FnOnce(HttpConfig) -> HttpConfig,
) -> Result<Client, UsageError> {
    HttpConfig::from_env(address)
        .map(adjust)
        .and_then(Client::http)
        .map_err(|error| UsageError(error.to_string()))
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
