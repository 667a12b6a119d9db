//! Holds the state that host calls can reach.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use wasmtime::{Memory, StoreLimits, StoreLimitsBuilder, TypedFunc};

use crate::http_contexts::HttpContexts;
use crate::metrics::MetricCell;
use crate::plugin::PluginState;
use crate::queues::Inbox;
use crate::{CallId, CallResponse, Effect, LogLevel, StreamId};

pub(crate) const ROOT_CONTEXT: u32 = 1;

/// A log line is charged this much, because it costs the proxy at least one system call.
const LOG_COST: usize = 100_000;

const MAX_TABLE_ELEMENTS: usize = 1 << 20;

pub(crate) struct State<S> {
    pub(crate) plugin_state: Arc<PluginState>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) persistent: Persistent<S>,
    pub(crate) limits: StoreLimits,
    pub(crate) memory: Option<Memory>,
    /// The allocator is taken out while it runs, so that a host call cannot enter it again.
    pub(crate) allocator: Option<TypedFunc<u32, u32>>,
    /// Host calls act on this context.
    pub(crate) effective: u32,
    /// This limits the work of host calls in the current callback, because fuel counts only the
    /// guest's own work.
    pub(crate) budget: u64,
    /// This buffer is reused for the bytes that are returned to the guest.
    pub(crate) outgoing: Vec<u8>,
    pub(crate) calls: HashSet<CallId>,
    /// The current callback is about this response.
    pub(crate) call_response: CallResponse,
    pub(crate) root_properties: BTreeMap<Vec<u8>, Vec<u8>>,
    pub(crate) metrics: BTreeMap<u32, Arc<MetricCell>>,
    /// These hold the unfinished line of standard output and of standard error.
    pub(crate) output: [Vec<u8>; 2],
    warned: Vec<&'static str>,
}

/// Holds the part of the state that survives a trap.
pub(crate) struct Persistent<S> {
    pub(crate) streams: HashMap<StreamId, OpenStream<S>, BuildHasherDefault<IdHasher>>,
    pub(crate) effects: VecDeque<Effect>,
    pub(crate) http_contexts: HttpContexts,
    last_id: u32,
}

pub(crate) struct OpenStream<S> {
    pub(crate) stream: S,
    /// This is true if the current instance has a context for the stream.
    pub(crate) has_context: bool,
}

impl<S> Default for Persistent<S> {
    fn default() -> Self {
        Self {
            streams: HashMap::default(),
            effects: VecDeque::new(),
            http_contexts: HttpContexts::default(),
            last_id: ROOT_CONTEXT,
        }
    }
}

impl<S> State<S> {
    pub(crate) fn new(
        plugin_state: Arc<PluginState>,
        inbox: Arc<Inbox>,
        persistent: Persistent<S>,
    ) -> Self {
        let limits = StoreLimitsBuilder::new()
            .memory_size(plugin_state.config.limits.memory_bytes)
            .table_elements(MAX_TABLE_ELEMENTS)
            .memories(1)
            .tables(4);
        Self {
            plugin_state,
            inbox,
            persistent,
            limits: limits.build(),
            memory: None,
            allocator: None,
            effective: ROOT_CONTEXT,
            budget: 0,
            outgoing: Vec::new(),
            calls: HashSet::new(),
            call_response: CallResponse::default(),
            root_properties: BTreeMap::new(),
            metrics: BTreeMap::new(),
            output: Default::default(),
            warned: Vec::new(),
        }
    }

    /// Returns an id for a context or a call. Ids are not reused soon, because a guest may keep an
    /// old one.
    pub(crate) fn fresh_id(&mut self) -> u32 {
        loop {
            let id = self.persistent.last_id.wrapping_add(1).max(ROOT_CONTEXT + 1);
            self.persistent.last_id = id;
            if !self.persistent.streams.contains_key(&StreamId(id))
                && !self.calls.contains(&CallId(id))
            {
                return id;
            }
        }
    }

    pub(crate) fn spend(&mut self, work: usize) {
        self.budget = self.budget.saturating_sub(work as u64);
    }

    /// Logs the host's own message about the guest, and charges the guest for it.
    pub(crate) fn log(&mut self, level: LogLevel, message: &str) {
        self.plugin_state.log(level, message.as_bytes());
        self.spend(LOG_COST);
    }

    /// Logs the guest's own line.
    pub(crate) fn log_for_guest(&mut self, level: LogLevel, line: &[u8]) {
        if level >= LogLevel::Error && self.effective != ROOT_CONTEXT {
            self.persistent.http_contexts.note_error(line);
        }
        self.plugin_state.log(level, line);
        self.spend(if level >= self.plugin_state.config.log_level { LOG_COST } else { 0 });
    }

    /// Logs a warning only once, because a guest may cause it on every request.
    pub(crate) fn warn_once(&mut self, message: &'static str) {
        if !self.warned.contains(&message) {
            self.warned.push(message);
            self.log(LogLevel::Warn, message);
        }
    }

    /// Logs what the guest has written to standard output and standard error.
    pub(crate) fn flush_output(&mut self) {
        for (at, level) in [LogLevel::Info, LogLevel::Error].into_iter().enumerate() {
            let text = std::mem::take(&mut self.output[at]);
            if !text.trim_ascii().is_empty() {
                self.log_for_guest(level, &text);
            }
        }
    }
}

impl<S> Persistent<S> {
    /// Returns the stream of this context, if the current instance has it.
    pub(crate) fn stream(&mut self, context: u32) -> Option<&mut S> {
        self.streams
            .get_mut(&StreamId(context))
            .filter(|open| open.has_context)
            .map(|open| &mut open.stream)
    }
}

/// Hashes stream ids cheaply. The host assigns them, so nobody can choose ids that collide.
#[derive(Default)]
pub(crate) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u32(byte.into()));
    }

    fn write_u32(&mut self, id: u32) {
        self.0 = (self.0 ^ u64::from(id)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
