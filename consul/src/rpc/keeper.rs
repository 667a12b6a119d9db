//! Chooses a server at random, and keeps it until it fails or a reason comes to prefer another.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::connection::{Connection, Health};
use super::dial::Dialer;
use super::{BACKOFF, Server};
use crate::Error;

/// How long one server may hold up the try of the next.
const HEAD_START: Duration = Duration::from_millis(250);

/// The least time between looks for a better server, so that trouble everywhere causes no storm.
const MOVE_SPACING: Duration = Duration::from_secs(1);

/// The least time between a certificate and an early request for the next.
const EARLY_RENEWAL_SPACING: Duration = Duration::from_secs(30);

/// What calls have to work with. Each change makes those in flight start again.
pub(super) enum Link {
    Searching,
    /// `led` is false once the server has known no leader for longer than answers may be stale.
    Up {
        connection: Arc<Connection>,
        led: bool,
    },
    /// No server works. The search goes on.
    Down(Arc<Error>),
}

pub(super) struct Keeper {
    dialer: Dialer,
    servers: watch::Receiver<Vec<Server>>,
    link: watch::Sender<Link>,
    max_stale: Duration,
}

impl Keeper {
    pub(super) fn new(
        dialer: Dialer,
        servers: watch::Receiver<Vec<Server>>,
        max_stale: Duration,
    ) -> (Self, watch::Receiver<Link>) {
        let (link, receiver) = watch::channel(Link::Searching);
        (Self { dialer, servers, link, max_stale }, receiver)
    }

    /// Ends when the client is dropped.
    pub(super) async fn run(self) {
        let work = async {
            if self.dialer.needs_certificate() {
                let renew_in = self.certify(true).await;
                tokio::join!(self.renew(renew_in), self.stay_connected());
            } else {
                self.stay_connected().await;
            }
        };
        tokio::select! {
            () = work => {}
            () = self.link.closed() => {}
        }
    }

    async fn stay_connected(&self) {
        let mut roster = Roster::new(&self.servers);
        let (mut failures, mut failed) = (0, None);
        loop {
            let mut servers = roster.shuffled().await;
            servers.sort_by_key(|server| Some(server.address) == failed);
            let mut connection = match self.search(servers).await {
                Ok(connection) => Arc::new(connection),
                Err(error) => {
                    self.link.send_replace(Link::Down(Arc::new(error)));
                    let _ = timeout(BACKOFF.pause(failures), roster.changed()).await;
                    failures = failures.saturating_add(1);
                    continue;
                }
            };
            let settled = sleep(MOVE_SPACING);
            let cause = loop {
                let Server { name, address, .. } = &connection.server;
                tracing::info!(server = name, %address, "using a Consul server");
                tokio::select! {
                    cause = self.publish(&connection) => break cause,
                    better = self.better(&connection, &mut roster) => connection = Arc::new(better),
                }
            };
            tracing::warn!(server = connection.server.name, cause, "lost the Consul server");
            failed = Some(connection.server.address);
            self.link.send_replace(Link::Searching);
            // Servers that answer once and hang up must not be dialled in a busy loop.
            if settled.deadline() < tokio::time::Instant::now() {
                failures = 0;
            } else {
                if failures > 0 {
                    sleep(BACKOFF.pause(failures - 1)).await;
                }
                failures = failures.saturating_add(1);
            }
        }
    }

    /// Offers the connection to calls until it closes. Returns why it did.
    async fn publish(&self, connection: &Arc<Connection>) -> String {
        let (mut health, mut published) = (connection.health(), None);
        loop {
            let led = match &*health.borrow_and_update() {
                Health::Closed(cause) => return cause.clone(),
                Health::Leaderless { since } => since.elapsed() < self.max_stale,
                Health::Led | Health::Unknown => true,
            };
            if published.replace(led) != Some(led) {
                self.link.send_replace(Link::Up { connection: connection.clone(), led });
            }
            if health.changed().await.is_err() {
                return "its task ended".to_owned();
            }
        }
    }

    /// Waits until there is both a reason to leave `current` and a server with a leader to go to.
    async fn better(&self, current: &Connection, roster: &mut Roster) -> Connection {
        let mut health = current.health();
        let is_current = |server: &Server| server.address == current.server.address;
        let mut looks = 0;
        loop {
            if current.is_led() && roster.shuffled().await.iter().any(is_current) {
                looks = 0;
                tokio::select! {
                    () = roster.changed() => continue,
                    Ok(()) = health.changed() => continue,
                    // Spread out, as a whole fleet may have been turned away at once.
                    () = current.shunned() => sleep(BACKOFF.pause(1)).await,
                }
            }
            let mut others = roster.shuffled().await;
            others.retain(|server| !is_current(server));
            match self.search(others).await {
                Ok(other) if other.is_led() => return other,
                _ => drop(timeout(MOVE_SPACING + 2 * BACKOFF.pause(looks), roster.changed()).await),
            }
            looks = looks.saturating_add(1);
        }
    }

    /// The first server to answer that has a leader; failing that, any that answers.
    async fn search(&self, servers: Vec<Server>) -> Result<Connection, Error> {
        let mut servers = servers.into_iter();
        let mut tries = FuturesUnordered::new();
        let mut best = Err(unlisted());
        loop {
            tries.extend(servers.next().map(|server| self.dialer.connect(server)));
            match timeout(HEAD_START, tries.next()).await {
                Ok(Some(Ok(connection))) if connection.is_led() => return Ok(connection),
                Ok(Some(Ok(connection))) => best = Ok(connection),
                Ok(Some(Err(error))) => best = best.map_err(|other| more_telling(other, error)),
                Ok(None) => return best,
                Err(_) => {}
            }
        }
    }

    async fn renew(&self, mut renew_in: Duration) {
        loop {
            // Servers with a new CA refuse a certificate that has not yet expired.
            let locked_out = async {
                sleep(EARLY_RENEWAL_SPACING).await;
                while !matches!(*self.link.borrow(), Link::Down(_)) {
                    sleep(EARLY_RENEWAL_SPACING).await;
                }
            };
            let _ = timeout(renew_in, locked_out).await;
            renew_in = self.certify(false).await;
        }
    }

    /// Tries until a server signs. Returns when to renew. Calls fail for want of the first only.
    async fn certify(&self, first: bool) -> Duration {
        let mut roster = Roster::new(&self.servers);
        let mut failures = 0;
        loop {
            let mut cause = unlisted();
            for server in roster.shuffled().await {
                match self.dialer.certify(&server).await {
                    Ok(renew_in) => {
                        if first {
                            self.link.send_replace(Link::Searching);
                        }
                        return renew_in;
                    }
                    Err(error) => cause = more_telling(cause, error),
                }
            }
            if first {
                self.link.send_replace(Link::Down(Arc::new(cause)));
                sleep(BACKOFF.pause(failures)).await;
            } else {
                tracing::warn!(%cause, "cannot renew the auto_encrypt certificate; trying again");
                sleep(BACKOFF.pause(failures) * failures.clamp(1, 15)).await;
            }
            failures = failures.saturating_add(1);
        }
    }
}

fn unlisted() -> Error {
    Error::Connect { address: "any address".into(), cause: std::io::ErrorKind::NotFound.into() }
}

/// A server that refuses says more than one that is not there.
fn more_telling(earlier: Error, later: Error) -> Error {
    if matches!(earlier, Error::Connect { .. }) { later } else { earlier }
}

/// The last list that named a server. A member that is cut off from gossip may still reach them.
struct Roster {
    updates: watch::Receiver<Vec<Server>>,
    known: Vec<Server>,
}

impl Roster {
    fn new(updates: &watch::Receiver<Vec<Server>>) -> Self {
        Self { updates: updates.clone(), known: Vec::new() }
    }

    /// Waits for a first server.
    async fn shuffled(&mut self) -> Vec<Server> {
        loop {
            let mut servers = self.updates.borrow_and_update().clone();
            if servers.is_empty() {
                servers.clone_from(&self.known);
            }
            if !servers.is_empty() {
                fastrand::shuffle(&mut servers);
                self.known.clone_from(&servers);
                return servers;
            }
            self.changed().await;
        }
    }

    async fn changed(&mut self) {
        // A list whose sender is gone is final.
        if self.updates.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
