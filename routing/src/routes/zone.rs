//! Finds the addresses that get a version's traffic first, for the key `preferZone`.

use serin_consul::Instance;
use serin_routemap::feed::Addresses;

use super::{Backend, Exclusion, VersionRoutes};

/// Traffic stays in a zone while this percentage of the version's instances there serve.
const ENOUGH_PERCENT: usize = 70;

impl VersionRoutes<'_> {
    /// Returns the version's addresses in the zone, if its traffic is to stay there. It returns
    /// `None` too if the version has no others.
    pub(super) fn preferred(&self, zone: &str) -> Option<Addresses> {
        let is_here = |it: &Instance| it.zone().is_some_and(|own| own.eq_ignore_ascii_case(zone));
        let serving =
            Vec::from_iter(self.backends.serving.iter().filter(|it| is_here(&it.instance)));
        // An instance that was never meant to serve says nothing about the zone's health.
        let failing = self.backends.excluded.iter().filter(|(instance, why)| {
            is_here(instance) && !matches!(why, Exclusion::Untagged | Exclusion::NewBuild)
        });
        let is_enough = serving.len() >= self.rules.min_healthy.unwrap_or(1).max(1)
            && 100 * serving.len() >= ENOUGH_PERCENT * (serving.len() + failing.count());
        (is_enough && serving.len() < self.backends.serving.len()).then(|| {
            let mut addresses = Addresses::default();
            let endpoints = serving.into_iter().flat_map(Backend::endpoints);
            addresses.sorted.extend(endpoints.map(|endpoint| endpoint.address));
            addresses.sorted.sort();
            addresses.sorted.dedup();
            addresses
        })
    }
}
