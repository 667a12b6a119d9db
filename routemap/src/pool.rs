//! Choosing among a version's endpoints.

use std::hint::select_unpredictable;
use std::sync::Arc;

use fastrand::Rng;

use crate::Endpoint;

/// How many different endpoints one request is offered.
pub const MAX_TRIES: usize = 3;

/// Draws that may hit an endpoint to avoid before the others are counted out.
const QUICK_DRAWS: usize = 4;

#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) endpoints: Vec<Arc<Endpoint>>,
    /// The running total of the weights, for a binary search.
    totals: Vec<u64>,
}

impl Pool {
    pub(crate) fn new(endpoints: Vec<Arc<Endpoint>>) -> Self {
        let totals = endpoints
            .iter()
            .scan(0, |total, endpoint| {
                *total += weight(endpoint);
                Some(*total)
            })
            .collect();
        Self { endpoints, totals }
    }

    pub(crate) fn pick(
        &self,
        rng: &mut Rng,
        avoid: impl Fn(&Endpoint) -> bool,
    ) -> [Option<&Arc<Endpoint>>; MAX_TRIES] {
        let mut picked = [None; MAX_TRIES];
        let mut taken = [usize::MAX; MAX_TRIES];
        for slot in 0..MAX_TRIES.min(self.endpoints.len()) {
            let mut at = self.draw_avoiding(rng, &taken[..slot], &avoid);
            picked[slot] = self.endpoints.get(at);
            // Sorted in with no branch, since none could be predicted.
            for old in &mut taken {
                (*old, at) = (at.min(*old), at.max(*old));
            }
        }
        picked
    }

    /// As [`Self::draw`], but one to `avoid` only if no other is left.
    fn draw_avoiding(
        &self,
        rng: &mut Rng,
        taken: &[usize],
        avoid: impl Fn(&Endpoint) -> bool,
    ) -> usize {
        for _ in 0..QUICK_DRAWS {
            let at = self.draw(rng, taken);
            if !avoid(&self.endpoints[at]) {
                return at;
            }
        }
        let (mut kept, mut seen) = (None, 0);
        for (at, endpoint) in self.endpoints.iter().enumerate() {
            if !taken.contains(&at) && !avoid(endpoint) {
                seen += weight(endpoint);
                kept = if rng.u64(..seen) < weight(endpoint) { Some(at) } else { kept };
            }
        }
        kept.unwrap_or_else(|| self.draw(rng, taken))
    }

    /// The index of an endpoint, in proportion to its weight. `taken` is sorted, and is not all.
    fn draw(&self, rng: &mut Rng, taken: &[usize]) -> usize {
        // From the totals alone, which are in the cache by now and the endpoints are not.
        let start = |at: usize| at.checked_sub(1).map_or(0, |before| self.totals[before]);
        let width = |at: &usize| self.totals[*at] - start(*at);
        let mut point = rng.u64(..start(self.totals.len()) - taken.iter().map(width).sum::<u64>());
        // The point steps over the stretches that are taken, so no draw is wasted on them.
        for at in taken {
            point += select_unpredictable(point >= start(*at), width(at), 0);
        }
        self.totals.partition_point(|&sum| sum <= point)
    }
}

/// Bounded, so that no feed can make a total zero or overflow it.
fn weight(endpoint: &Endpoint) -> u64 {
    endpoint.weight.clamp(1, u32::MAX.into())
}
