use std::collections::BTreeMap;

use fastrand::Rng;
use proptest::prelude::*;
use serin_routemap::{Router, USER_BUCKETS};

use crate::fixture::*;

const IDS: [&str; 5] = ["a", "b", "c", "d", "e"];

fn weighted(weights: &[u64]) -> Router {
    router([("web", app(&IDS.into_iter().zip(weights.iter().copied()).collect::<Vec<_>>()))])
}

fn place(router: &Router, app: &str, users: usize) -> Vec<String> {
    let version = |user| decide(router, app, &format!("user-{user}")).unwrap().version().to_owned();
    (0..users).map(version).collect()
}

/// The count must be within 4.5 standard deviations of the binomial mean.
fn assert_share(hits: usize, trials: usize, share: f64) {
    let mean = trials as f64 * share;
    let slack = 4.5 * (mean * (1.0 - share)).sqrt();
    assert!((hits as f64 - mean).abs() <= slack, "{hits} of {trials}, wanted {mean}");
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn shares_follow_the_weights(weights in prop::collection::vec(0..100u64, 2..=5), scale in 0..50u32) {
        let total: u64 = weights.iter().sum();
        prop_assume!(total > 0);
        let scaled: Vec<_> = weights.iter().map(|weight| weight << scale).collect();
        let placed = place(&weighted(&scaled), "web", 10_000);
        for (id, weight) in IDS.iter().zip(&weights) {
            let hits = placed.iter().filter(|version| version == id).count();
            assert_share(hits, placed.len(), *weight as f64 / total as f64);
        }
    }

    #[test]
    fn a_change_of_one_weight_moves_users_only_its_way(
        before in prop::collection::vec(1..100u64, 2..=5),
        weight in 0..200u64,
    ) {
        let mut after = before.clone();
        after[0] = weight;
        let (old, new) = (place(&weighted(&before), "web", 2000), place(&weighted(&after), "web", 2000));
        for (old, new) in old.iter().zip(&new).filter(|(old, new)| old != new) {
            prop_assert_eq!(if weight > before[0] { new } else { old }, "a");
        }
    }

    #[test]
    fn a_growing_canary_keeps_its_users(low in 1..50u64, step in 1..50u64) {
        let old = place(&weighted(&[low, 100 - low]), "web", 2000);
        let new = place(&weighted(&[low + step, 100 - low - step]), "web", 2000);
        prop_assert!(old.iter().zip(&new).all(|(old, new)| old != "a" || new == "a"));
    }
}

#[test]
fn a_share_of_one_in_ten_thousand_holds() {
    let placed = place(&weighted(&[1, 9_999]), "web", 1_000_000);
    assert_share(placed.iter().filter(|version| *version == "a").count(), placed.len(), 1e-4);
}

#[test]
fn another_app_or_salt_picks_unrelated_users() {
    let canary = app(&[("a", 10), ("b", 90)]);
    let mut salted = canary.clone();
    salted.settings.salt = "pepper".into();
    let plain = router([("web", canary.clone()), ("api", canary)]);
    let web = place(&plain, "web", 20_000);
    for other in [place(&plain, "api", 20_000), place(&router([("web", salted)]), "web", 20_000)] {
        let both = web.iter().zip(&other).filter(|(one, other)| *one == "a" && *other == "a");
        assert_share(both.count(), web.len(), 0.01);
    }
}

#[test]
fn a_canary_spreads_over_all_buckets_of_users() {
    let router = weighted(&[10, 90]);
    let mut hits = [0; USER_BUCKETS];
    for user in 0..50_000 {
        let decision = decide(&router, "web", &user.to_string()).unwrap();
        hits[decision.bucket()] += usize::from(decision.version() == "a");
    }
    for hits in hits {
        assert_share(hits, 50_000, 0.1 / USER_BUCKETS as f64);
    }
}

#[test]
fn requests_with_no_key_are_split_at_random() {
    let (router, mut rng) = (weighted(&[25, 75]), Rng::with_seed(1));
    let mut version = || router.decide(&Headers(&[]), Some("web"), &mut rng).unwrap().version();
    assert_share((0..10_000).filter(|_| version() == "a").count(), 10_000, 0.25);
}

#[test]
fn endpoints_are_drawn_by_weight_with_avoided_ones_last() {
    let mut web = app(&[("a", 1)]);
    web.versions.get_mut("a").unwrap().endpoints =
        [endpoint(1, 1), endpoint(2, 3), endpoint(3, 100)].into();
    let (router, mut rng) = (router([("web", web)]), Rng::with_seed(1));
    let decision = decide(&router, "web", "key").unwrap();
    let mut light_first = 0;
    for _ in 0..10_000 {
        let picked = decision.pick(&mut rng, |endpoint| endpoint.weight == 100);
        let weights = picked.map(|endpoint| endpoint.unwrap().weight);
        assert!(matches!(weights, [1, 3, 100] | [3, 1, 100]), "{weights:?}");
        light_first += usize::from(weights[0] == 1);
    }
    assert_share(light_first, 10_000, 0.25);
}

#[test]
fn each_retry_is_drawn_by_weight_among_those_that_are_left() {
    const WEIGHTS: [u64; 4] = [4, 1, 3, 2];
    const DRAWS: usize = 40_000;
    let mut web = app(&[("a", 1)]);
    web.versions.get_mut("a").unwrap().endpoints =
        (1..).zip(WEIGHTS).map(|(number, weight)| endpoint(number, weight)).collect();
    let (router, mut rng) = (router([("web", web)]), Rng::with_seed(1));
    let decision = decide(&router, "web", "key").unwrap();
    let mut orders = BTreeMap::<_, usize>::new();
    for _ in 0..DRAWS {
        let picked = decision.pick(&mut rng, |_| false);
        *orders.entry(picked.map(|endpoint| endpoint.unwrap().weight)).or_default() += 1;
    }

    assert_eq!(orders.len(), 4 * 3 * 2);
    for (order, hits) in orders {
        let [first, second, third] = order.map(|weight| weight as f64);
        let share = first / 10.0 * second / (10.0 - first) * third / (10.0 - first - second);
        assert_share(hits, DRAWS, share);
    }
}

#[test]
fn the_hash_is_as_it_always_was() {
    let vectors = include_str!("../vectors.txt").lines().filter(|line| !line.starts_with('#'));
    let mut checked = 0;
    for line in vectors {
        let [name, salt, weights, key, version] =
            line.split('\t').collect::<Vec<_>>().try_into().unwrap();
        let weights: Vec<_> = weights
            .split(',')
            .map(|pair| pair.split_once('=').unwrap())
            .map(|(id, weight)| (id, weight.parse().unwrap()))
            .collect();
        let mut app = app(&weights);
        app.settings.salt = salt.into();
        assert_eq!(decide(&router([(name, app)]), name, key).unwrap().version(), version, "{line}");
        checked += 1;
    }
    assert_eq!(checked, 120);
}
