//! Decides which map a filter in Envoy may have. It does no I/O, and the caller supplies the time.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serin_routemap::feed::MapId;

use crate::feed::Published;

/// A stream that owes an answer for this long does not hold back its proxy's other streams. A proxy
/// has several during a hot restart, and until a broken connection is noticed.
const LAGGING_AFTER: Duration = Duration::from_secs(2);

/// A filter gets a map without clusters after waiting this long for them. It waits less if it has
/// no map, since its requests are refused meanwhile.
const WAIT_WITH_MAP: Duration = Duration::from_secs(10);
const WAIT_WITHOUT_MAP: Duration = Duration::from_secs(3);

/// A proxy with no stream is forgotten this long after its last poll.
const FORGET_AFTER: Duration = Duration::from_secs(120);

/// This ties an Envoy's filters to its xDS stream.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::feed) struct ProxyId {
    pub(in crate::feed) peer: Option<IpAddr>,
    pub(in crate::feed) name: String,
}

#[derive(Default)]
pub(in crate::feed) struct Envoys {
    proxies: BTreeMap<ProxyId, Proxy>,
    last_stream: u64,
}

#[derive(Default)]
struct Proxy {
    streams: BTreeMap<u64, Stream>,
    /// When a filter last asked for this run's map. Until then its own map may be the newer one.
    asked_at: Option<Instant>,
    /// Since when a filter has been waiting for a map's clusters.
    waiting_since: Option<Instant>,
}

#[derive(Default)]
struct Stream {
    ready: Option<Arc<Published>>,
    busy_since: Option<Instant>,
    refusals: Vec<(Arc<str>, String)>,
}

/// What a filter is to get.
pub(in crate::feed) enum Offer {
    /// Envoy has this map's clusters.
    WithClusters(Arc<Published>),
    /// The latest map, by which the filter is to name addresses.
    WithoutClusters,
    Nothing,
}

impl Envoys {
    pub(super) fn open(&mut self, proxy: &ProxyId, now: Instant) -> u64 {
        self.last_stream += 1;
        let (id, stream) =
            (self.last_stream, Stream { busy_since: Some(now), ..Stream::default() });
        self.proxy(proxy, now).streams.insert(id, stream);
        id
    }

    pub(super) fn close(&mut self, proxy: &ProxyId, stream: u64) {
        self.proxies.get_mut(proxy).and_then(|proxy| proxy.streams.remove(&stream));
    }

    /// Returns whether the proxy's filters have asked for this run's map.
    pub(in crate::feed) fn wants_map(&self, proxy: &ProxyId) -> bool {
        self.proxies.get(proxy).is_some_and(|proxy| proxy.asked_at.is_some())
    }

    pub(super) fn set_busy(&mut self, proxy: &ProxyId, stream: u64, now: Instant) {
        if let Some(stream) = self.proxies.get_mut(proxy).and_then(|it| it.streams.get_mut(&stream))
        {
            stream.busy_since.get_or_insert(now);
        }
    }

    /// Records that Envoy has the map's clusters, and returns whether that is news.
    pub(super) fn set_ready(
        &mut self,
        (proxy, stream): (&ProxyId, u64),
        map: &Arc<Published>,
        refusals: Vec<(Arc<str>, String)>,
    ) -> bool {
        let Some(proxy) = self.proxies.get_mut(proxy) else { return false };
        let new = Stream { ready: Some(map.clone()), busy_since: None, refusals };
        let old = proxy.streams.insert(stream, new).and_then(|old| old.ready);
        proxy.waiting_since = None;
        old.is_none_or(|old| old.id != map.id)
    }

    /// Decides what a filter gets. `uses_clusters` says whether its map came with clusters.
    pub(in crate::feed) fn offer(
        &mut self,
        id: &ProxyId,
        (applied, uses_clusters): (Option<MapId>, bool),
        latest: MapId,
        now: Instant,
    ) -> Offer {
        let proxy = self.proxy(id, now);
        proxy.asked_at = Some(now);
        let is_news = |map: &Arc<Published>| match applied.filter(|it| it.epoch == map.id.epoch) {
            Some(own) => own.sequence < map.id.sequence || (own == map.id && !uses_clusters),
            None => true,
        };
        if let Some(map) = proxy.ready(now).filter(is_news) {
            return Offer::WithClusters(map);
        }
        if applied == Some(latest) {
            return Offer::Nothing;
        }
        let patience = match (applied, uses_clusters) {
            (_, true) => WAIT_WITH_MAP,
            (None, false) => WAIT_WITHOUT_MAP,
            (Some(_), false) => Duration::ZERO,
        };
        let has_waited = now >= *proxy.waiting_since.get_or_insert(now) + patience;
        if has_waited { Offer::WithoutClusters } else { Offer::Nothing }
    }

    /// Returns each app that an Envoy has refused a cluster of, with Envoy's reason.
    pub(in crate::feed) fn refusals(&self) -> impl Iterator<Item = &(Arc<str>, String)> {
        self.proxies.values().flat_map(|it| it.streams.values()).flat_map(|it| &it.refusals)
    }

    fn proxy(&mut self, id: &ProxyId, now: Instant) -> &mut Proxy {
        if !self.proxies.contains_key(id) {
            let is_recent = |at| now < at + FORGET_AFTER;
            self.proxies
                .retain(|_, it| !it.streams.is_empty() || it.asked_at.is_some_and(is_recent));
        }
        self.proxies.entry(id.clone()).or_default()
    }
}

impl Proxy {
    /// Returns the latest map whose clusters every stream has.
    fn ready(&self, now: Instant) -> Option<Arc<Published>> {
        let lags = |it: &Stream| it.busy_since.is_some_and(|since| now >= since + LAGGING_AFTER);
        let all_lag = self.streams.values().all(lags);
        let counted = self.streams.values().filter(|stream| all_lag || !lags(stream));
        let maps = counted.map(|stream| stream.ready.clone());
        maps.min_by_key(|map| map.as_ref().map(|map| map.id.sequence))?
    }
}

#[cfg(test)]
mod tests {
    use serin_routing::routes::Routes;

    use super::*;

    fn map(sequence: u64) -> Arc<Published> {
        let mut map = Published::first(1, Routes::default());
        map.id.sequence = sequence;
        Arc::new(map)
    }

    /// Asks for a filter that names clusters by map 1, while map 3 is the latest.
    fn offered(envoys: &mut Envoys, id: &ProxyId, now: Instant) -> String {
        match envoys.offer(id, (Some(map(1).id), true), map(3).id, now) {
            Offer::WithClusters(map) => map.id.sequence.to_string(),
            Offer::WithoutClusters => "addresses".into(),
            Offer::Nothing => "nothing".into(),
        }
    }

    #[test]
    fn a_filter_gets_what_every_live_stream_of_its_proxy_has() {
        let (mut envoys, now) = (Envoys::default(), Instant::now());
        let [id, other] = ["a", "b"].map(|name| ProxyId { peer: None, name: name.into() });
        let [old, new] = [(); 2].map(|()| envoys.open(&id, now));
        envoys.set_ready((&id, new), &map(3), Vec::new());
        assert_eq!(offered(&mut envoys, &id, now), "nothing");
        envoys.set_ready((&id, old), &map(2), Vec::new());
        envoys.set_busy(&id, old, now);
        assert_eq!(offered(&mut envoys, &id, now), "2");
        assert_eq!(offered(&mut envoys, &id, now + LAGGING_AFTER), "3");

        assert_eq!(offered(&mut envoys, &other, now), "nothing");
        assert_eq!(offered(&mut envoys, &other, now + WAIT_WITH_MAP), "addresses");
    }
}
