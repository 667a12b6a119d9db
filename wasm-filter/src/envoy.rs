//! Steering Envoy, whose `ORIGINAL_DST` cluster connects to the address in the filter state.
//!
//! The listener's filter sets the first address and leaves a [`Plan`]. This module runs again as
//! the cluster's upstream filter, once per attempt and after that attempt's host is chosen, and
//! sets the address for the next. It also makes the header changes, because made earlier they
//! would have Envoy match its routes anew. No header carries an address, so no client can.

use std::sync::Arc;

use prost::Message;
use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use serin_routemap::Endpoint;

use crate::host;

const DESTINATION: &str = "envoy.network.transport_socket.original_dst_address";
const PLAN: &str = "serin.plan";

/// The arguments of Envoy's `set_envoy_filter_state`.
#[derive(Message)]
struct FilterState {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

/// What is left to do for a request. Each attempt takes the first of each list.
#[derive(Message)]
struct Plan {
    #[prost(string, repeated, tag = "1")]
    next_addresses: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    authorities: Vec<String>,
    #[prost(bytes = "vec", optional, tag = "3")]
    target: Option<Vec<u8>>,
}

/// Returns whether Envoy took the first address.
pub(crate) fn steer(
    tries: &[Option<Arc<Endpoint>>],
    rewrite_host: bool,
    target: Option<Vec<u8>>,
) -> bool {
    let tries = || tries.iter().flatten();
    let plan = Plan {
        next_addresses: tries().skip(1).map(|endpoint| endpoint.address.clone()).collect(),
        authorities: tries()
            .filter(|_| rewrite_host)
            .map(|endpoint| endpoint.host().into())
            .collect(),
        target,
    };
    let plan = plan.encode_to_vec();
    if !plan.is_empty() {
        host::set_property(PLAN, &plan);
    }
    tries().next().is_some_and(|first| set_destination(first.address.clone()))
}

fn set_destination(address: String) -> bool {
    let arguments = FilterState { key: DESTINATION.into(), value: address }.encode_to_vec();
    hostcalls::call_foreign_function("set_envoy_filter_state", Some(&arguments)).is_ok()
}

/// One attempt at one request.
pub(crate) struct Attempt;

impl Context for Attempt {}

impl HttpContext for Attempt {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let Some(mut plan) = host::property(&[PLAN]).and_then(|plan| Plan::decode(&*plan).ok())
        else {
            return Action::Continue;
        };
        if let Some(target) = &plan.target {
            host::set_request_header(":path", target);
        }
        if !plan.authorities.is_empty() {
            host::set_request_header(":authority", plan.authorities.remove(0).as_bytes());
        }
        if !plan.next_addresses.is_empty() {
            set_destination(plan.next_addresses.remove(0));
            host::set_property(PLAN, &plan.encode_to_vec());
        }
        Action::Continue
    }
}
