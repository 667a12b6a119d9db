//! A feed with one map that never changes, for maps that a debug sidecar is slow to compile.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prost::Message;
use serin_routemap::feed::{POLL_PATH, Poll, Update};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use crate::{RUNTIME, World};

/// The server stops when this is dropped.
pub struct FixedFeed {
    pub address: String,
    task: JoinHandle<()>,
}

impl FixedFeed {
    pub fn start(world: &World, map: &Update) -> Self {
        let (address, map) = (world.address(), Bytes::from(map.encode_to_vec()));
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let map = map.clone();
                let service = service_fn(move |request| answer(request, map.clone()));
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { address: address.to_string(), task }
    }
}

impl Drop for FixedFeed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn answer(request: Request<Incoming>, map: Bytes) -> anyhow::Result<Response<Full<Bytes>>> {
    if request.uri().path() != POLL_PATH {
        return Ok(Response::builder().status(StatusCode::NO_CONTENT).body(Full::default())?);
    }
    match Poll::decode(request.collect().await?.to_bytes())?.applied {
        Some(_) => std::future::pending().await,
        None => Ok(Response::new(Full::new(map))),
    }
}
