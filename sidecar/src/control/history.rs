//! Each app's history in Consul: who changed which keys, when and why.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serin_consul::{Error, Operation};
use serin_routing::edit::{MAX_OPERATIONS, Trial};
use serin_routing::routes::Values;

use super::{KvLayout, Unreadable, decode};
use crate::util::clock;

/// The format version. Raise it only for a change that an older reader would misread.
const FORMAT: u32 = 1;

/// The history is written whole with each change, so its oldest entries go beyond this size.
const MAX_BYTES: usize = 64 << 10;

/// The operations that the history adds to a transaction.
pub(crate) const OPERATIONS: usize = 1;

const TRIES: usize = 5;

/// Who makes a change, and why.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Author {
    pub(crate) by: String,
    pub(crate) reason: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(with = "serin_routing::rfc3339")]
    pub(crate) at: SystemTime,
    #[serde(flatten)]
    pub(crate) author: Author,
    /// The command, or the event of a rollout.
    pub(crate) action: String,
    pub(crate) changes: Vec<KeyChange>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeyChange {
    /// The key's path below the app's folder.
    pub(crate) key: String,
    #[serde(flatten)]
    pub(crate) values: Values,
}

#[derive(Serialize, Deserialize)]
struct History {
    format: u32,
    /// The entries, latest first.
    entries: Vec<Entry>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HistoryError {
    #[error(transparent)]
    Consul(#[from] Error),
    #[error("{0} cannot be read ({1}); if a newer serin wrote it, use that one")]
    Unreadable(String, Unreadable),
    #[error("the change fills a whole transaction")]
    NoRoom,
}

impl Entry {
    pub(crate) fn of(trial: &Trial, author: &Author, action: String) -> Self {
        let changes = trial.changes().into_iter().map(|(key, values)| KeyChange { key, values });
        Self { at: clock::now(), author: author.clone(), action, changes: changes.collect() }
    }
}

impl KvLayout {
    /// Returns the app's history, latest first, and the index of its key.
    pub(crate) async fn history(
        &self,
        app: &str,
    ) -> Result<(Vec<Entry>, Option<u64>), HistoryError> {
        let Some(stored) = self.read_key(&self.history_key(app)).await? else {
            return Ok((Vec::new(), None));
        };
        let History { entries, .. } = decode(&stored.value, FORMAT)
            .map_err(|why| HistoryError::Unreadable(stored.key, why))?;
        Ok((entries, Some(stored.modify_index)))
    }

    /// Applies the operations, and adds the entry to the app's history in the same transaction.
    ///
    /// A change matters more than its record. So if the history cannot be written, as with a token
    /// made for release 0.1.0, the operations are applied alone.
    pub(crate) async fn commit(
        &self,
        app: &str,
        entry: Entry,
        operations: &[Operation],
    ) -> Result<(), Error> {
        let (mut tries, mut conflict) = (0, None);
        let cause = loop {
            let (entries, index) = match self.history(app).await {
                Ok(_) if operations.len() + OPERATIONS > MAX_OPERATIONS => {
                    break HistoryError::NoRoom;
                }
                Ok(history) => history,
                Err(cause) => break cause,
            };
            tries += 1;
            // Another try helps only if the conflict was in the history.
            if let Some((_, error)) = conflict.take_if(|(seen, _)| *seen == index || tries > TRIES)
            {
                return Err(error);
            }
            let (key, value) = (self.history_key(app), encode(entry.clone(), entries));
            let all = [operations, &[Operation::SwapKey { key, value, index }]].concat();
            match self.client.transact(&all).await {
                Err(error @ Error::RolledBack(_)) => conflict = Some((index, error)),
                Err(error @ Error::Denied { .. }) => break error.into(),
                outcome => return outcome,
            }
        };
        self.client.transact(operations).await?;
        tracing::warn!(
            key = self.history_key(app),
            "the change is made, but is not in the history: {cause}"
        );
        Ok(())
    }
}

/// Encodes the history that begins with `latest`, and has as many earlier entries as fit.
fn encode(latest: Entry, earlier: Vec<Entry>) -> Vec<u8> {
    let size = |entry: &Entry| serde_json::to_vec(entry).map_or(0, |json| json.len() + 1);
    let mut bytes = size(&latest);
    let earlier = earlier.into_iter().take_while(|entry| {
        bytes += size(entry);
        bytes <= MAX_BYTES
    });
    let entries = std::iter::once(latest).chain(earlier).collect();
    serde_json::to_vec(&History { format: FORMAT, entries }).unwrap_or_default()
}
