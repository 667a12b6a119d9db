//! The overrides that a sidecar knows, and their file in the data folder.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serin_routing::routes::Override;

use crate::control::decode;

/// The format version. Raise it only for a change that an older reader would misread.
const FORMAT: u32 = 1;

pub(super) const MAX_APPS: usize = 1000;

/// An app's latest override.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) change: Arc<Override>,
    /// The entry outlasts every override that it replaced, so that none of those can return.
    #[serde(with = "serin_routing::rfc3339")]
    pub(super) kept_until: SystemTime,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Book {
    format: u32,
    prefix: String,
    pub(super) apps: BTreeMap<String, Entry>,
}

impl Book {
    pub(super) fn new(prefix: &str) -> Self {
        Self { format: FORMAT, prefix: prefix.to_owned(), apps: BTreeMap::new() }
    }

    /// Loads the file. An error is only logged, because routing must work without the file.
    pub(super) fn load(path: &Path, prefix: &str) -> Option<Self> {
        let cause = match std::fs::read(path).map(|bytes| decode::<Self>(&bytes, FORMAT)) {
            Ok(Ok(book)) => return Some(book).filter(|book| book.prefix == prefix),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return None;
            }
            Ok(Err(cause)) => cause.to_string(),
            Err(cause) => cause.to_string(),
        };
        tracing::error!(file = %path.display(), "the saved overrides are ignored: {cause}");
        None
    }

    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        serin_util::replace::state_file(path, |file| file.write_all(&serde_json::to_vec(self)?))
    }

    /// Takes the entry if it is later than the app's last one, and returns whether it was taken.
    pub(super) fn take(&mut self, app: &str, mut entry: Entry, now: SystemTime) -> bool {
        self.apps.retain(|_, known| known.kept_until > now);
        match self.apps.get(app) {
            Some(known) if known.change.since >= entry.change.since => return false,
            Some(known) => entry.kept_until = entry.kept_until.max(known.kept_until),
            None if entry.kept_until <= now || self.apps.len() >= MAX_APPS => return false,
            None => {}
        }
        self.apps.insert(app.to_owned(), entry);
        true
    }
}
