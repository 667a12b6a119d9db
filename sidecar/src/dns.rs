//! Follows the addresses of host names, through the hosts file and DNS.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::parse_resolv_conf;
use tokio::time::{Instant, sleep_until, timeout};

/// A TTL of 0 must not make a busy loop, nor a long one hide a move.
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(30);

/// How soon an edit of the hosts file is noticed by a name that is in it.
const HOSTS_TTL: Duration = Duration::from_secs(2);

/// The first lookup holds up readiness. Later ones have time to try every server.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
const LATER_TIMEOUT: Duration = Duration::from_secs(10);
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(10);

/// Why a name has no addresses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LookupError {
    #[error("not a valid host name")]
    InvalidName,
    #[error("no such host in DNS or the hosts file")]
    NotFound,
    #[error("no DNS server answered in time")]
    Timeout,
    #[error("the DNS lookup failed: {0}")]
    Failed(String),
}

type Outcome = Result<Vec<IpAddr>, LookupError>;

struct Answer {
    addresses: Vec<IpAddr>,
    ttl: Duration,
}

/// Starts watches. Nothing is read or opened before the first lookup.
#[derive(Clone)]
pub(crate) struct Resolver(Arc<Shared>);

struct Shared {
    servers: Vec<SocketAddr>,
    hosts_path: PathBuf,
    resolv_conf_path: PathBuf,
    /// The setup, and when its files were last read.
    setup: Mutex<Option<(Arc<Setup>, Instant)>>,
}

impl Resolver {
    /// Asks `servers`, or the system's if there are none. The hosts file comes first either way.
    pub(crate) fn new(servers: &[SocketAddr]) -> Self {
        Self::with_files(servers, "/etc/hosts".into(), "/etc/resolv.conf".into())
    }

    fn with_files(servers: &[SocketAddr], hosts_path: PathBuf, resolv_conf_path: PathBuf) -> Self {
        Self(Arc::new(Shared {
            servers: servers.to_vec(),
            hosts_path,
            resolv_conf_path,
            setup: Mutex::default(),
        }))
    }

    pub(crate) fn watch(&self, name: &str) -> NameWatch {
        NameWatch {
            resolver: self.clone(),
            name: name.to_owned(),
            history: History::default(),
            due: None,
        }
    }

    /// Reads the files at most once a second, however many names are watched.
    fn setup(&self) -> Arc<Setup> {
        let shared = &*self.0;
        let mut slot = shared.setup.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((setup, read_at)) = &*slot
            && read_at.elapsed() < MIN_TTL
        {
            return setup.clone();
        }
        let files = Files {
            hosts: fs::read(&shared.hosts_path).unwrap_or_default(),
            resolv_conf: match shared.servers[..] {
                [] => fs::read(&shared.resolv_conf_path).unwrap_or_default(),
                _ => Vec::new(),
            },
        };
        let setup = match slot.take() {
            Some((setup, _)) if setup.files == files => setup,
            _ => Arc::new(Setup::new(&shared.servers, files)),
        };
        *slot = Some((setup.clone(), Instant::now()));
        setup
    }
}

/// Follows one name. It looks up only while [`NameWatch::next`] is awaited.
pub(crate) struct NameWatch {
    resolver: Resolver,
    name: String,
    history: History,
    due: Option<Instant>,
}

impl NameWatch {
    /// The first lookup's outcome, then each outcome that differs from the last.
    /// Addresses are sorted, never empty, and IPv6 only if the name has no IPv4 address.
    pub(crate) async fn next(&mut self) -> Result<Vec<IpAddr>, LookupError> {
        loop {
            let limit = match self.due {
                None => FIRST_TIMEOUT,
                Some(due) => {
                    sleep_until(due).await;
                    LATER_TIMEOUT
                }
            };
            let setup = self.resolver.setup();
            // Boxed, so that thousands of sleeping watches stay small.
            let lookup = timeout(limit, Box::pin(setup.lookup(&self.name))).await;
            let (news, pause) = self.history.handle(
                &self.name,
                lookup.unwrap_or(Err(LookupError::Timeout)),
                fastrand::f64(),
            );
            self.due = Some(Instant::now() + pause);
            if let Some(outcome) = news {
                return outcome;
            }
        }
    }
}

/// What a watch has reported. No I/O, no clock.
#[derive(Default)]
struct History {
    last: Option<Outcome>,
    failures: u32,
}

impl History {
    /// The outcome if it is news, and the time until the next lookup. `jitter` is in `0..1`.
    fn handle(
        &mut self,
        name: &str,
        lookup: Result<Answer, LookupError>,
        jitter: f64,
    ) -> (Option<Outcome>, Duration) {
        let (outcome, pause) = match lookup {
            Ok(Answer { mut addresses, ttl }) => {
                self.failures = 0;
                if addresses.iter().any(IpAddr::is_ipv4) {
                    addresses.retain(IpAddr::is_ipv4);
                }
                addresses.sort_unstable();
                addresses.dedup();
                (Ok(addresses), ttl.clamp(MIN_TTL, MAX_TTL))
            }
            Err(error) => {
                let ceiling = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.failures));
                let pause = ceiling.min(MAX_RETRY).mul_f64(0.5 + jitter / 2.0);
                self.failures = self.failures.saturating_add(1);
                // A broken DNS server says nothing about the host, which is probably still there.
                let inconclusive = matches!(error, LookupError::Timeout | LookupError::Failed(_));
                if inconclusive && matches!(self.last, Some(Ok(_))) {
                    if self.failures == 1 {
                        tracing::warn!(name, %error, "keeping the last addresses of a host name");
                    }
                    return (None, pause);
                }
                (Err(error), pause)
            }
        };
        if self.last.as_ref() == Some(&outcome) {
            return (None, pause);
        }
        self.last = Some(outcome.clone());
        (Some(outcome), pause)
    }
}

#[derive(PartialEq)]
struct Files {
    hosts: Vec<u8>,
    resolv_conf: Vec<u8>,
}

/// How names are looked up while the files stay as they are.
struct Setup {
    files: Files,
    hosts: HashMap<String, Vec<IpAddr>>,
    dns: Result<Dns, LookupError>,
}

impl Setup {
    fn new(servers: &[SocketAddr], files: Files) -> Self {
        Self {
            hosts: parse_hosts(&String::from_utf8_lossy(&files.hosts)),
            dns: Dns::new(servers, &files.resolv_conf),
            files,
        }
    }

    async fn lookup(&self, name: &str) -> Result<Answer, LookupError> {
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
    for line in text.trim_start_matches('\u{feff}').lines() {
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

/// Walks the search list and the address families itself: hickory reports only the last
/// error of such a walk, so a server failure could pass for "no such host".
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
        // Each watch is its own cache, with its own bounds on a TTL.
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

/// The full names to try, in the order of resolv.conf(5).
fn candidates(mut name: Name, search: &[Name], ndots: usize) -> Vec<Name> {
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

#[cfg(test)]
mod tests;
