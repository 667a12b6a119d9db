//! Waits for the fleet, and says how that went.

use std::time::Duration;

use serin_routing::text::count;

use super::terminal::{DOUBTFUL, GOOD, paint};
use super::{print, warn};
use crate::control::KvLayout;
use crate::control::fleet::{Goal, Revisions};

/// Waits until every proxy routes the app by its keys as they are now. See [`Goal`].
pub(super) async fn until_live(
    store: &KvLayout,
    app: &str,
    only_disables: bool,
    outdated: Option<&Revisions>,
    patience: Duration,
) -> anyhow::Result<()> {
    let index = store.read_app_keys(app).await?.index();
    let applied = store.wait(&Goal { app, index, only_disables, outdated }, patience).await?;
    let (workers, sidecars) =
        (count(applied.workers, "proxy worker"), count(applied.sidecars, "sidecar"));
    let verdict = match applied.workers {
        0 => {
            warn("no proxy follows these sidecars");
            paint(
                DOUBTFUL,
                &format!("No proxy has confirmed the change. It has reached {sidecars}."),
            )
        }
        _ => paint(GOOD, &format!("Live on {workers} of {sidecars}.")),
    };
    print(&(verdict + "\n"))
}
