//! Steers Envoy by address. Its `ORIGINAL_DST` cluster connects to the one in the filter state.
//!
//! The listener's filter sets the first address and leaves an [`AttemptPlan`]. This code runs again
//! as the cluster's upstream filter, once for each attempt and after that attempt's host is chosen,
//! and sets the address for the next attempt. It also changes the headers, because an earlier
//! change would make Envoy match its routes again. No header carries an address, so a client cannot
//! choose one.

use std::cell::RefCell;
use std::collections::BTreeMap;

use prost::Message;
use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use serin_routemap::host::property::envoy::{ATTEMPT_PLAN, DESTINATION};

use crate::balance::Tries;
use crate::{host, raw};

thread_local! {
    /// This counts the attempts of each request in flight, by the request's id. The listener's
    /// filter and the upstream filter usually share an instance, and counting here then saves a
    /// host call in each.
    static ATTEMPTS: RefCell<BTreeMap<u64, usize>> = const { RefCell::new(BTreeMap::new()) };
}

/// Counts the upstream filter's attempts at one request, until it is dropped.
pub(crate) struct AttemptCounter(u64);

impl AttemptCounter {
    /// The id must be random, because the upstream filter may run in another instance that has ids
    /// of its own.
    pub(crate) fn new(id: u64) -> Self {
        ATTEMPTS.with_borrow_mut(|attempts| attempts.insert(id, 0));
        Self(id)
    }

    /// Returns `None` if the upstream filter in this instance has not seen the request. Only the
    /// host knows the number then.
    pub(crate) fn attempts(&self) -> Option<u64> {
        ATTEMPTS.with_borrow(|attempts| {
            attempts.get(&self.0).filter(|count| **count > 0).map(|count| *count as u64)
        })
    }
}

impl Drop for AttemptCounter {
    fn drop(&mut self) {
        ATTEMPTS.with_borrow_mut(|attempts| attempts.remove(&self.0));
    }
}

/// These are the arguments of Envoy's `set_envoy_filter_state`.
#[derive(Message)]
struct FilterState {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

/// The upstream filter does this for a request. Each attempt takes the next item of each list.
#[derive(Message)]
struct AttemptPlan {
    #[prost(string, repeated, tag = "1")]
    next_addresses: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    authorities: Vec<String>,
    #[prost(bytes = "vec", optional, tag = "3")]
    target: Option<Vec<u8>>,
    #[prost(fixed64, optional, tag = "4")]
    request_id: Option<u64>,
}

/// Returns whether Envoy took the first address.
pub(super) fn steer(
    tries: &Tries,
    rewrite_host: bool,
    target: Option<Vec<u8>>,
    attempt_counter: &AttemptCounter,
) -> bool {
    let tries = || tries.iter().map(|instance| &instance.endpoint);
    let plan = AttemptPlan {
        next_addresses: tries().skip(1).map(|endpoint| endpoint.address.clone()).collect(),
        authorities: tries()
            .filter(|_| rewrite_host)
            .map(|endpoint| endpoint.host().into())
            .collect(),
        target,
        request_id: Some(attempt_counter.0),
    };
    raw::set_property(ATTEMPT_PLAN, &plan.encode_to_vec());
    tries().next().is_some_and(|first| set_destination(first.address.clone()))
}

fn set_destination(address: String) -> bool {
    let arguments = FilterState { key: DESTINATION.into(), value: address }.encode_to_vec();
    hostcalls::call_foreign_function("set_envoy_filter_state", Some(&arguments)).is_ok()
}

/// The upstream filter has one of these contexts for each attempt at a request.
pub(crate) struct Attempt;

impl Context for Attempt {}

impl HttpContext for Attempt {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let Some(mut plan) =
            raw::property(ATTEMPT_PLAN).and_then(|plan| AttemptPlan::decode(&*plan).ok())
        else {
            return Action::Continue;
        };
        if let Some(target) = &plan.target {
            host::set_request_header(":path", target);
        }
        let earlier = ATTEMPTS.with_borrow_mut(|attempts| {
            let count = attempts.get_mut(&plan.request_id?)?;
            Some(std::mem::replace(count, *count + 1))
        });
        if let Some(authority) = plan.authorities.get(earlier.unwrap_or(0)) {
            host::set_request_header(":authority", authority.as_bytes());
        }
        let Some(next) = plan.next_addresses.get_mut(earlier.unwrap_or(0)) else {
            return Action::Continue;
        };
        set_destination(std::mem::take(next));
        // This instance does not count the attempts, so it removes the used items from the plan.
        if earlier.is_none() {
            plan.next_addresses.remove(0);
            plan.authorities.drain(..plan.authorities.len().min(1));
            raw::set_property(ATTEMPT_PLAN, &plan.encode_to_vec());
        }
        Action::Continue
    }
}
