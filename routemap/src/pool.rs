//! Choosing among a version's endpoints.

use std::sync::Arc;

use fastrand::Rng;

use crate::Endpoint;

/// How many different endpoints one request is offered.
pub const MAX_TRIES: usize = 3;

/// Draws that may hit an unwanted endpoint before the wanted ones are counted out.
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
        let mut picked: [Option<&Arc<Endpoint>>; MAX_TRIES] = [None; MAX_TRIES];
        for slot in 0..MAX_TRIES.min(self.endpoints.len()) {
            let fresh = |endpoint: &Arc<Endpoint>| {
                !picked.iter().flatten().any(|taken| Arc::ptr_eq(taken, endpoint))
            };
            picked[slot] = self
                .draw(rng, |endpoint| fresh(endpoint) && !avoid(endpoint))
                .or_else(|| self.draw(rng, fresh));
        }
        picked
    }

    /// One of the wanted endpoints, in proportion to its weight.
    fn draw(
        &self,
        rng: &mut Rng,
        wanted: impl Fn(&Arc<Endpoint>) -> bool,
    ) -> Option<&Arc<Endpoint>> {
        let total = *self.totals.last()?;
        for _ in 0..QUICK_DRAWS {
            let point = rng.u64(..total);
            let endpoint = &self.endpoints[self.totals.partition_point(|&sum| sum <= point)];
            if wanted(endpoint) {
                return Some(endpoint);
            }
        }
        let mut seen = 0;
        self.endpoints.iter().filter(|endpoint| wanted(endpoint)).fold(None, |kept, endpoint| {
            seen += weight(endpoint);
            if rng.u64(..seen) < weight(endpoint) { Some(endpoint) } else { kept }
        })
    }
}

/// Bounded, so that no feed can make a total zero or overflow it.
fn weight(endpoint: &Endpoint) -> u64 {
    endpoint.weight.clamp(1, u32::MAX.into())
}
