//! A provider on loopback, for tests.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::environment::Environment;

/// Gets the request line, headers and body as one text, and gives a status and a body.
pub(super) type Answer = fn(&str) -> (u16, String);

pub(super) async fn serve(tls: Option<ServerConfig>, answer: Answer) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let stream = match &tls {
                Some(tls) => match tls.accept(stream).await {
                    Ok(stream) => Either::Left(stream),
                    Err(_) => continue,
                },
                None => Either::Right(stream),
            };
            let service = service_fn(move |request| respond(request, answer));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    address
}

async fn respond(
    request: Request<Incoming>,
    answer: Answer,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let (status, body) =
        answer(&format!("{} {} {:?} {body:?}", head.method, head.uri, head.headers));
    Ok(Response::builder().status(status).body(body.into()).unwrap())
}

pub(super) fn environment(variables: &[(&str, &str)]) -> Environment {
    Environment(variables.iter().map(|&(name, value)| (name.into(), value.into())).collect())
}

/// Returns the addresses that were found, or the error, as text.
pub(super) fn outcome(result: Result<Vec<SocketAddr>, super::DiscoverError>) -> String {
    result.map_or_else(|error| error.to_string(), |found| format!("{found:?}"))
}
