//! Servers on loopback that hand each call to the test.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};

use crate::rpc::call;
use crate::rpc::dial::{Socket, TLS, TLS_FOR_SIGNING, YAMUX};
use crate::{Client, RpcConfig, Server, msgpack};

pub(super) struct Cluster {
    pub(super) list: watch::Sender<Vec<Server>>,
    pub(super) nodes: Vec<Node>,
    calls: mpsc::UnboundedReceiver<Call>,
}

pub(super) struct Node {
    pub(super) state: Arc<State>,
    /// Aborting this task kills the server.
    pub(super) task: JoinSet<()>,
}

pub(super) struct State {
    pub(super) leaderless: AtomicBool,
    pub(super) silent: AtomicBool,
    number: usize,
    tls: Option<TlsAcceptor>,
    calls: mpsc::UnboundedSender<Call>,
}

pub(super) struct Call {
    pub(super) server: usize,
    pub(super) method: String,
    pub(super) body: Value,
    /// The client's certificate.
    pub(super) peer: Option<Vec<u8>>,
    pub(super) stream: Socket,
}

impl Cluster {
    pub(super) async fn start(size: usize, tls: Option<TlsAcceptor>) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let (mut list, mut nodes) = (Vec::new(), Vec::new());
        for number in 0..size {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            list.push(Server { name: number.to_string(), address, offers_tls: tls.is_some() });
            let state = Arc::new(State {
                leaderless: false.into(),
                silent: false.into(),
                number,
                tls: tls.clone(),
                calls: sender.clone(),
            });
            let mut node = Node { state: state.clone(), task: JoinSet::new() };
            node.task.spawn(async move {
                let mut connections = JoinSet::new();
                loop {
                    connections.spawn(serve(listener.accept().await.unwrap().0, state.clone()));
                }
            });
            nodes.push(node);
        }
        Self { list: watch::Sender::new(list), nodes, calls }
    }

    pub(super) fn client(&self, config: RpcConfig) -> Client {
        let config = RpcConfig { datacenter: "dc1".into(), node_name: "me".into(), ..config };
        Client::rpc(config, self.list.subscribe()).unwrap()
    }

    /// Returns the next call that is not a health check or a leader probe.
    pub(super) async fn call(&mut self) -> Call {
        let limit = std::time::Duration::from_secs(60);
        tokio::time::timeout(limit, self.calls.recv()).await.expect("no call came").unwrap()
    }
}

impl Call {
    pub(super) async fn reply(&mut self, error: &str, body: impl serde::Serialize) {
        let mut bytes = Vec::new();
        msgpack::encode(
            &json!({"ServiceMethod": self.method, "Seq": 1, "Error": error}),
            &mut bytes,
        );
        msgpack::encode(&body, &mut bytes);
        let _ = self.stream.write_all(&bytes).await;
        let _ = self.stream.shutdown().await;
    }
}

async fn serve(mut stream: TcpStream, state: Arc<State>) -> Option<()> {
    let protocol = stream.read_u8().await.ok()?;
    let (socket, peer): (Socket, _) = if let Some(tls) = &state.tls {
        assert!([TLS, TLS_FOR_SIGNING].contains(&protocol));
        let mut stream = tls.accept(stream).await.ok()?;
        if protocol == TLS_FOR_SIGNING {
            return receive(Box::new(stream), None, state).await;
        }
        assert_eq!(stream.read_u8().await.ok()?, YAMUX);
        let peer = stream.get_ref().1.peer_certificates().map(|chain| chain[0].to_vec());
        (Box::new(stream), peer)
    } else {
        assert_eq!(protocol, YAMUX);
        (Box::new(stream), None)
    };
    let mut config = yamux::Config::default();
    config.set_max_num_streams(4096);
    let mut session = yamux::Connection::new(socket.compat(), config, yamux::Mode::Server);
    loop {
        let mut stream =
            poll_fn(|context| session.poll_next_inbound(context)).await?.ok()?.compat();
        let (peer, state) = (peer.clone(), state.clone());
        tokio::spawn(async move {
            // This acknowledges the stream, which Consul does as it accepts one.
            let _ = stream.write(&[]).await;
            receive(Box::new(stream), peer, state).await
        });
    }
}

async fn receive(mut stream: Socket, peer: Option<Vec<u8>>, state: Arc<State>) -> Option<()> {
    // A request is framed as a reply is.
    let request = call::exchange(&mut stream, Vec::new(), usize::MAX, || ()).await.ok()?;
    let mut bytes = &request[..];
    let method =
        msgpack::decode::<Value>(&mut bytes).unwrap()["ServiceMethod"].as_str()?.to_owned();
    // A transaction's bytes cannot be read as JSON, so its body becomes null.
    let body = msgpack::decode(&mut bytes).unwrap_or_default();
    let mut call = Call { server: state.number, method, body, peer, stream };
    if state.silent.load(Ordering::Relaxed) {
        std::future::pending().await
    } else if call.method == "Status.Leader" {
        let leaderless = state.leaderless.load(Ordering::Relaxed);
        call.reply("", if leaderless { "" } else { "leader" }).await;
        None
    } else if call.body.get("NodeMetaFilters").is_some() {
        call.reply("", json!({"Index": 1})).await;
        None
    } else {
        state.calls.send(call).ok()
    }
}
