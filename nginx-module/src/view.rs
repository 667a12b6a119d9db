//! Shows a request to the filter. It offers only what serin's own filter uses, so there are no
//! bodies.

use std::borrow::Cow;
use std::ptr::NonNull;

use ngx::ffi::ngx_list_t;
use serin_host::{Direction, Headers, Stream};
use serin_routemap::host::property;

use crate::decision::Decision;
use crate::nginx::{Text, fields};

/// nginx keeps these out of the response's header list, so they are read as the instance sent them.
const KEPT_APART: [&[u8]; 2] = [b"content-length", b"content-type"];

pub(crate) struct RequestView {
    decision: NonNull<Decision>,
    /// The filter asked for this header map last.
    map: MapKind,
    /// This is the value of `:path` or `:status`, whichever that map has. nginx stores neither as
    /// text.
    first_line: Text,
    authority: Text,
}

#[derive(Clone, Copy, PartialEq)]
enum MapKind {
    Request,
    Response,
    Trailers,
}

impl RequestView {
    /// # Safety
    /// The decision must outlive the view.
    pub(crate) unsafe fn new(decision: NonNull<Decision>) -> Self {
        // SAFETY: the caller promises that the decision is alive.
        let authority = unsafe { decision.as_ref() }.request.authority();
        Self { decision, map: MapKind::Trailers, first_line: Text::default(), authority }
    }

    pub(crate) fn decision(&self) -> &Decision {
        // SAFETY: the caller of `new` promised that the decision outlives the view.
        unsafe { self.decision.as_ref() }
    }

    fn show(&mut self, map: MapKind) -> Option<&mut dyn Headers> {
        if std::mem::replace(&mut self.map, map) != map {
            let decision = self.decision();
            self.first_line = match (map, decision.request.target()) {
                (MapKind::Request, Cow::Borrowed(_)) => decision.request.unparsed_uri(),
                (MapKind::Request, Cow::Owned(target)) => decision.copy_to_pool(&target),
                (MapKind::Response, _) => {
                    let status = decision.request.upstream_status();
                    decision
                        .copy_to_pool(&[100, 10, 1].map(|place| b'0' + (status / place % 10) as u8))
                }
                (MapKind::Trailers, _) => Text::default(),
            };
        }
        Some(self)
    }

    fn pseudo_headers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let request = &self.decision().request;
        let all: [(MapKind, &[u8], &[u8]); 5] = [
            (MapKind::Request, b":authority", self.authority.as_bytes()),
            (MapKind::Request, b":path", self.first_line.as_bytes()),
            (MapKind::Request, b":method", request.raw().method_name.as_bytes()),
            (MapKind::Request, b":scheme", if request.is_over_tls() { b"https" } else { b"http" }),
            (MapKind::Response, b":status", self.first_line.as_bytes()),
        ];
        all.into_iter().filter(|(map, ..)| *map == self.map).map(|(_, name, value)| (name, value))
    }

    fn list(&self) -> &ngx_list_t {
        let raw = self.decision().request.raw();
        match self.map {
            MapKind::Request => &raw.headers_in.headers,
            MapKind::Response => &raw.headers_out.headers,
            MapKind::Trailers => &raw.headers_out.trailers,
        }
    }
}

impl Headers for RequestView {
    fn get(&self, name: &[u8]) -> Option<&[u8]> {
        let is_it = |(known, _): &(&[u8], &[u8])| known.eq_ignore_ascii_case(name);
        let found = if name.starts_with(b":") {
            self.pseudo_headers().find(is_it)
        } else if self.map == MapKind::Response && KEPT_APART.contains(&name) {
            fields(&self.decision().request.upstream()?.headers_in.headers).find(is_it)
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

    /// The filter changes only the path in this way. Its plan has the edits of other headers.
    fn add(&mut self, name: &[u8], value: &[u8]) {
        if self.map == MapKind::Request && name == b":path" {
            self.first_line = self.decision().copy_to_pool(value);
            self.decision().target.set(Some(self.first_line));
        }
    }

    fn remove(&mut self, _: &[u8]) {}
}

impl Stream for RequestView {
    fn headers(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        self.show(if direction == Direction::Request {
            MapKind::Request
        } else {
            MapKind::Response
        })
    }

    fn trailers(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        if direction == Direction::Response { self.show(MapKind::Trailers) } else { None }
    }

    fn body(&mut self, _: Direction) -> Option<&mut Vec<u8>> {
        None
    }

    fn property(&self, path: &[u8]) -> Option<Cow<'_, [u8]>> {
        let decision = self.decision();
        let number = |number: u64| Some(number.to_le_bytes().to_vec().into());
        let chosen = |at: usize| {
            Some(decision.choice.get()[at].as_bytes().to_vec())
                .filter(|it| !it.is_empty())
                .map(Cow::from)
        };
        match path {
            // Even an empty value would cost a call to the guest's allocator.
            property::ROUTE_APP => {
                Some(decision.route_app.as_bytes().into()).filter(|app: &Cow<_>| !app.is_empty())
            }
            property::ROUTE_KEY => chosen(0),
            property::ROUTE_VERSION => chosen(1),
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
            property::ONLY_LOGGED => (!decision.is_followed()).then_some(b"true".into()),
            property::UPSTREAM_ATTEMPTS => number(decision.attempts() as u64),
            property::RESPONSE_FLAGS => number(decision.flags()),
            _ => None,
        }
    }

    fn set_property(&mut self, path: &[u8], value: &[u8]) {
        self.decision().set_property(path, value);
    }
}
