//! Copies a request for mirrors, as `proxy_pass` has built it.
//!
//! A subrequest, which nginx's own `mirror` uses, would hold up the client's next request until it
//! ends. So each copy gets a connection that belongs to no request.

mod message;
mod outgoing;

use std::cell::{Cell, RefCell};

use ngx::ffi::*;
use serin_host::Ticket;
use serin_routemap::MAX_COPY_BYTES;
use serin_routemap::host::direct::Event;
use serin_routemap::host::{Extras, Plan};

use crate::decision::Decision;
use crate::nginx::{ERROR, Request};
use crate::worker;
pub(crate) use outgoing::close_all;

thread_local! {
    static NEXT_BODY_FILTER: Cell<ngx_http_request_body_filter_pt> = const { Cell::new(None) };
}

/// Holds a request's copies until all of the request is known.
#[derive(Default)]
pub(crate) struct Copies(RefCell<Option<Box<Original>>>);

#[derive(Default)]
struct Original {
    copies: Vec<RequestCopy>,
    head: Option<Vec<u8>>,
    body: Vec<u8>,
    awaits_body: bool,
}

/// Dropping this tells the filter how the copy ended.
struct RequestCopy {
    ticket: Ticket,
    plan: Vec<u8>,
    ending: Event,
}

impl Copies {
    pub(crate) fn plan(&self, request: Request, ticket: Ticket, extras: Extras) {
        let copies = Vec::from_iter(extras.copies().map(|(number, plan)| RequestCopy {
            ticket: ticket.of_copy(number),
            plan: plan.to_vec(),
            ending: Event::default(),
        }));
        if !copies.is_empty() {
            let original =
                Original { copies, awaits_body: request.has_body(), ..Original::default() };
            self.0.replace(Some(Box::new(original)));
        }
    }

    /// Call this once `proxy_pass` has built its request. Only plaintext HTTP/1 is copied.
    pub(crate) fn take_head(&self, request: Request) {
        self.advance(request, |original| {
            let upstream = request.upstream().filter(|it| it.schema.as_bytes() == b"http://")?;
            // SAFETY: the chain is in the request's pool, and nothing has been sent from it yet.
            let first = unsafe { buffers(upstream.request_bufs) }.next()?;
            original.head = Some(message::head_of(in_memory(first))?.to_vec());
            Some(())
        });
    }

    /// Gives the copies up if `learn` returns `None`, and sends them once nothing is missing.
    fn advance(&self, request: Request, learn: impl FnOnce(&mut Original) -> Option<()>) {
        let Some(mut original) = self.0.take() else { return };
        if learn(&mut original).is_none() {
            return;
        }
        let Some(head) = original.head.as_ref().filter(|_| !original.awaits_body) else {
            self.0.replace(Some(original));
            return;
        };
        for copy in original.copies.drain(..) {
            let Some(plan) = Plan::decode(&copy.plan) else { continue };
            let address = plan.instances.first().map(|instance| instance.address.as_bytes());
            let address = address.and_then(|address| request.pool()?.address(address));
            let message =
                message::of_copy(head, &plan, request.has_body().then_some(&original.body));
            if let Some(address) = address {
                outgoing::send(copy, address, message);
            }
        }
    }
}

impl Drop for RequestCopy {
    fn drop(&mut self) {
        worker::with_vm(|vm| vm.note(self.ticket, self.ending));
    }
}

/// Call this for each configuration.
pub(crate) fn register() {
    // SAFETY: this is how a filter joins the chain, which each configuration builds anew.
    let next = unsafe { (&raw mut ngx_http_top_request_body_filter).replace(Some(on_body)) };
    NEXT_BODY_FILTER.set(next);
}

unsafe extern "C" fn on_body(raw: *mut ngx_http_request_t, chain: *mut ngx_chain_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let request = unsafe { Request::new(raw) };
    if let Some(decision) = Decision::current(request) {
        decision.copies.advance(request, |original| {
            // SAFETY: nginx passes a valid chain, or null.
            for buffer in unsafe { buffers(chain) } {
                let bytes = in_memory(buffer);
                (original.body.len() + bytes.len() <= MAX_COPY_BYTES).then_some(())?;
                original.body.extend_from_slice(bytes);
                original.awaits_body &= buffer.last_buf() == 0;
            }
            Some(())
        });
    }
    // SAFETY: the next filter takes the arguments as this one got them.
    NEXT_BODY_FILTER.get().map_or(ERROR, |next| unsafe { next(raw, chain) })
}

/// # Safety
/// `chain` must be null, or a chain whose links and buffers live for `'c`.
unsafe fn buffers<'c>(chain: *mut ngx_chain_t) -> impl Iterator<Item = &'c ngx_buf_t> {
    // SAFETY: the caller promises this.
    unsafe {
        let links = std::iter::successors(chain.as_ref(), |link| link.next.as_ref());
        links.filter_map(|link| link.buf.as_ref())
    }
}

fn in_memory(buffer: &ngx_buf_t) -> &[u8] {
    match buffer.last.addr().saturating_sub(buffer.pos.addr()) {
        0 => &[],
        // SAFETY: a buffer has this many bytes at `pos`.
        length => unsafe { std::slice::from_raw_parts(buffer.pos, length) },
    }
}
