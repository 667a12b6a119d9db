//! An HTTP server whose answers a test writes itself.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use crate::RUNTIME;

/// The server stops when this is dropped.
pub struct Site {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Site {
    /// `answer` may block, and so may call other servers.
    pub fn start(
        address: SocketAddr,
        answer: impl Fn(Request<Bytes>) -> Response<String> + Send + Sync + 'static,
    ) -> Self {
        let answer = Arc::new(answer);
        let serve = move |request: Request<Incoming>| {
            let answer = answer.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await?.to_bytes());
                anyhow::Ok(spawn_blocking(move || answer(request)).await?.map(Full::<Bytes>::from))
            }
        };
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (stream, service) = (TokioIo::new(stream), service_fn(serve.clone()));
                connections.spawn(http1::Builder::new().serve_connection(stream, service));
            }
        });
        Self { address, task }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.task.abort();
    }
}
