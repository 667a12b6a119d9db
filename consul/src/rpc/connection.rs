//! One yamux connection to a server: a stream for each call, and a probe that keeps it honest.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use super::Server;
use super::call::{self, broken};
use super::dial::Socket;
use crate::Error;
use crate::query::MAX_REPLY_BYTES;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// A server that sends nothing for this long, with a probe outstanding, is dead.
pub(super) const SILENCE: Duration = Duration::from_secs(3);

/// Reaching it ends the connection, so it is far above any number of watches.
const MAX_STREAMS: usize = 1 << 20;

/// Closes when it is dropped.
pub(super) struct Connection {
    pub(super) server: Server,
    calls: mpsc::UnboundedSender<Call>,
    health: watch::Receiver<Health>,
    shunned: Notify,
    task: AbortHandle,
}

#[derive(Clone, PartialEq)]
pub(super) enum Health {
    Unknown,
    Led,
    Leaderless { since: Instant },
    Closed(String),
}

struct Call {
    request: Vec<u8>,
    limit: Duration,
    reply: oneshot::Sender<Result<Vec<u8>, Error>>,
}

impl Connection {
    /// Returns once the server has answered. Only that shows that it took the client certificate.
    pub(super) async fn open(server: Server, socket: Socket) -> Result<Self, Error> {
        let (calls, queue) = mpsc::unbounded_channel();
        let (report, mut health) = watch::channel(Health::Unknown);
        let probes = calls.clone();
        let task = tokio::spawn(async move {
            let heard = Arc::new(AtomicBool::new(false));
            let cause = tokio::select! {
                biased;
                cause = drive(socket, queue, &heard) => cause,
                cause = probe(&probes, &report, &heard) => cause,
            };
            report.send_replace(Health::Closed(cause));
        });
        let task = task.abort_handle();
        let connection =
            Self { server, calls, health: health.clone(), shunned: Notify::new(), task };
        let _ = health.changed().await;
        match &*health.borrow() {
            Health::Closed(cause) => Err(broken(format!("{}: {cause}", connection.server.address))),
            _ => Ok(connection),
        }
    }

    /// The whole reply. Cancelling this leaves the stream to finish alone.
    pub(super) async fn call(&self, request: Vec<u8>, limit: Duration) -> Result<Vec<u8>, Error> {
        submit(&self.calls, request, limit).await
    }

    pub(super) fn is_open(&self) -> bool {
        !self.calls.is_closed()
    }

    pub(super) fn is_led(&self) -> bool {
        *self.health.borrow() == Health::Led
    }

    pub(super) fn health(&self) -> watch::Receiver<Health> {
        self.health.clone()
    }

    /// Asks for another server, if there is one.
    pub(super) fn shun(&self) {
        self.shunned.notify_one();
    }

    pub(super) async fn shunned(&self) {
        self.shunned.notified().await;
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
    outcome.unwrap_or_else(|_| Err(broken("it is closed")))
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
                Poll::Ready(Ok(stream)) => drop(tokio::spawn(carry(stream, call, heard.clone()))),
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

/// Sees a call through even if nobody waits for it. A server cannot cancel a blocked query, would
/// stall on a reply that is not read, logs a reset, and hangs up on a stream with no request.
async fn carry(stream: yamux::Stream, call: Call, heard: Arc<AtomicBool>) {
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

/// Asks who leads, over and over: that shows both a dead server and one that is cut off from
/// the others. Returns why the server counts as dead.
async fn probe(
    calls: &mpsc::UnboundedSender<Call>,
    report: &watch::Sender<Health>,
    heard: &AtomicBool,
) -> String {
    loop {
        let request = call::request("Status.Leader", &json!({}));
        let mut reply = std::pin::pin!(submit(calls, request, 20 * SILENCE));
        let reply = loop {
            heard.store(false, Ordering::Relaxed);
            match timeout(SILENCE, &mut reply).await {
                Ok(reply) => break reply,
                // The answer may be queued behind large replies.
                Err(_) if heard.load(Ordering::Relaxed) => {}
                Err(_) => return format!("the server was silent for {} s", SILENCE.as_secs()),
            }
        };
        let leader = match reply {
            Ok(reply) => call::split(&reply).and_then(|(_, body)| call::parse::<String>(body)),
            Err(Error::Disconnected(cause)) => return cause,
            Err(error) => return error.to_string(),
        };
        report.send_if_modified(|health| {
            // A refusal, such as a rate limit, says nothing against the leader.
            *health = match (&*health, leader.is_ok_and(|leader| leader.is_empty())) {
                (Health::Led, false) => return false,
                (_, false) => Health::Led,
                (&Health::Leaderless { since }, true) => Health::Leaderless { since },
                (_, true) => Health::Leaderless { since: Instant::now() },
            };
            true
        });
        sleep(PROBE_INTERVAL).await;
    }
}
