//! This hash assigns users to versions. **It must never change**, and `tests/vectors.txt` checks
//! that.
//!
//! This is weighted rendezvous hashing. Each version draws a uniform `u` from the key, and the
//! least `-log2(u) / weight` wins. A draw depends on no other version and on no weight, so a
//! change to one version moves users only to or from that version.

use xxhash_rust::xxh64::xxh64;

/// Users are split into this many buckets for counting.
pub const USER_BUCKETS: usize = 32;

const FRACTION_BITS: u32 = 24;

/// Holds the hash of a grouping key for one app.
#[derive(Clone, Copy)]
pub(crate) struct UserHash(pub(crate) u64);

impl UserHash {
    pub(crate) fn new(app_seed: u64, key: &[u8]) -> Self {
        Self(xxh64(key, app_seed))
    }

    /// The bucket is independent of every draw, so each bucket has the same split between versions.
    pub(crate) fn bucket(self) -> usize {
        (mix(self.0) % USER_BUCKETS as u64) as usize
    }

    /// Returns the winning item among `(item, version seed, weight)`. The earlier one wins a tie.
    pub(crate) fn place<T>(self, versions: impl Iterator<Item = (T, u64, u64)>) -> Option<T> {
        versions
            .map(|(item, seed, weight)| (item, neg_log2(mix(self.0 ^ seed)), u128::from(weight)))
            .reduce(|best, next| if next.1 * best.2 < best.1 * next.2 { next } else { best })
            .map(|(item, ..)| item)
    }
}

pub(crate) fn app_seed(app: &str, salt: &str) -> u64 {
    xxh64(salt.as_bytes(), xxh64(app.as_bytes(), 0))
}

pub(crate) fn version_seed(app: &str, version: &str) -> u64 {
    xxh64(version.as_bytes(), xxh64(app.as_bytes(), 1))
}

/// Mixes the bits with the finaliser of SplitMix64.
pub(crate) fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Returns `-log2(draw / 2^64)` in fixed point, which is never 0. Each squaring yields one more
/// bit.
fn neg_log2(draw: u64) -> u128 {
    let zeros = (draw | 1).leading_zeros();
    let mut mantissa = ((draw | 1) << zeros) >> 32;
    let mut fraction = 0;
    for _ in 0..FRACTION_BITS {
        let square = mantissa * mantissa;
        let carry = square >> 63;
        fraction = fraction << 1 | carry;
        mantissa = square >> (31 + carry);
    }
    u128::from((u64::from(zeros + 1) << FRACTION_BITS) - fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_integer_logarithm_agrees_with_floating_point() {
        let edges = [1, 2, 1 << 63, u64::MAX];
        for draw in (1..10_000).map(mix).chain(edges) {
            let exact = 64.0 - ((draw | 1) as f64).log2();
            let ours = neg_log2(draw) as f64 / f64::from(1 << FRACTION_BITS);
            assert!(ours > 0.0 && (ours - exact).abs() < 1e-7, "{draw}: {ours} for {exact}");
        }
    }
}
