//! A listening socket, TCP or unix.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};

use super::Address;

/// Accepting fails when file descriptors run out, and would then fail again at once.
pub(crate) const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub(crate) struct Listener {
    socket: Socket,
    address: Address,
}

impl Listener {
    pub(crate) async fn bind(address: &Address) -> io::Result<Self> {
        Ok(match address {
            Address::Tcp(address) => {
                let socket = TcpListener::bind(address).await?;
                Self { address: Address::Tcp(socket.local_addr()?), socket: Socket::Tcp(socket) }
            }
            Address::Unix(path) => {
                Self { socket: Socket::Unix(bind_unix(path)?), address: address.clone() }
            }
        })
    }

    /// With the port that it was given, where it asked for any.
    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) async fn accept(&self) -> Box<dyn Stream> {
        loop {
            match self.try_accept().await {
                Ok(stream) => return stream,
                Err(error) => {
                    tracing::warn!(address = %self.address, %error, "cannot accept a connection")
                }
            }
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }

    async fn try_accept(&self) -> io::Result<Box<dyn Stream>> {
        Ok(match &self.socket {
            Socket::Tcp(socket) => {
                let (stream, _) = socket.accept().await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Socket::Unix(socket) => Box::new(socket.accept().await?.0),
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
    // A killed sidecar leaves its socket behind; a running one must not lose its own.
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        fs::remove_file(path)?;
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let socket = UnixListener::bind(path)?;
    // Proxies run as other users. As open as loopback, unless the folder says otherwise.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(socket)
}
