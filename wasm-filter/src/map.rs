//! The map that an instance routes by, with the notes that came with it.

use std::collections::BTreeMap;
use std::rc::Rc;

use prost::Message;
use serin_routemap::feed::{
    Abilities, AppChange, Balancing, BalancingByApp, ClustersReady, Features, Notes, SavedBy,
    StepIds, TargetingByApp, Update,
};
use serin_routemap::{ApplyError, KeyKind, KeySource, Router};

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadUpdate {
    #[error("cannot read the sidecar's map: {0}")]
    Unreadable(#[from] prost::DecodeError),
    #[error("cannot apply the sidecar's map: {0}")]
    Refused(#[from] ApplyError),
}

#[derive(Default)]
pub(crate) struct Map {
    pub(crate) router: Router,
    pub(crate) steps: StepIds,
    /// This is true if the filter's Envoy has a cluster for each version that is up.
    pub(crate) has_clusters: bool,
    /// This rises with each update.
    pub(crate) generation: u64,
    balancing: BTreeMap<String, Rc<Balancing>>,
    default_balancing: Rc<Balancing>,
    /// This is true if a version may have been removed since the flag was last taken.
    has_removed: bool,
    notes: Notes,
    /// The features that the map has kept on its way here. An older filter's copy has fewer.
    kept: Features,
}

impl Map {
    /// Applies all of an encoded update, or none of it.
    pub(crate) fn apply(&mut self, body: &[u8]) -> Result<(), BadUpdate> {
        let (mut update, notes) = (Update::decode(body)?, Notes::decode(body)?);
        let (steps, balancing) = (StepIds::decode(body)?, BalancingByApp::decode(body)?);
        let targeting = TargetingByApp::decode(body)?;
        let has_clusters = ClustersReady::decode(body)?.ready;
        // One app's new kind of key must not stop the others. Its users are placed at random, and
        // the sidecar knows that from this filter's features.
        let keys =
            update.changes.iter_mut().flat_map(|app| &mut app.settings).map(|it| &mut it.key);
        keys.filter(|key| KeyKind::try_from(key.kind).is_err())
            .for_each(|key| *key = KeySource::default());
        let is_full = update.base.is_none();
        let removes = |app: &AppChange| app.removed || app.versions.iter().any(|it| it.removed);
        let has_removed = is_full || update.changes.iter().any(removes);
        self.router.apply(update)?;
        self.router.apply_targeting(targeting);
        (self.has_clusters, self.generation) = (has_clusters, self.generation + 1);
        self.has_removed |= has_removed;
        if is_full {
            self.balancing.clear();
            self.notes.clear();
            self.steps.clear();
            self.kept = Features::CURRENT;
        }
        self.notes.apply(notes);
        self.steps.apply(steps);
        for (app, balancing) in balancing.by_app {
            if balancing == *self.default_balancing {
                self.balancing.remove(&app);
            } else {
                self.balancing.insert(app, Rc::new(balancing));
            }
        }
        Ok(())
    }

    pub(crate) fn balancing(&self, app: &str) -> Rc<Balancing> {
        self.balancing.get(app).unwrap_or(&self.default_balancing).clone()
    }

    pub(crate) fn slowly_starting(&self) -> impl Iterator<Item = (&String, &Rc<Balancing>)> {
        self.balancing.iter().filter(|(_, balancing)| balancing.slow_start().is_some())
    }

    pub(crate) fn take_has_removed(&mut self) -> bool {
        std::mem::take(&mut self.has_removed)
    }

    /// Applies the copy that another instance has saved.
    pub(crate) fn load(&mut self, copy: &[u8]) -> Result<(), BadUpdate> {
        let saved_by = Features::from_wire(SavedBy::decode(copy)?.features);
        self.apply(copy)?;
        self.kept = self.kept.shared_with(saved_by);
        Ok(())
    }

    pub(crate) fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::default();
        // A map without notes is from a sidecar that wrote none, and no sidecar could take it over.
        abilities.returns_map = !self.notes.by_app.is_empty();
        abilities.features = Features::CURRENT.to_wire();
        abilities.wants_full_map = self.kept != Features::CURRENT;
        abilities
    }

    /// Returns the whole map, in the form that [`Self::load`] takes.
    pub(crate) fn encode(&self) -> Option<Vec<u8>> {
        let mut saved_by = SavedBy::default();
        saved_by.features = self.kept.to_wire();
        let mut body = self.router.to_update()?.encode_to_vec();
        body.extend(self.notes.encode_to_vec());
        body.extend(self.steps.encode_to_vec());
        let (mut balancing, mut clusters) = (BalancingByApp::default(), ClustersReady::default());
        balancing
            .by_app
            .extend(self.balancing.iter().map(|(app, it)| (app.clone(), (**it).clone())));
        clusters.ready = self.has_clusters;
        body.extend(balancing.encode_to_vec());
        body.extend(self.router.to_targeting().encode_to_vec());
        body.extend(clusters.encode_to_vec());
        body.extend(saved_by.encode_to_vec());
        Some(body)
    }
}

#[cfg(test)]
mod tests {
    use serin_routemap::Settings;
    use serin_routemap::feed::MapId;

    use super::*;

    fn full(key_kinds: &[(&str, i32)]) -> Vec<u8> {
        let app = |&(name, kind): &(&str, i32)| AppChange {
            name: name.into(),
            settings: Some(Settings {
                key: KeySource { kind, name: "id".into() },
                ..Settings::default()
            }),
            ..AppChange::default()
        };
        let apps = key_kinds.iter().map(app).collect();
        Update::new(None, MapId { epoch: 1, sequence: 1 }, apps).encode_to_vec()
    }

    #[test]
    fn one_apps_unknown_kind_of_key_refuses_nothing() {
        let mut map = Map::default();
        map.apply(&full(&[("new", 99), ("web", 1)])).unwrap();
        let apps = map.router.to_update().unwrap().changes;
        let keys = Vec::from_iter(apps.into_iter().map(|app| app.settings.unwrap().key));
        assert_eq!(keys, [KeySource::default(), KeySource::new(KeyKind::Cookie, "id")]);
    }

    #[test]
    fn a_copy_from_an_older_filter_serves_until_a_full_map_replaces_it() {
        let (mut first, mut second) = (Map::default(), Map::default());
        first.load(&full(&[("web", 1)])).unwrap();
        second.load(&first.encode().unwrap()).unwrap();
        assert!(second.router.has_app("web") && second.abilities().wants_full_map);

        first.apply(&full(&[("web", 1)])).unwrap();
        second.load(&first.encode().unwrap()).unwrap();
        assert!(!first.abilities().wants_full_map && !second.abilities().wants_full_map);
    }
}
