//! Waits until every proxy of every sidecar has applied a change.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::KvLayout;
use super::presence::Vanished;
use super::report::{Goal, Lag, Report};

/// The wait when no sidecar reports. One that has just started reports within this time.
const TIMEOUT_WITH_NO_SIDECAR: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub(crate) struct Applied {
    pub(crate) sidecars: usize,
    pub(crate) workers: usize,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NotApplied {
    #[error(
        "no sidecar that routes this app reports under {0:?}; check that one runs, that its token \
         may report (`serin status` says), and --prefix and --state-prefix"
    )]
    Nobody(String),
    #[error("not every proxy has applied it:{0}")]
    LaggingSidecars(LaggingSidecars),
    #[error("cannot read the sidecars' reports: {0}")]
    Unreadable(serin_consul::Error),
}

#[derive(Debug, PartialEq)]
pub(crate) struct LaggingSidecars(Vec<(String, Lag)>);

/// The state of the sidecars during one wait.
#[derive(Default)]
struct Progress {
    present: BTreeMap<String, Report>,
    /// The name of each sidecar that lagged in its last report, by id, even if that report is gone.
    lagged: BTreeMap<String, String>,
    vanished: Vec<Vanished>,
}

impl Progress {
    fn update(&mut self, mut reports: BTreeMap<String, Report>, goal: &Goal) {
        reports.retain(|_, report| report.routes(goal.app));
        for (id, report) in &reports {
            match report.lag(goal) {
                Some(_) => self.lagged.insert(id.clone(), report.name.clone()),
                None => self.lagged.remove(id),
            };
        }
        self.present = reports;
    }

    fn lagging_sidecars(&self, goal: &Goal) -> LaggingSidecars {
        let lagging = self.present.values().filter_map(|it| Some((it.name.clone(), it.lag(goal)?)));
        // A dead sidecar's proxies keep running, so it lags until it returns under the same name.
        let gone = self.lagged.values().filter(|name| {
            self.present.values().all(|it| it.name != **name)
                && self.vanished.iter().all(|it| it.name != **name)
        });
        let vanished =
            self.vanished.iter().map(|it| (it.name.clone(), Lag::Vanished(it.key.clone())));
        LaggingSidecars(
            lagging.chain(gone.map(|name| (name.clone(), Lag::Silent))).chain(vanished).collect(),
        )
    }
}

impl KvLayout {
    pub(crate) async fn wait(
        &self,
        goal: &Goal<'_>,
        timeout: Duration,
    ) -> Result<Applied, NotApplied> {
        let (started, folder) = (Instant::now(), self.fleet_folder());
        let mut watch = self.client.watch_keys(&folder);
        let (mut progress, mut last_error, mut heard) = (Progress::default(), None, false);
        loop {
            let is_empty = progress.present.is_empty()
                && progress.lagged.is_empty()
                && progress.vanished.is_empty();
            let nobody = heard && last_error.is_none() && is_empty;
            let limit = if nobody { timeout.min(TIMEOUT_WITH_NO_SIDECAR) } else { timeout };
            match timeout_at(started + limit, watch.next()).await {
                Ok(Ok(entries)) => {
                    let reports = self.reports_among(&entries);
                    progress.vanished = self.vanished_among(&entries, &reports, Some(goal.app));
                    progress.update(reports, goal);
                    (last_error, heard) = (None, true);
                }
                Ok(Err(error @ serin_consul::Error::Denied { .. })) => {
                    return Err(NotApplied::Unreadable(error));
                }
                Ok(Err(error)) => last_error = Some(error),
                Err(_) if nobody => return Err(NotApplied::Nobody(folder)),
                Err(_) => {
                    let silence = (!heard).then_some(serin_consul::Error::Timeout(timeout));
                    let lagging_sidecars =
                        || NotApplied::LaggingSidecars(progress.lagging_sidecars(goal));
                    return Err(last_error
                        .or(silence)
                        .map_or_else(lagging_sidecars, NotApplied::Unreadable));
                }
            }
            if !progress.present.is_empty() && progress.lagging_sidecars(goal).0.is_empty() {
                let workers = progress.present.values().map(|report| report.workers).sum();
                return Ok(Applied { sidecars: progress.present.len(), workers });
            }
        }
    }
}

impl fmt::Display for LaggingSidecars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line =
            |(name, lag): &(String, Lag)| serin_routing::text::printable(&format!("{name}: {lag}"));
        self.0.iter().try_for_each(|sidecar| write!(f, "\n  {}", line(sidecar)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::fleet::report::FORMAT;
    use serin_routing::routes::Unapplied;

    const GOAL: Goal = Goal { app: "web", index: 10, only_disables: false, outdated: None };

    #[test]
    fn a_sidecar_that_goes_without_confirming_is_owed_until_it_comes_back() {
        let mut progress = Progress::default();
        progress.update(
            [("a1".into(), Report::sample("a", 9)), ("b1".into(), Report::sample("b", 10))].into(),
            &GOAL,
        );
        assert_eq!(progress.lagging_sidecars(&GOAL).0, [("a".into(), Lag::OtherKeys)]);
        progress.update(BTreeMap::new(), &GOAL);
        assert_eq!(progress.lagging_sidecars(&GOAL).0, [("a".into(), Lag::Silent)]);
        progress.update([("a2".into(), Report::sample("a", 11))].into(), &GOAL);
        assert_eq!(progress.lagging_sidecars(&GOAL).0, []);
    }

    #[test]
    fn a_hold_delays_its_own_app_unless_the_change_only_disables() {
        let held = |app: &str| Report {
            unapplied: [(app.into(), Unapplied::Held)].into(),
            ..Report::sample("a", 10)
        };
        assert_eq!(held("shop").lag(&GOAL), None);
        assert_eq!(held("web").lag(&GOAL), Some(Lag::Unapplied("web".into(), Unapplied::Held)));
        assert_eq!(held("web").lag(&Goal { only_disables: true, ..GOAL }), None);
        assert_eq!(
            Report { format: FORMAT + 1, ..Report::sample("a", 10) }.lag(&GOAL),
            Some(Lag::Unreadable)
        );
    }
}
