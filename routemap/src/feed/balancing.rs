//! How an app's requests are spread over its instances, and which instances a filter leaves out.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Feature;

/// A request is tried on this many more instances, unless its app says otherwise.
pub const DEFAULT_RETRIES: u32 = 2;

/// An app may ask for at most this many retries.
pub const MAX_RETRIES: u32 = 5;

/// The balancing of each app that has any of its keys. It follows an update.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct BalancingByApp {
    /// In an update that has a base, an app that is left out keeps its settings.
    #[prost(btree_map = "string, message", tag = "18")]
    pub by_app: BTreeMap<String, Balancing>,
}

/// One app's balancing. The default value is that of an app with none of the keys.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Balancing {
    /// If true, an instance keeps its share however it fails.
    #[prost(bool, tag = "1")]
    pub never_ejects: bool,
    /// This is the number of a [`Method`].
    #[prost(enumeration = "Method", tag = "2")]
    pub method: i32,
    /// A new instance's share rises over this time. It is 0 for no slow start.
    #[prost(uint32, tag = "3")]
    pub slow_start_millis: u32,
    /// A response must begin within this time. It is 0 for the proxy's own limit.
    #[prost(uint32, tag = "4")]
    pub timeout_millis: u32,
    /// This replaces [`DEFAULT_RETRIES`].
    #[prost(uint32, optional, tag = "5")]
    pub retries: Option<u32>,
    /// A request that is safe to repeat is also retried after a response with these statuses.
    #[prost(uint32, repeated, tag = "6")]
    pub retry_on: Vec<u32>,
    /// One proxy may have this many of the app's requests in flight. It is 0 for no limit.
    #[prost(uint32, tag = "7")]
    pub max_requests: u32,
    /// If true, every request goes to the instances over HTTP/2.
    #[prost(bool, tag = "8")]
    pub http2: bool,
    /// The instances must prove this name over TLS. It is empty for plaintext.
    #[prost(string, tag = "9")]
    pub tls_name: String,
    /// The addresses that are tried first, for each version that has such addresses.
    #[prost(btree_map = "string, message", tag = "10")]
    pub preferred: BTreeMap<String, Addresses>,
}

/// Some of a version's addresses.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Addresses {
    /// Each is an `ip:port`. They are sorted as text.
    #[prost(string, repeated, tag = "1")]
    pub sorted: Vec<String>,
}

/// Says how a request's first instance is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[non_exhaustive]
pub enum Method {
    /// Instances share the requests by their weights.
    Random = 0,
    /// Of two instances, the one with fewer requests in flight is chosen.
    LeastRequest = 1,
    /// A grouping key stays on one instance.
    Sticky = 2,
}

impl Balancing {
    /// Returns how many times a request may be sent.
    pub fn attempts(&self) -> usize {
        self.retries.unwrap_or(DEFAULT_RETRIES).min(MAX_RETRIES) as usize + 1
    }

    /// Returns the time within which a response must begin.
    pub fn timeout(&self) -> Option<Duration> {
        (self.timeout_millis > 0).then(|| Duration::from_millis(self.timeout_millis.into()))
    }

    /// Returns the time over which a new instance's share rises. Sticky keys move at once, because
    /// they would otherwise move many times.
    pub fn slow_start(&self) -> Option<Duration> {
        (self.slow_start_millis > 0 && self.method() != Method::Sticky)
            .then(|| Duration::from_millis(self.slow_start_millis.into()))
    }

    /// Returns whether the address is tried before the version's others. If the version prefers
    /// none, every address is.
    pub fn prefers(&self, version: &str, address: &str) -> bool {
        let preferred = self.preferred.get(version);
        preferred.is_none_or(|it| it.sorted.binary_search_by(|own| (**own).cmp(address)).is_ok())
    }

    /// Returns whether Envoy needs a second cluster for each version's gRPC calls. Without TLS they
    /// go to addresses that the filter chooses, so most versions need only one cluster.
    pub fn needs_grpc_cluster(&self) -> bool {
        !self.tls_name.is_empty() && !self.http2
    }

    /// Returns what a proxy must be able to do to honour these settings, other than
    /// [`Self::preferred`].
    pub fn needs(&self) -> impl Iterator<Item = Feature> + use<> {
        let all = [
            (Feature::Balance, self.method != 0),
            (Feature::SlowStart, self.slow_start_millis > 0),
            (Feature::Timeout, self.timeout_millis > 0),
            (Feature::Retries, self.retries.is_some()),
            (Feature::RetryOn, !self.retry_on.is_empty()),
            (Feature::MaxRequests, self.max_requests > 0),
            (Feature::UpstreamProtocol, self.http2),
            (Feature::UpstreamTls, !self.tls_name.is_empty()),
        ];
        all.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature))
    }
}

/// All the instances that a filter's proxy leaves out at present. It follows a report.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Ejections {
    /// The list replaces that of the filter's last report.
    #[prost(message, repeated, tag = "18")]
    pub instances: Vec<Ejection>,
}

/// One instance that gets no requests, though Consul finds it healthy.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
#[non_exhaustive]
pub struct Ejection {
    /// The app's name.
    #[prost(string, tag = "1")]
    pub app: String,
    /// The version's id.
    #[prost(string, tag = "2")]
    pub version: String,
    /// The instance's `ip:port`.
    #[prost(string, tag = "3")]
    pub address: String,
    /// This is the number of an [`EjectionKind`].
    #[prost(enumeration = "EjectionKind", tag = "4")]
    pub kind: i32,
}

/// Says who leaves an instance out, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[non_exhaustive]
pub enum EjectionKind {
    /// The filter has ejected the instance for a time.
    ByFilter = 0,
    /// Requests pile up at the instance, and the filter skips it until it answers one.
    Stalled = 1,
    /// Envoy has ejected the instance, as the filter can tell from who answers.
    ByEnvoy = 2,
}

impl Ejection {
    /// Describes one instance.
    pub fn new(app: &str, version: &str, address: &str, kind: EjectionKind) -> Self {
        Self {
            app: app.into(),
            version: version.into(),
            address: address.into(),
            kind: kind.into(),
        }
    }
}
