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
        "/api.js" => (SCRIPT, include_str!("api.js")),
        "/app.js" => (SCRIPT, include_str!("app.js")),
        "/apps.js" => (SCRIPT, include_str!("apps.js")),
        "/chart.js" => (SCRIPT, include_str!("chart.js")),
        "/dom.js" => (SCRIPT, include_str!("dom.js")),
        "/explain.js" => (SCRIPT, include_str!("explain.js")),
        "/format.js" => (SCRIPT, include_str!("format.js")),
        "/history.js" => (SCRIPT, include_str!("history.js")),
        "/overview.js" => (SCRIPT, include_str!("overview.js")),
        "/page.js" => (SCRIPT, include_str!("page.js")),
        "/rollouts.js" => (SCRIPT, include_str!("rollouts.js")),
        "/trouble.js" => (SCRIPT, include_str!("trouble.js")),
        _ => return None,
    };
    let mut response = respond(StatusCode::OK, content_type, body);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    Some(response)
}
