//! The state that one instance's requests share, and the routing of each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serin_routemap::{Endpoint, MAX_TRIES, Router};

use crate::config::{Config, Steer};
use crate::envoy::Ticket;
use crate::failing::Failing;
use crate::host::{self, HostRequest};
use crate::tally::{Slot, Tally};
use crate::waiting::Waiting;
use crate::{Ticks, envoy, raw};

pub(crate) struct Worker {
    pub(crate) config: Config,
    pub(crate) router: Router,
    /// Until then, requests wait.
    pub(crate) ready: bool,
    pub(crate) now: Ticks,
    pub(crate) rng: Rng,
    pub(crate) tally: Tally,
    pub(crate) failing: Failing,
    pub(crate) waiting: Waiting,
    /// Requests that the root routed after their wait, until their own contexts claim them.
    pub(crate) resumed: BTreeMap<u32, Flight>,
}

/// A request on its way upstream.
pub(crate) struct Flight {
    pub(crate) slot: Slot,
    pub(crate) tries: [Option<Arc<Endpoint>>; MAX_TRIES],
    pub(crate) started: Duration,
    pub(crate) ticket: Option<Ticket>,
}

impl Worker {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            config,
            router: Router::default(),
            ready: false,
            now: 0,
            rng: Rng::with_seed(0),
            tally: Tally::default(),
            failing: Failing::default(),
            waiting: Waiting::default(),
            resumed: BTreeMap::new(),
        }
    }

    /// Steers the effective request, or else answers it.
    pub(crate) fn route(&mut self) -> Option<Flight> {
        let request = HostRequest::default();
        let route_app = self.route_app();
        let app = route_app.as_deref().or(self.config.app.as_deref());
        let decision = self.router.decide(&request, app, &mut self.rng);
        let decision = decision.map_err(|why| host::refuse(why.status(), &why.to_string())).ok()?;

        let tries =
            decision.pick(&mut self.rng, |endpoint| self.failing.contains(&endpoint.address));
        let tries = tries.map(Option::<&_>::cloned);
        let target = decision.stripped_target(&request);
        let rewrite_host = decision.settings().rewrite_host;
        if self.config.steer == Steer::Properties || self.config.annotate {
            raw::set_property("serin.app", decision.app().as_bytes());
            raw::set_property("serin.version", decision.version().as_bytes());
        }
        let ticket =
            (self.config.steer != Steer::Properties).then(|| Ticket::new(self.rng.u64(..)));
        if let Some(ticket) = &ticket {
            if !envoy::steer(&tries, rewrite_host, target, ticket) {
                host::refuse(503, "the proxy did not take the instance's address");
                return None;
            }
        } else {
            steer_by_properties(&tries, rewrite_host, target);
        }
        Some(Flight { slot: self.tally.slot(&decision), tries, started: host::now(), ticket })
    }

    fn route_app(&self) -> Option<String> {
        match self.config.steer {
            Steer::Properties => host::text_property("serin.route_app"),
            _ if self.config.route_apps => {
                host::text_property("xds\0route_metadata\0filter_metadata\0serin\0app")
            }
            _ => None,
        }
    }
}

fn steer_by_properties(
    tries: &[Option<Arc<Endpoint>>],
    rewrite_host: bool,
    target: Option<Vec<u8>>,
) {
    let set_list = |name, part: fn(&Endpoint) -> &str| {
        let mut list = String::with_capacity(64);
        list.extend(tries.iter().flatten().flat_map(|endpoint| [",", part(endpoint)]).skip(1));
        raw::set_property(name, list.as_bytes());
    };
    set_list("serin.addresses", |endpoint| &endpoint.address);
    set_list("serin.hosts", Endpoint::host);
    if rewrite_host {
        raw::set_property("serin.rewrite_host", b"true");
    }
    if let Some(target) = target {
        host::set_request_header(":path", &target);
    }
}
