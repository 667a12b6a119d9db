//! Names every property. The segments of a path are joined by NUL.
//!
//! A number travels as 8 bytes, little-endian. Filters and hosts are upgraded apart, so a name
//! here never changes its meaning.

/// The host sets this to name the request's app, in place of its host and path.
pub const ROUTE_APP: &[u8] = b"serin.route_app";
/// The host sets this to replace the request's grouping key.
pub const ROUTE_KEY: &[u8] = b"serin.route_key";
/// The host sets this to name the request's version.
pub const ROUTE_VERSION: &[u8] = b"serin.route_version";
/// The host sets this to any value if it only logs the decision, and does not follow it.
pub const ONLY_LOGGED: &[u8] = b"serin.only_logged";
/// The host sets this to the latest [`Plan::VERSION`](super::Plan::VERSION) that it reads.
pub const PLAN_VERSION: &[u8] = b"serin.plan_version";
/// The host sets this to the [`Features`](crate::feed::Features) that it can carry out, if it reads
/// encoded plans. Without it, such a host can carry out all of them.
pub const FEATURES: &[u8] = b"serin.host_features";

/// The filter sets this to an encoded [`Plan`](super::Plan), if the host reads plans.
pub const PLAN: &[u8] = b"serin.host_plan";
/// This separate property holds the plan's app.
pub const APP: &[u8] = b"serin.app";
/// This separate property holds the plan's version of the app.
pub const VERSION: &[u8] = b"serin.version";
/// This separate property holds the plan's addresses, with commas between them.
pub const ADDRESSES: &[u8] = b"serin.addresses";
/// This separate property holds the plan's host names, with commas between them.
pub const HOSTS: &[u8] = b"serin.hosts";
/// This separate property is `true` if the plan rewrites `Host`, and is absent otherwise.
pub const REWRITE_HOST: &[u8] = b"serin.rewrite_host";

/// The host gives the client's `ip:port`.
pub const SOURCE_ADDRESS: &[u8] = b"source\0address";
/// The host gives the number of addresses that it tried.
pub const UPSTREAM_ATTEMPTS: &[u8] = b"upstream\0request_attempt_count";
/// The host gives a number whose bits describe the response, such as [`CONNECT_FAILURE_FLAG`].
pub const RESPONSE_FLAGS: &[u8] = b"response\0flags";
/// This bit of [`RESPONSE_FLAGS`] is set if the last connection to an instance failed.
pub const CONNECT_FAILURE_FLAG: u64 = 32;
/// serin's own hosts set this bit if a response broke off through no act of the client.
pub const CUT_FLAG: u64 = 0x40;
/// Envoy tells the causes apart: a time-out, a local or remote reset, a closed connection, an idle
/// stream, or a protocol error.
pub const CUT_FLAGS: u64 = 0x4 | 0x8 | 0x10 | CUT_FLAG | 0x1_0000 | 0x80_0000;
/// serin's own hosts set this bit if the client left before the response had ended.
pub const CLIENT_LEFT_FLAG: u64 = 0x4000;
/// Envoy has a second bit, for a client that resets its stream.
pub const CLIENT_LEFT_FLAGS: u64 = CLIENT_LEFT_FLAG | 0x1000_0000;

/// The filter uses these properties only in Envoy.
pub mod envoy {
    /// The matched route's metadata may name the app here.
    pub const ROUTE_APP: &[u8] = b"xds\0route_metadata\0filter_metadata\0serin\0app";
    /// The listener's filter leaves its instructions for the cluster's upstream filter here.
    pub const ATTEMPT_PLAN: &[u8] = b"serin.plan";
    /// This is the address of the instance that is being tried.
    pub const UPSTREAM_ADDRESS: &[u8] = super::attribute::UPSTREAM_ADDRESS;
    /// This is set once there is a connection to that instance.
    pub const UPSTREAM_LOCAL_ADDRESS: &[u8] = b"upstream\0local_address";
    /// Envoy connects to the address under this key of the filter state.
    pub const DESTINATION: &str = "envoy.network.transport_socket.original_dst_address";
}

/// Envoy defines these further attributes, and serin's own hosts offer them to a user's filter.
#[allow(missing_docs, reason = "Envoy's manual defines each of them")]
pub mod attribute {
    pub const PLUGIN_NAME: &[u8] = b"plugin_name";
    pub const PLUGIN_ROOT_ID: &[u8] = b"plugin_root_id";
    pub const PLUGIN_VM_ID: &[u8] = b"plugin_vm_id";
    pub const SOURCE_PORT: &[u8] = b"source\0port";
    pub const DESTINATION_ADDRESS: &[u8] = b"destination\0address";
    pub const DESTINATION_PORT: &[u8] = b"destination\0port";
    pub const UPSTREAM_ADDRESS: &[u8] = b"upstream\0address";
    pub const UPSTREAM_PORT: &[u8] = b"upstream\0port";
    pub const RESPONSE_CODE: &[u8] = b"response\0code";
    pub const REQUEST_DURATION: &[u8] = b"request\0duration";
    pub const REQUEST_TIME: &[u8] = b"request\0time";
    pub const REQUEST_PROTOCOL: &[u8] = b"request\0protocol";
    pub const REQUEST_PATH: &[u8] = b"request\0path";
    pub const REQUEST_URL_PATH: &[u8] = b"request\0url_path";
    pub const REQUEST_QUERY: &[u8] = b"request\0query";
    pub const REQUEST_HOST: &[u8] = b"request\0host";
    pub const REQUEST_METHOD: &[u8] = b"request\0method";
    pub const REQUEST_SCHEME: &[u8] = b"request\0scheme";
    pub const REQUEST_REFERER: &[u8] = b"request\0referer";
    pub const REQUEST_USER_AGENT: &[u8] = b"request\0useragent";
    pub const REQUEST_ID: &[u8] = b"request\0id";
    /// A header's name follows this prefix.
    pub const REQUEST_HEADER_PREFIX: &[u8] = b"request\0headers\0";
}
