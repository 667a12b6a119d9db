//! How requests ended, in more detail than [`Counts`] has, and the steps that they belong to.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Counts;

/// A request that has had no response for this long counts in [`BucketCounts::overdue`].
pub const OVERDUE_AFTER: Duration = Duration::from_secs(2);

/// The same, for [`BucketCounts::long_overdue`].
pub const LONG_OVERDUE_AFTER: Duration = Duration::from_secs(10);

/// The current step of each app that is in a rollout. It follows an update.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct StepIds {
    /// In an update that has a base, an app that is left out keeps its step, and 0 ends it.
    #[prost(btree_map = "string, fixed64", tag = "17")]
    pub by_app: BTreeMap<String, u64>,
}

impl StepIds {
    /// Returns the id of the step that a rollout's marker names. It is never 0.
    pub fn of(marker: &str) -> u64 {
        xxhash_rust::xxh64::xxh64(marker.as_bytes(), 0) | 1
    }

    /// Applies the steps of an update that has a base.
    pub fn apply(&mut self, changes: Self) {
        self.by_app.extend(changes.by_app);
        self.by_app.retain(|_, step| *step != 0);
    }
}

/// The outcomes of the versions in a report. It follows the report.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct OutcomeReport {
    /// There is one item for each of the report's versions, in the same order.
    #[prost(message, repeated, tag = "17")]
    pub versions: Vec<VersionOutcomes>,
}

/// How one version's requests have ended since the filter started.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct VersionOutcomes {
    /// The responses by class of status, from 1xx to 5xx.
    #[prost(uint64, repeated, tag = "1")]
    pub classes: Vec<u64>,
    /// The responses that began well, and then broke off through no act of the client.
    #[prost(uint64, tag = "2")]
    pub cut: u64,
    /// The requests whose client left before a response began.
    #[prost(uint64, tag = "3")]
    pub abandoned: u64,
    /// The requests that have not ended yet. This is no total.
    #[prost(uint64, tag = "4")]
    pub in_flight: u64,
    /// The step that `buckets` are about, or 0 if the app is in no rollout.
    #[prost(fixed64, tag = "5")]
    pub step: u64,
    /// The requests that began in that step, by bucket of users.
    #[prost(message, repeated, tag = "6")]
    pub buckets: Vec<BucketCounts>,
    /// The copies for the version's mirror, by [`CopyOutcome`]. No other field counts them.
    #[prost(uint64, repeated, tag = "7")]
    pub copies: Vec<u64>,
}

/// Says how a copy for a mirror ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CopyOutcome {
    /// The instance answered with a status below 500.
    Answered = 0,
    /// The instance answered with 500 or more, or not in time, or could not be reached.
    Failed = 1,
    /// The proxy did not send the copy, for example because too many were in flight.
    Dropped = 2,
}

impl CopyOutcome {
    /// Each outcome, in the order of [`VersionOutcomes::copies`], with its word in the metrics.
    pub const ALL: [(Self, &str); 3] =
        [(Self::Answered, "answered"), (Self::Failed, "failed"), (Self::Dropped, "dropped")];

    /// Returns the outcome of a copy that was sent. The status is 0 if there was no response.
    pub fn of_status(status: u16) -> Self {
        if (100..500).contains(&status) { Self::Answered } else { Self::Failed }
    }
}

/// The requests that one bucket of users began in one step.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct BucketCounts {
    /// Here a cut response is an error too, and a request with no response has no latency.
    #[prost(message, required, tag = "1")]
    pub counts: Counts,
    /// The requests whose client left before a response, or during one of a declared length.
    #[prost(uint64, tag = "2")]
    pub abandoned: u64,
    /// The responses with a 4xx, or with a gRPC status that blames the caller.
    #[prost(uint64, tag = "3")]
    pub client_errors: u64,
    /// The responses with a 3xx other than 304.
    #[prost(uint64, tag = "4")]
    pub redirects: u64,
    /// The responses with a 200 and a declared length of 0.
    #[prost(uint64, tag = "5")]
    pub empty: u64,
    /// The requests that are still waiting after [`OVERDUE_AFTER`]. They are not in `counts` yet.
    #[prost(uint64, tag = "6")]
    pub overdue: u64,
    /// Those of them that are still waiting after [`LONG_OVERDUE_AFTER`].
    #[prost(uint64, tag = "7")]
    pub long_overdue: u64,
    /// The requests that would have gone to an instance if it had not been ejected.
    #[prost(uint64, tag = "8")]
    pub diverted: u64,
}

impl From<Counts> for BucketCounts {
    fn from(counts: Counts) -> Self {
        Self { counts, ..Self::default() }
    }
}
