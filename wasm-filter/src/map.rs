//! The map that an instance routes by, with the notes that came with it.

use prost::Message;
use serin_routemap::feed::{Abilities, Features, Notes, SavedBy, StepIds, Update};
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
    notes: Notes,
    /// The features that the map has kept on its way here. An older filter's copy has fewer.
    kept: Features,
}

impl Map {
    /// Applies all of an encoded update, or none of it.
    pub(crate) fn apply(&mut self, body: &[u8]) -> Result<(), BadUpdate> {
        let (mut update, notes) = (Update::decode(body)?, Notes::decode(body)?);
        let steps = StepIds::decode(body)?;
        // One app's new kind of key must not stop the others. Its users are placed at random, and
        // the sidecar knows that from this filter's features.
        let keys =
            update.changes.iter_mut().flat_map(|app| &mut app.settings).map(|it| &mut it.key);
        keys.filter(|key| KeyKind::try_from(key.kind).is_err())
            .for_each(|key| *key = KeySource::default());
        let is_full = update.base.is_none();
        self.router.apply(update)?;
        if is_full {
            self.notes.clear();
            self.steps.clear();
            self.kept = Features::CURRENT;
        }
        self.notes.apply(notes);
        self.steps.apply(steps);
        Ok(())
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
        body.extend(saved_by.encode_to_vec());
        Some(body)
    }
}

#[cfg(test)]
mod tests {
    use serin_routemap::Settings;
    use serin_routemap::feed::{AppChange, MapId};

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
