//! Steering Envoy, whose `ORIGINAL_DST` cluster connects to the address in the filter state.
//!
//! The listener's filter sets the first address and leaves a [`AttemptPlan`]. This module runs again as
//! the cluster's upstream filter, once per attempt and after that attempt's host is chosen, and
//! sets the address for the next. It also makes the header changes, because made earlier they
//! would have Envoy match its routes anew. No header carries an address, so no client can.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use serin_routemap::Endpoint;
use serin_routemap::host::property::envoy::{ATTEMPT_PLAN, DESTINATION};

use crate::{host, raw};

thread_local! {
    /// The attempts at each request in flight, by its ticket. The two stages mostly share an
    /// instance, and counting here then saves a call to the host in each.
    static ATTEMPTS: RefCell<BTreeMap<u64, usize>> = const { RefCell::new(BTreeMap::new()) };
}

/// Names a request to the upstream filter, for as long as it is in flight.
pub(crate) struct Ticket(u64);

impl Ticket {
    /// The number must be random, as the upstream filter may be in an instance with tickets of its own.
    pub(crate) fn new(number: u64) -> Self {
        ATTEMPTS.with_borrow_mut(|attempts| attempts.insert(number, 0));
        Self(number)
    }

    /// `None` if the upstream filter has not seen it, and so only the host knows.
    pub(crate) fn attempts(&self) -> Option<u64> {
        ATTEMPTS.with_borrow(|attempts| {
            attempts.get(&self.0).filter(|count| **count > 0).map(|count| *count as u64)
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        ATTEMPTS.with_borrow_mut(|attempts| attempts.remove(&self.0));
    }
}

/// The arguments of Envoy's `set_envoy_filter_state`.
#[derive(Message)]
struct FilterState {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

/// What is left to do for a request. Each attempt takes the next of each list.
#[derive(Message)]
struct AttemptPlan {
    #[prost(string, repeated, tag = "1")]
    next_addresses: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    authorities: Vec<String>,
    #[prost(bytes = "vec", optional, tag = "3")]
    target: Option<Vec<u8>>,
    #[prost(fixed64, optional, tag = "4")]
    ticket: Option<u64>,
}

/// Returns whether Envoy took the first address.
pub(crate) fn steer(
    tries: &[Option<Arc<Endpoint>>],
    rewrite_host: bool,
    target: Option<Vec<u8>>,
    ticket: &Ticket,
) -> bool {
    let tries = || tries.iter().flatten();
    let plan = AttemptPlan {
        next_addresses: tries().skip(1).map(|endpoint| endpoint.address.clone()).collect(),
        authorities: tries()
            .filter(|_| rewrite_host)
            .map(|endpoint| endpoint.host().into())
            .collect(),
        target,
        ticket: Some(ticket.0),
    };
    raw::set_property(ATTEMPT_PLAN, &plan.encode_to_vec());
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
        let Some(mut plan) =
            raw::property(ATTEMPT_PLAN).and_then(|plan| AttemptPlan::decode(&*plan).ok())
        else {
            return Action::Continue;
        };
        if let Some(target) = &plan.target {
            host::set_request_header(":path", target);
        }
        let earlier = ATTEMPTS.with_borrow_mut(|attempts| {
            let count = attempts.get_mut(&plan.ticket?)?;
            Some(std::mem::replace(count, *count + 1))
        });
        if let Some(authority) = plan.authorities.get(earlier.unwrap_or(0)) {
            host::set_request_header(":authority", authority.as_bytes());
        }
        let Some(next) = plan.next_addresses.get_mut(earlier.unwrap_or(0)) else {
            return Action::Continue;
        };
        set_destination(std::mem::take(next));
        // With no count to go by, the plan itself must move on.
        if earlier.is_none() {
            plan.next_addresses.remove(0);
            plan.authorities.drain(..plan.authorities.len().min(1));
            raw::set_property(ATTEMPT_PLAN, &plan.encode_to_vec());
        }
        Action::Continue
    }
}
