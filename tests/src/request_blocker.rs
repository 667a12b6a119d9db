//! A relay to Consul that blocks requests for one path until the test releases them.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::{Consul, RUNTIME, World, wait_until};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Closed,
    Reached,
    Open,
}

/// The relay looks only at the first request of each connection.
pub struct RequestBlocker {
    pub url: String,
    state: Arc<watch::Sender<State>>,
    task: JoinHandle<()>,
}

impl RequestBlocker {
    pub fn before(world: &World, consul: &Consul, path: &'static str) -> Self {
        let (address, target) = (world.address(), consul.http);
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let state = Arc::new(watch::Sender::new(State::Closed));
        let shared = state.clone();
        let task = RUNTIME.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let state = shared.clone();
                tokio::spawn(async move {
                    let mut head = Vec::with_capacity(4096);
                    client.read_buf(&mut head).await?;
                    if String::from_utf8_lossy(&head).contains(path) {
                        state.send_replace(State::Reached);
                        state.subscribe().wait_for(|state| *state == State::Open).await?;
                    }
                    let mut server = TcpStream::connect(target).await?;
                    server.write_all(&head).await?;
                    anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
                });
            }
        });
        Self { url: format!("http://{address}"), state, task }
    }

    pub fn wait_for_request(&self) {
        wait_until("the request", || *self.state.borrow() == State::Reached);
    }

    pub fn open(&self) {
        self.state.send_replace(State::Open);
    }
}

impl Drop for RequestBlocker {
    fn drop(&mut self) {
        self.task.abort();
    }
}
