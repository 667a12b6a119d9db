//! What a filter in Envoy and the sidecar agree on about the clusters that xDS delivers.

use std::fmt::Write;

/// Envoy's xDS stream names its proxy in this header, as [`ClusterUse::proxy`] does.
pub const PROXY_HEADER: &str = "x-serin-proxy";

/// The name of each version's cluster starts with this.
pub const CLUSTER_PREFIX: &str = "serin/";

/// This follows the name of a version's cluster, in that of its cluster for gRPC calls.
pub const GRPC_SUFFIX: &str = "/grpc";

/// Says that a filter can name clusters. It follows a poll.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct ClusterUse {
    /// With the peer's address, this name ties the filter to its Envoy's xDS stream. It is empty if
    /// the proxy takes no clusters from the sidecar.
    #[prost(string, tag = "19")]
    pub proxy: String,
    /// Whether the applied map came with [`ClustersReady`].
    #[prost(bool, tag = "20")]
    pub is_active: bool,
    /// The clusters of removed versions that still have requests in flight.
    #[prost(string, repeated, tag = "21")]
    pub draining: Vec<String>,
}

/// Says that the filter's Envoy has every cluster of a map. It follows an update.
#[derive(Clone, Copy, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct ClustersReady {
    /// If this is false, the filter must name addresses and not clusters.
    #[prost(bool, tag = "19")]
    pub ready: bool,
}

/// Returns the name of a version's cluster, such as `serin/web/v1`.
///
/// Other characters than letters, digits, `-` and `_` are percent-encoded. A name can then be a
/// header's value, and has no dot, at which Envoy would end it in its statistics.
pub fn cluster_name(app: &str, version: &str) -> String {
    let mut name = String::from(CLUSTER_PREFIX);
    for (part, end) in [(app, "/"), (version, "")] {
        for byte in part.bytes() {
            if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') {
                name.push(byte.into());
            } else {
                let _ = write!(name, "%{byte:02X}");
            }
        }
        name.push_str(end);
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_versions_share_a_name() {
        assert_eq!(cluster_name("web", "v1"), "serin/web/v1");
        assert_eq!(cluster_name("a/b", "1.2\n%é"), "serin/a%2Fb/1%2E2%0A%25%C3%A9");
        assert_ne!(cluster_name("web", "v1/grpc"), cluster_name("web", "v1") + GRPC_SUFFIX);
    }
}
