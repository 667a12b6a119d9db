//! Holds the state that one instance's requests share, and decides each request.

use std::time::Duration;

use fastrand::Rng;
use serin_routemap::feed::{Abilities, ClusterUse, DEFAULT_RETRIES, Feature, Features, Reason};
use serin_routemap::host::Statuses;
use serin_routemap::host::direct::Event;
use serin_routemap::{Refusal, Request, Rule, WHOLE_MIRROR};

use crate::Ticks;
use crate::balance::Tries;
use crate::config::{Config, Steer};
use crate::copy::RequestCopy;
use crate::flight::Flight;
use crate::limiter::Limiter;
use crate::map::Map;
use crate::plan::PlanWriter;
use crate::refusals::{RefusalTally, Refused};
use crate::ticks::Ticker;
use crate::versions::{SharedVersion, Version, Versions};

/// An Envoy can carry these out only with clusters from the sidecar.
const NEED_CLUSTERS: [Feature; 4] =
    [Feature::UpstreamProtocol, Feature::UpstreamTls, Feature::Mirror, Feature::MirrorTransport];

pub(crate) struct Worker {
    pub(crate) config: Config,
    pub(crate) map: Map,
    /// Requests wait until this is true.
    pub(crate) ready: bool,
    pub(crate) now: Ticks,
    pub(crate) ticker: Ticker,
    pub(crate) rng: Rng,
    pub(crate) versions: Versions,
    pub(crate) refusals: RefusalTally,
    pub(crate) limiter: Limiter,
    pub(crate) plan_writer: PlanWriter,
    /// If true, the next callback sends a report, because Envoy ejects by way of the sidecar.
    pub(crate) has_urgent_news: bool,
}

/// Says where a request goes. [`Worker::launch`] must follow.
pub(crate) struct Decided {
    pub(crate) version: SharedVersion,
    pub(crate) user: u64,
    /// This replaces the request's path and query.
    pub(crate) target: Option<Vec<u8>>,
    /// These are the edits of headers, as [`Extras`](serin_routemap::host::Extras) reads them.
    pub(crate) extras: Vec<u8>,
    pub(crate) copies: Vec<RequestCopy>,
    /// If this is set, it replaces the usual number of attempts.
    pub(crate) attempts: Option<u8>,
    pub(crate) retry_on: Statuses,
    bucket: Option<usize>,
    is_limited: bool,
}

impl Worker {
    pub(crate) fn new(config: Config) -> Self {
        Self {
            plan_writer: PlanWriter::for_host(config.steer),
            config,
            map: Map::default(),
            ready: false,
            now: 0,
            ticker: Ticker::default(),
            rng: Rng::with_seed(0),
            versions: Versions::default(),
            refusals: RefusalTally::default(),
            limiter: Limiter::default(),
            has_urgent_news: false,
        }
    }

    /// Chooses the version. If `app` is given, the request's host and path are ignored.
    pub(crate) fn decide(
        &mut self,
        request: &impl Request,
        app: Option<&str>,
    ) -> Result<Decided, Refused> {
        let (router, app) = (&self.map.router, app.or(self.config.app.as_deref()));
        let decision = router.decide(request, app, &mut self.rng).map_err(|why| {
            let app = app.or_else(|| router.app_of(request)).filter(|_| why != Refusal::UnknownApp);
            Refused::by_map(app.unwrap_or_default(), why)
        })?;
        let version = self.versions.of(&decision, &self.map, self.now);
        let speaks_tls = self.speaks_tls();
        let (attempts, retry_on, is_limited) = {
            let Version { app, balancer, retry_on, .. } = &mut *version.borrow_mut();
            let limit = balancer.settings.max_requests;
            if !speaks_tls && !balancer.settings.tls_name.is_empty() {
                let cause = "the app needs TLS, which this proxy is not set up for";
                return Err(Refused::new(app, Reason::NoTls, cause));
            }
            if limit > 0 && !self.limiter.admit(app, limit) {
                let cause = "the app has too many requests in flight";
                return Err(Refused::new(app, Reason::TooManyRequests, cause));
            }
            let attempts = balancer.admit();
            // An instance that has answered with a status is not asked again.
            let distinct = attempts.min(balancer.len());
            if *retry_on != Statuses::default() && distinct > 1 && is_safe(request) {
                (distinct, *retry_on, limit > 0)
            } else {
                (attempts, Statuses::default(), limit > 0)
            }
        };
        // These rules pick requests of one kind, which the other versions do not get to compare with.
        let is_judged = decision.settings().count_buckets
            && !matches!(decision.rule(), Rule::Match | Rule::Lane | Rule::Proxy);
        let (mut extras, mut copies) = (Vec::new(), Vec::new());
        decision.append_edits(request, &mut extras);
        for (mirror, part) in decision.mirrors(request) {
            if self.rng.u32(..WHOLE_MIRROR) < part {
                let version = self.versions.of(&mirror, &self.map, self.now);
                copies.extend(RequestCopy::plan(&mirror, version, request, &mut self.rng));
            }
        }
        Ok(Decided {
            version,
            user: decision.user_hash(),
            target: decision.stripped_target(request),
            extras,
            copies,
            attempts: (attempts != DEFAULT_RETRIES as usize + 1).then_some(attempts as u8),
            retry_on,
            bucket: is_judged.then(|| decision.bucket()),
            is_limited,
        })
    }

    /// Chooses the instances for a request, unless Envoy is to do that.
    pub(crate) fn pick(&mut self, decided: &Decided) -> Tries {
        let attempts = decided.attempts.map_or(DEFAULT_RETRIES as usize + 1, usize::from);
        decided.version.borrow_mut().balancer.pick(attempts, decided.user, &mut self.rng, self.now)
    }

    /// Counts a request as in flight. [`Self::land`] must follow.
    pub(crate) fn launch(&mut self, decided: &Decided, tries: Tries, started: Duration) -> Flight {
        let Version { tally, balancer, .. } = &mut *decided.version.borrow_mut();
        let key = tally.begin(decided.bucket, balancer.ejected_share(), self.now);
        Flight::new(decided.version.clone(), tries, key, started, decided.is_limited)
    }

    pub(crate) fn land(&mut self, flight: &mut Flight, event: &Event) {
        flight.end(event, self.now);
        if flight.is_limited {
            self.limiter.release(&flight.version.borrow().app);
        }
    }

    pub(crate) fn tick(&mut self) {
        self.now += 1;
        self.versions.tick(self.now);
        self.limiter.tick();
    }

    /// Returns whether Envoy has a cluster for each version of the map.
    pub(crate) fn uses_clusters(&self) -> bool {
        self.config.xds.is_some() && self.map.has_clusters
    }

    /// A host that reads encoded plans refuses a request itself if it cannot speak TLS for it.
    fn speaks_tls(&self) -> bool {
        self.plan_writer.is_encoded() || self.uses_clusters()
    }

    pub(crate) fn abilities(&self) -> Abilities {
        let awaits_clusters = self.config.xds.is_some() && self.map.router.map().is_none();
        let features = match self.config.steer {
            Steer::Properties => self.plan_writer.features(),
            _ if self.uses_clusters() || awaits_clusters => Features::CURRENT,
            _ => NEED_CLUSTERS.into_iter().fold(Features::CURRENT, Features::without),
        };
        let mut abilities = self.map.abilities();
        abilities.features = features.to_wire();
        abilities
    }

    /// Call this before each poll, and so after each change of the map.
    pub(crate) fn follow_map(&mut self) {
        self.versions.follow_slow_starts(&self.map, self.now);
        if self.map.take_has_removed() {
            self.versions.forget_removed(&self.map.router);
        }
    }

    pub(crate) fn cluster_use(&self) -> ClusterUse {
        let mut usage = ClusterUse::default();
        if let Some(proxy) = &self.config.xds {
            (usage.proxy, usage.is_active) = (proxy.clone(), self.map.has_clusters);
            usage.draining = self.versions.draining_clusters();
        }
        usage
    }

    /// Call this when a report was lost or the sidecar has restarted.
    pub(crate) fn report_all_again(&mut self) {
        self.versions.report_all_again();
        self.refusals.report_all_again();
    }
}

fn is_safe(request: &impl Request) -> bool {
    matches!(request.header(":method").as_deref(), Some(b"GET" | b"HEAD" | b"OPTIONS"))
}
