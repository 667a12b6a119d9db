//! A network that can be partitioned, with no privileges.
//!
//! Each member binds an address that nobody else is told of, and advertises one of the network's,
//! which passes the traffic on. Across a cut, datagrams are lost and streams stand still.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::RUNTIME;
use crate::ports::Ports;

/// One end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    /// A server is named by its index in [`Cluster::servers`](crate::Cluster::servers).
    Server(usize),
    GossipSidecar,
    HttpSidecar,
}

/// Where a member listens.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub http: SocketAddr,
    pub gossip: SocketAddr,
    pub rpc: SocketAddr,
}

/// A member of the gossip pool. Its two sets of addresses have the same ports.
#[derive(Clone, Copy)]
pub struct Member {
    pub bound: Addresses,
    pub advertised: Addresses,
}

/// Each cut link is listed in both directions.
type Cuts = BTreeSet<(Host, Host)>;

/// The network stops when this is dropped.
pub struct Network {
    switch: Arc<Switch>,
    _tasks: JoinSet<()>,
    _claims: Vec<Ports>,
}

struct Switch {
    sockets: Vec<Socket>,
    cuts: watch::Sender<Cuts>,
}

struct Socket {
    host: Host,
    member: Member,
    datagrams: UdpSocket,
}

impl Network {
    /// Starts a network for `servers` servers and one sidecar of each kind.
    pub fn start(servers: usize) -> Self {
        let mut claims = Vec::new();
        let mut claim = || {
            let ports = Ports::claim();
            let addresses =
                Addresses { http: ports.next(), gossip: ports.next(), rpc: ports.next() };
            claims.push(ports);
            addresses
        };
        let socket = |host| {
            let member = Member { bound: claim(), advertised: claim() };
            let datagrams = RUNTIME.block_on(UdpSocket::bind(member.advertised.gossip)).unwrap();
            Socket { host, member, datagrams }
        };
        let sockets =
            (0..servers).map(Host::Server).chain([Host::GossipSidecar]).map(socket).collect();
        let switch = Arc::new(Switch { sockets, cuts: watch::Sender::default() });

        let mut tasks = JoinSet::new();
        for (at, &Socket { host, member, .. }) in switch.sockets.iter().enumerate() {
            let Member { bound, advertised } = member;
            tasks.spawn_on(switch.clone().pass_datagrams(at), RUNTIME.handle());
            // Only the servers' RPC dials from its own address. The port tells who else calls.
            for (outer, inner, stranger) in [
                (advertised.http, bound.http, Some(Host::HttpSidecar)),
                (advertised.rpc, bound.rpc, Some(Host::GossipSidecar)),
                (advertised.gossip, bound.gossip, None),
            ] {
                let listener = RUNTIME.block_on(TcpListener::bind(outer)).unwrap();
                let streams = switch.clone().pass_streams(listener, stranger, host, inner);
                tasks.spawn_on(streams, RUNTIME.handle());
            }
        }
        Self { switch, _tasks: tasks, _claims: claims }
    }

    pub fn member(&self, host: Host) -> Member {
        self.switch.sockets.iter().find(|socket| socket.host == host).unwrap().member
    }

    /// Cuts a host off from every server but itself.
    pub fn isolate(&self, host: Host) {
        let hosts = self.switch.sockets.iter().map(|socket| socket.host);
        let servers = hosts.filter(|other| matches!(other, Host::Server(_)) && *other != host);
        let links = servers.flat_map(|server| [(host, server), (server, host)]);
        self.switch.cuts.send_modify(|cuts| cuts.extend(links));
    }

    pub fn heal(&self) {
        self.switch.cuts.send_modify(Cuts::clear);
    }
}

impl Switch {
    fn bound_to(&self, ip: IpAddr) -> Option<&Socket> {
        self.sockets.iter().find(|socket| socket.member.bound.gossip.ip() == ip)
    }

    async fn pass_datagrams(self: Arc<Self>, at: usize) {
        let to = &self.sockets[at];
        let mut buffer = vec![0; 1 << 16];
        loop {
            let (length, source) = to.datagrams.recv_from(&mut buffer).await.unwrap();
            let Some(from) = self.bound_to(source.ip()) else { continue };
            if !self.cuts.borrow().contains(&(from.host, to.host)) {
                // It is sent from the sender's advertised address, so the answer passes here too.
                let _ = from.datagrams.send_to(&buffer[..length], to.member.bound.gossip).await;
            }
        }
    }

    async fn pass_streams(
        self: Arc<Self>,
        listener: TcpListener,
        stranger: Option<Host>,
        to: Host,
        address: SocketAddr,
    ) {
        let mut streams = JoinSet::new();
        loop {
            let (caller, source) = listener.accept().await.unwrap();
            let from = self.bound_to(source.ip()).map(|socket| socket.host).or(stranger);
            streams.spawn(Link { from, to, cuts: self.cuts.subscribe() }.join(caller, address));
            while streams.try_join_next().is_some() {}
        }
    }
}

#[derive(Clone)]
struct Link {
    /// An unknown caller may be any member, so any cut between `to` and a member stops the link.
    from: Option<Host>,
    to: Host,
    cuts: watch::Receiver<Cuts>,
}

impl Link {
    async fn whole(&mut self) {
        let Self { from, to, cuts } = self;
        let is_caller = |host| from.map_or(host != Host::HttpSidecar, |from| from == host);
        let _ = cuts.wait_for(|cuts| !cuts.iter().any(|&(a, b)| is_caller(a) && b == *to)).await;
    }

    async fn join(mut self, mut caller: TcpStream, address: SocketAddr) -> io::Result<()> {
        self.whole().await;
        let mut called = TcpStream::connect(address).await?;
        caller.set_nodelay(true)?;
        called.set_nodelay(true)?;
        let (caller, called) = (caller.split(), called.split());
        tokio::try_join!(self.clone().copy(caller.0, called.1), self.copy(called.0, caller.1))?;
        Ok(())
    }

    async fn copy(
        mut self,
        mut reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let read = reader.read(&mut buffer).await;
            self.whole().await;
            match read? {
                0 => return writer.shutdown().await,
                length => writer.write_all(&buffer[..length]).await?,
            }
        }
    }
}
