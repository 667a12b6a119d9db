//! The status page's files.

use hyper::StatusCode;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};

use crate::net::{Response, respond};

/// The policy forbids inline and external scripts, so text injected into the markup cannot run.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

pub(super) fn file(path: &str) -> Option<Response> {
    let (content_type, body) = match path {
        "/" => ("text/html; charset=utf-8", include_str!("index.html")),
        "/page.css" => ("text/css; charset=utf-8", include_str!("page.css")),
        "/page.js" => (SCRIPT, include_str!("page.js")),
        "/dom.js" => (SCRIPT, include_str!("dom.js")),
        "/overview.js" => (SCRIPT, include_str!("overview.js")),
        "/app.js" => (SCRIPT, include_str!("app.js")),
        "/explain.js" => (SCRIPT, include_str!("explain.js")),
        _ => return None,
    };
    let mut response = respond(StatusCode::OK, content_type, body);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Some(response)
}
