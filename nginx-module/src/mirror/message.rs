//! Writes a copy's HTTP/1 request, and reads the status of its response.

use serin_routemap::host::{Place, Plan};

/// The status of a response is within this many bytes, as in `HTTP/1.1 200`.
pub(super) const STATUS_BYTES: usize = 12;

/// Returns a request's first line and headers, each with its line break.
pub(super) fn head_of(request: &[u8]) -> Option<&[u8]> {
    Some(&request[..request.windows(4).position(|end| end == b"\r\n\r\n")? + 2])
}

pub(super) fn of_copy(head: &[u8], plan: &Plan, body: Option<&[u8]>) -> Vec<u8> {
    let length = body.map(|body| body.len().to_string());
    let host = plan.instances.first().filter(|_| plan.rewrite_host).map(|it| it.host.as_bytes());
    let edits = [("connection", &b"close"[..]), ("transfer-encoding", b"")].into_iter();
    let edits = edits
        .chain(length.as_ref().map(|length| ("content-length", length.as_bytes())))
        .chain(host.map(|host| ("host", host)))
        .chain(plan.extras.edits(Place::Request));
    let is_kept = |line: &&[u8]| {
        let own = line.split(|&byte| byte == b':').next().unwrap_or_default();
        edits.clone().all(|(name, _)| !own.eq_ignore_ascii_case(name.as_bytes()))
    };
    let mut parts = Vec::from_iter(head.split_inclusive(|&byte| byte == b'\n').filter(is_kept));
    for (name, value) in edits.filter(|(_, value)| !value.is_empty()) {
        parts.extend([name.as_bytes(), b": ", value, b"\r\n"]);
    }
    parts.extend([b"\r\n", body.unwrap_or_default()]);
    parts.concat()
}

pub(super) fn status_of(response: &[u8]) -> Option<u16> {
    str::from_utf8(response.strip_prefix(b"HTTP/1.")?.get(2..5)?).ok()?.parse().ok()
}
