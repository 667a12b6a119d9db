//! Notices that a proxy which followed this sidecar is gone. The caller supplies the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const MAX_NAMES: usize = 64;

/// While another proxy follows the sidecar, a lost one is taken to be retired after this time.
const MISSED_FOR: Duration = Duration::from_secs(15 * 60);

/// Holds the time of each proxy's last poll. Proxies are told apart by their filter's `name`, since
/// a reload replaces every worker.
#[derive(Default)]
pub(super) struct KnownProxies(BTreeMap<String, Instant>);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LostProxy {
    pub(crate) name: String,
    /// The time since one of its workers last polled.
    pub(crate) silent_seconds: u64,
}

impl KnownProxies {
    pub(super) fn polled(&mut self, worker: &str, now: Instant) {
        if let Some(polled_at) = self.0.get_mut(name_of(worker)) {
            *polled_at = now;
        } else {
            self.0.retain(|_, polled_at| now - *polled_at < MISSED_FOR);
            self.0.extend((self.0.len() < MAX_NAMES).then(|| (name_of(worker).to_owned(), now)));
        }
    }

    /// Returns the proxies that have none of the `live` workers.
    pub(super) fn lost<'a>(
        &self,
        live: impl Iterator<Item = &'a str>,
        now: Instant,
    ) -> Vec<LostProxy> {
        let live = BTreeSet::from_iter(live.map(name_of));
        let lost = self.0.iter().filter(|(name, polled_at)| {
            !live.contains(name.as_str()) && (live.is_empty() || now - **polled_at < MISSED_FOR)
        });
        lost.map(|(name, at)| LostProxy {
            name: name.clone(),
            silent_seconds: (now - *at).as_secs(),
        })
        .collect()
    }
}

/// A worker's id is its proxy's name and two numbers, as in `envoy-1-0a1b2c3d`.
fn name_of(worker: &str) -> &str {
    worker.rsplitn(3, '-').last().unwrap_or(worker)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_lost_with_its_last_worker_and_retired_only_beside_another() {
        let (mut known, start) = (KnownProxies::default(), Instant::now());
        ["edge-a-1-00", "edge-a-2-00", "nginx-1-00"].iter().for_each(|id| known.polled(id, start));
        let lost = |live: &[&str], minutes: u64| {
            let lost = known.lost(live.iter().copied(), start + Duration::from_secs(minutes * 60));
            Vec::from_iter(lost.into_iter().map(|proxy| proxy.name))
        };
        assert!(lost(&["edge-a-3-ff", "nginx-1-00"], 1).is_empty());
        assert_eq!(lost(&["nginx-1-00"], 1), ["edge-a"]);
        assert!(lost(&["nginx-1-00"], 16).is_empty());
        assert_eq!(lost(&[], 16), ["edge-a", "nginx"]);
    }
}
