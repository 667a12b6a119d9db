//! The map that an instance routes by, with the notes that came with it.

use prost::Message;
use serin_routemap::feed::{Abilities, Notes, Update};
use serin_routemap::{ApplyError, Router};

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
    notes: Notes,
}

impl Map {
    /// Applies all of an encoded update, or none of it.
    pub(crate) fn apply(&mut self, body: &[u8]) -> Result<(), BadUpdate> {
        let (update, notes) = (Update::decode(body)?, Notes::decode(body)?);
        let is_full = update.base.is_none();
        self.router.apply(update)?;
        if is_full {
            self.notes.clear();
        }
        self.notes.apply(notes);
        Ok(())
    }

    /// A map without notes is from a sidecar that wrote none, and no sidecar could take it over.
    pub(crate) fn abilities(&self) -> Abilities {
        let mut abilities = Abilities::default();
        abilities.returns_map = !self.notes.by_app.is_empty();
        abilities
    }

    /// The whole map, in the form that [`Self::apply`] takes.
    pub(crate) fn encode(&self) -> Option<Vec<u8>> {
        let mut body = self.router.to_update()?.encode_to_vec();
        body.extend(self.notes.encode_to_vec());
        Some(body)
    }
}
