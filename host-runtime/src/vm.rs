//! Runs one worker's instance of a plugin, and replaces it whenever it traps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serin_routemap::host::direct::{Event, Moment, Reply};
use wasmtime::{Store, WasmParams, WasmResults};

use crate::guest::{self, Callback, Guest};
use crate::http_contexts::HttpContexts;
use crate::queues::Inbox;
use crate::state::{OpenStream, Persistent, ROOT_CONTEXT, State};
use crate::{
    Action, CallId, CallResponse, Direction, Effect, Headers, LoadError, LogLevel, Plugin, Stream,
    StreamId, Ticket, Wake,
};

/// Starting may have taken all the fuel that there is, so a failed start is not repeated at once.
const PAUSE_AFTER_FAILED_START: Duration = Duration::from_secs(1);

/// The stream's instance has trapped, in this call or an earlier one. The log has the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the filter failed")]
pub struct Trapped;

/// Runs a plugin for one worker. After each call, drain [`Vm::next_effect`].
pub struct Vm<S: Stream> {
    plugin: Plugin<S>,
    store: Store<State<S>>,
    /// This is `None` from a trap until the next stream or tick.
    guest: Option<Guest>,
    failed_start: Option<Instant>,
    /// This counts the instances that have been discarded.
    instance: u64,
}

impl<S: Stream> Vm<S> {
    /// Starts and configures the first instance.
    pub fn start(plugin: &Plugin<S>, wake: Wake) -> Result<Self, LoadError> {
        let mut store = new_store(plugin, Inbox::new(wake), Persistent::default());
        let guest = Some(Guest::start(plugin, &mut store)?);
        Ok(Self { plugin: plugin.clone(), store, guest, failed_start: None, instance: 0 })
    }

    /// Returns the next effect that the guest has asked for.
    pub fn next_effect(&mut self) -> Option<Effect> {
        self.persistent().effects.pop_front()
    }

    /// Opens a stream, which the VM keeps until [`Vm::close`].
    pub fn open(&mut self, stream: S) -> StreamId {
        self.restart_if_trapped();
        let (id, has_context) = (StreamId(self.store.data_mut().fresh_id()), self.guest.is_some());
        self.persistent().streams.insert(id, OpenStream { stream, has_context });
        if self.persistent().http_contexts != HttpContexts::Absent {
            self.create_context(id);
        }
        id
    }

    fn create_context(&mut self, id: StreamId) {
        if self.call(id.0, |guest| &guest.create, (id.0, ROOT_CONTEXT)).is_ok() {
            self.persistent().http_contexts = HttpContexts::Present;
        } else if self.persistent().http_contexts == HttpContexts::Absent {
            let warning = "the filter has no HTTP context, so requests pass without it";
            self.plugin.plugin_state.log(LogLevel::Warn, warning.as_bytes());
            // The request that revealed this is also forwarded without the filter.
            self.restart_if_trapped();
            let has_context = self.guest.is_some();
            self.persistent().effects.retain(|effect| *effect != Effect::Failed(id));
            self.persistent().streams.entry(id).and_modify(|open| open.has_context = has_context);
        }
    }

    /// Returns an open stream, even if its instance has trapped.
    pub fn stream(&mut self, id: StreamId) -> Option<&mut S> {
        self.persistent().streams.get_mut(&id).map(|open| &mut open.stream)
    }

    /// Shows the guest the headers that the stream now has.
    pub fn on_headers(
        &mut self,
        id: StreamId,
        direction: Direction,
        end_of_stream: bool,
    ) -> Result<Action, Trapped> {
        let arguments =
            (id.0, count(self.live_stream(id)?.headers(direction)), end_of_stream.into());
        self.call(id.0, |guest| &guest.headers[direction as usize], arguments).map(action)
    }

    /// Shows the guest the body that the stream now holds.
    pub fn on_body(
        &mut self,
        id: StreamId,
        direction: Direction,
        end_of_stream: bool,
    ) -> Result<Action, Trapped> {
        let size = self.live_stream(id)?.body(direction).map_or(0, |body| body.len() as u32);
        self.call(id.0, |guest| &guest.body[direction as usize], (id.0, size, end_of_stream.into()))
            .map(action)
    }

    /// Shows the guest the trailers that the stream now has.
    pub fn on_trailers(&mut self, id: StreamId, direction: Direction) -> Result<Action, Trapped> {
        let arguments = (id.0, count(self.live_stream(id)?.trailers(direction)));
        self.call(id.0, |guest| &guest.trailers[direction as usize], arguments).map(action)
    }

    /// Lets the guest see the end of a stream, and gives the stream back.
    pub fn close(&mut self, id: StreamId) -> Option<S> {
        if self.live_stream(id).is_ok() {
            self.end_context(id.0);
        }
        self.persistent().streams.remove(&id).map(|open| open.stream)
    }

    /// Routes a request with one call, if the guest is serin's filter and has a map. Otherwise it
    /// returns `None`, and the request needs a stream.
    ///
    /// `write` is given the time, and appends the [`Request`](serin_routemap::host::direct::Request).
    pub fn route(
        &mut self,
        write: impl FnOnce(Duration, &mut Vec<u8>),
    ) -> Result<Option<(Ticket, Reply<'_>)>, Trapped> {
        self.restart_if_trapped();
        let Some(direct) = &mut self.guest.as_mut().ok_or(Trapped)?.direct else { return Ok(None) };
        write(direct.started.elapsed(), &mut direct.input);
        let place = direct.call(&mut self.store).map_err(|error| self.trapped(&error))?;
        let memory = self.store.data().memory.map(|memory| memory.data(&self.store));
        let reply = memory.and_then(|memory| Reply::decode(memory.get(place)?));
        let instance = self.instance;
        Ok(reply.map(|it| (Ticket { number: it.ticket, instance, is_urgent: it.is_urgent }, it)))
    }

    /// Tells the guest what has become of a request from [`Self::route`]. It fills in the event's
    /// ticket and time. The guest usually hears of it with the next request or tick.
    pub fn note(&mut self, ticket: Ticket, event: Event) {
        let guest = self.guest.as_mut().filter(|_| ticket.instance == self.instance);
        let Some(direct) = guest.and_then(|guest| guest.direct.as_mut()) else { return };
        let is_due =
            direct.push(&Event { ticket: ticket.number, at: direct.started.elapsed(), ..event });
        if is_due || (ticket.is_urgent && event.moment == Moment::End) {
            self.deliver_events();
        }
    }

    fn deliver_events(&mut self) {
        let direct = self.guest.as_mut().and_then(|guest| guest.direct.as_mut());
        if let Some(Err(error)) =
            direct.filter(|it| it.has_events()).map(|it| it.call(&mut self.store))
        {
            self.trapped(&error);
        }
    }

    /// Call this as often as [`Effect::TickPeriod`] asks.
    pub fn tick(&mut self) {
        self.deliver_events();
        if self.guest.is_some() {
            let _ = self.call(ROOT_CONTEXT, |guest| &guest.tick, ROOT_CONTEXT);
        } else {
            self.restart_if_trapped();
        }
    }

    /// Tells the guest of the items that have reached its queues.
    pub fn deliver_queues(&mut self) {
        for (queue, items) in self.store.data().inbox.take() {
            let mut notify = |_| {
                self.call(ROOT_CONTEXT, |guest| &guest.queue_ready, (ROOT_CONTEXT, queue)).map(drop)
            };
            let _ = (0..items).try_for_each(&mut notify);
        }
    }

    /// Ends an [`Effect::Call`]; `None` says that it failed. An earlier instance's call is ignored.
    pub fn on_call_response(&mut self, id: CallId, response: Option<CallResponse>) {
        let state = self.store.data_mut();
        if state.calls.remove(&id) {
            state.call_response = response.unwrap_or_default();
            let CallResponse { headers, body, trailers } = &state.call_response;
            let arguments = (
                ROOT_CONTEXT,
                id.0,
                headers.0.len() as u32,
                body.len() as u32,
                trailers.0.len() as u32,
            );
            let _ = self.call(ROOT_CONTEXT, |guest| &guest.call_response, arguments);
            self.store.data_mut().call_response = CallResponse::default();
        }
    }

    /// Lets the guest see the end of its root context, and drops the instance.
    pub fn shut_down(&mut self) {
        self.end_context(ROOT_CONTEXT);
        self.discard_instance();
    }

    fn persistent(&mut self) -> &mut Persistent<S> {
        &mut self.store.data_mut().persistent
    }

    fn live_stream(&mut self, id: StreamId) -> Result<&mut S, Trapped> {
        self.persistent().stream(id.0).ok_or(Trapped)
    }

    /// A guest cannot delay the end. As in Envoy, the result of `done` for a stream is ignored.
    fn end_context(&mut self, context: u32) {
        let _ = self.call(context, |guest| &guest.done, context);
        if context != ROOT_CONTEXT {
            let _ = self.call(context, |guest| &guest.log, context);
        }
        let _ = self.call(context, |guest| &guest.delete, context);
    }

    fn call<P: WasmParams, R: WasmResults>(
        &mut self,
        context: u32,
        callback: impl FnOnce(&Guest) -> &Callback<P, R>,
        arguments: P,
    ) -> Result<Option<R>, Trapped> {
        if context != ROOT_CONTEXT && self.persistent().http_contexts == HttpContexts::Absent {
            return Ok(None);
        }
        let callback = callback(self.guest.as_ref().ok_or(Trapped)?);
        guest::call(&mut self.store, context, callback, arguments)
            .map_err(|error| self.trapped(&error))
    }

    #[cold]
    fn trapped(&mut self, error: &wasmtime::Error) -> Trapped {
        self.log_error(&format!(
            "the filter trapped, and a new instance takes its place: {error:#}"
        ));
        self.discard_instance();
        Trapped
    }

    /// An instance's memory is freed only with its store, so the streams move to a new one.
    fn discard_instance(&mut self) {
        let mut persistent = std::mem::take(self.persistent());
        for (id, open) in persistent.streams.iter_mut().filter(|(_, open)| open.has_context) {
            open.has_context = false;
            persistent.effects.push_back(Effect::Failed(*id));
        }
        (self.guest, self.instance) = (None, self.instance + 1);
        self.store = new_store(&self.plugin, self.store.data().inbox.clone(), persistent);
    }

    fn restart_if_trapped(&mut self) {
        if self.guest.is_some()
            || self.failed_start.is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILED_START)
        {
            return;
        }
        self.persistent().effects.push_back(Effect::TickPeriod(None));
        match Guest::start(&self.plugin, &mut self.store) {
            Ok(guest) => self.guest = Some(guest),
            Err(error) => {
                self.log_error(&format!("the filter cannot be started again: {error}"));
                self.discard_instance();
                self.failed_start = Some(Instant::now());
                self.persistent()
                    .effects
                    .push_back(Effect::TickPeriod(Some(PAUSE_AFTER_FAILED_START)));
            }
        }
    }

    fn log_error(&self, message: &str) {
        self.plugin.plugin_state.log(LogLevel::Error, message.as_bytes());
    }
}

fn new_store<S: Stream>(
    plugin: &Plugin<S>,
    inbox: Arc<Inbox>,
    persistent: Persistent<S>,
) -> Store<State<S>> {
    let mut store = Store::new(
        plugin.linked.module().engine(),
        State::new(plugin.plugin_state.clone(), inbox, persistent),
    );
    store.limiter(|state| &mut state.limits);
    store
}

fn count(headers: Option<&mut dyn Headers>) -> u32 {
    headers.map_or(0, |headers| headers.count() as u32)
}

/// Some SDKs return Envoy's further ways of stopping, which all mean a pause here.
fn action(returned: Option<u32>) -> Action {
    if returned.unwrap_or(0) == 0 { Action::Continue } else { Action::Pause }
}
