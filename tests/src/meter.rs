//! A TCP relay that counts the bytes that a server sends.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::{RUNTIME, World};

/// The relay stops when this is dropped.
pub struct Meter {
    pub address: SocketAddr,
    received: Arc<AtomicUsize>,
    cut: Arc<Notify>,
    _task: JoinSet<()>,
}

impl Meter {
    pub fn start(world: &World, server: SocketAddr) -> Self {
        let (address, received, cut) =
            (world.address(), Arc::<AtomicUsize>::default(), Arc::<Notify>::default());
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let (mut task, counter, signal) = (JoinSet::new(), received.clone(), cut.clone());
        let serve = async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Ok((client, _)) = listener.accept() => drop(connections.spawn(relay(client, server, counter.clone()))),
                    () = signal.notified() => connections.shutdown().await,
                }
            }
        };
        task.spawn_on(serve, RUNTIME.handle());
        Self { address, received, cut, _task: task }
    }

    /// Returns the bytes that the server has sent since the last call.
    pub fn take(&self) -> usize {
        self.received.swap(0, Ordering::SeqCst)
    }

    /// Closes the open connections. New ones are accepted.
    pub fn cut(&self) {
        self.cut.notify_one();
    }
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    received: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let count = async {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = replies.read(&mut buffer).await? {
            received.fetch_add(length, Ordering::SeqCst);
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        outcome = copy(&mut requests, &mut to_server) => outcome.map(drop),
        outcome = count => outcome,
    }
}
