//! One published map, with the incremental updates that lead to it from earlier maps.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use prost::Message;
use serin_routemap::feed::{
    AppChange, BalancingByApp, ClustersReady, MapId, Notes, StepIds, TargetingByApp, Update,
};
use serin_routing::routes::{AppRoutes, Routes};

use super::notes;

/// A filter that is behind by more deltas or more bytes than these limits gets a full map.
const MAX_DELTAS: usize = 128;
const MAX_DELTA_BYTES: usize = 256 << 10;

pub(crate) struct Published {
    pub(crate) id: MapId,
    pub(crate) routes: Routes,
    /// The domains of `--domains`.
    pub(super) domains: Arc<[String]>,
    /// The changes that led to this map, newest first.
    deltas: Vec<Arc<Delta>>,
    full: OnceLock<Bytes>,
}

/// The changes that turn one map into the next.
#[derive(Default)]
struct Delta {
    changes: Vec<AppChange>,
    notes: Notes,
    steps: StepIds,
    balancing: BalancingByApp,
    targeting: TargetingByApp,
    bytes: usize,
}

impl Published {
    pub(super) fn first(epoch: u64, routes: Routes) -> Self {
        let (domains, deltas, full) = Default::default();
        Self { id: MapId { epoch, sequence: 1 }, routes, domains, deltas, full }
    }

    /// Returns the next map. It keeps this map's id if nothing that filters receive has changed.
    pub(super) fn followed_by(&self, routes: Routes) -> Self {
        let delta = Delta::between(&self.routes, &routes);
        if delta.changes.is_empty()
            && delta.notes.by_app.is_empty()
            && delta.steps.by_app.is_empty()
            && delta.balancing.by_app.is_empty()
            && delta.targeting.by_app.is_empty()
        {
            return Self {
                id: self.id,
                routes,
                domains: self.domains.clone(),
                deltas: self.deltas.clone(),
                full: self.full.clone(),
            };
        }
        let mut bytes = delta.bytes;
        let mut deltas = vec![Arc::new(delta)];
        let fits = |delta: &&Arc<Delta>| {
            bytes += delta.bytes;
            bytes <= MAX_DELTA_BYTES
        };
        deltas.extend(self.deltas.iter().take(MAX_DELTAS - 1).take_while(fits).cloned());
        Self {
            id: MapId { sequence: self.id.sequence + 1, ..self.id },
            routes,
            domains: self.domains.clone(),
            deltas,
            full: OnceLock::new(),
        }
    }

    /// Returns the encoded update for a filter that has `applied`, or `None` if it is up to date.
    pub(super) fn update_from(&self, applied: Option<MapId>) -> Option<Bytes> {
        let deltas = applied.filter(|applied| applied.epoch == self.id.epoch).and_then(|applied| {
            let behind = self.id.sequence.checked_sub(applied.sequence)?;
            self.deltas.get(..usize::try_from(behind).ok()?)
        });
        match deltas {
            Some([]) => None,
            Some(deltas) => {
                let mut all = Delta::default();
                for delta in deltas.iter().rev() {
                    all.changes.extend_from_slice(&delta.changes);
                    all.notes.by_app.extend(delta.notes.by_app.clone());
                    all.steps.by_app.extend(delta.steps.by_app.clone());
                    all.balancing.by_app.extend(delta.balancing.by_app.clone());
                    all.targeting.by_app.extend(delta.targeting.by_app.clone());
                }
                Some(self.encode(applied, all))
            }
            None => Some(self.full()),
        }
    }

    /// Returns the encoded update that also says that Envoy has this map's clusters.
    pub(super) fn update_with_clusters(&self, applied: Option<MapId>) -> Bytes {
        let update = self.update_from(applied);
        let mut body = Vec::from(update.unwrap_or_else(|| self.encode(applied, Delta::default())));
        let mut clusters = ClustersReady::default();
        clusters.ready = true;
        body.extend(clusters.encode_to_vec());
        body.into()
    }

    /// Returns the whole map, encoded.
    pub(crate) fn full(&self) -> Bytes {
        let encode = || {
            let mut all = Delta::between(&Routes::default(), &self.routes);
            all.notes.by_app.insert(notes::WHOLE_MAP.to_owned(), notes::of_map(&self.routes));
            all.targeting.domains = self.domains.to_vec();
            self.encode(None, all)
        };
        self.full.get_or_init(encode).clone()
    }

    fn encode(&self, base: Option<MapId>, delta: Delta) -> Bytes {
        let Delta { changes, notes, steps, balancing, targeting, bytes: _ } = delta;
        let mut body = Update::new(base, self.id, changes).encode_to_vec();
        body.extend(notes.encode_to_vec());
        body.extend(steps.encode_to_vec());
        body.extend(balancing.encode_to_vec());
        body.extend(targeting.encode_to_vec());
        body.into()
    }
}

impl Delta {
    fn between(old: &Routes, new: &Routes) -> Self {
        let mut delta = Self::default();
        for (name, old, new) in new.since(old) {
            let [old_app, new_app] = [old, new].map(|app| app.map(AppRoutes::to_app));
            delta.changes.extend(AppChange::between(name, old_app.as_ref(), new_app.as_ref()));
            let [old_step, new_step] =
                [old, new].map(|app| app?.rules.rollout.as_deref().map(StepIds::of));
            if old_step != new_step {
                delta.steps.by_app.insert(name.to_owned(), new_step.unwrap_or(0));
            }
            let [old_balancing, balancing] =
                [old, new].map(|app| app.map(|app| app.balancing(name)).unwrap_or_default());
            if balancing != old_balancing {
                delta.balancing.by_app.insert(name.to_owned(), balancing);
            }
            let [old_targeting, targeting] = [old, new]
                .map(|app| app.map(|it| it.rules.targeting_for_filters()).unwrap_or_default());
            if targeting != old_targeting {
                delta.targeting.by_app.insert(name.to_owned(), targeting);
            }
            let note = notes::of_app(new);
            if note != notes::of_app(old) {
                delta.notes.by_app.insert(name.to_owned(), note);
            }
        }
        delta.bytes = delta.changes.iter().map(Message::encoded_len).sum::<usize>()
            + delta.notes.encoded_len()
            + delta.balancing.encoded_len()
            + delta.targeting.encoded_len();
        delta
    }
}

#[cfg(test)]
mod tests {
    use serin_consul::KvEntry;
    use serin_routemap::Router;

    use super::*;
    use serin_routing::compile::{Compiler, Input, Options};

    fn routes(weight: usize) -> Routes {
        let mut compiler = Compiler::new(Options::default());
        let (key, value) = ("web/versions/v1/weight".into(), weight.to_string().into());
        compiler.handle(Input::Keys(vec![KvEntry { key, value, modify_index: 1 }]));
        compiler.handle(Input::Instances("web".into(), vec![]));
        compiler.compile().unwrap()
    }

    fn update(published: &Published, epoch: u64, sequence: u64) -> Option<Update> {
        published
            .update_from(Some(MapId { epoch, sequence }))
            .map(|bytes| Update::decode(bytes).unwrap())
    }

    #[test]
    fn a_filter_gets_changes_if_they_are_known_and_else_a_full_map() {
        let first = Published::first(7, routes(1));
        let mut router = Router::default();
        router.apply(update(&first, 0, 0).unwrap()).unwrap();

        let latest =
            (2..=MAX_DELTAS + 1).fold(first, |last, weight| last.followed_by(routes(weight)));
        let changes = update(&latest, 7, 1).unwrap();
        assert_eq!((changes.base, changes.changes.len()), (router.map(), MAX_DELTAS));
        router.apply(changes).unwrap();
        assert_eq!(
            router.to_update().unwrap().changes[0].versions[0].share.unwrap().weight,
            129_000_000_000
        );
        assert_eq!(
            update(&latest.followed_by(routes(MAX_DELTAS + 1)), 7, latest.id.sequence),
            None
        );

        let later = latest.followed_by(routes(0));
        for (epoch, sequence) in [(7, 1), (7, 999), (8, later.id.sequence)] {
            assert_eq!(update(&later, epoch, sequence).unwrap().base, None);
        }
    }
}
