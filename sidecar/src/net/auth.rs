//! Decides which requests a listener answers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Request, StatusCode};
use tokio_rustls::TlsAcceptor;

use super::{Reloading, Response, Tokens, text};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Role {
    #[default]
    Feed,
    Admin,
}

impl Role {
    /// Returns the listener's name as its flags spell it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Feed => "feed",
            Self::Admin => "admin",
        }
    }

    pub(crate) fn token_variable(self) -> &'static str {
        match self {
            Self::Feed => "SERIN_FEED_TOKEN",
            Self::Admin => "SERIN_ADMIN_TOKEN",
        }
    }
}

#[derive(Default)]
pub(crate) struct ListenerAuth {
    pub(crate) role: Role,
    pub(crate) tokens: Option<Reloading<Tokens>>,
    pub(crate) tls: Option<TlsAcceptor>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Admitted {
    /// The request is a health probe with no valid token, which anyone may make.
    Unverified,
    Known,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("a page from another origin may not use this server")]
    ForeignPage,
    #[error("ask by IP address or as localhost; other names need a server that has a token")]
    ForeignName,
    #[error("no token was given")]
    NoToken,
    #[error("the token is wrong")]
    WrongToken,
    #[error("the status page's token is wrong")]
    WrongTokenOfPage,
}

impl ListenerAuth {
    pub(super) fn check<B>(&self, request: &Request<B>) -> Result<Admitted, Refusal> {
        // This applies even with a token, since a browser adds saved credentials for any page.
        if from_foreign_page(request, self.tls.is_some()) {
            return Err(Refusal::ForeignPage);
        }
        let Some(tokens) = &self.tokens else {
            // DNS rebinding can give a page the same origin, so accept only an IP or localhost.
            let by_address = request.headers().get(HOST).is_none_or(is_address);
            return if by_address { Ok(Admitted::Known) } else { Err(Refusal::ForeignName) };
        };
        let is_probe = self.role == Role::Admin
            && matches!(*request.method(), Method::GET | Method::HEAD)
            && matches!(request.uri().path(), "/healthz" | "/readyz");
        match offered_token(request.headers()) {
            Some(token) if tokens.get().include(&token) => Ok(Admitted::Known),
            _ if is_probe => Ok(Admitted::Unverified),
            Some(_) if request.headers().contains_key("x-serin-page") => {
                Err(Refusal::WrongTokenOfPage)
            }
            Some(_) => Err(Refusal::WrongToken),
            None => Err(Refusal::NoToken),
        }
    }

    pub(super) fn accepts_token(&self, headers: &HeaderMap) -> bool {
        let includes = |tokens: &Reloading<Tokens>| {
            offered_token(headers).is_some_and(|token| tokens.get().include(&token))
        };
        self.tokens.as_ref().is_none_or(includes)
    }

    pub(super) fn refuse(&self, refusal: Refusal) -> Response {
        if matches!(refusal, Refusal::ForeignPage | Refusal::ForeignName) {
            return text(StatusCode::FORBIDDEN, &refusal.to_string());
        }
        let name = self.role.name();
        let line = format!("{refusal}; send the {name} token as \"Authorization: Bearer TOKEN\"");
        let mut response = text(StatusCode::UNAUTHORIZED, &line);
        let challenge = match self.role {
            Role::Feed => r#"Bearer realm="serin feed""#,
            // A browser would hold the page's request while it asks, and the page would time out.
            Role::Admin if matches!(refusal, Refusal::WrongTokenOfPage) => {
                r#"Bearer realm="serin admin""#
            }
            // This makes a browser ask for a password.
            Role::Admin => r#"Basic realm="serin admin""#,
        };
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
        response
    }
}

/// Returns the bearer token, or the Basic password with any user name.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
            Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.trim_ascii().into())
        }
        _ => None,
    }
}

fn is_address(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || serin_util::host_port::parse_ip(name).is_some()
    })
}

fn from_foreign_page<B>(request: &Request<B>, over_tls: bool) -> bool {
    let header = |name: &str| request.headers().get(name).map(HeaderValue::as_bytes);
    let is_ours = |origin: &[u8]| {
        // A plaintext server may be behind a proxy that terminates TLS.
        let plaintext = origin.strip_prefix(b"http://").filter(|_| !over_tls);
        let host = origin.strip_prefix(b"https://").or(plaintext);
        host.is_some() && host == header(HOST.as_str())
    };
    // Images, scripts and frames are fetched with no `Origin`.
    let from_elsewhere = matches!(header("sec-fetch-site"), Some(b"cross-site" | b"same-site"));
    let follows_link =
        request.method() == Method::GET && matches!(header("sec-fetch-dest"), Some(b"document"));
    !header(ORIGIN.as_str()).is_none_or(is_ours) || (from_elsewhere && !follows_link)
}

#[cfg(test)]
mod tests {
    use super::Admitted::*;
    use super::Refusal::*;
    use super::*;

    /// `request` is a method, a path, a host and any headers, separated by `|`.
    fn check(auth: &ListenerAuth, request: &str) -> Result<Admitted, Refusal> {
        let parts: Vec<_> = request.split('|').collect();
        let mut request = Request::builder().method(parts[0]).uri(parts[1]).header(HOST, parts[2]);
        for (name, value) in parts[3..].iter().map(|header| header.split_once(": ").unwrap()) {
            request = request.header(name, value);
        }
        auth.check(&request.body(()).unwrap())
    }

    #[test]
    fn with_no_token_only_our_own_pages_and_plain_clients_are_answered() {
        for (request, outcome) in [
            ("GET|/|127.0.0.1:7461", Ok(Known)),
            ("POST|/|[::1]:7461|origin: http://[::1]:7461", Ok(Known)),
            ("GET|/|LOCALHOST", Ok(Known)),
            ("GET|/|localhost|sec-fetch-site: cross-site|sec-fetch-dest: document", Ok(Known)),
            ("GET|/healthz|rebound.example:7461", Err(ForeignName)),
            ("POST|/|localhost:7461|origin: http://localhost:3000", Err(ForeignPage)),
            ("POST|/|localhost:7461|origin: null", Err(ForeignPage)),
            ("GET|/|localhost|sec-fetch-site: same-site|sec-fetch-dest: iframe", Err(ForeignPage)),
        ] {
            assert_eq!(check(&ListenerAuth::default(), request), outcome, "{request}");
        }
    }

    #[test]
    fn a_token_opens_any_name_but_no_other_origin() {
        let auth = |role| {
            let tokens = Reloading::fixed(Tokens::parse("0123456789abcdef").unwrap());
            ListenerAuth { role, tokens: Some(tokens), tls: None }
        };
        let basic =
            format!("authorization: Basic {}", BASE64_STANDARD.encode("me:0123456789abcdef"));
        for (request, outcome) in [
            ("GET|/|name|authorization: bearer  0123456789abcdef", Ok(Known)),
            (&format!("POST|/|name|origin: https://name|{basic}"), Ok(Known)),
            (&format!("POST|/|name|origin: https://other|{basic}"), Err(ForeignPage)),
            ("GET|/readyz|name", Ok(Unverified)),
            ("POST|/readyz|name", Err(NoToken)),
            ("GET|/healthz/../v1/routes|localhost", Err(NoToken)),
            ("GET|/|name|authorization: Basic !", Err(NoToken)),
            ("GET|/|name|authorization: Bearer 0123456789abcdeg", Err(WrongToken)),
        ] {
            assert_eq!(check(&auth(Role::Admin), request), outcome, "{request}");
        }
        assert_eq!(check(&auth(Role::Feed), "GET|/healthz|name"), Err(NoToken));
    }
}
