//! A relay between filters and the feed, which can corrupt the maps that pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, JoinSet};

use crate::{RUNTIME, World, client};

/// The relay stops when this is dropped.
pub struct Relay {
    pub feed: String,
    corrupting: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Relay {
    pub fn start(world: &World, feed: &str) -> Self {
        let (address, feed) = (world.address(), feed.parse().unwrap());
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let corrupting = Arc::<AtomicBool>::default();
        let shared = corrupting.clone();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let corrupting = shared.clone();
                connections.spawn(async move {
                    // This stays open, since the sidecar lists only connected filters.
                    let feed = Mutex::new(client::connect(feed).await?);
                    let service = service_fn(|request| pass(request, &feed, &corrupting));
                    anyhow::Ok(
                        http1::Builder::new()
                            .serve_connection(TokioIo::new(stream), service)
                            .await?,
                    )
                });
            }
        });
        Self { feed: address.to_string(), corrupting, task }
    }

    pub fn corrupt(&self, corrupting: bool) {
        self.corrupting.store(corrupting, Ordering::SeqCst);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn pass(
    request: Request<Incoming>,
    feed: &Mutex<SendRequest<Full<Bytes>>>,
    corrupting: &AtomicBool,
) -> anyhow::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, Full::new(body.collect().await?.to_bytes()));
    let mut connection = feed.lock().await;
    connection.ready().await?;
    let (head, body) = connection.send_request(request).await?.into_parts();
    let mut body = body.collect().await?.to_bytes();
    if head.status == 200 && corrupting.load(Ordering::SeqCst) {
        body = vec![0xff; body.len()].into();
    }
    Ok(Response::from_parts(head, Full::new(body)))
}
