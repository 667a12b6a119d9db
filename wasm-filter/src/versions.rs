//! Keeps what a worker knows of each version that has had requests.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serin_routemap::feed::{Ejection, Ejections, VersionCounts, VersionOutcomes, cluster_name};
use serin_routemap::host::{Plan, Statuses};
use serin_routemap::{Decision, Router};

use crate::Ticks;
use crate::balance::Balancer;
use crate::map::Map;
use crate::tally::Tally;

/// A report names at most this many ejected instances.
const MAX_EJECTIONS: usize = 10_000;

pub(crate) type SharedVersion = Rc<RefCell<Version>>;

pub(crate) struct Version {
    pub(crate) app: Rc<str>,
    pub(crate) id: String,
    /// The fields below follow the map with this [`Map::generation`].
    generation: Option<u64>,
    pub(crate) balancer: Balancer,
    pub(crate) tally: Tally,
    /// This is the part of an encoded plan that all of the version's requests share.
    pub(crate) plan: Vec<u8>,
    pub(crate) rewrite_host: bool,
    pub(crate) retry_on: Statuses,
    pub(crate) cluster: String,
}

#[derive(Default)]
pub(crate) struct Versions {
    by_fingerprint: BTreeMap<u64, SharedVersion>,
    /// These have left the map while requests were in flight.
    draining: Vec<SharedVersion>,
}

impl Version {
    #[cold]
    fn new(app: &str, id: &str) -> SharedVersion {
        Rc::new(RefCell::new(Self {
            app: app.into(),
            id: id.to_owned(),
            generation: None,
            balancer: Balancer::new(id),
            tally: Tally::new(app, id),
            plan: Vec::new(),
            rewrite_host: false,
            retry_on: Statuses::default(),
            cluster: cluster_name(app, id),
        }))
    }

    #[cold]
    fn follow(&mut self, decision: &Decision, map: &Map, now: Ticks) {
        let (settings, balancing) = (decision.settings(), map.balancing(&self.app));
        let step = map.steps.by_app.get(decision.app()).filter(|_| settings.count_buckets);
        self.tally.enter(step.copied().unwrap_or(0), settings.count_buckets);

        let mut plan = Plan::default();
        (plan.app, plan.version) = (decision.app(), decision.version());
        (plan.rewrite_host, plan.http2) = (settings.rewrite_host, balancing.http2);
        plan.timeout = balancing.timeout();
        plan.tls_name = Some(&*balancing.tls_name).filter(|name| !name.is_empty());
        self.plan.clear();
        plan.encode(&mut self.plan);

        self.rewrite_host = settings.rewrite_host;
        self.retry_on = balancing.retry_on.iter().flat_map(|it| u16::try_from(*it)).collect();
        self.balancer.follow(decision.endpoints(), balancing, now);
        self.generation = Some(map.generation);
    }
}

impl Versions {
    /// Returns the version that a request goes to, as the present map describes it.
    pub(crate) fn of(&mut self, decision: &Decision, map: &Map, now: Ticks) -> SharedVersion {
        let entry = self.by_fingerprint.entry(decision.fingerprint());
        let version = entry.or_insert_with(|| Version::new(decision.app(), decision.version()));
        if version.borrow().generation != Some(map.generation) {
            version.borrow_mut().follow(decision, map, now);
        }
        version.clone()
    }

    /// Notes when instances are added to the apps with `slowStart`. A worker with no traffic would
    /// otherwise find out only with its next request, and could not tell new instances from old.
    pub(crate) fn follow_slow_starts(&mut self, map: &Map, now: Ticks) {
        for (app, balancing) in map.slowly_starting() {
            for (id, fingerprint, endpoints) in map.router.versions(app) {
                let version =
                    self.by_fingerprint.entry(fingerprint).or_insert_with(|| Version::new(app, id));
                version.borrow_mut().balancer.follow(endpoints, balancing.clone(), now);
            }
        }
    }

    pub(crate) fn tick(&mut self, now: Ticks) {
        self.all().for_each(|mut version| version.balancer.tick(now));
        self.draining.retain(is_in_use);
    }

    pub(crate) fn forget_removed(&mut self, router: &Router) {
        let removed = self.by_fingerprint.extract_if(.., |_, version| {
            let version = version.borrow();
            !router.has_version(&version.app, &version.id)
        });
        self.draining.extend(removed.map(|(_, version)| version).filter(is_in_use));
    }

    /// Returns the clusters that Envoy must keep, because a request may yet be retried on one.
    pub(crate) fn draining_clusters(&self) -> Vec<String> {
        let in_use = self.draining.iter().filter(|version| is_in_use(version));
        in_use.map(|version| version.borrow().cluster.clone()).collect()
    }

    pub(crate) fn take_unreported(
        &mut self,
        now: Ticks,
    ) -> (Vec<VersionCounts>, Vec<VersionOutcomes>) {
        self.all().filter_map(|mut version| version.tally.take_unreported(now)).unzip()
    }

    /// Returns every ejection, and whether they have changed since the last call.
    pub(crate) fn take_ejections(&mut self) -> (Ejections, bool) {
        let (mut ejections, mut has_news) = (Ejections::default(), false);
        for mut version in self.all() {
            has_news |= std::mem::take(&mut version.balancer.has_news);
            let own = version.balancer.ejections().take(MAX_EJECTIONS - ejections.instances.len());
            let own =
                own.map(|(address, kind)| Ejection::new(&version.app, &version.id, address, kind));
            ejections.instances.extend(own);
        }
        (ejections, has_news)
    }

    pub(crate) fn report_all_again(&mut self) {
        self.all().for_each(|mut version| version.tally.report_again());
    }

    fn all(&self) -> impl Iterator<Item = std::cell::RefMut<'_, Version>> {
        self.by_fingerprint.values().map(|version| version.borrow_mut())
    }
}

/// Each request in flight holds its version.
fn is_in_use(version: &SharedVersion) -> bool {
    Rc::strong_count(version) > 1
}
