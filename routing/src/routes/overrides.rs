//! An override, which changes an app's routes at the sidecar for a limited time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    /// If there are any, these weights replace the whole split, and the group `default` too.
    pub weights: BTreeMap<String, f64>,
    pub disable: BTreeSet<String>,
    #[serde(with = "crate::rfc3339")]
    pub since: SystemTime,
    #[serde(with = "crate::rfc3339")]
    pub until: SystemTime,
    pub by: String,
    pub reason: String,
    /// Whether it was sent to every sidecar.
    pub fleet: bool,
}

impl Override {
    pub fn versions(&self) -> impl Iterator<Item = &String> {
        self.weights.keys().chain(&self.disable)
    }

    /// Whether it changes nothing. Such an override clears the one before it.
    pub fn is_empty(&self) -> bool {
        self.versions().next().is_none()
    }
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let weights = self.weights.iter().map(|(id, weight)| format!("{id}={weight}"));
        let changes = weights.chain(self.disable.iter().map(|id| format!("{id} disabled")));
        let until = humantime::format_rfc3339_seconds(self.until);
        write!(f, "{} until {until}, by {}", Vec::from_iter(changes).join(", "), self.by)?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}
