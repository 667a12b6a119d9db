//! What a filter has counted.

use std::time::Duration;

/// The upper bounds of the latency histogram, two to each doubling, from 64 µs to 50 s.
/// One more bucket holds everything slower.
pub const LATENCY_BOUNDS_MICROS: [u64; 40] = {
    let mut bounds = [0; 40];
    let mut index = 0;
    while index < bounds.len() {
        bounds[index] = (if index % 2 == 0 { 64 } else { 96 }) << (index / 2);
        index += 1;
    }
    bounds
};

/// A filter's totals since it started, for the versions that had traffic since its last report.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Report {
    /// As in [`Poll`](super::Poll).
    #[prost(string, tag = "1")]
    pub worker: String,
    /// The totals.
    #[prost(message, repeated, tag = "2")]
    pub versions: Vec<VersionCounts>,
}

/// A filter's totals for one version.
#[derive(Clone, PartialEq, prost::Message)]
pub struct VersionCounts {
    /// The app's name.
    #[prost(string, tag = "1")]
    pub app: String,
    /// The version's id.
    #[prost(string, tag = "2")]
    pub version: String,
    /// All its requests.
    #[prost(message, required, tag = "3")]
    pub total: Counts,
    /// Its requests by bucket of users, while the app's settings have asked for that.
    #[prost(message, repeated, tag = "4")]
    pub buckets: Vec<Counts>,
}

/// Requests, errors and latency.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Counts {
    /// Requests that have ended or been answered.
    #[prost(uint64, tag = "1")]
    pub requests: u64,
    /// Those that ended in a 5xx or in a gRPC server error.
    #[prost(uint64, tag = "2")]
    pub errors: u64,
    /// Connections that failed, including those that a retry made good.
    #[prost(uint64, tag = "3")]
    pub connect_failures: u64,
    /// Requests per bucket of [`LATENCY_BOUNDS_MICROS`]. Empty buckets at the end are left out.
    #[prost(uint64, repeated, tag = "4")]
    pub latency: Vec<u64>,
    /// The sum of all latencies.
    #[prost(uint64, tag = "5")]
    pub latency_sum_micros: u64,
}

impl Counts {
    /// Counts one request, whose response began after `latency`.
    pub fn record(&mut self, latency: Duration, error: bool, connect_failures: u64) {
        let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX);
        let bucket = LATENCY_BOUNDS_MICROS.partition_point(|&bound| bound < micros);
        if self.latency.len() <= bucket {
            self.latency.resize(bucket + 1, 0);
        }
        self.latency[bucket] += 1;
        self.latency_sum_micros = self.latency_sum_micros.saturating_add(micros);
        self.requests += 1;
        self.errors += u64::from(error);
        self.connect_failures += connect_failures;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_falls_in_the_first_bucket_that_holds_it() {
        let mut counts = Counts::default();
        for micros in [0, 64, 65, 128] {
            counts.record(Duration::from_micros(micros), micros == 0, 2);
        }
        assert_eq!(counts.latency, [2, 1, 1]);
        assert_eq!((counts.requests, counts.errors, counts.connect_failures), (4, 1, 8));

        counts.record(Duration::MAX, false, 0);
        assert_eq!(counts.latency.get(LATENCY_BOUNDS_MICROS.len()), Some(&1));
    }
}
