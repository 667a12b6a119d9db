//! Finds an instance's exports, starts it, and calls it.

use serin_routemap::host::direct;
use wasmtime::{Instance, Store, TypedFunc, WasmParams, WasmResults, format_err};

use crate::direct::Direct;
use crate::state::{ROOT_CONTEXT, State};
use crate::{LoadError, Plugin, Stream};

/// This array and the pairs in [`Guest`] are indexed by [`Direction`](crate::Direction).
pub(crate) const BODY_CALLBACKS: [&str; 2] = ["proxy_on_request_body", "proxy_on_response_body"];

/// Every callback is optional.
pub(crate) type Callback<P, R> = Option<TypedFunc<P, R>>;

pub(crate) struct Guest {
    pub(crate) create: Callback<(u32, u32), ()>,
    pub(crate) headers: [Callback<(u32, u32, u32), u32>; 2],
    pub(crate) body: [Callback<(u32, u32, u32), u32>; 2],
    pub(crate) trailers: [Callback<(u32, u32), u32>; 2],
    pub(crate) done: Callback<u32, u32>,
    pub(crate) log: Callback<u32, ()>,
    pub(crate) delete: Callback<u32, ()>,
    pub(crate) tick: Callback<u32, ()>,
    pub(crate) queue_ready: Callback<(u32, u32), ()>,
    pub(crate) call_response: Callback<(u32, u32, u32, u32, u32), ()>,
    /// Only serin's own filter has this.
    pub(crate) direct: Option<Direct>,
}

impl Guest {
    pub(crate) fn start<S: Stream>(
        plugin: &Plugin<S>,
        store: &mut Store<State<S>>,
    ) -> Result<Self, LoadError> {
        let failed = |error| LoadError::Start(format!("{error:#}"));
        prepare(store, ROOT_CONTEXT).map_err(failed)?;
        let instance = plugin.linked.instantiate(&mut *store).map_err(failed)?;
        let mut exports = Exports { instance, store };
        let guest = exports.guest().map_err(|error| LoadError::Abi(format!("{error:#}")))?;
        match exports.initialise(&guest) {
            Ok(true) => Ok(guest),
            Ok(false) => Err(LoadError::Configuration),
            Err(error) => Err(failed(error)),
        }
    }
}

/// Calls a callback for a context, with its fuel reset. Returns `None` if the guest has no such
/// callback.
pub(crate) fn call<S: Stream, P: WasmParams, R: WasmResults>(
    store: &mut Store<State<S>>,
    context: u32,
    callback: &Callback<P, R>,
    arguments: P,
) -> wasmtime::Result<Option<R>> {
    let Some(callback) = callback else { return Ok(None) };
    prepare(store, context)?;
    let outcome = callback.call(&mut *store, arguments);
    // After a trap, an unfinished line of output may name the cause.
    store.data_mut().flush_output();
    outcome.map(Some)
}

fn prepare<S: Stream>(store: &mut Store<State<S>>, context: u32) -> wasmtime::Result<()> {
    let state = store.data_mut();
    let limits = &state.plugin_state.config.limits;
    let fuel = if context == ROOT_CONTEXT { limits.root_fuel } else { limits.stream_fuel };
    (state.effective, state.budget) = (context, fuel);
    store.set_fuel(fuel)
}

/// A direct call belongs to no stream, but may use no more fuel than a stream's callback.
pub(crate) fn prepare_direct<S: Stream>(store: &mut Store<State<S>>) -> wasmtime::Result<()> {
    let state = store.data_mut();
    let fuel = state.plugin_state.config.limits.stream_fuel;
    (state.effective, state.budget) = (ROOT_CONTEXT, fuel);
    store.set_fuel(fuel)
}

struct Exports<'s, S: Stream> {
    instance: Instance,
    store: &'s mut Store<State<S>>,
}

impl<S: Stream> Exports<'_, S> {
    fn get<P: WasmParams, R: WasmResults>(
        &mut self,
        name: &str,
    ) -> wasmtime::Result<Callback<P, R>> {
        let function = self.instance.get_func(&mut *self.store, name);
        let typed = function.map(|function| function.typed(&*self.store)).transpose();
        typed.map_err(|_| format_err!("its {name} has the wrong type"))
    }

    fn guest(&mut self) -> wasmtime::Result<Guest> {
        let memory = self.instance.get_memory(&mut *self.store, "memory");
        self.store.data_mut().memory =
            Some(memory.ok_or_else(|| format_err!("it exports no memory"))?);
        self.store.data_mut().allocator =
            self.get("proxy_on_memory_allocate")?.or(self.get("malloc")?);
        Ok(Guest {
            create: self.get("proxy_on_context_create")?,
            headers: [
                self.get("proxy_on_request_headers")?,
                self.get("proxy_on_response_headers")?,
            ],
            body: [self.get(BODY_CALLBACKS[0])?, self.get(BODY_CALLBACKS[1])?],
            trailers: [
                self.get("proxy_on_request_trailers")?,
                self.get("proxy_on_response_trailers")?,
            ],
            done: self.get("proxy_on_done")?,
            log: self.get("proxy_on_log")?,
            delete: self.get("proxy_on_delete")?,
            tick: self.get("proxy_on_tick")?,
            queue_ready: self.get("proxy_on_queue_ready")?,
            call_response: self.get("proxy_on_http_call_response")?,
            direct: (self.get(direct::RESERVE)?.zip(self.get(direct::ROUTE)?))
                .map(|(reserve, route)| Direct::new(reserve, route)),
        })
    }

    /// Returns whether the guest accepted its configuration.
    fn initialise(&mut self, guest: &Guest) -> wasmtime::Result<bool> {
        if self.run::<(), ()>("_initialize", ())?.is_some() {
            // Emscripten gives this name to a `main` that has no parameters.
            if self.run::<(u32, u32), u32>("main", (0, 0))?.is_none() {
                self.run::<(), u32>("__main_void", ())?;
            }
        } else {
            self.run::<(), ()>("_start", ())?;
        }
        call(self.store, ROOT_CONTEXT, &guest.create, (ROOT_CONTEXT, 0))?;
        let size = self.store.data().plugin_state.config.configuration.len() as u32;
        Ok(self.run("proxy_on_vm_start", (ROOT_CONTEXT, 0u32))? != Some(0u32)
            && self.run("proxy_on_configure", (ROOT_CONTEXT, size))? != Some(0u32))
    }

    fn run<P: WasmParams, R: WasmResults>(
        &mut self,
        name: &str,
        arguments: P,
    ) -> wasmtime::Result<Option<R>> {
        let callback = self.get(name)?;
        call(self.store, ROOT_CONTEXT, &callback, arguments)
    }
}
