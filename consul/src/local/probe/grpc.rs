//! Runs a check by gRPC's standard health protocol.

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;

use super::dial::Dialer;
use super::{Driver, Failure};
use crate::local::Tls;

const MAX_REPLY_BYTES: usize = 4096;
const STATUSES: [&str; 4] = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];
const SERVING: u32 = 1;

/// A message starts with a byte that says whether it is compressed, and four for its length.
const PREFIX_BYTES: usize = 5;

#[derive(Message)]
struct Question {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct Reply {
    #[prost(uint32, tag = "1")]
    status: u32,
}

/// An empty `service` asks about the whole server.
pub(super) async fn ask(
    address: &str,
    service: &str,
    tls: Option<&Tls>,
    dialer: &Dialer,
) -> Result<(), Failure> {
    let stream = dialer.connect(address, tls, &[b"h2"]).await?;
    let (mut sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    let _connection = Driver(tokio::spawn(connection));

    let question = Question { service: service.to_owned() }.encode_to_vec();
    let body = [&[0], &u32::try_from(question.len())?.to_be_bytes()[..], &question].concat();
    let scheme = if tls.is_some() { "https" } else { "http" };
    let request = Request::post(format!("{scheme}://{address}/grpc.health.v1.Health/Check"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(Full::<Bytes>::from(body))?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;

    let ending = body.trailers().unwrap_or(&head.headers);
    let text = |name| ending.get(name).and_then(|value| value.to_str().ok()).unwrap_or("none");
    if text("grpc-status") != "0" {
        let (status, message) = (text("grpc-status"), text("grpc-message"));
        return Err(
            format!("the call ended with status {status}, and the message {message}").into()
        );
    }
    match Reply::decode(body.to_bytes().get(PREFIX_BYTES..).ok_or("the reply is empty")?)?.status {
        SERVING => Ok(()),
        other => {
            Err(format!("serving status: {}", STATUSES.get(other as usize).unwrap_or(&"UNKNOWN"))
                .into())
        }
    }
}
