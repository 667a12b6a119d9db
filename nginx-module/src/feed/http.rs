//! Implements the part of HTTP/1.1 that the feed needs. The sidecar always sends a length.

use serin_host::{CallResponse, HeaderList, Headers, HttpCall};

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum ResponseError {
    #[error(
        "the sidecar's map of {0} bytes is over the limit of {MAX_BODY_BYTES} bytes; \
         give the sidecar fewer apps with --apps"
    )]
    TooLarge(usize),
    #[error(
        "the feed's answer is not HTTP ({0}); is serin_feed the sidecar's --feed, without TLS?"
    )]
    NotHttp(httparse::Error),
    #[error("the headers of the feed's answer are over the limit of {MAX_HEAD_BYTES} bytes")]
    LongHead,
    #[error("the feed's answer {0} has no Content-Length; is serin_feed the sidecar's --feed?")]
    NoLength(u16),
}

pub(super) fn request(call: &HttpCall) -> Vec<u8> {
    let pseudo = |name: &str| call.headers.get(name.as_bytes()).unwrap_or_default();
    let mut bytes =
        [pseudo(":method"), b" ", pseudo(":path"), b" HTTP/1.1\r\nhost: ", pseudo(":authority")]
            .concat();
    for (name, value) in call.headers.0.iter().filter(|(name, _)| !name.starts_with(b":")) {
        bytes.extend([b"\r\n", &name[..], b": ", value].concat());
    }
    bytes.extend(format!("\r\ncontent-length: {}\r\n\r\n", call.body.len()).bytes());
    bytes.extend(&call.body);
    bytes
}

/// Returns the response once `bytes` holds all of it.
pub(super) fn response(bytes: &[u8]) -> Result<Option<CallResponse>, ResponseError> {
    let mut fields = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut fields);
    let httparse::Status::Complete(head_bytes) =
        head.parse(bytes).map_err(ResponseError::NotHttp)?
    else {
        return if bytes.len() < MAX_HEAD_BYTES { Ok(None) } else { Err(ResponseError::LongHead) };
    };
    let status = head.code.ok_or(ResponseError::NotHttp(httparse::Error::Status))?;
    let mut headers = HeaderList::default();
    headers.add(b":status", status.to_string().as_bytes());
    for field in head.headers.iter() {
        headers.add(field.name.to_ascii_lowercase().as_bytes(), field.value);
    }
    let stated =
        headers.get(b"content-length").and_then(|length| str::from_utf8(length).ok()?.parse().ok());
    let length = if status == 204 { Some(0) } else { stated };
    let length = length.ok_or(ResponseError::NoLength(status))?;
    if length > MAX_BODY_BYTES {
        return Err(ResponseError::TooLarge(length));
    }
    let body = bytes.get(head_bytes..head_bytes + length);
    Ok(body.map(|body| CallResponse {
        headers,
        body: body.to_vec(),
        trailers: HeaderList::default(),
    }))
}
