//! Holds the state that one instance's requests share, and routes each request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serin_routemap::feed::{Abilities, Feature, Features, Reason};
use serin_routemap::host::{Plan, property};
use serin_routemap::{Decision, Endpoint, MAX_TRIES, Refusal};

use crate::config::{Config, Steer};
use crate::envoy::AttemptCounter;
use crate::failing::FailedAddresses;
use crate::host::{self, HostRequest};
use crate::map::Map;
use crate::plan::PlanWriter;
use crate::refusals::{RefusalTally, Refused};
use crate::tally::{CounterKey, Tally};
use crate::waiting::WaitQueue;
use crate::{Ticks, envoy, raw};

pub(crate) struct Worker {
    pub(crate) config: Config,
    pub(crate) map: Map,
    /// Requests wait until this is true.
    pub(crate) ready: bool,
    pub(crate) now: Ticks,
    pub(crate) rng: Rng,
    pub(crate) tally: Tally,
    pub(crate) refusals: RefusalTally,
    pub(crate) failing: FailedAddresses,
    pub(crate) waiting: WaitQueue,
    /// The root context has routed or refused these requests after their wait. Each stays here
    /// until its own context takes it.
    pub(crate) released: BTreeMap<u32, Result<InFlight, Refused>>,
    plan_writer: PlanWriter,
}

/// Describes a request that was sent upstream and has no response yet.
pub(crate) struct InFlight {
    pub(crate) counter_key: CounterKey,
    pub(crate) tries: [Option<Arc<Endpoint>>; MAX_TRIES],
    pub(crate) started: Duration,
    pub(crate) attempt_counter: Option<AttemptCounter>,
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
            failing: FailedAddresses::default(),
            waiting: WaitQueue::default(),
            released: BTreeMap::new(),
        }
    }

    /// Steers the effective request, or else answers it.
    pub(crate) fn route(&mut self) -> Result<InFlight, Refused> {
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
        let attempt_counter = if self.config.steer == Steer::Properties {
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
            let attempt_counter = AttemptCounter::new(self.rng.u64(..));
            if !envoy::steer(&tries, decision.settings().rewrite_host, target, &attempt_counter) {
                host::refuse(503, "the proxy did not take the instance's address");
                return Err(Refused { app: decision.app().to_owned(), reason: Reason::NotSteered });
            }
            Some(attempt_counter)
        };
        Ok(InFlight {
            counter_key: self.tally.begin(&decision, &self.map.steps, self.now),
            tries,
            started: host::now(),
            attempt_counter,
        })
    }

    pub(crate) fn abilities(&self) -> Abilities {
        let mut abilities = self.map.abilities();
        // A host of release 0.1.0 does not say how a response ended.
        if self.config.steer == Steer::Properties
            && matches!(self.plan_writer, PlanWriter::Separate)
        {
            abilities.features = Features::CURRENT.without(Feature::Outcomes).to_wire();
        }
        abilities
    }

    /// Call this when a report was lost or the sidecar has restarted.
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
