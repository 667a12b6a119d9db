//! A one-line summary of an app's routes, for the log.

use super::{AppRoutes, State, VersionRoutes};
use crate::text::{count, percent, printable};

impl AppRoutes {
    /// Returns a summary such as `v1 100% on 3 instances, v2 down`.
    pub fn summary(&self) -> String {
        let describe = |version: VersionRoutes| {
            let state = match self.state_of(&version) {
                State::Up => {
                    let instances = count(version.backends.serving.len(), "instance");
                    format!("{} on {instances}", percent(version.part))
                }
                state => state.to_string(),
            };
            format!("{} {state}", printable(version.id))
        };
        match self.backends.len() {
            _ if self.rules.disabled => "disabled".to_owned(),
            0 => "no versions".to_owned(),
            _ => self.versions().map(describe).collect::<Vec<_>>().join(", "),
        }
    }
}
