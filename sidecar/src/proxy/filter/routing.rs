//! Runs one request through the routing filter, by the direct call where that is possible.

use std::cell::Cell;
use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use hyper::HeaderMap;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderValue};
use serin_host::{HeaderList, Headers, LocalReply, Ticket};
use serin_routemap::host::direct::{self, Event, Moment};
use serin_routemap::host::{Extras, property};

use super::{Filter, FilterContext, Stop};
use crate::proxy::head::{RequestHead, ResponseHead};
use crate::proxy::request_info::RequestInfo;

/// Dropping this ends the request for the filter.
pub(in crate::proxy) enum Routing {
    Direct(DirectCall),
    /// An older filter needs a stream, and so does a request that waits for the first map.
    Stream(FilterContext),
}

pub(in crate::proxy) struct DirectCall {
    filter: Rc<Filter>,
    ticket: Ticket,
    info: Rc<RequestInfo>,
    /// The response's trailers had this status.
    grpc_status: Cell<Option<u8>>,
}

/// Stands for one of a request's copies. Dropping this tells the filter how the copy ended.
pub(in crate::proxy) struct CopyCall {
    filter: Rc<Filter>,
    ticket: Ticket,
    pub(in crate::proxy) plan: Vec<u8>,
    pub(in crate::proxy) info: RequestInfo,
}

impl Routing {
    /// Leaves the plan among the request's properties, and returns the head with any changes.
    pub(in crate::proxy) async fn decide(
        filter: &Rc<Filter>,
        info: &Rc<RequestInfo>,
        mut head: RequestHead,
        has_ended: bool,
    ) -> Result<(Self, RequestHead), Stop> {
        let routed = filter.with(|vm| {
            let routed = vm.route(|at, input| write_request(&head, info, at, input));
            routed.map(|it| it.map(|(ticket, reply)| (ticket, follow(&reply, &mut head, info))))
        });
        let Some((ticket, outcome)) = routed.map_err(|_| Stop::Failed)? else {
            let context = filter.open(info.clone());
            // The future is boxed, so that the usual request has a smaller one.
            let head = Box::pin(context.request_headers(head, has_ended)).await?;
            return Ok((Self::Stream(context), head));
        };
        let (filter, info) = (filter.clone(), info.clone());
        let call = DirectCall { filter, ticket, info, grpc_status: Cell::new(None) };
        outcome.map(|()| (Self::Direct(call), head))
    }

    /// Call this once for a request.
    pub(in crate::proxy) fn copies(&self, extras: Extras) -> Vec<CopyCall> {
        let Self::Direct(call) = self else { return Vec::new() };
        let copies = extras.copies().map(|(number, plan)| CopyCall {
            filter: call.filter.clone(),
            ticket: call.ticket.of_copy(number),
            plan: plan.to_vec(),
            info: call.info.for_copy(),
        });
        copies.collect()
    }

    pub(in crate::proxy) fn show_response(&self, head: &mut ResponseHead, has_ended: bool) {
        match self {
            Self::Stream(context) => context.show_response(head, has_ended),
            Self::Direct(call) => call.note(Event {
                moment: Moment::Response,
                status: head.line.as_u16(),
                has_ended,
                grpc_status: has_ended.then(|| grpc_status(&head.fields)).flatten(),
                is_empty: head.fields.get(CONTENT_LENGTH).map(|length| length == "0"),
                is_grpc: head
                    .fields
                    .get(CONTENT_TYPE)
                    .is_some_and(|it| direct::is_grpc(it.as_bytes())),
                ..Event::default()
            }),
        }
    }

    pub(in crate::proxy) fn show_response_trailers(&self, trailers: &mut HeaderMap) {
        match self {
            Self::Stream(context) => context.show_response_trailers(trailers),
            Self::Direct(call) => call.grpc_status.set(grpc_status(trailers)),
        }
    }
}

impl DirectCall {
    fn note(&self, event: Event) {
        let event =
            Event { attempts: self.info.attempts.get(), flags: self.info.flags() as u32, ..event };
        self.filter.with(|vm| vm.note(self.ticket, event));
    }
}

impl Drop for DirectCall {
    fn drop(&mut self) {
        self.note(Event { grpc_status: self.grpc_status.get(), ..Event::default() });
    }
}

impl Drop for CopyCall {
    fn drop(&mut self) {
        let status = self.info.status.get().map_or(0, |status| status.as_u16());
        let event = Event { status, attempts: self.info.attempts.get(), ..Event::default() };
        self.filter.with(|vm| vm.note(self.ticket, event));
    }
}

fn write_request(head: &RequestHead, info: &RequestInfo, at: Duration, input: &mut Vec<u8>) {
    let mut ip = std::io::Cursor::new([0; 64]);
    let _ = write!(ip, "{}", info.source.ip());
    let app = info.property(property::ROUTE_APP).unwrap_or_default();
    let request = direct::Request {
        at,
        app: &app,
        authority: head.fields.get(HOST).map_or(&[], HeaderValue::as_bytes),
        target: head.line.target.as_str().as_bytes(),
        method: head.line.method.as_str().as_bytes(),
        client_ip: &ip.get_ref()[..ip.position() as usize],
        ..direct::Request::default()
    };
    request.encode(input);
    for (name, value) in &head.fields {
        direct::Request::append_header(input, name.as_ref(), value.as_bytes());
    }
}

fn follow(reply: &direct::Reply, head: &mut RequestHead, info: &RequestInfo) -> Result<(), Stop> {
    if reply.status != 0 {
        let headers = HeaderList(vec![(b"x-serin-reason".into(), reply.body.into())]);
        let body = [reply.body, b"\n"].concat();
        let reply = LocalReply { status: reply.status, headers, body, grpc_status: None };
        return Err(Stop::Reply(Box::new(reply.into())));
    }
    info.properties.borrow_mut().set(property::PLAN, reply.body);
    if !reply.target.is_empty() {
        head.add(b":path", reply.target);
    }
    Ok(())
}

fn grpc_status(fields: &HeaderMap) -> Option<u8> {
    direct::grpc_status(fields.get("grpc-status")?.as_bytes())
}
