//! Answers a filter's long poll.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use serin_routemap::feed::{Abilities, ClusterUse, Features, MapId, Poll};

use super::handover::Step;
use super::workers::Clusters;
use super::xds::{Offer, ProxyId};
use super::{Feed, Published};
use crate::net::Connection;
use crate::util::lock;

const MAX_WAIT: Duration = Duration::from_secs(30);
const WAIT_FOR_FIRST_CLUSTERS: Duration = Duration::from_secs(1);

/// How often a poll that waits for another filter's map, or for Envoy, checks whether to go on.
const TURN: Duration = Duration::from_millis(250);

/// The messages in a poll's body.
pub(crate) struct PollCall {
    poll: Poll,
    abilities: Abilities,
    clusters: ClusterUse,
}

pub(crate) enum Answer {
    Update(Bytes),
    Unchanged,
    NotReady,
    MapWanted,
}

impl PollCall {
    pub(crate) fn decode(body: &[u8]) -> Result<Self, prost::DecodeError> {
        let (poll, abilities) = (Poll::decode(body)?, Abilities::decode(body)?);
        Ok(Self { poll, abilities, clusters: ClusterUse::decode(body)? })
    }
}

impl Feed {
    /// Answers as soon as there is an update for the filter.
    pub(crate) async fn poll(&self, call: PollCall, connection: &Arc<Connection>) -> Answer {
        let PollCall { poll, abilities, clusters: ClusterUse { proxy, is_active, draining, .. } } =
            call;
        let (routes_by, applied) = (poll.applied, poll.applied.filter(|_| poll.problem.is_none()));
        // An Envoy that has just started is about to acknowledge its clusters.
        let is_starting = !proxy.is_empty() && routes_by.is_none() && self.published().is_some();
        let least = if is_starting { WAIT_FOR_FIRST_CLUSTERS } else { Duration::ZERO };
        let wait = Duration::from_millis(poll.wait_millis.into()).clamp(least, MAX_WAIT);
        let features = Features::from_wire(abilities.features);
        let proxy = (!proxy.is_empty()).then_some(ProxyId { peer: connection.peer, name: proxy });
        let clusters = proxy.clone().filter(|_| is_active).map(|of| Clusters { of, draining });
        let (connection, now) = (Arc::downgrade(connection), Instant::now());
        lock(&self.proxies).polled(&poll.worker, now);
        let before = lock(&self.workers).polled(poll, (features, clusters), connection, now);
        if let Some((before, applied)) = before.zip(applied) {
            self.stats.delays().applied(before, applied, now);
        }
        let applied = applied.filter(|_| !abilities.wants_full_map);
        let answer = async {
            loop {
                let (changed, published) = (self.changed.notified(), self.published());
                match (self.handover_step(routes_by, abilities, published.as_deref()), published) {
                    (Step::Replace, Some(latest)) => {
                        let update = match &proxy {
                            Some(proxy) => {
                                self.for_envoy(proxy, (applied, is_active), &latest).await
                            }
                            None => latest.update_from(applied),
                        };
                        match update {
                            Some(update) => return Answer::Update(update),
                            None if applied == Some(latest.id)
                                && (is_active || proxy.is_none()) =>
                            {
                                changed.await
                            }
                            None => {}
                        }
                    }
                    (Step::Replace, None) => changed.await,
                    (Step::AskForMap, _) => return Answer::MapWanted,
                    (Step::Wait, _) => _ = tokio::time::timeout(TURN, changed).await,
                    (Step::Keep, _) => {
                        self.told_of_kept_map.call_once(|| {
                            tracing::warn!("a proxy keeps its map from before this start until Consul gives routes; if there are to be none, run `serin accept`");
                        });
                        changed.await;
                    }
                }
            }
        };
        match tokio::time::timeout(wait, answer).await {
            Ok(answer) => answer,
            Err(_) if self.published().is_some() && routes_by.is_some() => Answer::Unchanged,
            Err(_) => Answer::NotReady,
        }
    }

    /// Returns the update for a filter whose Envoy takes clusters. If the filter still lacks
    /// something, this waits until it is worth asking again.
    async fn for_envoy(
        &self,
        proxy: &ProxyId,
        (applied, uses_clusters): (Option<MapId>, bool),
        latest: &Published,
    ) -> Option<Bytes> {
        let (ready, changed) = (self.clusters_ready.notified(), self.changed.notified());
        let (is_first, offer) = {
            let (mut envoys, now) = (lock(&self.envoys), Instant::now());
            (
                !envoys.wants_map(proxy),
                envoys.offer(proxy, (applied, uses_clusters), latest.id, now),
            )
        };
        if is_first {
            self.for_streams.notify_waiters();
        }
        match offer {
            Offer::WithClusters(map) => return Some(map.update_with_clusters(applied)),
            Offer::WithoutClusters => {
                if uses_clusters || applied.is_none() {
                    tracing::warn!(
                        proxy = proxy.name,
                        "Envoy takes no clusters over xDS, so its filter names addresses until it does"
                    );
                }
                return latest.update_from(applied);
            }
            Offer::Nothing if applied == Some(latest.id) && uses_clusters => {}
            Offer::Nothing => tokio::select! {
                () = ready => {}
                () = changed => {}
                () = tokio::time::sleep(TURN) => {}
            },
        }
        None
    }

    fn handover_step(
        &self,
        applied: Option<MapId>,
        abilities: Abilities,
        published: Option<&Published>,
    ) -> Step {
        let earlier = applied.filter(|map| published.is_none_or(|own| own.id.epoch != map.epoch));
        let Some(earlier) = earlier else { return Step::Replace };
        let routes = published.map(|published| &published.routes);
        lock(&self.handover).step(earlier, abilities.returns_map, routes, Instant::now())
    }
}
