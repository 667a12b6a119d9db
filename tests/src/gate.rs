//! A relay between a sidecar and Consul, which can stall, redirect or refuse requests.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::json;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};

use crate::ports::Ports;
use crate::security::Joining;
use crate::{Consul, Proxy, RUNTIME, Sidecar, Stack, World};

/// A TCP relay to a server's HTTP port, or for [`Proxy::EnvoyByGossip`] its RPC port.
pub struct Gate {
    address: SocketAddr,
    kind: Proxy,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
    _hidden: Ports,
}

struct Shared {
    state: Mutex<State>,
    cut: Notify,
}

struct State {
    target: SocketAddr,
    /// Blocking and stale HTTP queries go to this server.
    follower: Option<SocketAddr>,
    retry_after: Option<u32>,
    accepted: usize,
    /// Connections with a lower number than this pass no data.
    stalled_below: usize,
    open: usize,
    most_open: usize,
    requests: Vec<String>,
}

impl Gate {
    /// Starts a server, and the gate through which a sidecar of `kind` reads it.
    pub fn start(world: &World, kind: Proxy) -> (Consul, Self) {
        let (address, hidden) = (world.address(), Ports::claim());
        let (http, gossip) = (world.address(), world.address());
        let (consul, target) = if kind == Proxy::EnvoyByGossip {
            // It advertises the gate's address for RPC, and listens on another.
            let ip = hidden.next().ip();
            let config =
                json!({"bind_addr": ip, "serf_lan": gossip.ip(), "advertise_addr": gossip.ip()});
            let mut consul = Consul::start_at(world, [http, gossip, address], config);
            consul.joining = Some(Joining { target: gossip, variables: Vec::new() });
            (consul, SocketAddr::new(ip, address.port()))
        } else {
            (Consul::start_at(world, [http, gossip, world.address()], json!({})), http)
        };
        let state = State {
            target,
            follower: None,
            retry_after: None,
            accepted: 0,
            stalled_below: 0,
            open: 0,
            most_open: 0,
            requests: Vec::new(),
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), cut: Notify::new() });
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let task = RUNTIME.spawn(serve(listener, shared.clone()));
        (consul, Self { address, kind, shared, task, _hidden: hidden })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts a sidecar that reads through the gate, and its proxy.
    pub fn stack(&self, world: &World, consul: &Consul) -> Stack {
        if self.kind == Proxy::EnvoyByGossip {
            return Stack::start(world, consul, self.kind);
        }
        let sidecar = Sidecar::spawn(world, &world.address().to_string(), |command| {
            command.args(["--consul-addr", &self.address.to_string()]);
        });
        Stack::around(world, sidecar, self.kind)
    }

    /// Starts a new, empty cluster, and closes the connections so that they go there.
    pub fn switch_to_new_cluster(&self, world: &World) -> Consul {
        let [http, gossip, rpc] = [(); 3].map(|()| world.address());
        let consul = Consul::start_at(world, [http, gossip, rpc], json!({}));
        self.shared.state().target = if self.kind == Proxy::EnvoyByGossip { rpc } else { http };
        self.shared.cut.notify_waiters();
        consul
    }

    /// Sends the blocking and stale HTTP queries to `follower`, as if it lagged behind.
    pub fn lag(&self, follower: &Consul) {
        self.shared.state().follower = Some(follower.http);
    }

    /// Stalls the open connections permanently. New connections work.
    pub fn stall_open(&self) {
        let mut state = self.shared.state();
        state.stalled_below = state.accepted;
    }

    /// Stalls new connections too, until [`stall_open`](Self::stall_open).
    pub fn stall_all(&self) {
        self.shared.state().stalled_below = usize::MAX;
    }

    /// While set, answers each HTTP request with 429 and this `Retry-After`.
    pub fn limit(&self, retry_after: Option<u32>) {
        self.shared.state().retry_after = retry_after;
    }

    /// The most connections that were ever open at once.
    pub fn most_open(&self) -> usize {
        self.shared.state().most_open
    }

    /// How many HTTP requests so far had `part` in their first line.
    pub fn requests(&self, part: &str) -> usize {
        self.shared.state().requests.iter().filter(|line| line.contains(part)).count()
    }

    /// Like [`requests`](Self::requests), but leaves out those that also had `other`.
    pub fn requests_without(&self, part: &str, other: &str) -> usize {
        let is_counted = |line: &&String| line.contains(part) && !line.contains(other);
        self.shared.state().requests.iter().filter(is_counted).count()
    }

    /// The longest wait that an HTTP request with `part` in its first line has asked for.
    pub fn longest_wait(&self, part: &str) -> Option<Duration> {
        let wait = |line: &String| {
            let wait = line.split(['?', '&', ' ']).find_map(|it| it.strip_prefix("wait="))?;
            Some(humantime::parse_duration(wait).unwrap())
        };
        let state = self.shared.state();
        state.requests.iter().filter(|line| line.contains(part)).filter_map(wait).max()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        let shared = shared.clone();
        connections.spawn(async move {
            let number = {
                let mut state = shared.state();
                (state.accepted, state.open) = (state.accepted + 1, state.open + 1);
                state.most_open = state.most_open.max(state.open);
                state.accepted - 1
            };
            tokio::select! {
                _ = relay(client, number, &shared) => {}
                () = shared.cut.notified() => {}
            }
            shared.state().open -= 1;
        });
    }
}

/// This assumes that an HTTP request arrives in one piece, as a short one does on loopback.
async fn relay(mut client: TcpStream, number: usize, shared: &Shared) -> io::Result<()> {
    let mut target = shared.state().target;
    let mut server = connect(target).await?;
    client.set_nodelay(true)?;
    let (mut up, mut down) = (vec![0; 16 << 10], vec![0; 16 << 10]);
    let passes = || number >= shared.state().stalled_below;
    let mut stalled = false;
    loop {
        tokio::select! {
            length = client.read(&mut up) => {
                let bytes = &up[..length?];
                if bytes.is_empty() {
                    return Ok(());
                }
                stalled |= !passes();
                if stalled {
                    continue;
                }
                let route = route(bytes, &mut shared.state());
                match route {
                    Some(Err(seconds)) => {
                        client.write_all(refusal(seconds).as_bytes()).await?;
                        continue;
                    }
                    Some(Ok(next)) if next != target => (target, server) = (next, connect(next).await?),
                    _ => {}
                }
                server.write_all(bytes).await?;
            }
            length = server.read(&mut down), if !stalled => {
                let bytes = &down[..length?];
                stalled |= !passes();
                if stalled {
                    continue;
                }
                if bytes.is_empty() {
                    return Ok(());
                }
                client.write_all(bytes).await?;
            }
        }
    }
}

/// Returns where an HTTP request goes, or the `Retry-After` that refuses it.
fn route(bytes: &[u8], state: &mut State) -> Option<Result<SocketAddr, u32>> {
    let line = str::from_utf8(bytes.strip_prefix(b"GET ")?).ok()?.lines().next()?;
    state.requests.push(line.to_owned());
    let follower = state.follower.filter(|_| line.contains("index=") || line.contains("stale="));
    Some(state.retry_after.map_or(Ok(follower.unwrap_or(state.target)), Err))
}

fn refusal(seconds: u32) -> String {
    format!("HTTP/1.1 429 Too Many Requests\r\nRetry-After: {seconds}\r\nContent-Length: 0\r\n\r\n")
}

async fn connect(target: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(target).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
