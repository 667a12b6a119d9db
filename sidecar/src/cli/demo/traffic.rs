//! Simulated users who keep sending requests to the proxy.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::tally::Tally;
use super::{BAD_VERSION, VERSIONS};
use crate::util::lock;

pub(super) const USERS: usize = 1000;
const CONNECTIONS: usize = 8;

/// The time between requests on each connection, so that every user sends one a second.
const PERIOD: Duration = Duration::from_millis(8);

const TIMEOUT: Duration = Duration::from_secs(10);

type Connection = SendRequest<Empty<Bytes>>;

pub(super) struct Traffic {
    shared: Arc<Shared>,
    senders: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    tally: Mutex<Tally>,
    finished: AtomicBool,
}

impl Traffic {
    pub(super) fn start(proxy: SocketAddr) -> Self {
        let shared = Arc::<Shared>::default();
        let senders = (0..CONNECTIONS).map(|first| shared.clone().send(proxy, first)).collect();
        Self { shared, senders }
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.shared.tally()
    }

    /// Waits for the requests under way, so that none goes uncounted.
    pub(super) async fn finish(self) -> Tally {
        self.shared.finished.store(true, Ordering::Relaxed);
        self.senders.join_all().await;
        self.shared.tally().clone()
    }
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.tally)
    }

    async fn send(self: Arc<Self>, proxy: SocketAddr, first_user: usize) {
        let (mut connection, mut ticks) = (None, interval(PERIOD));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for user in (first_user..USERS).step_by(CONNECTIONS).cycle() {
            ticks.tick().await;
            if self.finished.load(Ordering::Relaxed) {
                return;
            }
            let sent = Instant::now();
            let outcome = timeout(TIMEOUT, ask(&mut connection, proxy, user)).await;
            let outcome = outcome.context("no answer").flatten();
            self.tally().record(user, sent, outcome.map_err(|error| format!("{error:#}")));
        }
    }
}

/// Sends one request, and returns whether the canary answered. A failure closes the connection and
/// is not retried.
async fn ask(
    kept: &mut Option<Connection>,
    proxy: SocketAddr,
    user: usize,
) -> anyhow::Result<bool> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => connect(proxy).await?,
    };
    let request = hyper::Request::get("/")
        .header("host", proxy.to_string())
        .header("x-correlation-id", format!("user-{user}"))
        .body(Empty::new())?;
    connection.ready().await?;
    let (head, body) = connection.send_request(request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    let body = String::from_utf8_lossy(body.trim_ascii());
    let is_known = VERSIONS.contains(&&*body) || body == BAD_VERSION;
    ensure!(head.status.is_success() && is_known, "{}: {body:?}", head.status);
    *kept = Some(connection);
    Ok(body == VERSIONS[1])
}

async fn connect(proxy: SocketAddr) -> anyhow::Result<Connection> {
    let stream = TcpStream::connect(proxy).await?;
    stream.set_nodelay(true)?;
    let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    Ok(connection)
}
