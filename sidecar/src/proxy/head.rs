//! Holds the heads of requests and responses in a form that hyper and filters can both use without
//! a copy.

use hyper::header::{HOST, HeaderName, HeaderValue};
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{HeaderMap, Method, StatusCode};
use serin_host::{HeaderList, Headers};

/// Filters see `line` as pseudo-headers, and `Host` as `:authority`.
#[derive(Clone, Default)]
pub(super) struct Head<L> {
    pub(super) line: L,
    pub(super) fields: HeaderMap,
}

pub(super) type RequestHead = Head<RequestLine>;
pub(super) type ResponseHead = Head<StatusCode>;
pub(super) type Trailers = Head<()>;

#[derive(Clone)]
pub(super) struct RequestLine {
    pub(super) method: Method,
    pub(super) target: PathAndQuery,
    pub(super) scheme: Scheme,
}

impl Default for RequestLine {
    fn default() -> Self {
        Self { method: Method::GET, target: PathAndQuery::from_static("/"), scheme: Scheme::HTTP }
    }
}

pub(super) trait Line: Default {
    const NAMES: &[&[u8]] = &[];

    fn get(&self, _name: &[u8]) -> Option<&str> {
        None
    }

    /// A value that HTTP cannot carry changes nothing.
    fn set(&mut self, _name: &[u8], _value: &[u8]) -> Option<()> {
        None
    }
}

impl Line for () {}

impl Line for RequestLine {
    const NAMES: &[&[u8]] = &[b":authority", b":path", b":method", b":scheme"];

    fn get(&self, name: &[u8]) -> Option<&str> {
        match name {
            b":path" => Some(self.target.as_str()),
            b":method" => Some(self.method.as_str()),
            b":scheme" => Some(self.scheme.as_str()),
            _ => None,
        }
    }

    fn set(&mut self, name: &[u8], value: &[u8]) -> Option<()> {
        match name {
            b":path" => self.target = value.try_into().ok()?,
            b":method" => self.method = value.try_into().ok()?,
            b":scheme" => self.scheme = value.try_into().ok()?,
            _ => return None,
        }
        Some(())
    }
}

impl Line for StatusCode {
    const NAMES: &[&[u8]] = &[b":status"];

    fn get(&self, name: &[u8]) -> Option<&str> {
        (name == b":status").then(|| self.as_str())
    }

    fn set(&mut self, name: &[u8], value: &[u8]) -> Option<()> {
        *self = Self::from_bytes(value).ok().filter(|_| name == b":status")?;
        Some(())
    }
}

fn field_name(name: &[u8]) -> Option<&str> {
    if name == b":authority" { Some("host") } else { str::from_utf8(name).ok() }
}

impl<L: Line> Headers for Head<L> {
    fn get(&self, name: &[u8]) -> Option<&[u8]> {
        let field = || self.fields.get(field_name(name)?).map(HeaderValue::as_bytes);
        self.line.get(name).map(str::as_bytes).or_else(field)
    }

    fn for_each(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        for (name, value) in L::NAMES.iter().filter_map(|name| Some((name, self.get(name)?))) {
            visit(name, value);
        }
        for (name, value) in &self.fields {
            if name != HOST || !L::NAMES.contains(&&b":authority"[..]) {
                visit(name.as_ref(), value.as_bytes());
            }
        }
    }

    fn add(&mut self, name: &[u8], value: &[u8]) {
        if self.line.set(name, value).is_none()
            && let Some(Ok(name)) = field_name(name).map(HeaderName::try_from)
            && let Ok(value) = HeaderValue::from_bytes(value)
        {
            if name == HOST {
                self.fields.remove(HOST);
            }
            let _ = self.fields.try_append(name, value);
        }
    }

    fn remove(&mut self, name: &[u8]) {
        field_name(name).map(|name| self.fields.remove(name));
    }
}

impl<L: Line> Head<L> {
    pub(super) fn from_list(list: &HeaderList) -> Self {
        let mut head = Self::default();
        list.for_each(&mut |name, value| head.add(name, value));
        head
    }

    pub(super) fn to_list(&self) -> HeaderList {
        let mut list = HeaderList::default();
        self.for_each(&mut |name, value| list.add(name, value));
        list
    }
}

impl From<HeaderMap> for Trailers {
    fn from(fields: HeaderMap) -> Self {
        Self { line: (), fields }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pseudo_headers_are_single_and_always_valid() {
        let mut head = RequestHead::default();
        for (name, value) in [
            ("host", "a"),
            (":authority", "b"),
            (":path", "/x?y"),
            (":path", "/no spaces"),
            (":other", "1"),
            ("x", "1"),
            ("x", "2"),
        ] {
            head.add(name.as_bytes(), value.as_bytes());
        }
        let pairs = head.to_list().0.into_iter().map(|(name, value)| [name, value].join(&b'='));
        assert_eq!(
            String::from_utf8(pairs.collect::<Vec<_>>().join(&b' ')).unwrap(),
            ":authority=b :path=/x?y :method=GET :scheme=http x=1 x=2"
        );
    }
}
