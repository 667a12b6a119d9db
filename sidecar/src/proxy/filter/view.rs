//! Holds what a filter sees of one request, and what it has decided about it.

use std::borrow::Cow;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use serin_host::{Direction, Headers, Stream};
use serin_routemap::host::property::attribute;

use crate::proxy::head::{RequestHead, ResponseHead, Trailers};
use crate::proxy::reply::{Refusal, Reply};
use crate::proxy::request_info::RequestInfo;

/// Says how a filter ends a request early.
pub(in crate::proxy) enum Stop {
    Reply(Box<Reply>),
    Reset,
    /// The filter has trapped.
    Failed,
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Reply(Box::new(refusal.into()))
    }
}

pub(super) struct View {
    info: Rc<RequestInfo>,
    pub(super) request: Option<RequestHead>,
    pub(super) response: Option<ResponseHead>,
    directions: [DirectionState; 2],
    /// This stays set until the stop is carried out.
    pub(super) stop: Option<Stop>,
    /// Once this is true, no more of the request is forwarded. It is never cleared.
    pub(super) request_stopped: bool,
}

#[derive(Default)]
pub(super) struct DirectionState {
    pub(super) body: Option<Vec<u8>>,
    pub(super) trailers: Option<Box<Trailers>>,
    pub(super) paused: bool,
    /// This is true if `body` holds the end of the body, so that trailers can still follow it.
    pub(super) holds_end: bool,
    waker: Option<Waker>,
}

impl View {
    pub(super) fn new(info: Rc<RequestInfo>) -> Self {
        Self {
            info,
            request: None,
            response: None,
            directions: Default::default(),
            stop: None,
            request_stopped: false,
        }
    }

    pub(super) fn direction_state(&mut self, direction: Direction) -> &mut DirectionState {
        &mut self.directions[direction as usize]
    }

    pub(super) fn resume(&mut self, direction: Direction) {
        let direction_state = self.direction_state(direction);
        direction_state.paused = false;
        direction_state.wake();
    }

    /// Stops the request. If it is already being stopped, the first reason is kept.
    pub(super) fn stop(&mut self, stop: Stop) {
        self.stop.get_or_insert(stop);
        self.request_stopped = true;
        self.directions.iter_mut().for_each(DirectionState::wake);
    }

    /// Arranges to wake the task when this direction is resumed, or the request is stopped.
    pub(super) fn wait<T>(&mut self, direction: Direction, context: &Context<'_>) -> Poll<T> {
        self.direction_state(direction).waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl DirectionState {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Stream for View {
    fn headers(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        match direction {
            Direction::Request => Some(self.request.as_mut()?),
            Direction::Response => Some(self.response.as_mut()?),
        }
    }

    fn trailers(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        Some(self.direction_state(direction).trailers.as_deref_mut()?)
    }

    fn trailers_to_write(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        let direction_state = self.direction_state(direction);
        if direction_state.holds_end {
            direction_state.trailers.get_or_insert_default();
        }
        self.trailers(direction)
    }

    fn body(&mut self, direction: Direction) -> Option<&mut Vec<u8>> {
        self.direction_state(direction).body.as_mut()
    }

    fn property(&self, path: &[u8]) -> Option<Cow<'_, [u8]>> {
        let header = |name: &[u8]| self.request.as_ref()?.get(name);
        let target = || self.request.as_ref().map(|request| &request.line.target);
        Some(Cow::Borrowed(match path {
            attribute::REQUEST_PATH => header(b":path")?,
            attribute::REQUEST_URL_PATH => target()?.path().as_bytes(),
            attribute::REQUEST_QUERY => target()?.query().unwrap_or_default().as_bytes(),
            attribute::REQUEST_HOST => header(b":authority")?,
            attribute::REQUEST_METHOD => header(b":method")?,
            attribute::REQUEST_SCHEME => header(b":scheme")?,
            attribute::REQUEST_REFERER => header(b"referer")?,
            attribute::REQUEST_USER_AGENT => header(b"user-agent")?,
            attribute::REQUEST_ID => header(b"x-request-id")?,
            _ => match path.strip_prefix(attribute::REQUEST_HEADER_PREFIX) {
                Some(name) => header(name)?,
                None => return self.info.property(path),
            },
        }))
    }

    fn set_property(&mut self, path: &[u8], value: &[u8]) {
        self.info.properties.borrow_mut().set(path, value);
    }
}
