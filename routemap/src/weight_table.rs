//! Draws indexes in proportion to their weights.

use std::hint::select_unpredictable;

use fastrand::Rng;

/// Holds the running totals of some weights, so that a draw is a binary search.
#[derive(Default)]
pub struct WeightTable(Vec<u64>);

impl FromIterator<u64> for WeightTable {
    /// Each weight is clamped, so that no feed can make a total zero or overflow it.
    fn from_iter<I: IntoIterator<Item = u64>>(weights: I) -> Self {
        let add = |total: &mut u64, weight: u64| {
            *total += weight.clamp(1, u32::MAX.into());
            Some(*total)
        };
        Self(weights.into_iter().scan(0, add).collect())
    }
}

impl WeightTable {
    /// Returns the sum of the weights.
    pub fn total(&self) -> u64 {
        self.start(self.0.len())
    }

    /// Returns the weight at an index.
    pub fn weight(&self, at: usize) -> u64 {
        self.0[at] - self.start(at)
    }

    /// Draws an index that is not `taken`, which must be sorted and must leave at least one.
    pub fn draw(&self, rng: &mut Rng, taken: &[usize]) -> usize {
        let left = self.total() - taken.iter().map(|at| self.weight(*at)).sum::<u64>();
        let mut point = rng.u64(..left);
        // The point skips the ranges that are taken, so no draw is wasted on them.
        for at in taken {
            point += select_unpredictable(point >= self.start(*at), self.weight(*at), 0);
        }
        self.0.partition_point(|&sum| sum <= point)
    }

    fn start(&self, at: usize) -> u64 {
        at.checked_sub(1).map_or(0, |before| self.0[before])
    }
}
