//! Chooses a server at random, and keeps it until it fails or there is a reason to prefer another.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::connection::{Connection, ServerState};
use super::dial::Dialer;
use super::{BACKOFF, Server};
use crate::error::Error;

/// How long to wait for one server before also trying the next.
const NEXT_SERVER_DELAY: Duration = Duration::from_millis(250);

/// The least time between searches for a better server. It limits the load when every server fails.
const SWITCH_SPACING: Duration = Duration::from_secs(1);

/// The least time between a certificate and an early request for the next.
const EARLY_RENEWAL_SPACING: Duration = Duration::from_secs(30);

/// The connection that calls should use. Each change restarts the calls that are in flight.
pub(super) enum Selection {
    Searching,
    /// `has_leader` is false once the server has been without a leader for longer than `max_stale`.
    Up {
        connection: Arc<Connection>,
        has_leader: bool,
    },
    /// No server works. The search goes on.
    Down(Arc<Error>),
}

pub(super) struct ServerSelector {
    dialer: Arc<Dialer>,
    servers: watch::Receiver<Vec<Server>>,
    selection: watch::Sender<Selection>,
    max_stale: Duration,
}

impl ServerSelector {
    pub(super) fn new(
        dialer: Arc<Dialer>,
        servers: watch::Receiver<Vec<Server>>,
        max_stale: Duration,
    ) -> (Self, watch::Receiver<Selection>) {
        let (selection, receiver) = watch::channel(Selection::Searching);
        (Self { dialer, servers, selection, max_stale }, receiver)
    }

    /// Keeps a connection open until the client is dropped.
    pub(super) async fn run(self) {
        let work = async {
            if self.dialer.needs_certificate() {
                let renew_in = self.request_certificate(true).await;
                tokio::join!(self.renew(renew_in), self.stay_connected());
            } else {
                self.stay_connected().await;
            }
        };
        tokio::select! {
            () = work => {}
            () = self.selection.closed() => {}
        }
    }

    async fn stay_connected(&self) {
        let mut server_list = ServerList::new(&self.servers);
        let (mut failures, mut failed) = (0, None);
        loop {
            let mut servers = server_list.shuffled().await;
            servers.sort_by_key(|server| Some(server.address) == failed);
            let mut connection = match self.search(servers).await {
                Ok(connection) => Arc::new(connection),
                Err(error) => {
                    self.selection.send_replace(Selection::Down(Arc::new(error)));
                    let _ = timeout(BACKOFF.delay(failures), server_list.changed()).await;
                    failures = failures.saturating_add(1);
                    continue;
                }
            };
            let minimum_uptime = sleep(SWITCH_SPACING);
            let cause = loop {
                let Server { name, address, .. } = &connection.server;
                tracing::info!(server = name, %address, "using a Consul server");
                tokio::select! {
                    cause = self.publish(&connection) => break cause,
                    better_server = self.better_server(&connection, &mut server_list) => connection = Arc::new(better_server),
                }
            };
            tracing::warn!(server = connection.server.name, cause, "lost the Consul server");
            failed = Some(connection.server.address);
            self.selection.send_replace(Selection::Searching);
            // A server that answers once and then disconnects must not be dialled in a busy loop.
            if minimum_uptime.deadline() < tokio::time::Instant::now() {
                failures = 0;
            } else {
                if failures > 0 {
                    sleep(BACKOFF.delay(failures - 1)).await;
                }
                failures = failures.saturating_add(1);
            }
        }
    }

    /// Offers the connection to calls until it closes. Returns why it did.
    async fn publish(&self, connection: &Arc<Connection>) -> String {
        let (mut server_state, mut published) = (connection.server_state(), None);
        loop {
            let has_leader = match &*server_state.borrow_and_update() {
                ServerState::Closed(cause) => return cause.clone(),
                ServerState::Leaderless { since } => since.elapsed() < self.max_stale,
                ServerState::HasLeader | ServerState::Unknown => true,
            };
            if published.replace(has_leader) != Some(has_leader) {
                self.selection
                    .send_replace(Selection::Up { connection: connection.clone(), has_leader });
            }
            if server_state.changed().await.is_err() {
                return "its task ended".to_owned();
            }
        }
    }

    /// Waits until there is a reason to leave `current`, and another server that has a leader.
    async fn better_server(
        &self,
        current: &Connection,
        server_list: &mut ServerList,
    ) -> Connection {
        let mut server_state = current.server_state();
        let is_current = |server: &Server| server.address == current.server.address;
        let mut searches = 0;
        loop {
            if current.has_leader() && server_list.shuffled().await.iter().any(is_current) {
                searches = 0;
                tokio::select! {
                    () = server_list.changed() => continue,
                    Ok(()) = server_state.changed() => continue,
                    // The delay is random, because the server may have refused many clients at
                    // once.
                    () = current.switch_requested() => sleep(BACKOFF.delay(1)).await,
                }
            }
            let mut others = server_list.shuffled().await;
            others.retain(|server| !is_current(server));
            match self.search(others).await {
                Ok(other) if other.has_leader() => return other,
                _ => drop(
                    timeout(SWITCH_SPACING + 2 * BACKOFF.delay(searches), server_list.changed())
                        .await,
                ),
            }
            searches = searches.saturating_add(1);
        }
    }

    /// Connects to the first server that answers and has a leader, or else to any that answers.
    async fn search(&self, servers: Vec<Server>) -> Result<Connection, Error> {
        let mut servers = servers.into_iter();
        let mut tries = FuturesUnordered::new();
        let mut best = Err(no_server_listed());
        loop {
            tries.extend(servers.next().map(|server| self.dialer.connect(server)));
            match timeout(NEXT_SERVER_DELAY, tries.next()).await {
                Ok(Some(Ok(connection))) if connection.has_leader() => return Ok(connection),
                Ok(Some(Ok(connection))) => best = Ok(connection),
                Ok(Some(Err(error))) => best = best.map_err(|other| more_informative(other, error)),
                Ok(None) => return best,
                Err(_) => {}
            }
        }
    }

    async fn renew(&self, mut renew_in: Duration) {
        loop {
            // Servers with a new CA refuse a certificate that has not yet expired.
            let is_down = async {
                sleep(EARLY_RENEWAL_SPACING).await;
                while !matches!(*self.selection.borrow(), Selection::Down(_)) {
                    sleep(EARLY_RENEWAL_SPACING).await;
                }
            };
            let _ = timeout(renew_in, is_down).await;
            renew_in = self.request_certificate(false).await;
        }
    }

    /// Retries until a server signs a certificate, and returns when to renew it. Calls fail only
    /// while the first certificate is missing.
    async fn request_certificate(&self, first: bool) -> Duration {
        let mut server_list = ServerList::new(&self.servers);
        let mut failures = 0;
        loop {
            let mut cause = no_server_listed();
            for server in server_list.shuffled().await {
                match self.dialer.request_certificate(&server).await {
                    Ok(renew_in) => {
                        if first {
                            self.selection.send_replace(Selection::Searching);
                        }
                        return renew_in;
                    }
                    Err(error) => cause = more_informative(cause, error),
                }
            }
            if first {
                self.selection.send_replace(Selection::Down(Arc::new(cause)));
                sleep(BACKOFF.delay(failures)).await;
            } else {
                tracing::warn!(%cause, "cannot renew the auto_encrypt certificate; trying again");
                sleep(BACKOFF.delay(failures) * failures.clamp(1, 15)).await;
            }
            failures = failures.saturating_add(1);
        }
    }
}

fn no_server_listed() -> Error {
    Error::Connect { address: "any address".into(), cause: std::io::ErrorKind::NotFound.into() }
}

/// Chooses the error to report. A server's refusal says more than a failure to connect.
fn more_informative(earlier: Error, later: Error) -> Error {
    if matches!(earlier, Error::Connect { .. }) { later } else { earlier }
}

/// The last list of servers that was not empty. A member that is cut off from gossip may still
/// reach them.
struct ServerList {
    updates: watch::Receiver<Vec<Server>>,
    known: Vec<Server>,
}

impl ServerList {
    fn new(updates: &watch::Receiver<Vec<Server>>) -> Self {
        Self { updates: updates.clone(), known: Vec::new() }
    }

    /// Returns the servers in random order, and waits if none is known yet.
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
        // Once the sender is dropped, the list never changes again.
        if self.updates.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
