//! The progress of the current step. The controller keeps it in Consul, for everyone to show.

use std::fmt;

use serde::{Deserialize, Serialize};
use serin_consul::KvEntry;

use super::evidence::Evidence;
use super::record::Rollout;
use crate::control::{KvLayout, decode};

/// The format version. Raise it only for a change that an older reader would misread.
const FORMAT: u32 = 1;

/// What a rollout is waiting for, and the evidence so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) waiting_for: String,
    pub(crate) remaining_seconds: Option<u64>,
    pub(crate) evidence: Option<Evidence>,
    /// What the verdict cannot see.
    pub(crate) caveat: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    marker: String,
    #[serde(flatten)]
    progress: Progress,
}

impl Progress {
    pub(super) fn of(waiting_for: impl ToString) -> Self {
        Self { waiting_for: waiting_for.to_string(), ..Self::default() }
    }

    pub(super) fn encode(&self, rollout: &Rollout) -> Vec<u8> {
        let stored = Stored { format: FORMAT, marker: rollout.marker(), progress: self.clone() };
        serde_json::to_vec(&stored).unwrap_or_default()
    }
}

impl KvLayout {
    /// Returns the progress among `entries` that is about the rollout's current round.
    pub(super) fn progress_among(
        &self,
        entries: &[KvEntry],
        rollout: &Rollout,
    ) -> Option<Progress> {
        let key = self.rollout_progress_key(&rollout.app);
        let stored: Stored =
            decode(&entries.iter().find(|it| it.key == key)?.value, FORMAT).ok()?;
        (stored.marker == rollout.marker()).then_some(stored.progress)
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.remaining_seconds {
            Some(seconds) => write!(f, "{seconds} s to go"),
            None => write!(f, "waiting for {}", self.waiting_for),
        }?;
        self.evidence.iter().try_for_each(|evidence| write!(f, " ({evidence})"))?;
        self.caveat.iter().try_for_each(|caveat| write!(f, "; {caveat}"))
    }
}
