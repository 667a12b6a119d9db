//! Chooses among instances that are equally welcome.

use std::rc::Rc;

use fastrand::Rng;
use serin_routemap::WeightTable;
use serin_routemap::feed::Method;
use serin_routemap::host::MAX_ATTEMPTS;
use xxhash_rust::xxh64::xxh64;

use super::{Instance, Tries};

/// A retry draws this many times at most, to avoid an instance whose last requests failed.
const DRAWS_FOR_A_RETRY: usize = 8;

#[derive(Default)]
pub(super) struct Tier {
    pub(super) members: Vec<Rc<Instance>>,
    pub(super) weights: WeightTable,
}

impl Tier {
    pub(super) fn new(members: Vec<Rc<Instance>>, weight: impl Fn(&Instance) -> u64) -> Self {
        Self { weights: members.iter().map(|member| weight(member)).collect(), members }
    }

    /// Adds different members to `tries`, until that has `wanted` or no member is left.
    pub(super) fn fill(&self, tries: &mut Tries, wanted: usize, choice: Choice, rng: &mut Rng) {
        let mut taken = [usize::MAX; MAX_ATTEMPTS];
        for count in 0..self.members.len().min(wanted - tries.len()) {
            let mut at = match tries.len() {
                0 => self.first(choice, rng),
                _ => self.for_retry(&taken[..count], rng),
            };
            tries.push(self.members[at].clone());
            // This keeps `taken` sorted without a branch, which the CPU could not predict.
            for old in &mut taken[..=count] {
                (*old, at) = (at.min(*old), at.max(*old));
            }
        }
    }

    fn first(&self, Choice { method, user }: Choice, rng: &mut Rng) -> usize {
        match method {
            Method::Sticky => self.home_of(user),
            Method::LeastRequest if self.members.len() > 1 => {
                let one = self.weights.draw(rng, &[]);
                let other = self.weights.draw(rng, &[one]);
                let load = |at: usize, weight_of| {
                    u64::from(self.members[at].in_flight.get()) * self.weights.weight(weight_of)
                };
                if load(other, one) < load(one, other) { other } else { one }
            }
            _ => self.weights.draw(rng, &[]),
        }
    }

    fn for_retry(&self, taken: &[usize], rng: &mut Rng) -> usize {
        let mut at = self.weights.draw(rng, taken);
        for _ in 1..DRAWS_FOR_A_RETRY {
            if !self.members[at].health.borrow().is_suspect() {
                break;
            }
            at = self.weights.draw(rng, taken);
        }
        at
    }

    /// This is weighted rendezvous hashing, so a key moves only to or from an instance that changes.
    fn home_of(&self, user: u64) -> usize {
        let (mut home, mut least) = (0, f64::INFINITY);
        for (at, member) in self.members.iter().enumerate() {
            let draw = (xxh64(&member.seed.to_le_bytes(), user) >> 11) as f64 / (1u64 << 53) as f64;
            let weight = self.weights.weight(at) as f64;
            // The draw is never above `-ln(1 - draw)`, so most members need no logarithm.
            if draw < least * weight {
                let score = -(-draw).ln_1p() / weight;
                (home, least) = if score < least { (at, score) } else { (home, least) };
            }
        }
        home
    }
}

/// Says how a request's first instance is chosen.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub(super) method: Method,
    /// This is the hash of the request's grouping key.
    pub(super) user: u64,
}
