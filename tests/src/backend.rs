//! An upstream server that says who it is and what it was sent, over HTTP/1.1 or HTTP/2.
//!
//! | Request | Response |
//! |---|---|
//! | Any | Its name in `x-backend` |
//! | WebSocket | Echoes each message |
//! | gRPC | Echoes each frame, then each trailer as `seen-NAME`, with `grpc-status: 0` |
//! | gRPC's health check | `SERVING` for the whole server, and `NOT_SERVING` for any service |
//! | gRPC with `x-flood: BYTES` | Messages of that size, without end |
//! | gRPC with `x-unread` | Headers only. The request's body is never read |
//! | Other | The body, each header as `seen-NAME`, and `seen-path`. `x-status` sets the status |
//! | Other with `x-delay: MILLIS` | The same, after that time |
//! | Any with `x-drop` | None. The connection or the stream breaks |
//!
//! `x-transport` names the protocol, and the server name if there is TLS, as in `HTTP/2.0 web.test`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, SEC_WEBSOCKET_KEY};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::WebSocketStream;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;

use crate::flaws::{self, Flawed};
use crate::streams::{body_channel, grpc_message};
use crate::{Certificates, Flaw, Flood, RUNTIME};

type Answer = anyhow::Result<Response<BoxBody<Bytes, Infallible>>>;

/// The server stops when this is dropped.
pub struct Backend {
    address: SocketAddr,
    task: JoinHandle<()>,
    behaviour: Arc<Behaviour>,
}

/// What a backend allows on each HTTP/2 connection. Each stream has a window of 64 KiB.
#[derive(Clone, Copy)]
pub struct Http2Limits {
    pub streams: u32,
    pub connection_window: u32,
}

struct Behaviour {
    name: HeaderValue,
    flawed: Flawed,
    limits: Option<Http2Limits>,
    allows_plaintext: bool,
    requests: AtomicUsize,
    flood: Flood,
    /// The backend keeps the first few bodies that were posted to it.
    bodies: Mutex<Vec<Bytes>>,
}

impl Behaviour {
    fn new(name: &str) -> Self {
        let name = name.parse().unwrap();
        Self {
            name,
            flawed: Flawed::default(),
            limits: None,
            allows_plaintext: false,
            requests: AtomicUsize::new(0),
            flood: Flood::default(),
            bodies: Mutex::default(),
        }
    }
}

impl Backend {
    pub fn start(name: &str, address: SocketAddr) -> Self {
        Self::with(Behaviour::new(name), address, None)
    }

    /// Starts a backend that answers 500.
    pub fn failing(name: &str, address: SocketAddr) -> Self {
        Self::flawed(name, address, Flaw::Status(500))
    }

    pub fn flawed(name: &str, address: SocketAddr, flaw: Flaw) -> Self {
        let behaviour = Behaviour::new(name);
        behaviour.flawed.flaw.send_replace(flaw);
        Self::with(behaviour, address, None)
    }

    /// Requests that hang are then answered according to the new flaw.
    pub fn change_flaw(&self, flaw: Flaw) {
        self.behaviour.flawed.flaw.send_replace(flaw);
    }

    pub fn first_request_at(&self) -> Option<Instant> {
        self.behaviour.flawed.first_request_at.get().copied()
    }

    pub fn limited(name: &str, address: SocketAddr, limits: Http2Limits) -> Self {
        Self::with(Behaviour { limits: Some(limits), ..Behaviour::new(name) }, address, None)
    }

    /// Starts a backend that accepts only TLS, with the server's certificate.
    pub fn secure(name: &str, address: SocketAddr, certificates: &Certificates) -> Self {
        let tls = Arc::new(certificates.open_server_config()).into();
        Self::with(Behaviour::new(name), address, Some(tls))
    }

    /// Starts a backend that accepts both TLS and plaintext.
    pub fn secure_or_not(name: &str, address: SocketAddr, certificates: &Certificates) -> Self {
        let tls = Arc::new(certificates.open_server_config()).into();
        Self::with(Behaviour { allows_plaintext: true, ..Behaviour::new(name) }, address, Some(tls))
    }

    /// Returns how many requests have arrived.
    pub fn requests(&self) -> usize {
        self.behaviour.requests.load(Ordering::Relaxed)
    }

    /// Returns the first few bodies that the backend was sent.
    pub fn bodies(&self) -> Vec<Bytes> {
        self.behaviour.bodies.lock().unwrap().clone()
    }

    /// Returns what the backend has sent to calls with `x-flood`.
    pub fn flood(&self) -> &Flood {
        &self.behaviour.flood
    }

    fn with(behaviour: Behaviour, address: SocketAddr, tls: Option<TlsAcceptor>) -> Self {
        let behaviour = Arc::new(behaviour);
        let listener =
            listen(address).unwrap_or_else(|error| panic!("cannot listen on {address}: {error}"));
        Self {
            address: listener.local_addr().unwrap(),
            task: RUNTIME.spawn(serve(listener, tls, behaviour.clone())),
            behaviour,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.task.abort();
        // The port is closed only once the task has gone.
        let _ = RUNTIME.block_on(&mut self.task);
    }
}

async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, behaviour: Arc<Behaviour>) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let _ = stream.set_nodelay(true);
        let (tls, behaviour) = (tls.clone(), behaviour.clone());
        connections.spawn(async move {
            const TLS_HANDSHAKE: u8 = 22;
            let mut first = [TLS_HANDSHAKE];
            if behaviour.allows_plaintext {
                stream.peek(&mut first).await?;
            }
            match tls.filter(|_| first == [TLS_HANDSHAKE]) {
                Some(tls) => {
                    let stream = tls.accept(stream).await?;
                    let name = stream.get_ref().1.server_name().unwrap_or("TLS").to_owned();
                    converse(stream, name, behaviour).await
                }
                None => converse(stream, String::new(), behaviour).await,
            }
            anyhow::Ok(())
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    server_name: String,
    behaviour: Arc<Behaviour>,
) {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    if let Some(Http2Limits { streams, connection_window }) = behaviour.limits {
        builder
            .http2()
            .max_concurrent_streams(streams)
            .initial_stream_window_size(65_535)
            .initial_connection_window_size(connection_window);
    }
    let service =
        service_fn(move |request| answer(request, server_name.clone(), behaviour.clone()));
    let _ = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
}

async fn answer(
    request: Request<Incoming>,
    server_name: String,
    behaviour: Arc<Behaviour>,
) -> anyhow::Result<Response<flaws::Body>> {
    behaviour.requests.fetch_add(1, Ordering::Relaxed);
    let (headers, transport) =
        (request.headers().clone(), format!("{:?} {server_name}", request.version()));
    anyhow::ensure!(!headers.contains_key("x-drop"), "dropped");
    let response = if headers.contains_key(SEC_WEBSOCKET_KEY) {
        echo_websocket(request)?
    } else if headers.get(CONTENT_TYPE).is_some_and(|kind| kind == "application/grpc") {
        answer_grpc(request, &behaviour)?
    } else {
        echo(request, &behaviour).await?
    };
    let mut response = response.map(|body| body.map_err(anyhow::Error::from).boxed());
    behaviour.flawed.spoil(&headers, &mut response).await;
    response.headers_mut().insert("x-backend", behaviour.name.clone());
    response.headers_mut().insert("x-transport", transport.trim_end().parse()?);
    Ok(response)
}

async fn echo(request: Request<Incoming>, behaviour: &Behaviour) -> Answer {
    let (head, body) = request.into_parts();
    let path = head.uri.path_and_query().map_or("", |path| path.as_str());
    let mut response = Response::builder().header("seen-path", path);
    if let Some(authority) = head.uri.authority() {
        response = response.header("seen-host", authority.as_str());
    }
    for (name, value) in &head.headers {
        response = response.header(format!("seen-{name}"), value);
    }
    if let Some(status) = head.headers.get("x-status") {
        response = response.status(status.as_bytes());
    }
    let body = body.collect().await?.to_bytes();
    if let Some(millis) = head.headers.get("x-delay") {
        tokio::time::sleep(Duration::from_millis(millis.to_str()?.parse()?)).await;
    }
    let mut bodies = behaviour.bodies.lock().unwrap();
    if bodies.len() < 8 {
        bodies.push(body.clone());
    }
    Ok(response.body(Full::new(body).boxed())?)
}

fn echo_websocket(request: Request<Incoming>) -> Answer {
    let accept = derive_accept_key(request.headers()[SEC_WEBSOCKET_KEY].as_bytes());
    tokio::spawn(async move {
        let stream = TokioIo::new(hyper::upgrade::on(request).await?);
        let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
        while let Some(message) = socket.next().await {
            socket.send(message?).await?;
        }
        anyhow::Ok(())
    });
    Ok(Response::builder()
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-accept", accept)
        .body(BoxBody::default())?)
}

fn answer_grpc(request: Request<Incoming>, behaviour: &Behaviour) -> Answer {
    anyhow::ensure!(request.version() == Version::HTTP_2, "gRPC needs HTTP/2");
    let (head, incoming) = request.into_parts();
    let body = if let Some(bytes) = head.headers.get("x-flood") {
        behaviour.flood.body(bytes.to_str()?.parse()?)
    } else if head.headers.contains_key("x-unread") {
        // Dropping the request's body would discard what arrives for it.
        let silence = stream::poll_fn(move |_| {
            let _unread = &incoming;
            Poll::Pending
        });
        BodyExt::boxed(StreamBody::new(silence))
    } else if head.uri.path() == "/grpc.health.v1.Health/Check" {
        answer_health(incoming)
    } else {
        echo_grpc(incoming)
    };
    Ok(Response::builder().header(CONTENT_TYPE, "application/grpc").body(body)?)
}

fn answer_health(incoming: Incoming) -> BoxBody<Bytes, Infallible> {
    let (sender, body) = body_channel();
    tokio::spawn(async move {
        let names_a_service = incoming.collect().await?.to_bytes() != grpc_message(b"");
        let message = grpc_message(&[8, if names_a_service { 2 } else { 1 }]);
        sender.send(Frame::data(message)).await?;
        let trailers = HeaderMap::from_iter([("grpc-status".parse()?, HeaderValue::from(0))]);
        anyhow::Ok(sender.send(Frame::trailers(trailers)).await?)
    });
    body
}

fn echo_grpc(mut incoming: Incoming) -> BoxBody<Bytes, Infallible> {
    let (sender, body) = body_channel();
    tokio::spawn(async move {
        let mut trailers = HeaderMap::new();
        while let Some(frame) = incoming.frame().await {
            let frame = frame?;
            for (name, value) in frame.trailers_ref().into_iter().flatten() {
                trailers.append(HeaderName::try_from(format!("seen-{name}"))?, value.clone());
            }
            if let Ok(data) = frame.into_data() {
                sender.send(Frame::data(data)).await?;
            }
        }
        trailers.insert("grpc-status", HeaderValue::from(0));
        anyhow::Ok(sender.send(Frame::trailers(trailers)).await?)
    });
    body
}

/// A proxy may open a thousand connections at once, which would overflow the default backlog.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let _inside = RUNTIME.enter();
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}
