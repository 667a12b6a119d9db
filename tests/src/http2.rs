//! One exchange over plaintext HTTP/2, with trailers in both directions.

use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::wait::block_on;
use crate::{Reply, Request};

impl Request {
    /// Returns the reply and its trailers.
    #[track_caller]
    pub fn over_http2(self, address: SocketAddr, trailers: &[(&str, &str)]) -> (Reply, HeaderMap) {
        block_on(async {
            let (mut head, body): (_, Full<Bytes>) = self.0.into_parts();
            let host = head.headers.remove("host").unwrap();
            head.uri = format!("http://{}{}", host.to_str()?, head.uri).parse()?;
            let trailers: HeaderMap = (trailers.iter())
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            let trailers = (!trailers.is_empty()).then_some(Ok(trailers));
            let body = body.with_trailers(std::future::ready(trailers));

            let stream = TokioIo::new(TcpStream::connect(address).await?);
            let (mut client, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            let response = client.send_request(hyper::Request::from_parts(head, body)).await?;
            let (head, body) = response.into_parts();
            let body = body.collect().await?;
            let trailers = body.trailers().cloned().unwrap_or_default();
            let (status, headers) = (head.status.as_u16(), head.headers);
            Ok((Reply { status, headers, body: body.to_bytes() }, trailers))
        })
        .unwrap()
    }
}
