//! One yamux connection to a server. Each call has its own stream, and a health check finds a dead
//! server.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::Server;
use super::call::{self, disconnected};
use super::dial::Socket;
use super::stream::Streams;
use crate::error::Error;
use crate::query::MAX_REPLY_BYTES;

const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A server that sends nothing for this long during a health check counts as dead.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(3);

/// yamux ends the connection at this limit, so it is far above any number of watches.
const MAX_STREAMS: usize = 1 << 20;

/// The connection closes when it is dropped.
pub(super) struct Connection {
    pub(super) server: Server,
    pub(super) streams: Arc<Streams>,
    /// The highest index in a reply that the server gave from its own copy of the data.
    pub(super) applied: AtomicU64,
    calls: mpsc::UnboundedSender<Call>,
    server_state: watch::Receiver<ServerState>,
    switch_requested: Notify,
    task: AbortHandle,
}

#[derive(Clone, PartialEq)]
pub(super) enum ServerState {
    Unknown,
    HasLeader,
    Leaderless { since: Instant },
    Closed(String),
}

struct Call {
    request: Vec<u8>,
    limit: Duration,
    reply: oneshot::Sender<Result<Vec<u8>, Error>>,
}

impl Connection {
    /// Returns once the server has answered a call, since only that shows that it accepted the
    /// client certificate.
    pub(super) async fn open(server: Server, socket: Socket) -> Result<Self, Error> {
        let (calls, queue) = mpsc::unbounded_channel();
        let (report, mut server_state) = watch::channel(ServerState::Unknown);
        let health_checks = calls.clone();
        let task = tokio::spawn(async move {
            let heard = Arc::new(AtomicBool::new(false));
            let cause = tokio::select! {
                biased;
                cause = drive(socket, queue, &heard) => cause,
                cause = check_health(&health_checks, &report, &heard) => cause,
            };
            report.send_replace(ServerState::Closed(cause));
        });
        let task = task.abort_handle();
        let connection = Self {
            server,
            streams: Arc::default(),
            applied: AtomicU64::new(0),
            calls,
            server_state: server_state.clone(),
            switch_requested: Notify::new(),
            task,
        };
        let _ = server_state.changed().await;
        match &*server_state.borrow() {
            ServerState::Closed(cause) => {
                Err(disconnected(format!("{}: {cause}", connection.server.address)))
            }
            _ => Ok(connection),
        }
    }

    /// Returns the whole reply. If this is cancelled, the stream still runs to its end.
    pub(super) async fn call(&self, request: Vec<u8>, limit: Duration) -> Result<Vec<u8>, Error> {
        submit(&self.calls, request, limit).await
    }

    pub(super) fn is_open(&self) -> bool {
        !self.calls.is_closed()
    }

    pub(super) fn has_leader(&self) -> bool {
        *self.server_state.borrow() == ServerState::HasLeader
    }

    pub(super) fn server_state(&self) -> watch::Receiver<ServerState> {
        self.server_state.clone()
    }

    /// Asks the selector to switch to another server, if there is one.
    pub(super) fn request_switch(&self) {
        self.switch_requested.notify_one();
    }

    pub(super) async fn switch_requested(&self) {
        self.switch_requested.notified().await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn submit(
    calls: &mpsc::UnboundedSender<Call>,
    request: Vec<u8>,
    limit: Duration,
) -> Result<Vec<u8>, Error> {
    let (reply, outcome) = oneshot::channel();
    let _ = calls.send(Call { request, limit, reply });
    let outcome = timeout(limit, outcome).await.map_err(|_| Error::Timeout(limit))?;
    outcome.unwrap_or_else(|_| Err(disconnected("it is closed")))
}

/// Moves frames and opens streams until the connection ends. Returns why it did.
async fn drive(
    socket: Socket,
    mut queue: mpsc::UnboundedReceiver<Call>,
    heard: &Arc<AtomicBool>,
) -> String {
    let mut config = yamux::Config::default();
    config.set_max_connection_receive_window(None).set_max_num_streams(MAX_STREAMS);
    let mut session = yamux::Connection::new(socket.compat(), config, yamux::Mode::Client);
    let mut next = None;
    poll_fn(|context| {
        loop {
            match session.poll_next_inbound(context) {
                // Servers open no streams.
                Poll::Ready(Some(Ok(_))) => continue,
                Poll::Ready(Some(Err(error))) => return Poll::Ready(error.to_string()),
                Poll::Ready(None) => return Poll::Ready("the server closed it".to_owned()),
                Poll::Pending => {}
            }
            let call = match next.take() {
                Some(call) => call,
                None => match queue.poll_recv(context) {
                    Poll::Ready(Some(call)) => call,
                    _ => return Poll::Pending,
                },
            };
            if call.reply.is_closed() {
                continue;
            }
            match session.poll_new_outbound(context) {
                Poll::Ready(Ok(stream)) => {
                    drop(tokio::spawn(run_call(stream, call, heard.clone())))
                }
                Poll::Ready(Err(error)) => return Poll::Ready(error.to_string()),
                Poll::Pending => {
                    next = Some(call);
                    return Poll::Pending;
                }
            }
        }
    })
    .await
}

/// Completes a call even if nobody waits for it any more. A server cannot cancel a blocked query.
/// It also stalls on a reply that is not read, logs a reset stream, and closes the connection if a
/// stream has no request.
async fn run_call(stream: yamux::Stream, call: Call, heard: Arc<AtomicBool>) {
    let mut stream = stream.compat();
    let progress = || heard.store(true, Ordering::Relaxed);
    let exchange = call::exchange(&mut stream, call.request, MAX_REPLY_BYTES, progress);
    let outcome = timeout(call.limit, exchange).await.unwrap_or(Err(Error::Timeout(call.limit)));
    let complete = outcome.is_ok();
    let _ = call.reply.send(outcome);
    if complete {
        let _ = stream.shutdown().await;
    }
}

/// Asks the server for its leader again and again, which finds both a dead server and one that is
/// cut off from the others. Returns why the server counts as dead.
async fn check_health(
    calls: &mpsc::UnboundedSender<Call>,
    report: &watch::Sender<ServerState>,
    heard: &AtomicBool,
) -> String {
    loop {
        let request = call::request("Status.Leader", &json!({}));
        let mut reply = std::pin::pin!(submit(calls, request, 20 * SILENCE_TIMEOUT));
        let reply = loop {
            heard.store(false, Ordering::Relaxed);
            match timeout(SILENCE_TIMEOUT, &mut reply).await {
                Ok(reply) => break reply,
                // The answer may be queued behind large replies.
                Err(_) if heard.load(Ordering::Relaxed) => {}
                Err(_) => {
                    return format!("the server was silent for {} s", SILENCE_TIMEOUT.as_secs());
                }
            }
        };
        let leader = match reply {
            Ok(reply) => call::split(&reply).and_then(|(_, body)| call::parse::<String>(body)),
            Err(Error::Disconnected(cause)) => return cause,
            Err(error) => return error.to_string(),
        };
        report.send_if_modified(|server_state| {
            // An error, such as a rate limit, does not mean that there is no leader.
            *server_state = match (&*server_state, leader.is_ok_and(|leader| leader.is_empty())) {
                (ServerState::HasLeader, false) => return false,
                (_, false) => ServerState::HasLeader,
                (&ServerState::Leaderless { since }, true) => ServerState::Leaderless { since },
                (_, true) => ServerState::Leaderless { since: Instant::now() },
            };
            true
        });
        sleep(HEALTH_CHECK_INTERVAL).await;
    }
}
