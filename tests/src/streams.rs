//! Clients of the backends' long-lived streams.

use std::net::{SocketAddr, TcpStream};

use anyhow::Context;
use bytes::Bytes;
use http_body_util::channel::Sender;
use http_body_util::{BodyExt, Channel};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::wait::{PATIENCE, block_on};

pub struct WebSocket(tungstenite::WebSocket<TcpStream>);

impl WebSocket {
    pub fn open(address: SocketAddr, host: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(tungstenite::client(format!("ws://{host}/"), stream).unwrap().0)
    }

    pub fn assert_echoes(&mut self, text: &str) {
        self.0.send(text.into()).expect("the WebSocket was cut");
        assert_eq!(self.0.read().expect("the WebSocket was cut"), text.into());
    }
}

/// A bidirectional gRPC call.
pub struct GrpcStream {
    sender: Sender<Bytes>,
    incoming: Incoming,
}

impl GrpcStream {
    pub fn open(address: SocketAddr, host: &str) -> Self {
        block_on(async {
            let stream = tokio::net::TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let (mut client, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let (sender, body) = Channel::<Bytes>::new(1);
            let request = hyper::Request::post(format!("http://{host}/test.Echo/Stream"))
                .header("content-type", "application/grpc")
                .header("te", "trailers")
                .body(body)?;
            let response = client.send_request(request).await?;
            anyhow::ensure!(response.headers().contains_key("x-backend"), "{response:?}");
            Ok(Self { sender, incoming: response.into_body() })
        })
        .unwrap()
    }

    pub fn assert_echoes(&mut self, text: &str) {
        let length = u32::try_from(text.len()).unwrap().to_be_bytes();
        let message = [&[0], &length[..], text.as_bytes()].concat();
        let echo = block_on(async {
            self.sender.send_data(message.clone().into()).await?;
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
        let rest = block_on(async { Ok(self.incoming.collect().await?) }).unwrap();
        assert_eq!(rest.trailers().expect("no trailers")["grpc-status"], "0");
    }
}
