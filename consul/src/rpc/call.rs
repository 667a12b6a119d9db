//! Encodes and decodes one call. A request and a reply are each a header and a body, with no length
//! prefix.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::error::Error;
use crate::msgpack::{self, Scanner};
use crate::refusal::Refusal;
use crate::secret;

/// The fields that every request contains.
#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Caller {
    pub(super) datacenter: String,
    pub(super) token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Header {
    error: Option<String>,
}

/// A failed call, with more detail about its cause than the public [`Error`] has.
pub(super) struct CallError {
    pub(super) error: Error,
    /// This is set if the server replied with an error.
    pub(super) refusal: Option<Refusal>,
}

impl CallError {
    /// Returns whether the call may succeed on another server, or on this one after a pause.
    pub(super) fn is_retryable(&self) -> bool {
        self.refusal == Some(Refusal::ServerRateLimit)
            || matches!(
                self.error,
                Error::Disconnected(_) | Error::Timeout(_) | Error::Unavailable(_)
            )
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self { error, refusal: None }
    }
}

impl From<CallError> for Error {
    fn from(failure: CallError) -> Self {
        failure.error
    }
}

impl Caller {
    pub(super) fn request(&self, method: &str, arguments: impl Serialize) -> Vec<u8> {
        #[derive(Serialize)]
        struct Body<'c, A> {
            #[serde(flatten)]
            caller: &'c Caller,
            #[serde(flatten)]
            arguments: A,
        }
        request(method, &Body { caller: self, arguments })
    }

    /// Returns a reply's body, or the error in its header.
    pub(super) fn body(
        &self,
        mut reply: Vec<u8>,
        needs: impl FnOnce() -> String,
    ) -> Result<Vec<u8>, CallError> {
        let (text, body) = split(&reply)?;
        if text.is_empty() {
            reply.drain(..reply.len() - body.len());
            return Ok(reply);
        }
        let (refusal, message) = (Refusal::classify(&text), self.excerpt(&text));
        let error = match refusal {
            Refusal::PermissionDenied | Refusal::UnknownToken => {
                Error::Denied { message, needs: needs() }
            }
            Refusal::ServerRateLimit | Refusal::SharedRateLimit => Error::RateLimited(message),
            Refusal::UnknownDatacenter | Refusal::UnknownMethod => Error::Unexpected(message),
            Refusal::NotRegistered => Error::NotRegistered(message),
            Refusal::AclsDisabled | Refusal::Other => Error::Unavailable(message),
        };
        Err(CallError { error, refusal: Some(refusal) })
    }

    pub(super) fn excerpt(&self, text: &str) -> String {
        secret::excerpt(text, self.token.as_slice())
    }
}

pub(super) fn request(method: &str, body: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Each stream carries one call, so the sequence number can always be the same.
    msgpack::encode(&json!({"ServiceMethod": method, "Seq": 1}), &mut bytes);
    msgpack::encode(body, &mut bytes);
    bytes
}

/// Returns a reply's error text, which is empty on success, and its body.
pub(super) fn split(mut reply: &[u8]) -> Result<(String, &[u8]), Error> {
    let header: Header = msgpack::decode(&mut reply).map_err(not_rpc)?;
    Ok((header.error.unwrap_or_default(), reply))
}

pub(super) fn parse<T: DeserializeOwned>(mut body: &[u8]) -> Result<T, Error> {
    msgpack::decode(&mut body).map_err(not_rpc)
}

/// Sends a request and reads its reply, of at most `limit` bytes. Calls `progress` whenever bytes
/// arrive.
pub(super) async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: Vec<u8>,
    limit: usize,
    progress: impl Fn(),
) -> Result<Vec<u8>, Error> {
    stream.write_all(&request).await.map_err(disconnected)?;
    stream.flush().await.map_err(disconnected)?;
    drop(request);
    let (mut reply, mut scanner) = (Vec::new(), Scanner::new(2));
    while scanner.scan(&reply).map_err(not_rpc)?.is_none() {
        if stream.read_buf(&mut reply).await.map_err(disconnected)? == 0 {
            return Err(disconnected("the server closed it"));
        }
        if reply.len() > limit {
            return Err(Error::TooLarge(limit));
        }
        progress();
    }
    Ok(reply)
}

pub(super) fn disconnected(cause: impl ToString) -> Error {
    Error::Disconnected(cause.to_string())
}

/// The decoder's own message is dropped, because it quotes the data, which may be secret.
fn not_rpc(_: msgpack::Malformed) -> Error {
    Error::Unexpected("not Consul's msgpack".into())
}
