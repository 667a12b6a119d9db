//! Detects whether a connection uses HTTP/1 or HTTP/2, and runs hyper on it.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::framing::Framing;
use super::socket::Socket;
use super::{Client, GRACE, TimeoutKind};
use crate::net::Stream;
use crate::proxy::accept::Accepted;
use crate::proxy::deadline_timer::DeadlineTimer;
use crate::proxy::exchange::{self, Tunnel};
use crate::proxy::reply::Refusal;
use crate::proxy::settings::{HTTP2_STREAM_WINDOW, MAX_HEADERS};
use crate::proxy::worker::{LocalExecutor, Worker};

/// This much of HTTP/2's preface distinguishes it from any HTTP/1 request.
const HTTP2_START: &[u8] = b"PRI * HTTP/2";

const MAX_HTTP2_STREAMS: u32 = 256;

/// This is hyper's default. It limits the size of a head as well as each read.
const HTTP1_BUFFER_BYTES: usize = 408 << 10;

const SLOW_HEAD: Refusal =
    Refusal(StatusCode::REQUEST_TIMEOUT, "the request's headers did not arrive in time");

pub(in crate::proxy) async fn serve(worker: Rc<Worker>, accepted: Accepted) {
    let Accepted { stream, peer, over_limit, permit: _permit } = accepted;
    let serve = async {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        let client = Rc::new(Client::new(worker, peer, stream.local_addr()?, over_limit));
        let stream = TcpStream::from_std(stream)?;
        let stream: Box<dyn Stream> = match &client.worker.shared.tls {
            Some(tls) => match Box::pin(client.with_timeout(tls.accept(stream))).await {
                Ok(stream) => Box::new(stream?),
                Err(_) => return Err(io::ErrorKind::TimedOut.into()),
            },
            None => Box::new(stream),
        };
        serve_protocol(stream, client).await
    };
    if let Err(error) = serve.await {
        tracing::debug!(%peer, %error, "a client's connection failed");
    }
}

async fn serve_protocol(mut stream: Box<dyn Stream>, client: Rc<Client>) -> io::Result<()> {
    let Ok(start) = client.with_timeout(read_start(&mut stream)).await else {
        return close(stream, Some(SLOW_HEAD), true).await;
    };
    let socket = Socket { stream, unread: start?, framing: None, client };
    if socket.unread.starts_with(HTTP2_START) {
        Box::pin(serve_http2(socket)).await.map_err(io::Error::other)
    } else {
        serve_http1(socket).await
    }
}

async fn read_start(stream: &mut Box<dyn Stream>) -> io::Result<Bytes> {
    let mut start = Vec::with_capacity(1024);
    while start.len() < HTTP2_START.len()
        && HTTP2_START.starts_with(&start)
        && stream.read_buf(&mut start).await? > 0
    {}
    Ok(start.into())
}

async fn serve_http1(mut socket: Socket) -> io::Result<()> {
    let client = socket.client.clone();
    let max_head_bytes = client.limits().max_header_bytes as usize;
    socket.framing = Some(Framing::new(max_head_bytes));
    let service = service_fn(|request| Box::pin(exchange::handle(client.clone(), request)));
    let mut connection = http1::Builder::new()
        .max_headers(MAX_HEADERS)
        .max_buf_size(HTTP1_BUFFER_BYTES.max(2 * max_head_bytes))
        .serve_connection(TokioIo::new(socket), service);

    let mut closing = false;
    let work = poll_fn(|context| {
        loop {
            if let Poll::Ready(outcome) = connection.poll_without_shutdown(context) {
                return Poll::Ready(outcome.map(|()| None));
            }
            if let Some(refusal) = client.refusal.get().filter(|_| !client.is_answering()) {
                return Poll::Ready(Ok(Some(refusal)));
            }
            // hyper would cut off a request that it has yet to see whole.
            let expects_request = !client.used.get() || client.head_since.get().is_some();
            if closing || expects_request || !client.worker.draining.get() {
                return Poll::Pending;
            }
            closing = true;
            Pin::new(&mut connection).graceful_shutdown();
        }
    });
    let outcome = client.with_timeout(work).await;
    let tunnel = client.tunnel.take();
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    let mut socket = io.into_inner();
    let unfinished = socket.framing.take().is_some_and(|framing| !framing.between_requests());
    match (outcome, tunnel) {
        (Ok(Ok(None)), Some(tunnel)) => {
            socket.unread = [read_buf, socket.unread].concat().into();
            relay_tunnel(socket, *tunnel).await
        }
        (Ok(Ok(refusal)), _) => {
            close(socket.stream, refusal, unfinished || refusal.is_some()).await
        }
        // hyper has already answered the malformed request.
        (Ok(Err(error)), _) if error.is_parse() => close(socket.stream, None, true).await,
        (Ok(Err(error)), _) => Err(io::Error::other(error)),
        (Err(TimeoutKind::Head), _) => close(socket.stream, Some(SLOW_HEAD), true).await,
        (Err(TimeoutKind::Idle), _) if client.is_answering() => Err(io::ErrorKind::TimedOut.into()),
        (Err(TimeoutKind::Idle), _) => close(socket.stream, None, false).await,
    }
}

async fn serve_http2(socket: Socket) -> hyper::Result<()> {
    let client = socket.client.clone();
    let for_service = client.clone();
    let service = service_fn(move |request| exchange::handle(for_service.clone(), request));
    let mut connection = pin!(
        http2::Builder::new(LocalExecutor)
            .max_concurrent_streams(MAX_HTTP2_STREAMS)
            .initial_stream_window_size(HTTP2_STREAM_WINDOW)
            // Uploads that no instance reads must leave room for the connection's other requests.
            .initial_connection_window_size(MAX_HTTP2_STREAMS * HTTP2_STREAM_WINDOW)
            .max_header_list_size(client.limits().max_header_bytes)
            .serve_connection(TokioIo::new(socket), service)
    );
    let (mut timer, mut goaway_sent) = (DeadlineTimer::default(), None::<Instant>);
    poll_fn(|context| {
        loop {
            if let Poll::Ready(outcome) = connection.as_mut().poll(context) {
                return Poll::Ready(outcome);
            }
            match goaway_sent {
                // A client that ignores GOAWAY is not waited for.
                Some(at) if !client.is_answering() => {
                    return timer.poll(at.max(client.last_activity.get()) + GRACE, context).map(Ok);
                }
                Some(_) => return client.poll_timeout(&mut timer, context).map(|_| Ok(())),
                None if client.should_close() && client.used.get() => {}
                None if client.poll_timeout(&mut timer, context).is_ready() => {}
                None => return Poll::Pending,
            }
            goaway_sent = Some(Instant::now());
            connection.as_mut().graceful_shutdown();
        }
    })
    .await
}

/// Copies a WebSocket's bytes both ways.
async fn relay_tunnel(
    mut socket: Socket,
    Tunnel { upstream, exchange: _open }: Tunnel,
) -> io::Result<()> {
    let client = socket.client.clone();
    client.refusal.set(None);
    let copy = async {
        let mut upstream = TokioIo::new(upstream.await.map_err(io::Error::other)?);
        tokio::io::copy_bidirectional(&mut socket, &mut upstream).await.map(drop)
    };
    client.with_timeout(copy).await.unwrap_or(Ok(()))
}

/// Closes the connection. If the client is `still_sending`, its bytes are read first, because a
/// reset could make it lose the response.
async fn close(
    mut stream: Box<dyn Stream>,
    refusal: Option<Refusal>,
    still_sending: bool,
) -> io::Result<()> {
    let shutdown = async {
        if let Some(refusal) = refusal {
            stream.write_all(refusal.to_wire().as_bytes()).await?;
        }
        stream.shutdown().await?;
        if still_sending {
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
        }
        Ok(())
    };
    timeout(GRACE, shutdown).await.unwrap_or(Ok(()))
}
