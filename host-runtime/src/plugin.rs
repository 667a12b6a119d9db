//! Compiles a module, and configures it as a plugin.

use std::sync::{Arc, Mutex};

use wasmtime::{Engine, InstancePre};

use crate::metrics::Metrics;
use crate::queues::Queues;
use crate::state::State;
use crate::{Direction, LocalSharedData, Metric, MetricReader, SharedData, Stream, abi, guest};

/// Says why a guest cannot be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The bytes do not compile.
    #[error("it is not a usable WebAssembly module: {0}")]
    Compile(String),
    /// It is a module, but not one for this ABI.
    #[error("it is not a proxy-wasm filter for ABI 0.2.1: {0}")]
    Abi(String),
    /// The guest trapped while it started.
    #[error("it failed while starting: {0}")]
    Start(String),
    /// The guest refused its configuration.
    #[error("it refused its configuration; its own log line may say why")]
    Configuration,
}

/// Holds a compiled guest.
#[derive(Clone)]
pub struct Module(wasmtime::Module);

impl Module {
    /// Compiles on the calling thread, which takes a second or so for a big module.
    pub fn compile(wasm: &[u8]) -> Result<Self, LoadError> {
        if !wasm.starts_with(b"\0asm") {
            return Err(LoadError::Compile("it does not begin as a .wasm file does".into()));
        }
        // Guests are limited by fuel and not by time. Fuel needs no timer thread, and a busy
        // machine cannot use it up.
        let mut config = wasmtime::Config::new();
        config.consume_fuel(true).generate_address_map(false).wasm_backtrace_max_frames(None);
        #[cfg(feature = "test-cache")]
        let compile = crate::precompiled::load_or_compile;
        #[cfg(not(feature = "test-cache"))]
        let compile = wasmtime::Module::from_binary;
        let module = Engine::new(&config).and_then(|engine| compile(&engine, wasm));
        let module = module.map_err(|error| LoadError::Compile(format!("{error:#}")))?;
        let markers = ["proxy_abi_version_0_2_1", "proxy_abi_version_0_2_0"];
        if markers.iter().all(|marker| module.get_export(marker).is_none()) {
            return Err(LoadError::Abi(format!("it does not export {}", markers[0])));
        }
        Ok(Self(module))
    }
}

/// Lists the levels of a guest's log, starting with the least severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum LogLevel {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
    Critical,
}

/// Takes one line, with no control characters in it.
pub type Log = Arc<dyn Fn(LogLevel, &str) + Send + Sync>;

/// Limits what one instance may use. A unit of fuel is about one wasm instruction.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// An instance may use this much memory. The default is 256 MiB.
    pub memory_bytes: usize,
    /// One callback of a stream may use this much fuel. The default is 200 million.
    pub stream_fuel: u64,
    /// Any other callback may use this much fuel, since it may have to apply a whole map. The
    /// default is 4 billion.
    pub root_fuel: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_bytes: 256 << 20, stream_fuel: 200_000_000, root_fuel: 4_000_000_000 }
    }
}

/// Says how a module is run. Start from [`Config::new`].
#[non_exhaustive]
pub struct Config {
    /// The plugin's name is also its VM id.
    pub name: String,
    /// The guest receives these bytes as its plugin configuration.
    pub configuration: Vec<u8>,
    /// The guest may make HTTP calls to these names.
    pub upstreams: Vec<String>,
    /// These properties are the same in every context. Each item is a path and its value.
    pub properties: Vec<(Vec<u8>, Vec<u8>)>,
    /// These limits apply to each instance.
    pub limits: Limits,
    /// The instances keep their shared data here.
    pub shared_data: Arc<dyn SharedData>,
    /// This receives the guest's log lines, and reports of its traps.
    pub log: Log,
    /// Lines below this level are not logged.
    pub log_level: LogLevel,
}

impl Config {
    /// Returns settings with no configuration, no upstreams, new shared data, and a log that
    /// discards everything.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            configuration: Vec::new(),
            upstreams: Vec::new(),
            properties: Vec::new(),
            limits: Limits::default(),
            shared_data: Arc::new(LocalSharedData::default()),
            log: Arc::new(|_, _| {}),
            log_level: LogLevel::Info,
        }
    }
}

/// Holds what all instances of a plugin share.
pub(crate) struct PluginState {
    pub(crate) config: Config,
    pub(crate) queues: Mutex<Queues>,
    pub(crate) metrics: Mutex<Metrics>,
}

impl PluginState {
    pub(crate) const MAX_LINE_BYTES: usize = 8192;

    pub(crate) fn log(&self, level: LogLevel, message: &[u8]) {
        if level >= self.config.log_level {
            let text = String::from_utf8_lossy(&message[..message.len().min(Self::MAX_LINE_BYTES)]);
            (self.config.log)(level, &text.trim_end().replace(char::is_control, " "));
        }
    }
}

/// Holds a configured module, from which each worker starts a [`Vm`](crate::Vm).
pub struct Plugin<S: Stream> {
    pub(crate) linked: InstancePre<State<S>>,
    pub(crate) plugin_state: Arc<PluginState>,
}

impl<S: Stream> Clone for Plugin<S> {
    fn clone(&self) -> Self {
        Self { linked: self.linked.clone(), plugin_state: self.plugin_state.clone() }
    }
}

impl<S: Stream> Plugin<S> {
    /// Links the module. None of its code runs yet.
    pub fn new(module: &Module, config: Config) -> Result<Self, LoadError> {
        let linked = abi::link(&module.0).map_err(|error| LoadError::Abi(format!("{error:#}")))?;
        Ok(Self {
            linked,
            plugin_state: Arc::new(PluginState {
                config,
                queues: Mutex::default(),
                metrics: Mutex::default(),
            }),
        })
    }

    /// Returns the metrics that the guest has defined.
    pub fn metrics(&self) -> Vec<Metric> {
        self.metric_reader().read().into_iter().map(|reading| reading.metric).collect()
    }

    /// Returns a reader for the metrics, which also gives the buckets of histograms.
    pub fn metric_reader(&self) -> MetricReader {
        MetricReader(self.plugin_state.clone())
    }

    /// Returns whether the guest has a callback for the body in this direction.
    pub fn reads_body(&self, direction: Direction) -> bool {
        self.linked.module().get_export(guest::BODY_CALLBACKS[direction as usize]).is_some()
    }
}
