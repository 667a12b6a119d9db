//! The messages of Envoy's v3 API, each with only the fields that serin uses.

use std::collections::BTreeMap;

use prost::Message;

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = [$($wire:tt)*],)* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub(super) struct $name {
            $(#[prost($($wire)*)] pub(super) $field: $type,)*
        }
    )*};
}

messages! {
    DeltaRequest {
        type_url: String = [string, tag = 2],
        subscribe: Vec<String> = [string, repeated, tag = 3],
        unsubscribe: Vec<String> = [string, repeated, tag = 4],
        initial_versions: BTreeMap<String, String> = [btree_map = "string, string", tag = 5],
        response_nonce: String = [string, tag = 6],
        error_detail: Option<Status> = [message, optional, tag = 7],
    }
    DeltaResponse {
        resources: Vec<Resource> = [message, repeated, tag = 2],
        type_url: String = [string, tag = 4],
        nonce: String = [string, tag = 5],
        removed: Vec<String> = [string, repeated, tag = 6],
    }
    Resource {
        version: String = [string, tag = 1],
        resource: Any = [message, required, tag = 2],
        name: String = [string, tag = 3],
    }
    Status { message: String = [string, tag = 2], }
    Any {
        type_url: String = [string, tag = 1],
        value: Vec<u8> = [bytes = "vec", tag = 2],
    }
    Duration {
        seconds: u64 = [uint64, tag = 1],
        nanos: u32 = [uint32, tag = 2],
    }
    Empty {}

    Cluster {
        name: String = [string, tag = 1],
        discovery_type: i32 = [int32, tag = 2],
        eds: EdsConfig = [message, required, tag = 3],
        connect_timeout: Duration = [message, required, tag = 4],
        lb_policy: i32 = [int32, tag = 6],
        circuit_breakers: CircuitBreakers = [message, required, tag = 10],
        outlier_detection: Option<OutlierDetection> = [message, optional, tag = 19],
        transport_socket: Option<TransportSocket> = [message, optional, tag = 24],
        common_lb: CommonLb = [message, required, tag = 27],
        protocol_options: BTreeMap<String, Any> = [btree_map = "string, message", tag = 36],
        least_request: Option<LeastRequest> = [message, optional, tag = 37],
        round_robin: Option<RoundRobin> = [message, optional, tag = 56],
    }
    EdsConfig {
        source: ConfigSource = [message, required, tag = 1],
        service_name: String = [string, tag = 2],
    }
    ConfigSource {
        ads: Empty = [message, required, tag = 3],
        initial_fetch_timeout: Duration = [message, required, tag = 4],
        api_version: i32 = [int32, tag = 6],
    }
    CircuitBreakers { thresholds: Thresholds = [message, required, tag = 1], }
    Thresholds {
        max_connections: u32 = [message, required, tag = 2],
        max_pending_requests: u32 = [message, required, tag = 3],
        max_requests: u32 = [message, required, tag = 4],
        max_retries: u32 = [message, required, tag = 5],
    }
    OutlierDetection {
        consecutive_5xx: u32 = [message, required, tag = 1],
        interval: Duration = [message, required, tag = 2],
        base_ejection_time: Duration = [message, required, tag = 3],
        max_ejection_percent: u32 = [message, required, tag = 4],
        enforcing_success_rate: u32 = [message, required, tag = 6],
    }
    CommonLb { update_merge_window: Duration = [message, required, tag = 4], }
    LeastRequest { slow_start: SlowStart = [message, required, tag = 3], }
    RoundRobin { slow_start: SlowStart = [message, required, tag = 1], }
    SlowStart { window: Duration = [message, required, tag = 1], }

    HttpOptions {
        common: CommonHttp = [message, required, tag = 1],
        explicit: ExplicitHttp = [message, required, tag = 3],
    }
    CommonHttp {
        idle_timeout: Duration = [message, required, tag = 1],
        max_headers_count: u32 = [message, required, tag = 2],
    }
    ExplicitHttp {
        http1: Option<Empty> = [message, optional, tag = 1],
        http2: Option<Http2> = [message, optional, tag = 2],
    }
    Http2 {
        max_concurrent_streams: u32 = [message, required, tag = 2],
        stream_window: u32 = [message, required, tag = 3],
        connection_window: u32 = [message, required, tag = 4],
        allow_connect: bool = [bool, tag = 5],
    }

    TransportSocket {
        name: String = [string, tag = 1],
        config: Any = [message, required, tag = 3],
    }
    UpstreamTls {
        common: CommonTls = [message, required, tag = 1],
        sni: String = [string, tag = 2],
    }
    CommonTls {
        parameters: TlsParameters = [message, required, tag = 1],
        alpn: Vec<String> = [string, repeated, tag = 4],
        validation: CombinedValidation = [message, required, tag = 8],
    }
    TlsParameters { maximum_version: i32 = [int32, tag = 2], }
    CombinedValidation {
        own: Validation = [message, required, tag = 1],
        secret: SecretName = [message, required, tag = 2],
    }
    SecretName { name: String = [string, tag = 1], }
    Validation { subject_alt_name: AltName = [message, required, tag = 15], }
    AltName {
        kind: i32 = [int32, tag = 1],
        matcher: StringMatcher = [message, required, tag = 2],
    }
    StringMatcher { exact: String = [string, tag = 1], }

    Assignment {
        name: String = [string, tag = 1],
        localities: Vec<Locality> = [message, repeated, tag = 2],
    }
    Locality {
        locality: Empty = [message, required, tag = 1],
        endpoints: Vec<LbEndpoint> = [message, repeated, tag = 2],
        priority: u32 = [uint32, tag = 5],
    }
    LbEndpoint {
        endpoint: Endpoint = [message, required, tag = 1],
        health_status: i32 = [int32, tag = 2],
        weight: u32 = [message, required, tag = 4],
    }
    Endpoint {
        address: Address = [message, required, tag = 1],
        hostname: String = [string, tag = 3],
    }
    Address { socket: SocketAddress = [message, required, tag = 1], }
    SocketAddress {
        address: String = [string, tag = 2],
        port: u32 = [uint32, required, tag = 3],
    }
}

pub(super) const CLUSTER_TYPE: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
pub(super) const ASSIGNMENT_TYPE: &str =
    "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";

impl Any {
    pub(super) fn of(type_url: &str, message: &impl Message) -> Self {
        Self { type_url: type_url.to_owned(), value: message.encode_to_vec() }
    }

    /// Returns a version that depends on the content alone, so that it holds across restarts.
    pub(super) fn version(&self) -> String {
        let digest = ring::digest::digest(&ring::digest::SHA256, &self.value);
        digest.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

impl Resource {
    pub(super) fn new(name: &str, resource: Any) -> Self {
        Self { version: resource.version(), resource, name: name.to_owned() }
    }
}

impl From<std::time::Duration> for Duration {
    fn from(time: std::time::Duration) -> Self {
        Self { seconds: time.as_secs(), nanos: time.subsec_nanos() }
    }
}
