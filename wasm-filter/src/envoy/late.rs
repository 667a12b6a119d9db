//! Finds the instances at which Envoy's requests pile up, which Envoy itself never ejects.
//!
//! The filter does not know a request's instance. It asks only for those requests that are late.

use std::collections::BTreeMap;
use std::time::Duration;

use proxy_wasm::hostcalls::set_effective_context;
use serin_routemap::host::property::envoy::UPSTREAM_ADDRESS;

use crate::balance::Totals;
use crate::host;
use crate::versions::SharedVersion;
use crate::worker::Worker;

/// A request is late after this long, or after half of its app's timeout if that is less.
const LATE_AFTER: Duration = Duration::from_millis(100);

/// This is the time at which a request is late, and the id of its context.
pub(super) type Key = (Duration, u32);

/// Holds the requests that have no response, and are not late yet.
#[derive(Default)]
pub(super) struct LateRequests(BTreeMap<Key, (SharedVersion, Totals)>);

impl LateRequests {
    /// Counts a new request. Returns `None` if its version can eject nothing.
    pub(super) fn follow(
        &mut self,
        version: &SharedVersion,
        context: u32,
        now: Duration,
    ) -> Option<Key> {
        let balancer = &mut version.borrow_mut().balancer;
        let before = balancer.begin();
        let after = balancer.settings.timeout().map_or(LATE_AFTER, |it| LATE_AFTER.min(it / 2));
        let key = balancer.can_eject().then_some((now + after, context))?;
        self.0.insert(key, (version.clone(), before));
        Some(key)
    }

    pub(super) fn forget(&mut self, key: &Key) {
        self.0.remove(key);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Counts the requests that have become late, and returns whether the sidecar must hear of that
    /// at once. `caller` is the effective context.
    pub(super) fn look(&mut self, worker: &mut Worker, now: Duration, caller: u32) -> bool {
        while let Some(first) = self.0.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, context), (version, before)) = first.remove_entry();
            if set_effective_context(context).is_ok()
                && let Some(address) = host::text_property(UPSTREAM_ADDRESS)
            {
                let balancer = &mut version.borrow_mut().balancer;
                balancer.is_late_at(&address, &before, worker.now);
                worker.has_urgent_news |= balancer.has_news;
            }
            let _ = set_effective_context(caller);
        }
        worker.has_urgent_news
    }
}
