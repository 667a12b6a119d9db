//! The revisions that sidecars report for one state of the routing keys.

use std::collections::BTreeMap;

use serin_consul::{Error, KvEntry};
use serin_routing::routes::Revision;

use super::{KvLayout, Report};

/// A sidecar with `--apps` follows only the keys of those apps, so its revision is its own.
pub(crate) struct Revisions {
    pub(super) whole: Revision,
    by_app: BTreeMap<String, Revision>,
}

impl KvLayout {
    pub(crate) async fn read_revisions(&self) -> Result<Revisions, Error> {
        Ok(Revisions::of(&self.prefixes.routing, &self.read_all_apps().await?))
    }
}

impl Revisions {
    /// `entries` are sorted by key.
    fn of(prefix: &str, entries: &[KvEntry]) -> Self {
        let app = |it: &KvEntry| Some(it.key.strip_prefix(prefix)?.split_once('/')?.0.to_owned());
        let apps = entries.chunk_by(|one, other| app(one) == app(other));
        let by_app = apps.filter_map(|keys| Some((app(keys.first()?)?, Revision::of(keys))));
        Self { whole: Revision::of(entries), by_app: by_app.collect() }
    }

    /// Returns the revision that this sidecar reports once it has read these keys.
    pub(super) fn for_sidecar(&self, report: &Report) -> Revision {
        if !report.only_own_keys {
            return self.whole;
        }
        let own = self.by_app.iter().filter(|(app, _)| !app.is_empty() && report.routes(app));
        own.fold(Revision { index: 0, count: 0 }, |sum, (_, app)| Revision {
            index: sum.index.max(app.index),
            count: sum.count + app.count,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sidecar_with_some_apps_has_the_revision_of_their_keys() {
        let keys = [("p/", 9), ("p/shop/a", 8), ("p/web-1/a", 2), ("p/web/a", 5), ("p/web/b", 3)];
        let entries = keys.map(|(key, modify_index)| KvEntry {
            key: key.into(),
            value: Vec::new(),
            modify_index,
        });
        let revision = |only_own_keys| {
            let report = Report { apps: vec!["web*".into()], only_own_keys, ..Report::default() };
            let Revision { index, count } = Revisions::of("p/", &entries).for_sidecar(&report);
            (index, count)
        };
        assert_eq!((revision(true), revision(false)), ((5, 3), (9, 5)));
    }
}
