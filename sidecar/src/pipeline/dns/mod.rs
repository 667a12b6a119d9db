//! Watches the addresses of host names, through the hosts file and DNS.

mod lookup;

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serin_util::backoff::Backoff;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use self::lookup::{Files, Setup};
use crate::util::lock;

/// TTLs are clamped, so that 0 causes no busy loop and a long TTL hides no address change.
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_TTL: Duration = Duration::from_secs(30);

/// The first lookup delays readiness, so it is short. Later ones have time to try every server.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
const LATER_TIMEOUT: Duration = Duration::from_secs(10);

/// Concurrent lookups are limited, because each holds a socket. Names that were slow last time have
/// a separate limit, so that they neither use up file descriptors nor delay other names.
const PROMPT_LOOKUPS: usize = 256;
const SLOW_LOOKUPS: usize = 64;
const SLOW: Duration = Duration::from_secs(1);

const RETRY: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(10) };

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

impl LookupError {
    /// Whether the error says nothing about the host, which probably still exists.
    pub(crate) fn is_inconclusive(&self) -> bool {
        matches!(self, Self::Timeout | Self::Failed(_))
    }
}

type Outcome = Result<Vec<IpAddr>, LookupError>;

struct Answer {
    addresses: Vec<IpAddr>,
    ttl: Duration,
}

/// A resolver that starts watches. It reads and opens nothing before the first lookup.
#[derive(Clone)]
pub(crate) struct Resolver(Arc<Shared>);

struct Shared {
    servers: Vec<SocketAddr>,
    hosts_path: PathBuf,
    resolv_conf_path: PathBuf,
    /// The setup, and when its files were last read.
    setup: Mutex<Option<(Arc<Setup>, Instant)>>,
    prompt_turns: Semaphore,
    slow_turns: Semaphore,
}

impl Resolver {
    /// Creates a resolver that asks `servers`, or the system's servers if the list is empty. The
    /// hosts file comes first either way.
    pub(crate) fn new(servers: &[SocketAddr]) -> Self {
        Self::with_files(servers, "/etc/hosts".into(), "/etc/resolv.conf".into())
    }

    fn with_files(servers: &[SocketAddr], hosts_path: PathBuf, resolv_conf_path: PathBuf) -> Self {
        Self(Arc::new(Shared {
            servers: servers.to_vec(),
            hosts_path,
            resolv_conf_path,
            setup: Mutex::default(),
            prompt_turns: Semaphore::new(PROMPT_LOOKUPS),
            slow_turns: Semaphore::new(SLOW_LOOKUPS),
        }))
    }

    pub(crate) fn watch(&self, name: &str) -> NameWatch {
        NameWatch {
            resolver: self.clone(),
            name: name.to_owned(),
            history: History::default(),
            due: None,
            slow: false,
        }
    }

    /// Reads the files at most once a second, however many names are watched.
    fn setup(&self) -> Arc<Setup> {
        let shared = &*self.0;
        let mut slot = lock(&shared.setup);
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

/// A watch of one name. It makes lookups only while [`NameWatch::next`] is awaited.
pub(crate) struct NameWatch {
    resolver: Resolver,
    name: String,
    history: History,
    due: Option<Instant>,
    /// Whether the last lookup took at least [`SLOW`].
    slow: bool,
}

impl NameWatch {
    /// Returns the first lookup's outcome, and then each outcome that differs from the last.
    /// Addresses are sorted, never empty, and IPv6 only if the name has no IPv4 address.
    pub(crate) async fn next(&mut self) -> Result<Vec<IpAddr>, LookupError> {
        loop {
            let lookup = match self.due {
                // The outer timeout keeps the wait for a permit from delaying readiness for long.
                None => timeout(LATER_TIMEOUT, self.look_up(FIRST_TIMEOUT))
                    .await
                    .unwrap_or(Err(LookupError::Timeout)),
                Some(due) => {
                    sleep_until(due).await;
                    self.look_up(LATER_TIMEOUT).await
                }
            };
            let (news, pause) = self.history.handle(&self.name, lookup, fastrand::f64());
            self.due = Some(Instant::now() + pause);
            if let Some(outcome) = news {
                return outcome;
            }
        }
    }

    async fn look_up(&mut self, limit: Duration) -> Result<Answer, LookupError> {
        let shared = &self.resolver.0;
        let turns = if self.slow { &shared.slow_turns } else { &shared.prompt_turns };
        let _turn = turns.acquire().await;
        let (setup, start) = (self.resolver.setup(), Instant::now());
        // The future is boxed, so that thousands of sleeping watches stay small.
        let lookup = timeout(limit, Box::pin(setup.lookup(&self.name))).await;
        self.slow = start.elapsed() >= SLOW;
        lookup.unwrap_or(Err(LookupError::Timeout))
    }
}

/// What a watch has reported so far. It does no I/O and reads no clock.
#[derive(Default)]
struct History {
    last: Option<Outcome>,
    failures: u32,
}

impl History {
    /// Returns the outcome if it must be reported, and the time until the next lookup. `jitter` is
    /// in `0..1`.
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
                let pause = RETRY.delay_at(self.failures, jitter);
                self.failures = self.failures.saturating_add(1);
                if error.is_inconclusive() && matches!(self.last, Some(Ok(_))) {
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

#[cfg(test)]
mod tests;
