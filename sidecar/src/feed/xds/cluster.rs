//! Turns an app's balancing into the settings of an Envoy cluster.

use std::time::Duration;

use serin_routemap::feed::{Balancing, Method};

use super::messages::*;

/// `serin init envoy` defines this secret, which has the authorities of the instances.
const CA_SECRET: &str = "serin_upstream_ca";

/// This separates a cluster's name from the rest of its assignment's name.
const BEFORE_VERSION: char = '#';

const HTTP_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
const TLS_TYPE: &str =
    "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";

// These are values of Envoy's enums.
const EDS: i32 = 3;
const API_V3: i32 = 2;
const ROUND_ROBIN: i32 = 0;
const LEAST_REQUEST: i32 = 1;
const MAGLEV: i32 = 5;
const TLS_1_3: i32 = 4;
const DNS_NAME: i32 = 2;

/// The filter enforces `maxRequests`, and Envoy's default limits would fail requests under load.
const NO_LIMIT: u32 = 1_000_000;

/// The settings of one cluster. A change makes Envoy replace the cluster and its connections.
#[derive(PartialEq)]
pub(super) struct Settings {
    method: Method,
    ejects: bool,
    slow_start: Option<Duration>,
    pub(super) http2: bool,
    tls_name: String,
}

impl Settings {
    pub(super) fn of(balancing: &Balancing) -> Self {
        Self {
            method: balancing.method(),
            ejects: !balancing.never_ejects,
            slow_start: balancing.slow_start(),
            http2: balancing.http2,
            tls_name: balancing.tls_name.clone(),
        }
    }

    /// Returns the cluster, and the name of its assignment. Other settings give another name, so
    /// that Envoy asks for the assignment of the cluster that replaces this one.
    pub(super) fn resource(&self, name: &str) -> (Resource, String) {
        let mut cluster = self.cluster(name);
        let version = Any::of(CLUSTER_TYPE, &cluster).version();
        cluster.eds.service_name = format!("{name}{BEFORE_VERSION}{version}");
        (Resource::new(name, Any::of(CLUSTER_TYPE, &cluster)), cluster.eds.service_name)
    }

    fn cluster(&self, name: &str) -> Cluster {
        let seconds = |count| Duration::from_secs(count).into();
        let lb_policy = match self.method {
            Method::LeastRequest => LEAST_REQUEST,
            Method::Sticky => MAGLEV,
            _ => ROUND_ROBIN,
        };
        let slow_start = |policy| {
            let window = self.slow_start.filter(|_| lb_policy == policy)?;
            Some(SlowStart { window: window.into() })
        };
        // With no timeout, a cluster never takes traffic before it has its instances.
        let source =
            ConfigSource { ads: Empty {}, initial_fetch_timeout: seconds(0), api_version: API_V3 };
        let thresholds = Thresholds {
            max_connections: NO_LIMIT,
            max_pending_requests: NO_LIMIT,
            max_requests: NO_LIMIT,
            max_retries: NO_LIMIT,
        };
        Cluster {
            name: name.to_owned(),
            discovery_type: EDS,
            eds: EdsConfig { source, service_name: String::new() },
            connect_timeout: seconds(1),
            lb_policy,
            circuit_breakers: CircuitBreakers { thresholds },
            outlier_detection: self.ejects.then(|| OutlierDetection {
                consecutive_5xx: 5,
                interval: seconds(5),
                base_ejection_time: seconds(10),
                max_ejection_percent: 50,
                enforcing_success_rate: 0,
            }),
            transport_socket: (!self.tls_name.is_empty()).then(|| self.tls()),
            // Envoy would otherwise put off a change of health or weight by up to a second.
            common_lb: CommonLb { update_merge_window: seconds(0) },
            protocol_options: [(HTTP_OPTIONS.to_owned(), self.http_options())].into(),
            least_request: slow_start(LEAST_REQUEST).map(|slow_start| LeastRequest { slow_start }),
            round_robin: slow_start(ROUND_ROBIN).map(|slow_start| RoundRobin { slow_start }),
        }
    }

    fn http_options(&self) -> Any {
        // Clients share these connections. One that stops reading fills only its stream's window.
        let http2 = self.http2.then_some(Http2 {
            max_concurrent_streams: 100,
            stream_window: 1 << 20,
            connection_window: i32::MAX.unsigned_abs(),
            allow_connect: true,
        });
        let idle_timeout = Duration::from_secs(60).into();
        let options = HttpOptions {
            common: CommonHttp { idle_timeout, max_headers_count: 1000 },
            explicit: ExplicitHttp { http1: http2.is_none().then_some(Empty {}), http2 },
        };
        Any::of(&format!("type.googleapis.com/{HTTP_OPTIONS}"), &options)
    }

    fn tls(&self) -> TransportSocket {
        let matcher = StringMatcher { exact: self.tls_name.clone() };
        let common = CommonTls {
            // With its default maximum of TLS 1.2, Envoy refuses a P-384 certificate.
            parameters: TlsParameters { maximum_version: TLS_1_3 },
            alpn: vec![if self.http2 { "h2" } else { "http/1.1" }.to_owned()],
            validation: CombinedValidation {
                own: Validation { subject_alt_name: AltName { kind: DNS_NAME, matcher } },
                secret: SecretName { name: CA_SECRET.to_owned() },
            },
        };
        let config = Any::of(TLS_TYPE, &UpstreamTls { common, sni: self.tls_name.clone() });
        TransportSocket { name: "envoy.transport_sockets.tls".to_owned(), config }
    }
}

/// Returns the name of the cluster that an assignment belongs to.
pub(super) fn owner_of(assignment: &str) -> &str {
    assignment.split_once(BEFORE_VERSION).map_or(assignment, |(cluster, _)| cluster)
}
