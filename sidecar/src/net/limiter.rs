//! Limits a listener's connections. A new connection evicts an old one, so a client that holds many
//! cannot lock others out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::listener::Peer;
use crate::util::lock;

/// The limit on connections that have not yet made an authorised request.
const MAX_UNVERIFIED: usize = 256;

/// Counts unverified connections separately, so that they never evict a known client.
pub(super) struct ConnectionLimiter {
    unverified: Pool,
    known: Pool,
    /// A logical clock that advances with each new connection and each authorised request.
    clock: u64,
}

struct Pool {
    capacity: usize,
    entries: HashMap<u64, Entry>,
}

struct Entry {
    peer: Peer,
    last_seen: u64,
    evicted: Arc<Notify>,
}

/// One connection's slot in the limiter. Dropping the permit frees the slot.
pub(super) struct Permit {
    limiter: Arc<Mutex<ConnectionLimiter>>,
    id: u64,
    evicted: Arc<Notify>,
}

impl ConnectionLimiter {
    pub(super) fn new(max_known: usize) -> Arc<Mutex<Self>> {
        let pool = |capacity| Pool { capacity, entries: HashMap::new() };
        Arc::new(Self { unverified: pool(MAX_UNVERIFIED), known: pool(max_known), clock: 0 }.into())
    }

    pub(super) fn evict_unverified(limiter: &Mutex<Self>) {
        lock(limiter).unverified.entries.drain().for_each(|(_, entry)| entry.evicted.notify_one());
    }
}

impl Pool {
    /// Adds a connection. A full pool first evicts the longest idle connection of the peer that has
    /// the most.
    fn enter(&mut self, id: u64, entry: Entry) {
        if self.entries.len() >= self.capacity {
            let mut held = HashMap::<Peer, usize>::new();
            self.entries.values().for_each(|entry| *held.entry(entry.peer).or_default() += 1);
            let rank = |entry: &Entry| (held[&entry.peer], Reverse(entry.last_seen));
            let victim =
                self.entries.iter().max_by_key(|(_, entry)| rank(entry)).map(|(id, _)| *id);
            if let Some(victim) = victim.and_then(|id| self.entries.remove(&id)) {
                victim.evicted.notify_one();
            }
        }
        self.entries.insert(id, entry);
    }
}

impl Permit {
    pub(super) fn take(shared: &Arc<Mutex<ConnectionLimiter>>, peer: Peer) -> Self {
        let (mut limiter, evicted) = (lock(shared), Arc::new(Notify::new()));
        limiter.clock += 1;
        let id = limiter.clock;
        limiter.unverified.enter(id, Entry { peer, last_seen: id, evicted: evicted.clone() });
        Self { limiter: shared.clone(), id, evicted }
    }

    /// Records an authorised request, which makes the connection known.
    pub(super) fn verify(&self) {
        let limiter = &mut *lock(&self.limiter);
        limiter.clock += 1;
        let entry = limiter.known.entries.remove(&self.id);
        if let Some(entry) = entry.or_else(|| limiter.unverified.entries.remove(&self.id)) {
            limiter.known.enter(self.id, Entry { last_seen: limiter.clock, ..entry });
        }
    }

    /// Waits until the connection is evicted.
    pub(super) async fn evicted(&self) {
        self.evicted.notified().await;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut limiter = lock(&self.limiter);
        limiter.unverified.entries.remove(&self.id);
        limiter.known.entries.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn permit(limiter: &Arc<Mutex<ConnectionLimiter>>, host: u8) -> Permit {
        Permit::take(limiter, Peer(Some([127, 0, 0, host].into())))
    }

    fn is_evicted(permit: &Permit) -> bool {
        permit.evicted().now_or_never().is_some()
    }

    #[test]
    fn a_peer_with_too_many_connections_loses_only_its_own() {
        let limiter = ConnectionLimiter::new(2);
        let (known, slow) = (permit(&limiter, 1), permit(&limiter, 2));
        known.verify();
        let many: Vec<_> = (0..MAX_UNVERIFIED).map(|_| permit(&limiter, 1)).collect();
        assert_eq!(
            [&known, &slow, &many[0], &many[1]].map(is_evicted),
            [false, false, true, false]
        );
    }

    #[test]
    fn the_quietest_known_connection_makes_room_and_a_closed_one_leaves_it() {
        let limiter = ConnectionLimiter::new(2);
        permit(&limiter, 2).verify();
        let permits = [1; 3].map(|host| permit(&limiter, host));
        [0, 1, 0, 2].into_iter().for_each(|at| permits[at].verify());
        assert_eq!(permits.each_ref().map(is_evicted), [false, true, false]);
    }
}
