//! One published map, with the incremental updates that lead to it from earlier maps.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use prost::Message;
use serin_routemap::feed::{AppChange, MapId, Notes, Update};
use serin_routing::routes::{AppRoutes, Routes};

use super::notes;

/// A filter that is behind by more steps or more bytes than these limits gets a full map.
const MAX_STEPS: usize = 128;
const MAX_STEP_BYTES: usize = 256 << 10;

pub(crate) struct Published {
    pub(crate) id: MapId,
    pub(crate) routes: Routes,
    /// The changes that led to this map, newest first.
    steps: Vec<Arc<Step>>,
    full: OnceLock<Bytes>,
}

/// The changes that turn one map into the next.
#[derive(Default)]
struct Step {
    changes: Vec<AppChange>,
    notes: Notes,
    bytes: usize,
}

impl Published {
    pub(super) fn first(epoch: u64, routes: Routes) -> Self {
        Self { id: MapId { epoch, sequence: 1 }, routes, steps: Vec::new(), full: OnceLock::new() }
    }

    /// Returns the next map. It keeps this map's id if nothing that filters receive has changed.
    pub(super) fn followed_by(&self, routes: Routes) -> Self {
        let step = Step::between(&self.routes, &routes);
        if step.changes.is_empty() && step.notes.by_app.is_empty() {
            return Self {
                id: self.id,
                routes,
                steps: self.steps.clone(),
                full: self.full.clone(),
            };
        }
        let mut bytes = step.bytes;
        let mut steps = vec![Arc::new(step)];
        let fits = |step: &&Arc<Step>| {
            bytes += step.bytes;
            bytes <= MAX_STEP_BYTES
        };
        steps.extend(self.steps.iter().take(MAX_STEPS - 1).take_while(fits).cloned());
        Self {
            id: MapId { sequence: self.id.sequence + 1, ..self.id },
            routes,
            steps,
            full: OnceLock::new(),
        }
    }

    /// Returns the encoded update for a filter that has `applied`, or `None` if it is up to date.
    pub(super) fn update_from(&self, applied: Option<MapId>) -> Option<Bytes> {
        let steps = applied.filter(|applied| applied.epoch == self.id.epoch).and_then(|applied| {
            let behind = self.id.sequence.checked_sub(applied.sequence)?;
            self.steps.get(..usize::try_from(behind).ok()?)
        });
        match steps {
            Some([]) => None,
            Some(steps) => {
                let (mut changes, mut notes) = (Vec::new(), Notes::default());
                for step in steps.iter().rev() {
                    changes.extend_from_slice(&step.changes);
                    notes.by_app.extend(step.notes.by_app.clone());
                }
                Some(self.encode(applied, changes, &notes))
            }
            None => Some(self.full()),
        }
    }

    /// Returns the whole map, encoded.
    pub(crate) fn full(&self) -> Bytes {
        let encode = || {
            let Step { changes, mut notes, .. } = Step::between(&Routes::default(), &self.routes);
            notes.by_app.insert(notes::WHOLE_MAP.to_owned(), notes::of_map(&self.routes));
            self.encode(None, changes, &notes)
        };
        self.full.get_or_init(encode).clone()
    }

    fn encode(&self, base: Option<MapId>, changes: Vec<AppChange>, notes: &Notes) -> Bytes {
        let mut body = Update::new(base, self.id, changes).encode_to_vec();
        body.extend(notes.encode_to_vec());
        body.into()
    }
}

impl Step {
    fn between(old: &Routes, new: &Routes) -> Self {
        let mut step = Self::default();
        for (name, old, new) in new.since(old) {
            let [old_app, new_app] = [old, new].map(|app| app.map(AppRoutes::to_app));
            step.changes.extend(AppChange::between(name, old_app.as_ref(), new_app.as_ref()));
            let note = notes::of_app(new);
            if note != notes::of_app(old) {
                step.notes.by_app.insert(name.to_owned(), note);
            }
        }
        step.bytes =
            step.changes.iter().map(Message::encoded_len).sum::<usize>() + step.notes.encoded_len();
        step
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
            (2..=MAX_STEPS + 1).fold(first, |last, weight| last.followed_by(routes(weight)));
        let changes = update(&latest, 7, 1).unwrap();
        assert_eq!((changes.base, changes.changes.len()), (router.map(), MAX_STEPS));
        router.apply(changes).unwrap();
        assert_eq!(
            router.to_update().unwrap().changes[0].versions[0].share.unwrap().weight,
            129_000_000_000
        );
        assert_eq!(update(&latest.followed_by(routes(MAX_STEPS + 1)), 7, latest.id.sequence), None);

        let later = latest.followed_by(routes(0));
        for (epoch, sequence) in [(7, 1), (7, 999), (8, later.id.sequence)] {
            assert_eq!(update(&later, epoch, sequence).unwrap().base, None);
        }
    }
}
