//! The settings that `run` and `plan` share, so that a dry run shows what would be served.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use serin_consul::{Client, HttpConfig};
use wildmatch::WildMatch;

use super::Misuse;
use crate::compile::{Compiler, Options};
use crate::dns::Resolver;
use crate::net::Address;
use crate::rules::UpstreamHost;
use crate::watch::{Pipeline, Source};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Consul's HTTP API [default: CONSUL_HTTP_ADDR, then 127.0.0.1:8500]
    #[arg(long, value_name = "URL", help_heading = "Source")]
    consul_addr: Option<String>,

    /// A watched JSON file of keys and instances, in place of Consul
    #[arg(long, value_name = "PATH", conflicts_with = "consul_addr", help_heading = "Source")]
    file: Option<PathBuf>,

    /// The KV folder of the routing keys
    #[arg(long, default_value = "canary/apps/", value_parser = parse_prefix, help_heading = "Source")]
    prefix: String,

    /// Resolve instances' host names here, and not as the system does (repeats)
    #[arg(long, value_name = "IP[:PORT]", value_delimiter = ',', value_parser = parse_dns_server, help_heading = "Source")]
    dns_server: Vec<SocketAddr>,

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
    upstream_host: UpstreamHost,

    /// The port to use in place of the registered one, for apps with no upstreamPort key
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), help_heading = "Routing")]
    upstream_port: Option<u16>,
}

impl Args {
    pub(super) fn is_file(&self) -> bool {
        self.file.is_some()
    }

    pub(super) fn start(self) -> Result<Pipeline, Misuse> {
        let source = match self.file {
            Some(path) => Source::File(path),
            None => Source::Consul(consul(self.consul_addr.as_deref())?),
        };
        tracing::debug!(?source, prefix = self.prefix, "watching");
        let globs = self.apps.iter().map(|glob| glob.trim()).filter(|glob| !glob.is_empty());
        let compiler = Compiler::new(Options {
            prefix: self.prefix,
            apps: globs.map(WildMatch::new).collect(),
            expose_tag: self.expose_tag,
            allow_warning: self.allow_warning,
            upstream_host: self.upstream_host,
            upstream_port: self.upstream_port,
        });
        Ok(Pipeline::start(compiler, source, Resolver::new(&self.dns_server)))
    }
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
