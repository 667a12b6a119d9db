//! Bounds a listener's connections. An old one makes room, so that holding many shuts nobody out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::listener::Peer;
use crate::util::lock;

/// Connections that have yet to make a request which proves their right.
const MAX_STRANGERS: usize = 256;

/// Strangers are counted apart, so that they never displace a known client.
pub(super) struct Crowd {
    strangers: Room,
    known: Room,
    /// Counts arrivals and requests.
    clock: u64,
}

struct Room {
    capacity: usize,
    guests: HashMap<u64, Guest>,
}

struct Guest {
    peer: Peer,
    last_seen: u64,
    dismissed: Arc<Notify>,
}

/// One connection's place, until it is dropped.
pub(super) struct Seat {
    crowd: Arc<Mutex<Crowd>>,
    id: u64,
    dismissed: Arc<Notify>,
}

impl Crowd {
    pub(super) fn new(max_known: usize) -> Arc<Mutex<Self>> {
        let room = |capacity| Room { capacity, guests: HashMap::new() };
        Arc::new(Self { strangers: room(MAX_STRANGERS), known: room(max_known), clock: 0 }.into())
    }

    pub(super) fn dismiss_strangers(crowd: &Mutex<Self>) {
        lock(crowd).strangers.guests.drain().for_each(|(_, guest)| guest.dismissed.notify_one());
    }
}

impl Room {
    /// When it is full, the peer with the most connections loses its quietest.
    fn enter(&mut self, id: u64, guest: Guest) {
        if self.guests.len() >= self.capacity {
            let mut held = HashMap::<Peer, usize>::new();
            self.guests.values().for_each(|guest| *held.entry(guest.peer).or_default() += 1);
            let rank = |guest: &Guest| (held[&guest.peer], Reverse(guest.last_seen));
            let loser = self.guests.iter().max_by_key(|(_, guest)| rank(guest)).map(|(id, _)| *id);
            if let Some(loser) = loser.and_then(|id| self.guests.remove(&id)) {
                loser.dismissed.notify_one();
            }
        }
        self.guests.insert(id, guest);
    }
}

impl Seat {
    pub(super) fn take(shared: &Arc<Mutex<Crowd>>, peer: Peer) -> Self {
        let (mut crowd, dismissed) = (lock(shared), Arc::new(Notify::new()));
        crowd.clock += 1;
        let id = crowd.clock;
        crowd.strangers.enter(id, Guest { peer, last_seen: id, dismissed: dismissed.clone() });
        Self { crowd: shared.clone(), id, dismissed }
    }

    /// Notes a request that proved its right.
    pub(super) fn vouch(&self) {
        let crowd = &mut *lock(&self.crowd);
        crowd.clock += 1;
        let guest = crowd.known.guests.remove(&self.id);
        if let Some(guest) = guest.or_else(|| crowd.strangers.guests.remove(&self.id)) {
            crowd.known.enter(self.id, Guest { last_seen: crowd.clock, ..guest });
        }
    }

    /// Ends when the connection must make room.
    pub(super) async fn dismissed(&self) {
        self.dismissed.notified().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut crowd = lock(&self.crowd);
        crowd.strangers.guests.remove(&self.id);
        crowd.known.guests.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn seat(crowd: &Arc<Mutex<Crowd>>, host: u8) -> Seat {
        Seat::take(crowd, Peer(Some([127, 0, 0, host].into())))
    }

    fn is_dismissed(seat: &Seat) -> bool {
        seat.dismissed().now_or_never().is_some()
    }

    #[test]
    fn a_peer_with_too_many_connections_loses_only_its_own() {
        let crowd = Crowd::new(2);
        let (known, slow) = (seat(&crowd, 1), seat(&crowd, 2));
        known.vouch();
        let many: Vec<_> = (0..MAX_STRANGERS).map(|_| seat(&crowd, 1)).collect();
        assert_eq!(
            [&known, &slow, &many[0], &many[1]].map(is_dismissed),
            [false, false, true, false]
        );
    }

    #[test]
    fn the_quietest_known_connection_makes_room_and_a_closed_one_leaves_it() {
        let crowd = Crowd::new(2);
        seat(&crowd, 2).vouch();
        let seats = [1; 3].map(|host| seat(&crowd, host));
        [0, 1, 0, 2].into_iter().for_each(|at| seats[at].vouch());
        assert_eq!(seats.each_ref().map(is_dismissed), [false, true, false]);
    }
}
