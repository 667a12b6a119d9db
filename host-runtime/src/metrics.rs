//! The metrics that guests define.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MAX_METRICS: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;

/// The kinds of metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// It only rises.
    Counter,
    /// It is set, and rises and falls.
    Gauge,
    /// It is given samples, of which the sum and the number are kept.
    Histogram,
}

/// One metric's state, over all instances of a plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    /// As the guest gave it; it may hold any character.
    pub name: String,
    /// Its kind.
    pub kind: MetricKind,
    /// Its value, or the sum of a histogram's samples.
    pub value: u64,
    /// The number of a histogram's samples.
    pub samples: u64,
}

/// Each instance holds these itself, so that counting takes no lock.
pub(crate) struct Cell {
    name: String,
    kind: MetricKind,
    value: AtomicU64,
    samples: AtomicU64,
}

impl Cell {
    pub(crate) fn record(&self, value: u64) {
        match self.kind {
            MetricKind::Gauge => self.value.store(value, Relaxed),
            MetricKind::Counter | MetricKind::Histogram => {
                self.value.fetch_add(value, Relaxed);
            }
        }
        self.samples.fetch_add((self.kind == MetricKind::Histogram).into(), Relaxed);
    }

    /// Returns whether its kind allows that.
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

#[derive(Default)]
pub(crate) struct Metrics(Vec<Arc<Cell>>);

impl Metrics {
    /// The metric's id, which is the same in every instance. `None` beyond the limits.
    pub(crate) fn define(&mut self, kind: MetricKind, name: &str) -> Option<u32> {
        if let Some(at) = self.0.iter().position(|cell| cell.kind == kind && cell.name == name) {
            return Some(at as u32 + 1);
        }
        if self.0.len() == MAX_METRICS || name.len() > MAX_NAME_BYTES {
            return None;
        }
        self.0.push(Arc::new(Cell {
            name: name.to_owned(),
            kind,
            value: 0.into(),
            samples: 0.into(),
        }));
        Some(self.0.len() as u32)
    }

    pub(crate) fn get(&self, id: u32) -> Option<Arc<Cell>> {
        self.0.get((id as usize).wrapping_sub(1)).cloned()
    }

    pub(crate) fn read(&self) -> Vec<Metric> {
        let read = |cell: &Arc<Cell>| Metric {
            name: cell.name.clone(),
            kind: cell.kind,
            value: cell.value.load(Relaxed),
            samples: cell.samples.load(Relaxed),
        };
        self.0.iter().map(read).collect()
    }
}
