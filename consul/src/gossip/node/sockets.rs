//! Serves the gossip port. One loop handles datagrams and timers, and another handles connections.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::{sleep, sleep_until, timeout};

use super::{Node, Shared};
use crate::gossip::envelope::{self, Unreadable};
use crate::gossip::stream::{self, EXCHANGE_TIMEOUT, StreamError};

const MAX_DATAGRAM_BYTES: usize = 1 << 16;

/// At most this many datagrams are read before the timers run.
const BATCH: usize = 256;

/// Each connection can hold a whole member list in memory. Further ones wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 32;

pub(in crate::gossip) struct Sockets {
    udp: UdpSocket,
    tcp: TcpListener,
    pub(super) bound: SocketAddr,
}

impl Sockets {
    pub(in crate::gossip) async fn bind(address: SocketAddr) -> io::Result<Self> {
        // A free TCP port may be in use for UDP.
        let mut tries = if address.port() == 0 { 10 } else { 1 };
        loop {
            let tcp = TcpListener::bind(address).await?;
            let bound = tcp.local_addr()?;
            tries -= 1;
            match UdpSocket::bind(bound).await {
                Err(_) if tries > 0 => {}
                udp => {
                    let udp = udp?;
                    udp.writable().await?;
                    return Ok(Self { udp, tcp, bound });
                }
            }
        }
    }

    /// Sends a datagram. One that cannot be sent counts as lost, which the protocol allows for.
    pub(super) fn send(&self, packet: &[u8], to: SocketAddr) {
        if let Err(error) =
            self.udp.try_send_to(packet, SocketAddr::new(to.ip().to_canonical(), to.port()))
        {
            tracing::debug!(%to, %error, "cannot send a gossip packet");
        }
    }
}

pub(super) async fn serve_packets(shared: &Arc<Shared>, node: &Arc<Node>) -> Infallible {
    let udp = &node.sockets.udp;
    let mut packet = Vec::with_capacity(MAX_DATAGRAM_BYTES);
    loop {
        // Queued acks are read before the timers run, or our own stall would look like the failure
        // of others.
        for _ in 0..BATCH {
            packet.clear();
            let Ok((_, from)) = udp.try_recv_buf_from(&mut packet) else { break };
            if !shared.options.allows(from.ip()) {
                continue;
            }
            let outcome = shared.drive(node, |machine, now| {
                let message = envelope::open_packet(machine.keyring(), &packet)?;
                machine.handle_packet(from, &message, now).map_err(Unreadable::from)
            });
            if let Err(error) = outcome {
                tracing::debug!(%from, %error, "ignoring a gossip packet");
            }
        }
        let deadline = shared.drive(node, |machine, now| {
            if machine.next_deadline() <= now {
                machine.handle_timeout(now);
            }
            machine.next_deadline()
        });
        // A flood of datagrams must not starve the thread's other tasks.
        tokio::task::yield_now().await;
        tokio::select! {
            _ = udp.readable() => {}
            () = node.deadline_changed.notified() => {}
            () = sleep_until(deadline.into()) => {}
        }
    }
}

pub(super) async fn serve_connections(shared: &Arc<Shared>, node: &Arc<Node>) -> Infallible {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        let Ok((stream, from)) = node.sockets.tcp.accept().await else {
            // The process is probably out of file descriptors, so an immediate retry would fail
            // too.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (shared, node) = (shared.clone(), node.clone());
        tokio::spawn(async move {
            if let Ok(Err(error)) = timeout(EXCHANGE_TIMEOUT, answer(&shared, &node, stream)).await
            {
                tracing::debug!(%from, %error, "ignoring a gossip connection");
            }
            drop(permit);
        });
    }
}

async fn answer(
    shared: &Arc<Shared>,
    node: &Arc<Node>,
    mut stream: TcpStream,
) -> Result<(), StreamError> {
    let keyring = shared.store.keyring();
    let request = stream::read(&mut stream, keyring.as_ref()).await?;
    let reply = shared.call(node, |machine, now| machine.handle_stream(&request, now));
    if let Some(reply) = reply.map_err(Unreadable::from)? {
        stream::write(&mut stream, keyring.as_ref(), reply).await?;
    }
    Ok(())
}
