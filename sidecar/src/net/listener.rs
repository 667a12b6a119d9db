//! A listening socket, TCP or unix.

use std::fs::{self, Permissions};
use std::net::IpAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use super::{Address, ListenerAuth};

/// The pause after a failed accept. With no file descriptors left, a retry would fail at once.
pub(crate) const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A client's IP address, or `None` on a unix socket.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Peer(pub(super) Option<IpAddr>);

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(ip) => ip.fmt(f),
            None => f.write_str("unix"),
        }
    }
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub(crate) struct Listener {
    socket: Socket,
    address: Address,
    pub(super) auth: ListenerAuth,
}

impl Listener {
    pub(crate) async fn bind(address: &Address) -> io::Result<Self> {
        let (address, socket) = match address {
            Address::Tcp(address) => {
                let socket = TcpListener::bind(address).await?;
                (Address::Tcp(socket.local_addr()?), Socket::Tcp(socket))
            }
            Address::Unix(path) => (address.clone(), Socket::Unix(bind_unix(path)?)),
        };
        Ok(Self { socket, address, auth: ListenerAuth::default() })
    }

    /// Sets the tokens and TLS. By default a listener needs no token and serves plaintext.
    pub(crate) fn with_auth(mut self, auth: ListenerAuth) -> Self {
        self.auth = auth;
        self
    }

    /// Returns the bound address, with the actual port if port 0 was requested.
    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) async fn accept(&self) -> io::Result<(Box<dyn Stream>, Peer)> {
        Ok(match &self.socket {
            Socket::Tcp(socket) => {
                let (stream, peer) = socket.accept().await?;
                // This fails only if the client has left, which must not delay the others.
                let _ = stream.set_nodelay(true);
                (Box::new(stream), Peer(Some(peer.ip().to_canonical())))
            }
            Socket::Unix(socket) => (Box::new(socket.accept().await?.0), Peer(None)),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}

fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    // Remove the socket that a killed sidecar left behind, but never one that is in use.
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        fs::remove_file(path)?;
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let socket = UnixListener::bind(path)?;
    // Proxies run as other users, so any user may connect unless the folder's mode forbids it.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(socket)
}
