//! Stores the metrics that guests define.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::lock;
use crate::plugin::PluginState;

const MAX_METRICS: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;

pub(crate) const OVER_LIMIT: &str =
    "the filter defines over 10000 metrics, or a name of over 1024 bytes; those are not kept";

/// The kinds are in the order of the ABI's numbers.
pub(crate) const KINDS: [MetricKind; 3] =
    [MetricKind::Counter, MetricKind::Gauge, MetricKind::Histogram];

/// These are the upper bounds of a histogram's buckets. They are Envoy's, except that 0 replaces
/// 0.5.
const BOUNDS: [u64; 19] = [
    0, 1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000, 600_000,
    1_800_000, 3_600_000,
];

/// Lists the kinds of metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// A counter only rises.
    Counter,
    /// A gauge can be set, raised and lowered.
    Gauge,
    /// A histogram takes samples, and keeps their sum and number.
    Histogram,
}

/// Holds one metric's state, over all instances of a plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    /// The name is as the guest gave it, and may hold any character.
    pub name: String,
    /// The guest defined the metric with this kind.
    pub kind: MetricKind,
    /// This is the metric's value, or the sum of a histogram's samples.
    pub value: u64,
    /// A histogram has taken this many samples.
    pub samples: u64,
}

/// Holds a metric, with its buckets if it is a histogram.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MetricReading {
    /// This holds the metric's name, kind and totals.
    pub metric: Metric,
    /// Each item is an upper bound, and the number of samples that do not exceed it.
    pub buckets: Vec<(u64, u64)>,
}

/// Stores one metric. Each instance keeps its own reference to it, so that counting takes no lock.
pub(crate) struct MetricCell {
    name: String,
    kind: MetricKind,
    value: AtomicU64,
    /// For a histogram, this counts the samples up to each bound, and then those over the last
    /// bound.
    buckets: Box<[AtomicU64]>,
}

impl MetricCell {
    fn new(kind: MetricKind, name: &str) -> Arc<Self> {
        let buckets = if kind == MetricKind::Histogram { BOUNDS.len() + 1 } else { 0 };
        let buckets = (0..buckets).map(|_| 0.into()).collect();
        Arc::new(Self { name: name.to_owned(), kind, value: 0.into(), buckets })
    }

    fn read(&self) -> MetricReading {
        let mut samples = 0;
        let totals = Vec::from_iter(self.buckets.iter().map(|bucket| {
            samples += bucket.load(Relaxed);
            samples
        }));
        let (name, value) = (self.name.clone(), self.value.load(Relaxed));
        MetricReading {
            metric: Metric { name, kind: self.kind, value, samples },
            buckets: BOUNDS.into_iter().zip(totals).collect(),
        }
    }

    pub(crate) fn record(&self, value: u64) {
        match self.kind {
            MetricKind::Gauge => self.value.store(value, Relaxed),
            MetricKind::Counter | MetricKind::Histogram => {
                self.value.fetch_add(value, Relaxed);
            }
        }
        if let Some(bucket) = self.buckets.get(BOUNDS.partition_point(|&bound| bound < value)) {
            bucket.fetch_add(1, Relaxed);
        }
    }

    /// Adds the offset if the metric's kind allows that, and returns whether it did.
    pub(crate) fn increment(&self, offset: i64) -> bool {
        let allowed =
            self.kind == MetricKind::Gauge || (self.kind == MetricKind::Counter && offset > 0);
        if allowed {
            self.value.fetch_add(offset.cast_unsigned(), Relaxed);
        }
        allowed
    }

    pub(crate) fn value(&self) -> Option<u64> {
        (self.kind != MetricKind::Histogram).then(|| self.value.load(Relaxed))
    }
}

pub(crate) struct Metrics {
    /// A metric's id is its position plus one. The first of each kind is never shown.
    cells: Vec<Arc<MetricCell>>,
    /// There is one map for each kind, from a name to its id.
    ids: [HashMap<String, u32>; KINDS.len()],
}

impl Default for Metrics {
    fn default() -> Self {
        Self { cells: KINDS.map(|kind| MetricCell::new(kind, "")).into(), ids: Default::default() }
    }
}

impl Metrics {
    /// Returns the id of a metric that accepts values and is never shown. Metrics beyond the limits
    /// get this id.
    pub(crate) fn discarding(kind: MetricKind) -> u32 {
        kind as u32 + 1
    }

    /// Returns the metric's id, which is the same in every instance, or `None` if a limit is
    /// reached.
    pub(crate) fn define(&mut self, kind: MetricKind, name: &str) -> Option<u32> {
        if let Some(&id) = self.ids[kind as usize].get(name) {
            return Some(id);
        }
        if self.shown().len() == MAX_METRICS || name.len() > MAX_NAME_BYTES {
            return None;
        }
        self.cells.push(MetricCell::new(kind, name));
        let id = self.cells.len() as u32;
        self.ids[kind as usize].insert(name.to_owned(), id);
        Some(id)
    }

    pub(crate) fn get(&self, id: u32) -> Option<Arc<MetricCell>> {
        self.cells.get((id as usize).wrapping_sub(1)).cloned()
    }

    pub(crate) fn shown(&self) -> &[Arc<MetricCell>] {
        &self.cells[KINDS.len()..]
    }
}

/// Reads a plugin's metrics, from any thread.
#[derive(Clone)]
pub struct MetricReader(pub(crate) Arc<PluginState>);

impl MetricReader {
    /// Returns the metrics in the order of their definition.
    pub fn read(&self) -> Vec<MetricReading> {
        // The list is copied, so that a guest which defines a metric does not wait for this
        // reading.
        let cells = lock(&self.0.metrics).shown().to_vec();
        cells.iter().map(|cell| cell.read()).collect()
    }
}
