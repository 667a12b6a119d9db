//! A request as the filter sees it. It offers what serin's own filter uses, and no bodies.

use std::borrow::Cow;
use std::ptr::NonNull;

use ngx::ffi::ngx_list_t;
use serin_host::{Direction, Headers, Stream};
use serin_routemap::host::property;

use crate::decision::Decision;
use crate::nginx::{Text, fields};

pub(crate) struct View {
    decision: NonNull<Decision>,
    /// The map that the filter has last asked for.
    map: Map,
    /// The value of `:path` or `:status`, whichever that map has. nginx holds neither as text.
    first_line: Text,
    authority: Text,
}

#[derive(Clone, Copy, PartialEq)]
enum Map {
    Request,
    Response,
    Trailers,
}

impl View {
    /// # Safety
    /// The decision must outlive the view.
    pub(crate) unsafe fn new(decision: NonNull<Decision>) -> Self {
        // SAFETY: the caller's promise.
        let authority = unsafe { decision.as_ref() }.request.authority();
        Self { decision, map: Map::Trailers, first_line: Text::default(), authority }
    }

    pub(crate) fn decision(&self) -> &Decision {
        // SAFETY: promised to `new`.
        unsafe { self.decision.as_ref() }
    }

    fn show(&mut self, map: Map) -> Option<&mut dyn Headers> {
        if std::mem::replace(&mut self.map, map) != map {
            let decision = self.decision();
            self.first_line = match (map, decision.request.target()) {
                (Map::Request, Cow::Borrowed(_)) => decision.request.unparsed_uri(),
                (Map::Request, Cow::Owned(target)) => decision.keep(&target),
                (Map::Response, _) => {
                    let status = self.status();
                    decision.keep(&[100, 10, 1].map(|place| b'0' + (status / place % 10) as u8))
                }
                (Map::Trailers, _) => Text::default(),
            };
        }
        Some(self)
    }

    /// The instance's own status, whatever `error_page` has made of it.
    fn status(&self) -> usize {
        let request = &self.decision().request;
        let upstream = match request.upstream_state().map(|state| state.status) {
            // From 1.29.0, nginx keeps 103 there when the final response has come.
            Some(103) => request.upstream().map(|upstream| upstream.headers_in.status_n),
            status => status,
        };
        upstream.filter(|&status| status != 0).unwrap_or(request.raw().headers_out.status)
    }

    fn pseudo_headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let request = &self.decision().request;
        let all: [(Map, &[u8], &[u8]); 4] = [
            (Map::Request, b":authority", self.authority.as_bytes()),
            (Map::Request, b":path", self.first_line.as_bytes()),
            (Map::Request, b":method", request.raw().method_name.as_bytes()),
            (Map::Response, b":status", self.first_line.as_bytes()),
        ];
        all.into_iter().filter(|(map, ..)| *map == self.map).map(|(_, name, value)| (name, value))
    }

    fn list(&self) -> &ngx_list_t {
        let raw = self.decision().request.raw();
        match self.map {
            Map::Request => &raw.headers_in.headers,
            Map::Response => &raw.headers_out.headers,
            Map::Trailers => &raw.headers_out.trailers,
        }
    }
}

impl Headers for View {
    fn get(&self, name: &[u8]) -> Option<&[u8]> {
        let is_it = |(known, _): &(&[u8], &[u8])| known.eq_ignore_ascii_case(name);
        let found = if name.starts_with(b":") {
            self.pseudo_headers().find(is_it)
        } else {
            fields(self.list()).find(is_it)
        };
        found.map(|(_, value)| value)
    }

    fn for_each(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        self.pseudo_headers().for_each(|(name, value)| visit(name, value));
        let mut buffer = [0; 128];
        // nginx can be told to pass odd names, and the SDK traps on one that is not UTF-8.
        for (name, value) in fields(self.list()).filter(|(name, _)| name.is_ascii()) {
            let Some(lower) = buffer.get_mut(..name.len()) else {
                visit(&name.to_ascii_lowercase(), value);
                continue;
            };
            lower.copy_from_slice(name);
            lower.make_ascii_lowercase();
            visit(lower, value);
        }
    }

    fn count(&self) -> usize {
        self.pseudo_headers().count()
            + fields(self.list()).filter(|(name, _)| name.is_ascii()).count()
    }

    /// Only the path can be changed; other headers are the business of nginx's configuration.
    fn add(&mut self, name: &[u8], value: &[u8]) {
        if self.map == Map::Request && name == b":path" {
            self.first_line = self.decision().keep(value);
            self.decision().target.set(Some(self.first_line));
        }
    }

    fn remove(&mut self, _: &[u8]) {}
}

impl Stream for View {
    fn headers(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        self.show(if direction == Direction::Request { Map::Request } else { Map::Response })
    }

    fn trailers(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        if direction == Direction::Response { self.show(Map::Trailers) } else { None }
    }

    fn body(&mut self, _: Direction) -> Option<&mut Vec<u8>> {
        None
    }

    fn property(&self, path: &[u8]) -> Option<Cow<'_, [u8]>> {
        let decision = self.decision();
        let number = |number: u64| Some(number.to_le_bytes().to_vec().into());
        match path {
            // Even an empty value would cost a call to the guest's allocator.
            property::ROUTE_APP => {
                Some(decision.route_app.as_bytes().into()).filter(|app: &Cow<_>| !app.is_empty())
            }
            property::SOURCE_ADDRESS => {
                let ip = decision.request.client();
                Some(
                    if ip.contains(&b':') {
                        [b"[", ip, b"]:0"].concat()
                    } else {
                        [ip, b":0"].concat()
                    }
                    .into(),
                )
            }
            property::ONLY_LOGGED => (!decision.is_binding()).then_some(b"true".into()),
            property::UPSTREAM_ATTEMPTS => number(decision.attempts() as u64),
            property::RESPONSE_FLAGS => {
                let unsent = decision
                    .request
                    .upstream_state()
                    .is_some_and(|state| state.bytes_sent == 0 && state.bytes_received == 0);
                number(if unsent { property::CONNECT_FAILURE_FLAG } else { 0 })
            }
            _ => None,
        }
    }

    fn set_property(&mut self, path: &[u8], value: &[u8]) {
        self.decision().set_property(path, value);
    }
}
