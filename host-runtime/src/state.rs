//! What host calls can reach.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use wasmtime::{Memory, StoreLimits, StoreLimitsBuilder, TypedFunc};

use crate::http_contexts::HttpContexts;
use crate::metrics::Cell;
use crate::plugin::Common;
use crate::queues::Inbox;
use crate::{CallId, CallResponse, Effect, LogLevel, StreamId};

pub(crate) const ROOT_CONTEXT: u32 = 1;

/// A line costs the proxy a system call or more.
const LOG_COST: usize = 100_000;

const MAX_TABLE_ELEMENTS: usize = 1 << 20;

pub(crate) struct State<S> {
    pub(crate) common: Arc<Common>,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) lasting: Lasting<S>,
    pub(crate) limits: StoreLimits,
    pub(crate) memory: Option<Memory>,
    /// Taken while it runs, so that it cannot be entered again through a host call.
    pub(crate) allocator: Option<TypedFunc<u32, u32>>,
    /// The context that host calls act on.
    pub(crate) effective: u32,
    /// What host calls may still do in this callback. Fuel alone counts only the guest's work.
    pub(crate) allowance: u64,
    /// The bytes on their way to the guest.
    pub(crate) outgoing: Vec<u8>,
    pub(crate) calls: HashSet<CallId>,
    /// The response that the current callback is about.
    pub(crate) call_response: CallResponse,
    pub(crate) root_properties: BTreeMap<Vec<u8>, Vec<u8>>,
    pub(crate) metrics: BTreeMap<u32, Arc<Cell>>,
    /// What standard output and standard error have of a line that has not ended yet.
    pub(crate) output: [Vec<u8>; 2],
    warned: Vec<&'static str>,
}

/// The part that outlives a trap.
pub(crate) struct Lasting<S> {
    pub(crate) streams: HashMap<StreamId, Open<S>, BuildHasherDefault<IdHasher>>,
    pub(crate) effects: VecDeque<Effect>,
    pub(crate) http_contexts: HttpContexts,
    last_id: u32,
}

pub(crate) struct Open<S> {
    pub(crate) stream: S,
    /// Whether the current instance has a context for it.
    pub(crate) known: bool,
}

impl<S> Default for Lasting<S> {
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
    pub(crate) fn new(common: Arc<Common>, inbox: Arc<Inbox>, lasting: Lasting<S>) -> Self {
        let limits = StoreLimitsBuilder::new()
            .memory_size(common.config.limits.memory_bytes)
            .table_elements(MAX_TABLE_ELEMENTS)
            .memories(1)
            .tables(4);
        Self {
            common,
            inbox,
            lasting,
            limits: limits.build(),
            memory: None,
            allocator: None,
            effective: ROOT_CONTEXT,
            allowance: 0,
            outgoing: Vec::new(),
            calls: HashSet::new(),
            call_response: CallResponse::default(),
            root_properties: BTreeMap::new(),
            metrics: BTreeMap::new(),
            output: Default::default(),
            warned: Vec::new(),
        }
    }

    /// For a context or a call. Ids are not soon reused, since a guest may hold on to an old one.
    pub(crate) fn fresh_id(&mut self) -> u32 {
        loop {
            let id = self.lasting.last_id.wrapping_add(1).max(ROOT_CONTEXT + 1);
            self.lasting.last_id = id;
            if !self.lasting.streams.contains_key(&StreamId(id))
                && !self.calls.contains(&CallId(id))
            {
                return id;
            }
        }
    }

    pub(crate) fn spend(&mut self, work: usize) {
        self.allowance = self.allowance.saturating_sub(work as u64);
    }

    /// Logs the host's own word about the guest, at the guest's cost.
    pub(crate) fn log(&mut self, level: LogLevel, message: &str) {
        self.common.log(level, message.as_bytes());
        self.spend(LOG_COST);
    }

    /// Logs the guest's own line.
    pub(crate) fn log_for_guest(&mut self, level: LogLevel, line: &[u8]) {
        if level >= LogLevel::Error && self.effective != ROOT_CONTEXT {
            self.lasting.http_contexts.note_error(line);
        }
        self.common.log(level, line);
        self.spend(if level >= self.common.config.log_level { LOG_COST } else { 0 });
    }

    /// For what a guest may run into on every request.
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

impl<S> Lasting<S> {
    /// The stream of this context, if the current instance has it.
    pub(crate) fn stream(&mut self, context: u32) -> Option<&mut S> {
        self.streams
            .get_mut(&StreamId(context))
            .filter(|open| open.known)
            .map(|open| &mut open.stream)
    }
}

/// Stream ids are counted out here, so they need spreading but no defence.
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
