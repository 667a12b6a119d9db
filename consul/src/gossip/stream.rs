//! Gossip over TCP, with one request and one reply on each connection.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::envelope::{self, StreamReader, Unreadable};
use super::keyring::Keyring;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// memberlist has the same timeout.
pub(super) const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("it closed the connection without an answer; is that the Serf LAN port?")]
    Closed,
    #[error("{0}")]
    Unreadable(#[from] Unreadable),
}

/// Returns the decrypted reply, and the local address from which the peer was reached.
pub(super) async fn exchange(
    peer: SocketAddr,
    keyring: Option<&Keyring>,
    request: Vec<u8>,
) -> Result<(Vec<u8>, IpAddr), StreamError> {
    let mut stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(peer)).await??;
    let reply = async {
        write(&mut stream, keyring, request).await?;
        read(&mut stream, keyring).await
    };
    Ok((timeout(EXCHANGE_TIMEOUT, reply).await??, stream.local_addr()?.ip()))
}

pub(super) async fn read(
    stream: &mut TcpStream,
    keyring: Option<&Keyring>,
) -> Result<Vec<u8>, StreamError> {
    let (mut reader, mut chunk) = (StreamReader::default(), vec![0; 16 << 10]);
    loop {
        let length = stream.read(&mut chunk).await?;
        if length == 0 {
            return Err(StreamError::Closed);
        }
        if let Some(message) = reader.push(keyring, &chunk[..length])? {
            return Ok(message);
        }
    }
}

pub(super) async fn write(
    stream: &mut TcpStream,
    keyring: Option<&Keyring>,
    message: Vec<u8>,
) -> io::Result<()> {
    let sealed = envelope::seal_stream(keyring, message);
    stream.write_all(&sealed.ok_or_else(|| io::Error::other("cannot encrypt"))?).await
}
