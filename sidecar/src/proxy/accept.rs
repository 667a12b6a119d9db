//! Accepts connections, limits their number, and passes them to the workers in turn.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use serin_routemap::feed::Reason;
use tokio::net::TcpSocket;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use super::Limits;
use crate::net::PAUSE_AFTER_ERROR;
use crate::stats::Stats;

const BACKLOG: u32 = 4096;

/// At most this many connections over the limit get an error response at a time. Any more are
/// closed at once.
const MAX_REFUSALS: usize = 256;

/// A worker receives its connections here. The channel closes when the drain begins.
pub(super) type Inbox = mpsc::UnboundedReceiver<Accepted>;

pub(super) struct Accepted {
    pub(super) stream: TcpStream,
    pub(super) peer: SocketAddr,
    pub(super) over_limit: bool,
    pub(super) permit: OwnedSemaphorePermit,
}

#[derive(Debug, thiserror::Error)]
#[error("the proxy cannot listen on {0}")]
pub(crate) struct CannotListen(SocketAddr, #[source] io::Error);

pub(super) struct Acceptor {
    listener: TcpListener,
    address: SocketAddr,
    workers: Vec<mpsc::UnboundedSender<Accepted>>,
    draining: watch::Receiver<bool>,
    permits: Arc<Semaphore>,
    refusals: Arc<Semaphore>,
}

impl Acceptor {
    pub(super) fn bind(
        address: SocketAddr,
        limits: &Limits,
        workers: Vec<mpsc::UnboundedSender<Accepted>>,
        draining: watch::Receiver<bool>,
    ) -> Result<Self, CannotListen> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            Ok((socket.local_addr()?, socket.listen(BACKLOG)?.into_std()?))
        };
        let (address, listener) = listen().map_err(|error| CannotListen(address, error))?;
        let permits = Arc::new(Semaphore::new(limits.max_connections as usize));
        let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
        Ok(Self { listener, address, workers, draining, permits, refusals })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Registers with the current runtime. The future accepts until the drain begins.
    pub(super) fn start(self, stats: Arc<Stats>) -> io::Result<impl Future<Output = ()>> {
        let Self { listener, address, workers, mut draining, permits, refusals } = self;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let mut next_worker = 0;
        let mut dispatch = move |(stream, peer)| {
            let permit = permits.clone().try_acquire_owned();
            let over_limit = permit.is_err();
            if over_limit {
                stats.count_refusals("", Reason::TooManyConnections, 1);
            }
            if let Ok(permit) = permit.or_else(|_| refusals.clone().try_acquire_owned()) {
                next_worker = (next_worker + 1) % workers.len();
                let _ = workers[next_worker].send(Accepted { stream, peer, over_limit, permit });
            }
        };
        Ok(async move {
            loop {
                let accepted = tokio::select! {
                    accepted = listener.accept() => accepted,
                    _ = draining.changed() => break,
                };
                let accepted = accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer)));
                if let Err(error) = accepted.map(&mut dispatch) {
                    tracing::warn!(%address, %error, "the proxy cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
            // These clients are connected already, and closing would reset them.
            if let Ok(listener) = listener.into_std() {
                (0..BACKLOG).map_while(|_| listener.accept().ok()).for_each(dispatch);
            }
        })
    }
}
