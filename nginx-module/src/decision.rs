//! Runs the filter for a request, and keeps the result.
//!
//! A decision lives in the request's pool, so it survives the internal redirects that clear a
//! module's context. There are only shared references to it, so its fields are cells.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::ffi::c_void;
use std::ptr::NonNull;
use std::time::Duration;

use ngx::ffi::*;
use ngx::http::{HttpModuleLocationConf, NgxHttpCoreModule};
use serin_host::{Action, Direction, Headers, LocalReply, StreamId, Ticket, Trapped, Vm};
use serin_routemap::host::direct::Reply;
use serin_routemap::host::{Instance, Plan, property};

use crate::ending::Ending;
use crate::interim::OriginalCallbacks;
use crate::limits::Limits;
use crate::mirror::Copies;
use crate::module::Serin;
use crate::nginx::{self, Event, HeaderList, Request, Text, fields};
use crate::view::RequestView;
use crate::{direct, edits, worker};

/// serin's filter stops waiting sooner. This limit is for a filter that does not, which would keep
/// an exiting worker alive.
const MAX_WAIT: Duration = Duration::from_secs(10);

const UNAVAILABLE: u16 = 503;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RouteState {
    Waiting,
    Routed,
    Refused(u16),
}

/// The filter knows a request by one of these.
#[derive(Clone, Copy)]
enum Handle {
    Direct(Ticket),
    /// An older filter needs a stream, and so does a request that waits for the first map.
    Stream(StreamId),
}

pub(crate) struct Decision {
    pub(crate) request: Request,
    pub(crate) route_app: Text,
    /// These are the values of `serin_key` and `serin_version`.
    pub(crate) choice: Cell<[Text; 2]>,
    /// The decision was made for this path and query.
    uri: [Text; 2],
    /// Its texts are in the request's pool, so [`Self::plan`] lends them for no longer than that.
    plan: RefCell<Plan<'static>>,
    /// If the filter has changed the path and query, this is what is sent upstream.
    pub(crate) target: Cell<Option<Text>>,
    pub(crate) original_callbacks: OriginalCallbacks,
    pub(crate) ending: Ending,
    pub(crate) limits: Limits,
    pub(crate) copies: Copies,
    /// This is `None` if the filter never saw the request.
    handle: Cell<Option<Handle>>,
    /// The request is on its way to the location with this name, where the decision still holds.
    moving_to: Cell<Option<Text>>,
    route_state: Cell<RouteState>,
    reason: Cell<Text>,
    /// This is true if the request follows the decision, and false if the decision is only logged.
    followed: Cell<bool>,
    /// This is true once the filter has seen the response.
    response_shown: Cell<bool>,
    /// This holds the index of the address being tried, and whether the next attempt moves to the
    /// next address.
    attempt: Cell<(usize, bool)>,
    original_target: Cell<Option<(Text, bool)>>,
    original_headers: Cell<Option<HeaderList>>,
    wake: OnceCell<Event>,
}

impl Decision {
    /// Returns the decision for the request's current location, and makes one if there is none.
    pub(crate) fn for_location<'r>(request: Request) -> Option<&'r Self> {
        let app = Serin::location_conf(request.raw())?.app;
        let app = app.map_or(Some(Text::default()), |app| request.evaluate(app))?;
        // A decision that was made for a variable may be older than a `rewrite`, or than the choice
        // of location.
        let fits = |made: &Self| {
            made.route_app == app
                && made.uri == request.uri()
                && made.choice.get() == choice_of(request)
        };
        let current = Self::current(request).filter(|made| made.is_followed() || fits(made));
        current.or_else(|| Self::inherit(request)).or_else(|| Self::make(request, app))
    }

    /// Gives a clone of a request the same version and instances as that request.
    ///
    /// nginx makes clones to fetch further slices, and to refresh a cached page in the background.
    /// A new decision for a clone could mix two versions in one response, or under one cache key.
    pub(crate) fn inherit<'r>(request: Request) -> Option<&'r Self> {
        let original = Self::current(request.cloned_from()?)
            .filter(|original| original.route_state() == RouteState::Routed)?;
        Self::attach(Self {
            plan: original.plan.clone(),
            target: original.target.clone(),
            route_state: Cell::new(RouteState::Routed),
            attempt: Cell::new((original.attempt.get().0, false)),
            ..Self::new(request, original.route_app)
        })
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.handle.get().is_none() && self.route_state() == RouteState::Routed
    }

    /// Returns the request's latest decision, even one from before an internal redirect.
    pub(crate) fn latest<'r>(request: Request) -> Option<&'r Self> {
        // SAFETY: only `attach` registers `end`, and it does so with a decision in this pool.
        let all = || request.registered(end).filter_map(|data| unsafe { Self::at(data) });
        Self::current(request).or_else(|| all().find(|made| made.request == request))
    }

    /// Returns the decision that was made since the last internal redirect.
    pub(crate) fn current<'r>(request: Request) -> Option<&'r Self> {
        // SAFETY: only `attach` sets the context, and it sets a decision in the request's pool.
        unsafe { Self::at(request.context()) }
    }

    /// # Safety
    /// `pointer` must be null, or point to a decision that lives for `'r`.
    unsafe fn at<'r>(pointer: *mut c_void) -> Option<&'r Self> {
        // SAFETY: the caller promises this.
        unsafe { pointer.cast::<Self>().as_ref() }
    }

    fn new(request: Request, route_app: Text) -> Self {
        Self {
            request,
            route_app,
            uri: request.uri(),
            plan: RefCell::default(),
            target: Cell::new(None),
            original_callbacks: OriginalCallbacks::default(),
            ending: Ending::default(),
            limits: Limits::default(),
            copies: Copies::default(),
            choice: Cell::default(),
            handle: Cell::new(None),
            moving_to: Cell::new(None),
            route_state: Cell::new(RouteState::Waiting),
            reason: Cell::default(),
            followed: Cell::new(false),
            response_shown: Cell::new(false),
            attempt: Cell::default(),
            original_target: Cell::new(None),
            original_headers: Cell::new(None),
            wake: OnceCell::new(),
        }
    }

    /// Moves the decision into its request's pool, and makes it that request's current decision.
    fn attach<'r>(self) -> Option<&'r Self> {
        let request = self.request;
        let place = request.pool()?.place(self)?;
        // SAFETY: `place` is a decision in the request's pool, which is what `end` and the
        // readers of the context expect.
        unsafe {
            request.on_end(end, place.as_ptr().cast())?;
            request.set_context(place.as_ptr().cast());
            Some(place.as_ref())
        }
    }

    fn make<'r>(request: Request, route_app: Text) -> Option<&'r Self> {
        let decision = Self::new(request, route_app).attach()?;
        // A value that uses one of serin's variables now finds this decision, and makes no other.
        decision.choice.set(choice_of(request));
        match worker::with_vm(|vm| decision.ask(vm)) {
            Some(Ok(Action::Continue)) => decision.set_route_state(RouteState::Routed),
            Some(Ok(Action::Pause)) => {}
            Some(Err(Trapped)) | None => decision.fail(),
        }
        Some(decision)
    }

    fn ask(&self, vm: &mut Vm<RequestView>) -> Result<Action, Trapped> {
        if let Some((ticket, reply)) =
            vm.route(|at, input| direct::write_request(self, at, input))?
        {
            self.handle.set(Some(Handle::Direct(ticket)));
            return Ok(self.take_reply(ticket, &reply));
        }
        // SAFETY: `end` closes the stream before the decision goes.
        let stream = vm.open(unsafe { RequestView::new(NonNull::from(self)) });
        self.handle.set(Some(Handle::Stream(stream)));
        vm.on_headers(stream, Direction::Request, false)
    }

    fn take_reply(&self, ticket: Ticket, reply: &Reply) -> Action {
        if reply.status != 0 {
            self.refuse_with(reply.status, reply.body);
            return Action::Pause;
        }
        self.set_property(property::PLAN, reply.body);
        self.copies.plan(self.request, ticket, self.plan().extras);
        self.target.set((!reply.target.is_empty()).then(|| self.copy_to_pool(reply.target)));
        Action::Continue
    }

    /// Moves the request to a named location, where [`Self::arrive`] takes the decision up again.
    pub(crate) fn move_to(&self, name: Text) {
        self.moving_to.set(Some(name));
        self.request.move_to(name);
    }

    /// Makes this the current decision again, if the request has reached the location that it was
    /// moved to. Returns whether it has.
    pub(crate) fn arrive(&self) -> bool {
        let here =
            NgxHttpCoreModule::location_conf(self.request.raw()).map(|it| it.name.as_bytes());
        let has_arrived = self.moving_to.take().is_some_and(|name| Some(name.as_bytes()) == here);
        if has_arrived {
            // SAFETY: `attach` has put this decision in the request's pool.
            unsafe { self.request.set_context(std::ptr::from_ref(self).cast_mut().cast()) };
        }
        has_arrived
    }

    pub(crate) fn route_state(&self) -> RouteState {
        self.route_state.get()
    }

    /// Only the first result counts, so that a later trap does not undo a request that is under
    /// way.
    pub(crate) fn set_route_state(&self, route_state: RouteState) {
        if self.route_state() == RouteState::Waiting {
            self.route_state.set(route_state);
            self.wake.get().inspect(|wake| wake.soon());
        }
    }

    pub(crate) fn refuse(&self, reply: &LocalReply) {
        self.refuse_with(reply.status, reply.headers.get(b"x-serin-reason").unwrap_or_default());
    }

    pub(crate) fn fail(&self) {
        self.refuse_with(UNAVAILABLE, b"the filter failed");
    }

    fn refuse_with(&self, status: u16, reason: &[u8]) {
        if self.route_state() == RouteState::Waiting {
            self.reason.set(self.copy_to_pool(reason));
            self.set_route_state(RouteState::Refused(status));
        }
    }

    pub(crate) fn reason(&self) -> Text {
        if self.route_state() == RouteState::Waiting {
            Text::from_static("no routes yet")
        } else {
            self.reason.get()
        }
    }

    /// Suspends the request until the filter has routed or refused it.
    pub(crate) fn wait(&self) {
        let (request, pointer) = (self.request, std::ptr::from_ref(self).cast_mut().cast());
        let wake = move || {
            // SAFETY: the event is dropped with the decision, so the decision exists when it fires.
            let decision = unsafe { Self::at(pointer) };
            if let Some(decision) =
                decision.filter(|decision| decision.route_state() == RouteState::Waiting)
            {
                let message = format!("serin: the filter gave no verdict within {MAX_WAIT:?}");
                nginx::log(NGX_LOG_ERR, &message);
                decision.fail();
                return;
            }
            request.resume();
        };
        self.wake.get_or_init(|| Event::new(true, wake)).after(MAX_WAIT);
        request.suspend();
    }

    /// Copies bytes into the request's pool. The copy is empty if there is no memory.
    pub(crate) fn copy_to_pool(&self, bytes: &[u8]) -> Text {
        self.request.pool().and_then(|pool| pool.copy(bytes)).unwrap_or_default()
    }

    pub(crate) fn mark_followed(&self) {
        self.followed.set(true);
    }

    pub(crate) fn is_followed(&self) -> bool {
        self.followed.get()
    }

    pub(crate) fn has_edits(&self) -> bool {
        self.target.get().is_some() || !self.plan().extras.is_empty()
    }

    /// Makes `proxy_pass` send the filter's path and headers, until [`Self::undo_edits`] is called.
    pub(crate) fn apply_edits(&self) {
        if let (Some(target), None) = (self.target.get(), self.original_target.get()) {
            self.request.cache_request_uri();
            self.original_target.set(Some(self.request.swap_target((target, true))));
        }
        self.original_headers.set(self.original_headers.take().or_else(|| edits::of_request(self)));
    }

    /// Puts the client's own back, so that `$request_uri` and any later decision see them.
    pub(crate) fn undo_edits(&self) {
        if let Some(own) = self.original_headers.take() {
            self.request.restore_headers(own);
        }
        let Some((original, valid)) = self.original_target.take() else { return };
        // An internal redirect since then has marked the text as out of date.
        let still_valid = self.request.raw().valid_unparsed_uri() != 0;
        self.request.swap_target((original, valid && still_valid));
    }

    pub(crate) fn plan(&self) -> Ref<'_, Plan<'_>> {
        self.plan.borrow()
    }

    /// Takes in a property that the filter has set.
    pub(crate) fn set_property(&self, path: &[u8], value: &[u8]) {
        let copy = self.copy_to_pool(value);
        // SAFETY: the copy is in the request's pool, which outlives every decision that has the plan.
        let value = unsafe { &*std::ptr::from_ref(copy.as_bytes()) };
        self.plan.borrow_mut().set_property(path, value);
    }

    /// Returns how many instances are left to try.
    pub(crate) fn tries(&self) -> usize {
        self.plan().instances.len().saturating_sub(self.attempt.get().0)
    }

    /// Returns the instance that is being tried. Its texts are empty if there is none.
    pub(crate) fn instance(&self) -> Instance<'_> {
        self.plan().instances.get(self.attempt.get().0).copied().unwrap_or_default()
    }

    /// Begins an attempt, and returns the instance to try.
    pub(crate) fn begin_attempt(&self) -> Option<Instance<'_>> {
        if let (index, true) = self.attempt.get() {
            let (last, next) = (self.instance(), *self.plan().instances.get(index + 1)?);
            self.attempt.set((index + 1, false));
            // nginx builds the upstream request only once, and its `Host` names the instance that
            // failed.
            if self.plan().rewrite_host && next.host != last.host {
                self.rewrite_request().then_some(())?;
            }
        }
        self.plan().instances.get(self.attempt.get().0).copied()
    }

    /// Makes `proxy_pass` build its request again, with the edits. Returns whether that worked.
    pub(crate) fn rewrite_request(&self) -> bool {
        self.apply_edits();
        let written = self.request.recreate_upstream_request();
        self.undo_edits();
        written
    }

    pub(crate) fn end_attempt(&self, try_same_again: bool) {
        self.attempt.update(|(index, _)| (index, !try_same_again));
    }

    /// Returns how many instances were tried. If none was, the filter does not count the request.
    pub(crate) fn attempts(&self) -> usize {
        let went_upstream = self.is_followed() && self.request.upstream_state().is_some();
        if went_upstream { self.attempt.get().0 + 1 } else { 0 }
    }

    /// Returns the value of the property `response.flags`.
    pub(crate) fn flags(&self) -> u64 {
        let state = self.request.upstream_state();
        let is_unsent =
            state.is_some_and(|state| state.bytes_sent == 0 && state.bytes_received == 0);
        if is_unsent { property::CONNECT_FAILURE_FLAG } else { self.ending.flags.get() }
    }

    /// Shows the filter the response, once. This must come before another upstream replaces ours.
    pub(crate) fn show_response(&self) {
        self.undo_edits();
        self.limits.lift(self.request);
        if let (false, Some(handle)) = (self.response_shown.replace(true), self.handle.get()) {
            worker::with_vm(|vm| match handle {
                Handle::Direct(ticket) => vm.note(ticket, direct::response(self)),
                Handle::Stream(stream) => {
                    let _ = vm.on_headers(
                        stream,
                        Direction::Response,
                        direct::has_no_body(&self.request),
                    );
                }
            });
        }
    }
}

fn choice_of(request: Request) -> [Text; 2] {
    let values = Serin::location_conf(request.raw()).map(|it| [it.key, it.version]);
    values.unwrap_or_default().map(|it| it.and_then(|it| request.evaluate(it)).unwrap_or_default())
}

unsafe extern "C" fn end(data: *mut c_void) {
    // SAFETY: `attach` registered this function with a decision, which is dropped only below.
    let decision = unsafe { Decision::at(data) };
    if let Some((decision, Some(handle))) = decision.map(|made| (made, made.handle.get())) {
        worker::with_vm(|vm| match handle {
            Handle::Direct(ticket) => vm.note(ticket, direct::end(decision)),
            Handle::Stream(stream) => {
                if fields(&decision.request.raw().headers_out.trailers).next().is_some() {
                    let _ = vm.on_trailers(stream, Direction::Response);
                }
                vm.close(stream);
            }
        });
    }
    // SAFETY: the pool calls this once, and the filter no longer has the stream.
    unsafe { data.cast::<Decision>().drop_in_place() };
}
