//! A compiled module, and its configuration.

use std::sync::{Arc, Mutex};

use wasmtime::{Engine, InstancePre};

use crate::metrics::Metrics;
use crate::queues::Queues;
use crate::state::State;
use crate::{Direction, LocalSharedData, Metric, MetricReader, SharedData, Stream, abi, guest};

/// Why a guest cannot be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The bytes do not compile.
    #[error("it is not a usable WebAssembly module: {0}")]
    Compile(String),
    /// It is a module, but not one for this ABI.
    #[error("it is not a proxy-wasm filter for ABI 0.2.1: {0}")]
    Abi(String),
    /// It trapped while it started.
    #[error("it failed while starting: {0}")]
    Start(String),
    /// It said no to its configuration.
    #[error("it refused its configuration; its own log line may say why")]
    Configuration,
}

/// A compiled guest.
#[derive(Clone)]
pub struct Module(wasmtime::Module);

impl Module {
    /// Compiles on the calling thread, which takes a second or so for a big module.
    pub fn compile(wasm: &[u8]) -> Result<Self, LoadError> {
        if !wasm.starts_with(b"\0asm") {
            return Err(LoadError::Compile("it does not begin as a .wasm file does".into()));
        }
        // Fuel and not a clock: it needs no thread, and a busy machine cannot make it run out.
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

/// The levels of a guest's log, from the least severe.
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

/// What one instance may use. A unit of fuel is about one wasm instruction.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Its memory. By default, 256 MiB.
    pub memory_bytes: usize,
    /// The fuel for one callback of a stream. By default, 200 million.
    pub stream_fuel: u64,
    /// The fuel for any other callback, which may have a whole map to take in. By default, 4 billion.
    pub root_fuel: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_bytes: 256 << 20, stream_fuel: 200_000_000, root_fuel: 4_000_000_000 }
    }
}

/// How a module is run. Start from [`Config::new`].
#[non_exhaustive]
pub struct Config {
    /// The plugin's name, which is also its VM id.
    pub name: String,
    /// The plugin configuration.
    pub configuration: Vec<u8>,
    /// The names that it may make HTTP calls to.
    pub upstreams: Vec<String>,
    /// The properties that are the same in every context, each as its path and its value.
    pub properties: Vec<(Vec<u8>, Vec<u8>)>,
    /// What each instance may use.
    pub limits: Limits,
    /// Its shared data.
    pub shared_data: Arc<dyn SharedData>,
    /// Where its log goes, and word of its traps.
    pub log: Log,
    /// The least that is logged.
    pub log_level: LogLevel,
}

impl Config {
    /// No configuration, no upstreams, shared data of its own, and a log that goes nowhere.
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

/// What all instances of a plugin have in common.
pub(crate) struct Common {
    pub(crate) config: Config,
    pub(crate) queues: Mutex<Queues>,
    pub(crate) metrics: Mutex<Metrics>,
}

impl Common {
    pub(crate) const MAX_LINE_BYTES: usize = 8192;

    pub(crate) fn log(&self, level: LogLevel, message: &[u8]) {
        if level >= self.config.log_level {
            let text = String::from_utf8_lossy(&message[..message.len().min(Self::MAX_LINE_BYTES)]);
            (self.config.log)(level, &text.trim_end().replace(char::is_control, " "));
        }
    }
}

/// A configured module, from which each worker starts a [`Vm`](crate::Vm).
pub struct Plugin<S: Stream> {
    pub(crate) linked: InstancePre<State<S>>,
    pub(crate) common: Arc<Common>,
}

impl<S: Stream> Clone for Plugin<S> {
    fn clone(&self) -> Self {
        Self { linked: self.linked.clone(), common: self.common.clone() }
    }
}

impl<S: Stream> Plugin<S> {
    /// Links the module. None of its code runs yet.
    pub fn new(module: &Module, config: Config) -> Result<Self, LoadError> {
        let linked = abi::link(&module.0).map_err(|error| LoadError::Abi(format!("{error:#}")))?;
        Ok(Self {
            linked,
            common: Arc::new(Common {
                config,
                queues: Mutex::default(),
                metrics: Mutex::default(),
            }),
        })
    }

    /// The metrics that it has defined.
    pub fn metrics(&self) -> Vec<Metric> {
        self.metric_reader().read().into_iter().map(|reading| reading.metric).collect()
    }

    /// Gives its metrics whenever asked, with the buckets of histograms.
    pub fn metric_reader(&self) -> MetricReader {
        MetricReader(self.common.clone())
    }

    /// Whether it has a callback for this body at all.
    pub fn reads_body(&self, direction: Direction) -> bool {
        self.linked.module().get_export(guest::BODY_CALLBACKS[direction as usize]).is_some()
    }
}
