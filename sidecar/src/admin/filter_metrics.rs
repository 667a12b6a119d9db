//! The metrics that the filter of `--filter` defines.
//!
//! A filter may use any text as a metric's name. So each kind of metric is one family, with the
//! name as a label. There the name is always valid and cannot clash with another metric.

use serin_host::{MetricKind, MetricReading};

use super::exposition::Exposition;

/// The limit on output. Limiting the number of metrics is not enough, since a histogram repeats its
/// name on about twenty lines.
const MAX_BYTES: usize = 4 << 20;

/// An upper bound on the bytes of a line, without the metric's name.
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
        // A gauge that went below zero has wrapped around, so read it as signed.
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

/// Returns an upper bound on the bytes of the metric's lines.
fn size(MetricReading { metric, buckets, .. }: &MetricReading) -> usize {
    let lines = if buckets.is_empty() { 1 } else { buckets.len() + 3 };
    let escapes = metric.name.matches(['\\', '"', '\n']).count();
    lines * (LINE_BYTES + metric.name.len() + escapes)
}
