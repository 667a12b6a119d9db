//! Traffic that keeps its rate however the responses go, as that of real users does.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::streams::grpc_message;
use crate::{RUNTIME, Request, RunningProxy, client};

const REQUESTS_A_SECOND: u32 = 300;

/// Who sends the requests, and how.
#[derive(Clone, Copy, Debug)]
pub struct Crowd {
    pub users: usize,
    /// Each client gives up after this long.
    pub patience: Duration,
    pub speaks_grpc: bool,
    /// This user sends every fifth request.
    pub heavy_user: Option<&'static str>,
}

/// The traffic stops, and every client leaves, when this is dropped.
pub struct Visit {
    _task: JoinSet<()>,
}

enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Crowd {
    pub const USUAL: Self = Self {
        users: 5000,
        patience: Duration::from_secs(600),
        speaks_grpc: false,
        heavy_user: None,
    };

    /// Sends 300 requests a second, and ignores how they end.
    pub fn visit(self, proxy: &RunningProxy, host: &str) -> Visit {
        let address = if self.speaks_grpc { proxy.grpc } else { proxy.address };
        let mut task = JoinSet::new();
        task.spawn_on(self.keep_sending(address, host.to_owned()), RUNTIME.handle());
        Visit { _task: task }
    }

    async fn keep_sending(self, address: SocketAddr, host: String) {
        let (idle, mut requests) = (Arc::<Mutex<Vec<Connection>>>::default(), JoinSet::new());
        let mut ticks = interval(Duration::from_secs(1) / REQUESTS_A_SECOND);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for turn in 0.. {
            ticks.tick().await;
            let (request, idle) = (self.request(&host, turn), idle.clone());
            requests.spawn(timeout(self.patience, async move {
                let reused = idle.lock().unwrap().pop();
                let mut connection = match reused {
                    Some(connection) => connection,
                    None => self.connect(address).await?,
                };
                connection.exchange(request).await?;
                idle.lock().unwrap().push(connection);
                anyhow::Ok(())
            }));
            while requests.try_join_next().is_some() {}
        }
    }

    fn request(self, host: &str, turn: usize) -> Request {
        let heavy = self.heavy_user.filter(|_| turn.is_multiple_of(5));
        let user = heavy.map_or_else(|| format!("user-{}", turn % self.users), str::to_owned);
        let request = Request::to(host).user(user);
        if !self.speaks_grpc {
            return request.body("POST", "hello");
        }
        let mut call = request.path(&format!("http://{host}/test.Echo/Call"));
        call.0.headers_mut().remove("host");
        let call = call.header("content-type", "application/grpc").header("te", "trailers");
        call.body("POST", grpc_message(b"hello"))
    }

    async fn connect(self, address: SocketAddr) -> Result<Connection> {
        if !self.speaks_grpc {
            return Ok(Connection::Http1(client::connect(address).await?));
        }
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Connection::Http2(sender))
    }
}

impl Connection {
    async fn exchange(&mut self, Request(request): Request) -> Result<()> {
        let response = match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Self::Http2(sender) => sender.send_request(request).await?,
        };
        response.into_body().collect().await?;
        Ok(())
    }
}
