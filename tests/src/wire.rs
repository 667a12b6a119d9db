//! Either end of a connection, driven byte by byte.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use rustls::{ClientConnection, ServerConnection, StreamOwned};
use tokio::net::TcpSocket;

use crate::wait::WAIT_LIMIT;
use crate::{Certificates, RUNTIME, World, wait_for};

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Wire(Box<dyn Stream>);

impl Wire {
    pub fn connect(address: SocketAddr) -> Self {
        Self(Box::new(patient(TcpStream::connect(address).unwrap())))
    }

    /// The result includes the protocol that the server chose among `protocols`.
    pub fn connect_tls(
        address: SocketAddr,
        trusted: &Certificates,
        protocols: &[&str],
    ) -> io::Result<(Self, String)> {
        let mut config = trusted.client_config();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        let mut tls = ClientConnection::new(config.into(), address.ip().into()).unwrap();
        let mut stream = patient(TcpStream::connect(address)?);
        tls.complete_io(&mut stream)?;
        let protocol = String::from_utf8_lossy(tls.alpn_protocol().unwrap_or_default()).into();
        Ok((Self(Box::new(StreamOwned::new(tls, stream))), protocol))
    }

    #[track_caller]
    pub fn send(&mut self, text: &str) -> &mut Self {
        self.0.write_all(text.as_bytes()).and_then(|()| self.0.flush()).unwrap();
        self
    }

    /// Returns whether the write succeeded.
    pub fn try_send(&mut self, text: &str) -> bool {
        self.0.write_all(text.as_bytes()).is_ok()
    }

    /// Reads up to and including `end`.
    #[track_caller]
    pub fn read_until(&mut self, end: &str) -> String {
        let (mut read, mut byte) = (Vec::new(), [0]);
        while !read.ends_with(end.as_bytes()) {
            if let Err(error) = self.0.read_exact(&mut byte) {
                panic!("no {end:?} after {:?}: {error}", String::from_utf8_lossy(&read));
            }
            read.extend(byte);
        }
        String::from_utf8_lossy(&read).into_owned()
    }

    /// Reads the head of a request or response, in lower case.
    #[track_caller]
    pub fn head(&mut self) -> String {
        self.read_until("\r\n\r\n").to_lowercase()
    }

    /// Reads the head of a response.
    #[track_caller]
    pub fn status(&mut self) -> u16 {
        let head = self.head();
        let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
        status.unwrap_or_else(|| panic!("not a response: {head:?}"))
    }

    /// Waits until the peer closes, and returns what it sent until then.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut rest = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "it stayed open");
        }
        String::from_utf8_lossy(&rest).into_owned()
    }
}

/// An upstream that the test drives by hand. A connection gets no answer until the test gives one.
pub struct Scripted {
    pub address: SocketAddr,
    listener: TcpListener,
}

impl Scripted {
    pub fn listen(world: &World) -> Self {
        let address = world.address();
        let listener = TcpListener::bind(address).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { address, listener }
    }

    /// Fills the backlog, so that a further connection is neither accepted nor refused.
    pub fn jammed(world: &World) -> Self {
        let address = world.address();
        let _runtime = RUNTIME.enter();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(address).unwrap();
        // Linux lets one connection wait beyond the backlog, even after it has closed.
        let listener = socket.listen(0).unwrap().into_std().unwrap();
        TcpStream::connect(address).unwrap();
        Self { address, listener }
    }

    #[track_caller]
    pub fn accept(&self) -> Wire {
        Wire(Box::new(self.next()))
    }

    /// Demands a client certificate. Also gives the server name that the client asked for.
    #[track_caller]
    pub fn accept_tls(&self, certificates: &Certificates) -> io::Result<(Wire, Option<String>)> {
        let mut tls = ServerConnection::new(certificates.server_config().into()).unwrap();
        let mut stream = self.next();
        tls.complete_io(&mut stream)?;
        let name = tls.server_name().map(str::to_owned);
        Ok((Wire(Box::new(StreamOwned::new(tls, stream))), name))
    }

    #[track_caller]
    fn next(&self) -> TcpStream {
        patient(wait_for("a connection", || Ok(self.listener.accept()?.0)))
    }
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}
