//! Tests of how a shard's watch combines with the watch of the whole prefix.

use super::*;

const WEIGHT: &str = "web/versions/v1/weight";

fn entries(keys: &[(&str, &str, u64)]) -> Vec<KvEntry> {
    keys.iter()
        .map(|&(key, value, modify_index)| KvEntry {
            key: key.into(),
            value: value.into(),
            modify_index,
        })
        .collect()
}

#[test]
fn a_later_weight_is_taken_at_once_and_never_undone_by_an_older_reading() {
    let (whole, own) =
        (|keys: &[_]| Input::Keys(entries(keys)), |keys: &[_]| Input::SomeKeys(entries(keys)));
    let mut compiler = compiler();
    compiler.with_keys(&[(WEIGHT, "1")]);
    let mut weight = Value::Null;
    for (step, (input, expected)) in [
        (own(&[(WEIGHT, "5", 5)]), 5.0),
        (whole(&[(WEIGHT, "3", 3)]), 5.0),
        // A host change may be half of a swap, and a deletion part of a mass removal.
        (own(&[(WEIGHT, "6", 6), ("web/hosts", "other", 6)]), 5.0),
        (whole(&[(WEIGHT, "7", 7)]), 7.0),
        (own(&[(WEIGHT, "6", 6)]), 7.0),
        (own(&[("web/versions/v2/weight", "8", 8)]), 7.0),
        (own(&[]), 7.0),
        // Either watch may be the first to see a snapshot restore.
        (own(&[(WEIGHT, "9", 9)]), 9.0),
        (own(&[(WEIGHT, "7", 7)]), 7.0),
        (own(&[(WEIGHT, "10", 10)]), 10.0),
        (whole(&[(WEIGHT, "2", 2)]), 2.0),
    ]
    .into_iter()
    .enumerate()
    {
        weight = compiler
            .step(input)
            .map_or(weight, |apps| apps["web"]["versions"]["v1"]["weight"].clone());
        assert_eq!(weight, expected, "step {step}");
    }
}
