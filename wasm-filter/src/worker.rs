//! The state that one instance's requests share, and the routing of each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serin_routemap::feed::Reason;
use serin_routemap::host::{Plan, property};
use serin_routemap::{Decision, Endpoint, MAX_TRIES, Refusal};

use crate::config::{Config, Steer};
use crate::envoy::Ticket;
use crate::failing::Failing;
use crate::host::{self, HostRequest};
use crate::map::Map;
use crate::plan::PlanWriter;
use crate::refusals::{RefusalTally, Refused};
use crate::tally::{Slot, Tally};
use crate::waiting::Waiting;
use crate::{Ticks, envoy, raw};

pub(crate) struct Worker {
    pub(crate) config: Config,
    pub(crate) map: Map,
    /// Until then, requests wait.
    pub(crate) ready: bool,
    pub(crate) now: Ticks,
    pub(crate) rng: Rng,
    pub(crate) tally: Tally,
    pub(crate) refusals: RefusalTally,
    pub(crate) failing: Failing,
    pub(crate) waiting: Waiting,
    /// Requests that the root has routed or refused after their wait, until their own contexts
    /// claim them.
    pub(crate) released: BTreeMap<u32, Result<Flight, Refused>>,
    plan_writer: PlanWriter,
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
        let plan_writer = match config.steer {
            Steer::Properties => PlanWriter::for_this_host(),
            Steer::Envoy | Steer::EnvoyAttempt => PlanWriter::Separate,
        };
        Self {
            plan_writer,
            config,
            map: Map::default(),
            ready: false,
            now: 0,
            rng: Rng::with_seed(0),
            tally: Tally::default(),
            refusals: RefusalTally::default(),
            failing: Failing::default(),
            waiting: Waiting::default(),
            released: BTreeMap::new(),
        }
    }

    /// Steers the effective request, or else answers it.
    pub(crate) fn route(&mut self) -> Result<Flight, Refused> {
        let request = HostRequest::default();
        let route_app = self.route_app();
        let app = route_app.as_deref().or(self.config.app.as_deref());
        let router = &self.map.router;
        let decision = router.decide(&request, app, &mut self.rng).map_err(|why| {
            let app =
                app.or_else(|| router.app_of(&request)).filter(|_| why != Refusal::UnknownApp);
            let app = app.unwrap_or_default().to_owned();
            host::refuse(why.status(), &why.to_string());
            Refused { app, reason: why.into() }
        })?;

        let tries =
            decision.pick(&mut self.rng, |endpoint| self.failing.contains(&endpoint.address));
        let tries = tries.map(Option::<&_>::cloned);
        let target = decision.stripped_target(&request);
        let ticket = if self.config.steer == Steer::Properties {
            self.plan_writer.write(&plan(&decision, &tries));
            if let Some(target) = target {
                host::set_request_header(":path", &target);
            }
            None
        } else {
            if self.config.annotate {
                raw::set_property(property::APP, decision.app().as_bytes());
                raw::set_property(property::VERSION, decision.version().as_bytes());
            }
            let ticket = Ticket::new(self.rng.u64(..));
            if !envoy::steer(&tries, decision.settings().rewrite_host, target, &ticket) {
                host::refuse(503, "the proxy did not take the instance's address");
                return Err(Refused { app: decision.app().to_owned(), reason: Reason::NotSteered });
            }
            Some(ticket)
        };
        Ok(Flight { slot: self.tally.slot(&decision), tries, started: host::now(), ticket })
    }

    /// For when a report was lost, or the sidecar is a new one.
    pub(crate) fn report_all_again(&mut self) {
        self.tally.report_all_again();
        self.refusals.report_all_again();
    }

    fn route_app(&self) -> Option<String> {
        match self.config.steer {
            Steer::Properties => host::text_property(property::ROUTE_APP),
            _ if self.config.route_apps => host::text_property(property::envoy::ROUTE_APP),
            _ => None,
        }
    }
}

/// Answers the effective request while there is no map to route it by.
pub(crate) fn refuse_without_map(cause: &str) -> Refused {
    host::refuse(503, cause);
    Refused { app: String::new(), reason: Reason::NoMap }
}

fn plan<'a>(decision: &Decision<'a>, tries: &'a [Option<Arc<Endpoint>>]) -> Plan<'a> {
    let mut plan = Plan::default();
    plan.app = decision.app();
    plan.version = decision.version();
    plan.addresses = tries.iter().flatten().map(|endpoint| &*endpoint.address).collect();
    plan.hosts = tries.iter().flatten().map(|endpoint| endpoint.host()).collect();
    plan.rewrite_host = decision.settings().rewrite_host;
    plan
}
