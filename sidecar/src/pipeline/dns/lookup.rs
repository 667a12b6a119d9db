//! Looks up one name, first in the hosts file and then in DNS.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::parse_resolv_conf;

use super::{Answer, LookupError, MAX_TTL};

/// The TTL of a name in the hosts file, which sets how soon an edit to its entry is noticed.
const HOSTS_TTL: Duration = Duration::from_secs(2);

const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub(super) struct Files {
    pub(super) hosts: Vec<u8>,
    pub(super) resolv_conf: Vec<u8>,
}

/// The lookup configuration, which is valid until the hosts file or `resolv.conf` changes.
pub(super) struct Setup {
    pub(super) files: Files,
    hosts: HashMap<String, Vec<IpAddr>>,
    dns: Result<Dns, LookupError>,
}

impl Setup {
    pub(super) fn new(servers: &[SocketAddr], files: Files) -> Self {
        Self {
            hosts: parse_hosts(&String::from_utf8_lossy(&files.hosts)),
            dns: Dns::new(servers, &files.resolv_conf),
            files,
        }
    }

    pub(super) async fn lookup(&self, name: &str) -> Result<Answer, LookupError> {
        if let Ok(address) = name.parse() {
            return Ok(Answer { addresses: vec![address], ttl: MAX_TTL });
        }
        if let Some(addresses) = self.hosts.get(&hosts_key(name)) {
            return Ok(Answer { addresses: addresses.clone(), ttl: HOSTS_TTL });
        }
        let name = Name::from_str_relaxed(name)
            .ok()
            .filter(|name| name.num_labels() > 0)
            .ok_or(LookupError::InvalidName)?;
        self.dns.as_ref().map_err(Clone::clone)?.lookup(name).await
    }
}

fn parse_hosts(text: &str) -> HashMap<String, Vec<IpAddr>> {
    let mut hosts = HashMap::<_, Vec<_>>::new();
    for line in serin_util::text::without_bom(text).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse) {
            for name in words {
                hosts.entry(hosts_key(name)).or_default().push(address);
            }
        }
    }
    hosts
}

fn hosts_key(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// A DNS client that walks the search list and the address families itself. Hickory reports only
/// the last error of such a walk, so a server failure could be mistaken for "no such host".
struct Dns {
    resolver: TokioResolver,
    search: Vec<Name>,
    ndots: usize,
}

impl Dns {
    fn new(servers: &[SocketAddr], resolv_conf: &[u8]) -> Result<Self, LookupError> {
        let (config, mut options) = if servers.is_empty() {
            parse_resolv_conf(resolv_conf).map_err(|error| {
                LookupError::Failed(format!("resolv.conf is missing or unusable ({error})"))
            })?
        } else {
            let servers = servers.iter().map(name_server).collect();
            (ResolverConfig::from_name_servers(servers), ResolverOpts::default())
        };
        options.use_hosts_file = ResolveHosts::Never;
        options.timeout = options.timeout.min(QUERY_TIMEOUT);
        // Each watch caches its own answer, with its own bounds on the TTL.
        options.cache_size = 0;
        options.positive_max_ttl = Some(MAX_TTL);
        options.negative_max_ttl = Some(Duration::ZERO);
        let search = match config.search() {
            [] => config.domain().cloned().into_iter().collect(),
            search => search.to_vec(),
        };
        let ndots = options.ndots;
        let resolver = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()
            .map_err(|error| LookupError::Failed(error.to_string()))?;
        Ok(Self { resolver, search, ndots })
    }

    async fn lookup(&self, name: Name) -> Result<Answer, LookupError> {
        let mut failure = LookupError::NotFound;
        for candidate in candidates(name, &self.search, self.ndots) {
            match self.lookup_exactly(candidate).await {
                Ok(answer) => return Ok(answer),
                Err(LookupError::NotFound) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn lookup_exactly(&self, name: Name) -> Result<Answer, LookupError> {
        for family in [RecordType::A, RecordType::AAAA] {
            match self.resolver.lookup(name.clone(), family).await {
                Ok(lookup) => {
                    let records = lookup.answers().iter();
                    let addresses: Vec<_> =
                        records.filter_map(|record| record.data.ip_addr()).collect();
                    if !addresses.is_empty() {
                        let ttl = lookup
                            .valid_until()
                            .saturating_duration_since(std::time::Instant::now());
                        return Ok(Answer { addresses, ttl });
                    }
                }
                Err(error) if error.is_nx_domain() => break,
                Err(error) if error.is_no_records_found() => {}
                Err(hickory_resolver::net::NetError::Timeout) => return Err(LookupError::Timeout),
                Err(error) => return Err(LookupError::Failed(error.to_string())),
            }
        }
        Err(LookupError::NotFound)
    }
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    for connection in &mut server.connections {
        connection.port = address.port();
    }
    server
}

/// Returns the fully qualified names to try, in the order that resolv.conf(5) specifies.
pub(super) fn candidates(mut name: Name, search: &[Name], ndots: usize) -> Vec<Name> {
    if name.is_fqdn() {
        return vec![name];
    }
    let mut names: Vec<_> =
        search.iter().filter_map(|domain| name.clone().append_domain(domain).ok()).collect();
    let position = if usize::from(name.num_labels()) > ndots { 0 } else { names.len() };
    name.set_fqdn(true);
    names.insert(position, name);
    names
}
