//! Clients of the backends' long-lived streams.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpStream};

use anyhow::Context;
use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc::{self, Sender};

use crate::Flood;
use crate::wait::{WAIT_LIMIT, block_on};

pub struct WebSocket(tungstenite::WebSocket<TcpStream>);

impl WebSocket {
    pub fn open(address: SocketAddr, host: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(tungstenite::client(format!("ws://{host}/"), stream).unwrap().0)
    }

    pub fn assert_echoes(&mut self, text: &str) {
        self.0.send(text.into()).expect("the WebSocket was cut");
        assert_eq!(self.0.read().expect("the WebSocket was cut"), text.into());
    }
}

pub(crate) fn grpc_message(payload: &[u8]) -> Bytes {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&[0], &length[..], payload].concat().into()
}

/// `http_body_util::Channel` may lose the last frame when another thread drops its sender.
pub(crate) fn body_channel() -> (Sender<Frame<Bytes>>, BoxBody<Bytes, Infallible>) {
    let (sender, mut frames) = mpsc::channel(1);
    let frames = stream::poll_fn(move |context| frames.poll_recv(context).map(|it| it.map(Ok)));
    (sender, StreamBody::new(frames).boxed())
}

/// One HTTP/2 connection, for any number of gRPC calls.
pub struct GrpcClient(http2::SendRequest<BoxBody<Bytes, Infallible>>);

/// A call whose response is never read. Dropping it cancels the call.
pub struct StalledCall {
    _response: Incoming,
}

impl GrpcClient {
    pub fn connect(address: SocketAddr) -> Self {
        block_on(async {
            let stream = tokio::net::TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let (client, connection) = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(65_535)
                .handshake(TokioIo::new(stream))
                .await?;
            tokio::spawn(connection);
            Ok(Self(client))
        })
        .unwrap()
    }

    pub fn echo(&mut self, host: &str) -> GrpcStream {
        let (sender, body) = body_channel();
        GrpcStream { sender, incoming: self.call(host, &[], body) }
    }

    /// Has the backend send messages without end.
    pub fn download(&mut self, host: &str, message_bytes: usize) -> StalledCall {
        let headers = [("x-flood", &*message_bytes.to_string())];
        StalledCall { _response: self.call(host, &headers, BoxBody::default()) }
    }

    /// Makes a call whose request ends with its headers, and asserts that it succeeds.
    pub fn call_with_no_message(&mut self, host: &str) {
        assert_ends_well(self.call(host, &[], BoxBody::default()));
    }

    /// Sends messages without end, which the backend does not read.
    pub fn upload(&mut self, host: &str, flood: &Flood, message_bytes: usize) -> StalledCall {
        StalledCall { _response: self.call(host, &[("x-unread", "1")], flood.body(message_bytes)) }
    }

    fn call(
        &mut self,
        host: &str,
        headers: &[(&str, &str)],
        body: BoxBody<Bytes, Infallible>,
    ) -> Incoming {
        let mut request = hyper::Request::post(format!("http://{host}/test.Echo/Stream"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = block_on(async { Ok(self.0.send_request(request.body(body)?).await?) });
        let response = response.expect("the gRPC call got no response");
        assert!(response.headers().contains_key("x-backend"), "{response:?}");
        response.into_body()
    }
}

/// A bidirectional gRPC call.
pub struct GrpcStream {
    sender: Sender<Frame<Bytes>>,
    incoming: Incoming,
}

impl GrpcStream {
    pub fn open(address: SocketAddr, host: &str) -> Self {
        GrpcClient::connect(address).echo(host)
    }

    pub fn assert_echoes(&mut self, text: &str) {
        let message = grpc_message(text.as_bytes());
        let echo = block_on(async {
            self.sender.send(Frame::data(message.clone())).await?;
            let mut echo = Vec::<u8>::new();
            while echo.len() < message.len() {
                let frame = self.incoming.frame().await.context("it ended")??;
                echo.extend(frame.data_ref().with_context(|| format!("{frame:?}"))?);
            }
            Ok(echo)
        });
        assert_eq!(echo.expect("the gRPC stream was cut"), message);
    }

    /// Ends the call, and asserts that the trailers report success.
    pub fn finish(self) {
        drop(self.sender);
        assert_ends_well(self.incoming);
    }
}

fn assert_ends_well(response: Incoming) {
    let rest = block_on(async { Ok(response.collect().await?) }).unwrap();
    assert_eq!(rest.trailers().expect("no trailers")["grpc-status"], "0");
}
