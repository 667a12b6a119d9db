//! Chooses among a version's endpoints by weight.

use std::sync::Arc;

use fastrand::Rng;

use crate::{Endpoint, WeightTable};

/// [`Decision::pick`](crate::Decision::pick) offers at most this many different endpoints.
pub const MAX_TRIES: usize = 3;

/// After this many draws have hit endpoints to avoid, all endpoints are scanned instead.
const QUICK_DRAWS: usize = 4;

#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) endpoints: Vec<Arc<Endpoint>>,
    weights: WeightTable,
}

impl Pool {
    pub(crate) fn new(endpoints: Vec<Arc<Endpoint>>) -> Self {
        Self { weights: endpoints.iter().map(|endpoint| endpoint.weight).collect(), endpoints }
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
            // This inserts the index in sorted order without branching, because the CPU could not
            // predict a branch here.
            for old in &mut taken {
                (*old, at) = (at.min(*old), at.max(*old));
            }
        }
        picked
    }

    /// Draws by weight, but returns an endpoint to `avoid` only if no other is left.
    fn draw_avoiding(
        &self,
        rng: &mut Rng,
        taken: &[usize],
        avoid: impl Fn(&Endpoint) -> bool,
    ) -> usize {
        for _ in 0..QUICK_DRAWS {
            let at = self.weights.draw(rng, taken);
            if !avoid(&self.endpoints[at]) {
                return at;
            }
        }
        let (mut kept, mut seen) = (None, 0);
        for (at, endpoint) in self.endpoints.iter().enumerate() {
            if !taken.contains(&at) && !avoid(endpoint) {
                seen += self.weights.weight(at);
                kept = if rng.u64(..seen) < self.weights.weight(at) { Some(at) } else { kept };
            }
        }
        kept.unwrap_or_else(|| self.weights.draw(rng, taken))
    }
}
