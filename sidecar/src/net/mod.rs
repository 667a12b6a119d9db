//! The sidecar's own HTTP servers: the feed and the admin API.

mod address;
mod listener;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};

pub(crate) use address::Address;
pub(crate) use listener::Listener;
#[cfg(feature = "proxy")]
pub(crate) use listener::{PAUSE_AFTER_ERROR, Stream};

pub(crate) type Request = hyper::Request<Incoming>;
pub(crate) type Response = hyper::Response<Full<Bytes>>;

/// Lives as long as the connection that a request came on.
pub(crate) struct Connection;

/// Longer than a client keeps an idle connection, so that the client is the one to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) async fn serve<H, F>(listener: Listener, handle: H) -> Infallible
where
    H: Fn(Request, Arc<Connection>) -> F + Clone + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    loop {
        let stream = TokioIo::new(listener.accept().await);
        let (handle, connection) = (handle.clone(), Arc::new(Connection));
        let service = service_fn(move |request: Request| {
            let answer = (!from_foreign_page(request.headers()))
                .then(|| handle(request, connection.clone()));
            async {
                Ok::<_, Infallible>(match answer {
                    Some(answer) => answer.await,
                    None => text(
                        StatusCode::FORBIDDEN,
                        "ask by IP address or as localhost, and from no other origin",
                    ),
                })
            }
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        tokio::spawn(server.serve_connection(stream, service));
    }
}

/// A web page can reach loopback from its own origin, or by pointing its own name there.
fn from_foreign_page(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).map(HeaderValue::as_bytes);
    let is_ours = |host: &[u8]| {
        Authority::try_from(host).is_ok_and(|authority| {
            let name = authority.host().trim_matches(['[', ']']);
            name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
        })
    };
    let same_origin =
        |origin: &HeaderValue| host.is_some() && origin.as_bytes().strip_prefix(b"http://") == host;
    !(host.is_none_or(is_ours) && headers.get(ORIGIN).is_none_or(same_origin))
}

pub(crate) fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn text(status: StatusCode, line: &str) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_pages_and_plain_clients_are_answered() {
        for (host, origin, foreign) in [
            ("127.0.0.1:7461", None, false),
            ("[::1]:7461", Some("http://[::1]:7461"), false),
            ("LOCALHOST", None, false),
            ("rebound.example:7461", None, true),
            ("localhost:7461", Some("http://localhost:3000"), true),
            ("localhost:7461", Some("null"), true),
        ] {
            let mut headers = HeaderMap::from_iter([(HOST, HeaderValue::from_static(host))]);
            headers.extend(origin.map(|origin| (ORIGIN, HeaderValue::from_static(origin))));
            assert_eq!(from_foreign_page(&headers), foreign, "{host} {origin:?}");
        }
    }
}
