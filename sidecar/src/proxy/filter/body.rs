//! Passes a body through a filter, which may hold it back and change it.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};

use bytes::Bytes;
use hyper::StatusCode;
use hyper::body::{Body as _, Frame};
use serin_host::Direction;

use super::{FilterContext, View};
use crate::proxy::body::{Body, Polled};
use crate::proxy::reply::Refusal;

/// A filter may hold back this much, which is also Envoy's default limit.
const MAX_HELD_BYTES: usize = 1 << 20;

const TOO_LARGE: Refusal =
    Refusal(StatusCode::PAYLOAD_TOO_LARGE, "the body is too large for the filter to hold");

pub(in crate::proxy) struct Filtered {
    source: Body,
    filter: Rc<FilterContext>,
    direction: Direction,
    source_ended: bool,
    ended: bool,
}

impl Filtered {
    pub(in crate::proxy) fn wrap(
        source: Body,
        filter: &Rc<FilterContext>,
        direction: Direction,
    ) -> Body {
        if source.is_end_stream() {
            return source;
        }
        Body::Filtered(Box::new(Self {
            source,
            filter: filter.clone(),
            direction,
            source_ended: false,
            ended: false,
        }))
    }

    pub(in crate::proxy) fn is_end_stream(&self) -> bool {
        self.ended
    }

    pub(in crate::proxy) fn poll_frame(&mut self, context: &mut task::Context<'_>) -> Polled {
        let filter = self.filter.clone();
        loop {
            if let ready @ Poll::Ready(_) = filter.view(|view| self.release(view, context)) {
                return ready;
            }
            if self.source_ended {
                return Poll::Pending;
            }
            let frame = task::ready!(Pin::new(&mut self.source).poll_frame(context));
            self.show(frame.transpose()?.map(Frame::into_data));
        }
    }

    /// Returns the next part that the filter has released.
    fn release(&mut self, view: &mut View, context: &task::Context<'_>) -> Polled {
        if self.ended {
            return Poll::Ready(None);
        }
        let held = view.direction_state(self.direction);
        if held.paused && held.body.as_ref().is_some_and(|body| body.len() > MAX_HELD_BYTES) {
            view.stop(TOO_LARGE.into());
        }
        if view.stop.is_some() || (view.request_stopped && self.direction == Direction::Request) {
            return Poll::Ready(Some(Err("a filter stopped the stream".into())));
        }
        let direction_state = view.direction_state(self.direction);
        if direction_state.paused {
            return view.wait(self.direction, context);
        }
        direction_state.holds_end = false;
        // The filter may have added trailers. They are cloned, so that it can still read them when
        // it logs.
        let trailers =
            direction_state.trailers.as_ref().map(|it| &it.fields).filter(|it| !it.is_empty());
        let frame = match direction_state.body.take().filter(|body| !body.is_empty()) {
            Some(body) => {
                self.ended = self.source_ended && trailers.is_none();
                Some(Frame::data(body.into()))
            }
            None if !self.source_ended => return view.wait(self.direction, context),
            None => {
                self.ended = true;
                trailers.cloned().map(Frame::trailers)
            }
        };
        Poll::Ready(frame.map(Ok))
    }

    /// Shows the filter the next data, the trailers, or the end of the body.
    fn show(&mut self, part: Option<Result<Bytes, Frame<Bytes>>>) {
        let direction = self.direction;
        self.source_ended = !matches!(part, Some(Ok(_))) || self.source.is_end_stream();
        match part.transpose() {
            Ok(data) => {
                let data = data.unwrap_or_default();
                self.filter.view(|view| {
                    let direction_state = view.direction_state(direction);
                    direction_state.body.get_or_insert_default().extend(&*data);
                    direction_state.holds_end = self.source_ended;
                });
                self.filter.call(direction, |vm, id| vm.on_body(id, direction, self.source_ended));
            }
            Err(frame) => {
                let trailers = Box::new(frame.into_trailers().unwrap_or_default().into());
                self.filter.view(|view| view.direction_state(direction).trailers = Some(trailers));
                self.filter.call(direction, |vm, id| vm.on_trailers(id, direction));
            }
        }
    }
}
