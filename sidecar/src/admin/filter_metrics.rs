//! The metrics that the filter of `--filter` defines.
//!
//! A filter may choose any text as a name. So the name is a label of one family for each kind,
//! where it needs no change to be valid, and can clash with nothing.

use serin_host::{MetricKind, MetricReading};

use super::exposition::Exposition;

/// A histogram repeats its name on some twenty lines, so the number of metrics bounds too little.
const MAX_BYTES: usize = 4 << 20;

/// At least what a line takes besides the name.
const LINE_BYTES: usize = 72;

pub(super) fn write(out: &mut Exposition, all: &[MetricReading]) {
    let mut bytes = 0;
    let fits = |reading: &&MetricReading| {
        bytes += size(reading);
        bytes <= MAX_BYTES
    };
    let shown = &all[..all.iter().take_while(fits).count()];
    let of = |kind| shown.iter().filter(move |reading| reading.metric.kind == kind);

    let mut counters = out.counter("filter_events_total", "The filter's counters.");
    for MetricReading { metric, .. } in of(MetricKind::Counter) {
        counters.sample(&[("name", &metric.name)], metric.value);
    }
    let mut gauges = out.gauge("filter_value", "The filter's gauges.");
    for MetricReading { metric, .. } in of(MetricKind::Gauge) {
        // One that was lowered past zero has wrapped round.
        gauges.sample(&[("name", &metric.name)], metric.value.cast_signed());
    }
    let mut histograms = out.histogram("filter_samples", "The filter's histograms.");
    for MetricReading { metric, buckets, .. } in of(MetricKind::Histogram) {
        let name = ("name", &*metric.name);
        for (bound, count) in buckets {
            histograms.line("_bucket", &[name, ("le", &bound.to_string())], count);
        }
        histograms.line("_bucket", &[name, ("le", "+Inf")], metric.samples);
        histograms.line("_sum", &[name], metric.value);
        histograms.line("_count", &[name], metric.samples);
    }
    out.gauge("filter_omitted_metrics", "The filter's metrics past the first 4 MiB of them.")
        .is(all.len() - shown.len());
}

/// At least the bytes of its lines.
fn size(MetricReading { metric, buckets, .. }: &MetricReading) -> usize {
    let lines = if buckets.is_empty() { 1 } else { buckets.len() + 3 };
    let escapes = metric.name.matches(['\\', '"', '\n']).count();
    lines * (LINE_BYTES + metric.name.len() + escapes)
}
