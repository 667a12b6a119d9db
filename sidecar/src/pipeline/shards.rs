//! Splits the apps into shards, each of which can be watched through one key prefix.

/// The most apps in a shard. It is small enough to read quickly, and large enough to spare Consul
/// and the sidecar a watch for each app.
const MAX_APPS: usize = 16;

/// Returns prefixes, relative to the routing prefix, that cover each of the sorted `apps` once.
pub(super) fn shards(apps: &[&str]) -> Vec<String> {
    let (Some(first), Some(last)) = (apps.first(), apps.last()) else { return Vec::new() };
    if apps.len() == 1 {
        return vec![format!("{first}/")];
    }
    let alike = first.chars().zip(last.chars()).take_while(|(one, other)| one == other);
    let common: String = alike.map(|(one, _)| one).collect();
    if apps.len() <= MAX_APPS {
        return vec![common];
    }
    let next = |name: &&str| name[common.len()..].chars().next();
    apps.chunk_by(|one, other| next(one) == next(other)).flat_map(shards).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_app_is_in_one_small_shard() {
        let mut apps = Vec::from_iter((0..1000).map(|number| format!("app-{number}")));
        apps.extend(["app", "app-1.x", "é", "è", "web"].map(str::to_owned));
        apps.sort();
        let shards = shards(&Vec::from_iter(apps.iter().map(String::as_str)));
        let covers = |shard: &String, app: &String| format!("{app}/hosts").starts_with(shard);
        assert!(
            apps.iter().all(|app| shards.iter().filter(|shard| covers(shard, app)).count() == 1)
        );
        assert!(
            shards
                .iter()
                .all(|shard| apps.iter().filter(|app| covers(shard, app)).count() <= MAX_APPS)
        );
        assert!(shards.len() < 120, "{}", shards.len());
    }
}
