//! Reads the parts of a request that the decision needs.

use std::borrow::Cow;

use crate::path::split_target;
use crate::{KeyKind, KeySource};

/// Gives the parts of a request on demand, because each read costs the filter a host call.
pub trait Request {
    /// Returns the first header with this lower-case name, which may be `:authority`, `:path` or `:method`.
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>>;

    /// Returns the first cookie with this name in any `Cookie` header. See [`find_cookie`].
    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>>;

    /// Returns the client's IP address as text.
    fn client_ip(&self) -> Option<Cow<'_, [u8]>>;

    /// Gives `visit` every header with this lower-case name. By default it gets only the first.
    fn each_header(&self, name: &str, visit: &mut dyn FnMut(&[u8])) {
        self.header(name).inspect(|value| visit(value));
    }

    /// Returns what the proxy's own configuration says of the request.
    fn proxy_choice(&self) -> ProxyChoice<'_> {
        ProxyChoice::default()
    }
}

/// Holds what nginx's `serin_key` and `serin_version` give. An empty part says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ProxyChoice<'a> {
    /// This replaces the grouping key.
    pub key: &'a [u8],
    /// The request goes to the version with this id, if that is up.
    pub version: &'a [u8],
}

impl KeySource {
    /// Returns the request's grouping key, which is empty if the request has none.
    pub fn read<'r>(&self, request: &'r impl Request) -> Cow<'r, [u8]> {
        let key = match self.kind() {
            KeyKind::Header => request.header(&self.name),
            KeyKind::Cookie => request.cookie(&self.name),
            KeyKind::ClientIp => request.client_ip(),
            KeyKind::Query => request.header(":path").and_then(|target| match target {
                Cow::Borrowed(target) => find_parameter(target, &self.name).map(Cow::from),
                Cow::Owned(target) => {
                    find_parameter(&target, &self.name).map(|v| v.to_vec().into())
                }
            }),
        };
        key.unwrap_or_default()
    }
}

/// Finds a cookie in one `Cookie` header as nginx does: its name ignores case and may follow
/// `;` or `,`, and its value runs to the next `;`, undecoded.
pub fn find_cookie<'h>(header: &'h [u8], name: &str) -> Option<&'h [u8]> {
    let mut rest = header;
    loop {
        let value = strip_name(rest.trim_ascii_start(), name)
            .and_then(|after| after.trim_ascii_start().strip_prefix(b"="));
        if let Some(value) = value {
            return value.trim_ascii_start().split(|&byte| byte == b';').next();
        }
        rest = &rest[rest.iter().position(|byte| matches!(byte, b';' | b','))? + 1..];
    }
}

/// Finds a query parameter as nginx's `$arg_name` does: the name ignores case and the value is not
/// decoded.
pub(crate) fn find_parameter<'t>(target: &'t [u8], name: &str) -> Option<&'t [u8]> {
    let query = split_target(target).1.strip_prefix(b"?")?;
    query.split(|&byte| byte == b'&').find_map(|pair| strip_name(pair, name)?.strip_prefix(b"="))
}

fn strip_name<'t>(text: &'t [u8], name: &str) -> Option<&'t [u8]> {
    let (start, rest) = text.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name.as_bytes()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cookies_are_read_as_nginx_reads_them() {
        for (header, value) in [
            ("pid=1", Some("1")),
            ("a=b; PID=1; pid=2", Some("1")),
            ("a=b,pid=1,c=d", Some("1,c=d")),
            ("pid = %41\"x\" ;", Some("%41\"x\" ")),
            ("pid=; pid=2", Some("")),
            ("xpid=1; pidx=2; a=pid=3; pid", None),
            ("", None),
        ] {
            assert_eq!(find_cookie(header.as_bytes(), "pid"), value.map(str::as_bytes), "{header}");
        }
    }

    #[test]
    fn a_parameter_needs_its_whole_name() {
        assert_eq!(find_parameter(b"/u=0?xu=1&u&U=%32&u=3", "u"), Some(&b"%32"[..]));
        assert_eq!(find_parameter(b"/u=0", "u"), None);
    }
}
