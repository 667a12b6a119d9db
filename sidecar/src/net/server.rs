//! Serves a listener's connections, and checks each request with its `ListenerAuth`.

use std::collections::HashSet;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Limited};
use hyper::body::Body;
use hyper::header::HeaderValue;
use hyper::service::service_fn;
use hyper::{HeaderMap, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::time::timeout;

use super::auth::{Admitted, Refusal};
use super::limiter::{ConnectionLimiter, Permit};
use super::listener::{PAUSE_AFTER_ERROR, Peer, Stream};
use super::{Connection, Listener, ListenerAuth, Request, Response, Role, text};
use crate::util::lock;

/// This is longer than a client keeps an idle connection, so that the client closes it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// This is longer than any poll waits, so only a stalled body reaches it.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_secs(2);
const MAX_BUFFER_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 8;

/// Each proxy worker keeps two connections to the feed.
const MAX_FEED_CONNECTIONS: usize = 16_384;
const MAX_ADMIN_CONNECTIONS: usize = 256;

const REMIND_AFTER: Duration = Duration::from_secs(3600);
const MAX_LOGGED: usize = 256;

/// These headers stop other sites from framing or embedding a response, and caches from storing it.
const FOR_BROWSERS: [(&str, &str); 4] = [
    ("x-frame-options", "DENY"),
    ("content-security-policy", "frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) async fn serve<H, F, B>(mut listener: Listener, handle: H) -> Infallible
where
    H: Fn(Request, Arc<Connection>) -> F + Clone + Send + 'static,
    F: Future<Output = hyper::Response<B>> + Send + 'static,
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    let auth = std::mem::take(&mut listener.auth);
    let limiter = ConnectionLimiter::new(match auth.role {
        Role::Feed => MAX_FEED_CONNECTIONS,
        Role::Admin => MAX_ADMIN_CONNECTIONS,
    });
    let server = Arc::new(Server { auth, logged: (Instant::now(), HashSet::new()).into() });
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(address = %listener.address(), %error, "cannot accept a connection");
                ConnectionLimiter::evict_unverified(&limiter);
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        let permit = Arc::new(Permit::take(&limiter, peer));
        let serve_connection =
            server.clone().serve_connection(stream, peer, permit.clone(), handle.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = serve_connection => {}
                () = permit.evicted() => {}
            }
        });
        // Without this yield, a burst of clients could evict each other before any was read.
        tokio::task::yield_now().await;
    }
}

struct Server {
    auth: ListenerAuth,
    /// The refusals logged so far, and since when. A refused proxy retries every second.
    logged: Mutex<(Instant, HashSet<(Peer, String)>)>,
}

impl Server {
    async fn serve_connection<H, F, B>(
        self: Arc<Self>,
        stream: Box<dyn Stream>,
        peer: Peer,
        permit: Arc<Permit>,
        handle: H,
    ) -> Option<()>
    where
        H: Fn(Request, Arc<Connection>) -> F + Send + 'static,
        F: Future<Output = hyper::Response<B>> + Send + 'static,
        B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
    {
        let stream = TokioIo::new(self.secure(stream, peer).await?);
        let connection = Arc::new(Connection { peer: peer.0 });
        let first_request = Arc::new(OnceLock::new());
        let (server, first) = (self.clone(), first_request.clone());
        let service = service_fn(move |request: Request| {
            let verdict = match self.auth.check(&request) {
                Ok(admitted) => {
                    if admitted == Admitted::Known {
                        permit.verify();
                    }
                    first_request.get_or_init(|| (request.version(), request.headers().clone()));
                    Ok(handle(request, connection.clone()))
                }
                Err(refusal) => Err(self.clone().refuse(request, peer, refusal)),
            };
            async {
                let late = |_| text(StatusCode::REQUEST_TIMEOUT, "the request took too long");
                let mut response = match verdict {
                    Ok(answer) => match timeout(REQUEST_TIMEOUT, answer).await {
                        Ok(response) => response.map(Either::Left),
                        Err(elapsed) => late(elapsed).map(Either::Right),
                    },
                    Err(refusal) => refusal.await.map(Either::Right),
                };
                for (name, value) in FOR_BROWSERS {
                    response.headers_mut().append(name, HeaderValue::from_static(value));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        http.http1().max_buf_size(MAX_BUFFER_BYTES);
        http.http2().timer(TokioTimer::new()).max_concurrent_streams(MAX_STREAMS);
        http.http2().keep_alive_interval(PING_EVERY).keep_alive_timeout(PING_EVERY);
        // Only Envoy's xDS needs HTTP/2.
        let http = if server.auth.role == Role::Feed { http } else { http.http1_only() };
        tokio::select! {
            served = http.serve_connection(stream, service) => served.ok(),
            () = server.until_unwelcome(&first) => None,
        }
    }

    /// Returns if no request comes, or once the token of an HTTP/2 connection is withdrawn. Such a
    /// connection has one request that never ends.
    async fn until_unwelcome(&self, first_request: &OnceLock<(Version, HeaderMap)>) {
        let opened_at = tokio::time::Instant::now();
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            match first_request.get() {
                None if opened_at.elapsed() >= IDLE_TIMEOUT => return,
                Some((Version::HTTP_2, headers)) if !self.auth.accepts_token(headers) => return,
                None | Some((Version::HTTP_2, _)) => {}
                Some(_) => std::future::pending().await,
            }
        }
    }

    async fn secure(&self, stream: Box<dyn Stream>, peer: Peer) -> Option<Box<dyn Stream>> {
        let Some(tls) = &self.auth.tls else { return Some(stream) };
        match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()? {
            Ok(stream) => return Some(Box::new(stream)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => self.log_refusal(
                peer,
                format!("TLS failed ({error}); does it use TLS, and trust the certificate?"),
            ),
            // Other errors are routine, such as those from a check that the port is open.
            Err(_) => {}
        }
        None
    }

    async fn refuse(self: Arc<Self>, request: Request, peer: Peer, refusal: Refusal) -> Response {
        self.log_refusal(peer, refusal.to_string());
        // Closing with an unread body resets the connection, and the client would miss the reason.
        let body = Limited::new(request.into_body(), MAX_BUFFER_BYTES).collect();
        let _ = timeout(HANDSHAKE_TIMEOUT, body).await;
        self.auth.refuse(refusal)
    }

    fn log_refusal(&self, peer: Peer, cause: String) {
        let (since, told) = &mut *lock(&self.logged);
        if since.elapsed() > REMIND_AFTER {
            (*since, *told) = (Instant::now(), HashSet::new());
        }
        if told.len() < MAX_LOGGED && told.insert((peer, cause.clone())) {
            let listener = self.auth.role.name();
            tracing::warn!(%peer, "the {listener} listener refused a client: {cause}");
        }
    }
}
