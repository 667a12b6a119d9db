//! Waiting until every proxy of every sidecar has applied a change.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Store;
use super::presence::Vanished;
use super::report::{Goal, Lag, Report};

/// A sidecar that has just started reports within this time.
const PATIENCE_WITH_NOBODY: Duration = Duration::from_secs(3);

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
    Laggards(Laggards),
    #[error("cannot read the sidecars' reports: {0}")]
    Unreadable(serin_consul::Error),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Laggards(Vec<(String, Lag)>);

/// The reports as they come and go.
#[derive(Default)]
struct Roll {
    present: BTreeMap<String, Report>,
    /// The names of those that have ever lagged.
    owing: BTreeMap<String, String>,
    vanished: Vec<Vanished>,
}

impl Roll {
    fn update(&mut self, mut reports: BTreeMap<String, Report>, goal: &Goal) {
        reports.retain(|_, report| report.routes(goal.app));
        for (id, report) in &reports {
            match report.lag(goal) {
                Some(_) => self.owing.insert(id.clone(), report.name.clone()),
                None => self.owing.remove(id),
            };
        }
        self.present = reports;
    }

    fn laggards(&self, goal: &Goal) -> Laggards {
        let lagging = self.present.values().filter_map(|it| Some((it.name.clone(), it.lag(goal)?)));
        // A sidecar that dies leaves its proxies running, unless it has come back under its name.
        let gone = self.owing.values().filter(|name| {
            self.present.values().all(|it| it.name != **name)
                && self.vanished.iter().all(|it| it.name != **name)
        });
        let vanished =
            self.vanished.iter().map(|it| (it.name.clone(), Lag::Vanished(it.key.clone())));
        Laggards(
            lagging.chain(gone.map(|name| (name.clone(), Lag::Silent))).chain(vanished).collect(),
        )
    }
}

impl Store {
    pub(crate) async fn wait(
        &self,
        goal: &Goal<'_>,
        patience: Duration,
    ) -> Result<Applied, NotApplied> {
        let (started, folder) = (Instant::now(), self.fleet_folder());
        let mut watch = self.client.watch_keys(&folder);
        let (mut roll, mut trouble, mut heard) = (Roll::default(), None, false);
        loop {
            let is_empty =
                roll.present.is_empty() && roll.owing.is_empty() && roll.vanished.is_empty();
            let nobody = heard && trouble.is_none() && is_empty;
            let limit = if nobody { patience.min(PATIENCE_WITH_NOBODY) } else { patience };
            match timeout_at(started + limit, watch.next()).await {
                Ok(Ok(entries)) => {
                    let reports = self.reports_among(&entries);
                    roll.vanished = self.vanished_among(&entries, &reports, Some(goal.app));
                    roll.update(reports, goal);
                    (trouble, heard) = (None, true);
                }
                Ok(Err(error @ serin_consul::Error::Denied { .. })) => {
                    return Err(NotApplied::Unreadable(error));
                }
                Ok(Err(error)) => trouble = Some(error),
                Err(_) if nobody => return Err(NotApplied::Nobody(folder)),
                Err(_) => {
                    let silence = (!heard).then_some(serin_consul::Error::Timeout(patience));
                    let laggards = || NotApplied::Laggards(roll.laggards(goal));
                    return Err(trouble.or(silence).map_or_else(laggards, NotApplied::Unreadable));
                }
            }
            if !roll.present.is_empty() && roll.laggards(goal).0.is_empty() {
                let workers = roll.present.values().map(|report| report.workers).sum();
                return Ok(Applied { sidecars: roll.present.len(), workers });
            }
        }
    }
}

impl fmt::Display for Laggards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line =
            |(name, lag): &(String, Lag)| serin_routing::text::printable(&format!("{name}: {lag}"));
        self.0.iter().try_for_each(|laggard| write!(f, "\n  {}", line(laggard)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::fleet::report::FORMAT;
    use serin_routing::routes::Unapplied;

    const GOAL: Goal = Goal { app: "web", index: 10, only_disables: false };

    #[test]
    fn a_sidecar_that_goes_without_confirming_is_owed_until_it_comes_back() {
        let mut roll = Roll::default();
        roll.update(
            [("a1".into(), Report::sample("a", 9)), ("b1".into(), Report::sample("b", 10))].into(),
            &GOAL,
        );
        assert_eq!(roll.laggards(&GOAL).0, [("a".into(), Lag::OtherKeys)]);
        roll.update(BTreeMap::new(), &GOAL);
        assert_eq!(roll.laggards(&GOAL).0, [("a".into(), Lag::Silent)]);
        roll.update([("a2".into(), Report::sample("a", 11))].into(), &GOAL);
        assert_eq!(roll.laggards(&GOAL).0, []);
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
