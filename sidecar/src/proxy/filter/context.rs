//! Runs one request through one filter.

use std::future::poll_fn;
use std::mem::take;
use std::rc::Rc;
use std::task::{self, Poll};

use hyper::HeaderMap;
use serin_host::{Action, Direction, StreamId, Trapped, Vm};

use super::{Filter, Stop, View};
use crate::proxy::head::{RequestHead, ResponseHead};

/// Dropping this ends the request for the filter.
pub(in crate::proxy) struct FilterContext {
    filter: Rc<Filter>,
    id: StreamId,
}

impl FilterContext {
    pub(super) fn new(filter: Rc<Filter>, id: StreamId) -> Self {
        Self { filter, id }
    }

    /// Shows the filter the request's head, and returns it with any changes once the filter lets it
    /// continue.
    pub(in crate::proxy) async fn request_headers(
        &self,
        head: RequestHead,
        end: bool,
    ) -> Result<RequestHead, Stop> {
        self.view(|view| view.request = Some(head));
        self.headers(Direction::Request, end).await?;
        let keeps = self.filter.keeps_request;
        let head = self.view(|view| if keeps { view.request.clone() } else { view.request.take() });
        Ok(head.unwrap_or_default())
    }

    pub(in crate::proxy) async fn response_headers(
        &self,
        head: ResponseHead,
        end: bool,
    ) -> Result<ResponseHead, Stop> {
        self.view(|view| view.response = Some(head));
        self.headers(Direction::Response, end).await?;
        Ok(self.view(|view| view.response.clone()).unwrap_or_default())
    }

    /// Shows the response to a filter that only counts it. Neither a pause nor a trap delays the
    /// response.
    pub(in crate::proxy) fn show_response(&self, head: &mut ResponseHead, end: bool) {
        self.view(|view| view.response = Some(take(head)));
        let _ = self.filter.with(|vm| vm.on_headers(self.id, Direction::Response, end));
        *head = self.view(|view| view.response.take()).unwrap_or_default();
    }

    /// Shows the trailers in the same way as [`Self::show_response`].
    pub(in crate::proxy) fn show_response_trailers(&self, trailers: &mut HeaderMap) {
        let direction = Direction::Response;
        self.view(|view| {
            view.direction_state(direction).trailers = Some(Box::new(take(trailers).into()))
        });
        let _ = self.filter.with(|vm| vm.on_trailers(self.id, direction));
        *trailers = self
            .view(|view| view.direction_state(direction).trailers.take())
            .unwrap_or_default()
            .fields;
    }

    /// The task that awaits the response polls this, because a filter may stop a request at any
    /// time.
    pub(in crate::proxy) fn poll_stop(&self, context: &task::Context<'_>) -> Poll<Stop> {
        self.view(|view| match view.stop.take() {
            Some(stop) => Poll::Ready(stop),
            None => view.wait(Direction::Response, context),
        })
    }

    /// As in Envoy, a filter that pauses on headers sees no body until it resumes.
    async fn headers(&self, direction: Direction, end: bool) -> Result<(), Stop> {
        self.call(direction, |vm, id| vm.on_headers(id, direction, end));
        poll_fn(|context| {
            self.view(|view| match view.stop.take() {
                Some(stop) => Poll::Ready(Err(stop)),
                None if view.direction_state(direction).paused => view.wait(direction, context),
                None => Poll::Ready(Ok(())),
            })
        })
        .await
    }

    /// Records the callback's result before its effects are carried out, because one of them may
    /// resume the stream.
    pub(super) fn call(
        &self,
        direction: Direction,
        callback: impl FnOnce(&mut Vm<View>, StreamId) -> Result<Action, Trapped>,
    ) {
        self.filter.with(|vm| match (callback(vm, self.id), vm.stream(self.id)) {
            (Ok(action), Some(view)) => {
                view.direction_state(direction).paused = action == Action::Pause
            }
            (Err(Trapped), Some(view)) => view.stop(Stop::Failed),
            (_, None) => {}
        });
    }

    pub(super) fn view<T>(&self, look: impl FnOnce(&mut View) -> T) -> T {
        look(self.filter.vm.borrow_mut().stream(self.id).expect("only drop closes the stream"))
    }
}

impl Drop for FilterContext {
    fn drop(&mut self) {
        self.filter.with(|vm| vm.close(self.id));
    }
}
