//! Sends Envoy's copies for mirrors, as calls of the root context.
//!
//! Envoy's own mirroring would give the filter no count, and lets a slow mirror hold up an upload.

use std::collections::BTreeMap;

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};
use serin_routemap::feed::CopyOutcome;
use serin_routemap::host::{Place, Plan};
use serin_routemap::{MAX_COPY_BYTES, MAX_COPY_TIME};

use crate::copy::RequestCopy;
use crate::pairs::pairs;
use crate::ticks::STAY_FINE_FOR;
use crate::worker::Decided;
use crate::{Ticks, raw};

/// These describe the client's connection, and not the copy's.
const LEFT_OUT: [&[u8]; 4] = [b"connection", b"transfer-encoding", b"expect", b"upgrade"];

/// Holds a request that is to be copied.
pub(super) struct Original {
    /// This is in the form that [`pairs`] reads.
    headers: Vec<u8>,
    target: Option<Vec<u8>>,
    body: Vec<u8>,
    copies: Vec<RequestCopy>,
}

#[derive(Default)]
pub(crate) struct Copies {
    queued: Vec<Original>,
    by_token: BTreeMap<u32, RequestCopy>,
    needed_until: Ticks,
}

impl Original {
    /// Reads the effective request, and takes its copies.
    pub(super) fn read(decided: &mut Decided) -> Box<Self> {
        Box::new(Self {
            headers: raw::header_map(MapType::HttpRequestHeaders).unwrap_or_default(),
            target: decided.target.clone(),
            body: Vec::new(),
            copies: std::mem::take(&mut decided.copies),
        })
    }

    /// Adds the latest `size` bytes of the body. Returns `None` if the body is then too large.
    pub(super) fn with_body(mut self: Box<Self>, size: usize) -> Option<Box<Self>> {
        if self.body.len() + size > MAX_COPY_BYTES {
            return None;
        }
        if size > 0 {
            self.body.extend(hostcalls::get_buffer(BufferType::HttpRequestBody, 0, size).ok()??);
        }
        Some(self)
    }

    fn send(&self, copy: &RequestCopy) -> Option<u32> {
        let plan = Plan::decode(&copy.plan)?;
        let host =
            plan.instances.first().filter(|_| plan.rewrite_host).map(|it| it.host.as_bytes());
        let lines = [(":path", self.target.as_deref()), (":authority", host)];
        let lines = lines.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let edits = lines.chain(plan.extras.edits(Place::Request));
        let edits = edits.map(|(name, value)| (name.as_bytes(), value));
        let kept = pairs(&self.headers).filter(|(name, _)| {
            !LEFT_OUT.contains(name) && edits.clone().all(|(edited, _)| edited != *name)
        });
        let all = kept.chain(edits.clone().filter(|(_, value)| !value.is_empty()));
        let all = Vec::from_iter(all.map(|pair| <[_; 2]>::from(pair).map(String::from_utf8_lossy)));
        let headers = all.iter().map(|[name, value]| (&**name, &**value)).collect();
        let cluster = &copy.version.borrow().cluster;
        hostcalls::dispatch_http_call(cluster, headers, Some(&self.body), vec![], MAX_COPY_TIME)
            .ok()
    }
}

impl Copies {
    /// A request's own context cannot make the call, since it may be gone before the answer comes.
    pub(super) fn queue(&mut self, original: Original, now: Ticks) {
        self.queued.push(original);
        self.needed_until = now + STAY_FINE_FOR;
    }

    pub(super) fn were_needed_lately(&self, now: Ticks) -> bool {
        now < self.needed_until
    }

    /// Call this in the root context.
    pub(super) fn send(&mut self) {
        for mut original in self.queued.drain(..) {
            for mut copy in std::mem::take(&mut original.copies) {
                copy.outcome = CopyOutcome::Failed;
                self.by_token.extend(original.send(&copy).map(|token| (token, copy)));
            }
        }
    }

    /// Takes the answer to a call, and returns whether that call was a copy.
    pub(crate) fn answered(&mut self, token: u32, status: u16) -> bool {
        let copy = self.by_token.remove(&token);
        copy.map(|mut copy| copy.outcome = CopyOutcome::of_status(status)).is_some()
    }
}
