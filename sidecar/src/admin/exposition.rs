//! Prometheus's text format.

use std::fmt::{Display, Write};

use serin_routemap::feed::{Counts, LATENCY_BOUNDS_MICROS};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The range of histogram bounds that are shown: each power of two from about 1 ms to 17 s.
const SHOWN_BOUNDS: std::ops::RangeInclusive<u64> = 1 << 10..=1 << 24;

type Labels<'a> = [(&'a str, &'a str)];

#[derive(Default)]
pub(super) struct Exposition(pub(super) String);

/// One metric, to which samples are added.
pub(super) struct Family<'a> {
    name: &'a str,
    text: &'a mut String,
}

impl Exposition {
    pub(super) fn gauge<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family("gauge", name, help)
    }

    pub(super) fn counter<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family("counter", name, help)
    }

    pub(super) fn histogram<'a>(&'a mut self, name: &'a str, help: &str) -> Family<'a> {
        self.family("histogram", name, help)
    }

    fn family<'a>(&'a mut self, kind: &str, name: &'a str, help: &str) -> Family<'a> {
        let _ = write!(self.0, "# HELP serin_{name} {help}\n# TYPE serin_{name} {kind}\n");
        Family { name, text: &mut self.0 }
    }
}

impl Family<'_> {
    /// Writes the only sample of a metric that has no labels.
    pub(super) fn is(&mut self, value: impl Display) {
        self.sample(&[], value);
    }

    pub(super) fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.line("", labels, value);
    }

    pub(super) fn latencies(&mut self, labels: &Labels, counts: &Counts) {
        let below = |end: usize| {
            counts.latency.iter().take(end).fold(0, |sum: u64, n| sum.saturating_add(*n))
        };
        let shown =
            |(_, bound): &(usize, &u64)| bound.is_power_of_two() && SHOWN_BOUNDS.contains(bound);
        for (at, bound) in LATENCY_BOUNDS_MICROS.iter().enumerate().filter(shown) {
            let bound = (*bound as f64 / 1e6).to_string();
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), below(at + 1));
        }
        self.line("_bucket", &[labels, &[("le", "+Inf")]].concat(), below(usize::MAX));
        self.line("_sum", labels, counts.latency_sum_micros as f64 / 1e6);
        self.line("_count", labels, below(usize::MAX));
    }

    pub(super) fn line(&mut self, suffix: &str, labels: &Labels, value: impl Display) {
        let _ = write!(self.text, "serin_{}{suffix}", self.name);
        for (at, (name, value)) in labels.iter().enumerate() {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = write!(self.text, "{}{name}=\"{value}\"", if at == 0 { '{' } else { ',' });
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}
