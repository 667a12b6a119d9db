//! The ways in which a [`Backend`](crate::Backend) can be bad for its users.

use std::future::pending;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::{HeaderMap, Response, StatusCode};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::streams::grpc_message;

pub(crate) type Body = BoxBody<Bytes, anyhow::Error>;

/// What a backend with [`Flaw::Unhurried`] takes for each request.
const USUAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flaw {
    #[default]
    None,
    Status(u16),
    /// It answers 200 with no content.
    Empty,
    /// It answers 500 to this user alone.
    FailsUser(&'static str),
    /// It sends the headers and a part of the body, and then breaks the connection or the stream.
    Cuts,
    /// Like `Cuts`, with a body of a declared length.
    CutsDeclaredLength,
    /// It sends the headers and a part of the body, and then nothing more.
    Streams,
    /// Like `Streams`, with a body of a declared length.
    Stalls,
    /// It sends a gRPC message, and then trailers with this status, or no trailers.
    GrpcStatus(Option<u16>),
    /// It answers none of this percentage of the requests until the flaw is changed.
    Hangs(u64),
    /// It takes 20 ms for each request.
    Unhurried,
    /// It takes 10 ms, but 1 s for one request in twenty. A busy machine would hide a shorter tail.
    SlowTail,
    /// It takes 40 ms for each request in the 3 s after its first, and then 20 ms.
    SlowAtFirst,
}

#[derive(Default)]
pub(crate) struct Flawed {
    pub(crate) flaw: watch::Sender<Flaw>,
    pub(crate) first_request_at: OnceLock<Instant>,
    requests: AtomicU64,
}

impl Flawed {
    /// Turns the response of a sound backend into that of this one.
    pub(crate) async fn spoil(&self, request: &HeaderMap, response: &mut Response<Body>) {
        let age = self.first_request_at.get_or_init(Instant::now).elapsed();
        // The multiplier spreads the chosen requests evenly over time.
        let percentile = self.requests.fetch_add(1, Ordering::Relaxed) * 37 % 100;
        let mut flaws = self.flaw.subscribe();
        let flaw = flaws.wait_for(|it| !matches!(it, Flaw::Hangs(part) if percentile < *part));
        let flaw = *flaw.await.unwrap();
        if matches!(flaw, Flaw::CutsDeclaredLength | Flaw::Stalls) {
            response.headers_mut().insert(CONTENT_LENGTH, 1000.into());
        }
        match flaw {
            Flaw::Empty => *response.body_mut() = Body::default(),
            Flaw::None | Flaw::Hangs(_) => {}
            Flaw::Status(status) => *response.status_mut() = status.try_into().unwrap(),
            Flaw::FailsUser(user) => {
                if request.get("x-correlation-id").is_some_and(|it| it == user) {
                    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
                }
            }
            Flaw::Cuts | Flaw::CutsDeclaredLength => {
                *response.body_mut() = message_and_then(async {
                    // The headers must have left before the connection breaks.
                    sleep(USUAL).await;
                    Some(Err(anyhow!("cut")))
                });
            }
            Flaw::Streams | Flaw::Stalls => *response.body_mut() = message_and_then(pending()),
            Flaw::GrpcStatus(status) => {
                assert_eq!(request[CONTENT_TYPE], "application/grpc");
                let header = |it: u16| ("grpc-status".try_into().unwrap(), it.into());
                let trailers = status.map(|it| HeaderMap::from_iter([header(it)]));
                *response.body_mut() =
                    message_and_then(async { trailers.map(|it| Ok(Frame::trailers(it))) });
            }
            Flaw::SlowTail if percentile < 5 => sleep(50 * USUAL).await,
            Flaw::SlowTail => sleep(USUAL / 2).await,
            Flaw::SlowAtFirst if age < Duration::from_secs(3) => sleep(2 * USUAL).await,
            Flaw::SlowAtFirst | Flaw::Unhurried => sleep(USUAL).await,
        }
    }
}

fn message_and_then(
    last: impl Future<Output = Option<anyhow::Result<Frame<Bytes>>>> + Send + Sync + 'static,
) -> Body {
    let first = stream::iter([Ok(Frame::data(grpc_message(b"a part")))]);
    BodyExt::boxed(StreamBody::new(first.chain(stream::once(last).flat_map(stream::iter))))
}
